package flight

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// observer spells each hit with the file that was mapped at its address.
type observer struct {
	t      *testing.T
	spaces addrspace.Current
	now    event.Time
	hits   []string
	times  []event.Time
	notes  []string
}

func (o *observer) Write(e *event.Event) error {
	if e.Time < o.now || e.Kind == event.Lost {
		o.t.Errorf("a %s at %d follows time %d", e.Kind, e.Time, o.now)
	}
	if o.now = e.Time; e.Kind == event.Note {
		o.notes = append(o.notes, e.Text)
	} else if e.Kind.HasSchema() {
		o.times = append(o.times, e.Time)
		o.hits = append(o.hits, fmt.Sprintf("%d %d %s %x %s", e.Time, e.PID, e.Schema.Name, e.Data, o.spaces.Of(e.PID).At(e.Addr).Path))
	}
	return o.spaces.Apply(e)
}

func (*observer) Close() error { return nil }

// fly records a minute in which processes come and go, and map files anew.
func fly(t *testing.T, seed uint64, last time.Duration, budget int) (all, kept *observer, warnings []string) {
	all, kept = &observer{t: t}, &observer{t: t}
	r, err := New(kept, &event.Info{}, last, budget, func(s string) { warnings = append(warnings, s) })
	testprog.Check(t, err)
	random, now := rand.New(rand.NewPCG(seed, 0)), event.Time(0)
	write := func(e event.Event) {
		e.Time = now
		testprog.Check(t, all.Write(&e))
		testprog.Check(t, r.Write(&e))
	}
	mapping := func(start addr.Runtime) *event.Mapping {
		return &event.Mapping{Start: start, End: 0x9000, Path: fmt.Sprint("lib", now), Perms: event.Executable}
	}
	write(event.Event{Kind: event.Map, PID: 1, Mapping: mapping(0x1000)})
	write(event.Event{Kind: event.Note, Flags: event.Warning, Text: "armed late"})
	write(event.Event{Kind: event.Call, Flags: event.Paired, PID: 1, TID: 9, Addr: 0x1000, Schema: &event.Schema{Name: "hangs"}})
	pids, hit := []int32{1}, &event.Schema{Name: "hit", Fields: []event.Field{{Name: "n"}}}
	for next := int32(2); now < event.Time(time.Minute); now += event.Time(random.IntN(3) * 2e6) {
		i := random.IntN(len(pids))
		switch pid, choice := pids[i], random.IntN(200); {
		case choice == 0:
			write(event.Event{Kind: event.Fork, PID: next, Parent: pid})
			pids, next = append(pids, next), next+1
		case choice == 1 && i > 0:
			write(event.Event{Kind: event.Exit, PID: pid})
			pids = slices.Delete(pids, i, i+1)
		case choice == 2:
			write(event.Event{Kind: event.Map, PID: pid, Mapping: mapping(addr.Runtime(0x2000 + 0x1000*random.IntN(7)))})
		case choice < 20:
			write(event.Event{Kind: event.Tick})
		default:
			data := value.AppendNumber(nil, value.Uint, random.Uint64())
			write(event.Event{Kind: event.Line, PID: pid, TID: pid, Addr: addr.Runtime(0x1000 + random.IntN(0x8000)), Schema: hit, Data: data})
		}
	}
	testprog.Check(t, r.Close())
	if int(r.Kept()) != len(kept.hits) {
		t.Errorf("it counts %d events of %d", r.Kept(), len(kept.hits))
	}
	return all, kept, warnings
}

func TestWindowIsTheEndOfTheRecording(t *testing.T) {
	for seed, tt := range []struct {
		last   time.Duration
		budget int
		note   string
	}{
		{10 * time.Second, Budget, "the last 10s of the recording"},
		{time.Millisecond * 50, Budget, "the last 50ms of the recording"},
		{time.Hour, Budget, "armed late"},
		{time.Hour, 100 << 10, "and not the 1h0m0s that were asked for"},
	} {
		all, kept, warnings := fly(t, uint64(seed), tt.last, tt.budget)
		from, _ := slices.BinarySearch(all.times, all.now-event.Time(tt.last))
		if cut := tt.budget < Budget; cut != (len(warnings) == 1) {
			t.Errorf("%v: warnings %q", tt, warnings)
		} else if cut {
			if from, _ = slices.BinarySearch(all.times, kept.times[1]); len(kept.hits) > len(all.hits)/4 {
				t.Errorf("%d events of %d fit", len(kept.hits), len(all.hits))
			}
		}
		if want := append(all.hits[:1:1], all.hits[max(1, from):]...); !slices.Equal(kept.hits, want) {
			t.Errorf("%v: %d events from %q, want %d from %q", tt, len(kept.hits), kept.hits[:2], len(want), want[:2])
		}
		testprog.Contains(t, strings.Join(kept.notes, "\n"), "armed late", tt.note)
	}
}
