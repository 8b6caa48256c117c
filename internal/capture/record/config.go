// Package record runs one recording: it launches or attaches, keeps the probes
// armed, and merges hits and history into one stream in time order.
//
// Nothing here waits for the reader of that stream. If it falls behind, events
// are dropped and counted, and the traced program runs on.
package record

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/inprocess"
	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Hold says whether processes are paused until their probes are in place.
type Hold uint8

// The choices.
const (
	// HoldLaunched holds a launched command, and no other process.
	HoldLaunched Hold = iota
	HoldAlways
	HoldNever
)

// Config says what to record.
type Config struct {
	// Probes are in the order of their Index. With none, the recording needs no
	// privileges.
	Probes []*spec.Probe
	// Object is the one that probes got for naming none.
	Object  string
	Resolve resolve.Options
	Modules *module.Options
	Engine  Engine
	// Inside says what else is recorded from inside the Command.
	Inside inprocess.Request

	// The scope is one of Command, PIDs and All processes. A dry run needs none.
	Command []string
	PIDs    []int32
	All     bool
	// Found are those of PIDs that a search gave. They may have ended since.
	Found []int32
	// Descendants says that PIDs should have all descendants, even those born since the search.
	Descendants bool
	// Env is the command's environment.
	Env []string

	NoFollow bool
	Hold     Hold
	// Stacks gives each hit its thread's state.
	Stacks bool
	// Unloads asks for the whole history, with each dlclose.
	Unloads bool
	// Batches allows events of the kind Batch.
	Batches bool
	// Needs, unless nil, says that the events are only added up, which probes may do themselves.
	Needs *event.Needs
	// MaxOverhead, unless zero, is the share of the program's time past which the most costly probes come off.
	MaxOverhead float64
	// Duration, unless zero, is the time after which the probes are removed.
	Duration time.Duration

	// Note takes messages for the user, from any goroutine. It must not block.
	Note func(string)
	// Warn, unless nil, is like Note, for what says nothing about the events.
	Warn func(string)
}

func (c *Config) planner(files *proc.Files) *planner.Planner {
	return &planner.Planner{Probes: c.Probes, Object: c.Object, Resolve: c.Resolve, Modules: c.Modules, Files: files, Note: c.Note}
}

func (c *Config) uprobeOptions(epoch int64) uprobe.Options {
	return uprobe.Options{Epoch: epoch, Stacks: c.Stacks, Needs: c.Needs, Follow: !c.All, NoChildren: c.NoFollow}
}

// DryRun returns the plans that a recording would start with. It runs nothing,
// and needs only to be able to read the files.
func DryRun(c Config) ([]*plan.Plan, error) {
	var files proc.Files
	defer files.Close()
	pl := c.planner(&files)
	defer pl.Close()
	var path string
	if len(c.Command) > 0 {
		var err error
		if path, err = launch.Find(c.Command[0]); err != nil {
			return nil, err
		}
	}
	if c.inProcess() {
		e, images, err := c.prepare(pl, path, 0, &fallback{config: &c})
		if err == nil {
			defer e.Close()
			return e.Plans(images[0]), nil
		}
		if !c.yieldsToKernel(err) {
			return nil, err
		}
		pl = c.planner(&files)
		defer pl.Close()
	}
	targets, err := c.openProcesses()
	defer closeProcesses(targets)
	if err != nil {
		return nil, err
	}
	images, err := c.check(pl, path, targets, func(p *proc.Process) ([]proc.Object, error) { return p.Objects(&files) })
	if err != nil {
		return nil, err
	}
	return pl.Plans(images), nil
}

// check returns the scope's images, with every probe checked in them.
func (c *Config) check(pl *planner.Planner, path string, targets []*proc.Process,
	objectsOf func(*proc.Process) ([]proc.Object, error),
) ([]planner.Image, error) {
	if pl.Resolve.Target == nil {
		pl.Resolve.Target = plantarget.HostUprobe(c.hasShadowStack())
	}
	pl.Resolve.UnwindsUnseen = c.All
	startup := &pl.Resolve.Startup
	startup.Settings = os.Environ()
	var images []planner.Image
	for _, target := range targets {
		objects, err := objectsOf(target)
		if (err != nil || len(objects) == 0) && c.hasEnded(target) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if len(objects) == 0 {
			return nil, fmt.Errorf("%s has no program that can be probed; is it a kernel thread?", target)
		}
		copied := sync.OnceValue(func() []proc.Object { return target.CopiedObjects(pl.Files, objects) })
		images = append(images, planner.Image{PID: target.PID, Objects: objects, Where: target.String() + " or its libraries", Copied: copied})
		if objects[0].Main {
			startup.Running = append(startup.Running, objects[0].Path)
		}
	}
	if len(targets) > 0 && len(images) == 0 {
		return nil, errAllEnded
	}
	if len(targets) == 0 {
		find := func() (planner.Image, error) { return pl.Everything(c.All) }
		if len(c.Command) > 0 {
			find = func() (planner.Image, error) { return pl.Predict(c.Command[0], path) }
		}
		image, err := find()
		if err != nil {
			return nil, err
		}
		if images = append(images, image); len(c.Command) > 0 {
			startup.Executable, startup.Settings = image.Objects[0].Path, slices.Concat(c.Env, c.Command)
		}
	}
	return images, pl.Check(images)
}

// hasShadowStack reports whether a process of the scope has a shadow stack, or
// the command asks glibc for one.
func (c *Config) hasShadowStack() bool {
	if len(c.Command) > 0 {
		return slices.ContainsFunc(slices.Concat(c.Env, c.Command), func(word string) bool {
			tunables, ok := strings.CutPrefix(word, "GLIBC_TUNABLES=")
			return ok && strings.Contains(strings.ToLower(tunables), "shstk")
		})
	}
	pids := c.PIDs
	if c.All {
		pids, _ = proc.List()
	}
	return slices.ContainsFunc(pids, func(pid int32) bool {
		status, _ := proc.StatusOf(pid)
		return status.ShadowStack
	})
}

var errAllEnded = errors.New("the processes have ended")

// hasEnded reports whether a process that a search gave is gone, which is no failure.
func (c *Config) hasEnded(p *proc.Process) bool { return slices.Contains(c.Found, p.PID) && !p.Alive() }

func (c *Config) openProcesses() (targets []*proc.Process, err error) {
	for _, pid := range c.PIDs {
		target, err := proc.Open(pid)
		if errors.Is(err, proc.ErrGone) && slices.Contains(c.Found, pid) {
			continue
		} else if err != nil {
			return targets, err
		}
		if slices.ContainsFunc(targets, func(t *proc.Process) bool { return t.PID == target.PID }) {
			target.Close()
			continue
		}
		targets = append(targets, target)
		if int(target.PID) == os.Getpid() {
			return targets, fmt.Errorf("pid %d is sonde itself", pid)
		}
	}
	if len(targets) == 0 && len(c.PIDs) > 0 {
		return nil, errAllEnded
	}
	return targets, nil
}

func closeProcesses(targets []*proc.Process) {
	for _, target := range targets {
		target.Close()
	}
}
