// Package planner decides which probes belong in which files of a process, and
// plans each probe in each file once. It needs no privileges and knows no engine.
package planner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Planner knows the probes, and what they mean in each file that it has seen.
// Call Check first. It is not safe for concurrent use.
type Planner struct {
	// Probes are in the order of their Index.
	Probes []*spec.Probe
	// Object is the one that probes got for naming none. It must exist at the start.
	Object  string
	Resolve resolve.Options
	Modules *module.Options
	Files   *proc.Files
	// Note takes messages for the user. It must not block.
	Note func(string)

	files map[string]*File // by handle
	// paths holds, for each probe whose object is a path, the files that it means.
	paths map[int]*pathObject
	// misses holds why a probe was not found in an object that it names.
	misses map[int]error
	said   map[string]bool
	armed  map[int]bool // by probe
	// everything says that the scope is every process, those in containers too.
	everything bool
}

// File is one version of an ELF file.
type File struct {
	Object   proc.Object // as it was first seen
	Module   *module.Module
	resolver *resolve.Resolver
	soname   string
	plans    map[int]planned
}

type planned struct {
	plan *plan.Plan
	err  error
}

// failure is why a file that has a probe's location cannot take the probe.
type failure struct {
	file *File
	err  error
}

// messageIndent keeps the carets of an error on its own line in place.
const messageIndent = "       "

// pathObject is the object of a probe that gives a path.
type pathObject struct {
	path string // with no links, as in a mapping
	file *File  // nil if only a process has it
}

// Choice is the probes that belong in one file.
type Choice struct {
	File   *File
	Probes []int // indices into Planner.Probes
}

// Close releases the binaries and their debug files.
func (pl *Planner) Close() {
	for _, f := range pl.files {
		f.Module.Close()
	}
	pl.files = nil
}

// Open returns the file behind an object. There is one for each handle.
func (pl *Planner) Open(o *proc.Object) (*File, error) {
	if f := pl.files[o.Handle]; f != nil {
		return f, nil
	}
	m, err := o.Module(pl.Modules)
	if err != nil {
		return nil, err
	}
	f := &File{Object: *o, Module: m, resolver: resolve.New(m), soname: m.Dynamic().SOName, plans: map[int]planned{}}
	if err := m.Fault(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return grow.Put(&pl.files, o.Handle, f), nil
}

func (pl *Planner) plan(f *File, probe int) (*plan.Plan, error) {
	result, ok := f.plans[probe]
	if !ok {
		result.plan, result.err = f.resolver.Plan(pl.Probes[probe], pl.Resolve)
		f.plans[probe] = result
	}
	return result.plan, result.err
}

// Plan returns one plan for all the probes of a choice.
func (c Choice) Plan() *plan.Plan {
	m := c.File.Module
	all := &plan.Plan{Object: m.Path(), BuildID: m.BuildID(), Arch: m.ELF().Arch}
	for _, probe := range c.Probes {
		all.Add(c.File.plans[probe].plan)
	}
	return all
}

// find looks for a probe among a process's objects, which are in load order.
// It returns the files that have it, and those that were searched in vain.
func (pl *Planner) find(probe int, objects []proc.Object) (found, searched []*File, failures []failure) {
	p := pl.Probes[probe]
	for i := range objects {
		f, openErr := pl.Open(&objects[i])
		if openErr != nil {
			pl.Say(fmt.Sprintf("warning: %s cannot be read, so it has no probes: %v", objects[i].Path, openErr))
		}
		if openErr != nil || !pl.means(probe, &objects[i], f, len(objects)) || slices.Contains(found, f) {
			continue
		}
		switch _, planErr := pl.plan(f, probe); {
		case errors.Is(planErr, resolve.ErrNotFound):
			searched = append(searched, f)
			continue
		case planErr == nil:
			found = append(found, f)
		default:
			failures = append(failures, failure{f, planErr})
		}
		if pl.isBare(probe) {
			break
		}
	}
	if len(found) == 0 && len(searched) > 0 && p.Object != "" && p.Object != "*" && pl.misses[probe] == nil {
		pl.misses[probe] = notFound(p, searched[0].Object.Path, searched)
	}
	return found, searched, failures
}

// isBare reports whether a probe belongs in the first object that has it.
func (pl *Planner) isBare(probe int) bool {
	return pl.Probes[probe].Object == "" && pl.paths[probe] == nil
}

// means reports whether a probe should be looked for in one of count objects.
func (pl *Planner) means(probe int, o *proc.Object, f *File, count int) bool {
	p := pl.Probes[probe]
	switch named := pl.paths[probe]; {
	case named != nil:
		return named.file == f || named.path == o.Path && (o.Root == "" || !pl.everything)
	case p.Object == "*":
		return true
	case p.Object != "":
		return loader.IsNamed(p.Object, o.Path, f.soname)
	case p.Location.Glob:
		return o.Main
	}
	// Until it has loaded libc, glibc's loader would win with its own malloc.
	return !o.Loader || count > 2 || loader.IsNamed("libc", o.Path, f.soname)
}

// Choose returns the probes for each of a process's objects, and warns of those
// that an object has but that cannot be planned there.
func (pl *Planner) Choose(objects []proc.Object) (choices []Choice) {
	pl.warnOfFiles()
	for probe, p := range pl.Probes {
		found, _, failures := pl.find(probe, objects)
		for _, failure := range failures {
			pl.Say(fmt.Sprintf("warning: '%s' is not armed in %s:\n%s%v", p.Text, failure.file.Object.Path, messageIndent, failure.err))
		}
		for _, f := range found {
			choices = addChoice(choices, f, probe)
		}
	}
	return choices
}

// ChooseAhead is like Choose, but adds the files that probes give by path: a
// link takes effect whenever its file is mapped, with no pause.
func (pl *Planner) ChooseAhead(objects []proc.Object) []Choice {
	objects = slices.Clone(objects)
	for probe := range pl.Probes {
		if named := pl.paths[probe]; named != nil && named.file != nil {
			objects = append(objects, named.file.Object)
		}
	}
	return pl.Choose(objects)
}

func addChoice(choices []Choice, f *File, probe int) []Choice {
	i := slices.IndexFunc(choices, func(c Choice) bool { return c.File == f })
	if i < 0 {
		return append(choices, Choice{f, []int{probe}})
	}
	choices[i].Probes = append(choices[i].Probes, probe)
	return choices
}

func notFound(p *spec.Probe, where string, searched []*File) error {
	var modules []*module.Module
	for _, f := range searched {
		modules = append(modules, f.Module)
	}
	return resolve.NotFound(p, where, modules)
}

// IsNative reports whether an object can be read, and is for this processor.
func (pl *Planner) IsNative(o *proc.Object) bool {
	f, err := pl.Open(o)
	return err == nil && f.Module.ELF().Arch == addr.Host()
}

// AmbiguousSemaphore returns a semaphore of a plan that is mapped twice, or zero.
func (f *File) AmbiguousSemaphore(p *plan.Plan) addr.Offset {
	if p != nil {
		if i := slices.IndexFunc(p.Hits, func(h plan.Hit) bool { return plantarget.AmbiguousSemaphore(f.Module.ELF(), h.Semaphore) }); i >= 0 {
			return p.Hits[i].Semaphore
		}
	}
	return 0
}

// Plan returns the plan of one probe of a [Choice] for the file.
func (f *File) Plan(probe int) *plan.Plan { return f.plans[probe].plan }

// Resolver returns the one that plans in the file.
func (f *File) Resolver() *resolve.Resolver { return f.resolver }

// Catches returns the sites where the file's code catches exceptions and panics.
func (pl *Planner) Catches(f *File) *plan.Plan { return f.resolver.Catches(pl.Resolve.Target) }

// Implementation plans an IFUNC's probe at the function that its resolver picks.
func (pl *Planner) Implementation(f *File, indirect *plan.Indirect, at addr.Linked) (*plan.Plan, error) {
	return f.resolver.Implementation(pl.Probes[indirect.Probe], indirect.Name, at, pl.Resolve)
}

// Catchers returns those of a process's objects whose [Planner.Catches] should be
// armed, so that a timed call that is unwound ends when it is caught.
func (pl *Planner) Catchers(choices []Choice, objects []proc.Object) (files []*File) {
	timed := func(c Choice) bool {
		return slices.ContainsFunc(c.Probes, func(probe int) bool { return len(c.File.Plan(probe).Calls) > 0 })
	}
	if pl.Resolve.FastReturns || !slices.ContainsFunc(choices, timed) {
		return nil
	}
	for i := range objects {
		o := &objects[i]
		isRuntime := func(name string) bool { return loader.IsNamed(name, o.Path, "") }
		isTimed := func(c Choice) bool { return c.File.Object.Handle == o.Handle && timed(c) }
		if slices.ContainsFunc([]string{"libstdc++", "libc++abi"}, isRuntime) || slices.ContainsFunc(choices, isTimed) ||
			(isRuntime("libc") || isRuntime("ld-musl-x86_64") || isRuntime("ld-musl-aarch64")) && pl.anyImports(objects, resolve.Longjmps) {
			if f, err := pl.Open(o); err == nil {
				files = append(files, f)
			}
		}
	}
	return files
}

// anyImports reports whether one of the objects calls, in another, a function from each of the lists.
func (pl *Planner) anyImports(objects []proc.Object, lists ...[]string) bool {
	return slices.ContainsFunc(objects, func(o proc.Object) bool {
		f, err := pl.Open(&o)
		return err == nil && !slices.ContainsFunc(lists, func(names []string) bool { return !f.Module.Imports(names...) })
	})
}

// resumesFaults guesses whether a program makes memory accessible in a signal handler.
func (pl *Planner) resumesFaults(objects []proc.Object) bool {
	return pl.anyImports(objects, []string{"signal", "sigaction", "__sysv_signal"}, []string{"mprotect", "pkey_mprotect", "ftruncate", "ftruncate64", "mmap", "mmap64"}) ||
		len(objects) <= 1 // A static program has all of these.
}
