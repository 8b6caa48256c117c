// Package engine holds what all engines share: the interface through which
// probes are attached, and a [Decoder] that turns the records of package lower
// into events.
package engine

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Engine loads plans, and attaches them to files in running processes. It is
// safe for concurrent use.
type Engine interface {
	// Load prepares the hits and calls of a plan, which must not change afterwards.
	Load(*plan.Plan) (Program, error)
	// LoadWatches prepares sites in one file that give a Notice instead of an event.
	LoadWatches(addr.Arch, []lower.Watch) (Program, error)
	// Notices returns those that it has not returned before.
	Notices() []Notice
	// Detach starts to remove all probes from a process. DetachNow also waits.
	Detach(pid int)
	DetachNow(pid int)
	// DetachAll ends the recording, and returns when no probe is left.
	DetachAll()
	// NeedsMainThread reports whether probes stop firing when a process's first thread exits.
	NeedsMainThread() bool
}

// Program is a loaded plan.
type Program interface {
	// Sites returns where the program has its probes.
	Sites() []addr.Offset
	// Attach arms all probes in a file, or none. A pid of 0 means every process.
	Attach(path string, pid int) error
	// AttachFiltered is Attach for a process whose first thread has exited.
	AttachFiltered(path string, pid int) error
	// Anchor keeps what Attach has armed, once the first thread has exited.
	Anchor(path string, pid int) error
	// Detach starts to remove the probes from a process. DetachNow also waits.
	Detach(pid int)
	DetachNow(pid int)
}

// Notice says that a thread passed a Watch.
type Notice struct {
	Tag      int
	PID, TID int32
	Time     event.Time
	// Values has a number for each fetch, which is zero if it is unavailable.
	Values []uint64
	// Spinning says that the thread can take no hold signal, and waits briefly
	// for PTRACE_INTERRUPT instead.
	Spinning bool
}

// Counters are the totals for a summary.
type Counters struct {
	// Lost events could not be recorded. Each is in the Count of a Lost event.
	Lost uint64
	// Unknown events were dropped because their condition could not be decided.
	Unknown uint64
	// Unwound calls ended with no return.
	Unwound uint64
}
