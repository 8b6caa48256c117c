package engine

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// evaluator evaluates a site's expressions against its record.
type evaluator struct {
	snapshot lower.Snapshot
	pass     interp.Pass
}

func (v *evaluator) at(r lower.Record, s *source, site *plan.Site) *interp.Pass {
	return v.withBias(r, s, r.PC()-uint64(site.Linked))
}

func (v *evaluator) withBias(r lower.Record, s *source, bias uint64) *interp.Pass {
	v.snapshot.Reset(r, s.layout, bias)
	v.pass.Reset(&v.snapshot)
	return &v.pass
}

// number returns zero for an expression that is nil or unavailable.
func (v *evaluator) number(x *plan.Expr) uint64 {
	if x == nil {
		return 0
	}
	n, _ := v.pass.Eval(x)
	return n
}

// eventBuilder fills in events, reusing its buffers.
type eventBuilder struct {
	stacks     bool
	start, end evaluator
	data       []byte
	thread     event.Thread
	stack      []byte
	lastComm   [16]byte
	lastName   string
	names      cache.Map[[16]byte, string]
}

func (b *eventBuilder) comm(r lower.Record) string {
	comm := r.Comm()
	if comm == b.lastComm {
		return b.lastName
	}
	name, ok := b.names.Get(comm)
	if !ok {
		text, _, _ := bytes.Cut(comm[:], []byte{0})
		name = b.names.Put(comm, string(text), len(text))
	}
	b.lastComm, b.lastName = comm, name
	return name
}

// begin fills in what the record's header and the start evaluator tell.
func (b *eventBuilder) begin(ev *event.Event, kind event.Kind, r lower.Record, start *plan.Start) {
	*ev = event.Event{
		Kind: kind, PID: r.PID(), TID: r.TID(), Comm: b.comm(r), Schema: start.Schema,
		Addr: addr.Runtime(b.start.snapshot.Bias() + uint64(start.Origin)),
	}
}

// values encodes each field from the exit if it is read there, and otherwise
// from the start.
func (b *eventBuilder) values(atStart, atExit []plan.Shape) []byte {
	data := b.data[:0]
	for i := range max(len(atStart), len(atExit)) {
		switch {
		case i < len(atExit) && atExit[i] != nil:
			data = b.end.pass.Append(data, atExit[i])
		case i < len(atStart):
			data = b.start.pass.Append(data, atStart[i])
		default:
			data = b.start.pass.Append(data, nil)
		}
	}
	b.data = data
	return data
}

func (b *eventBuilder) hit(ev *event.Event, r lower.Record, s *source) {
	b.start.at(r, s, &s.Hit.Site)
	b.begin(ev, s.Hit.Kind, r, &s.Hit.Start)
	ev.Goroutine, ev.Data = b.start.number(s.Hit.Task), b.values(s.Hit.Fetches, nil)
	if b.stacks {
		ev.Thread = b.threadAt(&b.start)
	}
}

// entered describes the call that a record begins.
func (b *eventBuilder) entered(r lower.Record, s *source, call *openCall) *openCall {
	c := s.Call
	b.start.at(r, s, &c.Site)
	*call = openCall{
		source: s, record: append(call.record[:0], r...),
		task: taskOf(r, b.start.number(c.Task)), frame: int64(b.start.number(c.Position.Frame)),
		paired: !slices.ContainsFunc(c.Exits, func(e plan.Exit) bool { return e.Filter != nil }),
	}
	if !c.ReturnProbe {
		call.caller = b.start.number(c.Position.Caller)
	}
	return call
}

// exited tells whose call a record ends, and where.
func (b *eventBuilder) exited(r lower.Record, s *source) (taskID, int64) {
	b.end.at(r, s, &s.Exit.Site)
	return taskOf(r, b.end.number(lower.ExitTask(s.Call, s.Exit))), int64(b.end.number(s.Exit.Position.Frame))
}

// ofCall starts an event about a call, with the thread of record r.
func (b *eventBuilder) ofCall(ev *event.Event, kind event.Kind, call *openCall, r lower.Record) {
	c := call.source.Call
	b.start.at(call.record, call.source, &c.Site)
	b.begin(ev, kind, r, &c.Start)
	ev.Goroutine = call.task.goroutine()
	if call.paired {
		ev.Flags = event.Paired
	}
}

func (b *eventBuilder) entry(ev *event.Event, call *openCall) {
	b.ofCall(ev, event.Call, call, call.record)
	ev.Flags |= event.Hidden
	ev.Data = b.values(call.source.Call.Fetches, nil)
}

func (b *eventBuilder) unwound(ev *event.Event, call *openCall, now event.Time) {
	b.ofCall(ev, event.Unwound, call, call.record)
	ev.Time, ev.Duration, ev.Data = now, time.Duration(now-call.time), b.values(call.source.Call.Fetches, nil)
	if !call.timely {
		ev.Flags |= event.AtMost
	}
}

const reasonContested plan.Reason = "several calls had this place on the stack"

// withoutEntry returns the shapes of an exit that cannot be matched with its entry.
func withoutEntry(exit *plan.Exit) []plan.Shape {
	r := plan.Rewriter{Replace: func(x *plan.Expr) *plan.Expr {
		if x.Op == plan.OpAtEntry || x.Op == plan.OpDuration {
			return plan.Unavailable(reasonContested)
		}
		return nil
	}}
	shapes := r.Site(plan.Site{Fetches: exit.Fetches}).Fetches
	for i := range shapes {
		if shapes[i] == nil {
			shapes[i] = plan.Missing{Reason: reasonContested}
		}
	}
	return shapes
}

func (b *eventBuilder) exit(ev *event.Event, call *openCall, r lower.Record, s *source, now event.Time) {
	if call.task.goroutine() == 0 && call.record.TID() != r.TID() {
		b.ofCall(ev, event.Return, call, call.record) // A call stays with the thread that began it.
	} else {
		b.ofCall(ev, event.Return, call, r)
	}
	ev.Duration = time.Duration(now - call.time)
	if !call.paired { // Show the very duration that the filter saw.
		ev.Duration = time.Duration(r.Time() - r.Began())
	}
	pass := b.end.withBias(r, s, b.start.snapshot.Bias())
	pass.Entry, pass.Duration = &b.start.pass, uint64(ev.Duration)
	shapes := s.Exit.Fetches
	if call.contested { // It began no later than the last of those calls.
		shapes = withoutEntry(s.Exit)
	}
	if ev.Data = b.values(s.Call.Fetches, shapes); s.Exit.Jump || call.contested {
		ev.Flags |= event.AtLeast
	}
	if b.stacks {
		ev.Thread = b.threadAt(&b.end)
		b.rewind(s, ev.Addr)
	}
}

func (b *eventBuilder) threadAt(v *evaluator) *event.Thread {
	b.thread.Valid, b.thread.Memory = v.snapshot.Registers(&b.thread.Regs), v.snapshot.Stack()
	return &b.thread
}

// rewind turns the thread's state at an exit into that at the function's entry.
// All that an unwinder reads is the same at both, but after a tail call the
// exit lies in another function, and a fast or resumed one has returned already.
func (b *eventBuilder) rewind(s *source, entry addr.Runtime) {
	t, arch := &b.thread, s.layout.Arch
	if s.Exit.Early { // The frame's own rules hold there.
		return
	}
	returned := s.Call.ReturnProbe || s.Exit.Resumed
	if returned && arch == addr.AMD64 {
		b.stack = append(binary.LittleEndian.AppendUint64(b.stack[:0], t.Regs[arch.PC()]), t.Memory...)
		t.Memory = b.stack
		t.Regs[arch.SP()] -= 8
	} else if returned {
		t.Regs[addr.ARM64LR] = t.Regs[arch.PC()]
	}
	t.Regs[arch.PC()] = uint64(entry)
}
