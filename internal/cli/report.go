package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
)

func init() {
	commands["report"] = command{
		summary: "Print or summarize a trace of sonde, perf, trace-cmd or LTTng.",
		flags:   func() runner { return new(reportCmd) },
	}
}

type reportCmd struct {
	Trace string          `arg:"" optional:"" help:"A file, a CTF folder, or - for standard input (default: trace.sonde)."`
	Info  bool            `group:"Views" help:"Show what was recorded, where and when, and how many events there are."`
	View  reportViewFlags `embed:""`
	Debug debugFlags      `embed:""`
}

func (c *reportCmd) run(env *env) error {
	if err := c.View.check(); err != nil {
		return err
	}
	if c.Info && !reflect.DeepEqual(c.View, reportViewFlags{viewFlags: viewFlags{JSON: c.View.JSON}}) {
		return usageError{errors.New("--info is about the whole trace, and goes with no other view or selection")}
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
		view := newInfoView(trace.Info())
		defer view.print(env.out, c.View.JSON)
		return trace.copyTo(view.Write)
	}
	if own, ok := trace.source.(*tracefile.Reader); ok && c.View.Top && !c.View.Stack && len(c.View.PID) == 0 {
		own.AllowBatches()
	}
	trace.addNames(symbolicate.Options{Module: c.Debug.moduleOptions(env), DropStacks: !c.View.needsStacks(), DropValues: c.View.Top})
	// A bar would get between lines that are printed as they are read.
	if streams := c.View.Tree || len(c.View.chosen()) == 0 && c.View.HTML == ""; streams && !isFile(env) {
		trace.progress.hidden = true
	}
	view, err := c.View.writer(env, env.stdout, trace.Info())
	if err != nil {
		return err
	}
	if c.View.Stack || len(c.View.PID) > 0 {
		view = &absenceWatch{Writer: view, env: env, stacks: c.View.Stack, pids: slices.Clone(c.View.PID)}
	}
	// Even after a failure, a table shows what was read.
	return cmp.Or(trace.copyTo(func(e *event.Event) error { return event.Write(view, e) }), view.Close())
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
