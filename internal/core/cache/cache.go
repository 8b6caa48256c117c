// Package cache memoizes results in bounded memory. A full cache drops all its
// entries, which costs little while the working set fits, and nothing on a hit.
// The zero value of each type is ready. The maps are not safe for concurrent use.
package cache

import (
	"sync"
	"unsafe"
)

// Sizes, in bytes and approximate.
const (
	budget      = 24 << 20 // of one cache
	entrySize   = 192      // a map's entry, with a small key and value
	pointeeSize = 320      // what a pointer that serves as a key keeps alive
)

// Map is a cache for any kind of key.
type Map[K comparable, V any] struct {
	entries map[K]V
	size    int
}

// Get returns the value stored for key.
func (c *Map[K, V]) Get(key K) (V, bool) {
	v, ok := c.entries[key]
	return v, ok
}

// Put stores a value that refers to about size more bytes, and returns it.
func (c *Map[K, V]) Put(key K, v V, size int) V {
	if c.entries == nil || c.size > budget {
		*c = Map[K, V]{entries: map[K]V{}}
	}
	c.entries[key], c.size = v, c.size+size+entrySize
	return v
}

// Delete drops one entry.
func (c *Map[K, V]) Delete(key K) { delete(c.entries, key) }

// Clear drops all entries.
func (c *Map[K, V]) Clear() { c.entries = nil }

// ByPointer is a [Map] for pointers, which must not be nil. A direct-mapped
// table in front makes a hit several times faster.
type ByPointer[K, V any] struct {
	all    Map[*K, V]
	recent *[1 << recentBits]entry[K, V]
}

const recentBits = 11

type entry[K, V any] struct {
	key   *K
	value V
}

func slot[K any](key *K) uint64 {
	return uint64(uintptr(unsafe.Pointer(key))) * 0x9e3779b97f4a7c15 >> (64 - recentBits)
}

// Get returns the value stored for key.
func (c *ByPointer[K, V]) Get(key *K) (v V, ok bool) {
	if c.recent == nil {
		return v, false
	}
	e := &c.recent[slot(key)]
	if e.key == key {
		return e.value, true
	}
	if v, ok = c.all.Get(key); ok {
		*e = entry[K, V]{key, v}
	}
	return v, ok
}

// Put stores a value that refers to about size more bytes, and returns it.
func (c *ByPointer[K, V]) Put(key *K, v V, size int) V {
	if c.recent == nil || c.all.size > budget {
		c.recent = new([1 << recentBits]entry[K, V])
	}
	c.recent[slot(key)] = entry[K, V]{key, v}
	return c.all.Put(key, v, size+pointeeSize)
}

// Lazy is a value computed on first use. It is safe for concurrent use.
type Lazy[T any] struct {
	once  sync.Once
	value T
	done  bool
}

// Get returns the value. If computing it faulted, each later call computes it
// anew, and so faults as well instead of returning half a value.
func (l *Lazy[T]) Get(compute func() T) T {
	l.once.Do(func() { l.value, l.done = compute(), true })
	if !l.done {
		return compute()
	}
	return l.value
}
