package fetch

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// site collects the fields of one point.
type site struct {
	*Planner
	Values
	entry *varloc.Frame
	// exit is nil unless the probe has %return.
	exit   *varloc.Exit
	atExit Reading
}

func (s *site) finish() *Values {
	if !s.entry.UsesRawRegisters { // Those mean something else after the prologue.
		s.Unwritten = s.entry.Unwritten
	}
	return &s.Values
}

func (s *site) addValues() {
	f := s.entry
	switch {
	case s.probe.Listed:
		for _, v := range s.probe.Values {
			s.addListed(v)
		}
	case f.IsUSDT:
		s.addOperands(spec.Value{})
	case f.IsLine:
		s.addVariables(f.Visible(), spec.Value{})
	default:
		s.addVariables(f.Parameters(), spec.Value{})
	}
}

func (s *site) addListed(v spec.Value) {
	f := s.entry
	switch op := v.Expr.Op; {
	case op != spec.OpParams && op != spec.OpVars:
		s.addExpression(v)
	case op == spec.OpParams && f.IsUSDT:
		s.addOperands(v)
	case !f.Function.Valid():
		s.record(v.Expr.Span, s.evaluator(false).NoDebugInfo(v.Expr.Span, v.Key))
	case op == spec.OpParams:
		s.record(v.Expr.Span, nil)
		s.addVariables(f.Parameters(), v)
	default:
		s.record(v.Expr.Span, nil)
		s.addVariables(f.Visible(), v)
	}
}

func (s *site) addOperands(like spec.Value) {
	for i, operand := range s.entry.Operands() {
		s.addObject("$arg"+strconv.Itoa(i+1), operand, like, false)
	}
}

func (s *site) addVariables(all []*varloc.Variable, like spec.Value) {
	atExit := like.AtExit && s.exit != nil
	for _, v := range all {
		s.addObject(v.Name, s.evaluator(atExit).Read(v), like, atExit)
	}
}

// addObject adds a value that the user did not spell out.
func (s *site) addObject(name string, o varloc.Object, like spec.Value, atExit bool) {
	e := s.evaluator(atExit)
	shape, bad := e.Formatted(o, like.Format, e.Budget(false))
	if bad != nil { // The format is for the values that it suits.
		shape = e.Shape(o, e.Budget(false))
	}
	s.add(event.Field{Name: name, Type: o.Type.String()}, shape, atExit)
}

func (s *site) addExpression(v spec.Value) {
	atExit := s.needsExit(v)
	e := s.evaluator(atExit)
	field := event.Field{Name: v.Key, Result: v.Expr.Op == spec.OpRetval && !v.Named && !s.hasResult()}
	room := e.Budget(true)
	if s.probe.Instant && v.Key == spec.KeyName { // A span pairs by the pointer, whatever becomes of its structure.
		room.Pointers = 0
	}
	o, shape, bad := e.Value(v, room)
	s.record(v.Expr.Span, bad)
	if bad != nil {
		s.add(field, plan.Missing{Reason: bad.Reason}, atExit)
		return
	}
	field.Type = o.Type.String()
	if reason := s.add(field, shape, atExit); reason != "" && !s.probe.Location.Glob {
		s.Notes = append(s.Notes, s.missingNote(v, reason))
	}
}

// add appends a field, and returns the reason if it is known to be missing.
func (s *site) add(field event.Field, shape plan.Shape, atExit bool) plan.Reason {
	field.Class = classOf(shape)
	reason := eval.MissingReason(shape)
	if reason != "" {
		shape = plan.Missing{Reason: reason}
	}
	field.Unverified, s.entry.Unverified = s.entry.Unverified > 0 && reason == "", 0
	s.Fields = append(s.Fields, field)
	var early, late plan.Shape = shape, nil
	if atExit {
		early, late = nil, shape
	}
	s.Fetches = append(s.Fetches, early)
	if s.exit != nil {
		s.atExit.Fetches = append(s.atExit.Fetches, late)
	}
	return reason
}

func (s *site) hasResult() bool {
	return slices.ContainsFunc(s.Fields, func(f event.Field) bool { return f.Result })
}

// addResult adds $retval, unless it is void or the user has listed it.
func (s *site) addResult() {
	f := s.entry
	if !f.Described() && !s.probe.Return { // Only its duration was asked for, and it may be void.
		return
	}
	// A Go function may have any number of results, so the first is shown only on request.
	unasked := f.Go && !f.Described() && !s.hasResult()
	if !f.Described() && !s.probe.Location.Glob && !unasked && !f.IsRustSymbol() {
		s.Notes = append(s.Notes, fmt.Sprintf("without debug information $retval is the whole of %s; for an int, write $retval:s32",
			f.Machine.Arch.RegName(f.Machine.Results[0])))
	}
	if s.hasResult() {
		return
	}
	if result, ok := s.exit.Result(); ok {
		if unasked {
			result.At = varloc.Missing(plan.Uncertain)
		}
		s.addObject("$retval", result, spec.Value{}, true)
		s.Fields[len(s.Fields)-1].Result = true
	}
}

func (s *site) evaluator(atExit bool) *eval.Evaluator {
	if atExit {
		return s.context.At(s.entry, s.exit)
	}
	return s.context.At(s.entry, nil)
}

// needsExit reports whether a value is read when the call returns.
func (s *site) needsExit(v spec.Value) bool {
	return s.exit != nil && (v.AtExit || eval.NeedsExit(s.entry, v.Expr))
}

func classOf(shape plan.Shape) event.Class {
	switch s := shape.(type) {
	case plan.Styled:
		return classOf(s.Content)
	case plan.String, plan.Chars:
		return event.String
	case plan.Number:
		switch s.Kind {
		case value.Int, value.Char:
			return event.Signed
		case value.Uint, value.Bool:
			return event.Unsigned
		case value.Hex, value.Symbol:
			return event.Pointer
		}
		return event.Float
	}
	return event.Mixed
}
