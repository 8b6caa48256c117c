package view

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Root says which calls [Under] keeps, with all that happens during them.
type Root struct {
	// Starts reports whether the start of a call opens a root.
	Starts func(e *event.Event) bool
	// Added says that the roots have a live probe of their own, ahead of the
	// others, so that another probe may report the same call. The root's own events
	// stand for both, unless it is Silent.
	Added, Silent bool
	// CallsFirst, if Added, reports whether an event that is no probe's comes ahead of the root's instead.
	CallsFirst func() bool
	// Spans says that spans may start in a root and end after it.
	Spans bool
}

// Under passes on only the roots, and what their threads or goroutines do while one is open.
func Under(next event.Writer, root Root) event.Writer {
	return &under{Writer: next, Root: root, threads: map[calls.Key]*rootedThread{}}
}

type under struct {
	event.Writer
	Root
	threads map[calls.Key]*rootedThread
}

type rootedThread struct {
	roots []openRoot // the outermost first
	// past has the times of the finished roots, if there are spans.
	past [][2]event.Time
	// fresh says that the thread's last event opened a root.
	fresh bool
	// entered is the function that the last event entered, if that comes ahead of a root's.
	entered string
}

type openRoot struct {
	function string
	probe    int
	start    event.Time
	// duplicate is the start of another probe's report of this call, which is dropped.
	duplicate event.Time
	// hidden says that another report of this call stands for it.
	hidden bool
}

func (u *under) Write(e *event.Event) error {
	switch {
	case e.Kind == event.Exit || e.Kind == event.Exec:
		maps.DeleteFunc(u.threads, func(k calls.Key, _ *rootedThread) bool { return k.PID == e.PID })
	case e.Kind == event.Lost && e.TID == 0 && e.Flags&event.Paired == 0:
		for _, t := range u.threads { // Their ends may be gone, and all that follows would pass for being under them.
			t.roots = t.roots[:0]
		}
	case e.Kind.HasSchema() && !u.keeps(e):
		return nil
	}
	return u.Writer.Write(e)
}

func (u *under) keeps(e *event.Event) bool {
	key := calls.KeyOf(e.PID, e.TID, e.Goroutine)
	t := u.threads[key]
	if e.Kind == event.Call && e.Flags&event.Paired != 0 && u.Starts(e) {
		if t == nil {
			t = &rootedThread{}
			u.threads[key] = t
		}
		hidden := u.Silent || t.entered != "" && t.entered == e.Schema.Function
		t.roots, t.fresh, t.entered = append(t.roots, openRoot{e.Schema.Function, e.Schema.Probe, e.Time, -1, hidden}), true, ""
		return !hidden
	}
	if t == nil {
		return false
	}
	start, fresh := e.Time-event.Time(e.Duration), t.fresh
	if t.fresh, t.entered = false, ""; len(t.roots) == 0 || start < t.roots[0].start {
		i, _ := slices.BinarySearchFunc(t.past, start, func(root [2]event.Time, at event.Time) int { return cmp.Compare(root[1], at) })
		return e.Schema.Span != event.NoSpan && i < len(t.past) && t.past[i][0] <= start
	}
	if e.Kind == event.Call && u.Added && e.Schema.Probe == 0 && u.CallsFirst != nil && u.CallsFirst() {
		t.entered = e.Schema.Function
		return true
	}
	return u.keepsInside(key, t, e, fresh)
}

// keepsInside decides for an event under a thread's open roots, which may be the end of one.
func (u *under) keepsInside(key calls.Key, t *rootedThread, e *event.Event, fresh bool) bool {
	start := e.Time - event.Time(e.Duration)
	ends := e.Kind == event.Return || e.Kind == event.Unwound
	for i := len(t.roots) - 1; i >= 0 && (ends || fresh); i-- {
		switch root := &t.roots[i]; {
		case root.function != e.Schema.Function:
		case ends && root.start == start && root.probe == e.Schema.Probe:
			u.leave(key, t, i, e.Time)
			return !root.hidden
		case !u.Added || root.hidden || e.Schema.Span != event.NoSpan:
		case e.Kind == event.Call && fresh:
			root.duplicate = start
			return false
		case ends && root.duplicate == start:
			return false
		}
		if fresh = false; t.roots[i].start < start {
			break
		}
	}
	return true
}

// leave closes the root at a depth, and any inside it.
func (u *under) leave(key calls.Key, t *rootedThread, depth int, at event.Time) {
	start := t.roots[depth].start
	switch t.roots = t.roots[:depth]; {
	case depth > 0:
	case u.Spans:
		t.past = append(t.past, [2]event.Time{start, at})
	default:
		delete(u.threads, key)
	}
}
