package varloc

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// This file has the rules of quirks.go that read the code or the whole location list.

// soleMember sees through structures that hold only one thing.
func soleMember(t *types.Type) *types.Type {
	for depth := 0; depth < types.MaxNesting && len(t.Members()) == 1 && t.Variants() == nil; depth++ {
		t = t.Members()[0].Type
	}
	return t
}

// lostOperand reports whether an expression joins a value with zero. LLVM puts
// that in the place of members that it has lost track of.
func (*Frame) lostOperand(a *description) bool {
	ops := a.ops
	for i := 1; i < len(ops); i++ {
		if ops[i].Code == dwarfop.Or && ops[i-1].Code == dwarfop.Constu && ops[i-1].A == 0 {
			return true
		}
	}
	return false
}

// endsNarrow reports whether an expression ends by cutting an integer to less than
// its variable's size. LLVM can lend a variable the description of its own low half.
func (f *Frame) endsNarrow(a *description) bool {
	ops, n := a.ops, len(a.ops)
	return a.typ.Kind == types.Int && n > 2 && ops[n-1].Code == dwarfop.StackValue && ops[n-2].Code == dwarfop.Convert && ops[n-2].A != 0 &&
		f.Types().Of(a.location.Unit().DIEAt(ops[n-2].A)).Size < a.typ.Size
}

// isPartialConstant reports whether a variable of several parts is described by
// one number. LLVM does not say which of the parts that is.
func (f *Frame) isPartialConstant(die debuginfo.DIE, known debuginfo.Value) bool {
	t := soleMember(f.Types().Of(die.Type()))
	_, isNumber := known.Uint()
	return isNumber && !f.unit.gcc && (t.IsRecord() || t.Kind == types.Array || t.Kind == types.Complex)
}

// lowWordOnly cuts the location that expr gives a 128-bit integer. When one arrives
// half in a register and half on the stack, LLVM 14 follows only the first half,
// and says that it is the whole.
func (f *Frame) lowWordOnly(p Location, expr []byte, die debuginfo.DIE) Location {
	typ, location := f.Types().Of(die.Type()), die.Attr(dwarf.AttrLocation)
	switch {
	case f.unit.gcc || typ.Size <= WordSize:
		return p
	case typ.Kind != types.Int:
		return f.withoutUpperHalves(p, location)
	}
	isRegister := func(l debuginfo.Location) bool {
		ops := dwarfop.Of(l.Expr, location.Unit())
		return ops.Is(dwarfop.Regx) && ops[0].A < uint64(f.Machine.Vector)
	}
	if slices.ContainsFunc(location.Locations(), isRegister) && !dwarfop.Of(expr, location.Unit()).Has(dwarfop.Piece) {
		return p.slice(0, WordBits)
	}
	return p
}

// withoutUpperHalves is lowWordOnly for the members of a structure. The mark of
// the fault is a piece, anywhere in the list, that is larger than its register.
func (f *Frame) withoutUpperHalves(p Location, location debuginfo.Value) Location {
	if f.Go || f.unit.marksRewrites {
		return p
	}
	for _, l := range location.Locations() {
		ops := dwarfop.Of(l.Expr, location.Unit())
		var start int64
		for i, o := range ops {
			if o.Code != dwarfop.Piece || o.A > 1<<32 {
				continue
			}
			end := start + 8*int64(o.A)
			if o.A > WordSize && i > 0 && ops[i-1].Code == dwarfop.Regx && ops[i-1].A < uint64(f.Machine.Vector) {
				p = p.slice(0, start+WordBits).put(end, Endless, p.slice(end, Endless))
			}
			start = end
		}
	}
	return p
}

// lostOneHalf reports whether the code has overwritten the register of one half
// of a 128-bit integer, and not the other's. gcc may miss that.
func (f *Frame) lostOneHalf(p Location, location debuginfo.Value) bool {
	list := location.Locations()
	i := slices.IndexFunc(list, func(l debuginfo.Location) bool { return !l.Everywhere && l.Contains(f.PC) })
	if i < 0 {
		return false
	}
	// A range also ends when another member moves.
	for tried := 0; tried < rangesTried && i > 0 && list[i-1].End == list[i].Start; tried, i = tried+1, i-1 {
		before := f.evaluate(withoutCaller{rawRegisters{f}}, list[i-1].Expr, location.Unit())
		if agree, disagree := compare(p, before); !agree || disagree {
			break
		}
	}
	since := f.followUpTo(list[i].Start, f.PC)
	isKept := func(c Piece) bool {
		return c.Word == nil || c.Word.Op != plan.OpReg || isUntouched(since, f.registerOf(c.Word))
	}
	return since != nil && isKept(p[0]) != isKept(p[1])
}

// followUpTo follows the code from one address, or returns nil if its first path does not lead to another.
func (f *Frame) followUpTo(from, to addr.Linked) *abi.Prologue {
	code, distance := f.Module.ELF().At(from), uint64(to-from)
	if distance > uint64(len(code)) {
		return nil
	}
	if since := f.Machine.FollowWithin(code[:distance], f.Machine.Arch.SP()); uint64(since.End) == distance {
		return since
	}
	return nil
}

// inOwnFrame reports whether an address is in the function's frame.
func (f *Frame) inOwnFrame(address *plan.Expr, _ int64) bool {
	offset, inFrame := f.frameOffset(address)
	return inFrame && offset < 0
}

// wasTakenApart reports whether a piece is in a register that no longer holds a
// copy of any argument. Compilers miss that they have shifted a structure's
// members out of it. It tells only for points on the function's first path.
func (f *Frame) wasTakenApart(c Piece, a *description) bool {
	if c.Word == nil || !a.isParam || !a.typ.IsRecord() {
		return false
	}
	x := root(c.Word)
	if x.Op != plan.OpReg || f.inlined() || f.atFirstInstruction() {
		return false
	}
	holds := f.heldAt(f.PC)
	part, ok := holds.Copy(f.registerOf(x))
	return holds != nil && addr.Reg(x.K) != f.Machine.Arch.SP() && (!ok || part.At > 0 && !part.Memory)
}

// wasClobbered reports whether a piece is in a register that a call has been free to
// change. gcc may leave an unused parameter there for the whole function.
func (f *Frame) wasClobbered(c Piece, a *description) bool {
	x := c.Word
	if x == nil || !a.everywhere || x.Op != plan.OpReg || slices.Contains(f.Machine.Saved, addr.Reg(x.K)) || f.inlined() || f.atFirstInstruction() {
		return false
	}
	called := f.prologue().Called
	return called > 0 && uint64(called) <= uint64(f.PC-f.start)
}

// isAboutToBeFilled reports whether the code stores to a stack slot between the
// point and the next call.
func (f *Frame) isAboutToBeFilled(address *plan.Expr, size int64) bool {
	base, offset := address.Split()
	if !f.inlined() || !f.inOwnFrame(address, size) || base.Op != plan.OpReg {
		return false
	}
	if f.ahead == nil {
		f.ahead = f.Machine.FollowWithin(f.Module.ELF().At(f.PC), addr.Reg(base.K))
	}
	return slices.ContainsFunc(f.ahead.Stores, func(s abi.Store) bool {
		return s.At < offset+size && offset < s.At+s.Size && (f.ahead.Called == 0 || s.Done < f.ahead.Called)
	})
}

// anyLoad reports whether x is worked out from a load that passes a test.
func anyLoad(x *plan.Expr, depth int, test func(address *plan.Expr, size int64) bool) bool {
	if x.Op == plan.OpLoad {
		return test(x.Memory.Addr.Plus(int64(x.K)), int64(x.Size))
	}
	const deepest = 6
	return x.B != nil && depth < deepest && (anyLoad(x.A, depth+1, test) || anyLoad(x.B, depth+1, test))
}

// takesStackForNumber reports whether a piece treats an address on the stack as a
// number. LLVM 14 forgets to load a value that it has spilled.
func (f *Frame) takesStackForNumber(c Piece, a *description) bool {
	x, t, isOffset := c.Word, a.typ, true
	if x == nil {
		return false
	}
	for ; x.B != nil; x = x.A {
		isOffset = isOffset && x.Op == plan.OpAdd
	}
	return x.Op == plan.OpReg && addr.Reg(x.K) == f.Machine.Arch.SP() && (!isOffset || t.Size < WordSize || !f.unit.marksRewrites && t.Kind != types.Pointer && t.Kind != types.Reference)
}

// root returns the first operand of the first operand of x, and so on.
func root(x *plan.Expr) *plan.Expr {
	for x.B != nil {
		x = x.A
	}
	return x
}

// withoutCaller is an environment in which only the function's own state counts.
type withoutCaller struct{ rawRegisters }

func (withoutCaller) passed(addr.Reg, debuginfo.DIE) *plan.Expr {
	return plan.Unavailable(plan.OptimizedOut)
}

// cameBack reports whether a piece had been lost, and was then found in a slot
// or a register that merely holds a copy of what some register held. LLVM 19 can
// go on following a register that has been overwritten.
func (f *Frame) cameBack(c Piece, a *description) bool {
	if a.everywhere || c.Address != nil && (a.typ.IsRecord() || a.typ.Kind == types.Array) {
		return false
	}
	location := a.location
	list := location.Locations()
	i := slices.IndexFunc(list, func(l debuginfo.Location) bool { return l.Contains(f.PC) })
	if i < 1 {
		return false
	}
	found, back, lost := c, list[i].Start, false
	for _, l := range slices.Backward(list[max(0, i-rangesTried):i]) {
		there := f.evaluate(withoutCaller{rawRegisters{f}}, l.Expr, location.Unit()).slice(c.Start, c.Size)
		isThere := there.Reason(Endless) == ""
		switch lost = lost || !isThere || l.End != back; {
		case !lost:
			found, back = there[0], l.Start
		case isThere:
			return a.isParam && a.typ.IsRecord() && f.followUpTo(l.End, back) != nil || f.isStaleCopy(found, l, back)
		}
	}
	return false
}

// isStaleCopy judges where a piece is found at an address, after the last range that had it.
func (f *Frame) isStaleCopy(found Piece, last debuginfo.Location, at addr.Linked) bool {
	since := f.followUpTo(last.End, at)
	switch {
	case since == nil:
		return false
	case found.Word == nil:
		return f.inOwnFrame(found.Address, 0)
	case anyLoad(found.Word, 0, f.inOwnFrame):
		return true
	}
	reg := root(found.Word)
	part, isCopy := since.Holds.Copy(f.registerOf(reg))
	return reg.Op == plan.OpReg && (isCopy && !part.Memory && part.Reg != f.registerOf(reg) || f.outlivedRegister(last, at))
}

// outlivedRegister reports whether the instruction before an address overwrites
// the register of an earlier range. LLVM then looks for a copy of that register.
func (f *Frame) outlivedRegister(earlier debuginfo.Location, at addr.Linked) bool {
	const longestInstruction = 15
	ops := dwarfop.Of(earlier.Expr, f.unit.Unit)
	if len(ops) == 0 || ops[0].Code != dwarfop.Regx {
		return false
	}
	reg := addr.Reg(ops[0].A)
	for before := at - 1; before >= earlier.End && at-before <= longestInstruction; before-- {
		if f.followUpTo(earlier.End, before) != nil {
			step := f.followUpTo(before, at)
			return step != nil && !isUntouched(step, reg)
		}
	}
	return false
}

func isUntouched(since *abi.Prologue, r addr.Reg) bool {
	part, _ := since.Holds.Copy(r)
	return part == abi.Part{Size: WordSize, Source: abi.Source{Reg: r}}
}

// followAddress corrects the location of a large parameter that arrives as the
// address of a copy. gcc names one register for the whole function, and uses
// that register for other things before and after.
func (f *Frame) followAddress(v *Variable, described Location) Location {
	address := described.Address()
	if !f.unit.gcc || address == nil || !f.Optimized() {
		return described
	}
	base, _ := address.Split()
	_, everywhere := f.locationHere(v.DIE.Attr(dwarf.AttrLocation))
	if !everywhere || base.Op != plan.OpReg || addr.Reg(base.K) == f.Machine.Arch.SP() {
		return described
	}
	// On amd64, the frame pointer's register is an ordinary one unless the frame is found from it.
	row, _ := f.Module.CallFrames().RowAt(f.PC)
	if addr.Reg(base.K) == f.Machine.Arch.FP() && (f.Machine.Holder != nil || row.CFA.Expr != nil || row.CFA.Reg != f.Machine.Arch.SP()) {
		return described
	}
	if f.Machine.Holder == nil { // Only ms_abi passes it so.
		if defs := f.flowAt(f.start, f.outer).reaching(cell{n: int64(base.K)}, f.PC); f.inlined() || len(defs) == 1 && defs[0].by == 0 && (slices.Contains(f.Machine.Saved, addr.Reg(base.K)) || f.prologue().Called == 0) {
			return described
		}
		return Missing(reusedAddress)
	}
	if f.inlined() || !f.keepsConvention() {
		return Missing(reusedAddress)
	}
	slot := f.signatureOfC().Params[v.Index]
	if !slot.Known || !slot.Indirect || slot.Parts[0].Memory {
		return Missing(reusedAddress)
	}
	if holder, ok := f.Machine.Holder(f.code(), slot.Parts[0].Reg, int(f.PC-f.start)); ok {
		return InMemory(f.Reg(holder))
	}
	return Missing(plan.OptimizedOut)
}
