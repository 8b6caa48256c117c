package eval

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Scanner builds a [plan.Scan], statement by statement. What a statement uses from
// outside the scan must come in through Input.
type Scanner struct {
	inputs, given, locals []*plan.Expr
	body                  []plan.Statement
}

// scan builds a scan.
func (e *Evaluator) scan(rounds int, build func(s *Scanner)) *plan.Scan {
	var s Scanner
	build(&s)
	for i, v := range slices.Concat(s.inputs, s.locals) {
		v.K = uint64(i)
	}
	e.scans++
	return &plan.Scan{ID: e.scans, Inputs: s.given, Vars: len(s.inputs) + len(s.locals), Body: s.body, Rounds: rounds}
}

// Search returns the first thing that a scan yields.
func (e *Evaluator) Search(build func(s *Scanner)) *plan.Expr {
	if !e.Spend(0) {
		return plan.Unavailable(plan.TooMuchToRead)
	}
	return e.scan(searchRounds, build).First()
}

// Input returns a variable that starts as x.
func (s *Scanner) Input(x *plan.Expr) *plan.Expr {
	v := &plan.Expr{Op: plan.OpVar}
	s.inputs, s.given = append(s.inputs, v), append(s.given, x)
	return v
}

// Var returns a new variable, which is set to x.
func (s *Scanner) Var(x *plan.Expr) *plan.Expr { return s.Vars(x)[0] }

// Vars is Var for several values that share their reads of memory.
func (s *Scanner) Vars(values ...*plan.Expr) []*plan.Expr {
	vars := make([]*plan.Expr, len(values))
	for i := range vars {
		vars[i] = &plan.Expr{Op: plan.OpVar}
	}
	s.locals, s.body = append(s.locals, vars...), append(s.body, plan.Assign{Vars: vars, Values: values})
	return vars
}

// Set changes a variable.
func (s *Scanner) Set(v, x *plan.Expr) {
	s.body = append(s.body, plan.Assign{Vars: []*plan.Expr{v}, Values: []*plan.Expr{x}})
}

func (s *Scanner) block(build func()) []plan.Statement {
	outer := s.body
	defer func() { s.body = outer }()
	s.body = nil
	build()
	return s.body
}

// If runs then if x is not zero.
func (s *Scanner) If(x *plan.Expr, then func()) { s.IfElse(x, then, func() {}) }

// IfElse runs then if x is not zero, and otherwise otherwise.
func (s *Scanner) IfElse(x *plan.Expr, then, otherwise func()) {
	statement := plan.If{X: x, Then: s.block(then), Else: s.block(otherwise)}
	s.body = append(s.body, statement)
}

// Loop repeats body until a Break.
func (s *Scanner) Loop(body func()) {
	statement := plan.Loop{Body: s.block(body)}
	s.body = append(s.body, statement)
}

// While repeats body as long as x is not zero.
func (s *Scanner) While(x *plan.Expr, body func()) { s.Loop(func() { s.IfElse(x, body, s.Break) }) }

// Break leaves the innermost loop.
func (s *Scanner) Break() { s.body = append(s.body, plan.Break{}) }

// Stop ends the scan.
func (s *Scanner) Stop(outcome plan.Outcome) { s.body = append(s.body, plan.Stop{Outcome: outcome}) }

// Require ends the scan as broken unless x holds.
func (s *Scanner) Require(x *plan.Expr) { s.IfElse(x, func() {}, func() { s.Stop(plan.Broken) }) }

// Yield gives an entry.
func (s *Scanner) Yield(key, value *plan.Expr) {
	s.body = append(s.body, plan.Yield{Words: [2]*plan.Expr{key, value}})
}
