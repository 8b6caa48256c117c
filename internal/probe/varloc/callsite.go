package varloc

import (
	"cmp"
	"debug/dwarf"
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// An argument that the function no longer has may still be known to its caller.
// The return address tells which call this is, and the debug information of that
// call says what was passed, in terms of what survives a call.

// maxCallSites is how many of a function's callers are considered.
const maxCallSites = 8

// The forms that call sites had before DWARF 5.
const (
	tagGNUCallSite       dwarf.Tag  = 0x4109
	attrGNUCallSiteValue dwarf.Attr = 0x2111
	attrGNUTailCall      dwarf.Attr = 0x2115
)

// callSite is a direct call.
type callSite struct {
	die      debuginfo.DIE
	caller   debuginfo.DIE // the out-of-line function
	returnTo addr.Linked
}

// callsIn yields the calls that are described in a scope, with the function that holds each.
func callsIn(scope debuginfo.DIE) iter.Seq2[debuginfo.DIE, debuginfo.DIE] {
	return func(yield func(call, caller debuginfo.DIE) bool) {
		scope.Descendants(func(die, function debuginfo.DIE) bool {
			return die.Tag() != dwarf.TagCallSite && die.Tag() != tagGNUCallSite || yield(die, function)
		})
	}
}

func isTailCall(call debuginfo.DIE) bool {
	return call.Has(dwarf.AttrCallTailCall) || call.Has(attrGNUTailCall)
}

// callSites returns the calls of the function from its own unit. The code says
// what each calls, since the debug information does not tell clones apart.
func (f *Frame) callSites() []callSite {
	u := f.unit
	if u.calls != nil || u.Unit == nil {
		return u.calls[f.start]
	}
	u.calls, u.tailCalls = map[addr.Linked][]callSite{}, map[debuginfo.DIE][]callSite{}
	for call, caller := range callsIn(u.Root()) {
		returnTo, ok := call.Attr(dwarf.AttrCallReturnPC).Addr()
		if !ok {
			returnTo, _ = call.Attr(dwarf.AttrLowpc).Addr()
		}
		if isTailCall(call) {
			named := cmp.Or(call.Attr(dwarf.AttrCallOrigin).Ref(), call.Attr(dwarf.AttrAbstractOrigin).Ref())
			if named.Valid() {
				u.tailCalls[named] = append(u.tailCalls[named], callSite{call, caller, returnTo})
			}
		} else if callee, ok := f.Machine.Callee(f.Module.ELF().At(returnTo-f.Machine.CallSize), returnTo); ok {
			u.calls[callee] = append(u.calls[callee], callSite{call, caller, returnTo})
		}
	}
	return u.calls[f.start]
}

// tailCalls returns the first few tail calls of the function from its own unit.
func (f *Frame) tailCalls() []callSite {
	f.callSites()
	calls := slices.Concat(f.unit.tailCalls[f.outer], f.unit.tailCalls[f.outer.Attr(dwarf.AttrAbstractOrigin).Ref()])
	return calls[:min(len(calls), maxCallSites)]
}

// makesNoTailCall reports whether the return address is sure to belong to this
// very call. After a chain of tail calls it could be that of an earlier one.
func (f *Frame) makesNoTailCall() bool {
	none := slices.ContainsFunc(allCalls, f.outer.Has)
	for call := range callsIn(f.outer) {
		none = none && !isTailCall(call)
	}
	return none
}

func (f *Frame) passed(r addr.Reg, param debuginfo.DIE) *plan.Expr {
	if f.AtEntry && !param.Valid() {
		return f.Reg(r)
	}
	x := plan.Unavailable(plan.OptimizedOut)
	if !f.makesNoTailCall() {
		return x
	}
	calls := f.callSites()
	for _, call := range calls[:min(len(calls), maxCallSites)] {
		if value := f.passedAt(call, r, param); value.Op != plan.OpUnavailable {
			x = plan.Select(f.ReturnsTo().Equals(f.Address(call.returnTo)), value, x)
		}
	}
	return x
}

// checkRemoved corrects the location of a parameter that gcc has made a constant of
// a clone. gcc starts describing it only after the entry, and recent releases
// give what the first statement assigns to it. The calls have the true value.
func (f *Frame) checkRemoved(v *Variable, described Location) Location {
	first := described
	if location := v.DIE.Attr(dwarf.AttrLocation); len(first) == 0 {
		if list := location.Locations(); len(list) > 0 && list[0].Start == f.PC {
			first = f.evaluate(withoutCaller{rawRegisters{f}}, list[0].Expr, location.Unit())
		}
	}
	if v.Type.Size <= 0 || v.Type.Size > WordSize || len(first) == 0 || first[0].Word == nil {
		return described
	}
	bits := func(p Location) *plan.Expr { return f.Number(p, 8*v.Type.Size, false) }
	want := bits(first)
	if !isConstant(want) {
		return described
	}
	confirmed := false
	for _, call := range f.callSites() {
		switch got := bits(InWord(f.passedAt(call, 0, v.DIE))); {
		case got.Op == plan.OpUnavailable:
		case sameConstant(got, want):
			confirmed = true
		default:
			return InWord(f.passed(0, v.DIE))
		}
	}
	if confirmed {
		return first
	}
	if len(described) > 0 && f.unit.gccRelease > 12 {
		return Missing(assignedEarly)
	}
	return described
}

// isConstant reports whether x is a number, or an address in the file.
func isConstant(x *plan.Expr) bool {
	base, _ := x.Split()
	return base.Op == plan.OpConst || base.Op == plan.OpBias
}

func sameConstant(x, y *plan.Expr) bool {
	a, i := x.Split()
	b, j := y.Split()
	return isConstant(x) && a.Op == b.Op && a.K == b.K && i == j
}

// preserved returns what a register that the function must restore held at its entry.
func (f *Frame) preserved(r addr.Reg) *plan.Expr {
	if f.atFirstInstruction() {
		return f.Reg(r)
	}
	if row := f.rules(); row != nil {
		switch rule := row.Regs[r]; rule.Kind {
		case cfi.Unspecified, cfi.Same:
			return f.Reg(r)
		case cfi.AtOffset:
			return f.load(f.frameAddress().Plus(rule.Offset), WordSize)
		}
	}
	return plan.Unavailable(plan.OptimizedOut)
}

func (f *Frame) passedAt(call callSite, r addr.Reg, param debuginfo.DIE) *plan.Expr {
	for argument := range call.die.Children() {
		if !isArgument(argument, r, param) {
			continue
		}
		value := argument.Attr(dwarf.AttrCallValue)
		if !value.Valid() {
			value = argument.Attr(attrGNUCallSiteValue)
		}
		return f.pointsTo(f.evaluate(caller{f, call}, value.Block(), value.Unit()))
	}
	return plan.Unavailable(plan.OptimizedOut)
}

func isArgument(argument debuginfo.DIE, r addr.Reg, param debuginfo.DIE) bool {
	if param.Valid() {
		named := argument.Attr(dwarf.AttrCallParameter).Ref()
		if !named.Valid() {
			named = argument.Attr(dwarf.AttrAbstractOrigin).Ref()
		}
		return named.Origin() == param.Origin()
	}
	ops := dwarfop.Of(argument.Attr(dwarf.AttrLocation).Block(), argument.Unit())
	return ops.Is(dwarfop.Regx) && ops[0].A == uint64(r)
}

// caller is the environment of the calling function, at the time of the call.
type caller struct {
	*Frame
	call callSite
}

func (c caller) register(r addr.Reg) *plan.Expr {
	f := c.Frame
	switch {
	case r == f.Machine.Arch.SP() && f.unit.gcc: // LLVM means what it was before any arguments were pushed.
		return f.frameAddress()
	case slices.Contains(f.Machine.Saved, r):
		return f.preserved(r)
	}
	return plan.Unavailable(plan.OptimizedOut)
}

func (c caller) frameAddress() *plan.Expr {
	if row, ok := c.Module.CallFrames().RowAt(c.call.returnTo - 1); ok {
		return c.canonical(c, row.CFA)
	}
	return plan.Unavailable(plan.OptimizedOut)
}

func (c caller) frameBase() *plan.Expr {
	attr := c.call.caller.Attr(dwarf.AttrFrameBase)
	expr, _ := attr.LocationAt(c.call.returnTo - 1)
	return c.pointsTo(c.evaluate(c, expr, attr.Unit()))
}

// load reads nothing: the function may have changed its caller's memory.
func (caller) load(*plan.Expr, int64) *plan.Expr { return plan.Unavailable(plan.OptimizedOut) }

func (caller) passed(addr.Reg, debuginfo.DIE) *plan.Expr { return plan.Unavailable(plan.OptimizedOut) }
