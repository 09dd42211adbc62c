package localcache

import "sync"

// Map holds values within a bound in bytes, and evicts arbitrary ones to stay within it. Unlike
// Cache, it never rejects a new value and has no goroutines. It is safe for concurrent use.
type Map[V any] struct {
	maxBytes int

	mu         sync.RWMutex
	entries    map[string]mapEntry[V]
	totalBytes int
}

type mapEntry[V any] struct {
	value V
	size  int
}

// NewMap returns an empty map of at most maxBytes.
func NewMap[V any](maxBytes int) *Map[V] {
	return &Map[V]{maxBytes: maxBytes, entries: map[string]mapEntry[V]{}}
}

// Get returns the value stored under key, or the zero value. It does not allocate.
func (m *Map[V]) Get(key []byte) V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[string(key)].value
}

// Set stores a value that takes size bytes. One that exceeds maxBytes replaces all others.
func (m *Map[V]) Set(key string, value V, size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.totalBytes += size - m.entries[key].size
	delete(m.entries, key)
	for victimKey, victim := range m.entries {
		if m.totalBytes <= m.maxBytes {
			break
		}
		m.totalBytes -= victim.size
		delete(m.entries, victimKey)
	}
	m.entries[key] = mapEntry[V]{value, size}
}
