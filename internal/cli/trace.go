package cli

import (
	"os"

	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/output/view"
)

type traceCmd struct {
	liveFlags
	Output string    `short:"o" placeholder:"FILE" help:"Write the events here instead of to stdout."`
	Views  viewFlags `embed:""`
}

func (c *traceCmd) run(env *env) error {
	if err := c.Views.check(); err != nil {
		return err
	}
	config := record.Config{Batches: c.Views.Slower == 0, Stacks: c.Views.Stack}
	config.Resolve.Durations = c.Views.needsDurations()
	if v := &c.Views; !v.Unfinished && v.MaxDepth == 0 {
		config.Needs = view.NeedsOf(v.options(env, new(event.Info)), v.tables()...)
	}
	if v := &c.Views; c.Calls && c.Under == "" { // The program does the selecting, and probes are left alone.
		config.Inside.Only, config.Inside.Skip, config.Inside.MaxDepth = v.Only, v.Skip, v.MaxDepth
		v.Only, v.Skip, v.MaxDepth = nil, nil, 0
	}
	return c.runLive(env, config, c.Views.JSON, &viewOutput{env: env, views: &c.Views, path: c.Output, file: env.stdout.file})
}

// viewOutput prints events, to stdout unless it has a path.
type viewOutput struct {
	env   *env
	views *viewFlags
	path  string
	file  *os.File

	undecided undecided
}

func (v *viewOutput) prepare() error {
	if v.path == "" || v.path == "-" {
		return nil
	}
	out, err := safefile.Locate(v.path)
	if err != nil {
		return err
	}
	defer out.Close()
	v.file, err = out.Truncate()
	return err
}

func (v *viewOutput) open(info *event.Info, count func(*event.Event)) (event.Writer, error) {
	counted := &watched{v.views.view(v.env, stream{v.file}, info), func(e *event.Event) {
		if v.views.Slower == 0 || e.Duration > v.views.Slower {
			count(e)
		}
		v.undecided.see(e, v.views.Slower)
	}}
	return view.Select(v.views.onlyUnfinished(v.env, counted), v.views.selection()), nil
}

func (v *viewOutput) close() (string, error) {
	more := ""
	if v.undecided > 0 {
		more = "; " + v.undecided.String()
	}
	if v.file == v.env.stdout.file {
		return more, nil
	}
	return more, v.file.Close()
}
