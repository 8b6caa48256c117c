// Package grow extends slices, and maps that may be nil.
package grow

import "slices"

// At returns the address of an element, after extending the slice with zeros to reach it.
func At[T any](s *[]T, i int) *T {
	if i >= len(*s) {
		*s = append(*s, make([]T, i+1-len(*s))...)
	}
	return &(*s)[i]
}

// Double returns s with room for n more elements. It at least doubles a full
// slice, which leaves less garbage than the smaller steps of append.
func Double[S ~[]E, E any](s S, n int) S {
	if cap(s)-len(s) < n {
		return slices.Grow(s, len(s)+n)
	}
	return s
}

// Put sets an entry of a map, and returns the value.
func Put[K comparable, V any](m *map[K]V, key K, v V) V {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = v
	return v
}

// Add puts a key into a set, and reports whether it is new there.
func Add[K comparable](set *map[K]bool, key K) bool { return !(*set)[key] && Put(set, key, true) }

// Entry returns an entry of a map, which it makes if there is none.
func Entry[K comparable, V any](m *map[K]V, key K, create func() V) V {
	if v, ok := (*m)[key]; ok {
		return v
	}
	return Put(m, key, create())
}
