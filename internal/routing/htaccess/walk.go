package htaccess

import (
	"bytes"
	"os"
	"path"

	"gateway/internal/routing/docroot"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

// activeSection is a section that applies to the current pass.
type activeSection struct {
	*section
	// directory is the absolute path of the file's directory, with a trailing slash.
	directory []byte
}

// containerDirectory is the per-directory prefix inside <Files> and <If>. As in Apache, it matches no path.
var containerDirectory = []byte("*/")

// walkDirectories splits e.uri into filename and pathInfo at the first segment that
// is not a directory, and activates the file of each directory on the way.
// knownType is the type of the whole path, if the caller has just determined it.
func (e *Evaluation) walkDirectories(knownType FileType) {
	fullPath := e.concatenate(httpmsg.ViewBytes(e.site.Root), e.uri[len(e.site.BasePath):])
	firstSection := len(e.sectionStack)
	e.closedBy = nil
	end := len(e.site.Root)
	for segmentType := TypeDirectory; ; {
		e.fileType = e.findFileType(fullPath[:end], segmentType, knownType == TypeMissing)
		if e.fileType == typeConfiguredDirectory {
			e.fileType = TypeDirectory
			e.activateFile(fullPath, end)
		}
		if e.fileType != TypeDirectory {
			break
		}
		if end+1 >= len(fullPath) {
			end = len(fullPath)
			break
		}
		if length := bytes.IndexByte(fullPath[end+1:], '/'); length < 0 {
			end, segmentType = len(fullPath), knownType
		} else if end += 1 + length; knownType < TypeRegular {
			segmentType = TypeUnknown
		}
	}
	e.filename, e.pathInfo = fullPath[:end], fullPath[end:]
	e.walkedFilename, e.sections = e.filename, e.sectionStack[firstSection:]
}

// findFileType returns the type of filename, with at most two stat calls per epoch. A cached
// TypeMissing is used only if trustsMissing is set, so that a new file is found at once.
func (e *Evaluation) findFileType(filename []byte, knownType FileType, trustsMissing bool) FileType {
	if knownType == TypeMissing || knownType == TypeRegular {
		return knownType
	}
	slot, tag, fileType := e.site.Cache.findStatSlot(filename, e.epoch)
	if fileType >= TypeDirectory || knownType == TypeUnknown && (fileType == TypeRegular || fileType == TypeMissing && trustsMissing) {
		return fileType
	}
	if fileType = knownType; fileType == TypeUnknown {
		_, fileType, _ = e.statPath(filename, "")
	}
	if fileType == TypeDirectory {
		if _, _, err := e.statPath(filename, "/"+configFilename); !isMissing(err) {
			fileType = typeConfiguredDirectory
		}
	}
	slot.Store(tag | uint64(fileType))
	return fileType
}

func (e *Evaluation) activateFile(fullPath []byte, directoryLength int) {
	parsed := e.getFile(fullPath[:directoryLength])
	if parsed == nil {
		return
	}
	if e.closedBy == nil {
		e.closedBy = parsed.closedBy
	}
	if directoryLength == len(fullPath) {
		fullPath = e.concatenate(fullPath, []byte{'/'})
	}
	e.sectionStack = append(e.sectionStack, activeSection{&parsed.section, fullPath[:directoryLength+1]})
}

// activateContainers adds the matching <Files> sections, and then the matching <If> sections, in Apache's merge order.
func (e *Evaluation) activateContainers() {
	firstSection := len(e.sectionStack) - len(e.sections)
	basename := e.getBasename()
	for _, parent := range e.sections {
		for _, container := range parent.filesContainers {
			if e.matchPattern(container.pattern, basename) {
				e.activateContainer(container.section)
			}
		}
	}
	for _, parent := range e.sectionStack[firstSection:] {
		e.activateIfChains(parent.section)
	}
	e.sections = e.sectionStack[firstSection:]
}

func (e *Evaluation) activateIfChains(parent *section) {
	for _, chain := range parent.ifChains {
		for _, branch := range chain {
			if branch.condition(e) {
				e.activateContainer(branch.section)
				e.activateIfChains(branch.section)
				break
			}
		}
	}
}

func (e *Evaluation) activateContainer(container *section) {
	e.recordStep(container.directive, "matches", nil)
	e.sectionStack = append(e.sectionStack, activeSection{container, containerDirectory})
}

func (e *Evaluation) getBasename() []byte {
	return e.walkedFilename[bytes.LastIndexByte(e.walkedFilename, '/')+1:]
}

// statPath makes one stat call for prefix + suffix.
func (e *Evaluation) statPath(prefix []byte, suffix string) (docroot.Version, FileType, error) {
	e.statBuffer = append(append(append(e.statBuffer[:0], prefix...), suffix...), 0)
	version, isRegular, isDirectory, err := docroot.StatPath(e.statBuffer, e.site.IsLocal)
	switch {
	case isRegular:
		return version, TypeRegular, nil
	case isDirectory:
		return version, TypeDirectory, nil
	}
	return version, TypeMissing, err
}

// testFile evaluates a file test such as -f, named by its letter. A path outside the root fails every test.
func (e *Evaluation) testFile(test byte, filename []byte) bool {
	fileType, size := e.fileType, int64(0)
	if !bytes.Equal(filename, e.walkedFilename) || test == 's' && fileType == TypeRegular {
		if !e.isInsideRoot(filename) || !e.chargeWork(workPerStat) {
			return false
		}
		var version docroot.Version
		version, fileType, _ = e.statPath(filename, "")
		size = version.Size
	}
	switch test {
	case 'f', 'F':
		return fileType == TypeRegular
	case 'd':
		return fileType == TypeDirectory
	case 's':
		return fileType == TypeRegular && size > 0
	case 'e':
		return fileType != TypeMissing
	}
	if fileType == TypeMissing {
		return false
	}
	if test == 'x' {
		info, err := os.Stat(string(filename))
		return err == nil && info.Mode()&0o111 != 0
	}
	info, err := os.Lstat(string(filename))
	return err == nil && info.Mode()&os.ModeSymlink != 0
}

func (e *Evaluation) isInsideRoot(filename []byte) bool {
	if bytes.Contains(filename, []byte("/..")) {
		filename = []byte(path.Clean(string(filename)))
	}
	return hasPathPrefix(filename, e.site.Root) && bytes.IndexByte(filename, 0) < 0
}

// hasPathPrefix reports whether path is prefix or lies under it. prefix has no trailing slash.
func hasPathPrefix(path []byte, prefix string) bool {
	_, found := route.CutPathPrefix(path, prefix)
	return found
}
