package isa

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// maxLoopSize is the most instructions that one search for a loop passes.
const maxLoopSize = 4096

// Edge is a way on from an instruction: to its Target if Taken, or else to the next one.
type Edge struct {
	Inst
	Taken bool
}

// Taking returns the edges on which the jumps are taken.
func Taking(jumps []Inst) (edges []Edge) {
	for _, jump := range jumps {
		edges = append(edges, Edge{jump, true})
	}
	return edges
}

// LoopAround returns the positions in Insts of the smallest loop around an
// address, from its head on, or nil. It may include code by which the loop is left.
func (b *Body) LoopAround(a addr.Linked) (loop []int32) {
	i, ok := b.Find(a)
	if !ok {
		return nil
	}
	o := b.ordered()
	for _, l := range o.loops {
		if l[0] <= o.number[i] && o.number[i] <= l[1] && (loop == nil || int(l[1]-l[0]) < len(loop)) {
			loop = o.insts[l[0]-1 : l[1]]
		}
	}
	return loop
}

// LoopEdges returns the ways by which control comes back to start without having
// left ranges, by address. It leaves out the return from a call, which a probe cannot watch.
func (b *Body) LoopEdges(start addr.Linked, ranges []addr.Range) (edges []Edge) {
	first, ok := b.Find(start)
	if !ok {
		return nil
	}
	seen := map[int32]bool{}
	for pending := []int32{int32(first)}; len(pending) > 0 && len(seen) < maxLoopSize; {
		at := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for way, next := range b.successors(at) {
			for next >= 0 && next != int32(first) && b.Insts[next].Padding {
				next = b.successors(next)[0]
			}
			switch in := b.Insts[at]; {
			case next == int32(first) && in.Flow != Call:
				edges = append(edges, Edge{in, way == 1})
			case next < 0 || next == int32(first) || seen[next]:
			case addr.Covers(ranges, b.Insts[next].Addr):
				seen[next], pending = true, append(pending, next)
			}
		}
	}
	slices.SortFunc(edges, func(x, y Edge) int { return int(x.Addr - y.Addr) })
	return edges
}
