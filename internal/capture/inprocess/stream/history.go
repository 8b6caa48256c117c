package stream

import (
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

var (
	objectFields = []event.Field{
		{Name: "path", Class: event.String},
		{Name: "base", Class: event.Pointer},
		{Name: "size", Class: event.Unsigned},
		{Name: "mtime", Class: event.Unsigned},
		{Name: "build_id", Class: event.String},
	}
	dlopenSchema  = &event.Schema{Name: "dlopen", Fields: objectFields}
	dlcloseSchema = &event.Schema{Name: "dlclose", Fields: objectFields}
)

// change is something that has happened to a process, or to the recording.
type change struct {
	// kind is Exec, Fork, Map, Unmap, Exit, Note, Lost, or 0 if the process calls exit.
	kind     event.Kind
	ticks    uint64
	pid, tid int32
	comm     string
	number   uint64 // a Fork's parent, or how many are Lost
	text     string
	objects  []*Object // all of a Fork's, or the one that is mapped or unmapped
}

// history turns changes into events.
type history struct {
	loader    bool
	processes map[int32]*process
	out       []event.Event
}

type process struct {
	comm    string
	objects []*Object
	leaving bool // it has called exit
	// stranded are the threads that had calls open when it ended.
	stranded []*thread
}

// next gives an event that is waiting. These are never later than a time that was asked for.
func (h *history) next(e *event.Event) bool {
	if len(h.out) == 0 {
		return false
	}
	*e, h.out = h.out[0], h.out[1:]
	return true
}

func (h *history) apply(c *change, at event.Time) {
	p := h.processes[c.pid]
	if p == nil {
		p = &process{}
	}
	e := event.Event{Kind: c.kind, Time: at, PID: c.pid, TID: c.tid, Comm: c.comm}
	switch c.kind {
	case event.Exec:
		h.processes[c.pid] = &process{comm: c.comm}
		h.out = append(h.out, e)
	case event.Fork:
		h.fork(e, int32(c.number), c.objects)
	case event.Map:
		o := c.objects[0]
		if o.Base != 0 {
			p.objects = append(p.objects, o)
		}
		h.mapping(e, event.Map, o)
		h.report(e, event.Dlopen, dlopenSchema, o)
	case event.Unmap:
		o := c.objects[0]
		p.objects = slices.DeleteFunc(p.objects, func(other *Object) bool { return other == o })
		h.report(e, event.Dlclose, dlcloseSchema, o)
		h.mapping(e, event.Unmap, o)
	case event.Note:
		h.out = append(h.out, event.Event{Kind: event.Note, Time: at, Text: c.text})
	case event.Lost:
		h.out = append(h.out, event.Event{Kind: event.Lost, Flags: event.Paired, Time: at, Count: c.number})
	case event.Exit:
		for _, t := range p.stranded {
			if !p.leaving {
				h.out = append(h.out, t.lastStand(at))
			}
		}
		delete(h.processes, c.pid)
		e.Comm = p.comm
		h.out = append(h.out, e)
	default:
		p.leaving = true
	}
}

func (h *history) mapping(e event.Event, kind event.Kind, o *Object) {
	e.Kind, e.Mapping = kind, &o.Mapping
	h.out = append(h.out, e)
}

func (h *history) report(e event.Event, kind event.Kind, schema *event.Schema, o *Object) {
	if h.loader && o.First {
		e.Kind, e.Schema, e.Data = kind, schema, o.values()
		h.out = append(h.out, e)
	}
}

// fork starts a process. By the time that a child runs, its parent may have other objects.
func (h *history) fork(e event.Event, parent int32, objects []*Object) {
	h.processes[e.PID] = &process{comm: e.Comm, objects: objects}
	var given []*Object
	if p := h.processes[parent]; p != nil && parent != e.PID {
		given = p.objects
	}
	start := e
	start.TID, start.Parent = e.PID, parent
	if h.out = append(h.out, start); slices.Equal(given, objects) {
		return
	}
	for _, o := range given {
		if !slices.Contains(objects, o) {
			h.mapping(e, event.Unmap, o)
		}
	}
	for _, o := range objects {
		if !slices.Contains(given, o) {
			h.mapping(e, event.Map, o)
		}
	}
}

func (o *Object) values() []byte {
	data := value.AppendNumber(value.AppendString(nil, o.Path, false), value.Hex, uint64(o.Base))
	if o.Inode != 0 {
		data = value.AppendNumber(value.AppendNumber(data, value.Uint, o.Size), value.Uint, o.Modified)
	} else {
		data = value.AppendMissing(value.AppendMissing(data, "no file"), "no file")
	}
	if o.BuildID == "" {
		return value.AppendMissing(data, "none")
	}
	return value.AppendString(data, o.BuildID.String(), false)
}

// strand takes a thread whose stream has ended.
func (h *history) strand(t *thread, at event.Time) {
	for e := (event.Event{}); t.leaving && len(t.open) > 0; h.out = append(h.out, e) {
		t.leave(&e, event.Unwound, event.AtMost, at)
	}
	if p := h.processes[t.life.PID]; p != nil && len(t.open) > 0 && t.crashed {
		p.stranded = append(p.stranded, t)
	}
}

// lastStand says where a thread was when its process crashed or was killed.
func (t *thread) lastStand(at event.Time) (e event.Event) {
	t.fill(&e, event.Note, 0, at)
	e.Text = fmt.Sprintf("pid %d ended abruptly; %s/%d stood in", t.life.PID, t.comm, t.tid)
	e.Callers = make([]addr.Runtime, 0, len(t.open))
	for _, c := range slices.Backward(t.open) {
		e.Callers = append(e.Callers, c.function)
	}
	return e
}
