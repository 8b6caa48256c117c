package view

import (
	"cmp"
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Unfinished passes on only the calls and spans that never ended, each as a
// Return with the flag Unfinished. It leaves out those whose end may have been
// lost, and says how many.
func Unfinished(next event.Writer, note func(string)) event.Writer {
	u := &unfinished{next: next, note: note}
	u.nester.Visitor, u.nester.OnlyUnfinished = u, true
	return u
}

type unfinished struct {
	next   event.Writer
	note   func(string)
	nester calls.Nester
	err    error

	doubtful      uint64
	events, timed bool
}

func (u *unfinished) Write(e *event.Event) error {
	u.nester.Add(e)
	if e.Kind.HasSchema() {
		u.events, u.timed = true, u.timed || e.Flags&event.Paired != 0 || e.Schema.Span != event.NoSpan
	} else {
		u.pass(e)
	}
	return u.err
}

func (u *unfinished) pass(e *event.Event) {
	if u.err == nil {
		u.err = u.next.Write(e)
	}
}

func (u *unfinished) Open(c *calls.Call) {
	if !c.Doubtful() {
		e := entryOf(c)
		e.Flags = event.Paired | event.Hidden
		u.pass(&e)
	}
}

func (u *unfinished) Finish(c *calls.Call) {
	if c.Doubtful() {
		u.doubtful++
		return
	}
	e := exitOf(c)
	if c.Entered {
		if e.Flags |= event.Paired; !c.Opened {
			u.Open(c)
		}
	}
	if c.Ending == calls.Unfinished {
		e.Flags |= event.Unfinished
	} else { // It only holds a span that is unfinished.
		e.Flags |= event.Hidden
	}
	u.pass(&e)
}

func (u *unfinished) Close() error {
	u.nester.Close()
	err := cmp.Or(u.err, u.next.Close())
	if u.doubtful > 0 {
		u.note(fmt.Sprintf("warning: %d more had no end, but are left out because it may be among the lost events", u.doubtful))
	}
	if u.events && !u.timed {
		u.note("note: no event starts a call that could end\n  probe 'FUNCTION%return', with no condition on its result, or a span 'START .. END'")
	}
	return err
}
