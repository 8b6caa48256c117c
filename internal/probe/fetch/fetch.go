// Package fetch turns the values and the condition of a probe into what a plan
// reads at one site. Package varloc finds the variables, eval gives expressions
// their meaning, and pretty knows library types.
package fetch

import (
	"errors"
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/pretty"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Reading is what one site reads.
type Reading struct {
	// Fetches has a shape for each field. In a [Call] it is nil for a field that
	// is read at the other end.
	Fetches []plan.Shape
	Filter  plan.Cond
}

// Values is what a probe shows at one point.
type Values struct {
	Fields []event.Field
	Reading
	// Notes tell of values that the user listed and that cannot be read here.
	Notes []string
	// Unwritten counts the values that are missing at this entry, but can be
	// read once the function's prologue has run.
	Unwritten int
}

// Call is what a %return probe reads at a function's entry and at its exits.
type Call struct {
	Values
	Exit Reading
	// UsesLine says that the exit needs [plan.OpLine].
	UsesLine bool

	planner *Planner
	entry   varloc.Point
}

// Planner plans the values of one probe in one module. It is not safe for
// concurrent use.
type Planner struct {
	*varloc.File
	probe   *spec.Probe
	context *eval.Context
	// faults has, for each expression that was tried, why it made no sense, or
	// nil once it did somewhere.
	faults map[spec.Span]*eval.Error
	goTask *[2]*plan.Expr
}

// NewPlanner returns a planner, which reads nothing yet.
func NewPlanner(p *spec.Probe, m *module.Module, limits eval.Limits, target plan.Target) *Planner {
	return &Planner{File: varloc.NewFile(m, target), probe: p, context: eval.NewContext(p, limits, new(pretty.Printers)), faults: map[spec.Span]*eval.Error{}}
}

// Values plans a probe that has no %return.
//
// An expression that makes no sense at this point, such as an unknown name, is
// a missing value and no error, since the probe may have other points. Call
// [Planner.Unknown] after the last one.
func (p *Planner) Values(at varloc.Point) (*Values, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	s := &site{Planner: p, entry: p.FrameAt(at, p.probe.Location)}
	s.addValues()
	if p.probe.Cond != nil {
		s.Filter = s.condition(p.probe.Cond)
	}
	safe := s.entry.AvoidDelayedStores(plan.Site{Fetches: s.Fetches, Filter: s.Filter})
	s.Reading = Reading{safe.Fetches, safe.Filter}
	return s.finish(), nil
}

// Return plans a %return probe, as [Planner.Values] does. The exit's reading
// holds at every return instruction or, if fast is set, just after the return.
func (p *Planner) Return(entry varloc.Point, fast bool) (*Call, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	s := p.call(entry, fast, "")
	return &Call{Values: *s.finish(), Exit: s.atExit, UsesLine: s.entry.UsesLine, planner: p, entry: entry}, nil
}

// Blind returns the reading for an exit at which the call's work is not yet
// done, so that its results are missing for the reason given.
func (c *Call) Blind(reason plan.Reason) Reading {
	return c.planner.call(c.entry, false, reason).atExit
}

// Resumed returns the reading for the instruction at which the caller resumes.
func (c *Call) Resumed() Reading { return c.planner.call(c.entry, true, "").atExit }

func (p *Planner) call(entry varloc.Point, fast bool, blind plan.Reason) *site {
	s := &site{Planner: p, entry: p.FrameAt(entry, p.probe.Location)}
	s.exit = s.entry.Returning(fast, blind)
	s.addValues()
	s.addResult()
	s.splitCondition(p.probe.Cond)
	return s
}

// EntrySP returns, at an instruction of the function that starts at entry, what the stack pointer was there.
func (p *Planner) EntrySP(entry varloc.Point, pc addr.Linked) *plan.Expr {
	return p.FrameAt(varloc.Point{PC: pc, Function: entry.Function}, p.probe.Location).EntrySP()
}

func (p *Planner) check() error {
	if p.Machine == nil {
		return fmt.Errorf("%s is for %s, where sonde cannot read values", p.Module.Path(), p.Module.ELF().Arch)
	}
	return nil
}

// Unknown returns the error for the first expression that made sense at none of
// the points so far.
func (p *Planner) Unknown() error {
	var first *eval.Error
	for _, f := range p.faults {
		if f != nil && (first == nil || f.At.Start < first.At.Start) {
			first = f
		}
	}
	switch {
	case first == nil:
		return nil
	case first.Plain:
		return errors.New(first.Explain())
	}
	return p.probe.Errorf(first.At, "%s", first.Explain())
}

// Merge takes over what another planner of the probe has tried, for [Planner.Unknown].
func (p *Planner) Merge(other *Planner) {
	for expr, f := range other.faults {
		p.record(expr, f)
	}
}

// record notes the outcome of trying an expression. Of several faults, the one
// that got furthest into it is kept.
func (p *Planner) record(expr spec.Span, f *eval.Error) {
	if old, tried := p.faults[expr]; !tried || f == nil || old != nil && f.At.End > old.At.End {
		p.faults[expr] = f
	}
}

// Task returns the ID of the running goroutine and the top of its stack, for
// any point in Go code that uses the register convention. Both are nil if the
// module is not Go, or does not say where its runtime keeps the ID.
func (p *Planner) Task() (id, stackTop *plan.Expr) {
	if p.goTask == nil {
		p.goTask = new([2]*plan.Expr)
		if table := p.Module.GoTable(); table != nil && p.Machine != nil {
			if offset, ok := p.goroutineID(table); ok {
				const stackHi = varloc.WordSize
				g := &plan.Memory{Addr: plan.Reg(p.Machine.G), Size: int(offset) + varloc.WordSize}
				p.goTask[0], p.goTask[1] = g.Load(int(offset), varloc.WordSize), g.Load(stackHi, varloc.WordSize)
			}
		}
	}
	return p.goTask[0], p.goTask[1]
}

// goroutineID returns the offset of goid in runtime.g. A plugin's own description
// of that type is bound only when it is loaded, so there the debug information tells.
func (p *Planner) goroutineID(table *gotab.Table) (int64, bool) {
	if offset, ok := table.GoroutineID(); ok {
		return offset, true
	}
	if g := p.Types().Named("runtime.g", nil); g != nil {
		for _, m := range g.Members() {
			if m.Name == "goid" && m.Offset < 8*1024 {
				return m.Offset / 8, true
			}
		}
	}
	return 0, false
}
