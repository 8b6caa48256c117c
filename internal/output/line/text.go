package line

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// Text renders events and their parts for a terminal. The zero value is ready.
type Text struct {
	// Stacks asks for an event's stack, on lines below it.
	Stacks bool
	Clock  Clock

	schemas cache.ByPointer[event.Schema, *textSchema]
	stacks  cache.ByPointer[event.Stack, []byte]
	result  []byte
}

type textSchema struct {
	name    []byte
	labels  [][]byte // "name=" for each field
	inlined []byte   // the function that this copy is part of, and the mark of unverified values
	at      []byte   // for a line
	in      []byte   // for another tool's event
}

func (t *Text) schema(s *event.Schema) *textSchema {
	if known, ok := t.schemas.Get(s); ok {
		return known
	}
	ts := &textSchema{name: text.AppendSafe(nil, s.Name)}
	if f := frameOf(s, 0); placed(&f) {
		ts.in = appendFrame([]byte("  in "), &f)
		if s.Name == "" {
			ts.name = text.AppendSafe(nil, FrameName(&f))
		}
	}
	size := len(ts.name) + len(ts.in)
	for _, f := range s.Fields {
		ts.labels = append(ts.labels, append(text.AppendSafe(nil, f.Name), '='))
		size += len(f.Name) + 32
	}
	if s.InlinedIn != "" {
		ts.inlined = AppendSource(text.AppendSafe([]byte("  in "), s.InlinedIn), s.CallFile, s.CallLine)
	}
	var unverified []string
	for _, f := range s.Fields {
		if f.Unverified {
			unverified = append(unverified, f.Name)
		}
	}
	if unverified != nil {
		ts.inlined = append(text.AppendSafe(append(ts.inlined, "  <unverified: "...), strings.Join(unverified, ", ")), '>')
	}
	if s.File != "" {
		ts.at = AppendSource([]byte("  at"), s.File, s.Line)
	}
	return t.schemas.Put(s, ts, size)
}

// Append appends the line for an event that [Shown] accepts.
func (t *Text) Append(dst []byte, e *event.Event) []byte {
	dst = append(t.Clock.Append(dst, e.Time), ' ')
	if e.Kind == event.Lost {
		if e.TID != 0 {
			dst = append(AppendThread(dst, e), ' ')
		}
		return append(AppendLost(dst, e.Count), '\n')
	}
	dst = append(AppendThread(dst, e), ' ')
	dst = t.AppendCall(dst, e)
	if e.Kind == event.Return && e.Flags&event.Untimed == 0 {
		dst = AppendElapsed(append(dst, ' ', ' '), e)
	}
	if dst = t.AppendPlace(dst, e); e.Flags&event.Unfinished != 0 {
		dst = append(dst, "  <unfinished>"...)
	}
	dst = append(dst, '\n')
	if t.Stacks && e.Stack != nil {
		dst = append(dst, t.Stack(e.Stack)...)
	}
	return dst
}

// AppendElapsed appends an event's duration, after ">" or "<" if it is only a bound.
func AppendElapsed(dst []byte, e *event.Event) []byte {
	if e.Flags&event.AtLeast != 0 {
		dst = append(dst, '>')
	} else if e.Flags&event.AtMost != 0 {
		dst = append(dst, '<')
	}
	return AppendDuration(dst, e.Duration)
}

// AppendThread appends "srv/4121", and the goroutine if there is one. Another
// tool's file may say less.
func AppendThread(dst []byte, e *event.Event) []byte {
	id := cmp.Or(e.TID, e.PID)
	switch {
	case e.Comm != "":
		dst = append(text.AppendSafe(dst, e.Comm), '/')
	case id == 0:
		return append(dst, '-')
	}
	dst = strconv.AppendInt(dst, int64(id), 10)
	if e.Goroutine != 0 {
		dst = strconv.AppendUint(append(dst, " g"...), e.Goroutine, 10)
	}
	return dst
}

// AppendLost appends the mark of a gap.
func AppendLost(dst []byte, count uint64) []byte {
	switch count {
	case 0:
		return append(dst, "<lost events, number unknown>"...)
	case 1:
		return append(dst, "<lost 1 event>"...)
	}
	return append(strconv.AppendUint(append(dst, "<lost "...), count, 10), " events>"...)
}

// AppendCall appends an event's "name(a=1, b=2) = 3".
func (t *Text) AppendCall(dst []byte, e *event.Event) []byte {
	return t.appendCall(dst, e, nil, e.Kind <= event.USDT)
}

// AppendExit is like [Text.AppendCall], but leaves out the values that the
// call's entry had already.
func (t *Text) AppendExit(dst []byte, e *event.Event, entry []byte) []byte {
	return t.appendCall(dst, e, entry, false)
}

func (t *Text) appendCall(dst []byte, e *event.Event, known []byte, alwaysParentheses bool) []byte {
	s, data, ts := e.Schema, e.Data, t.schema(e.Schema)
	if len(ts.name) == 0 {
		dst = strconv.AppendUint(append(dst, "0x"...), uint64(e.Addr), 16)
	}
	dst = append(append(dst, ts.name...), '(')
	t.result = t.result[:0]
	start := len(dst)
	for i := range s.Fields {
		var v, earlier value.Value
		v, data = value.Next(data)
		if len(known) > 0 {
			earlier, known = value.Next(known)
		}
		switch {
		case v.Kind == value.Absent || earlier.Kind != value.Absent:
		case s.Fields[i].Result:
			t.result = v.AppendText(append(t.result, " = "...))
		default:
			if len(dst) > start {
				dst = append(dst, ',', ' ')
			}
			dst = v.AppendText(append(dst, ts.labels[i]...))
		}
	}
	if len(dst) == start && !alwaysParentheses {
		return append(dst[:start-1], t.result...)
	}
	return append(append(dst, ')'), t.result...)
}

// AppendPlace appends what the name alone does not say of where an event happened.
func (t *Text) AppendPlace(dst []byte, e *event.Event) []byte {
	ts := t.schema(e.Schema)
	switch e.Kind {
	case event.Sample, event.Other:
		if ts.in == nil && e.Addr != 0 {
			f := frameOf(e.Schema, e.Addr)
			return appendFrame(append(dst, "  in "...), &f)
		}
		return append(dst, ts.in...)
	case event.Line:
		dst = append(dst, ts.at...)
	}
	return append(dst, ts.inlined...)
}

// Stack returns a stack's frames, innermost first, each on an indented line.
// The caller must not change the result.
func (t *Text) Stack(s *event.Stack) []byte {
	if known, ok := t.stacks.Get(s); ok {
		return known
	}
	lines := make([]byte, 0, 40*len(s.Frames))
	for i := range s.Frames {
		lines = append(appendFrame(append(lines, "    "...), &s.Frames[i]), '\n')
	}
	if s.Cut != "" {
		lines = append(text.AppendSafe(append(lines, "    <stack ends early: "...), s.Cut), ">\n"...)
	}
	return t.stacks.Put(s, lines, cap(lines)+s.Size())
}

func appendFrame(dst []byte, f *event.Frame) []byte {
	if placed(f) {
		dst = AppendSource(text.AppendSafe(dst, FrameName(f)), f.File, f.Line)
	} else {
		dst = strconv.AppendUint(append(dst, "0x"...), uint64(f.Address), 16)
	}
	if f.File == "" && f.Object != "" && (f.Function != "" || !placed(f)) {
		dst = append(text.AppendSafe(append(dst, " ("...), Base(f.Object)), ')')
	}
	if f.Inlined {
		dst = append(dst, " (inlined)"...)
	}
	return dst
}
