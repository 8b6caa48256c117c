package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

const longestBar = 50

// Hist has a histogram for each function: of the named value, or of the
// durations of the calls that returned if name is empty.
func Hist(name string) Table {
	if name == "" || name == "$duration" {
		return &hist{}
	}
	return &hist{value: &Picker{name: name}}
}

type hist struct {
	value           *Picker // nil for durations
	rows            groups[histRow]
	instants, timed bool // what there has been, for durations
}

type histRow struct {
	durations stats.Quantiles
	latency   stats.Latency
	numbers   stats.Numbers
	leftOut   uint64 // values that are missing or not numbers, or durations that are only bounds
}

func (r *histRow) count() uint64 { return r.durations.Count + r.numbers.Count }

func (h *hist) begin(s *summary) { h.rows.reset(s, 1400) }

func (h *hist) add(c *calls.Call) {
	switch {
	case !c.Counted():
	case h.value != nil:
		if v := h.value.pick(c); v.Kind != value.Absent {
			if r := &h.rows.of(c).row; !r.numbers.AddTimes(v, c.Times()) {
				r.leftOut += c.Times()
			}
		}
	case c.Measured():
		r := &h.rows.of(c).row
		r.durations.AddTimes(float64(c.Duration()), c.Times())
		r.latency.AddTimes(c.Duration(), c.Times())
		h.timed = true
	case c.Bound != 0 && c.Ending == calls.Returned:
		h.rows.of(c).row.leftOut += c.Times()
	case c.Ending == calls.Instant:
		h.instants = true
	}
}

func (h *hist) need(n *event.Needs) {
	if h.value == nil {
		n.Values["$duration"] |= event.Distributed
	} else {
		n.Values[h.value.name] |= event.Distributed
	}
}

func (h *hist) check() error {
	if h.value != nil {
		return h.value.Check()
	}
	if h.instants && !h.timed {
		return fmt.Errorf("%w, or name a value: --hist=VALUE", errNoDurations)
	}
	return nil
}

func (h *hist) print(s *summary) {
	rows := h.rows.sorted(func(a, b *histRow) int { return cmp.Compare(b.count(), a.count()) })
	for i, g := range rows {
		if s.JSON {
			s.endRow(s.markCost(h.appendJSON(s.beginRow("hist", g.Function), &g.row), &g.row.durations), &g.heading)
			continue
		}
		if i > 0 {
			s.out.Bytes = append(s.out.Bytes, '\n')
		}
		s.out.Bytes = h.appendText(s.markCost(g.appendCallers(g.appendName(s.out.Bytes)), &g.row.durations), &g.row)
		_ = s.out.Spill() // Flush reports it.
	}
}

func (h *hist) appendText(dst []byte, r *histRow) []byte {
	const figures = "  min %s  p50 %s  p99 %s  max %s"
	if h.value == nil {
		show := func(ns float64) string { return line.Duration(time.Duration(ns)) }
		q := &r.durations
		if dst = fmt.Appendf(dst, ": %s", text.Counted(q.Count, "call")); q.Count > 0 {
			dst = fmt.Appendf(dst, figures, show(q.Min), show(q.Percentile(50, true)), show(q.Percentile(99, true)), show(q.Max))
		}
		if r.leftOut > 0 {
			dst = fmt.Appendf(dst, "  <%d untimed>", r.leftOut)
		}
		return appendBars(append(dst, '\n'), r.latency.Buckets())
	}
	n := &r.numbers
	dst = fmt.Appendf(dst, " %s: %s", text.Safe(h.value.name), text.Counted(n.Count, "value"))
	if n.Count > 0 {
		dst = fmt.Appendf(dst, figures, n.Least, n.Percentile(50), n.Percentile(99), n.Greatest)
	}
	if r.leftOut > 0 {
		dst = fmt.Appendf(dst, "  <%d missing or not a number; try --count>", r.leftOut)
	}
	return appendBars(append(dst, '\n'), n.Buckets())
}

func appendBars(dst []byte, buckets []stats.Bucket) []byte {
	var low, high int
	most := uint64(longestBar)
	for _, b := range buckets {
		low, high, most = max(low, len(b.Low)), max(high, len(b.High)), max(most, b.Count)
	}
	for _, b := range buckets {
		dots := ".."
		if b.High == "" {
			dots = ""
		}
		bar := strings.Repeat("#", int((b.Count*longestBar+most-1)/most))
		dst = fmt.Appendf(dst, "  %*s%-*s %*d |%s\n", low, b.Low, high+2, dots+b.High, max(5, digits(most)), b.Count, bar)
	}
	return dst
}

func (h *hist) appendJSON(dst []byte, r *histRow) []byte {
	dst = line.AppendInt(dst, "count", int64(r.count()))
	buckets, unit := r.latency.Buckets(), "_ns"
	if h.value == nil {
		dst = appendUnlessZero(appendDurationsJSON(dst, &r.durations), "untimed", r.leftOut)
	} else {
		n := &r.numbers
		dst = appendUnlessZero(line.AppendString(dst, "value", h.value.name), "left_out", r.leftOut)
		if n.Count > 0 {
			dst = fmt.Appendf(dst, `,"min":%s,"p50":%s,"p99":%s,"max":%s`, n.Least, n.Percentile(50), n.Percentile(99), n.Greatest)
		}
		buckets, unit = n.Buckets(), ""
	}
	dst = append(dst, `,"buckets":[`...)
	for i, b := range buckets {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = fmt.Appendf(dst, `{"from%s":%s,"to%s":%s,"count":%d}`, unit, b.From, unit, b.To, b.Count)
	}
	return append(dst, ']')
}
