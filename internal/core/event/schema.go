package event

import "github.com/sonde-trace/sonde/internal/core/addr"

// Schema is what all events from one place have in common.
type Schema struct {
	// Name is the probe's NAME, or else its function or its provider:name. For
	// another tool's event it is that tool's name for it.
	Name string
	// Function is the source's qualified name, with no parameter list, hash or
	// clone suffix.
	Function string
	// InlinedIn names the function that this copy was inlined into, at
	// CallFile and CallLine.
	InlinedIn string
	CallFile  string
	CallLine  int

	File    string
	Line    int
	Object  string // the path of the executable or library
	BuildID addr.BuildID
	Offset  addr.Offset // in Object

	// ByAddress says that only each event's Addr tells the place, as for samples
	// and instrumented calls. Package symbolicate swaps in a schema for the function
	// there, which takes the function as its Name if it had none.
	ByAddress bool

	// Inexact says that the optimizer has moved, merged or duplicated the code of a line
	// or an inlined function, so that there may be more or fewer events than executions.
	Inexact bool

	// Span says that the events time a span, from one probe to another, and not a function.
	Span SpanKind
	// Probe is the position of the live probe that the events come from, from 1. It is never stored.
	Probe int

	Fields []Field
}

// SpanKind says how the two ends of a span are paired. Trace files store these numbers.
type SpanKind uint8

// The kinds of span.
const (
	NoSpan SpanKind = iota
	// ThreadSpan is a Paired call of its thread, but may overlap the thread's other calls.
	ThreadSpan
	// KeyedSpan has only its end as an event, with the thread and stack of its start. It nests with nothing.
	KeyedSpan
)

// Field describes one of an event's values.
type Field struct {
	// Name is the value's NAME, or else its expression as typed without a format.
	Name string
	// Type is the type as the source spells it, if known.
	Type  string
	Class Class
	// Result marks the function's result, which is shown after the arguments.
	Result bool
	// Unverified says that the value rests on the compiler's word alone, in optimized code
	// where that may be the value from an earlier or a later statement.
	Unverified bool
}

// Class is what a format with typed columns can expect of a field's values.
// Any value may be missing instead. Trace files store these numbers.
type Class uint8

// The classes.
const (
	Mixed    Class = iota // anything, such as a structure: use its text or JSON
	Signed                // value.Int or value.Char
	Unsigned              // value.Uint or value.Bool
	Pointer               // value.Hex or value.Symbol
	Float                 // value.Float32 or value.Float64
	String                // value.String
)
