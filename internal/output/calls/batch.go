package calls

import "github.com/sonde-trace/sonde/internal/core/event"

// AddBatch is like Add for each event of a batch, except that a thread has the name
// of its last.
func (n *Nester) AddBatch(batch *event.Event) {
	steps := batch.Calls
	n.sweep()
	n.batchThreads, n.batchFunctions, n.last = n.batchThreads[:0], n.batchFunctions[:0], nil
	for _, s := range steps.Threads {
		t := n.threadAt(Key{PID: s.PID, TID: s.TID})
		t.TID, t.Comm = s.TID, s.Comm
		n.batchThreads = append(n.batchThreads, t)
	}
	e := event.Event{Kind: event.Call, Flags: event.Paired}
	for _, p := range steps.Sites {
		e.Schema, e.Addr = p.Schema, p.Addr
		n.batchFunctions = append(n.batchFunctions, n.Functions.Of(&e))
	}
	for _, s := range steps.List {
		t, f, at := n.batchThreads[s.Thread], n.batchFunctions[s.Site], batch.Time+event.Time(s.After)
		n.now = max(n.now, at)
		if s.Duration == event.Entering {
			p := &steps.Sites[s.Site]
			e.Time, e.Schema, e.Addr = at, p.Schema, p.Addr
			n.enter(t, f, &e)
		} else if top := len(t.open) - 1; top >= 0 && t.open[top].Function == f && t.open[top].Start == at-event.Time(s.Duration) {
			t.open[top].hidden = false
			n.pop(t, Returned, at)
		} else {
			event.Expand(&n.batchEvent, batch, s)
			n.leave(t, &n.batchEvent)
		}
	}
}
