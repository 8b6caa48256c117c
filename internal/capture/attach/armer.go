// Package attach keeps an engine's probes armed as processes fork, run other
// programs and load libraries. It loads each plan once.
package attach

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/procwatch"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Options says what an [Armer] works with.
type Options struct {
	// Planner has checked the probes. The armer is its only user from now on.
	Planner  *planner.Planner
	Engine   engine.Engine
	Follower *procwatch.Follower
	// Unloads watches the loader even where no probe needs it, so that the
	// follower learns of each dlclose, and opens each library while it is there.
	Unloads bool
	// Hold makes a thread wait, at an exec and in its loader, until what is new is armed.
	Hold bool
}

// Armer keeps the probes armed. It is safe for concurrent use.
//
// It hears of a change twice: from the follower's records, and for a held
// thread from its notice. Every entry point first catches up with the records,
// so that the two agree on the order of things.
type Armer struct {
	options  Options
	planner  *planner.Planner
	engine   engine.Engine
	follower *procwatch.Follower

	mu        sync.Mutex
	processes map[int32]*process
	everyone  *process // stands for all processes, if they are the scope
	units     map[unitKey]*unit
	resolvers []*plan.Indirect // by tag, from 1
	late      atomic.Int64
	starting  bool
	running   []*process // while starting: those that everyone stands for
	failure   error      // the first, while starting
	stopped   bool
	leases    leases
	// notInherited is why children cannot inherit links. It is said when the first is late.
	notInherited error
}

type process struct {
	pid   int32
	links []*link
	// recent are the files that it has mapped since the last look, and may have
	// dropped again.
	recent []*event.Mapping
	// forkedAmidLoad says that its parent mapped those, so no loader will call for them.
	forkedAmidLoad bool
	// code has, by handle, where each file's code was last seen to be mapped.
	code map[string]event.Mapping
	// muted are the units that it has inherited but should not have.
	muted []*unit
	// leaderless says that the main thread has exited.
	leaderless bool
	// changesUser says that it is about to run a setuid or setgid program.
	changesUser bool
	// gained says that probes were added since settle last looked.
	gained bool
	// unheld says that some are in code that the loader did not map, and so nothing held.
	unheld bool
}

// New returns an armer with no processes.
func New(o Options) *Armer {
	return &Armer{
		options: o, planner: o.Planner, engine: o.Engine, follower: o.Follower,
		processes: map[int32]*process{}, units: map[unitKey]*unit{},
	}
}

// fail reports whether there is an error, and sees that the user learns of it.
func (a *Armer) fail(err error) bool {
	switch {
	case err == nil:
	case !a.starting:
		a.planner.Say("warning: not armed: " + err.Error())
	case a.failure == nil:
		a.failure = err
	}
	return err != nil
}

// Start arms the images that the planner has checked. running says that they
// are of running processes.
func (a *Armer) Start(images []planner.Image, running bool) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starting = true
	defer func() { a.starting, a.running = false, nil }()
	for _, image := range images {
		p := &process{pid: image.PID, code: map[string]event.Mapping{}}
		if image.PID == 0 {
			a.everyone, a.running = p, a.allRunning()
		} else {
			a.processes[p.pid] = p
		}
		choices := a.planner.ChooseAhead(image.Objects)
		a.planner.NoteReplaced(image.PID, choices, image.Objects)
		switch {
		case image.PID == 0:
			a.armEveryone(choices)
			a.verifyRunning()
		case running:
			a.lookAt(p, func(*proc.Process) ([]proc.Object, error) { return image.Objects, nil })
		default:
			p.changesUser = changesUser(image.Objects[0].Handle)
			a.watchLibc(p, image.Objects)
			a.watchLoader(p, choices, image.Objects)
			a.watchCatches(p, choices, image.Objects)
		}
		for _, c := range choices {
			a.armChoice(p, c, false)
		}
		if a.options.Hold && len(image.Objects) == 1 { // A static program's children may not be.
			if shell, err := a.planner.Predict("sh", "/bin/sh"); err == nil {
				a.watchLoader(p, nil, shell.Objects)
			}
		}
		if running {
			a.restoreInPlace(p) // For its warning.
		}
		p.gained, p.unheld = false, false
	}
	return a.failure
}

// ArmPlan arms a plan of the caller's own in a followed process that is waiting,
// and in its later children. It replaces the one that the file had. Its probes
// ignore --under, since another engine may have the roots.
func (a *Armer) ArmPlan(pid int32, o *proc.Object, own *plan.Plan) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.catchUp()
	f, err := a.planner.Open(o)
	if err != nil || a.stopped {
		return err
	}
	p := grow.Entry(&a.processes, pid, func() *process { return &process{pid: pid, code: map[string]event.Mapping{}} })
	a.starting, a.failure = true, nil
	u := a.unitFor(unitKey{f, fmt.Sprintf("%p", own)}, func(u *unit) error { u.plan = own.WithoutRoles(); return nil })
	p.detach(func(l *link) bool { return l.file == f && l.plan != nil && l.unit != u })
	a.attach(p, u, false)
	a.starting, p.gained = false, false
	return a.failure
}

// scope returns all that may have links.
func (a *Armer) scope() []*process {
	if a.everyone != nil {
		return []*process{a.everyone}
	}
	return slices.Collect(maps.Values(a.processes))
}

// armEveryone arms files for all processes.
func (a *Armer) armEveryone(choices []planner.Choice) {
	a.removeRewritten()
	for _, c := range choices {
		u := a.armChoice(a.everyone, c, true)
		if u == nil || len(u.plan.Indirect) == 0 {
			continue
		}
		var bound []*plan.Indirect
		for target := range proc.Each {
			objects, _ := target.Objects(a.planner.Files)
			bound = append(bound, a.armBound(a.everyone, target, u, objects)...)
		}
		a.noteUnbound(u, bound)
	}
}

// armChoice arms those of a file's probes that the process lacks, and returns
// their unit, or nil.
func (a *Armer) armChoice(p *process, c planner.Choice, mapped bool) *unit {
	missing := slices.DeleteFunc(slices.Clone(c.Probes), func(probe int) bool {
		return slices.ContainsFunc(p.links, func(l *link) bool { return l.file == c.File && slices.Contains(l.probes, probe) }) ||
			a.mustWait(p, c.File, probe, mapped)
	})
	if len(missing) == 0 {
		return nil
	}
	u := a.probeUnit(planner.Choice{File: c.File, Probes: missing})
	a.attach(p, u, mapped)
	return u
}

// look brings a process's links into line with what it has mapped now.
func (a *Armer) look(p *process) {
	a.lookAt(p, func(target *proc.Process) ([]proc.Object, error) { return target.Objects(a.planner.Files) })
}

func (a *Armer) lookAt(p *process, objectsOf func(*proc.Process) ([]proc.Object, error)) {
	var objects []proc.Object
	target, err := proc.Open(p.pid)
	if err == nil {
		defer target.Close()
		if objects, err = objectsOf(target); err != nil && !target.Alive() {
			err = proc.ErrGone
		}
		if target.MainThreadExited() {
			a.checkMainThread(p)
		}
	}
	if !errors.Is(err, proc.ErrGone) {
		a.fail(err)
	}
	p.noteCode(objects)
	isMapped := func(f *planner.File) bool {
		return slices.ContainsFunc(objects, func(o proc.Object) bool { return o.Handle == f.Object.Handle })
	}
	candidates := slices.Clone(objects)
	for _, m := range p.recent {
		if !slices.ContainsFunc(candidates, func(o proc.Object) bool { return o.Handle == m.Handle }) {
			candidates = append(candidates, proc.Object{Mapping: *m})
		}
	}
	p.recent, p.forkedAmidLoad = nil, false
	choices := a.planner.Choose(candidates)
	a.removeRewritten()
	p.detach(func(l *link) bool {
		wasMapped := l.mapped
		l.mapped = isMapped(l.file)
		// On overlayfs, a chmod since the link was made has put a copy in the file's place.
		misplaced := !wasMapped && len(l.probes) > 0 && a.lacksBreakpoint(p, l, sampleSites)
		unloaded := !l.mapped && l.file.AmbiguousSemaphore(l.plan) != 0
		return misplaced || unloaded || l.mapped && isOutranked(l, choices)
	})
	a.watchLibc(p, objects)
	a.watchLoader(p, choices, objects)
	a.watchCatches(p, choices, objects)
	for _, c := range choices {
		u := a.armChoice(p, c, isMapped(c.File))
		if u == nil {
			continue
		}
		p.unheld = p.unheld || !slices.ContainsFunc(objects, func(o proc.Object) bool { return o.Handle == c.File.Object.Handle && !o.Foreign })
		if len(u.plan.Indirect) > 0 && target != nil {
			a.noteUnbound(u, a.armBound(p, target, u, objects))
		}
	}
	for _, l := range p.links {
		if l.mapped && !l.verified {
			a.verify(p, l)
		}
	}
}

func (p *process) noteCode(objects []proc.Object) {
	for _, o := range slices.Backward(objects) { // The first of several copies is the one in use.
		p.code[o.Handle] = o.Mapping
	}
}

// isOutranked reports whether one of a link's probes now belongs in another
// file instead, as after an exec.
func isOutranked(l *link, choices []planner.Choice) bool {
	return slices.ContainsFunc(l.probes, func(probe int) bool {
		here, elsewhere := false, false
		for _, c := range choices {
			if slices.Contains(c.Probes, probe) {
				here, elsewhere = here || c.File == l.file, elsewhere || c.File != l.file
			}
		}
		return elsewhere && !here
	})
}

// watchLoader watches a process's loader, unless nothing that it loads matters.
func (a *Armer) watchLoader(p *process, choices []planner.Choice, objects []proc.Object) {
	if len(objects) == 0 {
		return
	}
	// A static program that can dlopen has a loader of its own.
	i := max(0, slices.IndexFunc(objects, func(o proc.Object) bool { return o.Loader }))
	needed := a.options.Unloads || a.options.Hold && i > 0
	for probe, s := range a.planner.Probes {
		inMain := slices.ContainsFunc(choices, func(c planner.Choice) bool {
			return c.File.Object.Handle == objects[0].Handle && slices.Contains(c.Probes, probe)
		})
		needed = needed || s.Object == "*" || !inMain
	}
	if !needed {
		return
	}
	if f, err := a.planner.Open(&objects[i]); err == nil {
		a.attach(p, a.loaderUnit(f), true)
	}
}

// settle counts what a process gained as late, unless it waited meanwhile.
func (a *Armer) settle(p *process, waited bool) {
	if p.gained && (!waited || p.unheld) {
		a.late.Add(1)
	}
	p.gained, p.unheld = false, false
}

// Stop removes every probe.
func (a *Armer) Stop() {
	a.mu.Lock()
	a.catchUp()
	a.stopped = true
	for _, p := range a.processes {
		for _, l := range p.links {
			a.verify(p, l)
		}
	}
	a.mu.Unlock()
	a.engine.DetachAll()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leases.close()
	a.restoreAll()
}

// Late returns how many times that probes were armed in a process that may
// already have passed them.
func (a *Armer) Late() int { return int(a.late.Load()) }

// Unarmed returns a sentence for each probe that has never been armed.
func (a *Armer) Unarmed() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.planner.Unarmed()
}
