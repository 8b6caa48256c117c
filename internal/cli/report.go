package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
)

type reportCmd struct {
	Trace string          `arg:"" optional:"" help:"A file, a CTF folder, or - for standard input (default: trace.sonde)."`
	New   string          `arg:"" optional:"" help:"With --diff, the trace to compare it with."`
	Info  bool            `group:"Views" help:"Show what was recorded, where and when, and how many events there are."`
	Diff  bool            `group:"Views" help:"Show --top of two traces side by side, the largest change first."`
	View  reportViewFlags `embed:""`
	Debug debugFlags      `embed:""`
}

func (c *reportCmd) check() error {
	v := &c.View
	v.Top = v.Top || c.Diff || v.HTML != "" && len(v.By) > 0 && !v.hasTables()
	switch {
	case c.Diff != (c.New != ""):
		return usageError{errors.New("report reads one trace, or two with --diff OLD NEW")}
	case c.Diff && (len(v.tables()) > 1 || v.Tree || v.Interval > 0):
		return usageError{errors.New("--diff compares the tables of --top, and goes with no other view but --html")}
	case c.Info && !reflect.DeepEqual(*v, reportViewFlags{viewFlags: viewFlags{JSON: v.JSON}}):
		return usageError{errors.New("--info is about the whole trace, and goes with no other view or selection")}
	}
	return v.check()
}

func (c *reportCmd) run(env *env) error {
	if err := c.check(); err != nil {
		return err
	}
	if c.Diff {
		return c.diff(env)
	}
	trace, err := openRawTrace(env, cmp.Or(c.Trace, "trace.sonde"))
	if c.Trace == "" && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w\n  name a trace, or make one with `sonde record`", err)
	}
	if err != nil {
		return err
	}
	defer trace.Close()
	if c.Info {
		info := newInfoView(trace.Info())
		defer info.print(env.out, c.View.JSON)
		return event.Each(trace, info.Write)
	}
	if c.View.Wall && trace.Info().Start.IsZero() {
		return errors.New("the trace does not say when it was made, so it has no wall-clock times\n  leave out --wall; perf stores them with `perf record -k monotonic`")
	}
	// A bar would get between lines that are printed as they are read.
	if streams := !c.View.hasTables() && c.View.HTML == "" || c.View.Interval > 0; streams && !isFile(env) {
		trace.progress.hidden = true
	}
	return c.show(env, trace, func() (event.Writer, error) {
		if c.View.HTML != "" {
			tables, o := c.View.tables(), c.View.options(env, trace.Info())
			var w event.Writer
			if len(tables) > 0 {
				w = view.Tables(io.Discard, o, tables...)
			}
			return c.View.pageWriter(env, trace.Info(), w, func() []view.Grid { return view.Grids(tables) })
		}
		return c.View.view(env, env.stdout, trace.Info()), nil
	})
}

func (c *reportCmd) diff(env *env) error {
	diff := view.NewDiff(c.View.options(env, &event.Info{}))
	for side, path := range []string{c.Trace, c.New} {
		trace, err := openRawTrace(env, path)
		if err != nil {
			return err
		}
		trace.several = true
		open := func() (event.Writer, error) {
			if side == 0 || c.View.HTML == "" {
				return view.Select(diff.Side(side), view.Selection{From: c.View.From.first}), nil
			}
			return c.View.pageWriter(env, trace.Info(), diff.Side(side), func() []view.Grid {
				return []view.Grid{diff.Grid("Changes from " + c.Trace + " to " + c.New + ", which the rest of this page shows")}
			})
		}
		if err := cmp.Or(c.show(env, trace, open), trace.Close()); err != nil {
			return err
		}
	}
	if c.View.HTML != "" {
		return nil
	}
	return diff.Print(env.stdout)
}

// show gives the selected events of a trace to the view that open makes.
func (c *reportCmd) show(env *env, trace *namedTrace, open func() (event.Writer, error)) (err error) {
	v := &c.View
	var root *storedRoot
	if v.Under != "" {
		if root, err = newStoredRoot(v.Under); err != nil {
			return err
		}
	}
	plain := v.Top && len(v.tables()) == 1 && len(v.By) == 0 && root == nil && v.HTML == ""
	if own, ok := trace.source.(*tracefile.Reader); ok && plain && !v.Stack && len(v.PID) == 0 {
		own.AllowBatches()
	}
	trace.addNames(symbolicate.Options{Module: c.Debug.moduleOptions(env), DropStacks: !v.needsStacks(), DropValues: plain})
	w, err := open()
	if err != nil {
		return err
	}
	selection := v.selection()
	selection.PIDs, selection.From, selection.Until = v.PID, v.From.first, v.Until.last
	if v.HTML != "" && !v.Unfinished {
		selection.From = nil // The page needs to know which calls are open then.
	}
	var doubts undecided
	if v.Slower > 0 {
		w = &watched{w, func(e *event.Event) { doubts.see(e, v.Slower) }}
	}
	w = view.Select(v.onlyUnfinished(env, w), selection)
	if root != nil {
		hasSpans := slices.ContainsFunc(trace.Info().Probes, func(text string) bool { return strings.Contains(text, " .. ") })
		w = view.Under(w, view.Root{Starts: root.starts, Spans: hasSpans})
	}
	if v.Stack || len(v.PID) > 0 {
		w = &absenceWatch{Writer: w, env: env, stacks: v.Stack, pids: slices.Clone(v.PID)}
	}
	// Even after a failure, a table shows what was read.
	err = cmp.Or(event.Each(trace, func(e *event.Event) error { return event.Write(w, e) }), w.Close())
	if doubts > 0 {
		env.note("warning: " + doubts.String())
	}
	if err != nil || root == nil {
		return err
	}
	return root.check(env)
}

// absenceWatch says what the flags ask for that the trace turns out not to have.
type absenceWatch struct {
	event.Writer
	env       *env
	hasEvents bool
	stacks    bool    // wanted, and not yet seen
	pids      []int32 // likewise
}

func (w *absenceWatch) Write(e *event.Event) error {
	if e.Kind.HasSchema() {
		w.hasEvents, w.stacks = true, w.stacks && e.Stack == nil
		if slices.Contains(w.pids, e.PID) {
			w.pids = slices.DeleteFunc(w.pids, func(pid int32) bool { return pid == e.PID })
		}
	}
	return w.Writer.Write(e)
}

func (w *absenceWatch) Close() error {
	err := w.Writer.Close()
	if w.stacks && w.hasEvents {
		w.env.note("note: the trace has no stacks; `sonde record -s` records them")
	}
	for _, pid := range w.pids {
		w.env.note(fmt.Sprintf("note: the trace has no events of pid %d", pid))
	}
	return err
}

// isFile reports whether standard output goes to neither a terminal nor a pager.
func isFile(env *env) bool {
	info, err := env.stdout.file.Stat()
	return err == nil && info.Mode()&fs.ModeNamedPipe == 0 && !env.stdout.isTerminal()
}
