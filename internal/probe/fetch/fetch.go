// Package fetch turns the values and the condition of a probe into what a plan
// reads at one place in the code.
//
// It never guesses. Debug information can be wrong at a function's entry, and
// the calling convention can be wrong in a function that the optimizer rewrote.
// Each is used only where it is known to hold; otherwise the value is missing,
// with the reason. entry.go has those rules.
//
// An expression is evaluated to an object, which is a type and a place. A
// language's library types are seen through views. An object then becomes a
// [plan.Shape], and a condition is a test on such a shape.
package fetch

import (
	"errors"
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Limits bound what is captured of one value.
type Limits struct {
	Str   int // bytes of a string
	Elems int // elements of an array
	Depth int // pointers that are followed to structures
}

// DefaultLimits are what the zero Limits stand for.
var DefaultLimits = Limits{Str: 256, Elems: 16, Depth: 1}

// Point is a place in the code where values are read.
type Point struct {
	PC addr.Linked
	// View tells apart the states that gcc describes at one address.
	View uint64
	// Function is the probed instance, out-of-line or inlined. It is zero
	// without debug information.
	Function debuginfo.DIE
	// Scopes cover PC, innermost first. Without them only Function's own
	// variables are in scope.
	Scopes []debuginfo.DIE
	// AtEntry says that the registers and the stack pointer are as at the first
	// instruction of the out-of-line function.
	AtEntry bool
	// Clone says that the code is a copy that the optimizer may have given
	// other parameters.
	Clone bool
	// IsLine makes $vars the default values, instead of $params.
	IsLine bool
	// IsUSDT makes the Operands the default values, and the meaning of $argN.
	IsUSDT   bool
	Operands string
	Go       bool
}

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

	planner *Planner
	entry   Point
}

// Planner plans the values of one probe in one module. It is not safe for
// concurrent use.
type Planner struct {
	probe   *spec.Probe
	module  *module.Module
	limits  Limits
	target  plan.Target
	machine *abi.Machine // nil if the architecture is not supported
	types   *types.Table
	frames  *cfi.Table

	// faults has, for each expression that was tried, why it made no sense, or
	// nil once it did somewhere.
	faults  map[spec.Span]*fault
	units   map[*debuginfo.Unit]*unit
	globals map[globalKey]*global
	words   map[*types.Def]*plan.Words
	fields  map[*types.Def][]field
	goTypes *goTypes
	goTask  *[2]*plan.Expr
}

// NewPlanner returns a planner, which reads nothing yet.
func NewPlanner(p *spec.Probe, m *module.Module, limits Limits, target plan.Target) *Planner {
	if limits == (Limits{}) {
		limits = DefaultLimits
	}
	limits.Str = min(limits.Str, plan.MaxString)
	return &Planner{
		probe: p, module: m, limits: limits, target: target, machine: abi.For(m.ELF().Arch),
		faults:  map[spec.Span]*fault{},
		units:   map[*debuginfo.Unit]*unit{},
		globals: map[globalKey]*global{},
		words:   map[*types.Def]*plan.Words{},
		fields:  map[*types.Def][]field{},
	}
}

// Values plans a probe that has no %return.
//
// An expression that makes no sense at this point, such as an unknown name, is
// a missing value and no error, since the probe may have other points. Call
// [Planner.Unknown] after the last one.
func (p *Planner) Values(at Point) (*Values, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	s := &site{entry: p.frameAt(at)}
	s.addValues()
	if p.probe.Cond != nil {
		s.Filter = s.condition(p.probe.Cond)
	}
	s.Reading = s.entry.avoidPostponed(s.Reading)
	return s.finish(), nil
}

// Return plans a %return probe, as [Planner.Values] does. The exit's reading
// holds at every return instruction or, if fast is set, just after the return.
func (p *Planner) Return(entry Point, fast bool) (*Call, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	s := p.call(entry, fast, "")
	return &Call{Values: *s.finish(), Exit: s.atExit, planner: p, entry: entry}, nil
}

// Blind returns the reading for an exit at which the call's work is not yet
// done, so that its results are missing for the reason given.
func (c *Call) Blind(reason plan.Reason) Reading {
	return c.planner.call(c.entry, false, reason).atExit
}

func (p *Planner) call(entry Point, fast bool, blind plan.Reason) *site {
	s := &site{entry: p.frameAt(entry)}
	s.exit = &exit{frame: s.entry, reader: newReader(p), fast: fast, blind: blind}
	s.addValues()
	s.addResult()
	s.splitCondition(p.probe.Cond)
	return s
}

func (p *Planner) check() error {
	if p.machine == nil {
		return fmt.Errorf("%s is for %s, where sonde cannot read values", p.module.Path(), p.module.ELF().Arch)
	}
	return nil
}

// Unknown returns the error for the first expression that made sense at none of
// the points so far.
func (p *Planner) Unknown() error {
	var first *fault
	for _, f := range p.faults {
		if f != nil && (first == nil || f.at.Start < first.at.Start) {
			first = f
		}
	}
	switch {
	case first == nil:
		return nil
	case first.plain:
		return errors.New(first.explain())
	}
	return p.probe.Errorf(first.at, "%s", first.explain())
}

// fault is why an expression makes no sense at a point.
type fault struct {
	at     spec.Span
	reason plan.Reason // short, for the missing value
	// explain gives the error's text. Suggestions are slow, and seldom wanted.
	explain func() string
	plain   bool // the text needs no carets
}

func faultf(at spec.Span, format string, args ...any) *fault {
	message := fmt.Sprintf(format, args...)
	return &fault{at: at, reason: plan.Reason(message), explain: func() string { return message }}
}

// record notes the outcome of trying an expression. Of several faults, the one
// that got furthest into it is kept.
func (p *Planner) record(expr spec.Span, f *fault) {
	if old, tried := p.faults[expr]; !tried || f == nil || old != nil && f.at.End > old.at.End {
		p.faults[expr] = f
	}
}

func (p *Planner) table() *types.Table {
	if p.types == nil {
		p.types = types.NewTable(p.module.DWARF())
	}
	return p.types
}

func (p *Planner) callFrames() *cfi.Table {
	if p.frames == nil {
		p.frames = cfi.New(p.module.ELF(), p.module.DebugELF())
	}
	return p.frames
}
