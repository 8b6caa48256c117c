package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/view"
)

// viewFlags choose how trace and report show events.
type viewFlags struct {
	JSON       bool          `name:"json" group:"Views" help:"Print one JSON object a line."`
	Wall       bool          `group:"Views" help:"Print wall-clock times, to match a log."`
	Stack      bool          `short:"s" group:"Views" help:"Show call stacks, and split tables by stack."`
	Slower     time.Duration `placeholder:"DURATION" group:"Views" help:"Show only calls that took longer than this, such as 5ms."`
	Tree       bool          `group:"Views" help:"Show nested calls with their durations."`
	Top        bool          `group:"Views" help:"Show a row per function: calls, total and self time, p50, p99, max."`
	Hist       optionalValue `group:"Views" help:"Show histograms of durations, or with --hist=VALUE of a value."`
	Count      optionalValue `group:"Views" help:"Count by function, or with --count=VALUE,... by values."`
	Sum        []string      `placeholder:"VALUE" sep:"none" group:"Views" help:"Add up a value for each function."`
	By         []string      `placeholder:"VALUE,..." sep:"none" group:"Views" help:"Split the rows of tables by these values."`
	Interval   time.Duration `placeholder:"1s" group:"Views" help:"Print the tables anew for each interval."`
	Unfinished bool          `group:"Views" help:"Keep only the calls and spans that never ended."`
	Only       []string      `placeholder:"GLOB" sep:"none" group:"Views" help:"Keep only these functions. Repeatable."`
	Skip       []string      `placeholder:"GLOB" sep:"none" group:"Views" help:"Leave these functions out. Repeatable."`
	MaxDepth   int           `placeholder:"N" group:"Views" help:"Keep only the outer N levels of calls."`
}

// optionalValue is a flag that may stand alone. Its value follows an "=".
type optionalValue struct {
	texts []string // one for each time that it was given
}

func (o *optionalValue) IsBool() bool { return true }

func (o *optionalValue) Decode(ctx *kong.DecodeContext) error {
	text := ""
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		text = strings.TrimSpace(ctx.Scan.Pop().String())
	}
	o.texts = append(o.texts, text)
	return nil
}

// splitValues splits lists of values at the commas outside brackets.
func splitValues(lists ...string) []string {
	var parts []string
	text, depth, start := strings.Join(lists, ","), 0, 0
	for i, c := range text + "," {
		switch {
		case strings.ContainsRune("([<", c):
			depth++
		case strings.ContainsRune(")]", c), c == '>' && !strings.HasSuffix(text[:i], "-"):
			depth = max(0, depth-1)
		case c == ',' && (depth == 0 || i == len(text)):
			if part := strings.TrimSpace(text[start:i]); part != "" && !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
			start = i + 1
		}
	}
	return parts
}

// tables returns the tables that were asked for.
func (v *viewFlags) tables() (tables []view.Table) {
	if v.Top {
		tables = append(tables, view.Top())
	}
	for _, name := range v.Hist.texts {
		tables = append(tables, view.Hist(name))
	}
	for _, names := range v.Count.texts {
		tables = append(tables, view.Count(splitValues(names)))
	}
	for _, name := range splitValues(v.Sum...) {
		tables = append(tables, view.Sum(name))
	}
	return tables
}

func (v *viewFlags) hasTables() bool { return len(v.tables()) > 0 }

func (v *viewFlags) check() error {
	switch {
	case v.Tree && v.hasTables():
		return usageError{errors.New("--tree and the tables are different views\n  record once, then report each")}
	case slices.ContainsFunc(v.Hist.texts, func(text string) bool { return len(splitValues(text)) > 1 }):
		return usageError{errors.New("--hist takes one value\n  to count combinations, use --count")}
	case len(v.Sum) > 0 && len(splitValues(v.Sum...)) == 0, len(v.By) > 0 && len(splitValues(v.By...)) == 0:
		return usageError{errors.New("--sum and --by need the name of a value")}
	case v.Slower < 0 || v.MaxDepth < 0 || v.Interval < 0:
		return usageError{errors.New("--slower, --max-depth and --interval cannot be negative")}
	case (len(v.By) > 0 || v.Interval > 0) && !v.hasTables():
		return usageError{errors.New("--by and --interval apply to tables\n  add --top, --hist, --count or --sum=VALUE")}
	}
	return nil
}

// needsDurations reports whether probes on functions should watch their returns.
func (v *viewFlags) needsDurations() bool {
	values := strings.Join(slices.Concat(v.Hist.texts, v.Count.texts, v.Sum, v.By), " ")
	return v.Slower > 0 || v.Tree || v.Top || v.MaxDepth > 0 || v.Unfinished || slices.Contains(v.Hist.texts, "") ||
		strings.Contains(values, "$duration") || strings.Contains(values, "$retval")
}

func (v *viewFlags) selection() view.Selection {
	return view.Selection{Only: v.Only, Skip: v.Skip, MaxDepth: v.MaxDepth}
}

func (v *viewFlags) options(env *env, info *event.Info) view.Options {
	o := view.Options{JSON: v.JSON, Stacks: v.Stack, Slower: v.Slower, By: splitValues(v.By...), Interval: v.Interval, Note: env.note}
	if v.Wall {
		o.Clock.Start = info.Start
	}
	return o
}

// view returns a writer that must be closed, since tables print at the end.
func (v *viewFlags) view(env *env, out io.Writer, info *event.Info) event.Writer {
	switch o := v.options(env, info); {
	case v.Tree:
		return view.Tree(out, o)
	case v.hasTables():
		return view.Tables(out, o, v.tables()...)
	default:
		return view.Lines(out, o)
	}
}

// undecided counts the calls that --slower leaves out although they may have been slower.
type undecided uint64

func (u *undecided) see(e *event.Event, slower time.Duration) {
	if e.Flags&event.AtLeast != 0 && slower > 0 && e.Duration <= slower {
		*u++
	}
}

func (u undecided) String() string {
	return fmt.Sprintf("--slower left out %s whose true end was not seen", text.Counted(uint64(u), "call"))
}

// onlyUnfinished puts --unfinished, if it was given, in front of a view.
func (v *viewFlags) onlyUnfinished(env *env, w event.Writer) event.Writer {
	if v.Unfinished {
		return view.Unfinished(w, env.note)
	}
	return w
}

// reportViewFlags adds what only a recorded trace allows.
type reportViewFlags struct {
	viewFlags
	PID   []int32 `name:"pid" short:"p" placeholder:"PID,..." group:"Views" help:"Keep only these processes."`
	From  seconds `placeholder:"TIME" group:"Views" help:"Start at this time, in seconds as the lines print it."`
	Until seconds `placeholder:"TIME" group:"Views" help:"Stop after this time."`
	Under string  `placeholder:"FUNC" group:"Views" help:"Keep only the calls of 'FUNC [if COND]', and what their threads do meanwhile."`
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
	switch {
	case r.HTML != "" && (r.Tree || len(r.Hist.texts) > 0 || r.Interval > 0):
		return usageError{errors.New("the page has a timeline and histograms of its own, in place of --tree, --hist and --interval\n  report each in turn")}
	case r.Unfinished && r.Until.last != nil:
		return usageError{errors.New("--unfinished is about the end of the trace, so it does not go with --until")}
	case r.HTML != "" && (r.JSON || r.Wall):
		return usageError{errors.New("--html writes a page, which has no --json or --wall form")}
	case r.From.first != nil && r.Until.last != nil && *r.From.first > *r.Until.last:
		return usageError{errors.New("--from is later than --until")}
	}
	return r.viewFlags.check()
}

// needsStacks reports whether the view looks at stacks.
func (r *reportViewFlags) needsStacks() bool {
	return r.Stack || r.Top || r.HTML != "" || r.JSON && !r.hasTables()
}
