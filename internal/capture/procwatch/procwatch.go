// Package procwatch turns what processes do to their address spaces into events:
// Map, Unmap, Fork, Exec and Exit, on the clock that hits have.
//
// The kernel's perf records are switched on first and the snapshot of a running
// process is taken second, so that nothing falls between them. The kernel has no
// record of an unmapping, and may drop records; both are made up for by comparing
// a new snapshot with what is known. Where perf events are not allowed at all,
// that comparison is made ten times a second instead.
package procwatch

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/perfdata"
)

// Options says what to follow.
type Options struct {
	// Epoch is [clock.Now] at event time 0.
	Epoch int64
	// Children follows the processes that followed ones start.
	Children bool
	// Files keeps the mapped files open.
	Files *proc.Files
}

// Change tells whoever arms probes that a process needs another look.
type Change struct {
	// Kind is Fork, Exec, Exit, or Map for an ELF file.
	Kind        event.Kind
	PID, Parent int32
	// ByMain says that the main thread made the Exec.
	ByMain bool
	// ChangedUser says that the Exec was of a setuid program, and ended the process's perf events.
	ChangedUser bool
	// Time is that of a Fork, or zero if it is not known.
	Time event.Time
	// MainOnly says that an Exit is the main thread's, and that others are left.
	MainOnly bool
	Mapping  *event.Mapping
}

// Follower follows a set of processes. It is safe for concurrent use, except
// that Poll and Next belong to one goroutine.
type Follower struct {
	options Options
	rings   *rings // nil if perf events are not allowed
	noRings error
	wake    int // an eventfd that ends a Wait

	waiting sync.Mutex
	pollFDs []unix.PollFd

	mu        sync.Mutex
	processes map[int32]*process
	all       bool
	older     map[int32]bool    // processes from before the recording, which are no one's new child
	records   []perfdata.Record // read, but newer than the last drain
	floor     event.Time        // no event may be earlier
	queue     []event.Event
	changes   []Change
	lost      bool // records were dropped, and the repair is still to come
	unread    int  // events since the queue was last taken, dropped ones too
	bulk      bool
	closing   bool
	nextCheck time.Time

	ready []event.Event // taken by Poll, for Next
}

// New returns a follower with no processes.
func New(o Options) (*Follower, error) {
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	f := &Follower{options: o, wake: wake, processes: map[int32]*process{}}
	f.pollFDs = []unix.PollFd{{Fd: int32(wake), Events: unix.POLLIN}}
	if f.rings, f.noRings = openRings(); f.noRings == nil {
		for _, r := range f.rings.each {
			f.pollFDs = append(f.pollFDs, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
		}
	}
	return f, nil
}

// Wait returns when there may be changes, or false once the follower is closed.
// One goroutine must keep calling it: a mapped file is best opened while its
// process lives, and missing records are made up for here.
func (f *Follower) Wait() bool {
	f.waiting.Lock()
	defer f.waiting.Unlock()
	if f.pollFDs == nil {
		return false
	}
	_, _ = unix.Poll(f.pollFDs, int(checkInterval.Milliseconds())) // An interruption only means another round.
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closing {
		return false
	}
	f.drain()
	f.check()
	_, _ = unix.Read(f.wake, make([]byte, 8)) // The caller takes the changes so far.
	return true
}

func (f *Follower) wakeUp() { _, _ = unix.Write(f.wake, binary.NativeEndian.AppendUint64(nil, 1)) }

// Close stops following. Events that are already known can still be read.
func (f *Follower) Close() {
	f.mu.Lock()
	f.drain()
	f.closing = true
	f.wakeUp()
	rings := f.rings
	f.rings, f.records, f.noRings = nil, nil, os.ErrClosed
	f.mu.Unlock()

	f.waiting.Lock()
	defer f.waiting.Unlock()
	f.pollFDs = nil
	unix.Close(f.wake)
	if rings != nil {
		rings.close()
	}
}

// Launched follows a process from its next exec.
func (f *Follower) Launched(pid int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.add(pid)
	err := f.noRings
	if err == nil {
		err = f.rings.watch(pid, true)
	}
	if err != nil {
		f.goBlind(p, err)
	}
	p.unborn = true
}

// Running says that a launched process has made its exec.
func (f *Follower) Running(pid int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.processes[pid]; p != nil {
		p.unborn = false
	}
}

// Ended says that a process is gone, which one with no records does not.
func (f *Follower) Ended(pid int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	if p := f.processes[pid]; p != nil {
		f.exit(p, 0)
	}
}

// Attach follows a running process from a snapshot, which it returns. That gives
// no changes.
func (f *Follower) Attach(target *proc.Process) ([]event.Mapping, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.older == nil {
		pids, _ := proc.List()
		f.older = make(map[int32]bool, len(pids))
		for _, pid := range pids {
			f.older[pid] = true
		}
	}
	p := f.add(target.PID)
	defer f.inBulk()()
	f.watchThreads(p, target)
	changes := f.changes
	found, err := f.snapshot(p, target)
	f.changes = changes
	return found, err
}

// AdoptDescendants follows those that were born before their parents were
// attached, as if they had just forked.
func (f *Follower) AdoptDescendants() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.older)
	f.drain()
	f.discover()
}

// watchThreads gives every thread its perf events, or none. A thread that starts
// meanwhile may inherit them too, and then reports everything twice.
func (f *Follower) watchThreads(p *process, target *proc.Process) {
	if f.noRings != nil {
		f.goBlind(p, f.noRings)
		return
	}
	before := len(f.rings.events)
	for tids := range target.NewThreads {
		if err := f.rings.watchEach(tids); err != nil {
			f.rings.closeFrom(before)
			f.goBlind(p, err)
			return
		}
	}
}

func (f *Follower) goBlind(p *process, cause error) {
	p.blind = true
	f.note(fmt.Sprintf("pid %d gives no mapping records (%v), so its mappings are read every %v; short-lived ones are missed",
		p.pid, cause, checkInterval))
}

// AttachAll follows every process, present and future.
func (f *Follower) AttachAll() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.noRings
	if err == nil {
		err = f.rings.watch(everyThread, false)
	}
	if err != nil {
		return fmt.Errorf("cannot follow every process: %w; run with sudo, or see `sonde doctor`", err)
	}
	f.all = true
	defer f.inBulk()()
	f.discover()
	return nil
}

// Refresh compares a process's mappings with what is known, which finds those
// that were removed. An unknown process is followed from now on.
func (f *Follower) Refresh(pid int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	if p := f.processes[pid]; p != nil {
		f.refresh(p)
	} else {
		f.adopt(pid)
	}
}

// Changes returns, once, what has changed up to now, in order.
func (f *Follower) Changes() []Change {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	changes := f.changes
	f.changes = nil
	return changes
}

// Follows reports whether a process is followed.
func (f *Follower) Follows(pid int32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	return f.processes[pid] != nil
}

// Count returns how many followed processes are alive.
func (f *Follower) Count() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.processes)
}

// Poll waits for as long as timeout, and returns a time up to which Next has
// every event.
func (f *Follower) Poll(timeout time.Duration) (event.Time, error) {
	time.Sleep(timeout)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	if len(f.ready) == 0 {
		f.ready = f.queue
	} else {
		f.ready = append(f.ready, f.queue...)
	}
	f.queue = nil
	if f.unread > maxUnread {
		f.restate()
	}
	f.unread = 0
	return f.floor, nil
}

// Next overwrites e with the next event, unless there is none up to the time given.
func (f *Follower) Next(e *event.Event, upTo event.Time) bool {
	if len(f.ready) == 0 || f.ready[0].Time > upTo {
		return false
	}
	*e, f.ready = f.ready[0], f.ready[1:]
	return true
}

// maxUnread bounds the events that wait for a reader that is blocked.
const maxUnread = 1 << 17

func (f *Follower) emit(e event.Event) {
	if !f.bulk {
		if f.unread++; f.unread > maxUnread {
			return
		}
	}
	f.floor = max(f.floor, e.Time)
	e.Time = f.floor
	f.queue = append(f.queue, e)
}

// inBulk exempts events from maxUnread until its result is called. It is for a
// statement of all that is known, which may be larger.
func (f *Follower) inBulk() (end func()) {
	f.bulk = true
	return func() { f.bulk = false }
}

func (f *Follower) note(text string) { f.emit(event.Event{Kind: event.Note, Text: text}) }

func (f *Follower) change(c Change) {
	if f.changes = append(f.changes, c); len(f.changes) == 1 && !f.closing {
		f.wakeUp()
	}
}

func (f *Follower) now() event.Time { return event.Time(clock.Now() - f.options.Epoch) }
