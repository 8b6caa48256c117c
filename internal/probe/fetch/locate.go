package fetch

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// locate finds a variable at the point.
func (f *frame) locate(v *variable) object {
	o := object{typ: v.typ}
	switch {
	case v.param && !f.inlined() && f.atFirstInstruction():
		return object{typ: v.typ, at: f.arrived(v)}
	case v.param:
		o.at = f.followAddress(v, f.parameter(v, false))
	case f.isUnset(v):
		o.at = missing(plan.NotSetYet)
	case f.Go && f.AtEntry && v.die.Has(attrGoClosureOffset):
		o.at = f.captured(v)
	default:
		o.at = f.placeOf(v.die)
	}
	if v.boxed {
		o.at = inMemory(f.word(o.at, 0))
	}
	return o
}

// arrived returns the place of a parameter at the function's first instruction.
func (f *frame) arrived(v *variable) place {
	if f.entered == nil {
		f.entered = f.lang.enter(f)
	}
	p := f.entered[v.index]
	if f.IsLine && !f.Go { // Statements that need no code may have run.
		if _, everywhere := f.locationHere(v.die.Attr(dwarf.AttrLocation)); !everywhere {
			return f.parameter(v, false)
		}
	}
	if !p.isWhole(v.typ.Size) && !f.Go && v.typ.Size != 0 && v.die.Has(dwarf.AttrLocation) && !f.optimized() {
		f.unwritten++
	}
	return p
}

// placeOf returns the place that the debug information gives a variable.
func (f *frame) placeOf(die debuginfo.DIE) place { return f.placeIn(f, die) }

func (f *frame) placeIn(env environment, die debuginfo.DIE) place {
	location := die.Attr(dwarf.AttrLocation)
	if !location.Valid() {
		if known := die.Inherited(dwarf.AttrConstValue); f.isPartialConstant(die, known) {
			return missing(plan.Uncertain)
		} else if known.Valid() {
			return constantValue(known)
		}
		if location = die.Inherited(dwarf.AttrLocation); !isStatic(location) {
			return nil
		}
	}
	expr, everywhere := f.locationHere(location)
	p := f.lowWordOnly(f.evaluate(env, expr, location.Unit()), expr, die)
	f.dropDoubtful(p, account{f.table().Of(die.Type()), location, expr, everywhere, die.Tag() == dwarf.TagFormalParameter})
	return p
}

func constantValue(v debuginfo.Value) place {
	switch v.Class() {
	case debuginfo.ClassBlock:
		return constant(v.Block())
	case debuginfo.ClassString:
		return constant(append([]byte(v.Str()), 0))
	}
	n, ok := v.Uint()
	if !ok {
		return nil
	}
	// A 128-bit number may be given in fewer bits. Which sign a large one has is not said.
	if signed, _ := v.Int(); signed < 0 {
		return inWord(plan.Const(n))
	}
	return inWord(plan.Const(n)).put(wordBits, wordBits, inWord(plan.Const(0)))
}

// isStatic reports whether a location is the same in every frame.
func isStatic(location debuginfo.Value) bool {
	ops := dwarfop.Of(location.Block(), location.Unit())
	return len(ops) > 0 && !slices.ContainsFunc(ops, func(o dwarfop.Op) bool {
		return o.Code == dwarfop.Regx || o.Code == dwarfop.Bregx || o.Code == dwarfop.Fbreg || o.Code == dwarfop.CallFrameCFA || o.Code >= dwarfop.ImplicitPointer && o.Code != dwarfop.Addrx && o.Code != dwarfop.Constx
	})
}

func (v *variable) isStatic() bool {
	return !v.param && (isStatic(v.die.Inherited(dwarf.AttrLocation)) || v.die.Inherited(dwarf.AttrConstValue).Valid())
}

// valueOf returns the value of an integer variable, such as an array's length.
func (f *frame) valueOf(die debuginfo.DIE) *plan.Expr {
	typ := f.table().Of(die.Type())
	if typ.Size <= 0 || typ.Size > wordSize || f.references >= maxReferences {
		return plan.Unavailable(plan.OptimizedOut)
	}
	f.references++
	defer func() { f.references-- }()
	for _, scope := range f.inScope() {
		for _, v := range scope {
			if v.die == die || v.die.Origin() == die {
				return f.number(f.locate(v).at, 8*typ.Size, typ.Signed)
			}
		}
	}
	if f.atFirstInstruction() && !isStatic(die.Attr(dwarf.AttrLocation)) && die.Attr(dwarf.AttrLocation).Class() == debuginfo.ClassBlock {
		return plan.Unavailable(plan.NotSetYet)
	}
	return f.number(f.placeOf(die), 8*typ.Size, typ.Signed)
}

// isUnset reports whether a local variable's declaration has yet to run, so
// that its slot holds whatever was there before.
func (f *frame) isUnset(v *variable) bool {
	switch {
	case v.isStatic(), v.die.Has(attrGoClosureOffset) && f.Go:
		return false
	case !f.IsLine && f.probe.Location.Kind == spec.AtFunction:
		return true
	case v.die.Attr(dwarf.AttrLocation).Class() != debuginfo.ClassBlock:
		return false
	case f.atFirstInstruction() && !f.inlined():
		return true
	case v.result || v.hidden:
		return false
	}
	declared, here := v.die.Decl(), f.position()
	if probed := f.probe.Location; f.optimized() || f.Go {
		// Lines share addresses, so only the line that the user gave is certain.
		here.Line = max(here.Line, probed.Line)
		return declared.Line > here.Line && f.startsLine(declared, false)
	}
	return (declared.File == here.File || declared.File == "") && declared.Line >= here.Line && f.startsLine(declared, true)
}

// startsLine reports whether the point lies before the code of a line or, if
// inclusive, at its very start.
func (f *frame) startsLine(line debuginfo.Position, inclusive bool) bool {
	for _, row := range f.rows() {
		before := row.Addr < f.PC || row.Addr == f.PC && !inclusive
		if before && row.Line == line.Line && !row.EndSequence && (row.File == line.File || line.File == "") {
			return false
		}
	}
	return true
}

// position returns the point's place in the source of the probed function.
func (f *frame) position() debuginfo.Position { return f.positionOf(f.Point) }

func (p *Planner) positionOf(at Point) debuginfo.Position {
	data := p.module.DWARF()
	if data == nil {
		return debuginfo.Position{}
	}
	here, _ := data.LineAt(at.PC)
	for _, scope := range at.Scopes[:max(0, slices.Index(at.Scopes, at.Function))] {
		if scope.Tag() == dwarf.TagInlinedSubroutine {
			here = scope.Call()
		}
	}
	return here
}
