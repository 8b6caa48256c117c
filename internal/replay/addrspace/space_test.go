package addrspace

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

const pids, addresses = 4, 24

// cell is what the naive model knows of one address.
type cell struct {
	path   string
	offset addr.Offset
	from   event.Time
}

type model [pids + 1][addresses]cell

func (m *model) apply(e *event.Event) {
	for a := range addr.Runtime(addresses) {
		c := &m[e.PID][a]
		switch {
		case e.Kind == event.Fork && e.Parent == e.PID:
		case e.Kind == event.Fork:
			if *c = m[e.Parent][a]; c.path != "" {
				c.from = e.Time
			}
		case e.Kind == event.Exec || e.Kind == event.Exit:
			*c = cell{}
		case a < e.Mapping.Start || a >= e.Mapping.End:
		case e.Kind == event.Unmap:
			*c = cell{}
		default:
			*c = cell{e.Mapping.Path, e.Mapping.Offset + addr.Offset(a-e.Mapping.Start), e.Time}
		}
	}
}

func randomEvent(r *rand.Rand, now int) *event.Event {
	kinds := []event.Kind{event.Map, event.Map, event.Map, event.Map, event.Map, event.Unmap, event.Fork, event.Exec, event.Exit}
	start := r.IntN(addresses)
	return &event.Event{
		Kind: kinds[r.IntN(len(kinds))], Time: event.Time(now), PID: 1 + r.Int32N(pids), Parent: 1 + r.Int32N(pids),
		Mapping: &event.Mapping{
			Start: addr.Runtime(start), End: addr.Runtime(start + r.IntN(addresses-start+1)),
			Offset: addr.Offset(r.IntN(100)), Path: strconv.Itoa(now),
		},
	}
}

func TestAgreesWithNaiveModel(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		var h History
		var state model
		var states []model
		var layouts [][pids + 1]Layout
		for now := range 80 {
			e := randomEvent(r, now)
			if err := h.Apply(e); err != nil {
				t.Fatal(err)
			}
			state.apply(e)
			states = append(states, state)
			layouts = append(layouts, [...]Layout{{}, h.now.Of(1), h.now.Of(2), h.now.Of(3), h.now.Of(4)})
		}
		for pid := int32(1); pid <= pids; pid++ {
			spans, _ := h.Spans(Query{PIDs: []int32{pid}})
			for now := range states {
				at := event.Time(now)
				lasting := slices.DeleteFunc(slices.Clone(spans), func(s event.MappingSpan) bool { return s.From > at || s.Ended && s.To <= at })
				if got, _ := h.Spans(Query{PIDs: []int32{pid}, At: &at}); !slices.Equal(got, lasting) {
					t.Fatalf("seed %d, time %d: the spans are %+v, want %+v", seed, now, got, lasting)
				}
				for a := range addr.Runtime(addresses) {
					want := states[now][pid][a]
					var got cell
					span, ok := h.At(pid, event.Time(now), a)
					if ok {
						got = cell{span.Path, span.Offset + addr.Offset(a-span.Start), span.From}
					}
					end := slices.IndexFunc(states[now:], func(m model) bool { return m[pid][a] != want })
					streamed := layouts[now][pid].At(a)
					switch covering := covering(lasting, a); {
					case got != want, ok != (streamed != nil), ok && streamed.Path != want.path:
						t.Fatalf("seed %d, pid %d, time %d, address %d: history has %v, stream %v, want %v", seed, pid, now, a, got, streamed, want)
					case ok && (span.Ended != (end >= 0) || span.Ended && int(span.To) != now+end):
						t.Fatalf("seed %d: %+v should end %d after %d", seed, span, end, now)
					case ok && !slices.Equal(covering, []event.MappingSpan{span}), !ok && len(covering) > 0:
						t.Fatalf("seed %d: the list has %+v where At gives %+v", seed, covering, span)
					}
				}
			}
		}
	}
}

// A layout that no one has seen grows in place. One that was seen must not change.
func TestSnapshotsLeaveEarlierLayoutsAlone(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		var c Current
		var state model
		var next addr.Runtime
		type look struct {
			layout Layout
			pid    int32
			state  model
		}
		var looks []look
		for now := range 60 {
			e := randomEvent(r, now)
			if r.IntN(8) > 0 {
				next = (next + 1) % addresses
				e = &event.Event{Kind: event.Map, PID: 1, Mapping: &event.Mapping{Start: next, End: next + 1, Path: fmt.Sprint(now)}}
			}
			if err := c.Apply(e); err != nil {
				t.Fatal(err)
			}
			if state.apply(e); r.IntN(10) == 0 {
				pid := 1 + r.Int32N(pids)
				looks = append(looks, look{c.Of(pid), pid, state})
			}
		}
		for _, l := range append(looks, look{c.Of(1), 1, state}) {
			for a := range addr.Runtime(addresses) {
				if got, want := cmp.Or(l.layout.At(a), new(event.Mapping)).Path, l.state[l.pid][a].path; got != want {
					t.Fatalf("seed %d, pid %d: address %d has %q, want %q", seed, l.pid, a, got, want)
				}
			}
		}
	}
}

func covering(spans []event.MappingSpan, a addr.Runtime) (found []event.MappingSpan) {
	for i := range spans {
		if s := &spans[i]; s.Start <= a && a < s.End {
			found = append(found, *s)
		}
	}
	return found
}

func TestMemoryIsFlatOverManyForks(t *testing.T) {
	var c Current
	mapAt := func(pid int32, a addr.Runtime) {
		_ = c.Apply(&event.Event{Kind: event.Map, PID: pid, Mapping: &event.Mapping{Start: a, End: a + 1}})
	}
	for a := range addr.Runtime(1000) {
		mapAt(1, a)
	}
	before := heap()
	for child := int32(2); child < 30_000; child++ {
		_ = c.Apply(&event.Event{Kind: event.Fork, PID: child, Parent: 1})
		mapAt(child, 500)
		_ = c.Apply(&event.Event{Kind: event.Exit, PID: child})
	}
	if after := heap(); after > before+200_000 || c.Of(1).At(999) == nil {
		t.Errorf("the heap grew from %d to %d bytes, or the parent lost its mappings", before, after)
	}
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestLimitOnMemory(t *testing.T) {
	defer func(limit int) { maxBytes = limit }(maxBytes)
	maxBytes = 4 << 20
	page := func(i int) *event.Mapping { return &event.Mapping{Start: addr.Runtime(i), End: addr.Runtime(i + 1)} }
	for name, next := range map[string]func(i int) event.Event{
		"mappings":  func(i int) event.Event { return event.Event{Kind: event.Map, PID: 1, Mapping: page(i)} },
		"processes": func(i int) event.Event { return event.Event{Kind: event.Fork, PID: int32(i + 2), Parent: 1} },
		"long paths": func(i int) event.Event {
			m := page(i)
			m.Path = strings.Repeat("p", 100_000)
			return event.Event{Kind: event.Map, PID: 1, Mapping: m}
		},
	} {
		for _, apply := range []func(*event.Event) error{new(Current).Apply, new(History).Apply} {
			before, err := heap(), apply(&event.Event{Kind: event.Map, PID: 1, Mapping: page(0)})
			for i := 0; err == nil && i < 100_000; i++ {
				err = apply(new(next(i)))
			}
			if held := heap() - before; err == nil || held > maxBytes*3/2 || held < maxBytes/8 {
				t.Errorf("%s: %d bytes are held, and the error is %v", name, held, err)
			}
			runtime.KeepAlive(apply)
		}
	}
	// What is shared counts once, and what is gone not at all.
	var c Current
	for i := range 30_000 {
		for _, e := range []event.Event{{Kind: event.Map, PID: 1, Mapping: page(i % 1000)}, {Kind: event.Fork, PID: int32(2 + i%1000), Parent: 1}} {
			if err := c.Apply(&e); err != nil {
				t.Fatalf("after %d forks: %v", i, err)
			}
		}
	}
}

func TestLimitOnSpans(t *testing.T) {
	defer func(limit int) { maxSpans = limit }(maxSpans)
	maxSpans = 1000
	var h History
	for i := range 100 {
		_ = h.Apply(&event.Event{Kind: event.Map, PID: 1, Mapping: &event.Mapping{Start: addr.Runtime(i), End: addr.Runtime(i + 1)}})
	}
	for i := range event.Time(100) {
		_ = h.Apply(&event.Event{Kind: event.Fork, PID: 2, Parent: 1, Time: i})
	}
	if _, err := h.Spans(Query{}); err == nil {
		t.Error("10,100 spans are listed")
	}
	if spans, err := h.Spans(Query{At: new(event.Time(50))}); len(spans) != 200 || err != nil {
		t.Errorf("at one time there are %d spans: %v", len(spans), err)
	}
}
