package attach

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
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
	watchers map[bool]engine.Program // by whether they pause the thread
	verified bool                    // its probes have been looked for in some process
}

func (u *unit) hasProbes() bool { return u.plan != nil && !u.plan.Empty() }

type unitKey struct {
	file *planner.File
	what string
}

// link is a unit in one process.
type link struct {
	*unit
	watcher  engine.Program
	filtered bool // it is file-wide, and the program tests the process
	mapped   bool // the file was mapped at the last look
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
	u = &unit{file: key.file, watchers: map[bool]engine.Program{}}
	err := build(u)
	if err == nil && u.plan != nil {
		a.planner.Announce(u.plan)
		if len(u.plan.Hits)+len(u.plan.Calls)+len(u.plan.Catches) > 0 {
			u.program, err = a.engine.Load(u.plan)
		}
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

// loaderTag marks the loader's notices. Higher tags count resolvers from 1.
const loaderTag = 0

// loaderUnit watches the function that a loader calls for debuggers, after it
// has mapped or removed objects and before it runs their constructors.
func (a *Armer) loaderUnit(f *planner.File) *unit {
	return a.unitFor(unitKey{f, "loader"}, func(u *unit) error {
		elf := f.Module.ELF()
		hooks := elf.Lookup("_dl_debug_state")
		if len(hooks) == 0 || elf.Arch != addr.Host() {
			return nil
		}
		site := plan.Site{Linked: hooks[0].Addr}
		var ok bool
		if site.At, ok = elf.Offset(site.Linked); !ok {
			return nil
		}
		// glibc also calls it before a change, when r_state is not RT_CONSISTENT.
		if debug := elf.Lookup("_r_debug"); len(debug) > 0 {
			const stateOffset = 24
			site.Guard = plan.Binary(plan.OpEq, plan.Load(plan.Address(debug[0].Addr+stateOffset), 4), plan.Const(0))
		}
		u.watches = []lower.Watch{{Site: site, Tag: loaderTag}}
		return nil
	})
}

// attach links a unit, which may be nil, to a process, unless it is linked.
func (a *Armer) attach(p *process, u *unit, mapped bool) {
	if u == nil || p.has(u) || a.starting && a.isPatched(p, u) {
		return
	}
	l := &link{unit: u, filtered: p.leaderless, mapped: mapped}
	p.links = append(p.links, l)
	if l.filtered {
		a.noteFiltered(p, l)
	}
	a.attachProgram(p, l, u.program)
	a.attachWatcher(p, l)
	if u.hasProbes() {
		p.gained = true
	}
	a.planner.MarkArmed(u.probes)
}

// attachWatcher links the variant of a unit's watches that suits the process:
// one that is not held must not be sent the hold signal.
func (a *Armer) attachWatcher(p *process, l *link) {
	if len(l.watches) == 0 {
		return
	}
	watcher := l.watchers[p.held]
	if watcher == nil {
		watches := slices.Clone(l.watches)
		for i := range watches {
			watches[i].Hold = p.held
		}
		var err error
		if watcher, err = a.engine.LoadWatches(addr.Host(), watches); a.fail(err) {
			return
		}
		l.watchers[p.held] = watcher
	}
	if former := l.watcher; former != watcher {
		l.watcher = watcher
		a.attachProgram(p, l, watcher)
		if former != nil {
			former.Detach(int(p.pid))
		}
	}
}

func (a *Armer) attachProgram(p *process, l *link, program engine.Program) {
	if program == nil {
		return
	}
	attach := program.Attach
	if l.filtered {
		attach = program.AttachFiltered
	}
	if err := attach(l.file.Object.Handle, int(p.pid)); err != nil && !errors.Is(err, unix.ESRCH) {
		a.fail(err)
	}
}

// detach removes the links for which stale is true, and waits until they are gone.
func (p *process) detach(stale func(*link) bool) {
	p.links = slices.DeleteFunc(p.links, func(l *link) bool {
		if !stale(l) {
			return false
		}
		for _, program := range []engine.Program{l.program, l.watcher} {
			if program != nil {
				program.DetachNow(int(p.pid))
			}
		}
		return true
	})
}

// watchesLoader reports whether the process will stop once its libraries are mapped.
func (p *process) watchesLoader() bool {
	return slices.ContainsFunc(p.links, func(l *link) bool {
		return l.plan == nil && l.watches[0].Tag == loaderTag && l.mapped && !l.file.Object.Main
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
