package varloc

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Locate finds a variable at the point.
func (f *Frame) Locate(v *Variable) Object {
	o := Object{Type: v.Type}
	if v.Param && f.mayBeUnfilled(v) {
		f.Unverified++
	}
	switch {
	case v.fault != "":
		o.At = Missing(v.fault)
	case v.Param && !f.inlined() && f.atFirstInstruction():
		return Object{Type: v.Type, At: f.arrived(v)}
	case v.Param:
		o.At = f.verify(v, f.followAddress(v, f.parameter(v, false)))
	case f.isUnset(v):
		o.At = Missing(plan.NotSetYet)
	case f.Go && f.AtEntry && v.DIE.Has(attrGoClosureOffset):
		o.At = f.captured(v)
	default:
		o.At = f.verify(v, f.locationOf(v.DIE))
	}
	if v.Boxed {
		o.At = InMemory(f.Word(o.At, 0))
	}
	return o
}

// arrived returns the location of a parameter at the function's first instruction.
func (f *Frame) arrived(v *Variable) Location {
	if f.entered == nil {
		f.entered = f.lang.enter(f)
	}
	p := f.entered[v.Index]
	if f.IsLine { // Statements that need no code may have run.
		if _, everywhere := f.locationHere(v.DIE.Attr(dwarf.AttrLocation)); !everywhere && !f.Go {
			return f.verify(v, f.parameter(v, false))
		}
		if f.Line > f.Function.Decl().Line+1 && (f.Go || f.mayBeReordered(v)) {
			f.Unverified++
		}
	}
	if !p.IsWhole(v.Type.Size) && !f.Go && v.Type.Size != 0 && v.DIE.Has(dwarf.AttrLocation) && !f.Optimized() {
		f.Unwritten++
	}
	return p
}

// locationOf returns the location that the debug information gives a variable.
func (f *Frame) locationOf(die debuginfo.DIE) Location { return f.locationIn(f, die) }

func (f *Frame) locationIn(env environment, die debuginfo.DIE) Location {
	location := die.Attr(dwarf.AttrLocation)
	if !location.Valid() {
		if known := die.Inherited(dwarf.AttrConstValue); f.isPartialConstant(die, known) {
			return Missing(partialConstant)
		} else if known.Valid() {
			return constantValue(known)
		}
		if location = die.Inherited(dwarf.AttrLocation); !isStatic(location) {
			return nil
		}
	}
	expr, everywhere := f.locationHere(location)
	p := f.lowWordOnly(f.evaluate(env, expr, location.Unit()), expr, die)
	return f.applyQuirks(&description{f.Types().Of(die.Type()), location, dwarfop.Of(expr, location.Unit()), everywhere, die.Tag() == dwarf.TagFormalParameter, p})
}

func constantValue(v debuginfo.Value) Location {
	switch v.Class() {
	case debuginfo.ClassBlock:
		return Constant(v.Block())
	case debuginfo.ClassString:
		return Constant(append([]byte(v.Str()), 0))
	}
	n, ok := v.Uint()
	if !ok {
		return nil
	}
	// A 128-bit number may be given in fewer bits. Which sign a large one has is not said.
	if signed, _ := v.Int(); signed < 0 {
		return InWord(plan.Const(n))
	}
	return InWord(plan.Const(n)).put(WordBits, WordBits, InWord(plan.Const(0)))
}

// isStatic reports whether a location is the same in every frame.
func isStatic(location debuginfo.Value) bool {
	ops := dwarfop.Of(location.Block(), location.Unit())
	return len(ops) > 0 && !slices.ContainsFunc(ops, func(o dwarfop.Op) bool {
		return o.Code == dwarfop.Regx || o.Code == dwarfop.Bregx || o.Code == dwarfop.Fbreg || o.Code == dwarfop.CallFrameCFA || o.Code >= dwarfop.ImplicitPointer && o.Code != dwarfop.Addrx && o.Code != dwarfop.Constx
	})
}

// IsStatic reports whether the variable is the same in every call.
func (v *Variable) IsStatic() bool {
	return !v.Param && (isStatic(v.DIE.Inherited(dwarf.AttrLocation)) || v.DIE.Inherited(dwarf.AttrConstValue).Valid())
}

// valueOf returns the value of an integer variable, such as an array's length.
func (f *Frame) valueOf(die debuginfo.DIE) *plan.Expr {
	typ := f.Types().Of(die.Type())
	if typ.Size <= 0 || typ.Size > WordSize || f.references >= maxReferences {
		return plan.Unavailable(plan.OptimizedOut)
	}
	f.references++
	defer func() { f.references-- }()
	for _, scope := range f.inScope() {
		for _, v := range scope {
			if v.DIE == die || v.DIE.Origin() == die {
				return f.Number(f.Locate(v).At, 8*typ.Size, typ.Signed)
			}
		}
	}
	if f.atFirstInstruction() && !isStatic(die.Attr(dwarf.AttrLocation)) && die.Attr(dwarf.AttrLocation).Class() == debuginfo.ClassBlock {
		return plan.Unavailable(plan.NotSetYet)
	}
	return f.Number(f.locationOf(die), 8*typ.Size, typ.Signed)
}

// isUnset reports whether a local variable's declaration has yet to run, so
// that its slot holds whatever was there before.
func (f *Frame) isUnset(v *Variable) bool {
	switch {
	case v.IsStatic(), v.DIE.Has(attrGoClosureOffset) && f.Go:
		return false
	case !f.IsLine && f.probed.Kind == spec.AtFunction:
		return true
	case v.DIE.Attr(dwarf.AttrLocation).Class() != debuginfo.ClassBlock:
		return false
	case f.atFirstInstruction() && !f.inlined():
		return true
	case v.Result || v.Hidden:
		return false
	}
	declared, here := v.DIE.Decl(), f.Position()
	if declared.Line == 0 && v.Type.Kind == types.Reference && !f.Optimized() { // clang gives a structured binding no line.
		return !f.isStoredBefore(v)
	}
	if f.Optimized() || f.Go {
		// Lines share addresses, so only the line that the user gave is certain.
		here.Line = max(here.Line, f.probed.Line)
		return declared.Line > here.Line && f.startsLine(declared, false)
	}
	return (declared.File == here.File || declared.File == "") && declared.Line >= here.Line && f.startsLine(declared, true)
}

// isStoredBefore reports whether an instruction between the start of a variable's
// block and the point stores a word to its slot.
func (f *Frame) isStoredBefore(v *Variable) bool {
	address, ranges := f.locationOf(v.DIE).Address(), v.DIE.Parent().Ranges()
	if address == nil || len(ranges) == 0 {
		return false
	}
	base, offset := address.Split()
	text := f.Module.Text()
	for in := text.At(ranges[0].Start); in.Addr < f.PC && in.Flow != isa.Undecodable; in = text.At(in.Next()) {
		if effect := text.Effect(in); effect.Store == isa.StoreRelative && f.Reg(effect.StoreBase) == base && effect.StoreEnd == offset+WordSize {
			return true
		}
	}
	return false
}

// startsLine reports whether the point lies before the code of a line or, if
// inclusive, at its very start.
func (f *Frame) startsLine(line debuginfo.Position, inclusive bool) bool {
	for _, row := range f.Rows() {
		before := row.Addr < f.PC || row.Addr == f.PC && !inclusive
		if before && row.Line == line.Line && !row.EndSequence && (row.File == line.File || line.File == "") {
			return false
		}
	}
	return true
}

// Position returns the point's place in the source of the probed function.
func (f *Frame) Position() debuginfo.Position { return f.positionOf(f.Point) }

func (b *File) positionOf(at Point) debuginfo.Position {
	here, _ := b.Module.DWARF().LineAt(at.PC)
	for _, scope := range at.Scopes[:max(0, slices.Index(at.Scopes, at.Function))] {
		if scope.Tag() == dwarf.TagInlinedSubroutine {
			here = scope.Call()
		}
	}
	return here
}
