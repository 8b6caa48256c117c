package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/view"
)

// viewFlags choose how trace and report show events.
type viewFlags struct {
	JSON     bool          `name:"json" group:"Views" help:"Print one JSON object a line."`
	Stack    bool          `short:"s" group:"Views" help:"Show call stacks."`
	Slower   time.Duration `placeholder:"DURATION" group:"Views" help:"Show only calls that took longer than this, such as 5ms."`
	Tree     bool          `group:"Views" help:"Show nested calls with their durations."`
	Top      bool          `group:"Views" help:"Show a row per function: calls, total and self time, p50, p99, max."`
	Hist     optionalValue `group:"Views" help:"Show histograms of durations, or with --hist=VALUE of a value."`
	Count    optionalValue `group:"Views" help:"Count by function, with --count=VALUE,... by values, and with -s by stack."`
	Only     []string      `placeholder:"GLOB" sep:"none" group:"Views" help:"Keep only these functions. Repeatable."`
	Skip     []string      `placeholder:"GLOB" sep:"none" group:"Views" help:"Leave these functions out. Repeatable."`
	MaxDepth int           `placeholder:"N" group:"Views" help:"Keep only the outer N levels of calls."`
}

// optionalValue is a flag that may stand alone. Its value follows an "=".
type optionalValue struct {
	given bool
	text  string
}

func (o *optionalValue) IsBool() bool { return true }

func (o *optionalValue) Decode(ctx *kong.DecodeContext) error {
	o.given = true
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		o.text = ctx.Scan.Pop().String()
	}
	return nil
}

// list splits the value at commas outside brackets.
func (o *optionalValue) list() []string {
	var parts []string
	depth, start := 0, 0
	for i, c := range o.text + "," {
		switch {
		case strings.ContainsRune("([<", c):
			depth++
		case strings.ContainsRune(")]>", c):
			depth = max(0, depth-1)
		case c == ',' && (depth == 0 || i == len(o.text)):
			if part := strings.TrimSpace(o.text[start:i]); part != "" {
				parts = append(parts, part)
			}
			start = i + 1
		}
	}
	return parts
}

// chosen lists the flags that were given and that replace the lines.
func (v *viewFlags) chosen() []string {
	var names []string
	for i, given := range []bool{v.Tree, v.Top, v.Hist.given, v.Count.given} {
		if given {
			names = append(names, [...]string{"--tree", "--top", "--hist", "--count"}[i])
		}
	}
	return names
}

func (v *viewFlags) check() error {
	switch chosen := v.chosen(); {
	case len(chosen) > 1:
		return usageError{fmt.Errorf("%s and %s are different views\n  record once, then report each", chosen[0], chosen[1])}
	case len(v.Hist.list()) > 1:
		return usageError{errors.New("--hist takes one value\n  to count combinations, use --count")}
	case v.Slower < 0 || v.MaxDepth < 0:
		return usageError{errors.New("--slower and --max-depth cannot be negative")}
	}
	return nil
}

// needsDurations reports whether probes on functions should watch their returns.
func (v *viewFlags) needsDurations() bool {
	if v.Hist.given && v.Hist.text == "" {
		return true
	}
	values := v.Hist.text + v.Count.text
	return v.Slower > 0 || v.needsNesting() || strings.Contains(values, "$duration") || strings.Contains(values, "$retval")
}

// needsNesting reports whether the view uses the hidden start of each call.
func (v *viewFlags) needsNesting() bool { return v.Tree || v.Top || v.MaxDepth > 0 }

func (v *viewFlags) selection() view.Selection {
	return view.Selection{Only: v.Only, Skip: v.Skip, MaxDepth: v.MaxDepth}
}

// view returns a writer that must be closed, since tables print at the end.
func (v *viewFlags) view(env *env, out io.Writer) event.Writer {
	o := view.Options{JSON: v.JSON, Stacks: v.Stack, Slower: v.Slower, Note: env.note}
	switch {
	case v.Tree:
		return view.Tree(out, o)
	case v.Top:
		return view.Top(out, o)
	case v.Hist.given:
		return view.Hist(out, strings.TrimSpace(v.Hist.text), o)
	case v.Count.given:
		return view.Count(out, v.Count.list(), o)
	}
	return view.Lines(out, o)
}

// reportViewFlags adds what only a recorded trace allows.
type reportViewFlags struct {
	viewFlags
	PID   []int32 `name:"pid" short:"p" placeholder:"PID" group:"Views" help:"Keep only these processes."`
	From  seconds `placeholder:"TIME" group:"Views" help:"Start at this time, in seconds as the lines print it."`
	Until seconds `placeholder:"TIME" group:"Views" help:"Stop after this time."`
	HTML  string  `name:"html" placeholder:"FILE" group:"Views" help:"Write one page with a timeline, a flame graph, latencies and mappings."`
}

// seconds is a time in a trace, written as the lines print it or with a unit.
type seconds struct {
	// first and last are the nanoseconds that print as this time; nil if not given.
	first, last *event.Time
}

func (s *seconds) UnmarshalText(text []byte) error {
	d, err := time.ParseDuration(string(text) + "s")
	if n := len(text); n > 0 && text[n-1] > '9' {
		d, err = time.ParseDuration(string(text))
	}
	if err != nil {
		return fmt.Errorf("%q is not a time such as 1.204311 or 250ms", text)
	}
	s.first, s.last = new(event.Time(d)), new(event.Time(d))
	if d%time.Microsecond == 0 {
		*s.last += event.Time(time.Microsecond - 1)
	}
	return nil
}

func (r *reportViewFlags) check() error {
	switch chosen := r.chosen(); {
	case r.HTML != "" && len(chosen) > 0:
		return usageError{fmt.Errorf("--html and %s are different views\n  report each in turn", chosen[0])}
	case r.HTML != "" && r.JSON:
		return usageError{errors.New("--html writes a page, which has no --json form")}
	case r.From.first != nil && r.Until.last != nil && *r.From.first > *r.Until.last:
		return usageError{errors.New("--from is later than --until")}
	}
	return r.viewFlags.check()
}

// needsStacks reports whether the view looks at stacks.
func (r *reportViewFlags) needsStacks() bool {
	return r.Stack || r.Top || r.HTML != "" || r.JSON && !r.Hist.given && !r.Count.given
}

// writer is like that of viewFlags.
func (r *reportViewFlags) writer(env *env, out io.Writer, info *event.Info) (w event.Writer, err error) {
	if r.HTML == "" {
		w = r.view(env, out)
	} else if w, err = r.pageWriter(env, info); err != nil {
		return nil, err
	}
	selection := r.selection()
	selection.PIDs, selection.From, selection.Until = r.PID, r.From.first, r.Until.last
	return view.Select(w, selection), nil
}
