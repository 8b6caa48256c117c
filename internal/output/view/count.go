package view

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Count has how often each function had each combination of the named values.
func Count(names []string) Table { return &counter{values: newPickers(names)} }

type counter struct {
	values []*Picker
	rows   groups[uint64]
}

func (t *counter) begin(s *summary) { t.rows.reset(s, 8, t.values...) }

func (t *counter) add(c *calls.Call) {
	if !c.Counted() {
		return
	}
	if g := t.rows.of(c); g != nil {
		g.row += c.Times()
	}
}

func (t *counter) need(n *event.Needs) {
	for _, p := range t.values {
		n.Values[p.name] |= event.Grouped
	}
}

func (t *counter) check() error { return errors.Join(checkEach(t.values)...) }

func (t *counter) sorted() []*group[uint64] {
	return t.rows.sorted(func(a, b *uint64) int { return cmp.Compare(*b, *a) })
}

func (t *counter) print(s *summary) {
	rows := t.sorted()
	for _, g := range rows {
		if s.JSON {
			s.endRow(line.AppendInt(s.beginRow("count", g.Function), "count", int64(g.row)), &g.heading)
		} else {
			s.endLine(g.appendCallers(g.appendName(fmt.Appendf(s.out.Bytes, "%*d  ", digits(rows[0].row), g.row))))
		}
	}
}
