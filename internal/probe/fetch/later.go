package fetch

import (
	"cmp"
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// LLVM often begins to describe a parameter only after the code has moved it.
// Following those moves backwards shows where it was at the entry.

// rangesTried is how many of a parameter's ranges are followed back.
const rangesTried = 12

// moved is the environment of a later point, in terms of the function's entry.
type moved struct {
	slotted
	holds map[addr.Reg]abi.Part
}

func (m moved) register(r addr.Reg) *plan.Expr {
	part, ok := m.holds[r]
	switch {
	case r == m.machine.Arch.SP():
		return m.frame.register(r)
	case ok && !slices.Contains(m.machine.Saved, part.Reg):
		return m.number(m.source(part.Source, m.sp()), 8*part.Size, false)
	case r == m.machine.Arch.FP():
		return m.frame.register(r)
	}
	return plan.Unavailable(plan.OptimizedOut)
}

// addLater fills the gaps in the places of the parameters at the entry.
func (f *frame) addLater(described []place) {
	for i, v := range f.params() {
		location := v.die.Attr(dwarf.AttrLocation)
		seen := described[i].slice(0, 8*v.typ.Size)
		tried := 0
		for _, l := range location.Locations() {
			if tried++; tried > rangesTried || len(seen.gaps(8*v.typ.Size)) == 0 {
				break
			}
			if l.Everywhere || l.Start <= f.start {
				continue
			}
			later := f.followBack(v, l)
			for _, gap := range seen.gaps(8 * v.typ.Size) {
				found := place(nil).put(gap.start, gap.size, later.slice(gap.start, gap.size))
				if address := later.address(); address != nil && len(seen) == 0 {
					found = later
				}
				// Only its first location counts, and not if that is another parameter's.
				seen = seen.with(found)
				if !slices.ContainsFunc(described, found.shares) {
					described[i] = described[i].with(found)
				}
			}
		}
	}
}

// heldAt returns the registers that hold arguments at an address, or nil if the
// function's first path does not lead there.
func (f *frame) heldAt(pc addr.Linked) map[addr.Reg]abi.Part {
	code, distance := f.code(), uint64(pc-f.start)
	if distance > uint64(min(f.prologue().End, len(code))) {
		return nil
	}
	if there := f.machine.Follow(code[:distance]); uint64(there.End) == distance {
		return there.Holds
	}
	return nil
}

func (f *frame) followBack(v *variable, l debuginfo.Location) place {
	env := moved{slotted{frame: f}, f.heldAt(l.Start)}
	p := f.throughAddress(v, f.lowWordOnly(f.evaluate(env, l.Expr, v.die.Unit()), l.Expr, v.die))
	p = env.filled(p, v.typ.Size)
	for i, c := range p {
		if c.word != nil && isChanged(c.word) {
			p[i].word = plan.Unavailable(plan.OptimizedOut)
		}
	}
	return p
}

// gaps returns the runs of the first size bits that no piece covers.
func (p place) gaps(size int64) (gaps []piece) {
	end := int64(0)
	for _, c := range append(p.slice(0, size), piece{start: size}) {
		if c.start > end {
			gaps = append(gaps, piece{start: end, size: c.start - end})
		}
		end = c.start + c.size
	}
	return gaps
}

// with adds pieces that lie in a place's gaps.
func (p place) with(more place) place {
	all := slices.Concat(p, more)
	slices.SortFunc(all, func(a, b piece) int { return cmp.Compare(a.start, b.start) })
	return all
}

// shares reports whether two places start any of their pieces in the same spot.
func (p place) shares(other place) bool {
	return slices.ContainsFunc(p, func(c piece) bool {
		first, known := c.origin()
		return known && first.base != nil && slices.ContainsFunc(other, func(d piece) bool {
			second, _ := d.origin()
			return first == second
		})
	})
}
