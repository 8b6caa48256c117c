package fetch

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// site collects the fields of one point.
type site struct {
	Values
	entry *frame
	// exit is nil unless the probe has %return.
	exit   *exit
	atExit Reading
}

func (s *site) finish() *Values {
	if !s.entry.usesRawRegisters { // Those mean something else after the prologue.
		s.Unwritten = s.entry.unwritten
	}
	return &s.Values
}

func (s *site) addValues() {
	f := s.entry
	switch {
	case f.probe.Listed:
		for _, v := range f.probe.Values {
			s.addListed(v)
		}
	case f.IsUSDT:
		s.addOperands(spec.Value{})
	case f.IsLine:
		s.addVariables(f.visible(), spec.Value{})
	default:
		s.addVariables(f.parameters(), spec.Value{})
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
		f.record(v.Expr.Span, f.noDebugInfo(v.Expr.Span, v.Key))
	case op == spec.OpParams:
		f.record(v.Expr.Span, nil)
		s.addVariables(f.parameters(), v)
	default:
		f.record(v.Expr.Span, nil)
		s.addVariables(f.visible(), v)
	}
}

func (s *site) addOperands(like spec.Value) {
	for i, operand := range s.entry.operands() {
		s.addObject("$arg"+strconv.Itoa(i+1), operand, like, false)
	}
}

func (s *site) addVariables(all []*variable, like spec.Value) {
	atExit := like.AtExit && s.exit != nil
	for _, v := range all {
		s.addObject(v.name, s.evaluator(atExit).read(v), like, atExit)
	}
}

// addObject adds a value that the user did not spell out.
func (s *site) addObject(name string, o object, like spec.Value, atExit bool) {
	e := s.evaluator(atExit)
	shape, bad := e.formatted(o, like.Format, e.allowance(false))
	if bad != nil { // The format is for the values that it suits.
		shape = e.shape(o, e.allowance(false))
	}
	s.add(event.Field{Name: name, Type: o.typ.String()}, shape, atExit)
}

func (s *site) addExpression(v spec.Value) {
	atExit := s.needsExit(v)
	e := s.evaluator(atExit)
	field := event.Field{Name: v.Key, Result: v.Expr.Op == spec.OpRetval && !v.Named && !s.hasResult()}
	o, shape, bad := e.value(v, e.allowance(true))
	s.entry.record(v.Expr.Span, bad)
	if bad != nil {
		s.add(field, plan.Missing{Reason: bad.reason}, atExit)
		return
	}
	field.Type = o.typ.String()
	if reason := s.add(field, shape, atExit); reason != "" && !s.entry.probe.Location.Glob {
		s.Notes = append(s.Notes, s.entry.missingNote(v, reason))
	}
}

// add appends a field, and returns the reason if it is known to be missing.
func (s *site) add(field event.Field, shape plan.Shape, atExit bool) plan.Reason {
	field.Class = classOf(shape)
	reason := missingReason(shape)
	if reason != "" {
		shape = plan.Missing{Reason: reason}
	}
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
	// A Go function may have any number of results, so the first is shown only on request.
	unasked := f.Go && !f.described() && !s.hasResult()
	if !f.described() && !f.probe.Location.Glob && !unasked && !f.isRustSymbol() {
		s.Notes = append(s.Notes, fmt.Sprintf("without debug information $retval is the whole of %s; for an int, write $retval:s32",
			f.machine.Arch.RegName(f.machine.Results[0])))
	}
	if s.hasResult() {
		return
	}
	if result, ok := s.exit.result(); ok {
		if unasked {
			result.at = missing(plan.Uncertain)
		}
		s.addObject("$retval", result, spec.Value{}, true)
		s.Fields[len(s.Fields)-1].Result = true
	}
}

func (s *site) evaluator(atExit bool) *evaluator {
	if atExit {
		return &evaluator{frame: s.entry, reader: s.exit.reader, exit: s.exit}
	}
	return &evaluator{frame: s.entry, reader: s.entry.reader}
}

// needsExit reports whether a value is read when the call returns.
func (s *site) needsExit(v spec.Value) bool {
	return s.exit != nil && (v.AtExit || s.mentionsExit(v.Expr))
}

func (s *site) mentionsExit(x *spec.Expr) bool {
	switch {
	case x == nil:
		return false
	case x.Op == spec.OpRetval, x.Op == spec.OpDuration:
		return true
	case x.Op == spec.OpVariable:
		v := s.entry.lookup(x.Name)
		return v != nil && v.result
	}
	return s.mentionsExit(x.X) || s.mentionsExit(x.Y)
}

// missingReason returns why a shape can never have a value, or nothing.
func missingReason(shape plan.Shape) plan.Reason {
	if missing, ok := shape.(plan.Missing); ok {
		return missing.Reason
	}
	needs, _ := plan.Parts(shape)
	for _, x := range needs {
		if x.Op == plan.OpUnavailable {
			return x.Reason
		}
	}
	return ""
}

func classOf(shape plan.Shape) event.Class {
	switch s := shape.(type) {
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
