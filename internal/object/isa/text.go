package isa

import (
	"slices"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Text is the code of one file. It is safe for concurrent use.
type Text struct {
	Set
	// Relocated says that the loader writes addresses into the code.
	Relocated bool
	ranges    []addr.Range
	read      func(addr.Linked) []byte
	// farTargets holds, sorted, whatever any long jump in the file could reach.
	farTargets func() []addr.Linked
}

// NewText takes the file's executable ranges, and a function that gives the
// bytes from an address onward.
func (s Set) NewText(ranges []addr.Range, read func(addr.Linked) []byte) *Text {
	t := &Text{Set: s, ranges: ranges, read: read}
	t.farTargets = sync.OnceValue(func() []addr.Linked {
		var targets []addr.Linked
		for _, r := range ranges {
			s.eachJump(t.bytes(r), r.Start, false, func(_, to addr.Linked) { targets = append(targets, to) })
		}
		slices.Sort(targets)
		return targets
	})
	return t
}

func (t *Text) bytes(r addr.Range) []byte {
	code := t.read(r.Start)
	return code[:min(uint64(len(code)), uint64(r.End-r.Start))]
}

// At decodes the instruction at an address that is known to start one.
func (t *Text) At(a addr.Linked) Inst { return t.DecodeInst(t.read(a), a) }

// shortReach is how far a short jump can go.
const shortReach = 130

// JumpedInto reports whether code outside the function may jump into r, as a
// cold part does, or one assembly routine into the middle of the next.
// isInstruction says whether an address near r could start an instruction.
func (t *Text) JumpedInto(r addr.Range, own *Body, isInstruction func(addr.Linked) bool) bool {
	targets := t.farTargets()
	if i, _ := slices.BinarySearch(targets, r.Start); i < len(targets) && targets[i] < r.End {
		return true
	}
	jumped := false
	for _, code := range t.ranges {
		near := addr.Range{Start: max(code.Start, r.Start-min(r.Start, shortReach)), End: min(code.End, r.End+shortReach)}
		if near.Start < near.End {
			t.eachJump(t.bytes(near), near.Start, true, func(from, to addr.Linked) {
				jumped = jumped || r.Contains(to) && !own.Contains(from) && isInstruction(from)
			})
		}
	}
	return jumped
}
