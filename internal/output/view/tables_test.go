package view

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func tablesOf(tables ...Table) maker {
	return func(w io.Writer, o Options) event.Writer { return Tables(w, o, tables...) }
}

func underOf(function string, added bool, view maker) maker {
	return func(w io.Writer, o Options) event.Writer {
		return Under(view(w, o), Root{Added: added, Starts: func(e *event.Event) bool {
			return e.Schema.Function == function && NewPicker("id").Pick(e).Num == 7
		}})
	}
}

const commands = `
	0 10 hidden run cmd=exec
	1 10 hidden run cmd=set
	3 10 return run @1 cmd=set
	4 10 hidden run cmd=exec
	5 10 return run @4 cmd=exec
	10 10 return run @0 cmd=exec`

func TestQuestions(t *testing.T) {
	for _, tt := range []struct {
		name         string
		view         maker
		options      Options
		script, want string
	}{
		{"a group's total counts only its own recursion once", topOf, Options{By: []string{"cmd"}}, commands, `
CALLS   TOTAL    SELF     P50     P99     MAX  FUNCTION
    2  10.0us  8.00us  1.00us  10.0us  10.0us  run(cmd=exec)
    1  2.00us  2.00us  2.00us  2.00us  2.00us  run(cmd=set)`},
		{"sums by stack", tablesOf(Sum("n")), Options{Stacks: true}, stacks + "\n4 10 hit malloc n=? <dup<main<_start", `
17 in 2  malloc < dup app.c:11 < main app.c:12  <1 more missing or not a number>
 8 in 1  malloc < grow app.c:11 < main app.c:12`},
		{"a sum does not wrap", tablesOf(Sum("n")), Options{}, strings.Repeat("1 10 hit f n=-9223372036854775808\n", 3), `
-27670116110564327424 in 3  f`},
		{"several tables for each interval", tablesOf(Count(nil), Sum("n")), Options{Interval: 2 * time.Microsecond}, stacks, `
from 0.000000 to 0.000002
1  malloc

8 in 1  malloc

from 0.000002 to 0.000003
2  malloc

17 in 2  malloc`},
		{"a row of JSON says which table and interval it is from", tablesOf(Count(nil), Sum("n")), Options{Interval: time.Second, JSON: true, By: []string{"n"}}, "1 10 hit f n=2", `
{"function":"f","object":"/bin/app","build_id":"8b39","file":"/src/app.c","line":3,"view":"count","from_ns":0,"to_ns":1001,"count":1,"values":{"n":2}}
{"function":"f","object":"/bin/app","build_id":"8b39","file":"/src/app.c","line":3,"view":"sum","from_ns":0,"to_ns":1001,"value":"n","count":1,"sum":2,"values":{"n":2}}`},
		{"unfinished calls have their ages", func(w io.Writer, o Options) event.Writer { return Unfinished(topOf(w, o), o.Note) }, Options{}, crash, `
CALLS   TOTAL    SELF     P50     P99     MAX  FUNCTION
    1  11.0us  11.0us  11.0us  11.0us  11.0us  wait  app.c:3  <1 unfinished>
    1  10.0us  8.00us  10.0us  10.0us  10.0us  main  app.c:3  <1 unfinished>
    1  2.00us  2.00us  2.00us  2.00us  2.00us  boom  app.c:3  <1 unfinished>`},
		{"a subtree has its root once, and only its own thread", underOf("handle", true, Tree), Options{}, `
			0 10 call main
			1 10 hidden handle id=7
			2 10 call handle
			3 10 hit parse
			4 11 hit parse
			5 10 return handle @2
			6 10 return handle @1 id=7
			7 10 hidden handle id=8
			8 10 hit parse`, `
0.000001 app/10          handle(id=7) {
0.000003 app/10            parse()
0.000006 app/10  5.00us  } handle`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			if diff := cmp.Diff(tt.want[1:]+"\n", show(t, tt.view, tt.options, outputtest.Script(tt.script))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestGroupsPastTheBudgetShareARow(t *testing.T) {
	var out strings.Builder
	table := &counter{values: newPickers([]string{"n"})}
	w := Tables(&out, Options{Note: func(note string) { out.WriteString(note + "\n") }}, table)
	table.rows.rowSize = groupBudget
	outputtest.Feed(t, w, outputtest.Script("1 10 hit f n=1\n2 10 hit f n=2\n3 10 hit f n=3\n4 10 hit f n=1\n5 10 hit f n=4"))
	testprog.Contains(t, out.String(), "the table is full", "3  f(<all others>)\n2  f(n=1)\n")
}

func TestDiffMatchesAcrossBuilds(t *testing.T) {
	diff := NewDiff(Options{})
	rebuilt := outputtest.Script("2 10 lone same @0\n9 10 lone slower @2\n10 10 lone added @9")
	for _, e := range rebuilt {
		e.Schema.Object, e.Schema.BuildID, e.Schema.File, e.Schema.Line = "/tmp/app-new", "\x01", "/work/app.c", 8
	}
	outputtest.Feed(t, diff.Side(0), outputtest.Script("2 10 lone same @0\n4 10 lone slower @2\n7 10 lone gone @4"))
	outputtest.Feed(t, diff.Side(1), rebuilt)
	var out strings.Builder
	testprog.Check(t, diff.Print(&out))
	if diff := cmp.Diff(`  CHANGE OLD TOTAL NEW TOTAL OLD CALLS NEW CALLS OLD P50 NEW P50  FUNCTION
 +5.00us    2.00us    7.00us         1         1  2.00us  7.00us  slower  app.c:8
 -3.00us    3.00us         -         1         0  3.00us       -  gone  app.c:3
 +1.00us         -    1.00us         0         1       -  1.00us  added  app.c:8
    +0ns    2.00us    2.00us         1         1  2.00us  2.00us  same  app.c:8
`, out.String()); diff != "" {
		t.Error(diff)
	}
}
