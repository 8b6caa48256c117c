package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/cli/flight"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/view"
)

type recordCmd struct {
	liveFlags
	Output string        `short:"o" default:"trace.sonde" placeholder:"FILE" help:"The trace to write (trace.sonde). One that exists is moved to FILE.old."`
	Stack  bool          `short:"s" help:"Record call stacks."`
	Last   time.Duration `placeholder:"10s" help:"Keep only the last stretch of time, in memory, and write it at the end."`
	JSON   bool          `name:"json" help:"With --dry-run, print one JSON object a line."`

	Only     []string `placeholder:"GLOB" sep:"none" group:"Without root" help:"With --calls, record only these functions. Repeatable."`
	Skip     []string `placeholder:"GLOB" sep:"none" group:"Without root" help:"With --calls, leave these functions out. Repeatable."`
	MaxDepth int      `placeholder:"N" group:"Without root" help:"With --calls, record only the outer N levels of calls."`
}

func (c *recordCmd) run(env *env) error {
	switch {
	case c.MaxDepth < 0 || c.Last < 0:
		return usageError{errors.New("--max-depth and --last cannot be negative")}
	case !c.Calls && c.Under == "" && len(c.Only)+len(c.Skip)+c.MaxDepth > 0:
		return usageError{errors.New("--only, --skip and --max-depth choose what --calls records\n  to select among probes, give them to `sonde report`")}
	}
	config := record.Config{Batches: true, Stacks: c.Stack, Unloads: true}
	out := &traceOutput{env: env, path: c.Output, last: c.Last}
	if c.Under == "" {
		config.Inside.Only, config.Inside.Skip, config.Inside.MaxDepth = c.Only, c.Skip, c.MaxDepth
	} else { // Depth counts from the root.
		out.selection = view.Selection{Only: c.Only, Skip: c.Skip, MaxDepth: c.MaxDepth}
	}
	return c.runLive(env, config, c.JSON, out)
}

// traceOutput writes a trace file. It leaves the disk alone until the command runs.
type traceOutput struct {
	env       *env
	path      string
	last      time.Duration
	recorder  *flight.Recorder // nil without --last
	selection view.Selection
	place     *safefile.Output // nil if the file is open already
	file      *os.File
}

func (t *traceOutput) prepare() error {
	if t.path == "-" {
		if t.file = t.env.stdout.file; t.env.stdout.isTerminal() {
			return errors.New("a trace is not text\n  send stdout to a file or a pipe, or use `sonde trace`")
		}
		return nil
	}
	place, err := safefile.Locate(t.path)
	if err != nil {
		return err
	}
	if place.Special {
		defer place.Close()
		t.file, err = place.Truncate()
		return err
	}
	t.place = place
	return place.CheckWritable()
}

func (t *traceOutput) open(info *event.Info, count func(*event.Event)) (event.Writer, error) {
	if t.place != nil {
		defer t.place.Close()
		var err error
		if t.file, err = t.place.Rotate(); err != nil {
			return nil, err
		}
	}
	var w event.Writer
	w, err := tracefile.NewWriter(stream{t.file}, info)
	if err == nil && t.last > 0 {
		t.recorder, err = flight.New(w, info, t.last, flight.Budget, t.env.note)
		w = t.recorder
	}
	if err != nil {
		return nil, err
	}
	return view.Select(&watched{w, count}, t.selection), nil
}

func (t *traceOutput) close() (string, error) {
	if t.place == nil {
		return "", nil
	}
	if t.recorder != nil {
		return fmt.Sprintf("; wrote the last %s to %s", text.Counted(t.recorder.Kept(), "event"), t.path), t.file.Close()
	}
	return "; wrote " + t.path, t.file.Close()
}
