package view

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

type maker func(io.Writer, Options) event.Writer

func topOf(w io.Writer, o Options) event.Writer { return Tables(w, o, Top()) }

func histOf(name string) maker {
	return func(w io.Writer, o Options) event.Writer { return Tables(w, o, Hist(name)) }
}

func countOf(names ...string) maker {
	return func(w io.Writer, o Options) event.Writer { return Tables(w, o, Count(names)) }
}

func selected(s Selection, view maker) maker {
	return func(w io.Writer, o Options) event.Writer { return Select(view(w, o), s) }
}

// show returns a view's output, followed by its notes.
func show(t *testing.T, view maker, o Options, events []event.Event) string {
	var out strings.Builder
	o.Note = func(note string) { out.WriteString(note + "\n") }
	outputtest.Feed(t, view(&out, o), events)
	return out.String()
}

const server = `
	0 10 hidden handle id=1 out= $retval=
	10 10 hidden parse
	12 11 hit poll
	30 10 return parse @10
	40 10 hidden throw
	45 10 unwound throw @40
	900 10 return handle @0 id=1 out=7 $retval=0
	1000 10 hidden handle id=2 out= $retval=
	3500 10 return handle @1000 id=2 out=? $retval=-2`

const crash = `
	0 10 call main
	1 10 call fib
	2 10 call fib
	5 10 return fib @2
	7 10 return fib @1
	8 10 call boom
	9 21 hidden wait
	10 10 exit
	20 0 tick`

const stacks = `
	1 10 hit malloc n=8 <dup<main<_start
	2 10 hit malloc n=8 <grow<main<_start
	3 20 hit malloc n=9 <dup<main<_start`

func TestViews(t *testing.T) {
	tests := []struct {
		name         string
		view         maker
		options      Options
		script, want string
	}{
		{"a tree shows each value once, and unwound calls", Tree, Options{}, server, `
0.000012 app/11          poll()
0.000000 app/10          handle(id=1) {
0.000010 app/10  20.0us    parse()
0.000040 app/10  5.00us    throw()  <unwound>
0.000900 app/10   900us  } handle(out=7) = 0
0.001000 app/10  2.50ms  handle(id=2, out=<optimized out>) = -2`},
		{"a tree of slow calls keeps their callers", Tree, Options{Slower: 10 * time.Microsecond}, server, `
0.000000 app/10          handle(id=1) {
0.000010 app/10  20.0us    parse()
0.000900 app/10   900us  } handle(out=7) = 0
0.001000 app/10  2.50ms  handle(id=2, out=<optimized out>) = -2`},
		{"a tree shows where each thread stood", Tree, Options{}, crash, `
0.000000 app/10          main() {
0.000001 app/10            fib() {
0.000002 app/10  3.00us      fib()
0.000007 app/10  6.00us    } fib
0.000008 app/10  2.00us    boom()  <unfinished>
0.000010 app/10  10.0us  } main  <unfinished>
0.000009 app/21  11.0us  wait()  <unfinished>`},
		{"a tree resumes after a gap that the source repairs", Tree, Options{}, `
			0 10 call main
			1 10 call a
			2 10 lost
			3 10 untimed a
			5 10 return b @2
			6 10 call c
			9 10 return main @0`, `
0.000000 app/10          main() {
0.000001 app/10            a() {
0.000002 app/10              <lost 5 events>
0.000003 app/10            } a  <end lost>
0.000002 app/10  3.00us    b()
0.000006 app/10            c()  <end lost>
0.000009 app/10  9.00us  } main`},
		{"a tree resumes after a gap of unknown threads", Tree, Options{}, `
			1 10 hidden a
			2 0 lost
			3 10 hidden a
			4 10 return a @3`, `
0.000002 -          <lost 5 events>
0.000001 app/10          a()  <end lost>
0.000003 app/10  1.00us  a()`},
		{"a live tree shows a call that blocks", Tree, Options{}, `
			0 10 hidden wait
			300000 0 tick
			400000 10 return wait @0`, `
0.000000 app/10          wait() {
0.400000 app/10   400ms  } wait`},
		{"a tree shows a stack once", Tree, Options{Stacks: true}, `
			0 10 hidden a <main
			1 10 hit b
			2 10 return a @0 <main`, `
0.000000 app/10          a() {
                             a app.c:10
                             main app.c:11
0.000001 app/10            b()
0.000002 app/10  2.00us  } a`},
		{"slow lines", Lines, Options{Slower: 900 * time.Microsecond}, server, `
0.003500 app/10 handle(id=2, out=<optimized out>) = -2  2.50ms`},
		{"top", topOf, Options{}, server, `
CALLS   TOTAL    SELF     P50     P99     MAX  FUNCTION
    2  3.40ms  3.38ms   900us  2.50ms  2.50ms  handle  app.c:3
    1  20.0us  20.0us  20.0us  20.0us  20.0us  parse  app.c:3
    1  5.00us  5.00us       -       -       -  throw  app.c:3  <1 unwound>
    1       -       -       -       -       -  poll  app.c:3`},
		{"top counts recursion once, and tells of losses", topOf, Options{}, crash + "\n21 0 lost", `
CALLS   TOTAL    SELF     P50     P99     MAX  FUNCTION
    1  10.0us  2.00us       -       -       -  main  app.c:3  <1 unfinished>
    2  6.00us  6.00us  3.00us  6.00us  6.00us  fib  app.c:3
    1  2.00us  2.00us       -       -       -  boom  app.c:3  <1 unfinished>
    0       -       -       -       -       -  wait  app.c:3  <1 unfinished>
warning: 5 events were lost, so the counts are too low`},
		{"top ranks samples by samples", topOf, Options{}, `
			1 10 sample a <a<main
			2 10 sample b <a<main
			3 10 sample b <main
			4 10 sample b`, `
cpu-clock: 4 samples
SAMPLES    SELF   TOTAL  FUNCTION
      3  75.00%  75.00%  b  app
      1  25.00%  50.00%  a  app
      0   0.00%  75.00%  main  app`},
		{"a histogram of durations", histOf(""), Options{}, server, `
handle: 2 calls  min 900us  p50 900us  p99 2.50ms  max 2.50ms
  512us..1ms     1 |#
    1ms..2ms     0 |
    2ms..4ms     1 |#

parse: 1 call  min 20.0us  p50 20.0us  p99 20.0us  max 20.0us
  16us..32us     1 |#`},
		{"a histogram of a value", histOf("out"), Options{}, server, `
handle out: 1 value  min 7  p50 7  p99 7  max 7  <1 missing or not a number; try --count>
  4..8     1 |#`},
		{"a histogram as JSON", histOf("out"), Options{JSON: true}, server, `
{"function":"handle","object":"/bin/app","build_id":"8b39","file":"/src/app.c","line":3,"count":1,"value":"out","left_out":1,"min":7,"p50":7,"p99":7,"max":7,"buckets":[{"from":4,"to":8,"count":1}]}`},
		{"counts by value", countOf("n", "$pid"), Options{}, stacks, `
2  malloc(n=8, $pid=10)
1  malloc(n=9, $pid=20)`},
		{"counts leave out what has none of the values", countOf("id"), Options{}, server, `
1  handle(id=1)
1  handle(id=2)`},
		{"a live count warns early of a value that it has not seen", countOf("id"), Options{}, "1 10 hit f\n3000000 0 tick\n3000001 0 tick\n3000002 10 hit g id=1", `
warning: so far, no event has a value named "id"
  list it in the probe, as in 'FUNCTION(id)'
1  g(id=1)`},
		{"slow lines need durations", Lines, Options{Slower: 1}, stacks, `
note: no event has a duration
  probe 'FUNCTION%return' to time calls`},
		{"counts by stack", countOf(), Options{Stacks: true}, stacks, `
2  malloc < dup app.c:11 < main app.c:12
1  malloc < grow app.c:11 < main app.c:12`},
		{"a count as JSON", countOf("v"), Options{JSON: true, Stacks: true}, "1 10 hit f v=? <main", `
{"function":"f","object":"/bin/app","build_id":"8b39","file":"/src/app.c","line":3,"count":1,"values":{"v":null},"missing":{"v":"optimized out"},"stack":[` +
			`{"function":"f","file":"/src/app.c","line":10,"inlined":false,"object":"/bin/app","build_id":"8b39"},` +
			`{"function":"main","file":"/src/app.c","line":11,"inlined":false,"object":"/bin/app","build_id":"8b39"}]}`},
		{"depth counts the calls that remain", selected(Selection{PIDs: []int32{10}, Skip: []string{"m*"}, MaxDepth: 1}, Tree), Options{}, crash, `
0.000001 app/10  6.00us  fib()
0.000008 app/10  2.00us  boom()  <unfinished>`},
		{"a range of time", selected(Selection{From: new(event.Time(2000)), Until: new(event.Time(5000)), Only: []string{"f?b"}}, Lines), Options{}, crash, `
0.000002 app/10 fib()
0.000005 app/10 fib()  3.00us`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if diff := cmp.Diff(tt.want[1:]+"\n", show(t, tt.view, tt.options, outputtest.Script(tt.script))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestStacksAreGroupedByName(t *testing.T) {
	events := outputtest.Script(stacks)
	events[2].Stack.Frames[1].Address += 0x5000
	if got := show(t, countOf(), Options{Stacks: true}, events); !strings.HasPrefix(got, "2  malloc < dup") {
		t.Error(got)
	}
}

func TestCountByMember(t *testing.T) {
	data, mark := value.Begin(nil, value.Struct, false)
	data = value.End(value.AppendWord(value.AppendName(data, "m"), "GET"), mark)
	events := []event.Event{{Kind: event.Call, Schema: outputtest.Schema("handle", "r"), Data: data}}
	if got := show(t, countOf("r->m"), Options{}, events); got != "1  handle(r->m=GET)\n" {
		t.Error(got)
	}
}

func TestCountMarksWhatIsCutOrMissing(t *testing.T) {
	var events []event.Event
	for _, cut := range []bool{true, true, false} {
		data := value.AppendMissing(value.AppendString(nil, "/api", cut), "optimized out")
		events = append(events, event.Event{Kind: event.Call, Schema: outputtest.Schema("handle", "path", "n"), Data: data})
	}
	const values = `"values":{"path":"/api","n":null},"missing":{"n":"optimized out"}`
	testprog.Contains(t, show(t, countOf("path", "n"), Options{JSON: true}, events),
		`"count":2,`+values+`,"truncated":["path"]}`, `"count":1,`+values+`}`)
}

func TestAViewThatCannotApplyIsAnError(t *testing.T) {
	for want, view := range map[string]maker{
		"no event has a duration": histOf(""), "did you mean: n": histOf("nn"), "the events have n": countOf("size"),
	} {
		w := view(io.Discard, Options{})
		if err := w.Write(&outputtest.Script(stacks)[0]); err != nil {
			t.Fatal(err)
		}
		if err := w.Close(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type row struct {
	Kind, Function string
	Depth          int
	Calls          int64
	Time           int64         `json:"time_ns"`
	Total          time.Duration `json:"total_ns"`
	Self           time.Duration `json:"self_ns"`
	Values         struct{ Depth int }
}

func rowsOf(t *testing.T, view maker, events []event.Event) (rows []row) {
	for text := range bytes.Lines([]byte(show(t, view, Options{JSON: true}, events))) {
		var r row
		if err := json.Unmarshal(text, &r); err != nil {
			t.Fatal(err)
		}
		rows = append(rows, r)
	}
	return rows
}

func TestJSONViewsEqualTheModel(t *testing.T) {
	for seed := range uint64(8) {
		forest, sums := outputtest.Grow(seed, 200), map[string]outputtest.Sum{}
		for _, r := range rowsOf(t, topOf, forest.Events) {
			sums[r.Function] = outputtest.Sum{Calls: r.Calls, Total: r.Total, Self: r.Self}
		}
		if diff := cmp.Diff(forest.Sums(), sums); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
		maxDepth := 1 + int(seed)
		tree := rowsOf(t, selected(Selection{MaxDepth: maxDepth}, Tree), forest.Events)
		shallow := slices.DeleteFunc(forest.Calls, func(c outputtest.Call) bool { return c.Depth >= maxDepth })
		if len(tree) != 2*len(shallow) || !slices.IsSortedFunc(tree, func(a, b row) int { return int(a.Time - b.Time) }) {
			t.Fatalf("seed %d: %d lines for %d calls, or not in time order", seed, len(tree), len(shallow))
		}
		for _, r := range tree {
			if r.Depth != r.Values.Depth {
				t.Fatalf("seed %d: %+v", seed, r)
			}
		}
	}
}

// BenchmarkViews times each view alone, for one event.
func BenchmarkViews(b *testing.B) {
	events := outputtest.Grow(1, 2000).Events
	for name, view := range map[string]maker{"lines": Lines, "tree": Tree, "top": topOf, "hist": histOf(""), "count": countOf("depth")} {
		b.Run(name, func(b *testing.B) {
			w := view(io.Discard, Options{})
			for i := 0; b.Loop(); i++ {
				if err := w.Write(&events[i%len(events)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
