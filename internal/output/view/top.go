package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

// Top has a row for each function, with its calls and their times.
func Top() Table { return &top{} }

type top struct {
	rows    groups[stats.Row]
	samples *stats.Table
	// inside has, for an open call, the time of each group's calls of the same function inside it.
	inside map[openCall]map[*stats.Row]time.Duration
}

type openCall struct {
	thread *calls.Thread
	start  event.Time
	depth  int
}

func (t *top) begin(s *summary) {
	t.rows.reset(s, 800)
	t.samples, t.inside = stats.NewTable(&s.nester.Functions), map[openCall]map[*stats.Row]time.Duration{}
}

func (t *top) add(c *calls.Call) {
	if c.Kind == event.Sample {
		t.samples.Finish(c)
		return
	}
	r, net := &t.rows.of(c).row, c.Net
	if r.Function = c.Function; t.rows.isSplit() && c.Entered && c.Tally == nil {
		net = t.netInGroup(c, r)
	}
	r.Add(c, net)
}

// plainTop is a shorter way into the one table that reads tens of millions of calls a second.
type plainTop struct {
	summary *summary
	table   *top
}

func (*plainTop) Open(*calls.Call) {}

func (p *plainTop) Finish(c *calls.Call) {
	if rows := p.table.rows.whole; c.Function.ID < len(rows) && rows[c.Function.ID] != nil {
		rows[c.Function.ID].row.Add(c, c.Net)
	} else {
		p.summary.Finish(c)
	}
}

// netInGroup returns a call's duration less that of its own group's calls inside it.
func (t *top) netInGroup(c *calls.Call, r *stats.Row) (net time.Duration) {
	self := openCall{c.Thread, c.Start, c.Depth}
	inside := t.inside[self]
	delete(t.inside, self)
	if c.Timed() {
		net = max(0, c.Duration()-inside[r])
	}
	outer := c.Parent()
	for outer != nil && outer.Function != c.Function {
		outer = outer.Parent()
	}
	if outer == nil {
		return net
	}
	around := openCall{c.Thread, outer.Start, outer.Depth}
	sums := t.inside[around]
	if len(sums) < len(inside) {
		sums, inside = inside, sums
	}
	for row, d := range inside {
		sums[row] += d
	}
	grow.Put(&sums, r, sums[r]+net)
	t.inside[around] = sums
	return net
}

func (t *top) need(n *event.Needs) {
	n.Values["$duration"] |= event.Distributed
	n.Self = true
}

func (t *top) check() error { return nil }

func (t *top) called() []*group[stats.Row] {
	return slices.DeleteFunc(slices.Clone(t.rows.sorted((*stats.Row).Compare)), func(g *group[stats.Row]) bool { return g.row.Calls+g.row.Unfinished+g.row.Unreturned == 0 })
}

func (t *top) print(s *summary) {
	const format = "%*v %7s %7s %7s %7s %7s  "
	rows, width := t.called(), len("CALLS")
	for _, g := range rows {
		width = max(width, digits(g.row.Calls))
	}
	if len(rows) > 0 && !s.JSON {
		s.out.Bytes = fmt.Appendf(s.out.Bytes, format+"FUNCTION\n", width, "CALLS", "TOTAL", "SELF", "P50", "P99", "MAX")
	}
	for _, g := range rows {
		r := &g.row
		if s.JSON {
			s.endRow(s.markCost(appendFiguresJSON(s.beginRow("top", g.Function), r), &r.Returned), &g.heading)
			continue
		}
		returned := r.Returned.Count > 0
		b := fmt.Appendf(s.out.Bytes, format, width, r.Calls, durationIf(r.Timed, r.Total), durationIf(r.Timed, r.Self),
			durationIf(returned, r.Percentile(50)), durationIf(returned, r.Percentile(99)), durationIf(returned, r.Percentile(100)))
		s.endLine(s.markCost(appendMarks(g.appendTitle(b), r.Marks()), &r.Returned))
	}
	t.printSamples(s, len(rows) > 0)
}

// markCost marks a row whose durations are mostly those of its probes.
func (s *summary) markCost(dst []byte, durations *stats.Quantiles) []byte {
	switch {
	case durations.Count == 0 || !s.nester.Functions.IsMostlyCost(time.Duration(durations.Percentile(50, true))):
		return dst
	case s.JSON:
		return append(dst, `,"mostly_overhead":true`...)
	}
	return appendMarks(dst, []string{calls.CostMark})
}

func (t *top) printSamples(s *summary, follows bool) {
	_, rows := t.samples.Rows()
	if len(rows) > 0 && t.rows.isSplit() {
		s.Note("note: --top does not split samples; --count does")
	}
	if s.JSON {
		for _, r := range rows {
			s.endRow(appendFiguresJSON(s.beginRow("top", r.Function), r), &heading{})
		}
		return
	}
	if follows && len(rows) > 0 {
		s.out.Bytes = append(s.out.Bytes, '\n')
	}
	s.out.Bytes = appendSampled(s.out.Bytes, rows)
}

func appendMarks(dst []byte, marks []string) []byte {
	for _, mark := range marks {
		dst = fmt.Appendf(dst, "  <%s>", mark)
	}
	return dst
}

// appendTitle appends the group, or a whole function with its place.
func (h *heading) appendTitle(dst []byte) []byte {
	if h.values == nil && h.path == nil {
		return h.appendCallers(appendFunction(dst, h.Function))
	}
	return h.appendCallers(h.appendName(dst))
}

func appendSampled(dst []byte, rows []*stats.Row) []byte {
	totals, periods := map[string]uint64{}, map[string]uint64{}
	for _, r := range rows {
		totals[r.Name] += r.Calls
		periods[r.Name] += r.Period
	}
	for i, r := range rows {
		total := totals[r.Name]
		width := max(len("SAMPLES"), digits(total))
		if i == 0 || r.Name != rows[i-1].Name {
			if i > 0 {
				dst = append(dst, '\n')
			}
			dst = fmt.Appendf(dst, "%s: %s", text.Safe(r.Name), text.Counted(total, "sample"))
			mean := periods[r.Name] / max(1, total)
			if slices.ContainsFunc(rows, func(o *stats.Row) bool { return o.Name == r.Name && o.Period != o.Calls*mean }) {
				dst = fmt.Appendf(dst, ", weighted by their periods, which sum to %d", periods[r.Name])
			}
			dst = fmt.Appendf(dst, "\n%*s %7s %7s  FUNCTION\n", width, "SAMPLES", "SELF", "TOTAL")
		}
		share := 100 / float64(periods[r.Name])
		dst = fmt.Appendf(dst, "%*d %6.2f%% %6.2f%%  ", width, r.Calls, share*float64(r.Period), share*float64(r.TotalPeriod))
		dst = append(appendFunction(dst, r.Function), '\n')
	}
	return dst
}

func digits(n uint64) int { return len(strconv.FormatUint(n, 10)) }

func durationIf(known bool, d time.Duration) string {
	if !known {
		return "-"
	}
	return line.Duration(d)
}

// appendFunction appends a function's name, and its source line or else its object.
func appendFunction(dst []byte, f *calls.Function) []byte {
	dst = text.AppendSafe(dst, f.Label)
	switch {
	case f.Kind == event.Line && f.Label != f.Name: // The label has the line.
	case f.Kind == event.Other && f.Function+f.Object != "":
		dst = text.AppendSafe(append(dst, "  in "...), cmp.Or(f.Function, line.Base(f.Object)))
	case f.File != "":
		dst = line.AppendSource(append(dst, ' '), f.File, f.Line)
	case f.Object != "" && f.Function != "":
		dst = text.AppendSafe(append(dst, "  "...), line.Base(f.Object))
	}
	return dst
}

// beginObject starts a JSON object with the members that say which function it is about.
func beginObject(dst []byte, f *calls.Function) []byte {
	name := cmp.Or(f.Function, f.Label)
	dst = text.AppendJSON(append(dst, `{"function":`...), name)
	if f.Name != name {
		dst = line.AppendString(dst, "name", f.Name)
	}
	dst = line.AppendString(line.AppendString(dst, "object", f.Object), "build_id", f.BuildID.String())
	if dst = line.AppendSourceMembers(dst, f.File, f.Line); f.Partial {
		dst = append(dst, `,"partial":true`...)
	}
	if f.Inexact {
		dst = append(dst, `,"inexact":true`...)
	}
	return dst
}

func appendFiguresJSON(dst []byte, r *stats.Row) []byte {
	dst = line.AppendInt(dst, "calls", int64(r.Calls))
	if r.Timed {
		dst = line.AppendInt(line.AppendInt(dst, "total_ns", int64(r.Total)), "self_ns", int64(r.Self))
	}
	dst = appendDurationsJSON(dst, &r.Returned)
	if r.Kind == event.Sample {
		dst = line.AppendInt(line.AppendInt(dst, "samples", int64(r.Calls)), "total_samples", int64(r.Within))
	}
	dst = appendUnlessZero(appendUnlessZero(dst, "unwound", r.Unwound), "unfinished", r.Unfinished)
	dst = appendUnlessZero(dst, "unreturned", r.Unreturned)
	dst = appendUnlessZero(dst, "untimed", r.Untimed)
	return appendUnlessZero(appendUnlessZero(dst, "period", r.Period), "total_period", r.TotalPeriod)
}

func appendDurationsJSON(dst []byte, q *stats.Quantiles) []byte {
	if q.Count == 0 {
		return dst
	}
	dst = line.AppendInt(dst, "min_ns", int64(q.Min))
	dst = line.AppendInt(dst, "p50_ns", int64(q.Percentile(50, true)))
	dst = line.AppendInt(dst, "p99_ns", int64(q.Percentile(99, true)))
	return line.AppendInt(dst, "max_ns", int64(q.Max))
}

func appendUnlessZero(dst []byte, key string, n uint64) []byte {
	if n == 0 {
		return dst
	}
	return strconv.AppendUint(line.AppendKey(dst, key), n, 10)
}
