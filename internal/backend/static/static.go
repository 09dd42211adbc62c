// Package static serves files, with validators, conditions,
// ranges and compression. It builds a Response and leaves sending it to the caller.
//
// Small files and compressed representations are kept in memory. Each use compares them
// with the version that docroot has just seen on disk, so none is ever stale.
package static

import (
	"errors"
	"net/http"
	"os"
	"runtime"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
	"gateway/localcache"
)

const (
	cacheBytes   = 64 << 20
	cacheEntries = 8192
)

// ErrMethod maps to a 405 with "Allow: GET, HEAD".
var ErrMethod = errors.New("static files allow only GET and HEAD")

// Files serves the files of any number of roots from one cache of 64 MB.
// It is safe for concurrent use, and can live across reloads.
type Files struct {
	cache   *localcache.Cache[*representation]
	handles handleCache
	// compressionSemaphore has one slot per core, which bounds the files read into memory for compression.
	compressionSemaphore chan struct{}
	now                  func() time.Time // read only when the cache misses
}

// New returns a Files with an empty cache. Close it to stop the cache's goroutines.
func New() *Files {
	return &Files{
		cache:                localcache.NewCache[*representation](cacheBytes, cacheEntries),
		handles:              handleCache{byVersion: map[docroot.Version]*handle{}},
		compressionSemaphore: make(chan struct{}, runtime.GOMAXPROCS(0)),
		now:                  time.Now,
	}
}

// Close drops the cache. Requests still in flight are served from disk.
func (f *Files) Close() { f.cache.Close() }

// Response describes the response for one file. If it is reused, a cache hit
// allocates nothing. The zero value is ready.
type Response struct {
	Status int
	// Header has no Content-Length. The list may be edited until the next Open.
	Header httpmsg.Header
	// Length is the Content-Length. For HEAD it is that of the omitted body.
	Length int64

	// At most one of Body and File is set. Body is shared: do not modify it.
	Body []byte
	// File is to be sent from Offset, for Length bytes. If it ends sooner, it
	// was truncated concurrently and the connection must be aborted. It is shared
	// too: use ReadAt, or sendfile with an offset.
	File   *os.File
	Offset int64

	handle            *handle
	key, contentRange []byte
}

// Close releases the body or file. It may be called more than once.
func (r *Response) Close() {
	if r.handle != nil {
		r.handle.release()
	}
	r.Body, r.File, r.handle = nil, nil, nil
}

// Open sets r to the response for a docroot.File: 200, 206, 304, 412 or 416.
// Close r after sending it. The error is ErrMethod, or one from the disk, such
// as fs.ErrNotExist and fs.ErrPermission. An Internal target allows any method.
func (f *Files) Open(r *Response, req *httpmsg.Request, t *docroot.Target, encoding compress.Encoding) error {
	r.Close()
	isHead := req.MethodIs(http.MethodHead)
	if !isHead && !req.MethodIs(http.MethodGet) && !t.Internal {
		return ErrMethod
	}
	var requestConditions conditional.Conditions
	if isHead || req.MethodIs(http.MethodGet) { // otherwise they were meant for the application that named this file
		requestConditions = conditional.Parse(req.Header)
	}
	if requestConditions.HasRange() {
		encoding = min(encoding, compress.Identity) // ranges count the bytes on disk
	}
	found, err := f.findRepresentation(r, t, encoding)
	if err != nil {
		return err
	}
	r.setFromRepresentation(found, &requestConditions)
	if isHead || r.Length == 0 {
		r.Close()
	} else if r.File == nil {
		r.Body = found.body[r.Offset : r.Offset+r.Length]
	}
	return nil
}

// setFromRepresentation sets the status, the header and which bytes are sent.
func (r *Response) setFromRepresentation(found *representation, requestConditions *conditional.Conditions) {
	r.Header, r.Offset, r.Length = r.Header[:0], 0, 0
	validators := conditional.Validators{
		ETag: found.etag, LastModified: found.header.Get("Last-Modified"), ModifiedAt: time.Unix(0, found.version.Modified).Unix(),
	}
	r.Status = requestConditions.Evaluate(&validators)
	switch r.Status {
	case http.StatusPreconditionFailed:
	case http.StatusNotModified:
		for _, field := range found.header {
			if field.Is("ETag") || field.Is("Last-Modified") || field.Is("Vary") {
				r.Header = append(r.Header, field)
			}
		}
	default:
		part := requestConditions.SelectRange(&validators, found.length)
		if r.Status, r.Offset, r.Length = part.Status, part.Offset, part.Length; r.Status != http.StatusRequestedRangeNotSatisfiable {
			r.Header = append(r.Header, found.header...)
		}
		if r.Status != http.StatusOK {
			r.contentRange = part.AppendContentRange(r.contentRange[:0], found.length)
			r.Header = append(r.Header, httpmsg.Field{Name: httpmsg.ViewBytes("Content-Range"), Value: r.contentRange})
		}
	}
}
