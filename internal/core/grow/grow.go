// Package grow extends slices.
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
