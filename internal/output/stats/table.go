package stats

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Row sums up one function.
type Row struct {
	*calls.Function
	// Calls counts calls, hits or samples. It includes the Unwound ones, and
	// the Unfinished ones whose start was a line of output.
	Calls, Unwound, Unfinished uint64
	// Unreturned counts further calls that are one or the other.
	Unreturned uint64
	// Untimed counts the calls whose duration is only a bound, and is left out below.
	Untimed uint64
	// Timed says that Total and Self mean something.
	Timed bool
	// Total counts the time of recursive calls once.
	Total, Self time.Duration
	// Returned has the durations of the calls that returned.
	Returned Quantiles
	// Within counts the samples taken in the function or with it on the stack.
	Within uint64
	// Period sums the periods of the samples taken in the function, and
	// TotalPeriod those of the samples Within it. perf varies the period to keep
	// a steady rate, so a function's share is its share of these sums.
	Period, TotalPeriod uint64

	lastSample uint64
}

// Percentile returns a percentile of the durations of the calls that returned.
func (r *Row) Percentile(percent uint64) time.Duration {
	return time.Duration(r.Returned.Percentile(percent, true))
}

// Table is a visitor that sums calls up by function.
type Table struct {
	functions *calls.Functions
	rows      []*Row // by function ID
	stacks    cache.ByPointer[event.Stack, stackRows]
	samples   uint64
}

// stackRows has the rows of a stack's frames, for one kind of sample.
type stackRows struct {
	name string
	rows []*Row
}

// NewTable returns a table for the functions of the nester that will feed it.
func NewTable(functions *calls.Functions) *Table { return &Table{functions: functions} }

// Row returns a function's row.
func (t *Table) Row(f *calls.Function) *Row {
	row := grow.At(&t.rows, f.ID)
	if *row == nil {
		*row = &Row{Function: f}
	}
	return *row
}

// Open does nothing: a call counts when it ends.
func (t *Table) Open(*calls.Call) {}

// Finish counts a call.
func (t *Table) Finish(c *calls.Call) {
	r := t.Row(c.Function)
	if r.Add(c, c.Net); c.Kind == event.Sample {
		t.addSample(r, c)
	}
}

// Add counts a call, of whose duration net is not in Total yet.
func (r *Row) Add(c *calls.Call, net time.Duration) {
	if c.Ending == calls.Returned && c.Tally == nil && c.Timed() { // the usual case, for speed
		r.Calls, r.Timed, r.Total, r.Self = r.Calls+1, true, r.Total+net, r.Self+c.Self
		r.Returned.Add(float64(c.Duration()))
		return
	}
	times := c.Times()
	if c.Counted() {
		r.Calls += times
	}
	if c.Timed() {
		r.Timed = true
		r.Total += net * time.Duration(times)
		r.Self += c.Self * time.Duration(times)
	} else if c.Bound != 0 {
		r.Untimed += times
	}
	if c.Measured() {
		r.Returned.AddTimes(float64(c.Duration()), times)
	}
	switch {
	case c.Ending == calls.Unwound:
		r.Unwound += times
	case c.Ending != calls.Unfinished:
	case c.Tally != nil && c.Tally.MaybeUnwound:
		r.Unreturned += times
	default:
		r.Unfinished += times
	}
}

// Marks says in words what the row's figures leave out or include. Text and the page both show it.
func (r *Row) Marks() (marks []string) {
	count := func(n uint64, what string) {
		if n > 0 {
			marks = append(marks, strconv.FormatUint(n, 10)+" "+what)
		}
	}
	count(r.Unwound, "unwound")
	count(r.Unfinished, "unfinished")
	count(r.Unreturned, "unwound or unfinished")
	count(r.Untimed, "untimed")
	return marks
}

// Compare orders the rows of calls and hits by total time, and then by count.
func (r *Row) Compare(o *Row) int {
	return cmp.Or(cmp.Compare(o.Total, r.Total), cmp.Compare(o.Calls, r.Calls), cmp.Compare(r.Label, o.Label))
}

func (t *Table) addSample(r *Row, c *calls.Call) {
	t.samples++
	r.Period += c.Weight()
	r.include(t.samples, c)
	if c.Stack == nil {
		return
	}
	for _, caller := range t.callers(r.Name, c.Stack) {
		caller.include(t.samples, c)
	}
}

// include counts a sample as within the function, once however deep it recurses.
func (r *Row) include(serial uint64, c *calls.Call) {
	if r.lastSample != serial {
		r.lastSample, r.Within, r.TotalPeriod = serial, r.Within+1, r.TotalPeriod+c.Weight()
	}
}

func (t *Table) callers(name string, s *event.Stack) []*Row {
	if known, ok := t.stacks.Get(s); ok && known.name == name {
		return known.rows
	}
	rows := make([]*Row, len(s.Frames))
	for i := range s.Frames {
		f := &s.Frames[i]
		rows[i] = t.Row(t.functions.Find(event.Sample, &event.Schema{Name: name, Function: f.Function, Object: f.Object, BuildID: f.BuildID}, 0))
	}
	return t.stacks.Put(s, stackRows{name, rows}, s.Size()).rows
}

// Rows returns the rows of calls and hits, by total time and then by count, and
// those of samples, by the event that was sampled and then by period.
func (t *Table) Rows() (called, sampled []*Row) {
	for _, r := range t.rows {
		switch {
		case r == nil:
		case r.Kind == event.Sample:
			sampled = append(sampled, r)
		case r.Calls+r.Unfinished > 0:
			called = append(called, r)
		}
	}
	slices.SortStableFunc(called, (*Row).Compare)
	slices.SortStableFunc(sampled, func(a, b *Row) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Period, a.Period), cmp.Compare(b.TotalPeriod, a.TotalPeriod), cmp.Compare(a.Label, b.Label))
	})
	return called, sampled
}
