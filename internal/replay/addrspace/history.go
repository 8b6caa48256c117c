package addrspace

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// History holds every layout that every process has had. The zero History is
// ready to use.
type History struct {
	now      Current
	versions map[int32][]version
	budget   budget
}

// version is a process's layout from change.since on.
type version struct {
	change piece
	layout Layout
	forked event.Time // when this process was forked: it had nothing earlier
}

// Apply takes a Map, Unmap, Fork, Exec or Exit into account, and ignores other
// events. It fails once the history takes too much memory.
func (h *History) Apply(e *event.Event) error {
	change, ok := changeOf(e)
	if !ok {
		return nil
	}
	h.now.apply(e, change)
	past := h.versions[e.PID]
	v := version{change: change, layout: h.now.Of(e.PID), forked: math.MinInt64}
	if e.Kind == event.Fork {
		v.forked = e.Time
	} else if len(past) > 0 {
		v.forked = past[len(past)-1].forked
	}
	grow.Put(&h.versions, e.PID, append(past, v))
	return h.budget.spend(change, h.layouts)
}

func (h *History) layouts(yield func(Layout) bool) {
	for _, versions := range h.versions {
		for i := range versions {
			if !yield(versions[i].layout) {
				return
			}
		}
	}
}

// PIDs returns the processes that the history knows, in ascending order. The
// kernel's mappings, which some tools give to pid -1, do not count.
func (h *History) PIDs() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.versions)), func(pid int32) bool { return pid <= 0 })
}

// Layout returns the layout of a process at a time.
func (h *History) Layout(pid int32, t event.Time) Layout {
	if i := indexAt(h.versions[pid], t); i >= 0 {
		return h.versions[pid][i].layout
	}
	return Layout{}
}

func indexAt(versions []version, t event.Time) int {
	return sort.Search(len(versions), func(i int) bool { return versions[i].change.since > t }) - 1
}

// At returns the span that holds an address of a process at a time. Its end is
// known only as far as events have been applied.
func (h *History) At(pid int32, t event.Time, a addr.Runtime) (event.MappingSpan, bool) {
	versions := h.versions[pid]
	i := indexAt(versions, t)
	if i < 0 || versions[i].layout.find(a) == nil {
		return event.MappingSpan{}, false
	}
	for ; i+1 < len(versions); i++ {
		if next := &versions[i+1].change; next.start <= a && a < next.end {
			return versions[i].span(pid, versions[i].layout.find(a).clip(next.start, next.end), next), true
		}
	}
	return versions[i].span(pid, *versions[i].layout.find(a), nil), true
}

// Query selects spans. The zero Query selects all.
type Query struct {
	PIDs []int32
	At   *event.Time // only those that lasted over this moment
	Code bool        // only those that may hold code
}

// maxSpans bounds a list. Each fork repeats its parent's mappings, so a small
// history can have billions.
var maxSpans = 1 << 21

// Spans returns spans by their start in time. It fails if there are too many.
func (h *History) Spans(q Query) ([]event.MappingSpan, error) {
	met, wanted := 0, 0
	wants := func(p *piece) bool { return (q.At == nil || p.since <= *q.At) && (!q.Code || HoldsCode(p.mapping)) }
	for e := range h.endings(q) {
		e.each(func(p piece) {
			if met++; wants(&p) {
				wanted++
			}
		})
		if wanted > maxSpans || met > 16*maxSpans {
			return nil, fmt.Errorf("there are over %d mappings to list", maxSpans)
		}
	}
	spans := make([]event.MappingSpan, 0, wanted)
	for e := range h.endings(q) {
		e.each(func(p piece) {
			if wants(&p) {
				spans = append(spans, e.span(e.pid, p, e.next))
			}
		})
	}
	slices.SortStableFunc(spans, func(a, b event.MappingSpan) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.PID, b.PID), cmp.Compare(a.Start, b.Start))
	})
	return spans, nil
}

// ending is a version and the change that follows it, if any does.
type ending struct {
	*version
	pid  int32
	next *piece
}

// endings yields those that may end a span that q selects.
func (h *History) endings(q Query) iter.Seq[ending] {
	return func(yield func(ending) bool) {
		for pid, versions := range h.versions {
			if len(q.PIDs) > 0 && !slices.Contains(q.PIDs, pid) {
				continue
			}
			for i := range versions {
				e := ending{version: &versions[i], pid: pid}
				if i+1 < len(versions) {
					e.next = &versions[i+1].change
				}
				if (q.At == nil || e.forked <= *q.At && (e.next == nil || e.next.since > *q.At)) && !yield(e) {
					return
				}
			}
		}
	}
}

// each visits the pieces that the change ends, or all that are left at the last.
func (e ending) each(visit func(piece)) {
	if e.next == nil {
		e.layout.root.each(0, math.MaxUint64, visit)
	} else {
		e.layout.root.each(e.next.start, e.next.end, visit)
	}
}

func (v *version) span(pid int32, p piece, ending *piece) event.MappingSpan {
	s := event.MappingSpan{PID: pid, Mapping: *p.mapping, From: max(p.since, v.forked)}
	if !s.WholeObject {
		s.Offset += addr.Offset(p.start - s.Start)
	}
	s.Start, s.End = p.start, p.end
	if ending != nil {
		s.To, s.Ended = ending.since, true
	}
	return s
}

// Spans returns all that is mapped now, by process and address.
func (c *Current) Spans() (spans []event.MappingSpan) {
	for _, pid := range slices.Sorted(maps.Keys(c.layouts)) {
		v := version{forked: math.MinInt64}
		c.Of(pid).root.each(0, math.MaxUint64, func(p piece) { spans = append(spans, v.span(pid, p, nil)) })
	}
	return spans
}
