package varloc

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Debug information gives a parameter its slot in the frame from the function's
// first instruction on, although the code stores it there later, or never. So a
// slot is believed only once the code is seen to fill it. At the entry, the same
// store shows which register the value is in.

// largestFollowed is the size of the largest parameter that is traced through stores.
const largestFollowed = 256

// slotChecker is the environment of a parameter's location.
type slotChecker struct {
	*Frame
	// onStack says that the parameter is known to arrive in the caller's frame.
	onStack  bool
	isRecord bool
}

func (s slotChecker) load(address *plan.Expr, size int64) *plan.Expr {
	return s.Number(s.filled(InMemory(address), size), 8*size, false)
}

// parameter returns the location that the debug information gives a parameter, as
// far as that can be believed.
func (f *Frame) parameter(v *Variable, onStack bool) Location {
	_, everywhere := f.locationHere(v.DIE.Attr(dwarf.AttrLocation))
	var env environment = f
	s := slotChecker{f, onStack, v.Type.IsRecord()}
	checked := !f.Go && (everywhere || f.atFirstInstruction())
	if checked {
		env = s
	}
	p := f.locationIn(env, v.DIE)
	if len(p) == 0 && !f.Go && !f.atFirstInstruction() && !f.Optimized() {
		p = f.lastingSlot(s, v)
	}
	p = f.throughAddress(v, p)
	switch {
	case !checked:
		return p
	case everywhere && f.atFirstInstruction() && len(p) > 0 && p[0].Word != nil && p[0].Word.Op == plan.OpReg && !f.Optimized():
		return Missing(plan.NotStoredYet) // The prologue moves a "register" parameter there.
	}
	return s.filled(p, v.Type.Size)
}

// lastingSlot finds a parameter in a gap of its description. Unoptimized code
// keeps it in the slot that the rest of the description names.
func (f *Frame) lastingSlot(s slotChecker, v *Variable) Location {
	location := v.DIE.Attr(dwarf.AttrLocation)
	for _, l := range location.Locations() {
		ops := dwarfop.Of(l.Expr, location.Unit())
		if ops.Is(dwarfop.Bregx, dwarfop.Deref) && !f.inlined() {
			if _, inFrame := f.frameOffset(f.register(addr.Reg(ops[0].A))); inFrame {
				return f.evaluate(s, l.Expr, location.Unit())
			}
		}
	}
	return nil
}

// throughAddress corrects LLVM's description of a structure in the caller's frame.
// The slot may hold only its address; and if the function ignores it, callers
// leave it unwritten.
func (f *Frame) throughAddress(v *Variable, p Location) Location {
	address := p.Address()
	if address == nil || f.unit.gcc || f.Go || f.inlined() || !v.Type.IsRecord() {
		return p
	}
	if f.isIgnored(v) {
		return nil
	}
	switch offset, inFrame := f.frameOffset(address); {
	case !inFrame || offset < f.Machine.ReturnAddress:
	case f.lang.byAddress(f, v) && f.Optimized() && !f.unit.marksRewrites && !f.mentions(offset, WordSize):
		return nil
	case f.lang.byAddress(f, v):
		return InMemory(f.load(address, WordSize))
	case f.Optimized() && !f.mentions(offset, v.Type.Size):
		return nil
	case f.Language == debuginfo.LangRust && f.mangled() && v.Type.Size > WordSize: // repr(C), which is not recorded, may make it an address.
		return Missing(plan.Uncertain)
	}
	return p
}

// isIgnored reports whether a parameter's address arrives in a register that is
// not seen to be read. Before release 15, LLVM still describes such a parameter.
func (f *Frame) isIgnored(v *Variable) bool {
	if f.unit.marksRewrites || !f.Optimized() || !f.lang.byAddress(f, v) {
		return false
	}
	location := v.DIE.Attr(dwarf.AttrLocation)
	expr, _ := locationAt(location.Locations(), f.start, 0)
	ops := dwarfop.Of(expr, location.Unit())
	return ops.Is(dwarfop.Bregx) && slices.Contains(f.Machine.Args, addr.Reg(ops[0].A)) &&
		!slices.Contains(f.prologue().Reads, abi.Source{Reg: addr.Reg(ops[0].A)})
}

// mentions reports whether any of the function's instructions refers to part of the caller's frame.
func (f *Frame) mentions(offset, size int64) bool {
	if f.mentioned == nil {
		f.mentioned = []int64{}
		for _, r := range f.outer.Ranges() {
			code := f.Module.ELF().At(r.Start)
			for at, source := range f.Machine.Mentions(code[:min(uint64(len(code)), uint64(r.End-r.Start))]) {
				if row, ok := f.Module.CallFrames().RowAt(r.Start + addr.Linked(at)); ok && row.CFA.Reg == source.Reg {
					f.mentioned = append(f.mentioned, source.At-row.CFA.Offset+f.Machine.ReturnAddress)
				}
			}
		}
	}
	return slices.ContainsFunc(f.mentioned, func(at int64) bool { return offset <= at && at < offset+size })
}

// filled corrects the pieces of a location that lie in the frame.
func (s slotChecker) filled(p Location, size int64) Location {
	var corrected Location
	for _, c := range p {
		offset, inFrame := int64(0), false
		if c.Address != nil {
			offset, inFrame = s.frameOffset(c.Address.Plus(c.Skip / 8))
		}
		inCaller := offset >= s.Machine.ReturnAddress
		if !inFrame || inCaller && (s.onStack || !s.atFirstInstruction()) {
			corrected = append(corrected, c)
			continue
		}
		n := min((c.Size+7)/8, size-c.Start/8)
		part := Location{c}.slice(c.Start, Endless)
		switch {
		case s.atFirstInstruction():
			part = s.beforeStores(offset, n)
		case s.inlined() && !s.Optimized():
			part = s.beforeCopies(part, n)
		default:
			part = s.afterStores(part, offset, n)
		}
		if inCaller && part.Reason(Endless) != "" && part.Reason(Endless) != plan.InVectorRegister {
			corrected = append(corrected, c)
		} else {
			corrected = corrected.put(c.Start, c.Size, part)
		}
	}
	return corrected
}

// firstStores calls visit for each run of bytes in a slot, with the first store
// to it, or nil.
func firstStores(stores []abi.Store, offset, size int64, visit func(at, n int64, store *abi.Store)) {
	first := func(at int64) int {
		return slices.IndexFunc(stores, func(s abi.Store) bool { return s.At <= at && at < s.At+s.Size })
	}
	for at := int64(0); at < min(size, largestFollowed); {
		i, n := first(offset+at), int64(1)
		for at+n < min(size, largestFollowed) && first(offset+at+n) == i {
			n++
		}
		if i < 0 {
			visit(at, n, nil)
		} else {
			visit(at, n, &stores[i])
		}
		at += n
	}
}

// beforeStores returns where the bytes of a slot are at the function's entry.
func (f *Frame) beforeStores(offset, size int64) Location {
	if f.inlined() {
		return Missing(plan.NotStoredYet)
	}
	var p Location
	firstStores(f.prologue().Stores, offset, size, func(at, n int64, store *abi.Store) {
		p = p.put(8*at, 8*n, f.copiedBy(store, offset+at))
	})
	if size > largestFollowed || size < 0 {
		return Missing(plan.NotStoredYet)
	}
	return p
}

// copiedBy returns the location from which a store, which may be nil, fills the frame at an offset.
func (f *Frame) copiedBy(store *abi.Store, offset int64) Location {
	if store == nil || store.Copied <= offset-store.At {
		return Missing(plan.NotStoredYet)
	}
	skip := offset - store.At
	copied := 8 * (store.Copied - skip)
	return f.source(store.From, f.SP()).slice(8*skip, copied).put(copied, Endless, Missing(plan.NotStoredYet))
}

// beforeCopies returns where a parameter is at the start of a copy that was
// inlined without optimization. LLVM may start the copy before it fills the slots.
func (s slotChecker) beforeCopies(slot Location, size int64) Location {
	f := s.Frame
	base, offset := slot[0].Address.Plus(slot[0].Skip / 8).Split()
	if f.unit.gcc || f.IsLine || base.Op != plan.OpReg || base.K >= uint64(f.Machine.Arch.PC()) {
		return slot
	}
	ahead := f.Machine.FollowWithin(f.Module.ELF().At(f.PC), addr.Reg(base.K))
	if f.startsEarly(ahead) {
		return Missing(plan.NotStoredYet)
	}
	header := []int{0, f.Function.Call().Line, f.Function.Decl().Line}
	for _, v := range f.params() {
		header = append(header, v.DIE.Decl().Line)
	}
	stores := ahead.Stores
	afterCall := func(store abi.Store) bool { return ahead.Called > 0 && store.Done > ahead.Called }
	if end := slices.IndexFunc(stores, func(store abi.Store) bool {
		pc := f.PC + addr.Linked(store.Done-1)
		at, _ := f.Module.DWARF().LineAt(pc)
		// The copy of a structure may carry the line of the first statement.
		return !f.Function.Contains(pc) || !slices.Contains(header, at.Line) && (!s.isRecord || afterCall(store))
	}); end >= 0 {
		stores = stores[:end]
	}
	if size > largestFollowed || size < 0 || slices.ContainsFunc(stores, func(s abi.Store) bool { return s.Size == 0 && s.At == offset }) {
		return Missing(plan.NotStoredYet)
	}
	var p Location
	firstStores(stores, offset, size, func(at, n int64, store *abi.Store) {
		part := slot.From(at)
		if store != nil && afterCall(*store) { // That call is to memcpy, for a large parameter.
			part = Missing(plan.NotStoredYet)
		} else if store != nil {
			part = f.copiedBy(store, offset+at)
		}
		p = p.put(8*at, 8*n, part)
	})
	return p
}

// startsEarly reports whether the caller's own code goes on after the point, to
// work out arguments. LLVM may give a copy one stray instruction ahead of that.
func (f *Frame) startsEarly(ahead *abi.Prologue) bool {
	ranges := f.Function.Ranges()
	i := slices.IndexFunc(ranges, func(r addr.Range) bool { return r.Contains(f.PC) })
	if i < 0 || !slices.ContainsFunc(ranges, func(r addr.Range) bool { return r.Start > f.PC }) {
		return false
	}
	end := ranges[i].End
	return (ahead.Called == 0 || f.PC+addr.Linked(ahead.Called) > end) && f.precedes(end)
}

// afterStores returns the parts of a slot that have been filled by the point.
func (f *Frame) afterStores(slot Location, offset, size int64) Location {
	optimized := f.Optimized()
	if f.inlined() && !f.IsLine {
		return Missing(plan.NotStoredYet)
	}
	passed := func(s *abi.Store) bool { return uint64(s.Done) <= uint64(f.PC-f.start) }
	var p Location
	complete, touched := true, false
	firstStores(f.prologue().Stores, offset, size, func(at, n int64, store *abi.Store) {
		part := slot.From(at)
		if store == nil && optimized || store != nil && !passed(store) {
			part, complete = Missing(plan.NotStoredYet), false
		}
		touched = touched || store != nil
		p = p.put(8*at, 8*n, part)
	})
	lent := slices.ContainsFunc(f.prologue().Stores, func(s abi.Store) bool { return s.Size == 0 && s.At == offset && passed(&s) })
	if complete || lent && !touched && f.IsLine {
		return slot
	}
	return p
}
