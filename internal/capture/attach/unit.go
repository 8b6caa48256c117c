package attach

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// unit is what is loaded into the kernel once, and linked to many processes.
type unit struct {
	file *planner.File
	// probes is empty for the loader's watch and for an IFUNC's implementation.
	probes   []int
	plan     *plan.Plan
	program  engine.Program // nil if the plan has no hits or calls
	watches  []lower.Watch
	watcher  engine.Program // nil with no watches
	verified bool           // its probes have been looked for in some process
}

func (u *unit) hasProbes() bool { return u.plan != nil && !u.plan.Empty() }

func (u *unit) programs() []engine.Program {
	return slices.DeleteFunc([]engine.Program{u.program, u.watcher}, func(p engine.Program) bool { return p == nil })
}

type unitKey struct {
	file *planner.File
	what string
}

// link is a unit in one process.
type link struct {
	*unit
	inherited bool // children get it
	filtered  bool // it is file-wide, and the program tests the process
	mapped    bool // the file was mapped at the last look
}

// sites returns where a link has its breakpoints.
func (l *link) sites() []addr.Offset { return slices.Concat(sitesOf(l.program), sitesOf(l.watcher)) }

func sitesOf(p engine.Program) []addr.Offset {
	if p == nil {
		return nil
	}
	return p.Sites()
}

// unitFor returns the unit for a key, which build makes the first time. It is
// nil if there is nothing to arm, or that failed.
func (a *Armer) unitFor(key unitKey, build func(*unit) error) *unit {
	u, ok := a.units[key]
	if ok {
		return u
	}
	u = &unit{file: key.file}
	err := func() (err error) {
		defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
		return build(u)
	}()
	if err == nil && u.plan != nil {
		a.planner.Announce(u.plan)
		if len(u.plan.Hits)+len(u.plan.Calls)+len(u.plan.Catches) > 0 {
			u.program, err = a.engine.Load(u.plan)
		}
	}
	if err == nil && u.watches != nil {
		for i := range u.watches {
			u.watches[i].Hold = a.options.Hold
		}
		u.watcher, err = a.engine.LoadWatches(addr.Host(), u.watches)
	}
	if a.fail(err) || u.program == nil && u.watches == nil {
		u = nil
	}
	a.units[key] = u
	return u
}

func (a *Armer) probeUnit(c planner.Choice) *unit {
	return a.unitFor(unitKey{c.File, fmt.Sprint(c.Probes)}, func(u *unit) error {
		u.probes, u.plan = c.Probes, c.Plan()
		for i := range u.plan.Indirect {
			indirect := &u.plan.Indirect[i]
			a.resolvers = append(a.resolvers, indirect)
			for _, site := range indirect.Returns {
				u.watches = append(u.watches, lower.Watch{Site: site, Tag: len(a.resolvers)})
			}
		}
		return nil
	})
}

// The tags of notices. Higher ones count resolvers from 1.
const (
	loaderTag = -iota
	initTag   // a file's constructors are about to run
	execTag
	protectTag // memory is about to become executable
)

// loaderUnit watches the function that a loader calls for debuggers, after it
// has mapped or removed objects and before it runs their constructors.
func (a *Armer) loaderUnit(f *planner.File) *unit {
	return a.unitFor(unitKey{f, "loader"}, func(u *unit) error {
		site, ok := siteOf(f, "_dl_debug_state")
		if !ok {
			return nil
		}
		// glibc also calls it before a change, when r_state is not RT_CONSISTENT.
		if found := f.Module.ELF().Lookup("_r_debug"); len(found) > 0 {
			const stateOffset = 24
			site.Guard = plan.Load(plan.Address(found[0].Addr+stateOffset), 4).Is(0)
		}
		u.watches = []lower.Watch{{Site: site, Tag: loaderTag}}
		return nil
	})
}

// attach links a unit, which may be nil, to a process, unless it is linked.
func (a *Armer) attach(p *process, u *unit, mapped bool) {
	if u == nil || p.has(u) || a.starting && a.isPatched(p, u) || !a.lease(u.file) {
		return
	}
	l := &link{unit: u, mapped: mapped}
	p.links = append(p.links, l)
	if had := a.follow(p, l); !had && u.hasProbes() {
		p.gained = true
	}
	if !l.inherited {
		a.attachOwn(p, l)
	}
	a.planner.MarkArmed(u.probes)
}

// follow makes a link that children inherit, if it should and can. It reports
// whether the process has had it from its start.
func (a *Armer) follow(p *process, l *link) (had bool) {
	// Beside a muted unit, a child would inherit some probes twice.
	if p == a.everyone || p.changesUser || l.file.AmbiguousSemaphore(l.plan) != 0 ||
		slices.ContainsFunc(p.muted, func(u *unit) bool { return u.file == l.file }) {
		return false
	}
	had = true
	for _, program := range l.programs() {
		already, err := program.Follow(l.file.Object.Handle, int(p.pid), !a.starting)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			if a.options.Hold && !errors.Is(err, engine.ErrBusy) {
				a.notInherited = err
			}
			l.mute(p)
			return false
		}
		had = had && already
	}
	l.inherited = true
	return had
}

// attachOwn makes a link for one process alone.
func (a *Armer) attachOwn(p *process, l *link) {
	if l.filtered = p.leaderless; l.filtered {
		a.noteFiltered(p, l)
	}
	for _, program := range l.programs() {
		a.attachProgram(p, l, program)
	}
}

func (a *Armer) attachProgram(p *process, l *link, program engine.Program) {
	attach := program.Attach
	if l.filtered {
		attach = program.AttachFiltered
	}
	a.failUnlessGone(attach(l.file.Object.Handle, int(p.pid)))
}

func (a *Armer) failUnlessGone(err error) {
	if !errors.Is(err, unix.ESRCH) {
		a.fail(err)
	}
}

func (u *unit) mute(p *process) {
	for _, program := range u.programs() {
		program.Mute(int(p.pid))
	}
}

// detach removes the links for which stale is true, and waits until they are gone.
func (p *process) detach(stale func(*link) bool) {
	p.links = slices.DeleteFunc(p.links, func(l *link) bool {
		if !stale(l) {
			return false
		}
		if l.inherited {
			l.mute(p)
			p.muted = append(p.muted, l.unit)
		}
		for _, program := range l.programs() {
			program.Detach(int(p.pid))
		}
		return true
	})
}

func (p *process) has(u *unit) bool {
	return slices.ContainsFunc(p.links, func(l *link) bool { return l.unit == u })
}

// watchCatches arms the sites where a process catches exceptions and panics.
func (a *Armer) watchCatches(p *process, choices []planner.Choice, objects []proc.Object) {
	if p.leaderless { // Other processes would pay for the sites too.
		return
	}
	for _, f := range a.planner.Catchers(choices, objects) {
		a.attach(p, a.unitFor(unitKey{f, "catches"}, func(u *unit) error {
			u.plan = a.planner.Catches(f)
			return nil
		}), true)
	}
}
