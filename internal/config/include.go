package config

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"
	"gateway/internal/textutil"
)

// includedFile is a file that include names.
type includedFile struct {
	name string // for diagnostics
	text []byte
}

// readIncludedFiles reads a file, or the files that a glob matches, in lexical order. A file is included once.
func (l *loader) readIncludedFiles(pattern string) ([]includedFile, error) {
	directory, _ := l.resolvePath(".") // fails only as the next call does
	path, err := l.resolvePath(pattern)
	paths, isGlob := []string{path}, strings.ContainsAny(pattern, "*?[")
	if isGlob && err == nil {
		if !filepath.IsAbs(pattern) {
			path = filepath.Join(textutil.EscapeGlob(directory), pattern)
		}
		paths, err = filepath.Glob(path)
		if parent := filepath.Dir(pattern); parent != "." && !strings.ContainsAny(parent, "*?[") {
			parent, _ = l.resolvePath(parent)                     // it succeeded for pattern
			l.referencedFiles = append(l.referencedFiles, parent) // so that --watch notices a new file
		}
		// As in a shell, a glob skips dotfiles, which editors create.
		paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path)[0] == '.' })
	}
	if err != nil {
		return nil, errors.New("is not a file name or a glob; write it like sites/*.yaml")
	}
	var files []includedFile
	for _, path := range paths {
		if path == filepath.Join(directory, filepath.Base(l.file)) || l.includedPaths[path] {
			continue
		}
		name := path
		if relative, isBelow := strings.CutPrefix(path, directory+"/"); isBelow {
			name = filepath.Join(filepath.Dir(l.file), relative)
		}
		text, err := l.readReferencedFile(path)
		if err != nil && isGlob {
			err = errors.New("matches " + name + ", which " + err.Error())
		}
		if err != nil {
			return nil, err
		}
		l.includedPaths[path], files = true, append(files, includedFile{name, text})
	}
	return files, nil
}

// onlyCommentsPattern matches the file of a site that has been commented out.
var onlyCommentsPattern = regexp.MustCompile(`^\x{feff}?(?:\s|#.*)*$`)

// decodeIncludedFiles adds the upstreams of files, and defers their routes, which may refer to any upstream.
func (l *loader) decodeIncludedFiles(files []includedFile) {
	mapping := yamldecode.Mapping{
		Finish: func(s yamldecode.Section) { l.includedSections = append(l.includedSections, s) },
		Fields: yamldecode.Fields{
			"upstreams": yamldecode.NewStructType(l.declareUpstream).IntoMapFunc(validateEntryName, l.addUpstream).
				Describe("Further upstreams."),
			"routes": yamldecode.NewStructType(l.declareRoute).IntoListFunc(func(r *rawRoute) { l.routes = append(l.routes, r) }).
				Describe("Further routes.").MarkDeferred(),
		},
	}
	for _, file := range files {
		if onlyCommentsPattern.Match(file.text) {
			continue
		}
		if root, ok := l.session.ParseDocument(file.name, file.text); ok {
			mapping.NewDecoder().Decode(root)
		}
	}
}

// decodeRoutes decodes the config file's own routes, then those of the included files.
func (l *loader) decodeRoutes(root yamldecode.Section) {
	root.DecodeDeferred("include")
	root.DecodeDeferred("routes")
	for _, included := range l.includedSections {
		included.DecodeDeferred("routes")
	}
}
