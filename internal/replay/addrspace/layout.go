// Package addrspace answers one question: what was mapped at this address, in this
// process, at this time?
//
// Time matters because addresses are reused: after dlclose, the next dlopen
// often lands in the same range. [Current] follows a stream and knows only the
// present, in memory that depends on the processes that are alive. [History]
// keeps the past too.
//
// Apply events in time order. The package does no I/O, so live recordings and
// imported files take the same path.
package addrspace

import (
	"math/rand/v2"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// Layout is an address space at one moment. It never changes, so a fork shares
// it for free, and two that compare equal give every address the same meaning.
// The zero Layout is empty.
type Layout struct{ root *node }

// piece is what is left of a mapping, which later ones may have cut or split.
type piece struct {
	start, end addr.Runtime
	mapping    *event.Mapping
	since      event.Time
}

// node is part of a treap, ordered by start, that is changed only by copying.
type node struct {
	piece
	priority    uint32
	counted     uint32 // the latest census that met it
	left, right *node
}

// At returns the mapping that holds a, as it was announced, or nil.
func (l Layout) At(a addr.Runtime) *event.Mapping {
	if p := l.find(a); p != nil {
		return p.mapping
	}
	return nil
}

// Around returns the nearest mappings that start at or below a, and above it.
// Either may be nil.
func (l Layout) Around(a addr.Runtime) (below, above *event.Mapping) {
	for n := l.root; n != nil; {
		if a < n.start {
			above, n = n.mapping, n.left
		} else {
			below, n = n.mapping, n.right
		}
	}
	return below, above
}

// With returns l with m in place of whatever was in its range.
func (l Layout) With(m *event.Mapping) Layout { return l.replace(piece{m.Start, m.End, m, 0}) }

func (l Layout) find(a addr.Runtime) *piece {
	for n := l.root; n != nil; {
		switch {
		case a < n.start:
			n = n.left
		case a >= n.end:
			n = n.right
		default:
			return &n.piece
		}
	}
	return nil
}

// replace puts p in its range, or just clears the range if p has no mapping.
func (l Layout) replace(p piece) Layout {
	if p.start >= p.end {
		return l
	}
	low, high := startingBefore(l.root, p.start), startingFrom(l.root, p.end)
	if cut := l.find(p.start); cut != nil && cut.start < p.start {
		low = join(startingBefore(l.root, cut.start), leaf(cut.clip(0, p.start)))
	}
	if cut := l.find(p.end); cut != nil && cut.start < p.end {
		high = join(leaf(cut.clip(p.end, cut.end)), high)
	}
	if p.mapping != nil {
		low = join(low, leaf(p))
	}
	return Layout{join(low, high)}
}

func (p piece) clip(start, end addr.Runtime) piece {
	p.start, p.end = max(p.start, start), min(p.end, end)
	return p
}

func leaf(p piece) *node { return &node{piece: p, priority: rand.Uint32()} }

func (n *node) withChildren(left, right *node) *node {
	if left == n.left && right == n.right {
		return n
	}
	return &node{piece: n.piece, priority: n.priority, left: left, right: right}
}

func startingBefore(n *node, a addr.Runtime) *node {
	switch {
	case n == nil:
		return nil
	case n.start >= a:
		return startingBefore(n.left, a)
	}
	return n.withChildren(n.left, startingBefore(n.right, a))
}

func startingFrom(n *node, a addr.Runtime) *node {
	switch {
	case n == nil:
		return nil
	case n.start < a:
		return startingFrom(n.right, a)
	}
	return n.withChildren(startingFrom(n.left, a), n.right)
}

// join makes one tree of two, of which low lies wholly below high.
func join(low, high *node) *node {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.priority > high.priority:
		return low.withChildren(low.left, join(low.right, high))
	}
	return high.withChildren(join(low, high.left), high.right)
}

// each visits, by address, the parts of pieces that lie in a range.
func (n *node) each(start, end addr.Runtime, visit func(piece)) {
	if n == nil {
		return
	}
	if start < n.start {
		n.left.each(start, end, visit)
	}
	if p := n.clip(start, end); p.start < p.end {
		visit(p)
	}
	if end > n.end {
		n.right.each(start, end, visit)
	}
}
