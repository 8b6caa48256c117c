package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

// Diff prints the tables of [Top] for two traces side by side.
type Diff struct {
	options Options
	sides   [2]diffSide
}

// diffSide is a table that keeps its rows instead of printing them.
type diffSide struct{ top }

func (*diffSide) print(*summary) {}

// NewDiff returns a comparison of two traces that have yet to be read.
func NewDiff(o Options) *Diff { return &Diff{options: o} }

// Side returns the writer for the old trace, 0, or for the new one, 1.
func (d *Diff) Side(i int) event.Writer { return Tables(io.Discard, d.options, &d.sides[i]) }

// change is one row in both traces. A side that lacks it has a zero row.
type change struct {
	*heading
	before, after *stats.Row
}

func (c change) time() time.Duration { return c.after.Total - c.before.Total }

// count is the change in calls, or for samples in the sum of their periods.
func (c change) count() int64 {
	return int64(cmp.Or(c.after.Period, c.after.Calls) - cmp.Or(c.before.Period, c.before.Calls))
}

func (s *diffSide) all() []*group[stats.Row] {
	rows := slices.DeleteFunc(s.called(), func(g *group[stats.Row]) bool { return g.row.Calls == 0 })
	_, sampled := s.samples.Rows()
	for _, r := range sampled {
		if r.Calls > 0 {
			rows = append(rows, &group[stats.Row]{heading{Function: r.Function}, *r})
		}
	}
	return rows
}

// identity is what a row has in common with itself in another build, where
// addresses, lines, folders and even the files' names may differ.
type identity struct {
	kind                            event.Kind
	name, function, values, callers string
	object, file, lines             string
}

// identify leaves out more at each level.
func identify(h *heading, level int) identity {
	id := identity{kind: h.Kind, name: h.Name, function: cmp.Or(h.Function.Function, h.Label), values: string(h.values)}
	if level == 0 {
		id.lines = h.File + h.Label + string(h.appendCallers(nil))
	}
	if level <= 1 || level == 3 {
		id.object = line.Base(h.Object)
	}
	if level <= 2 {
		id.file = line.Base(h.File)
	}
	for i := 0; h.path != nil && i < len(h.path.stack.Frames); i++ {
		id.callers += h.path.stack.Frames[i].Function + "\x00"
	}
	return id
}

// match pairs rows by the most exact identity that one row of each trace has.
func (d *Diff) match() (changes []change) {
	rows := [2][]*group[stats.Row]{d.sides[0].all(), d.sides[1].all()}
	for level := range 5 {
		var found [2]map[identity][]*group[stats.Row]
		for side := range rows {
			found[side] = map[identity][]*group[stats.Row]{}
			for _, g := range rows[side] {
				id := identify(&g.heading, level)
				found[side][id] = append(found[side][id], g)
			}
		}
		for side := range rows {
			rows[side] = slices.DeleteFunc(rows[side], func(g *group[stats.Row]) bool {
				id := identify(&g.heading, level)
				paired := len(found[0][id]) == 1 && len(found[1][id]) == 1
				if paired && side == 1 {
					changes = append(changes, change{&g.heading, &found[0][id][0].row, &g.row})
				}
				return paired
			})
		}
	}
	for _, g := range rows[0] {
		changes = append(changes, change{&g.heading, &g.row, &stats.Row{}})
	}
	for _, g := range rows[1] {
		changes = append(changes, change{&g.heading, &stats.Row{}, &g.row})
	}
	return changes
}

// sorted returns the rows, the largest change first.
func (d *Diff) sorted() []change {
	changes := d.match()
	slices.SortStableFunc(changes, func(a, b change) int {
		return cmp.Or(cmp.Compare(b.time().Abs(), a.time().Abs()), cmp.Compare(max(b.count(), -b.count()), max(a.count(), -a.count())))
	})
	return changes
}

// amount is the change in time or, for what is not timed, in count.
func (c change) amount() string {
	switch {
	case !c.before.Timed && !c.after.Timed:
		return fmt.Sprintf("%+d", c.count())
	case c.time() >= 0:
		return "+" + line.Duration(c.time())
	}
	return line.Duration(c.time())
}

func (c change) marks() (marks []string) {
	for _, mark := range c.before.Marks() {
		marks = append(marks, "old: "+mark)
	}
	for _, mark := range c.after.Marks() {
		marks = append(marks, "new: "+mark)
	}
	return marks
}

// Print prints the rows. Both sides must be closed.
func (d *Diff) Print(w io.Writer) error {
	const format = "%8s %9s %9s %9v %9v %7s %7s  "
	changes := d.sorted()
	s := &summary{Options: d.options, out: line.NewBuffer(w)}
	if !s.JSON && len(changes) > 0 {
		s.out.Bytes = fmt.Appendf(nil, format+"FUNCTION\n", "CHANGE", "OLD TOTAL", "NEW TOTAL", "OLD CALLS", "NEW CALLS", "OLD P50", "NEW P50")
	}
	for _, c := range changes {
		if s.JSON {
			b := line.AppendInt(line.AppendInt(s.beginRow("", c.Function), "change_ns", int64(c.time())), "change_calls", int64(c.after.Calls-c.before.Calls))
			s.endRow(appendSideJSON(appendSideJSON(b, "old", c.before), "new", c.after), c.heading)
			continue
		}
		b := fmt.Appendf(s.out.Bytes, format, c.amount(), durationIf(c.before.Timed, c.before.Total), durationIf(c.after.Timed, c.after.Total),
			c.before.Calls, c.after.Calls, percentileCell(c.before, 50).Text, percentileCell(c.after, 50).Text)
		s.endLine(appendMarks(c.appendTitle(b), c.marks()))
	}
	return s.out.Flush()
}

func appendSideJSON(dst []byte, key string, r *stats.Row) []byte {
	if r.Function == nil {
		return dst
	}
	dst = line.AppendKey(dst, key)
	open := len(dst)
	dst = appendFiguresJSON(dst, r)
	dst[open] = '{'
	return append(dst, '}')
}
