package perfdata

import (
	"cmp"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// tasks follows threads, to know their names and when a process has none left.
type tasks struct {
	// comms outlive their threads, which are still sampled while they exit.
	comms   map[int32]string
	threads map[int32]map[int32]bool // by process

	lastTID  int32
	lastComm string
}

func (t *tasks) comm(tid int32) string {
	if tid != t.lastTID || t.lastComm == "" {
		t.lastTID, t.lastComm = tid, t.comms[tid]
	}
	return t.lastComm
}

func (t *tasks) add(pid, tid int32, comm string) {
	threads := grow.Entry(&t.threads, pid, func() map[int32]bool { return map[int32]bool{} })
	threads[tid], t.comms[tid], t.lastComm = true, comm, ""
}

// remove reports whether the process is gone. Its first thread need not be its last.
func (t *tasks) remove(pid, tid int32) bool {
	if !t.threads[pid][tid] {
		return false
	}
	if delete(t.threads[pid], tid); len(t.threads[pid]) > 0 {
		return false
	}
	delete(t.threads, pid)
	return true
}

// readSideband queues the events for a kernel record that is not a sample.
func (r *Reader) readSideband(in *entry) {
	rec, err := in.attr.Decode(in.record)
	if err != nil {
		r.noteDamage(err)
		return
	}
	e := event.Event{Time: event.Time(in.time), PID: rec.PID, TID: rec.TID}
	switch rec.Type {
	case RecordMmap, RecordMmap2:
		r.readMapping(e, &rec)
		return
	case RecordComm:
		if rec.Exec {
			e.Kind, e.Comm = event.Exec, rec.Comm
			delete(r.tasks.threads, rec.PID)
		}
		r.tasks.add(rec.PID, rec.TID, rec.Comm)
	case RecordFork:
		if rec.PID != rec.ParentPID && rec.PID == rec.TID && rec.Misc&miscForkFound == 0 {
			e.Kind, e.Parent = event.Fork, rec.ParentPID
			delete(r.tasks.threads, rec.PID)
		}
		r.tasks.add(rec.PID, rec.TID, r.tasks.comms[rec.ParentTID])
		delete(r.readings, rec.TID) // The thread ID may have been used before.
	case RecordExit:
		if r.tasks.remove(rec.PID, rec.TID) {
			e.Kind = event.Exit
		}
	case RecordLost, RecordLostSamples:
		if count, ok := r.countLoss(&rec); ok {
			e = event.Event{Kind: event.Lost, Time: e.Time, Count: count}
		}
	case recordKsymbol:
		r.readKernelSymbol(in.record)
	case recordDeferred:
		r.dropDeferred(in.record)
	}
	if e.Kind != 0 {
		r.backlog.Add(e)
	}
}

// countLoss returns what a record adds to the losses. perf ends a file with a
// total for each event, without a time, which repeats what the kernel reported.
func (r *Reader) countLoss(rec *Record) (count uint64, ok bool) {
	switch {
	case rec.Type == RecordLost:
		r.reportedLost += rec.Lost
	case rec.Misc&miscFiltered != 0:
		return 0, false
	case rec.Time == 0:
		repeated := min(rec.Lost, r.reportedLost)
		r.reportedLost -= repeated
		return rec.Lost - repeated, rec.Lost > repeated
	}
	return rec.Lost, true
}

func (r *Reader) readMapping(e event.Event, rec *Record) {
	m, mode := rec.Mapping, rec.Misc&miscMode
	if mode > modeUser { // The mapping is a virtual machine's.
		return
	}
	object := m.Path
	if mode == modeKernel {
		// The kernel's path ends with a symbol, whose address is in the offset.
		// Old versions of perf let the mapping start far below that.
		if strings.HasPrefix(object, interop.KernelObject) {
			if object = interop.KernelObject; addr.Runtime(m.Offset) < m.End {
				m.Start = max(m.Start, addr.Runtime(m.Offset))
			}
		}
		e.PID, e.TID = event.KernelPID, 0
		r.addKernelRange(kernelRange{
			start: m.Start, end: m.End, object: object, buildID: m.BuildID,
			anchor: strings.TrimPrefix(m.Path, object), anchorAt: addr.Runtime(m.Offset),
		})
	}
	m.BuildID = cmp.Or(m.BuildID, r.buildIDs[object])
	if e.Kind, e.Mapping = event.Map, m; e.Time == 0 {
		e.Flags = event.Snapshot
	}
	r.backlog.Add(e)
	if rec.Misc&miscCutSnapshot != 0 {
		r.backlog.Note("perf ran out of time while listing the mappings of process %d, so that snapshot is cut and some addresses "+
			"have no names; record with a larger --proc-map-timeout", rec.PID)
	}
}
