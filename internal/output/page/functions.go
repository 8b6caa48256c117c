package page

import (
	"cmp"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/stats"
)

const (
	slowestKept   = 5
	tableBudget   = 5 << 19
	maxFlameNodes = 30_000
)

// function holds what the page shows of a function beyond its row in the table.
type function struct {
	latency stats.Latency
	slowest []record // longest first
}

func (p *page) function(f *calls.Function) *function {
	for len(p.functions) <= f.ID {
		p.functions = append(p.functions, nil)
	}
	if p.functions[f.ID] == nil {
		p.functions[f.ID] = &function{}
	}
	return p.functions[f.ID]
}

func (f *function) add(c *calls.Call, d *details) {
	f.latency.Add(c.Duration())
	at := len(f.slowest)
	for at > 0 && c.End-c.Start > f.slowest[at-1].end-f.slowest[at-1].start {
		at--
	}
	if at < slowestKept {
		f.slowest = slices.Insert(f.slowest[:min(len(f.slowest), slowestKept-1)], at, d.record(c))
	}
}

type functionRow struct {
	Name       string         `json:"name"`
	Place      string         `json:"place"`
	Sampled    string         `json:"sampled,omitempty"` // the event
	Calls      uint64         `json:"calls"`
	Period     uint64         `json:"period,omitempty"`
	Within     uint64         `json:"within,omitempty"` // the total period
	Unwound    uint64         `json:"unwound,omitempty"`
	Unfinished uint64         `json:"unfinished,omitempty"`
	Total      *time.Duration `json:"total,omitempty"`
	Self       *time.Duration `json:"self,omitempty"`
	P50        *time.Duration `json:"p50,omitempty"`
	P99        *time.Duration `json:"p99,omitempty"`
	Max        *time.Duration `json:"max,omitempty"`
	// Buckets are the counts of a latency histogram, from bucket FirstBucket on.
	FirstBucket int        `json:"firstBucket,omitempty"`
	Buckets     []uint64   `json:"buckets,omitempty"`
	Slowest     []slowCall `json:"slowest,omitempty"`
}

type slowCall struct {
	Start    int64  `json:"start"`
	Duration int64  `json:"duration"`
	Thread   string `json:"thread"`
	Values   string `json:"values"`
	Stack    int    `json:"stack"`
}

func (p *page) functionRows() []functionRow {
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
		size += jsonSize(row.Name) + jsonSize(row.Place) + 8*len(row.Buckets) + 160
		for _, call := range row.Slowest {
			size += jsonSize(call.Values) + jsonSize(call.Thread) + 80
		}
		rows = append(rows, row)
	}
	return rows
}

func (p *page) functionRow(r *stats.Row) functionRow {
	row := functionRow{Name: shorten(r.Label), Calls: r.Calls, Period: r.Period, Within: r.TotalPeriod, Unwound: r.Unwound, Unfinished: r.Unfinished}
	if row.Place = shorten(line.Base(r.Object)); r.File != "" {
		row.Place = cut(string(line.AppendSource(nil, r.File, r.Line)[1:]), maxNameBytes)
	}
	if r.Kind == event.Sample {
		row.Sampled = shorten(r.Name)
	}
	if r.Timed {
		row.Total, row.Self = &r.Total, &r.Self
	}
	if r.Returned.Count == 0 {
		return row
	}
	row.P50, row.P99, row.Max = new(r.Percentile(50)), new(r.Percentile(99)), new(r.Percentile(100))
	f := p.function(r.Function)
	first, end := f.latency.Used()
	row.FirstBucket, row.Buckets = first, f.latency[first:end]
	for _, call := range f.slowest {
		row.Slowest = append(row.Slowest, slowCall{
			Start: int64(call.start - p.origin), Duration: int64(call.end - call.start),
			Thread: laneName(call.thread, call.comm), Values: call.values, Stack: p.details.show(call.stack),
		})
	}
	return row
}

// flameData keeps the paths with the largest share of the count or of the time.
// The others stay in their parents' totals.
func (p *page) flameData(names *nameTable) treeData {
	nodes := p.flame.Nodes
	traced := make([]int, len(nodes))
	for i := range nodes {
		traced[i] = int(min(nodes[i].Count, 1))
	}
	var count, self float64
	for i := len(nodes) - 1; i >= 0; i-- {
		if n := nodes[i]; n.Parent >= 0 {
			nodes[n.Parent].Count += n.Count
			nodes[n.Parent].Weight += n.Weight
			nodes[n.Parent].Self += n.Self
		} else {
			count, self = count+float64(n.Count), self+float64(n.Self)
		}
	}
	// Periods of different events have different units, so each root is as wide as its count.
	roots := make([]int32, len(nodes))
	for i, n := range nodes {
		if roots[i] = int32(i); n.Parent >= 0 {
			roots[i] = roots[n.Parent]
		}
	}
	weight := func(i int) float64 {
		return float64(nodes[i].Weight) * float64(nodes[roots[i]].Count) / float64(max(1, nodes[roots[i]].Weight))
	}
	share := func(i int) float64 {
		return max(weight(i)/max(1, count), float64(nodes[i].Self)/max(1, self))
	}
	var kept []int
	for i := range nodes {
		if nodes[i].Count > 0 {
			kept = append(kept, i)
		}
	}
	if len(kept) > maxFlameNodes {
		p.leaveOut("The flame graph has the widest %s of %s call paths; the rest count for their callers.", maxFlameNodes, len(kept))
		// A parent's share is at least its child's, and it comes first among equals.
		slices.SortStableFunc(kept, func(a, b int) int { return cmp.Compare(share(b), share(a)) })
		kept = kept[:maxFlameNodes]
		slices.Sort(kept)
	}
	if p.flame.Partial > 0 {
		p.leaveOut("%s of the stacks end early, and lack their outermost callers in the flame graph.", p.flame.Partial)
	}
	if p.flame.Shortened {
		p.leaveOut("Some call paths were too deep or too many for the flame graph to keep whole.")
	}
	var d treeData
	for _, i := range kept {
		parent, found := slices.BinarySearch(kept, int(nodes[i].Parent))
		if !found {
			parent = -1
		}
		d.Parent, d.Name = append(d.Parent, parent), append(d.Name, names.id(p.flame.Frames[nodes[i].Frame].Name))
		d.Count, d.Time = append(d.Count, nodes[i].Count), append(d.Time, int64(nodes[i].Self))
		d.Weight, d.Traced = append(d.Weight, weight(i)), append(d.Traced, traced[i])
	}
	return d
}
