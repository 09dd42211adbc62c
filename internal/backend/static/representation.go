package static

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
)

const (
	// maxUncompressedCachedSize is about where sendfile gets cheaper than a copy from memory.
	maxUncompressedCachedSize = 8 << 10
	// maxCompressedFileSize is the largest file that is compressed, which happens in memory.
	maxCompressedFileSize = 8 << 20
	// representationOverhead approximates the memory of a representation excluding its body, in bytes.
	representationOverhead = 512
)

// A representation is one version of a file as it is sent in one encoding. It is immutable.
type representation struct {
	version  docroot.Version
	encoding compress.Encoding
	header   httpmsg.Header // of a 200
	etag     []byte
	length   int64
	body     []byte // nil if it is sent from disk
}

// findRepresentation returns the file's representation for encoding, and opens r.File if it is sent from disk.
func (f *Files) findRepresentation(r *Response, t *docroot.Target, encoding compress.Encoding) (*representation, error) {
	r.key = append(append(r.key[:0], byte(encoding)), t.Filename...)
	found := f.getCached(r.key, t.Version)
	if found != nil && found.body != nil {
		return found, nil
	}
	fileHandle, err := f.handles.acquireHandle(t)
	if err != nil {
		return nil, err
	}
	if found == nil || found.version != fileHandle.version {
		found, err = f.loadRepresentation(r.key, fileHandle.file, fileHandle.version, encoding)
	}
	if err != nil || found.body != nil {
		fileHandle.release()
		return found, err
	}
	f.handles.cacheHandle(fileHandle)
	r.handle, r.File = fileHandle, fileHandle.file
	return found, nil
}

func (f *Files) getCached(key []byte, version docroot.Version) *representation {
	if found, ok := f.cache.Get(key); ok && found.version == version {
		return found
	}
	return nil
}

// loadRepresentation builds a representation from the open file, and caches it under key if that is safe.
func (f *Files) loadRepresentation(key []byte, file *os.File, version docroot.Version, encoding compress.Encoding) (*representation, error) {
	isCacheable := isVersionStable(version, f.now())
	loaded := newRepresentation(file.Name(), version, encoding)
	if loaded.encoding.Compresses() {
		f.compressionSemaphore <- struct{}{}
		defer func() { <-f.compressionSemaphore }()
		if found := f.getCached(key, version); found != nil {
			return found, nil // built while this request waited
		}
	}
	if loaded.encoding.Compresses() || isCacheable && version.Size <= maxUncompressedCachedSize {
		if err := loaded.readBody(file); err != nil {
			return nil, err
		}
	}
	if isCacheable {
		f.cache.Set(key, loaded, int64(len(loaded.body))+representationOverhead, 0)
	}
	return loaded, nil
}

// isVersionStable reports whether any further write to a file will change its version.
// Timestamps have a finite resolution, and a second write within one tick does not change them.
func isVersionStable(version docroot.Version, now time.Time) bool {
	tick := 50 * time.Millisecond
	if version.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second // a file system with a resolution of 1 s, or 2 s for FAT
	}
	return now.Sub(time.Unix(0, version.Changed)) > tick
}

// newRepresentation returns a representation that has no body yet.
func newRepresentation(filename string, version docroot.Version, encoding compress.Encoding) *representation {
	header := httpmsg.Header{
		httpmsg.NewField("Content-Type", getContentType(filename)),
		httpmsg.NewField("Last-Modified", time.Unix(0, version.Modified).UTC().Format(http.TimeFormat)),
		// No inode, so that copies of a site on several machines have the same ETag.
		httpmsg.NewField("ETag", fmt.Sprintf(`"%x-%x"`, version.Modified, version.Size)),
		httpmsg.NewField("Accept-Ranges", "bytes"),
	}
	if version.Size > maxCompressedFileSize || !compress.IsCompressible(http.StatusOK, header, version.Size) {
		encoding = compress.Off
	}
	header = compress.SetEncodingHeaders(header, encoding)
	return &representation{version: version, encoding: encoding, header: header, etag: header.Get("ETag"), length: version.Size}
}

func (r *representation) readBody(file *os.File) error {
	r.body = make([]byte, r.version.Size)
	if _, err := file.ReadAt(r.body, 0); err != nil {
		return fmt.Errorf("reading %s: %w", file.Name(), err)
	}
	if r.encoding.Compresses() {
		r.body = bytes.Clone(r.encoding.Append(nil, r.body)) // drops the excess capacity
	}
	r.length = int64(len(r.body))
	return nil
}
