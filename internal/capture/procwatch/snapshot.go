package procwatch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

const (
	// snapshotLimit is the time after which one process's snapshot is cut.
	snapshotLimit = 2 * time.Second
	checkInterval = 100 * time.Millisecond
)

// snapshot learns a process's threads, and the mappings that are not yet known.
func (f *Follower) snapshot(p *process, target *proc.Process) ([]event.Mapping, error) {
	tids, err := target.Threads()
	if err != nil {
		return nil, err
	}
	p.comm, p.threads = target.Comm(), map[int32]bool{}
	for _, tid := range tids {
		p.threads[tid] = true
	}
	p.listed = true
	if target.MainThreadExited() {
		delete(p.threads, p.pid)
	}
	found, _, err := f.compare(p, target)
	return found, err
}

// compare reports the mappings that are new. It returns all that it found, and
// those that are gone.
func (f *Follower) compare(p *process, target *proc.Process) (found []event.Mapping, gone []*event.Mapping, err error) {
	found, cut, err := target.Snapshot(f.options.Files, proc.Options{Limit: snapshotLimit})
	if err != nil {
		return nil, nil, err
	}
	if cut {
		f.note(fmt.Sprintf("the snapshot of %s was cut after %v and %d mappings; addresses above them have no names",
			target, snapshotLimit, len(found)))
	}
	first := len(p.mappings) == 0
	absent := maps.Clone(p.mappings)
	if first {
		p.mappings = make(map[addr.Runtime]*event.Mapping, len(found))
		f.queue = slices.Grow(f.queue, len(found))
	}
	for i := range found {
		m := &found[i]
		delete(absent, m.Start)
		if !isArtifact(m) && (first || !same(p.mappings[m.Start], m) && m.Path != "[vsyscall]") {
			if !first { // One mapping must not keep the whole snapshot alive.
				m = new(*m)
			}
			f.mapped(p, event.Event{Flags: event.Snapshot, Mapping: m})
		}
	}
	if cut || len(found) == 0 {
		return found, nil, nil
	}
	return found, slices.SortedFunc(maps.Values(absent), byStart), nil
}

func byStart(a, b *event.Mapping) int { return cmp.Compare(a.Start, b.Start) }

func (f *Follower) refresh(p *process) {
	target, err := proc.Open(p.pid)
	var gone []*event.Mapping
	if err == nil {
		defer target.Close()
		_, gone, err = f.compare(p, target)
	}
	if errors.Is(err, proc.ErrGone) && p.blind {
		f.exit(p, f.now())
	}
	if len(gone) == 0 {
		return
	}
	// An Unmap is dated now, which is safe only for a range that has not been
	// mapped again since the snapshot.
	f.drain()
	gone = slices.DeleteFunc(gone, func(m *event.Mapping) bool { return p.mappings[m.Start] != m || f.processes[p.pid] != p })
	for _, m := range gone {
		delete(p.mappings, m.Start)
	}
	live := slices.SortedFunc(maps.Values(p.mappings), byStart)
	for _, m := range gone {
		i, _ := slices.BinarySearchFunc(live, m, byStart)
		if (i == 0 || live[i-1].End <= m.Start) && (i == len(live) || m.End <= live[i].Start) {
			f.emit(event.Event{Kind: event.Unmap, PID: p.pid, Comm: p.comm, Mapping: m})
		}
	}
}

// adopt follows a process whose fork was not reported, if it should be followed.
func (f *Follower) adopt(pid int32) bool {
	target, err := proc.Open(pid)
	if err != nil {
		return false
	}
	defer target.Close()
	status, err := target.Status()
	if err != nil || !target.Alive() {
		return false
	}
	var p *process
	if parent := f.processes[status.Parent]; f.all {
		p = f.add(pid)
	} else if parent != nil && f.options.Children && !f.older[pid] {
		p = f.fork(parent, pid, 0)
	} else {
		return false
	}
	_, _ = f.snapshot(p, target) // With -a, a process that cannot be read is passed over.
	return true
}

// discover adopts every process that should be followed and is not.
func (f *Follower) discover() {
	pids, _ := proc.List()
	for again := true; again; {
		again = false
		for _, pid := range pids {
			if f.processes[pid] == nil && int(pid) != os.Getpid() && f.adopt(pid) {
				again = !f.all // It may be the parent of one that was passed over.
			}
		}
	}
}

// check makes up for missing records.
func (f *Follower) check() {
	if time.Now().Before(f.nextCheck) {
		return
	}
	lost := f.lost
	f.lost = false
	if lost {
		f.note("mapping records were lost, so the mappings were read again; addresses from just before may have wrong names or none")
	}
	started := time.Now()
	for _, pid := range slices.Sorted(maps.Keys(f.processes)) {
		switch p := f.processes[pid]; {
		case p == nil || p.unborn:
		case lost:
			f.repair(p)
		case p.blind:
			f.refresh(p)
		case p.shrank:
			f.checkAlive(p)
		}
	}
	if lost {
		f.discover()
	}
	f.nextCheck = time.Now().Add(max(checkInterval, 4*time.Since(started)))
}

// checkAlive covers for a thread that was listed in a snapshot after its exit
// had been reported, and so never leaves the list.
func (f *Follower) checkAlive(p *process) {
	p.shrank = false
	target, err := proc.Open(p.pid)
	if err == nil {
		defer target.Close()
	}
	if errors.Is(err, proc.ErrGone) || err == nil && !target.Alive() {
		if f.drain(); f.processes[p.pid] == p {
			f.exit(p, 0)
		}
	}
}

func (f *Follower) repair(p *process) {
	target, err := proc.Open(p.pid)
	if err == nil {
		defer target.Close()
		_, err = f.snapshot(p, target)
	}
	if errors.Is(err, proc.ErrGone) {
		f.exit(p, 0)
	} else {
		f.refresh(p)
	}
}

// restate tells a reader for whom events were dropped all that is known.
func (f *Follower) restate() {
	defer f.inBulk()()
	f.note("the output fell behind and mapping events were dropped; addresses from that time may have wrong names or none")
	for _, pid := range slices.Sorted(maps.Keys(f.processes)) {
		p := f.processes[pid]
		f.emit(event.Event{Kind: event.Unmap, Flags: event.Snapshot, PID: pid, Mapping: &event.Mapping{End: 1<<64 - 1}})
		for _, m := range slices.SortedFunc(maps.Values(p.mappings), byStart) {
			f.emit(event.Event{Kind: event.Map, Flags: event.Snapshot, PID: pid, Comm: p.comm, Mapping: m})
		}
	}
}
