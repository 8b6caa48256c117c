package addrspace

import (
	"fmt"
	"iter"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// maxBytes bounds what a Current or a History holds. Events that change an
// address space compress so well that a small file could ask for any amount.
var maxBytes = 1 << 30

// Rough sizes.
const (
	nodeBytes    = 64
	layoutBytes  = 96 // its place in a Current or a History
	mappingBytes = 160
	changeBytes  = layoutBytes + 32*nodeBytes // a change copies a path or two of a tree
)

// budget keeps a set of layouts within maxBytes. They share most of their nodes, so
// their size is known only from a census, a walk that counts each node once. It
// takes one whenever they may have grown too large.
type budget struct {
	held, added int // at the latest census, and at most since then
	census      uint32
}

func (b *budget) spend(change piece, layouts iter.Seq[Layout]) error {
	if b.added += changeBytes; change.mapping != nil {
		b.added += sizeOf(change.mapping)
	}
	if b.added > max(maxBytes-b.held, maxBytes/4) {
		b.held, b.added = 0, 0
		b.census++
		seen := map[*event.Mapping]bool{}
		for l := range layouts {
			b.held += layoutBytes
			b.count(l.root, seen)
		}
	}
	if b.held > maxBytes {
		return fmt.Errorf("its processes and mappings take over %d MiB of memory, which is the limit", maxBytes>>20)
	}
	return nil
}

func (b *budget) count(n *node, seen map[*event.Mapping]bool) {
	for ; n != nil && n.counted != b.census; n = n.right {
		n.counted = b.census
		if b.held += nodeBytes; grow.Add(&seen, n.mapping) {
			b.held += sizeOf(n.mapping)
		}
		b.count(n.left, seen)
	}
}

func sizeOf(m *event.Mapping) int {
	return mappingBytes + len(m.Path) + len(m.BuildID) + len(m.DebugLink)
}
