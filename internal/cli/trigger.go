package cli

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// trigger is --stop-on: a writer that watches for one probe's first event. That
// probe runs after the others at its instruction, so their events come before it.
type trigger struct {
	event.Writer
	probe int // as in Schema.Probe
	all   []*spec.Probe
	fire  func(shown string)

	// recent has the latest events, among which another probe may have reported the same moment.
	recent [256]moment
	count  int
}

type moment struct {
	kind   event.Kind
	tid    int32
	schema *event.Schema
	time   event.Time
}

func (t *trigger) Write(e *event.Event) error {
	switch {
	case !e.Kind.HasSchema():
	case e.Schema.Probe != t.probe:
		if e.Kind.Visible(e.Flags) {
			t.recent[t.count%len(t.recent)], t.count = moment{e.Kind, e.TID, e.Schema, e.Time}, t.count+1
		}
	case !e.Kind.Visible(e.Flags):
		return nil
	default:
		t.fire(strings.TrimSpace(string(new(line.Text).Append(nil, e))))
		if t.isRepeat(e) {
			return nil
		}
		alone := *e
		alone.Flags &^= event.Paired
		e = &alone
	}
	return t.Writer.Write(e)
}

func (t *trigger) WriteBatch(batch *event.Event) error { return event.WriteBatch(t.Writer, batch) }

// isRepeat reports whether the thread's previous event was of the same call or hit.
func (t *trigger) isRepeat(e *event.Event) bool {
	for i := t.count - 1; i >= max(0, t.count-len(t.recent)); i-- {
		if m := &t.recent[i%len(t.recent)]; m.tid == e.TID {
			if m.kind != e.Kind || m.schema.Function != e.Schema.Function || m.schema.Line != e.Schema.Line {
				return false
			}
			return m.time >= e.Time-event.Time(e.Duration)-sameHit || m.schema.Probe > 0 && t.all[m.schema.Probe-1].Cond == nil
		}
	}
	return false
}

// sameHit bounds how far apart the events of one pass through an instruction lie.
const sameHit event.Time = 16
