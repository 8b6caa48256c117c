package page

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

const (
	maxLevels = 64 // deeper calls are not drawn
	// Budgets, in bytes of the page.
	spanBudget    = 4 << 20
	instantBudget = 1 << 20
	recordSize    = 50
	laneSize      = 90
)

// timeline chooses the calls that are drawn one by one.
type timeline struct {
	origin           event.Time
	details          *details
	spans, instants  pool
	blocks           blocks
	tooDeep, crowded int
}

// pool keeps the records of the highest rank that fit a budget.
type pool struct {
	budget, size int
	seen         int
	floor        int64 // a record must rank above it
	records      []ranked
}

type ranked struct {
	record
	rank int64
}

func newTimeline(d *details) timeline {
	return timeline{details: d, spans: pool{budget: spanBudget, floor: -1}, instants: pool{budget: instantBudget, floor: -1}}
}

// add ranks a call by its duration, so that whatever is kept has its callers,
// and an instant at random.
func (t *timeline) add(c *calls.Call) {
	if c.Depth >= maxLevels {
		t.tooDeep++
		return
	}
	p, rank := &t.spans, int64(c.Duration())
	if c.Ending == calls.Instant {
		p = &t.instants
		rank = int64(uint64(p.seen) * 0x9e3779b97f4a7c15 >> 1) // The golden ratio spreads them evenly.
	}
	if p.seen++; rank <= p.floor {
		r := brief(c)
		t.blocks.add(&r, t.origin)
		return
	}
	r := t.details.record(c)
	p.records = append(p.records, ranked{r, rank})
	if p.size += recordSize + jsonSize(r.values); p.size > 2*p.budget {
		t.trim(p)
	}
}

// trim moves what exceeds a pool's budget into the blocks.
func (t *timeline) trim(p *pool) {
	slices.SortFunc(p.records, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.rank, a.rank), int(a.depth-b.depth))
	})
	p.size = 0
	lanes, named := map[laneKey]bool{}, map[*calls.Function]bool{}
	for i := range p.records {
		r := &p.records[i]
		if p.size += recordSize + jsonSize(r.values); !lanes[r.thread] {
			lanes[r.thread], p.size = true, p.size+laneSize
		}
		if !named[r.function] {
			named[r.function], p.size = true, p.size+min(jsonSize(r.function.Label), shortNameBytes)
		}
		if p.size > p.budget {
			p.floor = r.rank
			for j := range p.records[i:] {
				t.blocks.add(&p.records[i+j].record, t.origin)
			}
			clear(p.records[i:])
			p.records = p.records[:i]
			return
		}
	}
}

type timelineData struct {
	Lanes      []*lane `json:"lanes"`
	BlockWidth int64   `json:"blockWidth"`
}

// laneKey gives a thread a second lane for the spans that pair by key, since those nest with nothing.
type laneKey struct {
	calls.Key
	spans bool
}

// lane is a thread or a goroutine.
type lane struct {
	Name      string `json:"name"`
	PID       int32  `json:"pid"`
	Goroutine uint64 `json:"goroutine,omitempty"`
	Spans     bool   `json:"spans,omitempty"`
	// Calls has nine numbers for each call, in order of start: the time since the
	// previous start, the duration, the depth, the name, the ending, the stack, the
	// self time, and the name and ID that its thread had.
	Calls  []int64  `json:"calls"`
	Values []string `json:"values"`
	// Blocks has five numbers for each block: its depth, its place on the time
	// axis, the count, the percentage of its time in calls, and the main name.
	Blocks []int64 `json:"blocks"`

	previous event.Time
	rowEnds  []event.Time // of spans
}

// freeRow places a span in the first row that is free at its start.
func (l *lane) freeRow(r *record) bool {
	row := slices.IndexFunc(l.rowEnds, func(end event.Time) bool { return end <= r.start })
	if row < 0 && len(l.rowEnds) == maxLevels {
		return false
	} else if row < 0 {
		row, l.rowEnds = len(l.rowEnds), append(l.rowEnds, 0)
	}
	r.depth, l.rowEnds[row] = int16(row), r.end
	return true
}

// endingCode adds 8 to the ending if the duration is a lower bound, and 16 for an upper one.
func (r *record) endingCode() int64 { return int64(r.ending) + 8*int64(r.bound/event.AtLeast) }

// laneName names a goroutine after its process, since it moves between threads.
func laneName(key laneKey, comm string) string {
	name := (&record{thread: key, comm: comm, tid: key.TID}).threadName()
	if key.spans {
		name += " spans"
	}
	return name
}

func (t *timeline) data(names *nameTable, leaveOut func(string, ...int)) timelineData {
	t.trim(&t.spans)
	t.trim(&t.instants)
	defer t.explain(leaveOut)
	lanes := map[laneKey]*lane{}
	laneOf := func(key laneKey, comm string) *lane {
		if lanes[key] == nil {
			lanes[key] = &lane{PID: key.PID, Goroutine: key.Goroutine, Spans: key.spans, previous: t.origin}
		}
		lanes[key].Name = laneName(key, comm)
		return lanes[key]
	}
	for _, s := range t.blocks.strips {
		l := laneOf(s.thread, s.comm)
		l.Blocks = s.appendTo(l.Blocks, t.blocks.width(), names)
	}
	records := append(t.spans.records, t.instants.records...)
	slices.SortFunc(records, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end), cmp.Compare(a.depth, b.depth))
	})
	for _, r := range records {
		l := laneOf(r.thread, r.comm)
		if l.Spans && !l.freeRow(&r.record) {
			t.crowded++
			continue
		}
		l.Calls = append(l.Calls, int64(r.start-l.previous), int64(r.end-r.start), int64(r.depth),
			int64(names.id(r.function.Label)), r.endingCode(), int64(t.details.show(r.stack)),
			int64(r.self), int64(names.id(r.comm)), int64(r.tid))
		l.Values, l.previous = append(l.Values, r.values), r.start
	}
	d := timelineData{BlockWidth: t.blocks.width()}
	for _, key := range slices.SortedFunc(maps.Keys(lanes), func(a, b laneKey) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Goroutine, b.Goroutine), cmp.Compare(a.TID, b.TID),
			cmp.Compare(lanes[a].Name, lanes[b].Name))
	}) {
		d.Lanes = append(d.Lanes, lanes[key])
	}
	return d
}

func (t *timeline) explain(leaveOut func(string, ...int)) {
	const narrow = " To see them, report a narrower range with --from and --until."
	if kept := len(t.spans.records); kept < t.spans.seen {
		leaveOut("The timeline draws the longest %s of %s calls one by one, and the rest as pale blocks."+narrow, kept, t.spans.seen)
	}
	if kept := len(t.instants.records); kept < t.instants.seen {
		leaveOut("The timeline draws %s of %s events with no duration, chosen evenly, and the rest as pale blocks."+narrow, kept, t.instants.seen)
	}
	if t.blocks.dropped > 0 {
		leaveOut("There are too many threads for the timeline: %s short calls and events are in no block.", t.blocks.dropped)
	}
	if t.crowded > 0 {
		leaveOut("The timeline leaves out %s spans that began while %s others of their thread were open.", t.crowded, maxLevels)
	}
	if t.tooDeep > 0 {
		leaveOut("The timeline leaves out %s calls that are more than %s deep.", t.tooDeep, maxLevels)
	}
}
