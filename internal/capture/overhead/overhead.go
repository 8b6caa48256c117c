// Package overhead works out the share of a program's time that its probes take,
// and which of them must go to keep that within a budget. It makes no system call.
package overhead

import (
	"cmp"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Reading is the state at one moment. All of it counts from the start of the recording.
type Reading struct {
	Costs []engine.Cost
	// Wall is the time that has passed, and CPU that of the traced processes.
	Wall, CPU time.Duration
}

// Window is what happened between two readings.
type Window struct {
	// Costs has the most costly first.
	Costs []engine.Cost
	// Probes is their sum. Time is the program's CPU time, but no less than a tenth of
	// Wall: a program that is nearly idle has time to spare.
	Probes, Time, Wall time.Duration
}

// Since returns what has happened since an earlier reading.
func (r *Reading) Since(earlier *Reading) (w Window) {
	before := make(map[*plan.Start]engine.Cost, len(earlier.Costs))
	for _, c := range earlier.Costs {
		before[c.Start] = c
	}
	for _, c := range r.Costs {
		old := before[c.Start]
		if c.Hits, c.First, c.Time = c.Hits-old.Hits, c.First-old.First, c.Time-old.Time; c.Time > 0 {
			w.Costs, w.Probes = append(w.Costs, c), w.Probes+c.Time
		}
	}
	slices.SortStableFunc(w.Costs, func(a, b engine.Cost) int { return cmp.Compare(b.Time, a.Time) })
	w.Wall = max(1, r.Wall-earlier.Wall)
	w.Time = max(1, w.Wall/10, r.CPU-earlier.CPU, w.Probes)
	return w
}

// Share returns a time as a part of the program's.
func (w *Window) Share(t time.Duration) float64 { return float64(t) / float64(w.Time) }

// Excess returns the fewest costs without which the rest take no more than a share.
// It allows for the program running faster then, and so hitting the rest more often.
func (w *Window) Excess(budget float64) (excess []engine.Cost) {
	if w.Share(w.Probes) <= budget {
		return nil
	}
	// The estimates are too rough to tell how little of its own time a swamped program has.
	own, rest := max(w.Time-w.Probes, w.Time/10), w.Probes
	for _, c := range w.Costs {
		if float64(rest) <= budget*float64(own+rest) {
			break
		}
		if c.Start.Schema != nil { // A catch has none, and has to stay.
			excess, rest = append(excess, c), rest-c.Time
		}
	}
	return excess
}

// InDuration returns the mean cost of the entries of calls, which is about what
// probes add to a duration. It is zero if there were none.
func (w *Window) InDuration() time.Duration {
	var hits, sum time.Duration
	for _, c := range w.Costs {
		if c.IsCall {
			hits, sum = hits+time.Duration(c.Hits), sum+c.First
		}
	}
	return sum / max(1, hits)
}
