package view

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// groupBudget is roughly the most bytes that the rows of one table may take.
const groupBudget = 256 << 20

// groups holds the rows of a table: one for each function, combination of values
// and stack. Stacks are equal if their functions and source lines are, whatever
// their addresses. Past the budget, a function's new groups share one marked row.
type groups[R any] struct {
	list []*group[R] // in order of appearance

	options *Options
	values  []*Picker
	// required is how many of the first values a call needs one of to be counted.
	required int
	rowSize  int

	whole  []*group[R] // by function ID: the one row, or that of the overflow
	byKey  map[string]*group[R]
	paths  map[string]*path
	stacks cache.ByPointer[event.Stack, *path]
	// recent spares the look-up where one number splits the rows.
	recent []numbered[R]
	size   int
	key    []byte
	picked []value.Value
}

type group[R any] struct {
	heading
	row R
}

type numbered[R any] struct {
	function *calls.Function
	kind     value.Kind
	number   uint64
	group    *group[R]
}

// heading says what a row is about.
type heading struct {
	*calls.Function
	values []byte // as they are printed
	path   *path  // nil without a stack
}

// path stands for all stacks with the same names.
type path struct {
	id    int
	stack *event.Stack
}

// reset empties the table. A row refers to about rowSize bytes.
func (g *groups[R]) reset(s *summary, rowSize int, required ...*Picker) {
	*g = groups[R]{
		options: &s.Options, values: slices.Clone(required), required: len(required), rowSize: rowSize,
		byKey: map[string]*group[R]{}, paths: map[string]*path{},
	}
	for _, p := range s.by {
		if !slices.ContainsFunc(required, func(r *Picker) bool { return r.name == p.name }) {
			g.values = append(g.values, p)
		}
	}
}

func (g *groups[R]) isSplit() bool { return len(g.values) > 0 || g.options.Stacks }

// of returns the group of a call, or nil if it has none of the required values.
func (g *groups[R]) of(c *calls.Call) *group[R] {
	if !g.isSplit() || c.Tally != nil && c.Tally.Others {
		return g.ofFunction(c.Function)
	}
	if len(g.values) > 1 || g.options.Stacks {
		return g.find(c)
	}
	kind, number := g.values[0].peek(c)
	if kind == value.Absent {
		return g.find(c)
	}
	const bits = 12
	if g.recent == nil {
		g.recent = make([]numbered[R], 1<<bits)
	}
	r := &g.recent[(number+uint64(c.Function.ID)<<32)*0x9e3779b97f4a7c15>>(64-bits)]
	if r.function != c.Function || r.kind != kind || r.number != number {
		*r = numbered[R]{c.Function, kind, number, g.find(c)}
	}
	return r.group
}

func (g *groups[R]) find(c *calls.Call) *group[R] {
	var p *path
	key := binary.AppendUvarint(g.key[:0], uint64(c.Function.ID))
	if g.options.Stacks && c.Stack != nil {
		p = g.path(c.Stack)
		key = binary.AppendUvarint(key, uint64(p.id))
	} else {
		key = append(key, 0)
	}
	g.picked = g.picked[:0]
	applies := g.required == 0
	for i, picker := range g.values {
		v := picker.pick(c)
		key, g.picked = append(v.AppendText(key), 0), append(g.picked, v)
		applies = applies || i < g.required && v.Kind != value.Absent
	}
	if g.key = key; !applies {
		return nil
	}
	found := g.byKey[string(key)]
	if found == nil {
		if g.size > groupBudget {
			return g.ofFunction(c.Function)
		}
		found = &group[R]{heading: heading{c.Function, g.render(), p}}
		g.byKey[string(key)], g.list = found, append(g.list, found)
		g.size += len(key) + len(found.values) + g.rowSize + 128
	}
	return found
}

func (g *groups[R]) ofFunction(f *calls.Function) *group[R] {
	if *grow.At(&g.whole, f.ID) == nil {
		whole := &group[R]{heading: heading{Function: f}}
		if g.isSplit() {
			if whole.values = []byte("(<all others>)"); g.options.JSON {
				whole.values = []byte(`,"others":true`)
			}
			g.options.Note(fmt.Sprintf("warning: the table is full at %d rows, so the further groups of %s share one; split it by fewer values", len(g.list), f.Label))
		}
		g.whole[f.ID], g.list = whole, append(g.list, whole)
	}
	return g.whole[f.ID]
}

// sorted returns the rows in an order, and otherwise as they appeared.
func (g *groups[R]) sorted(compare func(a, b *R) int) []*group[R] {
	slices.SortStableFunc(g.list, func(a, b *group[R]) int { return compare(&a.row, &b.row) })
	return g.list
}

func (g *groups[R]) path(s *event.Stack) *path {
	if p, ok := g.stacks.Get(s); ok {
		return p
	}
	var key []byte
	for i := range s.Frames {
		f := &s.Frames[i]
		key = strconv.AppendInt(value.AppendName(value.AppendName(key, line.FrameName(f)), f.File), int64(f.Line), 10)
		key = append(key, 0)
	}
	key = append(key, s.Cut...)
	p := g.paths[string(key)]
	if p == nil {
		p = &path{id: len(g.paths) + 1, stack: withoutAddresses(s)}
		if g.size <= groupBudget {
			g.paths[string(key)] = p
			g.size += len(key) + s.Size()
		}
	}
	return g.stacks.Put(s, p, s.Size())
}

func withoutAddresses(s *event.Stack) *event.Stack {
	frames := slices.Clone(s.Frames)
	for i := range frames {
		frames[i].Address = 0
	}
	return &event.Stack{Frames: frames, Cut: s.Cut}
}

// render prints the values that were just picked.
func (g *groups[R]) render() []byte {
	var b []byte
	var json line.Values
	for i, v := range g.picked {
		if name := g.values[i].name; g.options.JSON {
			b = json.Append(b, name, text.AppendJSON(nil, name), &v)
		} else if v.Kind != value.Absent {
			b = v.AppendText(append(text.AppendSafe(append(b, ", "...), name), '='))
		}
	}
	if g.options.JSON || b == nil {
		return json.End(b)
	}
	return fmt.Appendf(nil, "(%s)", b[2:])
}

// appendName appends the function with the group's values.
func (h *heading) appendName(dst []byte) []byte {
	return append(text.AppendSafe(dst, h.Label), h.values...)
}

// appendCallers appends any doubt about the count, and the group's stack if it has one.
func (h *heading) appendCallers(dst []byte) []byte {
	dst = appendMarks(dst, h.Marks())
	if h.path == nil {
		return dst
	}
	frames := line.FromMain(h.path.stack)
	for i := range frames {
		f := &frames[i]
		// The row starts with the probed function already; a sample's line matters, though.
		if name := line.FrameName(f); i > 0 || name != h.Label && (name != h.Function.Function || h.Span != event.NoSpan) {
			dst = line.AppendSource(text.AppendSafe(append(dst, " < "...), name), f.File, f.Line)
		} else if h.Kind == event.Sample {
			dst = line.AppendSource(dst, f.File, f.Line)
		}
	}
	if h.path.stack.Cut != "" && len(frames) == len(h.path.stack.Frames) {
		dst = append(dst, " < ..."...)
	}
	return dst
}
