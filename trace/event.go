package trace

import (
	"bytes"
	"iter"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/symbolize"
)

// Kind says what happened. More kinds may be added: skip those you do not know.
type Kind int

// The kinds of event.
const (
	Call    = Kind(event.Call)    // a function was entered
	Return  = Kind(event.Return)  // a call finished
	Line    = Kind(event.Line)    // a line or an instruction was about to run
	USDT    = Kind(event.USDT)    // a static probe fired
	Dlopen  = Kind(event.Dlopen)  // the loader added an object
	Dlclose = Kind(event.Dlclose) // the loader removed an object
	Dlsym   = Kind(event.Dlsym)   // the loader looked up a symbol
	Sample  = Kind(event.Sample)  // perf sampled the program
	Other   = Kind(event.Other)   // any other event of another tool
	Lost    = Kind(event.Lost)    // events are missing here; the field "count" says how many, if known
)

// String gives the kind as `sonde report --json` spells it.
func (k Kind) String() string {
	if k != Kind(event.Kind(k)) {
		return "unknown"
	}
	return event.Kind(k).String()
}

// Event is one thing that happened. Every method works on every kind of event,
// and gives a zero value where it does not apply.
type Event struct {
	kind     event.Kind
	timed    bool
	bound    event.Flags
	pid, tid int32
	time     event.Time
	duration time.Duration
	address  uint64
	comm     string
	schema   *event.Schema
	stack    *event.Stack
	data     []byte
}

var (
	noSchema   = &event.Schema{}
	lostSchema = &event.Schema{Fields: []event.Field{{Name: "count"}}}
)

func newEvent(e *event.Event) Event {
	public := Event{
		kind: e.Kind, timed: e.Kind == event.Return && e.Flags&(event.Untimed|event.Bound) == 0, bound: e.Flags & event.Bound, pid: e.PID, tid: e.TID,
		time: e.Time, duration: e.Duration, address: uint64(e.Addr), comm: e.Comm, schema: e.Schema, stack: e.Stack, data: e.Data,
	}
	if e.Kind == event.Lost {
		public.schema, public.data = lostSchema, value.AppendNumber(nil, value.Uint, e.Count)
		if e.Count == 0 {
			public.data = value.AppendMissing(nil, "the recording does not say")
		}
	}
	return public
}

func (e Event) place() *event.Schema {
	if e.schema == nil {
		return noSchema
	}
	return e.schema
}

// Kind says what happened.
func (e Event) Kind() Kind { return Kind(e.kind) }

// Name returns the probe's name, or another tool's name for its event.
func (e Event) Name() string { return e.place().Name }

// Function returns the qualified name of the function where the event happened.
func (e Event) Function() string { return e.place().Function }

// Source returns the source file and line where the event happened.
func (e Event) Source() (file string, line int) { return e.place().File, e.place().Line }

// Addr returns the address in the process where the event happened.
func (e Event) Addr() uint64 { return e.address }

// Time counts from the start of the recording, or is another tool's own time.
func (e Event) Time() time.Duration { return time.Duration(e.time) }

// Duration returns how long the call took, for a Return whose start and end were seen.
func (e Event) Duration() (d time.Duration, ok bool) { return e.duration, e.timed }

// AtLeast returns a lower bound of the duration, for a Return whose true end was
// not seen, as after some tail calls.
func (e Event) AtLeast() (d time.Duration, ok bool) { return e.duration, e.bound == event.AtLeast }

// PID returns the ID of the process.
func (e Event) PID() int { return int(e.pid) }

// TID returns the ID of the thread.
func (e Event) TID() int { return int(e.tid) }

// Comm returns the name of the thread.
func (e Event) Comm() string { return e.comm }

// Fields yields the event's values in order, each with its name: the expression
// as typed in the probe, such as "r->id" or "$retval".
func (e Event) Fields() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		rest := e.data
		for _, f := range e.place().Fields {
			var v value.Value
			if v, rest = value.Next(rest); v.Kind != value.Absent && !yield(f.Name, Value{v}) {
				return
			}
		}
	}
}

// Field returns the value with a name, and whether the event has one.
func (e Event) Field(name string) (Value, bool) {
	for n, v := range e.Fields() {
		if n == name {
			return v, true
		}
	}
	return Value{}, false
}

// Unverified reports whether the value with a name rests on the compiler's word alone, in
// optimized code where that may be the value from an earlier or a later statement.
func (e Event) Unverified(name string) bool {
	return slices.ContainsFunc(e.place().Fields, func(f event.Field) bool { return f.Name == name && f.Unverified })
}

// Stack returns the call stack, innermost first, or nil if none was recorded.
// A frame that could not be named has no Func.
func (e Event) Stack() []symbolize.Frame {
	if e.stack == nil {
		return nil
	}
	frames := make([]symbolize.Frame, len(e.stack.Frames))
	for i, f := range e.stack.Frames {
		frames[i] = symbolize.Frame{Func: f.Function, Mangled: f.Mangled, File: f.File, Line: f.Line, Column: f.Column, Inlined: f.Inlined}
	}
	return frames
}

// StackCut returns why the stack ends before the thread's first function, or "".
func (e Event) StackCut() string {
	if e.stack == nil {
		return ""
	}
	return e.stack.Cut
}

// Clone returns a copy whose fields stay valid when the next event is read.
func (e Event) Clone() Event {
	e.data = bytes.Clone(e.data)
	return e
}
