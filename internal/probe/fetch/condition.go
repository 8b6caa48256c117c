package fetch

import (
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// splitCondition tests at a call's entry all that needs nothing from its exit.
func (s *site) splitCondition(c spec.Cond) {
	logic, isLogic := c.(*spec.Logic)
	switch {
	case c == nil:
	case isLogic && !logic.Or:
		s.splitCondition(logic.A)
		s.splitCondition(logic.B)
	case s.conditionNeedsExit(c):
		s.atExit.Filter = and(s.atExit.Filter, s.exitCondition(c))
	default:
		s.Filter = and(s.Filter, s.condition(c))
	}
}

func (s *site) conditionNeedsExit(c spec.Cond) bool {
	switch c := c.(type) {
	case *spec.Logic:
		return s.conditionNeedsExit(c.A) || s.conditionNeedsExit(c.B)
	case *spec.Not:
		return s.conditionNeedsExit(c.A)
	case *spec.Compare:
		return s.needsExit(c.Value)
	}
	return false
}

func (s *site) exitCondition(c spec.Cond) plan.Cond {
	if !s.conditionNeedsExit(c) {
		return plan.Earlier{A: s.condition(c)}
	}
	return s.combine(c, s.exitCondition)
}

func (s *site) condition(c spec.Cond) plan.Cond { return s.combine(c, s.condition) }

// combine plans a condition, with part for the conditions in it.
func (s *site) combine(c spec.Cond, part func(spec.Cond) plan.Cond) plan.Cond {
	switch c := c.(type) {
	case *spec.Logic:
		if c.Or {
			return plan.Or{A: part(c.A), B: part(c.B)}
		}
		return and(part(c.A), part(c.B))
	case *spec.Not:
		return plan.Not{A: part(c.A)}
	case *spec.Compare:
		cond, missing, bad := s.evaluator(s.needsExit(c.Value)).Comparison(c)
		s.record(c.Span, bad)
		if missing != "" && !s.probe.Location.Glob {
			s.Notes = append(s.Notes, s.missingNote(c.Value, missing))
		}
		if bad != nil {
			return plan.NonZero{X: plan.Unavailable(bad.Reason)}
		}
		return cond
	}
	return nil
}

func and(a, b plan.Cond) plan.Cond {
	if a == nil {
		return b
	}
	return plan.And{A: a, B: b}
}
