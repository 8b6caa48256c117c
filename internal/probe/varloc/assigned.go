package varloc

import (
	"debug/dwarf"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Every compiler's optimizer moves, merges and drops assignments without always
// correcting their description. So inside optimized code a variable that is assigned
// twice may be described with its value from an earlier or later statement.
//
// If the code contradicts the description, the value is missing. The code cannot confirm
// it, since an assignment that nothing reads may leave no trace. So it is marked as unverified.

const (
	notUpdatedInLoop = plan.Uncertain + " (not updated in this loop)"
	assignedEarly    = plan.Uncertain + " (a later assignment runs first)"
	assignedLate     = plan.Uncertain + " (an earlier assignment runs later)"
)

// verify returns a variable's location unless the code contradicts it, and counts it in Unverified.
func (f *Frame) verify(v *Variable, described Location) Location {
	if !f.mayBeReordered(v) || described.Reason(Endless) != "" {
		return described
	}
	if !f.IsLine || f.Line == 0 {
		return f.verifyInlined(v, described)
	}
	if reason := f.historyOf(v).contradiction(); reason != "" {
		return Missing(reason)
	}
	f.Unverified++
	return described
}

// verifyInlined judges a parameter at the start of an inlined copy. Its first statements
// have run by then if they need no code, and only gcc's views tell what was before.
// LLVM may also name a register that holds something else.
func (f *Frame) verifyInlined(v *Variable, described Location) Location {
	isComputed := slices.ContainsFunc(described, func(c Piece) bool { return c.Word != nil && isChanged(c.Word) })
	if isComputed && f.compiler() == byLLVM && v.Type.Size <= 2*WordSize && !v.Type.IsRecord() && f.mayHaveSkippedStatement() {
		return Missing(assignedEarly)
	}
	if isComputed || !f.unit.gcc || f.IsLine {
		f.Unverified++
	}
	return described
}

// mayHaveSkippedStatement reports whether there is a line for a statement between an
// inlined function's head and its first instruction.
func (f *Frame) mayHaveSkippedStatement() bool {
	endOfHead := func(function debuginfo.DIE) int {
		line := function.Decl().Line
		for _, v := range f.declared(function) {
			if v.Param {
				line = max(line, v.DIE.Decl().Line)
			}
		}
		return line
	}
	first := endOfHead(f.Function) + 1
	// The function around it shows whether this source gives the brace a line of its own.
	if brace, _ := f.Module.DWARF().LineAt(f.start); brace.Line == endOfHead(f.outer)+1 && f.Language != debuginfo.LangRust {
		first++
	}
	return f.Position().Line > first
}

// mayBeReordered reports whether the optimizer has been at a variable before the point.
func (f *Frame) mayBeReordered(v *Variable) bool {
	location := v.DIE.Attr(dwarf.AttrLocation)
	switch {
	case !f.IsLine && !f.inlined(), v.Type.IsConst(), v.Type.Kind == types.Reference, v.Name == "this" && f.Language == debuginfo.LangCPP, isStatic(v.DIE.Inherited(dwarf.AttrLocation)) && f.locationOf(v.DIE).Address() != nil:
		return false
	case f.Go && !f.unit.goOptimized, !f.Go && !f.Optimized():
		return false
	}
	return location.Class() != debuginfo.ClassBlock || f.locationOf(v.DIE).Address() == nil
}

func (h *history) contradiction() plan.Reason {
	f, v := h.frame, h.variable
	for _, here := range h.here {
		switch {
		case slices.ContainsFunc(h.loops, func(loop addr.Range) bool { return loop.Contains(f.PC) && h.isLeftBehind(here, loop) }):
			return notUpdatedInLoop
		case f.unit.gcc: // Its views keep the order of statements.
		case !v.Param && v.DIE.Decl().Line > f.Line, h.isAhead(here):
			return assignedEarly
		case v.Param && here.constant && !f.inlined() && f.keepsConvention() && len(h.others(here)) == 0:
			return assignedEarly
		case h.isBehind(here):
			return assignedLate
		}
	}
	return ""
}

// isLeftBehind reports whether a value is the same in each turn of a loop that assigns to its variable.
func (h *history) isLeftBehind(here version, loop addr.Range) bool {
	f := h.frame
	if here.Start > loop.Start || !here.constant && len(here.defs) == 0 || slices.ContainsFunc(here.defs, func(d definition) bool { return loop.Contains(d.by) }) {
		return false
	}
	others, first := h.others(here), f.lineAt(loop.End-1)
	if here.constant && (first > 0 && !h.variable.Param && h.variable.DIE.Decl().Line == first || !f.unit.gcc && len(others) > 0 && h.usesVectors(loop)) {
		return true
	}
	// The assignment is in this code, or in another copy of the loop.
	return slices.ContainsFunc(others, func(other version) bool {
		if loop.Contains(other.Start) && other.Start > f.PC {
			return true
		}
		return slices.ContainsFunc(h.loops, func(twin addr.Range) bool {
			return twin.Contains(other.Start) && slices.ContainsFunc(other.defs, func(d definition) bool { return twin.Contains(d.by) }) && first > 0 && f.lineAt(twin.End-1) == first
		})
	})
}

// isAhead reports whether a value is made by a later statement, or by the step of a loop.
func (h *history) isAhead(here version) bool {
	f, by := h.frame, here.madeBy()
	if by == 0 || here.cell == nil || by > f.PC {
		return false
	}
	line := f.lineAt(by)
	isStep := func(loop addr.Range) bool {
		return loop.Contains(by) && loop.Contains(f.PC) && f.lineAt(loop.End-1) == line
	}
	if len(h.others(here)) == 0 && !h.variable.Param {
		return false
	}
	return line > f.Line || line > 0 && !f.Go && f.Language != debuginfo.LangRust && slices.ContainsFunc(h.loops, isStep)
}

// isBehind reports whether an earlier statement assigns to the variable after the point,
// and before any jump.
func (h *history) isBehind(here version) bool {
	f, end := h.frame, h.body.RunEnd(h.frame.PC)
	return slices.ContainsFunc(h.others(here), func(other version) bool {
		by := other.madeBy()
		if by < f.PC || by >= end || other.cell == nil {
			return false
		}
		line := f.lineAt(by)
		return 0 < line && line < f.Line && !slices.ContainsFunc(h.loops, func(loop addr.Range) bool { return loop.Contains(by) && f.lineAt(loop.End-1) >= line })
	})
}
