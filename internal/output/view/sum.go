package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

// Sum has the sum of the named value for each function.
func Sum(name string) Table { return &summer{value: Picker{name: name}} }

type summer struct {
	value Picker
	rows  groups[sumRow]
}

type sumRow struct {
	sum     stats.Sum
	count   uint64 // of the numbers in sum
	leftOut uint64 // values that are missing or not numbers
}

func (t *summer) begin(s *summary) { t.rows.reset(s, 48) }

func (t *summer) add(c *calls.Call) {
	if !c.Counted() {
		return
	}
	if v := t.value.pick(c); v.Kind != value.Absent {
		if r := &t.rows.of(c).row; r.sum.AddTimes(v, c.Times()) {
			r.count += c.Times()
		} else {
			r.leftOut += c.Times()
		}
	}
}

func (t *summer) need(n *event.Needs) { n.Values[t.value.name] |= event.Summed }

func (t *summer) check() error { return t.value.Check() }

func (t *summer) show(r *sumRow) string {
	if t.value.name == "$duration" {
		return line.Duration(time.Duration(r.sum.Float()))
	}
	return r.sum.String()
}

func (t *summer) sorted() []*group[sumRow] {
	return t.rows.sorted(func(a, b *sumRow) int { return cmp.Compare(b.sum.Float(), a.sum.Float()) })
}

func (t *summer) print(s *summary) {
	rows := t.sorted()
	var sumWidth, countWidth int
	for _, g := range rows {
		sumWidth, countWidth = max(sumWidth, len(t.show(&g.row))), max(countWidth, digits(g.row.count))
	}
	for _, g := range rows {
		r := &g.row
		if s.JSON {
			b := line.AppendInt(line.AppendString(s.beginRow("sum", g.Function), "value", t.value.name), "count", int64(r.count))
			s.endRow(appendUnlessZero(append(line.AppendKey(b, "sum"), r.sum.String()...), "left_out", r.leftOut), &g.heading)
			continue
		}
		b := g.appendCallers(g.appendName(fmt.Appendf(s.out.Bytes, "%*s in %*d  ", sumWidth, t.show(r), countWidth, r.count)))
		if r.leftOut > 0 {
			b = fmt.Appendf(b, "  <%d more missing or not a number>", r.leftOut)
		}
		s.endLine(b)
	}
}
