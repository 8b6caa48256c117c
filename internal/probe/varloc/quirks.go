package varloc

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Compilers describe some optimized variables wrongly, in ways that can be
// recognized. Each rule here names one such fault, and its name reaches the user.

// compiler is a family of compilers.
type compiler string

const (
	byGCC  compiler = "gcc"
	byLLVM compiler = "LLVM"
	byGo   compiler = "Go"
)

// fault returns the reason of a value that a rule has rejected.
func (c compiler) fault(rule string) plan.Reason {
	return plan.Uncertain + plan.Reason(" ("+string(c)+": "+rule+")")
}

// The rules that apply while a location is being worked out.
var (
	partialConstant = byLLVM.fault("partial constant")
	openMPCounter   = byLLVM.fault("OpenMP counter")
	omittedResult   = byGo.fault("result of a range over a function")
	narrowShift     = byGCC.fault("narrow shift")
	reusedAddress   = byGCC.fault("reused address register")
)

// description is what the debug information says of a variable at the point.
type description struct {
	typ      *types.Type
	location debuginfo.Value
	// ops is the part of location that applies, and everywhere says that it is the only one.
	ops        dwarfop.Expr
	everywhere bool
	isParam    bool
	at         Location
}

// quirk is a rule that rejects a whole description, or one piece that is not constant.
type quirk struct {
	by    compiler
	name  string
	whole func(*Frame, *description) bool
	piece func(*Frame, Piece, *description) bool
}

// quirks is filled by init, since the rules evaluate other locations in turn.
var quirks []quirk

func init() {
	quirks = []quirk{
		{by: byGo, name: "reused stack slot", piece: (*Frame).inReusedSlot},
		{by: byGCC, name: "overwritten half", whole: (*Frame).hasOverwrittenHalf},
		{by: byGCC, name: "split bit-field", piece: func(_ *Frame, c Piece, _ *description) bool { return c.Size%8 != 0 }},
		{by: byGCC, name: "shifted member", piece: (*Frame).wasTakenApart},
		{by: byGCC, name: "clobbered register", piece: (*Frame).wasClobbered},
		{by: byGCC, name: "dropped store", piece: (*Frame).behindDroppedStore},
		{by: byGCC, name: "late spill", piece: (*Frame).isSpilledLater},
		{by: byLLVM, name: "lost operand", whole: (*Frame).lostOperand},
		{by: byLLVM, name: "narrowed integer", whole: (*Frame).endsNarrow},
		{by: byLLVM, name: "stale copy", piece: (*Frame).cameBack},
		{by: byLLVM, name: "unfilled parameter", piece: (*Frame).isUnfilledParameter},
		{by: byLLVM, name: "packed members", whole: func(_ *Frame, a *description) bool {
			return a.typ.IsRecord() && slices.ContainsFunc(a.at, func(c Piece) bool { return c.Word != nil && isChanged(c.Word) })
		}},
		{by: byLLVM, name: "shifted member", piece: (*Frame).wasTakenApart},
		{by: byLLVM, name: "unloaded spill", piece: (*Frame).takesStackForNumber},
	}
}

func (f *Frame) compiler() compiler {
	switch {
	case f.Go:
		return byGo
	case f.unit.gcc:
		return byGCC
	}
	return byLLVM
}

// applyQuirks returns a described location without the pieces that a rule rejects.
func (f *Frame) applyQuirks(a *description) Location {
	for _, rule := range quirks {
		if rule.by != f.compiler() || len(a.at) == 0 {
			continue
		}
		wholly := rule.whole != nil && rule.whole(f, a)
		for i, c := range a.at {
			fixed := c.Word != nil && (c.Word.Op == plan.OpUnavailable || c.Word.Op == plan.OpConst && (c.Size%8 == 0 || rule.by != byGCC))
			if wholly || rule.piece != nil && !fixed && rule.piece(f, c, a) {
				a.at[i] = Piece{Start: c.Start, Size: c.Size, Word: plan.Unavailable(rule.by.fault(rule.name))}
			}
		}
	}
	return a.at
}

// inReusedSlot reports whether a parameter is in the function's own frame. Go
// gives such a slot to another value once the parameter is dead, and does not say so.
func (f *Frame) inReusedSlot(c Piece, a *description) bool {
	return c.Address != nil && !a.everywhere && a.isParam && (f.inOwnFrame(c.Address, 0) || anyLoad(c.Address, 0, f.inOwnFrame))
}

// hasOverwrittenHalf reports whether any 128-bit integer in a value has lost one of its registers.
func (f *Frame) hasOverwrittenHalf(a *description) bool {
	for i := 1; i < len(a.at); i++ {
		if leaf, offset := leafAt(a.typ, a.at[i].Start/8); leaf.Kind == types.Int && offset == WordSize && f.lostOneHalf(a.at[i-1:i+1], a.location) {
			return true
		}
	}
	return false
}

// behindDroppedStore reports whether a piece of an inlined copy's variable is behind
// a pointer in the frame. That is where it would be, had gcc not dropped the store.
func (f *Frame) behindDroppedStore(c Piece, _ *description) bool {
	return c.Address != nil && f.inlined() && c.Size < Endless/2 && anyLoad(c.Address, 0, f.inOwnFrame)
}

// isSpilledLater reports whether a piece needs a stack slot that the code has yet
// to fill. gcc names the slot of a spilled value even where it has moved the store down.
func (f *Frame) isSpilledLater(c Piece, a *description) bool {
	if c.Address == nil {
		return anyLoad(c.Word, 0, f.isAboutToBeFilled)
	}
	return !a.everywhere && (f.isAboutToBeFilled(c.Address.Plus(c.Skip/8), min(c.Size/8, WordSize)) || anyLoad(c.Address, 0, f.isAboutToBeFilled))
}

// isUnfilledParameter reports whether an inlined copy begins by filling a parameter's slot.
func (f *Frame) isUnfilledParameter(c Piece, a *description) bool {
	return c.Address != nil && a.isParam && !a.everywhere && !f.IsLine && f.isAboutToBeFilled(c.Address.Plus(c.Skip/8), min(c.Size/8, a.typ.Size))
}
