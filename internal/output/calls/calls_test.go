package calls

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
)

// checker holds the nester to its promises, and sums up what it reports.
type checker struct {
	t      *testing.T
	sums   map[string]outputtest.Sum
	paths  map[string]int
	opened map[Key][]string
}

func (k *checker) Open(c *Call) {
	if around := k.opened[c.Thread.Key()]; len(around) != c.Depth {
		k.t.Fatalf("%s opened at depth %d inside %v", c.Function.Label, c.Depth, around)
	}
	k.opened[c.Thread.Key()] = append(k.opened[c.Thread.Key()], c.Function.Label)
}

func (k *checker) Finish(c *Call) {
	around := k.opened[c.Thread.Key()]
	if c.Opened {
		around = around[:len(around)-1]
		k.opened[c.Thread.Key()] = around
	}
	if len(around) != c.Depth || c.Self < 0 || c.Net < 0 || c.Self > c.Duration() || c.Net > c.Duration() {
		k.t.Fatalf("inside %v: %+v", around, c)
	}
	if c.Counted() {
		s := k.sums[c.Function.Label]
		k.sums[c.Function.Label] = outputtest.Sum{Calls: s.Calls + 1, Total: s.Total + c.Net, Self: s.Self + c.Self}
		k.paths[strings.Join(append(slices.Clone(around), c.Function.Label), ";")]++
	}
}

func check(t *testing.T, slower time.Duration, events []event.Event) *checker {
	k := &checker{t, map[string]outputtest.Sum{}, map[string]int{}, map[Key][]string{}}
	n := Nester{Visitor: k, Slower: slower}
	for i := range events {
		n.Add(&events[i])
	}
	n.Close()
	for key, open := range k.opened {
		if len(open) > 0 {
			t.Fatalf("%v left open in %v", open, key)
		}
	}
	return k
}

func TestSumsEqualTheModel(t *testing.T) {
	for seed := range uint64(60) {
		unpaired := [][]string{nil, {"f2"}, {"f0", "f1", "f2", "f3", "f4", "f5"}}[seed%3]
		forest := outputtest.Grow(seed, 400, unpaired...)
		if diff := cmp.Diff(forest.Sums(), check(t, 0, forest.Events).sums); diff != "" {
			t.Fatalf("seed %d, unpaired %v:\n%s", seed, unpaired, diff)
		}
	}
}

func TestSlowerKeepsPathsAndSelfTime(t *testing.T) {
	for seed := range uint64(20) {
		forest, slower := outputtest.Grow(seed, 400), time.Duration(seed%4)*5000
		paths, self := map[string]int{}, time.Duration(0)
		for _, c := range forest.Calls {
			if slower == 0 || time.Duration(c.End-c.Start) > slower {
				paths[c.Path]++
				self += c.Self
			}
		}
		got := check(t, slower, forest.Events)
		for _, s := range got.sums {
			self -= s.Self
		}
		if diff := cmp.Diff(paths, got.paths); diff != "" || self != 0 {
			t.Fatalf("seed %d: self time is off by %v\n%s", seed, self, diff)
		}
	}
}

// Whatever is lost, each end that was seen counts, and no time counts twice.
func TestRandomLosses(t *testing.T) {
	for seed := range uint64(40) {
		forest, random := outputtest.Grow(seed, 300), rand.New(rand.NewPCG(seed, 1))
		var events []event.Event
		var ends int64
		for _, e := range forest.Events {
			if random.IntN(10) == 0 {
				e = event.Event{Kind: event.Lost, Time: e.Time, Count: 1}
			} else if e.Kind != event.Call && e.Schema.Function == "f1" {
				ends++
			}
			events = append(events, e)
		}
		got := check(t, 0, events)
		var self time.Duration
		for _, s := range got.sums {
			self += s.Self
		}
		const threads = 4
		if got.sums["f1"].Calls != ends || self > threads*time.Duration(events[len(events)-1].Time) {
			t.Fatalf("seed %d: %d calls of f1, want %d; self time %v", seed, got.sums["f1"].Calls, ends, self)
		}
	}
}

func TestLedgerStaysSmallAndClose(t *testing.T) {
	const calls, each = 1_000_000, 7
	var l ledger
	for i := range event.Time(calls) {
		l.add(each, l.covered)
		l.remember(10*i, l.covered-each)
	}
	if len(l.starts) > 7000 {
		t.Errorf("the ledger keeps %d starts", len(l.starts))
	}
	for _, inside := range []time.Duration{1, 100, 999, 54321, calls - 1, calls} {
		got, want := l.covered-l.coveredAt(event.Time(10*(calls-inside))), each*inside
		if got > want || want-got > want>>precision {
			t.Errorf("the last %d calls cover %d, want %d", inside, got, want)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var n Nester
	s := outputtest.Schema("f")
	for i := range uint64(10 * idleThreads) {
		n.Add(&event.Event{Kind: event.Return, Goroutine: i + 1, Schema: s})
	}
	for range maxDepth + 10 {
		n.Add(&event.Event{Kind: event.Call, Flags: event.Paired, Schema: s})
	}
	if len(n.threads) > 2*idleThreads || len(n.last.open) != maxDepth {
		t.Errorf("%d threads, %d open calls", len(n.threads), len(n.last.open))
	}
}

func TestFunctionIdentity(t *testing.T) {
	var functions Functions
	plain := functions.Of(&event.Event{Kind: event.Call, Schema: outputtest.Schema("f")})
	for name, tt := range map[string]struct {
		change func(*event.Schema)
		same   bool
	}{
		"an inlined copy":            {func(s *event.Schema) { s.InlinedIn, s.Offset, s.Line = "g", 9, 4 }, true},
		"another spelling of a path": {func(s *event.Schema) { s.File = "/src/x/../app.c" }, true},
		"a static in another file":   {func(s *event.Schema) { s.File = "/src/net/app.c" }, false},
		"another build":              {func(s *event.Schema) { s.BuildID = "\x01" }, false},
	} {
		s := outputtest.Schema("f")
		if tt.change(s); (functions.Of(&event.Event{Kind: event.Return, Schema: s}) == plain) != tt.same {
			t.Errorf("%s: same function = %v", name, !tt.same)
		}
	}
}

// FuzzNester gives the nester events in any order, as a damaged file could.
func FuzzNester(f *testing.F) {
	f.Add([]byte("\x01\x01\x05\x00\x01\x11\x05\x00\x0b\x00\x01\x00\x02\x01\x05\x0b"))
	var schemas [4]*event.Schema
	for i := range schemas {
		schemas[i] = outputtest.Schema(fmt.Sprint(i))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var events []event.Event
		var now event.Time
		for ; len(data) >= 4; data = data[4:] {
			now += event.Time(int8(data[2]))
			events = append(events, event.Event{
				Kind: event.Kind(data[0] % 20), Flags: event.Flags(data[1] % 16), Schema: schemas[data[1]>>4&3],
				TID: int32(data[1] >> 6), Time: now, Duration: time.Duration(int8(data[3])),
			})
		}
		check(t, time.Duration(len(data)), events)
	})
}

func TestBatchesSumAsTheirEventsDo(t *testing.T) {
	forest := outputtest.Grow(1, 2000, "f2")
	k := &checker{t, map[string]outputtest.Sum{}, map[string]int{}, map[Key][]string{}}
	n := Nester{Visitor: k}
	batch, inBatches := event.Event{Kind: event.Batch, Calls: &event.Calls{}}, 0
	flush := func() {
		if inBatches += len(batch.Calls.List); len(batch.Calls.List) > 0 {
			n.AddBatch(&batch)
		}
		batch.Calls.Reset()
	}
	for _, e := range forest.Events {
		if e.Flags != event.Paired || e.Kind == event.Unwound || e.Goroutine != 0 {
			flush()
			n.Add(&e)
			continue
		}
		s, at := batch.Calls, uint16(len(batch.Calls.List))
		if e.Kind == event.Call {
			e.Duration = event.Entering
		}
		s.Threads, s.Sites = append(s.Threads, event.BatchThread{PID: e.PID, TID: e.TID}), append(s.Sites, event.BatchSite{Schema: e.Schema})
		s.List = append(s.List, event.BatchEntry{Duration: e.Duration, After: uint32(e.Time), Thread: at, Site: at})
	}
	flush()
	n.Close()
	if diff := cmp.Diff(forest.Sums(), k.sums); diff != "" || inBatches < 1000 {
		t.Errorf("with %d events in batches:\n%s", inBatches, diff)
	}
}
