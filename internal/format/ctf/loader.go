package ctf

import (
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// meaning is what one of LTTng's own events says.
type meaning uint8

const (
	plain meaning = iota
	enters
	exits
	startsDump
	endsDump
	namesProcess
	lists
	loads
	opens
	givesBuildID
	givesDebugLink
	unloads
	closes
)

// The names of the events that Writer writes too.
const (
	dumpProvider = "lttng_ust_statedump:"
	libProvider  = "lttng_ust_lib:"
	dlProvider   = "lttng_ust_dl:"
	unloadEvent  = libProvider + "unload"
)

var meanings = map[string]meaning{
	"lttng_ust_cyg_profile:func_entry": enters, "lttng_ust_cyg_profile_fast:func_entry": enters,
	"lttng_ust_cyg_profile:func_exit": exits, "lttng_ust_cyg_profile_fast:func_exit": exits,
	dumpProvider + "start": startsDump, dumpProvider + "end": endsDump, dumpProvider + "procname": namesProcess,
	dumpProvider + "bin_info": lists, libProvider + "load": loads, dlProvider + "dlopen": opens, dlProvider + "dlmopen": opens,
	dumpProvider + "build_id": givesBuildID, libProvider + "build_id": givesBuildID, dlProvider + "build_id": givesBuildID,
	dumpProvider + "debug_link": givesDebugLink, libProvider + "debug_link": givesDebugLink, dlProvider + "debug_link": givesDebugLink,
	unloadEvent: unloads, dlProvider + "dlclose": closes,
}

// object is a loaded executable or library.
type object struct {
	mapping *event.Mapping
	dump    int // the last state dump that listed it, or that it was loaded after
	opened  int // by dlopen and not closed; negative if something else loaded it
}

// announcement is an object whose build ID or debug link is still to come, from the same thread.
type announcement struct {
	mapping                      event.Mapping
	meaning                      meaning
	wantsBuildID, wantsDebugLink bool
}

type process struct {
	comm    string
	objects map[addr.Runtime]*object
	dump    int
	listed  bool // the current dump lists objects
}

// loader turns the state dump and the events about libraries into mappings.
type loader struct {
	backlog   *interop.Backlog
	processes map[int32]*process
	pending   map[thread]*announcement
	// mixed says that there are several processes, and nothing tells them apart.
	mixed bool
}

func (l *loader) comm(pid int32) string {
	if p := l.processes[pid]; p != nil {
		return p.comm
	}
	return ""
}

func (l *loader) process(pid int32) *process {
	return grow.Entry(&l.processes, pid, func() *process { return &process{objects: map[addr.Runtime]*object{}} })
}

// follow queues the changes that an event makes to the mappings. It returns
// false if it has queued the event too, because something must come before it.
func (l *loader) follow(e *event.Event, class *eventClass, t *trace) bool {
	from, direct := thread{e.PID, e.TID}, true
	if len(l.pending) > 0 && l.pending[from] != nil && class.meaning != givesBuildID && class.meaning != givesDebugLink {
		l.flush(from)
		l.backlog.Add(*e)
		direct = false
	}
	if class.meaning > exits && (!l.mixed || e.PID != 0) {
		l.apply(e, class.meaning, t)
	} else if e.Addr != 0 && l.processes == nil && !t.declared[dumpProvider+"bin_info"] {
		l.backlog.Note("the trace does not list the loaded objects, so addresses have no names; " +
			"record with `lttng enable-event -u 'lttng_ust_statedump:*,lttng_ust_lib:*'`")
	}
	return direct
}

func (l *loader) apply(e *event.Event, what meaning, t *trace) {
	values := interop.Values(e)
	p, from, base := l.process(e.PID), thread{e.PID, e.TID}, addr.Runtime(values["baddr"].Num)
	switch what {
	case startsDump:
		if p.dump, p.listed = p.dump+1, false; p.dump > 1 && e.PID == 0 {
			l.mixed = true
			l.backlog.Note("the trace has several processes and does not tell them apart, so later addresses have no names; " +
				"record with `lttng add-context -u -t vpid`")
			l.unmapStale(0, p)
		}
	case endsDump:
		if p.listed { // A process that has run another program dumps its state again.
			l.unmapStale(e.PID, p)
		}
	case namesProcess:
		p.comm = string(values["procname"].Text)
	case lists, loads, opens:
		p.listed = p.listed || what == lists
		grow.Put(&l.pending, from, &announcement{
			event.Mapping{Start: base, End: base + addr.Runtime(values["memsz"].Num), Path: string(values["path"].Text), WholeObject: true, Bias: base},
			what, values["has_build_id"].Num != 0, values["has_debug_link"].Num != 0,
		})
	case givesBuildID, givesDebugLink:
		if a := l.pending[from]; a != nil && a.mapping.Start == base {
			a.complete(what, values)
		}
	case unloads:
		l.unmap(e.PID, p, base)
	case closes: // dlclose need not unmap the object. The unload event says when it does, if that is enabled.
		if o := p.objects[base]; o != nil && o.opened > 0 && !t.declared[unloadEvent] {
			if o.opened--; o.opened == 0 {
				l.unmap(e.PID, p, base)
			}
		}
	}
	if a := l.pending[from]; a != nil && !a.wantsBuildID && !a.wantsDebugLink {
		l.flush(from)
	}
}

func (a *announcement) complete(what meaning, values map[string]value.Value) {
	if what == givesDebugLink {
		a.mapping.DebugLink, a.mapping.DebugCRC, a.wantsDebugLink = string(values["filename"].Text), uint32(values["crc"].Num), false
		return
	}
	var id []byte
	for _, part := range values["build_id"].Parts() {
		id = append(id, byte(part.Num))
	}
	a.mapping.BuildID, a.wantsBuildID = addr.BuildID(id), false
}

// flush maps the object that a thread has announced.
func (l *loader) flush(from thread) {
	a, p := l.pending[from], l.process(from.pid)
	delete(l.pending, from)
	m := &a.mapping
	if m.End <= m.Start { // The vDSO is listed without a size.
		return
	}
	// Each dlopen is reported twice, and perhaps only once with its build ID.
	o := p.objects[m.Start]
	if o == nil || o.mapping.Path != m.Path || m.BuildID != "" && *o.mapping != *m {
		maps.DeleteFunc(p.objects, func(_ addr.Runtime, old *object) bool { return old.mapping.Start < m.End && m.Start < old.mapping.End })
		o = &object{mapping: m, opened: -1}
		p.objects[m.Start] = o
		e := event.Event{Kind: event.Map, PID: from.pid, TID: from.tid, Mapping: m}
		switch a.meaning {
		case lists:
			e.Flags = event.Snapshot
		case opens:
			o.opened = 0
		}
		l.backlog.Add(e)
	}
	if o.dump = p.dump; a.meaning == opens && o.opened >= 0 {
		o.opened++
	}
}

// flushAll is for the end of the trace. It reports whether anything was pending.
func (l *loader) flushAll() bool {
	threads := slices.SortedFunc(maps.Keys(l.pending), func(a, b thread) int { return int(a.tid) - int(b.tid) })
	for _, from := range threads {
		l.flush(from)
	}
	return len(threads) > 0
}

func (l *loader) unmap(pid int32, p *process, base addr.Runtime) {
	if o := p.objects[base]; o != nil {
		delete(p.objects, base)
		l.backlog.Add(event.Event{Kind: event.Unmap, PID: pid, Mapping: o.mapping})
	}
}

func (l *loader) unmapStale(pid int32, p *process) {
	for _, base := range slices.Sorted(maps.Keys(p.objects)) {
		if p.objects[base].dump < p.dump {
			l.unmap(pid, p, base)
		}
	}
}
