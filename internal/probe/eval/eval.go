// Package eval gives a probe's expressions their meaning in the source language.
// An expression is evaluated to a [varloc.Object], and library types are seen
// through a [View]. An object then becomes a [plan.Shape], and a comparison a test
// on such a shape.
package eval

import (
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Limits bound what is captured of one value.
type Limits struct {
	Str   int // bytes of a string
	Elems int // elements of an array
	Depth int // pointers that are followed to structures
}

// DefaultLimits are what the zero Limits stand for.
var DefaultLimits = Limits{Str: 256, Elems: 16, Depth: 1}

// Context is what all the sites of one probe in one module share.
type Context struct {
	probe   *spec.Probe
	limits  Limits
	printer Printer
	words   map[*types.Def]*plan.Words
	fields  map[*types.Def][]field
	shapes  map[shapeKey]sharedShape
	scans   int // that were made
}

// NewContext returns the context of a probe.
func NewContext(p *spec.Probe, limits Limits, library Printer) *Context {
	if limits == (Limits{}) {
		limits = DefaultLimits
	}
	limits.Str = min(limits.Str, plan.MaxString)
	return &Context{
		probe: p, limits: limits, printer: library,
		words: map[*types.Def]*plan.Words{}, fields: map[*types.Def][]field{}, shapes: map[shapeKey]sharedShape{},
	}
}

// Evaluator turns expressions into objects, and objects into shapes.
type Evaluator struct {
	*Context
	*varloc.Reader
	Frame *varloc.Frame
	// exit is nil unless memory is read when the call returns.
	exit *varloc.Exit
	// Spent counts the numbers and strings in the shapes that were made.
	Spent int
	// readsLocals says that an array's length was taken from a variable of the function.
	readsLocals bool
	// underExit is set inside @exit.
	underExit bool
	// made has the views of what is no object of the program, such as a slice, each under a type of its own.
	made map[*types.Def]View
	// work counts the nodes that were evaluated.
	work *int
}

// At returns an evaluator for a frame or, unless x is nil, for the return of its call.
func (c *Context) At(f *varloc.Frame, x *varloc.Exit) *Evaluator {
	e := &Evaluator{Context: c, Frame: f, Reader: f.Reader, exit: x, made: map[*types.Def]View{}, work: new(int)}
	if x != nil {
		e.Reader = x.Reader
	}
	return e
}
