package page

import (
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/paths"
)

const (
	maxValueBytes = 2000 // for all of a call's values; each gets its share
	minValueBytes = 100
	maxStackNodes = 200_000
	stackBudget   = 2 << 20
)

// record is what the page keeps of one call.
type record struct {
	start, end event.Time
	thread     laneKey
	comm       string
	tid        int32
	self       time.Duration
	function   *calls.Function
	// values has a line for each value: its name, a tab, and its text.
	values string
	stack  int32 // a node of details.stacks, or -1
	depth  int16
	ending calls.Ending
	bound  event.Flags
}

// details renders the values and stacks of the calls that are kept.
type details struct {
	stacks  *paths.Tree
	scratch []byte

	shown    treeData
	nodeIDs  map[int32]int // from stacks to shown
	frameIDs map[int32]int
	size     int
}

func (d *details) record(c *calls.Call) record {
	r := brief(c)
	b, data := d.scratch[:0], c.Data
	share := max(minValueBytes, maxValueBytes/max(1, len(c.Schema.Fields)))
	for _, f := range c.Schema.Fields {
		var v value.Value
		if v, data = value.Next(data); v.Kind != value.Absent {
			start := len(b)
			if b = v.AppendText(append(text.AppendSafe(b, f.Name), '\t')); len(b)-start > share {
				b = append(b[:start], strings.ToValidUTF8(string(b[start:start+share]), "")+"…"...)
			}
			if f.Unverified {
				b = append(b, " <unverified>"...)
			}
			b = append(b, '\n')
		}
	}
	if c.Stack != nil {
		r.stack = d.stacks.Stack(c.Stack)
		if c.Stack.Cut != "" {
			b = append(text.AppendSafe(append(b, "stack ends early\t"...), c.Stack.Cut), '\n')
		}
	}
	d.scratch, r.values = b, string(b)
	return r
}

// brief is a record with no values or stack.
func brief(c *calls.Call) record {
	return record{
		start: c.Start, end: c.End, thread: laneKey{c.Thread.Key(), c.Function.Span == event.KeyedSpan}, comm: c.Thread.Comm, tid: c.Thread.TID, self: c.Self, function: c.Function,
		stack: -1, depth: int16(min(c.Depth, maxLevels)), ending: c.Ending, bound: c.Bound,
	}
}

// threadName is as report prints it.
func (r *record) threadName() string {
	return cut(string(line.AppendThread(nil, &event.Event{PID: r.thread.PID, TID: r.tid, Goroutine: r.thread.Goroutine, Comm: r.comm})), maxTextBytes)
}

// treeData holds a tree as columns. A parent comes before its children.
type treeData struct {
	Parent []int     `json:"parent"` // -1 for a root
	Name   []int     `json:"name"`   // an index into Frames, or else into the page's names
	Frames []string  `json:"frames,omitempty"`
	Count  []uint64  `json:"count,omitempty"`  // with all that is inside
	Weight []float64 `json:"weight,omitempty"` // Count, weighted by the samples' periods
	Time   []int64   `json:"time,omitempty"`
	// These are the parts of Time and Weight that are in no longer path.
	OwnTime   []int64   `json:"ownTime,omitempty"`
	OwnWeight []float64 `json:"ownWeight,omitempty"`
	Traced    []int     `json:"traced,omitempty"` // 1 for a path at which events end, and else 0
}

// show adds a stack to the page, and returns its innermost node there, or -1.
func (d *details) show(node int32) int {
	if node < 0 || d.stacks.Nodes[node].Parent < 0 {
		return -1
	}
	if id, ok := d.nodeIDs[node]; ok {
		return id
	}
	if d.size > stackBudget {
		d.stacks.Shortened = true
		return -1
	}
	n := d.stacks.Nodes[node]
	parent := d.show(n.Parent)
	d.shown.Parent, d.shown.Name = append(d.shown.Parent, parent), append(d.shown.Name, d.frame(n.Frame))
	d.size += 12
	return grow.Put(&d.nodeIDs, node, len(d.shown.Parent)-1)
}

// frame shows a frame as its name, a tab, and its place.
func (d *details) frame(frame int32) int {
	id, ok := d.frameIDs[frame]
	if !ok {
		f := &d.stacks.Frames[frame]
		b := line.AppendSource(append([]byte(cut(text.Safe(f.Name), maxNameBytes)), '\t'), f.File, f.Line)
		if f.File == "" {
			b = append(b, shorten(line.Base(f.Object))...)
		}
		if f.Inlined {
			b = append(b, " (inlined)"...)
		}
		id = grow.Put(&d.frameIDs, frame, len(d.shown.Frames))
		d.shown.Frames = append(d.shown.Frames, string(b))
		d.size += jsonSize(string(b))
	}
	return id
}
