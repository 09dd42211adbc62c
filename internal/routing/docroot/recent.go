package docroot

import (
	"bytes"
	"hash/maphash"
	"sync/atomic"
	"time"
)

// recentResolutionTTL is how long ResolveRecent and LocateRecent reuse a result, and so how late they may notice a deploy.
const recentResolutionTTL = 20 * time.Millisecond

// missingPathTable is direct-mapped. A slot holds a hash of a path and of the period in which it named no file.
type missingPathTable [256]atomic.Uint64

var pathHashSeed = maphash.MakeSeed()

// LocateRecent is like Locate, but accesses the disk for a pretty URL at most once per recentResolutionTTL.
// A path with a dot is always looked up, since an application may create such a file and redirect to it.
func (r *Root) LocateRecent(t *Target, urlPath []byte, now time.Time) {
	if r == nil || bytes.IndexByte(urlPath, '.') >= 0 {
		r.Locate(t, urlPath)
		return
	}
	hash := maphash.Bytes(pathHashSeed, urlPath)
	slot, tag := &r.missingPaths[hash%uint64(len(r.missingPaths))], hash+uint64(now.UnixNano()/int64(recentResolutionTTL))
	if slot.Load() == tag {
		t.reset(r)
		t.path, _ = r.cutBasePath(urlPath)
		t.PathType = PathMissing
		r.selectFrontController(t)
	} else if r.Locate(t, urlPath); t.Kind == Script && t.PathType == PathMissing {
		slot.Store(tag)
	}
}

// resolution is a result of Resolve for the front controller.
type resolution struct {
	documentRoot, scriptFilename []byte
	resolvedAt                   atomic.Int64 // Unix nanoseconds
}

// ResolveRecent is like Resolve, but accesses the disk for the front controller at most once
// per recentResolutionTTL. That system call is a tenth of the cost of a response cache hit.
func (r *Root) ResolveRecent(t *Target, now time.Time) error {
	if t.Kind != Script || !bytes.Equal(t.ScriptName, r.index) {
		return r.Resolve(t)
	}
	recent := r.recentResolution.Load()
	if recent != nil && time.Duration(now.UnixNano()-recent.resolvedAt.Load()).Abs() < recentResolutionTTL {
		t.DocumentRoot, t.ScriptFilename = append(t.DocumentRoot[:0], recent.documentRoot...), append(t.ScriptFilename[:0], recent.scriptFilename...)
		return nil
	}
	if err := r.Resolve(t); err != nil || t.Kind != Script {
		return err
	}
	if recent == nil || !bytes.Equal(recent.scriptFilename, t.ScriptFilename) {
		recent = &resolution{documentRoot: bytes.Clone(t.DocumentRoot), scriptFilename: bytes.Clone(t.ScriptFilename)}
		r.recentResolution.Store(recent)
	}
	recent.resolvedAt.Store(now.UnixNano())
	return nil
}
