package record

import (
	"iter"
	"math"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// totals reads what probes have added up: at the end of each interval, and of the recording.
type totals struct {
	sources []func(final bool) iter.Seq[*event.Event]
	// due is the last time of the present interval.
	due   event.Time
	final bool // the last reading has begun

	next func() (*event.Event, bool) // nil unless a reading is under way
	stop func()
}

// limit returns how far events may be read before totals are due.
func (s *Session) limit(watermark event.Time) event.Time {
	t, needs := &s.totals, s.config.Needs
	if needs == nil || needs.Interval <= 0 {
		t.due = math.MaxInt64
	} else if t.due == 0 {
		t.due = s.origin + event.Time(needs.Interval) - 1
	}
	if end := event.Time(s.end.Load()); end != 0 && end <= t.due {
		t.due = math.MaxInt64
	}
	return min(watermark, t.due)
}

func (s *Session) untilTotals() time.Duration { return time.Duration(max(0, s.totals.due-s.now())) }

// readTotals gives the next event of a reading, if one is due.
func (s *Session) readTotals(e *event.Event, ended bool) bool {
	t := &s.totals
	if t.next == nil && !t.final && (ended || s.watermark == t.due && t.due != 0 && t.due != math.MaxInt64) {
		t.final = ended
		t.next, t.stop = iter.Pull(func(yield func(*event.Event) bool) {
			for _, source := range t.sources {
				for e := range source(ended) {
					if !yield(e) {
						return
					}
				}
			}
		})
	}
	if t.next == nil {
		return false
	}
	next, ok := t.next()
	if ok {
		*e = *next
		e.Time = min(s.watermark, t.due)
		if t.final {
			e.Time = event.Time(s.end.Load())
		}
	} else if t.next = nil; !t.final {
		t.due += event.Time(s.config.Needs.Interval)
	}
	return ok
}
