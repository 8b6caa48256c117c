// Package engine holds what all engines share: the interface through which
// probes are attached, and a [Decoder] that turns the records of package lower
// into events.
package engine

import (
	"errors"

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
	// Resume lets a notice's thread go on, and reports whether it was still waiting.
	Resume(Notice) bool
	// Forked says that a process began at a time, with what its parent had from Follow.
	Forked(parent, child int, at event.Time)
	// Exited frees what was kept for a process.
	Exited(pid int)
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
	// Detach undoes those three for a process, and waits until that is done.
	Detach(pid int)

	// Follow arms all probes in a process and in all that it starts, and reports whether
	// it has inherited them already. With hurry, the error may be ErrBusy.
	Follow(path string, pid int, hurry bool) (had bool, err error)
	// Mute drops a process's hits at the probes that it has through Follow.
	Mute(pid int)

	// Without drops the hits of those of the starts that it has, and of all that share
	// their instructions. If there are any, it returns them and a program for the rest, or nil.
	Without(starts map[*plan.Start]bool) (rest Program, taken []*plan.Start)
	// TakeOver makes such a program handle the hits, once it is armed.
	TakeOver()

	// Remove takes the probes out of every process, and waits until that is done.
	Remove()
}

// ErrBusy says that the kernel is slow to arm probes that children inherit.
var ErrBusy = errors.New("the kernel is busy with other uprobes")

// Notice says that a thread passed a Watch.
type Notice struct {
	Tag      int
	PID, TID int32
	Time     event.Time
	// Values has a number for each fetch, which is zero if it is unavailable.
	Values []uint64
	// Held says that the thread waits for Resume, though not for ever.
	Held bool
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
