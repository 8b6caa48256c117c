package procwatch

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/perfdata"
)

// process is what is known of a live process.
type process struct {
	pid     int32
	comm    string
	root    string
	threads map[int32]bool
	// mappings may still hold ones that newer ones overlap.
	mappings map[addr.Runtime]*event.Mapping
	// latest is the last record applied, to tell the copy from a thread that is
	// watched twice.
	latest perfdata.Record
	blind  bool // it gives no records
	listed bool // its threads come from a snapshot
	shrank bool // one of those has ended since the last check
	unborn bool // it is still a copy of sonde
}

func (f *Follower) add(pid int32) *process {
	p := &process{pid: pid, threads: map[int32]bool{pid: true}, mappings: map[addr.Runtime]*event.Mapping{}}
	f.processes[pid] = p
	return p
}

// drain applies the records up to now. Those that are later wait, since an
// earlier one may have reached another ring after that was read.
func (f *Follower) drain() {
	now, wall := f.now(), time.Now()
	f.readRings()
	slices.SortStableFunc(f.records, func(a, b perfdata.Record) int { return cmp.Compare(a.Time, b.Time) })
	for len(f.records) > 0 {
		r := f.records[0]
		at := event.Time(int64(r.Time) - f.options.Epoch)
		if at > now {
			break
		}
		f.records = f.records[1:]
		f.apply(&r, at, wall.Add(time.Duration(at-now)))
	}
	f.floor = max(f.floor, now)
}

func (f *Follower) readRings() {
	if f.rings != nil {
		var full bool
		f.records, full = f.rings.read(f.records)
		f.lost = f.lost || full
	}
}

func (f *Follower) apply(r *perfdata.Record, at event.Time, wall time.Time) {
	p := f.processes[r.PID]
	switch {
	case r.Type == perfdata.RecordLost:
		f.lost = true
	case r.Type == perfdata.RecordFork && r.PID == r.TID:
		f.forked(r, at)
	case p == nil || p.repeats(r):
	case r.Type == perfdata.RecordFork:
		p.threads[r.TID] = true
	case r.Type == perfdata.RecordExit:
		f.threadExited(p, r.TID, at)
	case r.Type == perfdata.RecordComm && r.Exec:
		f.change(Change{Kind: event.Exec, PID: p.pid, ByMain: p.threads[p.pid]})
		p.comm, p.threads = r.Comm, map[int32]bool{p.pid: true}
		clear(p.mappings)
		f.emit(event.Event{Kind: event.Exec, Time: at, PID: p.pid, TID: p.pid, Comm: p.comm})
	case r.Mapping != nil && !isArtifact(r.Mapping):
		f.options.Files.Identify(p.pid, r.Mapping, wall, p.root)
		f.mapped(p, event.Event{Time: at, TID: r.TID, Mapping: r.Mapping})
	}
}

// repeats reports whether r is a copy of the process's previous record.
func (p *process) repeats(r *perfdata.Record) bool {
	const within = 100_000 // nanoseconds
	before := p.latest
	p.latest = *r
	return before.Type == r.Type && before.TID == r.TID && r.Time-before.Time < within &&
		before.Exec == r.Exec && (r.Mapping == nil || same(before.Mapping, r.Mapping))
}

func same(a, b *event.Mapping) bool {
	return a != nil && a.Start == b.Start && a.End == b.End && a.Inode == b.Inode && (a.Inode == 0 || a.Offset == b.Offset)
}

// isArtifact reports whether a mapping is there only because of probes.
func isArtifact(m *event.Mapping) bool { return strings.HasPrefix(m.Path, "[uprobes") }

func (f *Follower) mapped(p *process, e event.Event) {
	m := e.Mapping
	p.root, p.mappings[m.Start] = m.Root, m
	e.Kind, e.PID, e.Comm = event.Map, p.pid, p.comm
	f.emit(e)
	if proc.IsObject(m) && !f.justChanged(p.pid, m) {
		f.change(Change{Kind: event.Map, PID: p.pid, Mapping: m})
	}
}

// justChanged reports whether the latest change is of the same process and file.
func (f *Follower) justChanged(pid int32, m *event.Mapping) bool {
	n := len(f.changes) - 1
	return n >= 0 && f.changes[n].PID == pid && f.changes[n].Mapping != nil && f.changes[n].Mapping.Handle == m.Handle
}

func (f *Follower) forked(r *perfdata.Record, at event.Time) {
	parent := f.processes[r.ParentPID]
	switch {
	case r.PID == 0 || f.processes[r.PID] != nil: // It is outside sonde's pid namespace, or a snapshot found it first.
	case parent != nil && f.options.Children:
		f.fork(parent, r.PID, at)
	case f.all:
		f.add(r.PID)
	}
}

func (f *Follower) fork(parent *process, pid int32, at event.Time) *process {
	p := f.add(pid)
	p.comm, p.root, p.mappings, p.blind = parent.comm, parent.root, maps.Clone(parent.mappings), parent.blind
	f.emit(event.Event{Kind: event.Fork, Time: at, PID: pid, TID: pid, Parent: parent.pid, Comm: p.comm})
	f.change(Change{Kind: event.Fork, PID: pid, Parent: parent.pid, Time: at})
	return p
}

func (f *Follower) threadExited(p *process, tid int32, at event.Time) {
	delete(p.threads, tid)
	p.shrank = p.listed
	if len(p.threads) == 0 && !f.survived(p) {
		f.exit(p, at)
	} else if tid == p.pid && len(p.threads) > 0 {
		f.change(Change{Kind: event.Exit, PID: p.pid, MainOnly: true})
	}
}

// survived looks again at a process whose last thread seems to have ended. The
// kernel gives the same record, and then no more, when it takes perf events from
// a process that runs a setuid program.
func (f *Follower) survived(p *process) bool {
	target, err := proc.Open(p.pid)
	if err != nil {
		return false
	}
	defer target.Close()
	if !target.Alive() {
		return false
	}
	f.readRings()
	if slices.ContainsFunc(f.records, func(r perfdata.Record) bool {
		return r.Type == perfdata.RecordFork && r.TID == p.pid
	}) {
		return false // Another process has its ID by now.
	}
	if !f.all {
		f.watchThreads(p, target)
		f.change(Change{Kind: event.Exec, PID: p.pid, ByMain: true, ChangedUser: true})
	}
	_, err = f.snapshot(p, target)
	return !errors.Is(err, proc.ErrGone)
}

func (f *Follower) exit(p *process, at event.Time) {
	delete(f.processes, p.pid)
	f.emit(event.Event{Kind: event.Exit, Time: at, PID: p.pid, TID: p.pid, Comm: p.comm})
	f.change(Change{Kind: event.Exit, PID: p.pid})
}
