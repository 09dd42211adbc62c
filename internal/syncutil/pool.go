// Package syncutil holds small concurrency primitives that several packages share.
package syncutil

import "sync"

// Pool is a typed sync.Pool. Its zero value is ready to use.
type Pool[T any] struct{ pool sync.Pool }

// Get returns a value in the state that its last user left it in, or a new zero value.
func (p *Pool[T]) Get() *T {
	if value, ok := p.pool.Get().(*T); ok {
		return value
	}
	return new(T)
}

// Put returns value to the pool. The caller must not use it afterwards.
func (p *Pool[T]) Put(value *T) { p.pool.Put(value) }
