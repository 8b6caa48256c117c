package fetch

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

// Compilers describe some optimized variables wrongly, in ways that can be
// recognized. The differential test has met each of these.

// account is what the debug information says of a variable at the point.
type account struct {
	typ      *types.Type
	location debuginfo.Value
	// expr is the part of location that applies, and everywhere says that it is the only one.
	expr       []byte
	everywhere bool
	isParam    bool
}

// dropDoubtful makes the pieces of a variable's place missing that have the
// mark of such a fault.
func (f *frame) dropDoubtful(p place, a account) {
	doubts, wholly := f.doubtsLLVM, false
	switch {
	case f.Go:
		doubts = f.doubtsGo
	case f.unit.gcc:
		doubts = f.doubtsGCC
		for i := 1; i < len(p) && !wholly; i++ {
			leaf, offset := leafAt(a.typ, p[i].start/8)
			wholly = leaf.Kind == types.Int && offset == wordSize && f.lostOneHalf(p[i-1:i+1], a.location)
		}
	default:
		ops := dwarfop.Of(a.expr, a.location.Unit())
		wholly = lostOperand(ops) || f.endsNarrow(ops, a)
	}
	for i, c := range p {
		if wholly || doubts(c, a) {
			p[i] = piece{start: c.start, size: c.size, word: plan.Unavailable(plan.Uncertain)}
		}
	}
}

func (c piece) isFixed() bool {
	return c.word != nil && (c.word.Op == plan.OpUnavailable || c.word.Op == plan.OpConst)
}

func (f *frame) doubtsGo(c piece, a account) bool {
	return c.address != nil && !a.everywhere && a.isParam && (f.inOwnFrame(c.address, 0) || anyLoad(c.address, 0, f.inOwnFrame))
}

func (f *frame) doubtsGCC(c piece, a account) bool {
	switch {
	case c.size%8 != 0: // It mixes up the bit-fields of a structure that it has split.
		return true
	case c.isFixed():
		return false
	case c.address == nil:
		return a.isParam && a.typ.IsRecord() && f.wasTakenApart(c.word) || a.everywhere && f.wasClobbered(c.word) || anyLoad(c.word, 0, f.isAboutToBeFilled)
	case f.inlined() && c.size < endless/2 && anyLoad(c.address, 0, f.inOwnFrame):
		return true // That is where the piece would be, had the store not been dropped.
	}
	return !a.everywhere && (f.isAboutToBeFilled(c.address.Plus(c.skip/8), min(c.size/8, wordSize)) || anyLoad(c.address, 0, f.isAboutToBeFilled))
}

func (f *frame) doubtsLLVM(c piece, a account) bool {
	switch {
	case c.isFixed():
		return false
	case !a.everywhere && (c.address == nil || !a.typ.IsRecord() && a.typ.Kind != types.Array) && f.cameBack(c, a):
		return true
	case c.address != nil: // An inlined copy may begin by filling its parameters.
		return a.isParam && !a.everywhere && !f.IsLine && f.isAboutToBeFilled(c.address.Plus(c.skip/8), min(c.size/8, a.typ.Size))
	case a.typ.IsRecord() && isChanged(c.word): // It loses some of the members that it packs into one number.
		return true
	}
	return a.isParam && a.typ.IsRecord() && f.wasTakenApart(c.word) || f.takesStackForNumber(c.word, a.typ)
}

// leafAt returns the number or pointer that holds a byte of a value, and which of its bytes that is.
func leafAt(t *types.Type, offset int64) (*types.Type, int64) {
	for range types.MaxNesting {
		holder := slices.IndexFunc(t.Members(), func(m types.Member) bool { return m.Offset/8 <= offset && offset < m.Offset/8+m.Type.Size })
		switch {
		case holder >= 0:
			t, offset = t.Members()[holder].Type, offset-t.Members()[holder].Offset/8
		case t.Kind == types.Array && t.Elem().Size > 0:
			t, offset = t.Elem(), offset%t.Elem().Size
		default:
			return t, offset
		}
	}
	return t, offset
}

// soleMember sees through structures that hold only one thing.
func soleMember(t *types.Type) *types.Type {
	for depth := 0; depth < types.MaxNesting && len(t.Members()) == 1 && t.Variants() == nil; depth++ {
		t = t.Members()[0].Type
	}
	return t
}

// lostOperand reports whether an expression joins a value with zero. LLVM puts
// that in the place of members that it has lost track of.
func lostOperand(ops dwarfop.Expr) bool {
	for i := 1; i < len(ops); i++ {
		if ops[i].Code == dwarfop.Or && ops[i-1].Code == dwarfop.Constu && ops[i-1].A == 0 {
			return true
		}
	}
	return false
}

// endsNarrow reports whether an expression ends by cutting an integer to less than
// its variable's size. LLVM can lend a variable the description of its own low half.
func (f *frame) endsNarrow(ops dwarfop.Expr, a account) bool {
	n := len(ops)
	return a.typ.Kind == types.Int && n > 2 && ops[n-1].Code == dwarfop.StackValue && ops[n-2].Code == dwarfop.Convert && ops[n-2].A != 0 &&
		f.table().Of(a.location.Unit().DIEAt(ops[n-2].A)).Size < a.typ.Size
}

// isPartialConstant reports whether a variable of several parts is described by
// one number. LLVM does not say which of the parts that is.
func (f *frame) isPartialConstant(die debuginfo.DIE, known debuginfo.Value) bool {
	t := soleMember(f.table().Of(die.Type()))
	_, isNumber := known.Uint()
	return isNumber && !f.unit.gcc && (t.IsRecord() || t.Kind == types.Array || t.Kind == types.Complex)
}

// lowWordOnly cuts the place that expr gives a 128-bit integer. When one arrives
// half in a register and half on the stack, LLVM 14 follows only the first half,
// and says that it is the whole.
func (f *frame) lowWordOnly(p place, expr []byte, die debuginfo.DIE) place {
	typ, location := f.table().Of(die.Type()), die.Attr(dwarf.AttrLocation)
	switch {
	case f.unit.gcc || typ.Size <= wordSize:
		return p
	case typ.Kind != types.Int:
		return f.withoutUpperHalves(p, location)
	}
	isRegister := func(l debuginfo.Location) bool {
		ops := dwarfop.Of(l.Expr, location.Unit())
		return ops.Is(dwarfop.Regx) && ops[0].A < uint64(f.machine.Vector)
	}
	if slices.ContainsFunc(location.Locations(), isRegister) && !dwarfop.Of(expr, location.Unit()).Has(dwarfop.Piece) {
		return p.slice(0, wordBits)
	}
	return p
}

// withoutUpperHalves is lowWordOnly for the members of a structure. The mark of
// the fault is a piece, anywhere in the list, that is larger than its register.
func (f *frame) withoutUpperHalves(p place, location debuginfo.Value) place {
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
			if o.A > wordSize && i > 0 && ops[i-1].Code == dwarfop.Regx && ops[i-1].A < uint64(f.machine.Vector) {
				p = p.slice(0, start+wordBits).put(end, endless, p.slice(end, endless))
			}
			start = end
		}
	}
	return p
}

// lostOneHalf reports whether the code has overwritten the register of one half
// of a 128-bit integer, and not the other's. gcc may miss that.
func (f *frame) lostOneHalf(p place, location debuginfo.Value) bool {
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
	isKept := func(c piece) bool {
		return c.word == nil || c.word.Op != plan.OpReg || isUntouched(since, addr.Reg(c.word.K))
	}
	return since != nil && isKept(p[0]) != isKept(p[1])
}

// followUpTo follows the code from one address, or returns nil if its first path does not lead to another.
func (f *frame) followUpTo(from, to addr.Linked) *abi.Prologue {
	code, distance := f.module.ELF().At(from), uint64(to-from)
	if distance > uint64(len(code)) {
		return nil
	}
	if since := f.machine.FollowWithin(code[:distance], f.machine.Arch.SP()); uint64(since.End) == distance {
		return since
	}
	return nil
}

// inOwnFrame reports whether an address is in the function's frame. Go gives
// such a slot to another value once a parameter is dead, and does not say so.
func (f *frame) inOwnFrame(address *plan.Expr, _ int64) bool {
	offset, inFrame := f.frameOffset(address)
	return inFrame && offset < 0
}

// wasTakenApart reports whether x comes from a register that no longer holds a
// copy of any argument. Compilers miss that they have shifted a structure's
// members out of it. It tells only for points on the function's first path.
func (f *frame) wasTakenApart(x *plan.Expr) bool {
	if x = root(x); x.Op != plan.OpReg || f.inlined() || f.atFirstInstruction() {
		return false
	}
	holds := f.heldAt(f.PC)
	part, ok := holds[addr.Reg(x.K)]
	return holds != nil && addr.Reg(x.K) != f.machine.Arch.SP() && (!ok || part.At > 0 && !part.Memory)
}

// wasClobbered reports whether x is a register that a call has been free to
// change. gcc may leave an unused parameter there for the whole function.
func (f *frame) wasClobbered(x *plan.Expr) bool {
	if x.Op != plan.OpReg || slices.Contains(f.machine.Saved, addr.Reg(x.K)) || f.inlined() || f.atFirstInstruction() {
		return false
	}
	called := f.prologue().Called
	return called > 0 && uint64(called) <= uint64(f.PC-f.start)
}

// isAboutToBeFilled reports whether the code stores to a stack slot between the
// point and the next call. gcc names the slot of a value that it spills even
// where it has moved the store down.
func (f *frame) isAboutToBeFilled(address *plan.Expr, size int64) bool {
	base, offset := split(address)
	if !f.inlined() || !f.inOwnFrame(address, size) || base.Op != plan.OpReg {
		return false
	}
	if f.ahead == nil {
		f.ahead = f.machine.FollowWithin(f.module.ELF().At(f.PC), addr.Reg(base.K))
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

// takesStackForNumber reports whether x treats an address on the stack as a
// number. LLVM 14 forgets to load a value that it has spilled.
func (f *frame) takesStackForNumber(x *plan.Expr, t *types.Type) bool {
	isOffset := true
	for ; x.B != nil; x = x.A {
		isOffset = isOffset && x.Op == plan.OpAdd
	}
	return x.Op == plan.OpReg && addr.Reg(x.K) == f.machine.Arch.SP() && (!isOffset || t.Size < wordSize || !f.unit.marksRewrites && t.Kind != types.Pointer && t.Kind != types.Reference)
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
func (f *frame) cameBack(c piece, a account) bool {
	location := a.location
	list := location.Locations()
	i := slices.IndexFunc(list, func(l debuginfo.Location) bool { return l.Contains(f.PC) })
	if i < 1 {
		return false
	}
	found, back, lost := c, list[i].Start, false
	for _, l := range slices.Backward(list[max(0, i-rangesTried):i]) {
		there := f.evaluate(withoutCaller{rawRegisters{f}}, l.Expr, location.Unit()).slice(c.start, c.size)
		isThere := there.reason(endless) == ""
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
func (f *frame) isStaleCopy(found piece, last debuginfo.Location, at addr.Linked) bool {
	since := f.followUpTo(last.End, at)
	switch {
	case since == nil:
		return false
	case found.word == nil:
		return f.inOwnFrame(found.address, 0)
	case anyLoad(found.word, 0, f.inOwnFrame):
		return true
	}
	reg := root(found.word)
	part, isCopy := since.Holds[addr.Reg(reg.K)]
	return reg.Op == plan.OpReg && (isCopy && !part.Memory && part.Reg != addr.Reg(reg.K) || f.outlivedRegister(last, at))
}

// outlivedRegister reports whether the instruction before an address overwrites
// the register of an earlier range. LLVM then looks for a copy of that register.
func (f *frame) outlivedRegister(earlier debuginfo.Location, at addr.Linked) bool {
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
	return since.Holds[r] == abi.Part{Size: wordSize, Source: abi.Source{Reg: r}}
}
