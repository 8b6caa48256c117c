package inprocess

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// unit is all that is done to one file, in any process that has the same probes in it.
type unit struct {
	file   *planner.File
	probes []int
	plan   *plan.Plan // of those, before any refusal
	// placed is what has jumps, and kernel what has kernel probes instead.
	placed, kernel *plan.Plan
	// layout is nil if the file cannot be patched, for the reason in err.
	layout  *patch.Layout
	err     error
	checked []addr.Range // by the program itself
	linked  linked
	// unwatched says that it may make system calls that have no hook.
	unwatched  bool
	semaphores []addr.Linked
	refusals   []refusal
	announced  bool

	// For --calls:
	functions              int // how many are wanted
	skipped                []patch.Refusal
	verdicts, verdictCount uint32
}

// linked is a layout for one place of its area, which tends to be the same in the next process.
type linked struct {
	area   addr.Linked
	code   []byte
	writes []patch.Write
}

func (u *unit) link(area addr.Linked) (code []byte, writes []patch.Write, err error) {
	if l := &u.linked; l.code == nil || l.area != area {
		l.area = area
		l.code, l.writes, err = u.layout.Link(area)
	}
	return u.linked.code, u.linked.writes, err
}

type unitKey struct {
	file           *planner.File
	probes         string
	catches, calls bool
}

// resolver is the exit of an IFUNC's resolver.
type resolver struct {
	unit     *unit
	at       addr.Linked
	indirect *plan.Indirect
	parts    []*part
}

// unitFor returns the unit of one of a process's objects, which are in load order.
func (e *Engine) unitFor(o *proc.Object, objects []proc.Object) (*unit, error) {
	pl := e.options.Planner
	f, err := pl.Open(o)
	if err != nil {
		return nil, err
	}
	choices, choice := pl.Choose(objects), planner.Choice{File: f}
	if i := slices.IndexFunc(choices, func(c planner.Choice) bool { return c.File == f }); i >= 0 {
		choice = choices[i]
	}
	key := unitKey{f, fmt.Sprint(choice.Probes), slices.Contains(pl.Catchers(choices, objects), f), e.options.hasCalls(o, f.Module)}
	u := e.units[key]
	if u == nil {
		u = &unit{file: f, probes: choice.Probes, plan: choice.Plan()}
		u.kernel = &plan.Plan{Object: u.plan.Object, BuildID: u.plan.BuildID, Arch: u.plan.Arch}
		u.err, e.units[key] = e.build(u, key), u
	}
	return u, nil
}

func (e *Engine) build(u *unit, key unitKey) error {
	m := u.file.Module
	f, err := patch.Open(m)
	if err != nil {
		return err
	}
	sites, err := f.Syscalls()
	u.unwatched = err != nil
	for _, r := range m.CheckedCode(e.options.Planner.Resolve.Startup) {
		if !r.Copied {
			u.checked = append(u.checked, r.Range)
		}
	}

	whole := &part{Plan: new(*u.plan)}
	whole.Hits, whole.Calls = slices.Clip(whole.Hits), slices.Clip(whole.Calls)
	if whole.Add(e.ownProbes(u, key.calls)); key.catches {
		whole.Catches = e.options.Planner.Catches(u.file).Catches
	}
	parts, resolvers, err := e.implementations(u, f)
	if err != nil {
		return err
	}
	sites, parts = append(sites, resolvers...), append(parts, whole)
	for before := -1; before < len(u.kernel.Hits)+len(u.kernel.Calls); { // A kernel probe may be in a jump's way.
		before = len(u.kernel.Hits) + len(u.kernel.Calls)
		refusals := fit(f, sites, parts, u.kept())
		if slices.ContainsFunc(refusals, func(r refusal) bool { return r.start.Role == plan.Root }) {
			e.image.settings.Under = 0 // The kernel's engine may see that root, but the runtime will not.
		}
		u.refusals = append(u.refusals, e.handOver(u, refusals)...)
	}
	u.placed = whole.Plan
	e.checkSelfTime(u)
	for _, p := range parts {
		if sites, err = e.compile(u, p, sites); err != nil {
			return err
		}
	}
	e.image.enable(whole.program)

	wanted, instrumented, err := e.callsOf(u, f, key.calls)
	if err != nil {
		return err
	}
	placed := f.Calls(wanted, u.kept(), append(sites, instrumented...))
	for _, r := range placed.Refused {
		switch r.Hook {
		case patch.Syscall:
			u.unwatched = true
		case patch.Enter:
			u.skipped = append(u.skipped, r)
		default:
			return fmt.Errorf("no jump fits at %#x, in %s: %s", uint64(r.At), nameAt(m, r.At), r.Reason)
		}
	}
	u.layout = placed
	for _, r := range u.refusals {
		if r.start.Probe == ownProbe && key.calls && m.GoTable() != nil {
			u.skipped = append(u.skipped, patch.Refusal{Site: patch.Site{At: r.start.Origin}, Reason: r.reason})
		}
	}
	e.handOverCalls(u, sites)
	return nil
}

// compile puts a part into the tables, and appends its sites.
func (e *Engine) compile(u *unit, p *part, sites []patch.Site) ([]patch.Site, error) {
	p.markOwnExits(u.file.Module)
	code, err := lower.Compile(p.Plan, lower.Options{Stacks: e.options.Stacks, Needs: e.options.Needs})
	if err == nil {
		p.program, err = e.image.install(code, e.Register(code))
	}
	if err != nil {
		return nil, err
	}
	bin, first := u.file.Module.ELF(), len(sites)
	for i, probe := range code.Probes {
		at, _ := bin.Linked(probe.At)
		sites = append(sites, patch.Site{At: at, Hook: patch.Probe, Late: probe.OnlyExits, Cookie: p.program.sites[i].at})
		if semaphore, ok := bin.Linked(probe.Semaphore); ok && probe.Semaphore != 0 && !slices.Contains(u.semaphores, semaphore) {
			u.semaphores = append(u.semaphores, semaphore)
		}
	}
	slices.SortFunc(sites[first:], func(a, b patch.Site) int { return cmp.Compare(a.At, b.At) }) // as fit has tried them
	return sites, nil
}

// implementations plans each function that the file's IFUNCs may turn out to be.
// It also returns the sites where their resolvers return, which switch one on.
func (e *Engine) implementations(u *unit, f *patch.File) (parts []*part, sites []patch.Site, err error) {
	for i := range u.plan.Indirect {
		indirect, first := &u.plan.Indirect[i], len(parts)
		entries, _ := f.AddressesTaken(indirect.Resolver) // One that is missing gets a warning if it is chosen.
		for _, entry := range entries {
			if p, err := e.options.Planner.Implementation(u.file, indirect, entry); err == nil {
				parts = append(parts, &part{Plan: p, indirect: indirect, entry: entry})
			}
		}
		for j := range indirect.Returns {
			data, _ := binary.Append(nil, le, &layout.Site{Flags: layout.SiteResolver}) // It has a fixed size.
			cookie, err := e.image.add(data)
			if err != nil {
				return nil, nil, err
			}
			at := indirect.Returns[j].Linked
			e.resolvers[cookie] = &resolver{u, at, indirect, parts[first:len(parts):len(parts)]}
			sites = append(sites, patch.Site{At: at, Hook: patch.Probe, Cookie: cookie})
		}
	}
	return parts, sites, nil
}

// resolved switches on the implementation that a resolver has returned.
func (e *Engine) resolved(cookie uint32, pc, chosen uint64) {
	r := e.resolvers[cookie]
	if r == nil {
		return
	}
	entry := addr.Linked(chosen-pc) + r.at
	key := armedImplementation{r.unit, r.indirect.Probe, entry}
	if e.implemented[key] || hasStart(r.unit.plan.Starts(), key.probe, entry) {
		return // A glob has matched it under another name.
	}
	i := slices.IndexFunc(r.parts, func(p *part) bool { return p.entry == entry })
	if i < 0 {
		e.options.Planner.Say(fmt.Sprintf("warning: %s is implemented in the vDSO or in another file, where it cannot be probed", r.indirect.Name))
		return
	}
	e.implemented[key] = true
	e.image.enable(r.parts[i].program)
	for _, refused := range r.unit.refusals {
		if refused.part == r.parts[i] {
			e.Untraced(fmt.Sprintf("%s is not probed: %s; use --engine kernel", r.indirect.Name, refused.reason))
		}
	}
}

type armedImplementation struct {
	unit  *unit
	probe int
	entry addr.Linked
}

// callsOf returns what --calls needs in a file: the calls of its own hooks if it
// has those, and else its functions if they are meant.
func (e *Engine) callsOf(u *unit, f *patch.File, meant bool) (wanted []addr.Linked, sites []patch.Site, err error) {
	o, m := &e.options, u.file.Module
	if !o.Calls {
		return nil, nil, nil
	}
	sites, err = f.Instrumented()
	instrumented, matched := err == nil && len(sites) > 0, true
	if o.filters() { // A hook may be given another file's copy of an inline function.
		var table []byte
		base, _ := extent(m.ELF())
		table, matched = o.verdicts(m, base)
		u.verdictCount = uint32(len(table) / 4)
		if u.verdicts, err = e.image.add(table); err != nil {
			return nil, nil, err
		}
	}
	if instrumented {
		e.instrumented.Store(true)
		e.hasFunctions, e.matched = true, e.matched || matched
		return nil, sites, nil
	}
	if meant {
		var all int
		wanted, all = o.functions(m)
		u.functions, e.hasFunctions, e.matched = u.functions+len(wanted), e.hasFunctions || all > 0, e.matched || len(wanted) > 0
	}
	return wanted, nil, nil
}

// Instrumented reports whether any calls come from -finstrument-functions, and so
// begin after a probe's entry. Those of patched functions begin before it.
func (e *Engine) Instrumented() bool { return e.instrumented.Load() }

// extent returns the range of a file's segments, from the start of a page.
func extent(bin *elffile.File) (start, end addr.Linked) {
	start = ^addr.Linked(0)
	for _, s := range bin.Segments {
		if s.Type == elf.PT_LOAD {
			start, end = min(start, s.Addr&^addr.Linked(pageSize-1)), max(end, s.Addr+addr.Linked(s.MemSize))
		}
	}
	return start, end
}

// isTrusted reports whether a file is V8 or HotSpot, whose generated code makes no system calls.
func isTrusted(path string) bool {
	name := filepath.Base(path)
	return name == "libjvm.so" || name == "node" || name == "nodejs" || strings.HasPrefix(name, "libnode.so")
}

// named returns an error for the first refusal of something that the user has named.
func (e *Engine) named(u *unit) error {
	advice := "run sonde as root, without --engine process, to give it a kernel probe"
	if e.options.Kernel != nil {
		advice = "try its caller, or a line in it"
	}
	for _, r := range u.refusals {
		if probe := r.start.Probe; probe >= 0 && r.part.indirect == nil && !e.options.Planner.Probes[probe].Location.Glob {
			return e.options.Planner.Probes[probe].Blame(fmt.Errorf("no jump fits safely in %s: %s\n  %s", r.name(u.file.Module), r.reason, advice))
		}
	}
	return nil
}

const noJump = "no jump fits safely: "

// announce tells the user, once, what a unit leaves out.
func (e *Engine) announce(u *unit) {
	if u.announced {
		return
	}
	u.announced = true
	pl, m, p := e.options.Planner, u.file.Module, *u.plan
	p.Skipped = slices.Concat(p.Skipped, u.skips())
	pl.Announce(&p)
	pl.MarkArmed(u.probes)
	if err := e.named(u); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		e.Untraced(fmt.Sprintf("%s is not probed in full: %s", m.Path(), cause))
	}
	if len(u.skipped) > 0 {
		e.Note(noteSkipped(m, u.skipped, u.functions))
	}
}

func (u *unit) skips() (skips []plan.Skip) {
	for _, r := range u.refusals {
		if r.start.Probe >= 0 && r.part.indirect == nil {
			skips = append(skips, plan.Skip{Probe: r.start.Probe, Function: r.name(u.file.Module), Reason: noJump + r.reason})
		}
	}
	return skips
}
