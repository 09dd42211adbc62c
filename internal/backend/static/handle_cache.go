package static

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/routing/docroot"
)

const (
	// handleTTL is short, since an open file keeps its disk space after it is deleted.
	handleTTL = time.Second
	// maxHandles bounds the descriptors kept beyond those in use.
	maxHandles = 128
)

// handleCache lets the requests for a file share one descriptor for handleTTL.
// Opening and closing it each time would be a fifth of the cost of sending 32 KB.
type handleCache struct {
	mu        sync.Mutex
	byVersion map[docroot.Version]*handle
}

// A handle is an open file that closes when its reference count reaches zero.
type handle struct {
	file           *os.File
	version        docroot.Version
	referenceCount atomic.Int64
	isCached       bool // set before the handle is visible to other goroutines
}

// acquireHandle returns a handle on the target, which may be of a newer version than the target's.
func (c *handleCache) acquireHandle(t *docroot.Target) (*handle, error) {
	c.mu.Lock()
	h := c.byVersion[t.Version]
	if h != nil {
		h.referenceCount.Add(1)
	}
	c.mu.Unlock()
	if h != nil {
		return h, nil
	}
	file, version, err := t.Open()
	if err != nil {
		return nil, err
	}
	h = &handle{file: file, version: version}
	h.referenceCount.Add(1)
	return h, nil
}

// cacheHandle makes h available to later requests, unless the cache is full.
func (c *handleCache) cacheHandle(h *handle) {
	if h.isCached {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.byVersion) >= maxHandles || c.byVersion[h.version] != nil {
		return
	}
	h.isCached = true
	h.referenceCount.Add(1)
	c.byVersion[h.version] = h
	time.AfterFunc(handleTTL, func() {
		c.mu.Lock()
		delete(c.byVersion, h.version)
		c.mu.Unlock()
		h.release()
	})
}

func (h *handle) release() {
	if h.referenceCount.Add(-1) == 0 {
		_ = h.file.Close() // nothing was written to it
	}
}
