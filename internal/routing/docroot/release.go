package docroot

import (
	"path/filepath"
	"time"
)

// symlinkRecheckInterval is how often a root with no symlink is checked for one.
const symlinkRecheckInterval = time.Second

// A release is the directory that the root resolves to. PHP must get that real
// path: OPcache keys scripts by path, and would keep running the old ones after a
// deployment switches a symlink.
type release struct {
	dir        string
	hasSymlink bool
	version    Version
	resolvedAt time.Time
}

// getCurrentRelease makes one stat call if the root's path has any symlinks, and
// none otherwise. It overwrites t.Filename and t.Version.
func (r *Root) getCurrentRelease(t *Target) *release {
	cached := r.release.Load()
	switch {
	case cached == nil:
	case cached.hasSymlink && t.hasType(directoryType, r.dir, nil, "") && t.Version == cached.version:
		return cached
	case !cached.hasSymlink && time.Since(cached.resolvedAt) < symlinkRecheckInterval:
		return cached
	}
	return r.resolveRelease(t)
}

func (r *Root) resolveRelease(t *Target) *release {
	dir, err := filepath.EvalSymlinks(r.dir)
	if err != nil || !t.hasType(directoryType, dir, nil, "") {
		r.release.Store(nil)
		return &release{dir: r.dir} // the stat of the script reports the error
	}
	resolved := &release{dir: dir, hasSymlink: dir != r.dir, version: t.Version, resolvedAt: time.Now()}
	r.release.Store(resolved)
	return resolved
}
