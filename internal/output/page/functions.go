package page

import (
	"cmp"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

const (
	slowestKept = 5
	tableBudget = 5 << 19
)

// function holds what the page shows of a function beyond its row in the table.
type function struct {
	latency stats.Latency
	slowest []record // longest first
}

func (f *function) add(c *calls.Call, d *details) {
	if c.Measured() {
		f.latency.Add(c.Duration())
	}
	at := len(f.slowest)
	for at > 0 && c.End-c.Start > f.slowest[at-1].end-f.slowest[at-1].start {
		at--
	}
	if at < slowestKept {
		f.slowest = slices.Insert(f.slowest[:min(len(f.slowest), slowestKept-1)], at, d.record(c))
	}
}

type functionRow struct {
	Name    int            `json:"name"`
	File    string         `json:"file"` // for the search
	Place   string         `json:"place"`
	Sampled string         `json:"sampled,omitempty"` // the event
	Calls   uint64         `json:"calls"`
	Period  uint64         `json:"period,omitempty"`
	Within  uint64         `json:"within,omitempty"` // the total period
	Span    bool           `json:"span,omitempty"`
	Marks   []string       `json:"marks,omitempty"`
	Total   *time.Duration `json:"total,omitempty"`
	Self    *time.Duration `json:"self,omitempty"`
	P50     *time.Duration `json:"p50,omitempty"`
	P99     *time.Duration `json:"p99,omitempty"`
	Max     *time.Duration `json:"max,omitempty"`
	// Buckets are the counts of a latency histogram, from bucket FirstBucket on.
	FirstBucket int        `json:"firstBucket,omitempty"`
	Buckets     []uint64   `json:"buckets,omitempty"`
	Slowest     []slowCall `json:"slowest,omitempty"`
}

type slowCall struct {
	Start    int64         `json:"start"`
	Duration int64         `json:"duration"`
	Self     time.Duration `json:"self"`
	Ending   int64         `json:"ending"`
	PID      int32         `json:"pid"`
	Thread   string        `json:"thread"`
	Values   string        `json:"values"`
	Stack    int           `json:"stack"`
}

func (p *page) functionRows(names *nameTable) []functionRow {
	called, sampled := p.table.Rows()
	all := append(called, sampled...)
	var rows []functionRow
	size := 0
	for _, r := range all {
		if size > tableBudget {
			p.leaveOut("The table has the first %s of %s functions; `sonde report --top` lists them all.", len(rows), len(all))
			break
		}
		row := p.functionRow(r)
		row.Name = names.id(r.Label)
		size += jsonSize(names.list[row.Name]) + jsonSize(row.File) + jsonSize(row.Place) + 8*len(row.Buckets) + 160
		for _, call := range row.Slowest {
			size += jsonSize(call.Values) + jsonSize(call.Thread) + 120
		}
		rows = append(rows, row)
	}
	return rows
}

func (p *page) functionRow(r *stats.Row) functionRow {
	row := functionRow{File: shorten(cmp.Or(r.File, r.Object)), Calls: r.Calls, Period: r.Period, Within: r.TotalPeriod, Span: r.Span != event.NoSpan, Marks: r.Marks()}
	row.Marks = append(row.Marks, r.Function.Marks()...)
	if row.Place = shorten(line.Base(r.Object)); r.File != "" {
		row.Place = cut(string(line.AppendSource(nil, r.File, r.Line)[1:]), maxTextBytes)
	}
	if r.Kind == event.Sample {
		row.Sampled = shorten(r.Name)
	}
	if r.Timed {
		row.Total, row.Self = &r.Total, &r.Self
	}
	f := grow.At(&p.functions, r.ID)
	if r.Returned.Count > 0 {
		row.P50, row.P99, row.Max = new(r.Percentile(50)), new(r.Percentile(99)), new(r.Percentile(100))
		first, end := f.latency.Used()
		row.FirstBucket, row.Buckets = first, f.latency[first:end]
	}
	for _, call := range f.slowest {
		row.Slowest = append(row.Slowest, slowCall{
			Start: int64(call.start - p.origin), Duration: int64(call.end - call.start),
			Self: call.self, Ending: call.endingCode(), PID: call.thread.PID,
			Thread: call.threadName(), Values: call.values, Stack: p.details.show(call.stack),
		})
	}
	return row
}
