package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// liveFlags are those that trace and record share.
type liveFlags struct {
	Texts []string `arg:"" optional:"" name:"probe" sep:"none" help:"What to watch, such as 'handle(r->id)', 'handle%return', 'srv.c:23' or the span 'lock .. unlock'. Then comes -- COMMAND ARG..., -p PID or -a."`

	Processes processList   `name:"pid" short:"p" placeholder:"PID,..." group:"Scope" help:"Attach to these running processes, by ID or by name."`
	Children  bool          `group:"Scope" help:"With -p, also attach to the descendants that run already."`
	All       bool          `short:"a" group:"Scope" help:"Trace every process that maps the probed files."`
	NoFollow  bool          `group:"Scope" help:"Leave child processes out."`
	Hold      *bool         `negatable:"" group:"Scope" help:"Pause at exec and dlopen until probes are in place. The default for a command, but not with -p."`
	Limit     uint64        `short:"n" placeholder:"N" group:"Scope" help:"Stop after N events."`
	Duration  time.Duration `short:"d" placeholder:"10s" group:"Scope" help:"Stop after this time."`
	StopOn    string        `placeholder:"PROBE" group:"Scope" help:"Stop at this probe's first event."`

	Object      string   `short:"x" placeholder:"FILE" group:"Probes" help:"The object for probes that name none."`
	Lists       []string `name:"probes" placeholder:"FILE" sep:"none" group:"Probes" help:"Read more probes from a file, one a line."`
	DryRun      bool     `group:"Probes" help:"Show each site, its cost and how each value is read. Run nothing."`
	FastReturns bool     `group:"Probes" help:"In the kernel engine, use its return probes: cheaper, but fatal to some programs."`
	Str         int      `default:"256" placeholder:"N" group:"Probes" help:"Capture at most N bytes of a string (256; up to 32768)."`
	Elems       int      `default:"16" placeholder:"N" group:"Probes" help:"Capture at most N elements of an array (16)."`
	Depth       int      `default:"1" placeholder:"N" group:"Probes" help:"Follow at most N pointers to structures (1)."`

	MaxOverhead share `placeholder:"5%" group:"Probes" help:"Take the hottest probes off when they cost more than this share of the program's time."`

	Under string `placeholder:"FUNC" group:"Probes" help:"Keep only the calls of 'FUNC [if COND]', and what their threads do meanwhile."`

	Engine string `default:"auto" enum:"auto,process,kernel" placeholder:"auto" group:"Probes" help:"What runs the probes: jumps inside the process, traps in the kernel, or auto: jumps for a command, and traps for what they cannot do."`

	Calls  bool `group:"Without probes" help:"Record every call in the executable, in the library named with -x, and in code built with -finstrument-functions."`
	Loader bool `group:"Without probes" help:"Record the loader's events: dlopen, dlclose and dlsym."`

	Debug debugFlags `embed:""`

	command []string
}

// share is a part of a whole, written as a percentage.
type share float64

func (s *share) UnmarshalText(text []byte) error {
	number, ok := strings.CutSuffix(string(text), "%")
	percent, err := strconv.ParseFloat(number, 64)
	if valid := percent > 0 && percent < 100; !ok || err != nil || !valid {
		return fmt.Errorf("%q is not a percentage between 0 and 100, such as 5%%", text)
	}
	*s = share(percent / 100)
	return nil
}

func (f *liveFlags) setCommand(argv []string) { f.command = argv }

// configure fills in the part of a recording that these flags decide.
func (f *liveFlags) configure(env *env, c *record.Config, note func(string)) {
	c.Object, c.Engine = f.Object, record.Engine(f.Engine)
	c.Resolve.All, c.Resolve.FastReturns = c.Probes, f.FastReturns
	c.Resolve.Limits = eval.Limits{Str: f.Str, Elems: f.Elems, Depth: f.Depth}
	c.Command, c.Env, c.All = f.command, os.Environ(), f.All
	c.Inside.Calls, c.Inside.Loader, c.Batches = f.Calls, f.Loader, c.Batches && f.Limit == 0
	c.NoFollow, c.Duration, c.Note = f.NoFollow, f.Duration, note
	c.MaxOverhead, c.Warn = float64(f.MaxOverhead), note
	c.Modules = f.Debug.moduleOptions(env)
	c.Modules.Note = func(s string) { note("note: " + s) }
	switch {
	case f.Hold == nil:
	case *f.Hold:
		c.Hold = record.HoldAlways
	default:
		c.Hold = record.HoldNever
	}
}

func (f *liveFlags) check() error { return cmp.Or(f.checkScope(), f.checkSizes()) }

func (f *liveFlags) checkScope() error {
	scopes := len(slices.DeleteFunc([]bool{len(f.command) > 0, f.Processes.given(), f.All}, func(given bool) bool { return !given }))
	switch {
	case (f.Calls || f.Loader) && (f.Processes.given() || f.All):
		return errors.New("--calls and --loader work only in a program that sonde starts\n" +
			"  end with `-- COMMAND ARG...`; a running process takes kernel probes, such as '*@file.c'")
	case (f.Calls || f.Loader) && scopes == 0:
		return errors.New("nothing to trace\n  end with `-- COMMAND ARG...`")
	case scopes == 0 && !f.DryRun:
		return errors.New("nothing to trace\n  end with `-- COMMAND ARG...`, or give -p PID, or -a for every process")
	case (f.Calls || f.Loader) && f.Engine == "kernel":
		return errors.New("--calls and --loader work only inside the process\n  leave out --engine kernel, or use a probe such as '*%return()'")
	case f.Engine == "process" && len(f.command) == 0:
		return errors.New("--engine process works only in a program that sonde starts\n  end with `-- COMMAND ARG...`, or leave out --engine")
	case f.Engine == "process" && f.Hold != nil && !*f.Hold:
		return errors.New("--engine process has to pause at each exec and dlopen\n  leave out --no-hold, or --engine")
	case f.Calls && f.MaxOverhead > 0:
		return errors.New("--max-overhead takes probes off, and --calls has none\n  use the probe '*%return()' instead")
	case scopes > 1:
		return errors.New("give only one of `-- COMMAND`, -p and -a")
	case f.All && (f.NoFollow || f.Hold != nil && *f.Hold):
		return errors.New("-a covers every process, so it takes neither --hold nor --no-follow")
	case f.Children && f.All:
		return errors.New("-a covers every process, so it does not take --children")
	}
	return nil
}

func (f *liveFlags) checkSizes() error {
	switch {
	case f.Duration < 0:
		return errors.New("-d cannot be negative")
	case f.Str < 1 || f.Str > plan.MaxString:
		return fmt.Errorf("--str takes 1 to %d bytes", plan.MaxString)
	case f.Elems < 1 || f.Depth < 0:
		return errors.New("--elems takes 1 or more, and --depth 0 or more")
	}
	return nil
}
