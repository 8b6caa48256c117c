package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

// Top prints a row for each function, when the events end.
func Top(w io.Writer, o Options) event.Writer {
	s := newSummary(w, o)
	table := stats.NewTable(&s.nester.Functions)
	s.nester.Visitor = table
	s.print = func() error {
		called, sampled := table.Rows()
		if o.JSON {
			for _, r := range append(called, sampled...) {
				s.out.Bytes = appendRowJSON(s.out.Bytes, r)
			}
		} else {
			s.out.Bytes = appendSampled(appendCalled(s.out.Bytes, called), sampled)
		}
		return nil
	}
	return s
}

func appendCalled(dst []byte, rows []*stats.Row) []byte {
	const format = "%*v %7s %7s %7s %7s %7s  "
	if len(rows) == 0 {
		return dst
	}
	width := len("CALLS")
	for _, r := range rows {
		width = max(width, digits(r.Calls))
	}
	dst = fmt.Appendf(dst, format+"FUNCTION\n", width, "CALLS", "TOTAL", "SELF", "P50", "P99", "MAX")
	for _, r := range rows {
		returned := r.Returned.Count > 0
		dst = fmt.Appendf(dst, format, width, r.Calls, durationIf(r.Timed, r.Total), durationIf(r.Timed, r.Self),
			durationIf(returned, r.Percentile(50)), durationIf(returned, r.Percentile(99)), durationIf(returned, r.Percentile(100)))
		dst = appendFunction(dst, r.Function)
		if r.Unwound > 0 {
			dst = fmt.Appendf(dst, "  <%d unwound>", r.Unwound)
		}
		if r.Unfinished > 0 {
			dst = fmt.Appendf(dst, "  <%d unfinished>", r.Unfinished)
		}
		dst = append(dst, '\n')
	}
	return dst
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
			if len(dst) > 0 {
				dst = append(dst, '\n')
			}
			dst = fmt.Appendf(dst, "%s: %s", text.Safe(r.Name), plural(total, "sample"))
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

func plural(n uint64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatUint(n, 10) + " " + noun
}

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
	name := f.Function
	if name == "" {
		name = f.Label
	}
	dst = text.AppendJSON(append(dst, `{"function":`...), name)
	if f.Name != name {
		dst = line.AppendString(dst, "name", f.Name)
	}
	dst = line.AppendString(line.AppendString(dst, "object", f.Object), "build_id", f.BuildID.String())
	return line.AppendSourceMembers(dst, f.File, f.Line)
}

func appendRowJSON(dst []byte, r *stats.Row) []byte {
	dst = line.AppendInt(beginObject(dst, r.Function), "calls", int64(r.Calls))
	if r.Timed {
		dst = line.AppendInt(line.AppendInt(dst, "total_ns", int64(r.Total)), "self_ns", int64(r.Self))
	}
	dst = appendDurationsJSON(dst, &r.Returned)
	if r.Kind == event.Sample {
		dst = line.AppendInt(line.AppendInt(dst, "samples", int64(r.Calls)), "total_samples", int64(r.Within))
	}
	dst = appendUnlessZero(appendUnlessZero(dst, "unwound", r.Unwound), "unfinished", r.Unfinished)
	return append(appendUnlessZero(appendUnlessZero(dst, "period", r.Period), "total_period", r.TotalPeriod), '}', '\n')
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
