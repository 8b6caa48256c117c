package varloc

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
	slotChecker
	holds abi.Registers
}

func (m moved) register(r addr.Reg) *plan.Expr {
	part, ok := m.holds.Copy(r)
	switch {
	case r == m.Machine.Arch.SP():
		return m.Frame.register(r)
	case ok && !slices.Contains(m.Machine.Saved, part.Reg):
		return m.Number(m.source(part.Source, m.SP()), 8*part.Size, false)
	case r == m.Machine.Arch.FP():
		return m.Frame.register(r)
	}
	return plan.Unavailable(plan.OptimizedOut)
}

// backtrack fills the gaps in the locations of the parameters at the entry.
func (f *Frame) backtrack(described []Location) {
	for i, v := range f.params() {
		location := v.DIE.Attr(dwarf.AttrLocation)
		seen := described[i].slice(0, 8*v.Type.Size)
		tried := 0
		for _, l := range location.Locations() {
			if tried++; tried > rangesTried || len(seen.gaps(8*v.Type.Size)) == 0 {
				break
			}
			if l.Everywhere || l.Start <= f.start {
				continue
			}
			later := f.followBack(v, l)
			for _, gap := range seen.gaps(8 * v.Type.Size) {
				found := Location(nil).put(gap.Start, gap.Size, later.slice(gap.Start, gap.Size))
				if address := later.Address(); address != nil && len(seen) == 0 {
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
func (f *Frame) heldAt(pc addr.Linked) abi.Registers {
	code, distance := f.code(), uint64(pc-f.start)
	if distance > uint64(min(f.prologue().End, len(code))) {
		return nil
	}
	if there := f.Machine.Follow(code[:distance]); uint64(there.End) == distance {
		return there.Holds
	}
	return nil
}

func (f *Frame) followBack(v *Variable, l debuginfo.Location) Location {
	env := moved{slotChecker{Frame: f}, f.heldAt(l.Start)}
	p := f.throughAddress(v, f.lowWordOnly(f.evaluate(env, l.Expr, v.DIE.Unit()), l.Expr, v.DIE))
	p = env.filled(p, v.Type.Size)
	for i, c := range p {
		if c.Word != nil && isChanged(c.Word) {
			p[i].Word = plan.Unavailable(plan.OptimizedOut)
		}
	}
	return p
}

// gaps returns the runs of the first size bits that no piece covers.
func (p Location) gaps(size int64) (gaps []Piece) {
	end := int64(0)
	for _, c := range append(p.slice(0, size), Piece{Start: size}) {
		if c.Start > end {
			gaps = append(gaps, Piece{Start: end, Size: c.Start - end})
		}
		end = c.Start + c.Size
	}
	return gaps
}

// with adds pieces that lie in a location's gaps.
func (p Location) with(more Location) Location {
	all := slices.Concat(p, more)
	slices.SortFunc(all, func(a, b Piece) int { return cmp.Compare(a.Start, b.Start) })
	return all
}

// shares reports whether two locations start any of their pieces in the same spot.
func (p Location) shares(other Location) bool {
	return slices.ContainsFunc(p, func(c Piece) bool {
		first, known := c.origin()
		return known && first.base != nil && slices.ContainsFunc(other, func(d Piece) bool {
			second, _ := d.origin()
			return first == second
		})
	})
}
