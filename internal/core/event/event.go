// Package event is the one model between everything that produces events (the
// kernel, the runtime, files) and everything that consumes them (files, reports,
// exports).
//
// Mappings, forks, execs and losses are events too, in the same stream and on
// the same clock as hits, so that history and gaps survive every conversion.
//
// Whatever an event points to is immutable and may be kept, except where its
// comment says otherwise. Producers reuse one [Schema] or [Stack] for equal
// content, so consumers can cache by pointer; but two pointers may still have
// equal content, and a cache must be bounded.
package event

import (
	"errors"
	"io"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Time is nanoseconds from the start of the recording, or in another tool's
// file that tool's own time.
type Time int64

// Kind says what happened. Trace files store these numbers: add new kinds just
// before Tick. Consumers pass over kinds that they do not know.
type Kind uint8

// The kinds up to Other have a Schema, and values in Data.
const (
	Call    Kind = iota + 1 // a function was entered
	Return                  // a call finished, after Duration
	Unwound                 // a call ended with no return: exception, panic, longjmp. See AtMost
	Line                    // a line or an instruction is about to run
	USDT                    // a static probe fired
	Dlopen                  // the loader added an object
	Dlclose                 // the loader removed an object
	Dlsym                   // the loader looked up a symbol
	Sample                  // another tool sampled the program at Addr
	Other                   // any other event of another tool

	Lost  // Count events are missing here: of thread TID, or of any thread if TID is 0
	Map   // Mapping replaces whatever process PID had in its range
	Unmap // process PID no longer has anything in Mapping's range
	Fork  // process PID starts, with a copy of Parent's mappings. Threads have no event
	Exec  // process PID loses all its mappings
	Exit  // process PID is gone
	Note  // Text tells a reader of the trace about its limits, such as a cut snapshot
	Tick  // a live source has nothing more before Time: flush. Never stored
	Batch // many calls and returns, in Calls. A source gives these only if asked to: see [WriteBatch]
)

// HasSchema reports whether events of this kind carry a schema and values.
func (k Kind) HasSchema() bool { return Call <= k && k <= Other }

// Visible reports whether an event of this kind, with these flags, is a line of
// output that a summary counts.
func (k Kind) Visible(flags Flags) bool { return k.HasSchema() && k != Unwound && flags&Hidden == 0 }

var kindNames = [...]string{
	Call: "call", Return: "return", Unwound: "unwound", Line: "line", USDT: "usdt",
	Dlopen: "dlopen", Dlclose: "dlclose", Dlsym: "dlsym", Sample: "sample", Other: "event",
	Lost: "lost", Map: "map", Unmap: "unmap", Fork: "fork", Exec: "exec", Exit: "exit", Note: "note", Tick: "tick",
	Batch: "batch",
}

// String gives the kind as JSON output spells it.
func (k Kind) String() string {
	if k == 0 || int(k) >= len(kindNames) {
		return "unknown"
	}
	return kindNames[k]
}

// Flags qualify an event. Trace files store them.
type Flags uint16

const (
	// Paired marks both ends of a call that is reported twice: a Call, and then
	// a Return or Unwound with the same Schema whose Time minus Duration is the
	// Call's Time. Either end may be absent after a loss or at an end of the
	// trace. A Return without this flag had no Call. On a Lost, it says that
	// the source itself ends the calls whose returns were lost.
	Paired Flags = 1 << iota
	// Hidden marks an event that only gives structure to trees and timelines. It
	// is not a line of output and is not counted: the Call of a %return probe.
	Hidden
	// Snapshot marks a Map that was found in place rather than seen happening.
	Snapshot
	// Untimed marks a Return whose start was not seen, so that it has no Duration.
	Untimed
	// Warning marks a Note that says that events may be missing: the recording
	// did not see them, or part of the trace cannot be read.
	Warning
	// OpenCalls says that Callers has a pair for each instrumented call that is
	// open, innermost first: the function, and its return address or else 0. There
	// are at most MaxOpenCalls pairs. Package symbolicate clears it, so it is never stored.
	OpenCalls
	// AtLeast marks a Return whose Duration is a lower bound: the call was last seen
	// as it jumped to code that could not be followed.
	AtLeast
	// AtMost marks a Return or Unwound whose Duration is an upper bound: the call
	// was noticed to be over only at a later event.
	AtMost
	// Unfinished marks an Unwound or Return that stands for a call or span which was
	// still open, after Duration, when its process or the recording ended. With
	// AtMost, its end may be among lost events instead.
	Unfinished

	// Bound has the flags that make a Duration inexact.
	Bound = AtLeast | AtMost
)

// BoundName says how a duration is inexact, as JSON and exports spell it. It is empty for an exact one.
func (f Flags) BoundName() string {
	switch {
	case f&AtLeast != 0:
		return "at_least"
	case f&AtMost != 0:
		return "at_most"
	}
	return ""
}

// MaxOpenCalls bounds a stack of open calls.
const MaxOpenCalls = 256

// Event is one thing that happened. Fields that do not apply are zero.
type Event struct {
	Kind     Kind
	Flags    Flags
	PID, TID int32
	Parent   int32 // Fork
	Time     Time
	Duration time.Duration // Return, Unwound
	// Goroutine is the ID of the goroutine, where calls nest by it rather than by TID.
	Goroutine uint64
	// Count is the number of Lost events (0 if unknown), or a Sample's period.
	Count uint64
	// Addr is where the event happened, if known: for a probe that was moved to
	// a cheaper instruction, the place that it stands for.
	Addr addr.Runtime
	Comm string // the thread's name

	Schema *Schema
	// Data holds one value per field of the schema, in package value's
	// encoding. It is valid until the next Read.
	Data []byte

	// A source gives a stack as Thread or as Callers, both valid until the next
	// Read. Package symbolicate turns either into Stack; files and views use only that.
	Thread  *Thread
	Callers []addr.Runtime // innermost first: the current address, then return addresses
	Stack   *Stack

	Tally   *Tally   // only from a source that was given Needs; valid until the next Read
	Calls   *Calls   // Batch
	Mapping *Mapping // Map, Unmap
	// A Note with a Schema says that the probes of that place were taken off. A Hidden
	// one is not for people, and its Duration is what probes add to that of a call.
	//
	// Text is a Note's. If that has Callers, they are the functions that a thread
	// has open, whose names package symbolicate adds to the text.
	Text string
}

// Reader is a source of events.
type Reader interface {
	// Info describes the recording. It is available before the first Read.
	Info() *Info
	// Read overwrites all of e with the next event in time order, or returns
	// io.EOF. Damage that can be read past is a Note, not an error.
	Read(e *Event) error
}

// Writer is a consumer of events.
type Writer interface {
	// Write takes the next event. It does not change e or keep it.
	Write(e *Event) error
	// Close writes what remains. It leaves the underlying file open.
	Close() error
}

// Info describes a recording as a whole. What a file does not say is zero.
type Info struct {
	Format  string // "sonde", "perf", "trace-cmd" or "ctf"
	Host    string
	Kernel  string // the kernel's release
	Arch    addr.Arch
	Command []string  // the launched command
	Probes  []string  // as typed
	Start   time.Time // the wall-clock time at Time 0
}

// Each gives every event that r has left to visit, until that fails.
func Each(r Reader, visit func(*Event) error) error {
	for e := new(Event); ; {
		if err := r.Read(e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
}
