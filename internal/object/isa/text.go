package isa

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Text is the code of one file. It is safe for concurrent use.
type Text struct {
	Set
	ranges []addr.Range
	read   func(addr.Linked) []byte
	span   addr.Range // from the first range to the last
	// index has each long reference, sorted: its target in the high half and its
	// own address in the low one, both from span.Start.
	index func() []uint64
	scans atomic.Int32
}

// NewText takes the file's executable ranges, and a function that gives the
// bytes from an address onward.
func (s Set) NewText(ranges []addr.Range, read func(addr.Linked) []byte) *Text {
	t := &Text{Set: s, ranges: ranges, read: read, span: addr.Range{Start: ^addr.Linked(0)}}
	for _, r := range ranges {
		t.span = addr.Range{Start: min(t.span.Start, r.Start), End: max(t.span.End, r.End)}
	}
	t.index = sync.OnceValue(func() (index []uint64) {
		t.scan(t.span, func(from, to addr.Linked) {
			index = append(index, uint64(to-t.span.Start)<<32|uint64(from-t.span.Start))
		})
		slices.Sort(index)
		return index
	})
	return t
}

func (t *Text) bytes(r addr.Range) []byte {
	code := t.read(r.Start)
	return code[:min(uint64(len(code)), uint64(r.End-r.Start))]
}

// At decodes the instruction at an address that is known to start one.
func (t *Text) At(a addr.Linked) Inst { return t.DecodeInst(t.read(a), a) }

const (
	// shortReach is how far a short jump can go.
	shortReach = 130
	// scansBeforeIndex is about how many scans of the code cost as much as indexing it.
	scansBeforeIndex = 3
)

func (t *Text) scan(targets addr.Range, found func(from, to addr.Linked)) {
	for _, r := range t.ranges {
		t.eachReference(t.bytes(r), r.Start, targets, false, found)
	}
}

// References returns where direct calls, jumps and branches into a range may be:
// the long ones, and the short ones. Some may lie inside other instructions.
func (t *Text) References(r addr.Range) (long, short []addr.Linked) {
	if t.scans.Add(1) <= scansBeforeIndex || (t.span.End-t.span.Start)>>32 != 0 || !t.span.Contains(r.Start) {
		t.scan(r, func(from, _ addr.Linked) { long = append(long, from) })
	} else {
		index := t.index()
		i, _ := slices.BinarySearch(index, uint64(r.Start-t.span.Start)<<32)
		for ; i < len(index) && t.span.Start+addr.Linked(index[i]>>32) < r.End; i++ {
			long = append(long, t.span.Start+addr.Linked(uint32(index[i])))
		}
	}
	for _, code := range t.ranges {
		near := addr.Range{Start: max(code.Start, r.Start-min(r.Start, shortReach)), End: min(code.End, r.End+shortReach)}
		if near.Start < near.End {
			t.eachReference(t.bytes(near), near.Start, r, true, func(from, _ addr.Linked) { short = append(short, from) })
		}
	}
	return long, short
}
