// Package outputtest is for tests only. It makes events whose true nesting is
// known, and drives a page in Chromium or Firefox.
package outputtest

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// Call is a call as it really happened.
type Call struct {
	Function   string
	Path       string // "outer;inner", with this call last
	Start, End event.Time
	Self       time.Duration
	Depth      int
	Unwound    bool
	// Recursive says that a call around it is of the same function.
	Recursive bool
}

// Forest is the calls of a few threads and goroutines, and their events.
type Forest struct {
	Calls  []Call
	Events []event.Event
}

type grower struct {
	Forest
	random   *rand.Rand
	schemas  map[string]*event.Schema
	unpaired map[string]bool
	now      event.Time
	who      event.Event
}

// Grow makes a random forest of the functions f0 to f5. Those in unpaired give
// only a Return; f1 is probed as %return is, and the rest as instrumented code is.
func Grow(seed uint64, callsPerThread int, unpaired ...string) *Forest {
	g := &grower{random: rand.New(rand.NewPCG(seed, 0)), schemas: map[string]*event.Schema{}, unpaired: map[string]bool{}}
	for _, name := range unpaired {
		g.unpaired[name] = true
	}
	for _, g.who = range []event.Event{{PID: 7, TID: 7}, {PID: 7, TID: 8}, {PID: 9, Goroutine: 1}, {PID: 9, Goroutine: 2}} {
		g.now = 0
		for goal := len(g.Calls) + callsPerThread; len(g.Calls) < goal; {
			g.grow(nil)
		}
	}
	slices.SortStableFunc(g.Events, func(a, b event.Event) int { return cmp.Compare(a.Time, b.Time) })
	return &g.Forest
}

func (g *grower) grow(outer []string) time.Duration {
	name := "f" + strconv.Itoa(g.random.IntN(6))
	c := Call{Function: name, Depth: len(outer), Recursive: slices.Contains(outer, name), Unwound: g.random.IntN(20) == 0}
	for _, caller := range outer {
		c.Path += caller + ";"
	}
	c.Path += name
	c.Start = g.step()
	flags := event.Paired
	switch {
	case g.unpaired[name]:
		flags = 0
	case name == "f1":
		g.emit(event.Call, flags|event.Hidden, &c)
	default:
		g.emit(event.Call, flags, &c)
	}
	for range g.random.IntN(max(1, 5-len(outer)/2)) {
		c.Self -= g.grow(append(outer, name))
	}
	c.End = g.step()
	c.Self += time.Duration(c.End - c.Start)
	if c.Unwound {
		g.emit(event.Unwound, flags, &c)
	} else {
		g.emit(event.Return, flags, &c)
	}
	g.Calls = append(g.Calls, c)
	return time.Duration(c.End - c.Start)
}

// step moves the clock. Where all calls are paired it often stays, as a coarse one does.
func (g *grower) step() event.Time {
	if len(g.unpaired) > 0 || g.random.IntN(4) > 0 {
		g.now += 1 + event.Time(g.random.IntN(1<<g.random.IntN(16)))
	}
	return g.now
}

func (g *grower) emit(kind event.Kind, flags event.Flags, c *Call) {
	s := g.schemas[c.Function]
	if s == nil || g.random.IntN(50) == 0 { // Equal schemas need not share a pointer.
		s = Schema(c.Function, "depth")
		g.schemas[c.Function] = s
	}
	e := g.who
	e.Kind, e.Flags, e.Time, e.Comm, e.Schema = kind, flags, g.now, "app", s
	e.Data = value.AppendNumber(nil, value.Int, uint64(c.Depth))
	if kind != event.Call {
		e.Duration = time.Duration(c.End - c.Start)
	}
	if e.Goroutine != 0 {
		e.TID = 9 + g.random.Int32N(2)
	}
	g.Events = append(g.Events, e)
}

// Sum is what a table should say of one function.
type Sum struct {
	Calls       int64
	Total, Self time.Duration
}

// Sums adds the calls up by function, in the plainest way.
func (f *Forest) Sums() map[string]Sum {
	sums := map[string]Sum{}
	for _, c := range f.Calls {
		s := sums[c.Function]
		s.Calls, s.Self = s.Calls+1, s.Self+c.Self
		if !c.Recursive {
			s.Total += time.Duration(c.End - c.Start)
		}
		sums[c.Function] = s
	}
	return sums
}

// Feed gives a writer the events and closes it. It spoils each event's Data
// afterwards, as a reader would.
func Feed(t testing.TB, w event.Writer, events []event.Event) {
	t.Helper()
	var data []byte
	for _, e := range events {
		data = append(data[:0], e.Data...)
		e.Data = data
		if err := w.Write(&e); err != nil {
			t.Fatal(err)
		}
		clear(data)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}
