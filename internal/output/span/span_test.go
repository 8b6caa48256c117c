package span_test

import (
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/outputtest"
	"github.com/sonde-trace/sonde/internal/output/span"
	"github.com/sonde-trace/sonde/internal/output/view"
)

// pair runs a script, in which "open" starts a span and "close" ends one, through a view.
func pair(t *testing.T, key, script string, show func(io.Writer, view.Options) event.Writer) string {
	var out strings.Builder
	note := func(text string) { out.WriteString(text + "\n") }
	events, family := outputtest.Script(script), &span.Family{Key: key}
	for _, e := range events {
		if e.Schema != nil {
			e.Schema.Probe = map[string]int{"open": 1, "close": 2}[e.Schema.Name]
		}
	}
	outputtest.Feed(t, &span.Pairer{
		Roles: map[int]span.Role{1: {Family: family}, 2: {Family: family, End: true}},
		Armed: func(event.Time) bool { return true }, Note: note, Next: show(&out, view.Options{Note: note}),
	}, events)
	return out.String()
}

func top(w io.Writer, o view.Options) event.Writer { return view.Tables(w, o, view.Top()) }

func unfinished(w io.Writer, o view.Options) event.Writer {
	return view.Unfinished(view.Lines(w, o), o.Note)
}

func TestSpans(t *testing.T) {
	for _, tt := range []struct {
		name, key, script string
		view              func(io.Writer, view.Options) event.Writer
		want              string
	}{
		{"a thread's spans nest, and have the values of both ends", "", `
			0 10 hit close n=0
			1 10 hit open n=1
			2 11 hit open n=2
			3 10 hit open n=3
			4 10 hit close n=4
			9 10 hit close ok=1`, view.Lines, `
0.000004 app/10 open(n=3, n@end=4)  1.00us
0.000009 app/10 open(n=1, ok=1)  8.00us`},
		{"keys pair across threads, the oldest first, but not across processes", "key", `
			1 10 hit open key=7 n=1
			2 10 hit open key=7 n=2
			3 20 hit close key=7
			5 11 hit close key=7`, view.Lines, `
0.000005 app/10 open(key=7, n=1)  4.00us`},
		{"spans that overlap each count in full", "key", `
			0 10 hit open key=1
			0 10 hit open key=2
			0 10 hit open key=3
			10 11 hit close key=1
			20 11 hit close key=2`, top, `
CALLS   TOTAL    SELF     P50     P99     MAX  FUNCTION
    2  30.0us  30.0us  10.0us  20.0us  20.0us  open  app.c:3  <1 unfinished>`},
		{"a span that overlaps calls leaves them whole", "", `
			0 10 call a
			1 10 hit open
			2 10 return a @0
			3 10 call b
			4 10 hit close
			5 10 return b @3
			6 10 hit open
			7 10 call c
			8 10 hit close
			9 10 return c @7`, func(w io.Writer, o view.Options) event.Writer { return view.Tables(w, o, view.Sum("$duration")) }, `
5.00us in 2  open
2.00us in 1  a
2.00us in 1  b
2.00us in 1  c`},
		{"an allocator that calls another starts one span", "key", `
			2 10 lone open @1 key=7 n=1
			3 10 lone open @0 key=7 n=2
			9 10 exit`, unfinished, `
0.000009 app/10 open(key=7, n=2)  6.00us  <unfinished>`},
		{"what was open during a gap is not called unfinished", "key", `
			1 10 hit open key=1
			2 0 lost
			3 10 hit open key=2
			4 10 hit open key=3
			5 10 hit close key=3`, unfinished, `
0.000002 <lost 5 events>
0.000005 app/10 open(key=2)  2.00us  <unfinished>
warning: 1 more had no end, but are left out because it may be among the lost events`},
		{"nor is what was open when an end's key could not be read", "key", `
			1 10 hit open key=1
			2 10 hit close key=?`, unfinished, `
warning: the key of close could not always be read (optimized out), so spans are missing
warning: 1 more had no end, but are left out because it may be among the lost events`},
		{"a thread's span stays unfinished after the call that started it", "", `
			0 10 call a
			1 10 hit open n=1
			2 10 return a @0
			3 10 hit open n=2
			4 10 call b`, unfinished, `
0.000004 app/10 open(n=1)  3.00us  <unfinished>
0.000004 app/10 b()  0ns  <unfinished>
0.000004 app/10 open(n=2)  1.00us  <unfinished>`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			if diff := cmp.Diff(tt.want[1:]+"\n", pair(t, tt.key, tt.script, tt.view)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
