package locspec

import (
	"slices"
	"sort"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// maxBodies bounds the decoded functions that are kept. Places are visited by
// address, so an old one is rarely wanted again.
const maxBodies = 64

// BodyAt decodes the function that holds an address, or returns nil if nothing
// says where that function starts.
func (f *Finder) BodyAt(a addr.Linked) *isa.Body {
	entry, ranges := f.extent(a)
	if ranges == nil {
		return nil
	}
	if f.bodies[entry] == nil {
		if len(f.bodies) == maxBodies {
			clear(f.bodies)
		}
		f.bodies[entry] = f.Decode(entry, ranges)
	}
	return f.bodies[entry]
}

// Decode decodes the code in ranges that runs from start on.
func (f *Finder) Decode(start addr.Linked, ranges []addr.Range) *isa.Body {
	// The unwinder jumps to landing pads, and Go's runtime to the code that
	// returns after a recovered panic.
	if fn, ok := f.Module.GoFunc(start); ok {
		return f.Text.Decode(start, ranges, !fn.Asm)
	}
	fde, _ := f.Module.CallFrames().FDE(start)
	return f.Text.Decode(start, ranges, fde.LSDA != 0)
}

// extent finds the function around an address in the best source that has it.
func (f *Finder) extent(a addr.Linked) (entry addr.Linked, ranges []addr.Range) {
	if fn, ok := f.Module.GoFunc(a); ok {
		return fn.Entry, []addr.Range{{Start: fn.Entry, End: fn.End}}
	}
	if sub := f.Module.DWARF().FunctionAt(a); sub.Valid() && sub.Unit().Language() != debuginfo.LangAsm {
		if entry, ok := sub.EntryPC(); ok {
			return entry, sub.Ranges()
		}
	}
	symbol, named := f.Module.SymbolFor(a)
	named = named && f.isCode(&symbol)
	if named && symbol.Size > 0 {
		return symbol.Addr, append([]addr.Range{rangeOf(&symbol)}, f.fragments()[symbol.Name]...)
	}
	// A signal trampoline's entry starts a byte early, for unwinders.
	if fde, ok := f.Module.CallFrames().FDE(a); ok && !fde.Signal && (!named || fde.Start >= symbol.Addr) {
		return fde.Start, []addr.Range{fde.Range}
	}
	if named {
		return symbol.Addr, []addr.Range{{Start: symbol.Addr, End: f.nextSymbol(symbol.Addr)}}
	}
	return 0, nil
}

func rangeOf(s *elffile.Symbol) addr.Range {
	return addr.Range{Start: s.Addr, End: s.Addr + addr.Linked(s.Size)}
}

// findFragments returns, by a function's symbol, the blocks that a compiler or BOLT
// has moved out of it. A switch can go there, so following its jumps is not enough.
func (f *Finder) findFragments() map[string][]addr.Range {
	all := map[string][]addr.Range{}
	for _, mark := range []string{".cold", ".warm", ".__part."} {
		for _, s := range f.Module.SymbolsContaining(mark) {
			if name, rest, ok := strings.Cut(s.Name, mark); ok && strings.Trim(rest, ".0123456789") == "" && s.Size > 0 && f.isCode(&s) {
				all[name] = append(all[name], rangeOf(&s))
			}
		}
	}
	return all
}

// nextSymbol returns where a function of no stated size must have ended.
func (f *Finder) nextSymbol(a addr.Linked) addr.Linked {
	end := a
	for _, code := range f.Module.ELF().Code() {
		if code.Contains(a) {
			end = code.End
		}
	}
	all := f.Module.Symbols()
	for _, s := range all[sort.Search(len(all), func(i int) bool { return all[i].Addr > a }):] {
		if s.Addr >= end || s.IsFunc() || s.Size > 0 {
			return min(end, s.Addr)
		}
	}
	return end
}

// isCode reports whether a symbol may name a function. Assembly often leaves
// the type out.
func (f *Finder) isCode(s *elffile.Symbol) bool {
	return (s.IsFunc() || s.Type == 0) && f.Module.ELF().IsCode(s.Addr)
}

// HasFrame reports whether the function is known to have moved the stack pointer
// at a, so that a jump there cannot be a tail call.
func (f *Finder) HasFrame(a addr.Linked) bool {
	if _, ok := f.Module.GoFunc(a); ok {
		delta, _ := f.Module.GoTable().SPDelta(a)
		return delta != 0
	}
	row, ok := f.Module.CallFrames().RowAt(a)
	return ok && !f.Text.FrameReleased(a) && (row.CFA.Expr != nil || row.CFA.Reg != f.Module.ELF().Arch.SP() || row.CFA.Offset != f.Text.EntryFrameSize())
}

// innermostAt returns the function or inlined copy whose own code is at an address.
func (f *Finder) innermostAt(a addr.Linked) debuginfo.DIE {
	scopes := f.Module.DWARF().Scopes(a)
	if i := slices.IndexFunc(scopes, debuginfo.DIE.IsFunction); i >= 0 {
		return scopes[i]
	}
	return debuginfo.DIE{}
}

// PrologueEnd returns the point where a function's first statement starts, at
// which unoptimized code has stored its parameters in the frame.
func (f *Finder) PrologueEnd(entry *Place) (Place, bool) {
	if !entry.Function.Valid() {
		return Place{}, false
	}
	rows := entry.Function.Unit().RowsIn(entry.Function.Ranges())
	i := slices.IndexFunc(rows, func(r debuginfo.Row) bool { return r.PrologueEnd })
	if i < 0 {
		i = slices.IndexFunc(rows, func(r debuginfo.Row) bool { return r.Addr > entry.PC && r.IsStmt })
	}
	if i < 0 || rows[i].Addr <= entry.PC {
		return Place{}, false
	}
	end := *entry
	end.PC, end.View, end.AtEntry = rows[i].Addr, 0, false
	return end, true
}
