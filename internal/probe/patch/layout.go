package patch

import (
	"fmt"
	"math"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Layout is the trampolines of one file, and the changes to its code that lead
// to them. It needs the file no more, and may be linked for many processes at once.
type Layout struct {
	Refused []Refusal
	// FaultsAt is the offset in the area of a table of so many moved instructions that may fault.
	FaultsAt, Faults uint32

	machine         machine
	area, changes   buffer
	spans           []span // of changes, by address
	old             []byte
	lowest, highest int64
}

type span struct {
	at                   addr.Linked
	start, end           uint32 // in the code of Layout.changes, and in Layout.old
	firstFixup, endFixup uint32
}

// Write is a change to the file's code.
type Write struct {
	At       addr.Linked
	Old, New []byte // of one length; Old must not be changed
}

// Size returns the length of the area, with its header.
func (l *Layout) Size() int { return len(l.area.code) }

// Reach returns the lowest and the highest address at which the area can start.
// They are in the file's own terms, as for [Layout.Link], and so may be negative.
func (l *Layout) Reach() (lowest, highest int64) { return l.lowest, l.highest }

func (l *Layout) findReach() {
	l.lowest, l.highest = math.MinInt64/2, math.MaxInt64/2
	note := func(a addr.Linked, kind fixupKind) {
		const margin = 8192 // for an instruction's length, and distances between pages
		reach := l.machine.reach(kind) - margin
		l.lowest, l.highest = max(l.lowest, int64(a)-reach), min(l.highest, int64(a)+reach-int64(l.Size()))
	}
	for _, s := range l.spans {
		for _, x := range l.changes.fixups[s.firstFixup:s.endFixup] {
			note(s.at, x.kind)
		}
	}
	for _, x := range l.area.fixups {
		if !x.toArea {
			note(x.to, x.kind)
		}
	}
}

// Link returns the contents of the area, whose header is left zero, and the
// changes by address. The area's address is given less the file's load bias,
// wrapping around if it lies below, and is a multiple of the page size.
//
// The changes depend on each other: the code must not run with only some of them.
func (l *Layout) Link(area addr.Linked) (code []byte, writes []Write, err error) {
	if int64(area) < l.lowest || int64(area) > l.highest || area%4096 != 0 {
		return nil, nil, fmt.Errorf("trampolines at %#x are out of the code's reach, or not at the start of a page", int64(area))
	}
	apply := func(code []byte, base addr.Linked, fixups []fixup) {
		for _, x := range fixups {
			if x.toArea {
				x.to += area
			}
			l.machine.resolve(code[x.offset:], x.kind, base+addr.Linked(x.offset), x.to)
		}
	}
	code = slices.Clone(l.area.code)
	apply(code, area, l.area.fixups)
	changed := slices.Clone(l.changes.code)
	writes = make([]Write, len(l.spans))
	for i, s := range l.spans {
		apply(changed, s.at-addr.Linked(s.start), l.changes.fixups[s.firstFixup:s.endFixup])
		writes[i] = Write{s.at, l.old[s.start:s.end:s.end], changed[s.start:s.end:s.end]}
	}
	return code, writes, nil
}
