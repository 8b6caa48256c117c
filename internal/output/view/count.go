package view

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// countBudget is roughly the most bytes that the rows of a count may take.
const countBudget = 128 << 20

// Count prints, when the events end, how often each function had each
// combination of the named values and, with Options.Stacks, each stack. Stacks
// are equal if their functions and source lines are, whatever their addresses.
func Count(w io.Writer, names []string, o Options) event.Writer {
	s := newSummary(w, o)
	c := &counter{Options: o, rows: map[string]*countRow{}, paths: map[string]*path{}}
	for _, name := range names {
		c.values = append(c.values, picker{name: name})
	}
	s.nester.Visitor, s.check = c, c.check
	s.print = func() error { return c.print(s.out) }
	return s
}

type counter struct {
	Options
	values   []picker
	rows     map[string]*countRow
	paths    map[string]*path
	stacks   cache.ByPointer[event.Stack, *path]
	key      []byte
	picked   []value.Value
	size     int
	overflow uint64
	events   bool
}

type countRow struct {
	*calls.Function
	values  []byte // as they are printed
	path    *path  // nil without a stack
	count   uint64
	ordinal int
}

// path stands for all stacks with the same names.
type path struct {
	id    int
	stack *event.Stack
}

func (c *counter) Open(*calls.Call) {}

func (c *counter) Finish(call *calls.Call) {
	if !call.Counted() {
		return
	}
	var p *path
	key := binary.AppendUvarint(c.key[:0], uint64(call.Function.ID))
	if c.Stacks && call.Stack != nil {
		p = c.path(call.Stack)
		key = binary.AppendUvarint(key, uint64(p.id))
	} else {
		key = append(key, 0)
	}
	c.picked, c.events = c.picked[:0], true
	applies := len(c.values) == 0
	for i := range c.values {
		v := c.values[i].pick(call)
		key, c.picked = append(v.AppendText(key), 0), append(c.picked, v)
		applies = applies || v.Kind != value.Absent
	}
	if c.key = key; !applies {
		return
	}
	r := c.rows[string(key)]
	if r == nil {
		if c.size > countBudget {
			c.overflow++
			return
		}
		r = &countRow{Function: call.Function, values: c.render(), path: p, ordinal: len(c.rows)}
		c.rows[string(key)] = r
		c.size += len(key) + len(r.values) + 128
	}
	r.count++
}

func (c *counter) path(s *event.Stack) *path {
	if p, ok := c.stacks.Get(s); ok {
		return p
	}
	var key []byte
	for i := range s.Frames {
		f := &s.Frames[i]
		key = strconv.AppendInt(value.AppendName(value.AppendName(key, line.FrameName(f)), f.File), int64(f.Line), 10)
		key = append(key, 0)
	}
	key = append(key, s.Cut...)
	p := c.paths[string(key)]
	if p == nil {
		p = &path{id: len(c.paths) + 1, stack: withoutAddresses(s)}
		if c.size <= countBudget {
			c.paths[string(key)] = p
			c.size += len(key) + s.Size()
		}
	}
	return c.stacks.Put(s, p, s.Size())
}

func withoutAddresses(s *event.Stack) *event.Stack {
	frames := slices.Clone(s.Frames)
	for i := range frames {
		frames[i].Address = 0
	}
	return &event.Stack{Frames: frames, Cut: s.Cut}
}

// render prints the values that were just picked.
func (c *counter) render() []byte {
	var b []byte
	var json line.Values
	for i, v := range c.picked {
		if name := c.values[i].name; c.JSON {
			b = json.Append(b, name, text.AppendJSON(nil, name), &v)
		} else if v.Kind != value.Absent {
			b = v.AppendText(append(text.AppendSafe(append(b, ", "...), name), '='))
		}
	}
	if c.JSON || b == nil {
		return json.End(b)
	}
	return fmt.Appendf(nil, "(%s)", b[2:])
}

func (c *counter) check() error {
	var problems []error
	for i := range c.values {
		problems = append(problems, c.values[i].check(c.events))
	}
	return errors.Join(problems...)
}

func (c *counter) print(out *line.Buffer) error {
	rows := slices.SortedFunc(maps.Values(c.rows), func(a, b *countRow) int {
		return cmp.Or(cmp.Compare(b.count, a.count), a.ordinal-b.ordinal)
	})
	var json line.JSON
	for _, r := range rows {
		if c.JSON {
			b := append(line.AppendInt(beginObject(out.Bytes, r.Function), "count", int64(r.count)), r.values...)
			if r.path != nil {
				b = append(b, json.Stack(r.path.stack)...)
			}
			out.Bytes = append(b, '}', '\n')
		} else {
			out.Bytes = r.appendText(fmt.Appendf(out.Bytes, "%*d  ", digits(rows[0].count), r.count))
		}
		if err := out.Spill(); err != nil {
			return err
		}
	}
	if c.overflow > 0 {
		c.Note(fmt.Sprintf("warning: %s left out, after %d different rows; count by fewer values", plural(c.overflow, "event"), len(rows)))
	}
	return nil
}

func (r *countRow) appendText(dst []byte) []byte {
	dst = append(text.AppendSafe(dst, r.Label), r.values...)
	if r.path == nil {
		return append(dst, '\n')
	}
	frames := line.FromMain(r.path.stack)
	whole := r.path.stack.Cut == "" || len(frames) < len(r.path.stack.Frames)
	for i := range frames {
		f := &frames[i]
		// The row starts with the probed function already; a sample's line matters, though.
		if name := line.FrameName(f); i > 0 || name != r.Label && name != r.Function.Function {
			dst = line.AppendSource(text.AppendSafe(append(dst, " < "...), name), f.File, f.Line)
		} else if r.Kind == event.Sample {
			dst = line.AppendSource(dst, f.File, f.Line)
		}
	}
	if !whole {
		dst = append(dst, " < ..."...)
	}
	return append(dst, '\n')
}
