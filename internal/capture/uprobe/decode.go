package uprobe

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// view evaluates a site's expressions against its record.
type view struct {
	snapshot bpfgen.Snapshot
	pass     interp.Pass
}

func (v *view) at(r bpfgen.Record, s *source, site *plan.Site) *interp.Pass {
	return v.withBias(r, s, r.PC()-uint64(site.Linked))
}

func (v *view) withBias(r bpfgen.Record, s *source, bias uint64) *interp.Pass {
	v.snapshot.Reset(r, s.program.layout, bias)
	v.pass.Reset(&v.snapshot)
	return &v.pass
}

// number returns zero for an expression that is nil or unavailable.
func (v *view) number(x *plan.Expr) uint64 {
	if x == nil {
		return 0
	}
	n, _ := v.pass.Eval(x)
	return n
}

// decoder fills in events, reusing its buffers.
type decoder struct {
	stacks     bool
	start, end view
	data       []byte
	thread     event.Thread
	stack      []byte
	lastComm   [16]byte
	lastName   string
	names      map[[16]byte]string
}

// maxNames bounds the thread names that are kept for reuse.
const maxNames = 4096

func (d *decoder) comm(r bpfgen.Record) string {
	comm := r.Comm()
	if comm == d.lastComm {
		return d.lastName
	}
	name, ok := d.names[comm]
	if !ok {
		if d.names == nil || len(d.names) == maxNames {
			d.names = map[[16]byte]string{}
		}
		text, _, _ := bytes.Cut(comm[:], []byte{0})
		name = string(text)
		d.names[comm] = name
	}
	d.lastComm, d.lastName = comm, name
	return name
}

// begin fills in what the record's header and the start view tell.
func (d *decoder) begin(ev *event.Event, kind event.Kind, r bpfgen.Record, start *plan.Start) {
	*ev = event.Event{
		Kind: kind, PID: r.PID(), TID: r.TID(), Comm: d.comm(r), Schema: start.Schema,
		Addr: addr.Runtime(d.start.snapshot.Bias() + uint64(start.Origin)),
	}
}

// values encodes each field from the exit if it is read there, and otherwise
// from the start.
func (d *decoder) values(atStart, atExit []plan.Shape) []byte {
	data := d.data[:0]
	for i := range max(len(atStart), len(atExit)) {
		switch {
		case i < len(atExit) && atExit[i] != nil:
			data = d.end.pass.Append(data, atExit[i])
		case i < len(atStart):
			data = d.start.pass.Append(data, atStart[i])
		default:
			data = d.start.pass.Append(data, nil)
		}
	}
	d.data = data
	return data
}

func (d *decoder) hit(ev *event.Event, r bpfgen.Record, s *source) {
	d.start.at(r, s, &s.Hit.Site)
	d.begin(ev, s.Hit.Kind, r, &s.Hit.Start)
	ev.Goroutine, ev.Data = d.start.number(s.Hit.Task), d.values(s.Hit.Fetches, nil)
	if d.stacks {
		ev.Thread = d.threadAt(&d.start)
	}
}

// entered describes the call that a record begins.
func (d *decoder) entered(r bpfgen.Record, s *source, call *openCall) *openCall {
	c := s.Call
	d.start.at(r, s, &c.Site)
	*call = openCall{
		source: s, record: append(call.record[:0], r...),
		task: taskOf(r, d.start.number(c.Task)), frame: int64(d.start.number(c.Position.Frame)),
		paired: !slices.ContainsFunc(c.Exits, func(e plan.Exit) bool { return e.Filter != nil }),
	}
	if !c.ReturnProbe {
		call.caller = d.start.number(c.Position.Caller)
	}
	return call
}

// exited tells whose call a record ends, and where.
func (d *decoder) exited(r bpfgen.Record, s *source) (taskID, int64) {
	d.end.at(r, s, &s.Exit.Site)
	return taskOf(r, d.end.number(bpfgen.ExitTask(s.Call, s.Exit))), int64(d.end.number(s.Exit.Position.Frame))
}

// ofCall starts an event about a call, with the thread of record r.
func (d *decoder) ofCall(ev *event.Event, kind event.Kind, call *openCall, r bpfgen.Record) {
	c := call.source.Call
	d.start.at(call.record, call.source, &c.Site)
	d.begin(ev, kind, r, &c.Start)
	ev.Goroutine = call.task.goroutine()
	if call.paired {
		ev.Flags = event.Paired
	}
}

func (d *decoder) entry(ev *event.Event, call *openCall) {
	d.ofCall(ev, event.Call, call, call.record)
	ev.Flags |= event.Hidden
	ev.Data = d.values(call.source.Call.Fetches, nil)
}

func (d *decoder) unwound(ev *event.Event, call *openCall, now event.Time) {
	d.ofCall(ev, event.Unwound, call, call.record)
	ev.Time, ev.Duration, ev.Data = now, time.Duration(now-call.time), d.values(call.source.Call.Fetches, nil)
}

func (d *decoder) exit(ev *event.Event, call *openCall, r bpfgen.Record, s *source, now event.Time) {
	if call.task.goroutine() == 0 && call.record.TID() != r.TID() {
		d.ofCall(ev, event.Return, call, call.record) // A call stays with the thread that began it.
	} else {
		d.ofCall(ev, event.Return, call, r)
	}
	ev.Duration = time.Duration(now - call.time)
	if !call.paired { // Show the very duration that the filter saw.
		ev.Duration = time.Duration(r.Time() - r.Began())
	}
	pass := d.end.withBias(r, s, d.start.snapshot.Bias())
	pass.Entry, pass.Duration = &d.start.pass, uint64(ev.Duration)
	ev.Data = d.values(s.Call.Fetches, s.Exit.Fetches)
	if d.stacks {
		ev.Thread = d.threadAt(&d.end)
		d.rewind(s, ev.Addr)
	}
}

func (d *decoder) threadAt(v *view) *event.Thread {
	d.thread.Valid, d.thread.Memory = v.snapshot.Registers(&d.thread.Regs), v.snapshot.Stack()
	return &d.thread
}

// rewind turns the thread's state at an exit into that at the function's entry.
// All that an unwinder reads is the same at both, but after a tail call the
// exit lies in another function, and a fast one has returned already.
func (d *decoder) rewind(s *source, entry addr.Runtime) {
	t, arch := &d.thread, addr.Host()
	if s.Exit.Early { // The frame's own rules hold there.
		return
	}
	if link, pushed := s.program.layout.ReturnRegister(); s.Call.ReturnProbe && pushed {
		d.stack = append(binary.LittleEndian.AppendUint64(d.stack[:0], t.Regs[arch.PC()]), t.Memory...)
		t.Memory = d.stack
		t.Regs[arch.SP()] -= 8
	} else if s.Call.ReturnProbe {
		t.Regs[link] = t.Regs[arch.PC()]
	}
	t.Regs[arch.PC()] = uint64(entry)
}
