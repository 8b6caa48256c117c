package stream

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// A child tells of its fork when it first runs. By then its parent may have
// unloaded objects or ended, so this many of each are remembered.
const maxUnloaded, maxBuried = 256, 1024

// maxQueued bounds the changes that wait for a reader that is blocked.
const maxQueued = 1 << 18

// Processes knows the traced processes and what they have loaded. It is safe for concurrent use.
type Processes struct {
	memory  *memory
	clock   *clock
	stopped atomic.Bool

	mu     sync.Mutex
	lives  map[uint32]*Life // by serial
	latest map[int32]*Life  // by process
	over   []*Life          // that have yet to be buried
	buried []*Life
	queue  []change // that the reader has yet to take
	noted  map[string]bool
	missed bool
	onExit func(pid int32)
	end    *reading // the moment of Stop
}

// Life is a process from its fork or exec to its next exec or its end.
type Life struct {
	PID int32
	// Region is where it has the runtime, and Root the handle of its root folder.
	Region addr.Runtime
	Root   string

	serial           uint32
	pidfd            int // negative if there is none
	memory           *os.File
	loads            []load
	replaced, exited bool
	started          bool // the runtime is known to be in it
	program          string
}

// Object is an executable mapping of a file.
type Object struct {
	proc.Object
	// Base is the lowest address of the file's segments.
	Base addr.Runtime
	// First says that it is the file's first such mapping.
	First          bool
	Size, Modified uint64 // of the file: in bytes, and in seconds since 1970
	// Jumps, unless nil, returns the changes that its probes have made to its code.
	Jumps func() []Jump
}

// Jump is one change to a process's code.
type Jump struct {
	At       addr.Runtime
	Old, New []byte
}

// load says between which versions of a life it had an object.
type load struct {
	*Object
	from, to uint32 // to is 0 while it is loaded
}

func (l *Life) over() bool { return l.replaced || l.exited }

func newProcesses(m *memory, c *clock) *Processes {
	return &Processes{memory: m, clock: c, lives: map[uint32]*Life{}, latest: map[int32]*Life{}}
}

// Stop ends the recording. What has been written so far can still be read.
func (ps *Processes) Stop() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.finish()
}

// OnExit has a function called for each process that is found to have ended.
func (ps *Processes) OnExit(f func(pid int32)) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.onExit = f
}

// Stopped reports whether the recording has ended, by Stop or by damage.
func (ps *Processes) Stopped() bool { return ps.stopped.Load() }

func (ps *Processes) finish() {
	if ps.end == nil {
		ps.end = new(ps.clock.read())
		ps.stopped.Store(true)
		for _, word := range []*uint32{&ps.memory.Control.Bell, &ps.memory.Control.Filled, &ps.memory.Control.Freed} {
			atomic.AddUint32(word, 1)
			Wake(word)
		}
	}
}

// Close releases the descriptors of the processes.
func (ps *Processes) Close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, l := range ps.lives {
		l.close()
	}
}

func (l *Life) close() {
	if l.pidfd >= 0 {
		unix.Close(l.pidfd)
		l.pidfd = -1
	}
	l.memory.Close()
}

// Running counts the processes that have not ended.
func (ps *Processes) Running() int {
	ps.mu.Lock()
	ps.receive()
	ps.findExits()
	ps.mu.Unlock()
	return len(ps.PIDs())
}

// PIDs returns the processes that are not known to have ended.
func (ps *Processes) PIDs() (pids []int32) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, l := range ps.latest {
		if !l.exited {
			pids = append(pids, l.PID)
		}
	}
	return pids
}

// Find returns a life that is not over, or nil. It first takes in all notices.
func (ps *Processes) Find(serial uint32) *Life {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.receive(); ps.lives[serial] == nil || ps.lives[serial].over() {
		return nil
	}
	return ps.lives[serial]
}

// Memory returns the memory of a life. One that is kept open stays usable when
// the process has made itself undumpable.
func (ps *Processes) Memory(l *Life, tid int32) (_ *os.File, err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if l.memory == nil && !l.over() {
		l.memory, err = proc.ThreadMemory(l.PID, tid)
	}
	return l.memory, err
}

// Exec begins a life, which takes over the memory. It returns the life's serial.
func (ps *Processes) Exec(pid int32, comm, program, root string, memory *os.File) (*Life, uint32) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.receive()
	l := ps.begin(atomic.AddUint32(&ps.memory.Control.Serial, 1), pid)
	l.Root, l.memory, l.program, l.started = root, memory, program, memory == nil
	ps.add(change{kind: event.Exec, ticks: ps.clock.ticks(), pid: pid, tid: pid, comm: comm})
	return l, l.serial
}

// Started says that the runtime has come up in a life.
func (ps *Processes) Started(l *Life, region addr.Runtime) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	l.Region, l.started = region, true
}

// Loaded adds an object, which the sender of a message has mapped.
func (ps *Processes) Loaded(l *Life, o *Object, m *layout.Message) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	l.loads = append(l.loads, load{Object: o, from: m.Version + 1})
	ps.add(changeOf(m, event.Map, l, ps.clock.ticks(), o))
}

// Objects returns what a life has loaded, in that order.
func (ps *Processes) Objects(l *Life) (objects []*Object) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, load := range l.loads {
		if load.to == 0 {
			objects = append(objects, load.Object)
		}
	}
	return objects
}

// Note puts a sentence into the trace, once.
func (ps *Processes) Note(text string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.note(text, ps.clock.ticks())
}

// Untraced says why some code runs without its probes, which counts as a loss.
func (ps *Processes) Untraced(why string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.untraced(why, ps.clock.ticks())
}

// Missed reports whether some code has run without its probes.
func (ps *Processes) Missed() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.missed || slices.ContainsFunc(ps.over, func(l *Life) bool { return !l.started })
}

func (ps *Processes) untraced(why string, ticks uint64) {
	ps.missed = true
	ps.note(why, ticks)
	ps.add(change{kind: event.Lost, ticks: ticks, number: 1})
}

func (ps *Processes) note(text string, ticks uint64) {
	const maxNotes = 32
	if len(ps.noted) < maxNotes && grow.Add(&ps.noted, text) {
		ps.add(change{kind: event.Note, ticks: ticks, text: text})
	}
}

// add ends the recording rather than leave a hole in the history, which would give wrong names.
func (ps *Processes) add(c change) {
	if ps.end != nil {
		c.ticks = min(c.ticks, ps.end.ticks)
	}
	if ps.queue = append(ps.queue, c); len(ps.queue) == maxQueued {
		ps.queue = append(ps.queue, change{kind: event.Lost, ticks: c.ticks},
			change{kind: event.Note, ticks: c.ticks, text: "the output fell too far behind the processes, so the events end here"})
		ps.finish()
	}
}

func changeOf(m *layout.Message, kind event.Kind, l *Life, ticks uint64, objects ...*Object) change {
	return change{kind: kind, ticks: ticks, pid: l.PID, tid: int32(m.TID), comm: unix.ByteSliceToString(m.Name[:]), objects: objects}
}

func (ps *Processes) begin(serial uint32, pid int32) *Life {
	l := &Life{PID: pid, serial: serial, pidfd: -1, started: true}
	if other := ps.latest[pid]; other != nil {
		l.pidfd, other.pidfd = other.pidfd, -1
		if !other.over() {
			ps.over = append(ps.over, other)
		}
		other.replaced = true
	}
	if l.pidfd < 0 {
		l.pidfd, _ = unix.PidfdOpen(int(pid), 0) // Without one, gone sends a null signal.
	}
	ps.lives[serial], ps.latest[pid] = l, l
	return l
}

// lifeOf returns the life of a stream. It is unknown only if the notice of its fork was lost.
func (ps *Processes) lifeOf(serial uint32, pid int32) *Life {
	if ps.lives[serial] == nil {
		ps.receive()
	}
	if ps.lives[serial] == nil && ps.latest[pid] != nil {
		return ps.latest[pid]
	}
	if ps.lives[serial] == nil {
		return ps.begin(serial, pid)
	}
	return ps.lives[serial]
}

// receive acts on the notices that have been posted.
func (ps *Processes) receive() {
	var notices []layout.Message
	for index := range setBits(ps.memory.Control.MessageTaken[:], nil) {
		if m := &ps.memory.Message[index]; atomic.LoadUint32(&m.State) == layout.StateNotice {
			notices = append(notices, *m)
			ps.Free(index)
		}
	}
	slices.SortStableFunc(notices, func(a, b layout.Message) int { return cmp.Compare(a.Time, b.Time) })
	for i := range notices {
		if m := &notices[i]; int32(m.PID) > 0 {
			ps.act(m, min(m.Time, ps.clock.ticks()))
		}
	}
}

// Free frees a message whose sender will not.
func (ps *Processes) Free(message uint32) {
	atomic.StoreUint32(&ps.memory.Message[message].State, 0)
	clearBit(ps.memory.Control.MessageTaken[:], message)
}

// Requests yields the numbers of the messages that are in use.
func (ps *Processes) Requests(yield func(uint32) bool) {
	setBits(ps.memory.Control.MessageTaken[:], nil)(yield)
}

func (ps *Processes) act(m *layout.Message, ticks uint64) {
	l := ps.lives[m.Life]
	switch {
	case m.Kind == layout.NoticeForked && l == nil:
		ps.fork(m, ticks)
	case l == nil:
	case m.Kind == layout.NoticeUnloaded:
		ps.unload(l, m, ticks)
	case m.Kind == layout.NoticeCode:
		o := new(Object)
		o.Start, o.End, o.Perms = addr.Runtime(m.Args[0]), addr.Runtime(m.Args[0]+m.Args[1]), event.Perms(m.Args[2]&7)
		ps.add(changeOf(m, event.Map, l, ticks, o))
	case m.Kind == layout.NoticeLeaving:
		ps.add(changeOf(m, 0, l, ticks))
	case m.Kind == layout.NoticeLimit && m.Args[0] == layout.LimitClock:
		ps.note(fmt.Sprintf("%s has turned off the CPU's counter, so its hits count as lost; use --engine kernel", l.program), ticks)
	case m.Kind == layout.NoticeLimit:
		ps.note(fmt.Sprintf("%s has a seccomp filter that forbids sonde's system calls, so values or events may be missing; use --engine kernel", l.program), ticks)
	}
}

func (ps *Processes) fork(m *layout.Message, ticks uint64) {
	if other := ps.latest[int32(m.PID)]; other != nil { // Its ID is in use again.
		other.close()
	}
	l := ps.begin(m.Life, int32(m.PID))
	c := changeOf(m, event.Fork, l, ticks)
	if parent := ps.lives[uint32(m.Args[0])]; parent != nil {
		l.Region, l.Root, l.program, c.number = parent.Region, parent.Root, parent.program, uint64(parent.PID)
		for _, had := range parent.loads {
			if had.from <= m.Version && (had.to == 0 || had.to > m.Version) {
				l.loads, c.objects = append(l.loads, load{Object: had.Object}), append(c.objects, had.Object)
			}
		}
	}
	ps.add(c)
}

func (ps *Processes) unload(l *Life, m *layout.Message, ticks uint64) {
	unloaded := 0
	for i := range l.loads {
		had := &l.loads[i]
		if had.to == 0 && had.Base == addr.Runtime(m.Args[0]) {
			had.to = m.Version + 1
			ps.add(changeOf(m, event.Unmap, l, ticks, had.Object))
		}
		if had.to != 0 {
			unloaded++
		}
	}
	l.loads = slices.DeleteFunc(l.loads, func(had load) bool {
		if had.to != 0 {
			unloaded--
		}
		return had.to != 0 && unloaded >= maxUnloaded
	})
}

// findExits marks the processes that have ended.
func (ps *Processes) findExits() {
	lives, fds := make([]*Life, 0, len(ps.latest)), make([]unix.PollFd, 0, len(ps.latest))
	for _, l := range ps.latest {
		lives, fds = append(lives, l), append(fds, unix.PollFd{Fd: int32(l.pidfd), Events: unix.POLLIN})
	}
	_, _ = unix.Poll(fds, 0) // After a failure, the next round finds them.
	for i, l := range lives {
		if !l.exited && (fds[i].Revents != 0 || l.pidfd < 0 && unix.Kill(int(l.PID), 0) == unix.ESRCH) {
			if l.exited, ps.over = true, append(ps.over, l); ps.onExit != nil {
				ps.onExit(l.PID)
			}
		}
	}
}

// bury ends the lives that are over, once all their streams have been found.
func (ps *Processes) bury(ticks uint64) {
	for _, l := range ps.over {
		if l.close(); !l.started {
			ps.untraced(l.program+" was killed at its start, or had no room for sonde's 190 MB of addresses and ran untraced; see ulimit -v", ticks)
		}
		if ps.latest[l.PID] == l {
			delete(ps.latest, l.PID)
			ps.add(change{kind: event.Exit, ticks: ticks, pid: l.PID, tid: l.PID})
		}
		for index := range ps.Requests {
			if m := &ps.memory.Message[index]; atomic.LoadUint32(&m.State) == layout.StateAnswered && m.Life == l.serial && m.Kind != layout.RequestExec {
				ps.Free(index)
			}
		}
	}
	ps.buried, ps.over = append(ps.buried, ps.over...), ps.over[:0]
	for ; len(ps.buried) > maxBuried; ps.buried = ps.buried[1:] {
		delete(ps.lives, ps.buried[0].serial)
	}
}
