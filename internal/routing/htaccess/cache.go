package htaccess

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/localcache"
)

const (
	maxFileSize   = 4 << 20
	maxCacheBytes = 256 << 20
	// epochShift makes an epoch 2^29 ns, about 0.54 s. A stat result is reused until its epoch ends.
	epochShift    = 29
	statSlotCount = 1 << 14
	// recentChangeWindow is how long after a change a file is checked on every
	// request, so that a partially written file is not kept for an epoch.
	recentChangeWindow = 100 * time.Millisecond
)

// FileType is the result of a stat call.
type FileType uint8

// The file types.
const (
	TypeUnknown FileType = iota
	TypeMissing
	TypeRegular
	TypeDirectory
	// typeConfiguredDirectory is a directory that has a .htaccess file.
	typeConfiguredDirectory

	fileTypeMask = 7
)

// Cache holds parsed files and recent stat results for any number of sites. It is safe for concurrent use.
type Cache struct {
	log  *slog.Logger
	seed maphash.Seed
	// statSlots is a direct-mapped table. A slot holds a FileType in its low bits, and
	// a hash of the path and the epoch in the others. A collision costs one stat call.
	statSlots [statSlotCount]atomic.Uint64
	isFrozen  bool

	loadMutex sync.Mutex                   // serializes parsing, which bounds its CPU and memory
	files     *localcache.Map[*cachedFile] // by directory, without a trailing slash
}

type cachedFile struct {
	*file
	version      docroot.Version
	checkedEpoch atomic.Int64
}

// NewCache returns an empty cache. It logs each directive that closes a directory when it loads the file.
func NewCache(log *slog.Logger) *Cache {
	return &Cache{log: log, seed: maphash.MakeSeed(), files: localcache.NewMap[*cachedFile](maxCacheBytes)}
}

// Freeze stops entries from expiring, for replaying a log. It must precede concurrent use.
func (c *Cache) Freeze() { c.isFrozen = true }

func (c *Cache) getEpoch(now time.Time) int64 {
	if c.isFrozen {
		return 1
	}
	return now.UnixNano() >> epochShift
}

// findStatSlot returns the slot of path, the tag that identifies path in it, and the cached type.
func (c *Cache) findStatSlot(path []byte, epoch int64) (slot *atomic.Uint64, tag uint64, cached FileType) {
	const goldenRatio = 0x9e3779b97f4a7c15
	hash := maphash.Bytes(c.seed, path)
	slot, tag = &c.statSlots[hash%statSlotCount], (hash^uint64(epoch)*goldenRatio)&^fileTypeMask
	if value := slot.Load(); value&^fileTypeMask == tag {
		cached = FileType(value & fileTypeMask)
	}
	return slot, tag, cached
}

// getFile returns the parsed .htaccess file of directory, or nil if there is none.
func (e *Evaluation) getFile(directory []byte) *file {
	c := e.site.Cache
	entry := c.files.Get(directory)
	if entry != nil && entry.checkedEpoch.Load() == e.epoch {
		return entry.file
	}
	version, _, err := e.statPath(directory, "/"+configFilename)
	if isMissing(err) {
		return nil
	}
	if entry == nil || entry.version != version {
		entry = c.loadEntry(directory, version)
	}
	if c.isFrozen || e.request.Time.Sub(time.Unix(0, version.Changed)).Abs() > recentChangeWindow {
		entry.checkedEpoch.Store(e.epoch)
	}
	return entry.file
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG)
}

func (c *Cache) loadEntry(directory []byte, version docroot.Version) *cachedFile {
	c.loadMutex.Lock()
	defer c.loadMutex.Unlock()
	if entry := c.files.Get(directory); entry != nil && entry.version == version {
		return entry
	}
	parsed, err := loadFile(string(directory) + "/" + configFilename)
	entry := &cachedFile{file: parsed, version: version}
	if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, docroot.ErrFileTooLarge) && !errors.Is(err, docroot.ErrNotRegular) {
		entry.version = docroot.Version{Size: -1} // Retry after a transient error such as EMFILE.
	}
	if closing := parsed.closedBy; closing != nil {
		c.log.Warn("a .htaccess file closes its directory: requests get 403",
			"location", closing.FormatLocation(), "directive", closing.FormatText(), "reason", closing.Reason)
	}
	c.files.Set(string(directory), entry, entry.memoryBytes)
	return entry
}

// loadFile reads and compiles a file. With an error, it returns a file that closes its directory.
func loadFile(filename string) (*file, error) {
	content, err := docroot.ReadRegularFile(filename, maxFileSize)
	if err != nil {
		return newClosedFile(&Diagnostic{&Directive{File: filename}, fmt.Sprintf("cannot read the file: %v", err), true}), err
	}
	return compileFile(filename, string(content)), nil
}
