// Package output tests the views and exports through the sonde binary, with
// each format's real reader as the judge.
package output

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// nasty would end a script, a string, a folded frame or a line, and is not UTF-8.
const nasty = "</script><img src=//localhost/x>'\"\\;a\nb\xff{{data}}"

// nastyShown is how a terminal shows it.
const nastyShown = `</script><img src=//localhost/x>'"\;a\nb\xff{{data}}`

var recorded = time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)

type workspace struct {
	*testprog.Dir
	t     *testing.T
	sonde string
}

func newWorkspace(t *testing.T) workspace {
	return workspace{testprog.NewDir(t, nil), t, testprog.Sonde(t)}
}

func (w workspace) writeTrace(name, host string, events []event.Event) {
	w.t.Helper()
	var file bytes.Buffer
	info := &event.Info{Format: "sonde", Arch: addr.AMD64, Host: host, Command: []string{"./app", host}, Start: recorded}
	writer, err := tracefile.NewWriter(&file, info)
	if err != nil {
		w.t.Fatal(err)
	}
	outputtest.Feed(w.t, writer, events)
	w.Write(name, file.String())
}

func (w workspace) convert(format, out string, rest ...string) string {
	w.t.Helper()
	return w.Must(w.sonde, append([]string{"convert", "--to", format, "-o", out}, rest...)...)
}

// top returns the table that the exports are held against.
func (w workspace) top(trace string) map[string]outputtest.Sum {
	w.t.Helper()
	return sumsOf(w.t, w.Must(w.sonde, "report", "--top", "--json", trace))
}

func sumsOf(t *testing.T, lines string) map[string]outputtest.Sum {
	t.Helper()
	type row struct {
		Function string
		Calls    int64
		Total    time.Duration `json:"total_ns"`
		Self     time.Duration `json:"self_ns"`
	}
	sums := map[string]outputtest.Sum{}
	for _, r := range testprog.JSONLines[row](t, lines) {
		sums[r.Function] = outputtest.Sum{Calls: r.Calls, Total: r.Total, Self: r.Self}
	}
	return sums
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// awkward has a call with every sort of value and a stack, a call with a nasty
// name inside it, a library that comes and goes, and a gap.
func awkward() []event.Event {
	events := outputtest.Script(`
		100 10 hidden handle
		400 10 hidden x
		600 10 return x @400
		900 10 return handle @100 <route<main
		950 10 hit dlopen path=libplug
		960 0 lost`)
	events[1].Schema = outputtest.Schema(nasty)
	events[2].Schema = events[1].Schema
	events[4].Kind = event.Dlopen

	handle := &events[3]
	handle.Schema = outputtest.Schema("handle", "id", "text", "cut", "big", "p", "w", "list", "$retval")
	events[0].Schema = handle.Schema
	handle.Stack.Frames[0].Inlined = true
	data := value.AppendString(value.AppendString(value.AppendNumber(nil, value.Int, 3), nasty, false), "abc", true)
	data = value.AppendNumber(value.AppendNumber(data, value.Uint, 1<<64-1), value.Hex, 0xbeef)
	data, mark := value.Begin(value.AppendMissing(data, "optimized out"), value.List, false)
	handle.Data = value.AppendNumber(value.End(value.AppendWord(data, "GET"), mark), value.Int, ^uint64(1))

	plugin := &event.Mapping{Start: 0x7000, End: 0x8000, Perms: event.Executable, Path: "/lib/libplug.so", BuildID: "\xa8\x2f"}
	events = slices.Insert(events, 0, event.Event{Kind: event.Map, PID: 10, Time: 50_000, Mapping: plugin})
	return append(events, event.Event{Kind: event.Unmap, PID: 10, Time: 970_000, Mapping: plugin})
}

// uneven has samples whose periods differ: burst has a third of the samples and 98% of the page faults.
func uneven() []event.Event {
	events := outputtest.Script("1 10 sample trickle <main\n2 10 sample trickle <main\n3 10 sample burst <main")
	for i, period := range []uint64{10, 10, 980} {
		events[i].Count, events[i].Schema.Name = period, "page-faults"
	}
	return events
}

func TestSamplesAreWeightedByPeriod(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeTrace("t", "a", uneven())
	equal(t, "--top", `page-faults: 3 samples, weighted by their periods, which sum to 1000
SAMPLES    SELF   TOTAL  FUNCTION
      1  98.00%  98.00%  burst  app
      2   2.00%   2.00%  trickle  app
      0   0.00% 100.00%  main  app
`, w.Must(w.sonde, "report", "--top", "t"))
	testprog.Contains(t, w.Must(w.sonde, "report", "--top", "--json", "t"), `"samples":0,"total_samples":3,"total_period":1000`)
	equal(t, "folded", "main;trickle 20\nmain;burst 980\n", w.convert("folded", "-", "t"))
	p, err := profile.ParseData([]byte(w.convert("pprof", "-", "t")))
	testprog.Check(t, err)
	shown, err := p.SampleIndexByName("")
	testprog.Check(t, err)
	equal(t, "what pprof shows", []int64{20, 980}, []int64{p.Sample[0].Value[shown], p.Sample[1].Value[shown]})
}

func TestViewFlags(t *testing.T) {
	w := newWorkspace(t)
	w.writeTrace("t", "a", outputtest.Script(`
		1 10 call f n=1 m=2
		2 20 hit g n=1
		3 10 hit g n=4
		9 10 return f @1 n=1 m=2`))
	for flags, want := range map[string]string{
		"--count":                            "2  g\n1  f\n",
		"--count=n,m --skip g":               "1  f(n=1, m=2)\n",
		"--hist=n --only f":                  "f n: 1 value  min 1  p50 1  p99 1  max 1\n  1       1 |#\n",
		"--pid 20,30":                        "0.000002 app/20 g(n=1)\n",
		"--from 0.000003 --until 3us":        "0.000003 app/10 g(n=4)\n",
		"--slower 7us":                       "0.000009 app/10 f(n=1, m=2)  8.00us\n",
		"--tree --max-depth 1 --pid 10":      "0.000001 app/10  8.00us  f(n=1, m=2)\n",
		"--count=$tid --only g --from 2.5us": "1  g($tid=10)\n",
	} {
		equal(t, flags, want, w.Must(w.sonde, append(strings.Fields("report "+flags), "t")...))
	}
	for _, flags := range []string{"--top --tree", "--hist=a,b", "--from soon", "--from 2 --until 1", "--html x --tree", "--max-depth=-1"} {
		if r := w.Run(w.sonde, append(strings.Fields("report "+flags), "t")...); r.Status != 2 || r.Stdout != "" {
			t.Errorf("%s: %+v", flags, r)
		}
	}
}
