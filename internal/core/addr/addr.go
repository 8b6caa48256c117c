// Package addr names the three kinds of address, and the things that give
// them meaning: build IDs, architectures and their registers.
//
// The kinds are separate types so that mixing them does not compile.
package addr

import (
	"encoding/hex"
	"fmt"
	"slices"
)

// Runtime is an address as a process sees it. It means nothing without the
// process and a time.
type Runtime uint64

// Offset is a position in a file. It is what a uprobe takes.
type Offset uint64

// Linked is an address as symbols and debug information state it.
type Linked uint64

// Range holds the addresses from Start up to, but not including, End.
type Range struct{ Start, End Linked }

// Contains reports whether a lies in r.
func (r Range) Contains(a Linked) bool { return r.Start <= a && a < r.End }

// Covers reports whether a lies in one of the ranges.
func Covers(ranges []Range, a Linked) bool {
	return slices.ContainsFunc(ranges, func(r Range) bool { return r.Contains(a) })
}

// AlignUp rounds n up to a multiple of alignment.
func AlignUp[T ~int64 | ~uint64](n, alignment T) T {
	return (n + alignment - 1) / alignment * alignment
}

// BuildID holds the raw bytes of a GNU build ID, of any length. It is empty
// for a file that has none.
type BuildID string

// ParseBuildID reads a build ID written in hexadecimal.
func ParseBuildID(text string) (BuildID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil {
		return "", fmt.Errorf("build ID %q is not hexadecimal", text)
	}
	return BuildID(raw), nil
}

// String gives the whole ID in hexadecimal.
func (id BuildID) String() string { return hex.EncodeToString([]byte(id)) }

// Short gives the first eight digits, for messages and tables.
func (id BuildID) Short() string { return id[:min(len(id), 4)].String() }
