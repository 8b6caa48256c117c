package fetch

import (
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// splitCondition tests at a call's entry all that needs nothing from its exit.
func (s *site) splitCondition(c *spec.Expr) {
	switch {
	case c == nil:
	case c.Is("&&"):
		s.splitCondition(c.X)
		s.splitCondition(c.Y)
	case eval.NeedsExit(s.entry, c):
		s.atExit.Filter = and(s.atExit.Filter, s.exitCondition(c))
	default:
		s.Filter = and(s.Filter, s.condition(c))
	}
}

func (s *site) exitCondition(c *spec.Expr) plan.Cond {
	if !eval.NeedsExit(s.entry, c) {
		return plan.Earlier{A: s.condition(c)}
	}
	return s.combine(c, s.exitCondition)
}

func (s *site) condition(c *spec.Expr) plan.Cond { return s.combine(c, s.condition) }

// combine plans a condition, with part for the conditions in it.
func (s *site) combine(c *spec.Expr, part func(*spec.Expr) plan.Cond) plan.Cond {
	switch {
	case c.Is("||"):
		return plan.Or{A: part(c.X), B: part(c.Y)}
	case c.Is("&&"):
		return and(part(c.X), part(c.Y))
	case c.Is("!"):
		return plan.Not{A: part(c.X)}
	}
	e := s.evaluator(s.needsExit(spec.Value{Expr: c}))
	if c.IsComparison() && c.X.Is("!") && !c.X.Grouped {
		// Unlike in C, !path ~ "/api/*" negates the whole test against a literal.
		test := *c
		test.X, test.Start = c.X.X, c.X.X.Start
		if e.IsConstant(test.Y, test.X) {
			return plan.Not{A: part(&test)}
		}
	}
	cond, missing, bad := e.Test(c)
	s.record(c.Span, bad)
	if s.entry.Unverified > 0 && missing == "" && !s.probe.Location.Glob {
		s.Notes = append(s.Notes, "the condition tests an unverified value, which in this optimized code may be that of an earlier or later statement")
	}
	s.entry.Unverified = 0
	if missing != "" && !s.probe.Location.Glob {
		subject := c
		if c.IsComparison() && e.IsConstant(c.Y, c.X) {
			subject = c.X
		}
		s.Notes = append(s.Notes, s.missingNote(subject.Value(), missing))
	}
	if bad != nil {
		return plan.NonZero{X: plan.Unavailable(bad.Reason)}
	}
	return cond
}

func and(a, b plan.Cond) plan.Cond {
	if a == nil {
		return b
	}
	return plan.And{A: a, B: b}
}
