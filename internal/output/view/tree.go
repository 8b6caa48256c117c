package view

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

const (
	// patience is how long a live tree waits to see if a call fits on one line.
	patience = 200 * time.Millisecond
	// deepestIndent bounds the indentation. Deeper lines give their depth.
	deepestIndent = 64
	durationWidth = 7
)

// Tree prints nested calls as they happen.
func Tree(w io.Writer, o Options) event.Writer {
	t := &tree{out: line.NewBuffer(w), nester: calls.Nester{Slower: o.Slower, Eager: o.JSON}}
	if o.JSON {
		t.form = &jsonTree{out: t.out, json: line.JSON{Clock: o.Clock}}
	} else {
		t.form = &textTree{out: t.out, stacks: o.Stacks, text: line.Text{Clock: o.Clock}}
	}
	t.nester.Visitor = t.form
	return t
}

type treeForm interface {
	calls.Visitor
	lost(e *event.Event, depth int)
}

type tree struct {
	out        *line.Buffer
	nester     calls.Nester
	form       treeForm
	nextReveal event.Time
}

func (t *tree) Write(e *event.Event) error {
	t.nester.Add(e)
	switch e.Kind {
	case event.Lost:
		t.form.lost(e, t.nester.DepthOf(e))
	case event.Tick:
		if e.Time >= t.nextReveal {
			t.nester.Reveal(e.Time, patience)
			t.nextReveal = e.Time + event.Time(patience/2)
		}
		return t.out.Flush()
	}
	return t.out.Spill()
}

func (t *tree) Close() error {
	t.nester.Close()
	return t.out.Flush()
}

type textTree struct {
	out    *line.Buffer
	text   line.Text
	stacks bool
	width  int // of the widest time and thread so far
	margin int // where the text of the latest line starts
}

var blanks = strings.Repeat(" ", 2*deepestIndent)

func appendBlanks(dst []byte, n int) []byte {
	for ; n > 0; n -= len(blanks) {
		dst = append(dst, blanks[:min(n, len(blanks))]...)
	}
	return dst
}

// begin starts a line. Only a Return has a duration.
func (t *textTree) begin(e *event.Event, depth int) []byte {
	b := t.out.Bytes
	start := len(b)
	b = line.AppendThread(append(t.text.Clock.Append(b, e.Time), ' '), e)
	t.width = max(t.width, len(b)-start)
	var room [16]byte
	duration := room[:0]
	if e.Kind == event.Return && e.Flags&event.Untimed == 0 {
		duration = line.AppendElapsed(duration, e)
	}
	b = append(appendBlanks(b, max(1, start+t.width+1+durationWidth-len(duration)-len(b))), duration...)
	b = appendBlanks(b, 2+2*min(depth, deepestIndent))
	t.margin = len(b) - start
	if depth > deepestIndent {
		b = append(strconv.AppendInt(append(b, '['), int64(depth), 10), "] "...)
	}
	return b
}

func (t *textTree) Open(c *calls.Call) {
	e := entryOf(c)
	t.end(append(t.text.AppendPlace(t.text.AppendCall(t.begin(&e, c.Depth), &e), &e), " {"...), c.Stack)
	if c.Stack != nil {
		c.Slot = 1 // The stack has been shown.
	}
}

func (t *textTree) Finish(c *calls.Call) {
	var b []byte
	e, stack := exitOf(c), c.Stack
	if c.Opened {
		b = t.text.AppendExit(append(t.begin(&e, c.Depth), "} "...), &e, c.EntryData())
		if c.Slot != 0 {
			stack = nil
		}
	} else {
		e.Time = c.Start
		b = t.text.AppendPlace(t.text.AppendCall(t.begin(&e, c.Depth), &e), &e)
	}
	if c.Ending > calls.Returned {
		b = append(append(append(b, "  <"...), c.Ending.String()...), '>')
	}
	t.end(b, stack)
}

func (t *textTree) lost(e *event.Event, depth int) {
	t.end(line.AppendLost(t.begin(e, depth), e.Count), nil)
}

func (t *textTree) end(b []byte, stack *event.Stack) {
	b = append(b, '\n')
	if t.stacks && stack != nil {
		for frame := range bytes.Lines(t.text.Stack(stack)) {
			b = append(appendBlanks(b, t.margin), frame...)
		}
	}
	t.out.Bytes = b
}

type jsonTree struct {
	out  *line.Buffer
	json line.JSON
}

func (t *jsonTree) Open(c *calls.Call) {
	e := entryOf(c)
	t.print("call", &e, c.Depth)
}

func (t *jsonTree) Finish(c *calls.Call) {
	if c.Entered && !c.Opened {
		t.Open(c)
	}
	e := exitOf(c)
	t.print(c.KindName(), &e, c.Depth)
}

func (t *jsonTree) lost(e *event.Event, depth int) { t.print("lost", e, depth) }

func (t *jsonTree) print(kind string, e *event.Event, depth int) {
	b := append(append(append(t.out.Bytes, `{"kind":"`...), kind...), '"')
	t.out.Bytes = append(t.json.AppendMembers(line.AppendInt(b, "depth", int64(depth)), e), '}', '\n')
}

// exitOf gives a call's end as an event, which is a Return if it has a duration.
func exitOf(c *calls.Call) event.Event {
	e := event.Event{
		Kind: event.Return, Flags: c.Bound, Time: c.End, Duration: c.Duration(), Count: c.Period, Addr: c.Addr,
		PID: c.Thread.PID, TID: c.Thread.TID, Goroutine: c.Thread.Goroutine, Comm: c.Thread.Comm,
		Schema: c.Schema, Data: c.Data, Stack: c.Stack,
	}
	if !c.Ending.HasDuration() {
		e.Kind, e.Flags = c.Kind, event.Untimed
	}
	return e
}

func entryOf(c *calls.Call) event.Event {
	e := exitOf(c)
	e.Kind, e.Time, e.Data = event.Call, c.Start, c.EntryData()
	return e
}
