package varloc

import (
	"debug/dwarf"
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
)

// maxRanges is the longest location list whose values are traced.
const maxRanges = 64

// version is the value that a piece of a variable has in some code, by its description.
type version struct {
	addr.Range
	// piece is the offset in bytes.
	piece uint64
	// Either the piece is in a cell, or the caller passed it there, with the definitions
	// that reach it; or it is worked out by a formula.
	cell     *cell
	defs     []definition
	formula  string
	constant bool
}

func (v version) equals(w version) bool {
	return v.formula == w.formula && len(v.defs) == len(w.defs) &&
		!slices.ContainsFunc(v.defs, func(d definition) bool { return !slices.Contains(w.defs, d) })
}

// madeBy returns the one instruction that makes the value, or zero.
func (v version) madeBy() addr.Linked {
	if len(v.defs) != 1 {
		return 0
	}
	return v.defs[0].by
}

// history is all the values that the debug information gives a variable.
type history struct {
	*dataflow
	frame    *Frame
	variable *Variable
	// here has a version for each piece at the point, and all those at both ends of each range.
	here, all []version
}

func (f *Frame) historyOf(v *Variable) *history {
	h := &history{dataflow: f.flowAt(f.start, f.outer), frame: f, variable: v}
	location := v.DIE.Attr(dwarf.AttrLocation)
	list := location.Locations()
	if len(list) == 0 {
		h.here = []version{{Range: addr.Range{End: ^addr.Linked(0)}, constant: true}}
	}
	expr, _ := f.locationHere(location)
	for _, l := range list {
		if l.Everywhere {
			l.Range = addr.Range{End: ^addr.Linked(0)}
		}
		if len(expr) > 0 && len(l.Expr) > 0 && &l.Expr[0] == &expr[0] {
			h.here = h.versions(l, f.PC)
		}
		if last, _ := h.body.Find(l.End); len(list) <= maxRanges && !l.Everywhere {
			if h.all = append(h.all, h.versions(l, l.Start)...); last > 0 && h.body.Insts[last-1].Addr > l.Start {
				h.all = append(h.all, h.versions(l, h.body.Insts[last-1].Addr)...)
			}
		}
	}
	return h
}

func (h *history) versions(l debuginfo.Location, pc addr.Linked) (all []version) {
	ops, offset := dwarfop.Of(l.Expr, h.variable.DIE.Unit()), uint64(0)
	for len(ops) > 0 {
		end := slices.IndexFunc(ops, func(o dwarfop.Op) bool { return o.Code == dwarfop.Piece })
		if end < 0 {
			end = len(ops)
		}
		if end > 0 {
			v := h.version(ops[:end], pc)
			v.Range, v.piece = l.Range, offset
			all = append(all, v)
		}
		if end == len(ops) {
			break
		}
		ops, offset = ops[end+1:], offset+ops[end].A
	}
	return all
}

func (h *history) version(ops dwarfop.Expr, pc addr.Linked) version {
	if ops.Is(dwarfop.EntryValue, dwarfop.StackValue) {
		if inner := dwarfop.Of(ops[0].Block, h.variable.DIE.Unit()); inner.Is(dwarfop.Regx) {
			return version{defs: []definition{{in: cell{n: int64(inner[0].A)}}}}
		}
	}
	if c, ok := h.cellOf(ops, pc); ok {
		return version{cell: &c, defs: h.reaching(c, pc)}
	}
	isRead := func(o dwarfop.Op) bool {
		return o.Code == dwarfop.Bregx || o.Code == dwarfop.Fbreg || o.Code == dwarfop.EntryValue || o.Code == dwarfop.Deref || o.Code == dwarfop.DerefSize
	}
	v := version{formula: fmt.Sprint(ops), constant: !slices.ContainsFunc(ops, isRead)}
	for _, o := range ops {
		if o.Code == dwarfop.Bregx {
			v.defs = append(v.defs, h.reaching(cell{n: int64(o.A)}, pc)...)
		}
	}
	return v
}

// cellOf finds the cell that holds a piece, or its address.
func (h *history) cellOf(ops dwarfop.Expr, pc addr.Linked) (cell, bool) {
	if ops.Is(dwarfop.Regx) {
		return cell{n: int64(ops[0].A)}, true
	}
	if len(ops) == 2 && ops[1].Code == dwarfop.Deref {
		ops = ops[:1]
	}
	row, _ := h.Module.CallFrames().RowAt(pc)
	base := dwarfop.Of(h.frame.outer.Attr(dwarf.AttrFrameBase).Block(), h.frame.outer.Unit())
	switch {
	case ops.Is(dwarfop.Fbreg) && base.Is(dwarfop.CallFrameCFA):
		return cell{true, int64(ops[0].B)}, true
	case ops.Is(dwarfop.Fbreg) && base.Is(dwarfop.Regx):
		return cell{true, int64(ops[0].B) - row.CFA.Offset}, addr.Reg(base[0].A) == row.CFA.Reg
	case ops.Is(dwarfop.Bregx) && addr.Reg(ops[0].A) == row.CFA.Reg:
		return cell{true, int64(ops[0].B) - row.CFA.Offset}, true
	}
	return cell{n: int64(ops[0].A)}, ops.Is(dwarfop.Bregx)
}

// others returns the versions of a piece that differ from one.
func (h *history) others(v version) []version {
	return slices.DeleteFunc(slices.Clone(h.all), func(w version) bool { return w.piece != v.piece || w.equals(v) })
}

// lineAt returns the line of the probed function that an instruction belongs to, or zero.
func (f *Frame) lineAt(pc addr.Linked) int {
	scopes := f.Module.DWARF().Scopes(pc)
	if !slices.Contains(scopes, f.Function) {
		return 0
	}
	return f.positionOf(Point{PC: pc, Scopes: scopes, Function: f.Function}).Line
}
