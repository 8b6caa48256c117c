package page

import (
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// fromFilter drops the events before a time. The calls that are open then are
// passed on as hidden ones, so that what follows lies inside them in the flame graph.
type fromFilter struct {
	*page
	before *calls.Nester // nil once the time has come
}

func (f *fromFilter) Write(e *event.Event) error {
	switch {
	case f.before == nil || e.Kind == event.Note:
	case e.Time < *f.From:
		f.before.Add(e)
		return nil
	default:
		f.before.Visitor = f
		f.before.Reveal(*f.From, 0)
		f.before = nil
	}
	return f.page.Write(e)
}

func (f *fromFilter) Open(c *calls.Call) {
	t := c.Thread
	_ = f.page.Write(&event.Event{ // Only Close can fail.
		Kind: event.Call, Flags: event.Paired | event.Hidden, Time: c.Start, PID: t.PID, TID: t.TID, Goroutine: t.Goroutine,
		Comm: t.Comm, Schema: c.Schema, Addr: c.Addr, Data: c.Data, Stack: c.Stack,
	})
}
