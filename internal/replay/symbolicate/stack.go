package symbolicate

import (
	"cmp"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/replay/unwind"
)

type stackKey struct {
	layout addrspace.Layout
	given  *event.Stack
	probe  *event.Schema // of the probe that the innermost frame stands for, if any
	hash   uint64        // of the steps
	kind   event.Kind
	pairs  bool // the steps are open calls
}

type stackEntry struct {
	steps []unwind.Step
	cut   string
	// pid is the one process that the names hold for, or 0 for all with that layout.
	pid   int32
	stack *event.Stack
}

// stackOf joins the three forms that a stack can come in: named frames, then
// raw addresses, then what unwinding finds.
func (r *Reader) stackOf(e *event.Event, isProbe bool) *event.Stack {
	pairs := e.Flags&event.OpenCalls != 0
	if e.Flags &^= event.OpenCalls; r.options.DropStacks {
		return nil
	}
	cut := r.findSteps(e)
	key := stackKey{layout: r.process.Layout, given: e.Stack, kind: e.Kind, pairs: pairs}
	if pairs { // Both ends of a call have one stack.
		key.kind = event.Call
	}
	if isProbe {
		if key.probe = e.Schema; e.Addr != 0 && len(r.steps) > 0 {
			r.steps[0].PC = e.Addr
		}
	}
	for _, s := range r.steps {
		key.hash = (key.hash<<5 | key.hash>>59 ^ uint64(s.PC)) * 0x9e3779b97f4a7c15
	}
	entry, ok := r.stacks.Get(key)
	if !ok || entry.cut != cut || !slices.Equal(entry.steps, r.steps) || cmp.Or(entry.pid, e.PID) != e.PID {
		entry = r.buildStack(&key, cut)
		r.stacks.Put(key, entry, entry.stack.Size())
	}
	return entry.stack
}

// findSteps sets r.steps, and returns why they end early.
func (r *Reader) findSteps(e *event.Event) (cut string) {
	r.steps = r.steps[:0]
	wasKernel := false
	for i, a := range e.Callers {
		// The first address on either side of the kernel's edge follows no call.
		isKernel := (i == 0 || wasKernel) && r.process.Layout.At(a) == nil && r.inKernel(a)
		r.steps = append(r.steps, unwind.Step{PC: a, IsReturn: i > 0 && isKernel == wasKernel})
		wasKernel = isKernel
	}
	if e.Thread != nil {
		r.steps, cut = r.unwinder.Walk(r.steps, r.process.Layout, e.Thread)
	}
	return cut
}

// appendOpenCalls takes the steps as event.OpenCalls describes them. A return
// address gives the caller with its line. Only where that is some other code is
// the next open function added, and with no line.
func (r *Reader) appendOpenCalls(frames []event.Frame) (_ []event.Frame, cut string) {
	caller := 0 // where the frames of the latest return address start
	for pair := range slices.Chunk(r.steps, 2) {
		n := len(frames)
		frames = r.appendFrames(frames, unwind.Step{PC: pair[0].PC}, true)
		own := frames[len(frames)-1]
		if frames = frames[:n]; n > 0 {
			own.Line, own.Column = 0, 0
		}
		if !slices.ContainsFunc(frames[caller:], func(f event.Frame) bool { return f.Function == own.Function && f.Object == own.Object }) {
			frames = append(frames, own)
			caller = len(frames)
		}
		if site := pair[len(pair)-1].PC; site != 0 {
			caller, frames = len(frames), r.appendFrames(frames, unwind.Step{PC: site, IsReturn: true}, true)
		}
	}
	if len(r.steps) == 2*event.MaxOpenCalls {
		cut = "too deep"
	}
	r.steps = r.steps[:0]
	return frames, cut
}

func (r *Reader) buildStack(key *stackKey, cut string) *stackEntry {
	entry := &stackEntry{steps: slices.Clone(r.steps), cut: cut}
	frames, jitLookups := r.frames[:0], r.jitLookups
	if key.given != nil {
		cut = cmp.Or(cut, key.given.Cut)
		for rest := key.given.Frames; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n-1].Inlined {
				n++
			}
			frames, rest = r.appendImproved(frames, rest[:n], key), rest[n:]
		}
	}
	if key.pairs {
		frames, cut = r.appendOpenCalls(frames)
	}
	for _, s := range r.steps {
		first := len(frames) == 0
		if frames = r.appendFrames(frames, s, true); first && key.probe != nil {
			frames = trimToProbe(frames, key.probe, key.kind)
		}
	}
	r.frames = frames
	if r.jitLookups != jitLookups {
		entry.pid = r.process.PID // A JIT map is for one process only.
	}
	if entry.stack = key.given; key.given == nil || cut != key.given.Cut || !slices.Equal(frames, key.given.Frames) {
		entry.stack = &event.Stack{Frames: slices.Clone(frames), Cut: cut}
	}
	return entry
}

// appendFrames appends the frames of one step, of which there is at least one.
func (r *Reader) appendFrames(dst []event.Frame, s unwind.Step, fresh bool) []event.Frame {
	var back addr.Runtime
	if s.IsReturn {
		back = 1
	}
	at := r.locate(r.process, s.PC-back)
	found := r.framesAt(&at, fresh)
	at.addr = s.PC
	frame := at.unnamed()
	if frame.IsReturn = s.IsReturn; len(found) == 0 {
		if fresh {
			r.Explain(at.mapping)
		}
		return append(dst, frame)
	}
	for i := range found {
		f := &found[i]
		frame.Function, frame.Mangled, frame.Inlined = f.Function, f.Mangled, f.Inlined
		frame.File, frame.Line, frame.Column = f.File, f.Line, f.Column
		dst = append(dst, frame)
	}
	return dst
}

// appendImproved appends one physical frame and those inlined into it, with the
// names and lines that they lack if those can be had now.
func (r *Reader) appendImproved(dst, given []event.Frame, key *stackKey) []event.Frame {
	old, start := given[len(given)-1], len(dst)
	if old.File != "" || old.Function != "" && old.BuildID == "" {
		return append(dst, given...)
	}
	dst = r.appendFrames(dst, unwind.Step{PC: old.Address, IsReturn: old.IsReturn}, old.Object == "" && r.format != "sonde")
	found := &dst[len(dst)-1]
	// After a damaged chunk the history may be behind the frames.
	m := r.process.Layout.At(old.Address)
	samePlace := old.Object == "" ||
		old.Object == found.Object && old.BuildID == found.BuildID && (old.Offset == found.Offset || m != nil && m.WholeObject)
	if !samePlace || old.Function != "" && found.File == "" {
		return append(dst[:start], given...)
	}
	if found.Function == "" {
		r.Explain(m)
	}
	found.Function = cmp.Or(old.Function, found.Function)
	if start == 0 && key.probe != nil {
		dst = trimToProbe(dst, key.probe, key.kind)
	}
	return dst
}

// trimToProbe makes the frames at a probe's address start with the probed
// function. Other code may be inlined at that very instruction, an inlined copy
// may have no instruction of its own, and a function may have several names.
func trimToProbe(frames []event.Frame, probe *event.Schema, kind event.Kind) []event.Frame {
	if probe.Function == "" {
		return frames
	}
	i := probedFrame(frames, probe, kind)
	if i < 0 && probe.InlinedIn != "" {
		host := slices.IndexFunc(frames, func(f event.Frame) bool { return f.Function == probe.InlinedIn })
		if host < 0 {
			host = len(frames) - 1
		}
		frames = slices.Insert(slices.Delete(frames, 0, host), 0, frames[0])
		frames[0].Inlined = true
		frames[1].File, frames[1].Line, frames[1].Column = probe.CallFile, probe.CallLine, 0
	} else if i < 0 {
		frames = slices.Delete(frames, 0, len(frames)-1)
	} else {
		frames = slices.Delete(frames, 0, i)
	}
	f := &frames[0]
	if i < 0 {
		f.Function, f.Mangled = probe.Function, ""
	}
	if (i < 0 || kind == event.Line) && (probe.File != "" || f.Inlined) && (f.Line != probe.Line || f.File != probe.File) {
		f.File, f.Line, f.Column = probe.File, probe.Line, 0
	}
	if kind == event.Return || kind == event.Unwound { // The address is the entry's, which the call has long passed.
		f.Line, f.Column = 0, 0
	}
	return frames
}

// probedFrame returns the index of the probed function's frame, or -1.
func probedFrame(frames []event.Frame, probe *event.Schema, kind event.Kind) int {
	last := len(frames) - 1
	if probe.InlinedIn == "" && kind != event.USDT && frames[last].Function == probe.Function {
		return last
	}
	best := -1
	for i := range frames {
		if frames[i].Function != probe.Function || i == last && probe.InlinedIn != "" {
			continue
		}
		if i < last && frames[i+1].Line == probe.CallLine { // A function can be inlined into itself.
			return i
		}
		if best < 0 {
			best = i
		}
	}
	return best
}
