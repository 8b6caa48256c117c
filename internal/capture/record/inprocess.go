package record

import (
	"cmp"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/capture/inprocess"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
)

// Engine says what runs the probes.
type Engine string

// The choices. The zero value is EngineAuto.
const (
	// EngineAuto is the in-process engine for a command, and the kernel's for what that cannot do.
	EngineAuto    Engine = "auto"
	EngineProcess Engine = "process"
	EngineKernel  Engine = "kernel"
)

// hasPrivileges reports whether sonde may use kernel probes.
func hasPrivileges() bool {
	return proc.HasCapability(unix.CAP_BPF) && proc.HasCapability(unix.CAP_PERFMON)
}

// inProcess reports whether the in-process engine is the first choice. It pauses at each exec and dlopen.
func (c *Config) inProcess() bool {
	return len(c.Command) > 0 && (c.Inside.Wanted() || c.Engine == EngineProcess || c.Engine != EngineKernel && c.Hold != HoldNever)
}

// yieldsToKernel reports whether the kernel's engine takes over after an error of
// the other, and then tells the user.
func (c *Config) yieldsToKernel(err error) bool {
	unsuited, ok := errors.AsType[*inprocess.Unsuited](err)
	if !ok || c.Engine == EngineProcess || c.Inside.Wanted() || !hasPrivileges() {
		return false
	}
	cause, _, _ := strings.Cut(unsuited.Cause, "\n")
	c.Note("note: " + cause + "; using kernel probes")
	return true
}

// prepare returns an in-process engine that has checked and planned everything
// for the command at path, and the files that it will start with.
func (c *Config) prepare(pl *planner.Planner, path string, epoch int64, kernel inprocess.Kernel) (*inprocess.Engine, []planner.Image, error) {
	if err := cmp.Or(inprocess.CheckProgram(path), inprocess.CheckHost()); err != nil {
		return nil, nil, err
	}
	pl.Resolve.Target = plantarget.InProcess{}
	images, err := c.check(pl, path, nil, func(*proc.Process) ([]proc.Object, error) { return nil, nil })
	if err != nil {
		return nil, nil, err
	}
	if c.Engine == EngineProcess || !hasPrivileges() {
		kernel = nil
	}
	request := c.Inside
	request.Object = c.Object
	e, err := inprocess.Open(inprocess.Options{
		Request: request, Planner: pl, Kernel: kernel, Epoch: epoch + clock.Offset(),
		Children: !c.NoFollow, Stacks: c.Stacks, Batches: c.Batches, Needs: c.Needs,
	})
	if err != nil {
		return nil, nil, err
	}
	if err := e.Prepare(images[0]); err != nil {
		e.Close()
		return nil, nil, err
	}
	return e, images, nil
}

// openInProcess arms the command's process, which has yet to run the file at path.
func (s *Session) openInProcess(path string) error {
	c := &s.config
	kernel := &fallback{config: c, files: &s.files, epoch: s.epoch}
	e, _, err := c.prepare(s.planner, path, s.epoch, kernel)
	if err != nil {
		return err
	}
	if err := e.Launch(s.child.PID); err != nil {
		e.Close()
		return err
	}
	kernel.convert = e.Convert
	s.inner, s.fallback, s.source = e, kernel, &merged{busy: e, quiet: kernel}
	s.totals.sources = append(s.totals.sources, e.Decoder().Totals, kernel.totals)
	return nil
}
