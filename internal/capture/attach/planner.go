// Package attach decides which probes belong in which files of a process, and keeps
// them armed as the process forks, runs other programs and loads libraries.
//
// A [Planner] needs no privileges, and plans each probe in each file once. An
// [Armer] loads each plan into the kernel once and links it to each process.
package attach

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Planner knows the probes, and what they mean in each file that it has seen.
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

	files map[string]*file // by handle
	// paths holds, for each probe whose object is a path, the files that it means.
	paths map[int]*pathObject
	// misses holds why a probe was not found in an object that it names.
	misses map[int]error
	said   map[string]bool
	// everything says that the scope is every process, those in containers too.
	everything bool
}

// file is one version of an ELF file.
type file struct {
	object   proc.Object // as it was first seen
	module   *module.Module
	resolver *resolve.Resolver
	soname   string
	plans    map[int]planned
	// usesPtrace is nil until it is known.
	usesPtrace *bool
}

type planned struct {
	plan *plan.Plan
	err  error
}

// failure is why a file that has a probe's location cannot take the probe.
type failure struct {
	file *file
	err  error
}

// messageIndent keeps the carets of an error on its own line in place.
const messageIndent = "       "

// pathObject is the object of a probe that gives a path.
type pathObject struct {
	path string // with no links, as in a mapping
	file *file  // nil if only a process has it
}

// choice is the probes that belong in one file.
type choice struct {
	file   *file
	probes []int
}

// Close releases the binaries and their debug files.
func (pl *Planner) Close() {
	for _, f := range pl.files {
		f.module.Close()
	}
	pl.files = nil
}

// say passes a message on, unless it has been said before.
func (pl *Planner) say(message string) {
	const maxMessages = 1000
	if pl.said == nil {
		pl.said = map[string]bool{}
	}
	if !pl.said[message] && len(pl.said) < maxMessages {
		pl.said[message] = true
		pl.Note(message)
	}
}

func (pl *Planner) warnOfFiles() {
	for _, warning := range pl.Files.Warnings() {
		pl.say("warning: " + warning)
	}
}

func (pl *Planner) open(o *proc.Object) (*file, error) {
	if f := pl.files[o.Handle]; f != nil {
		return f, nil
	}
	m, err := o.Module(pl.Modules)
	if err != nil {
		return nil, err
	}
	f := &file{object: *o, module: m, resolver: resolve.New(m), soname: m.ELF().Dynamic().SOName, plans: map[int]planned{}}
	if pl.files == nil {
		pl.files = map[string]*file{}
	}
	pl.files[o.Handle] = f
	return f, nil
}

func (pl *Planner) plan(f *file, probe int) (*plan.Plan, error) {
	result, ok := f.plans[probe]
	if !ok {
		result.plan, result.err = f.resolver.Plan(pl.Probes[probe], pl.Resolve)
		f.plans[probe] = result
	}
	return result.plan, result.err
}

// merged returns one plan for all the probes of a choice.
func (c choice) merged() *plan.Plan {
	m := c.file.module
	all := &plan.Plan{Object: m.Path(), BuildID: m.BuildID(), Arch: m.ELF().Arch}
	for _, probe := range c.probes {
		all.Add(c.file.plans[probe].plan)
	}
	return all
}

// find looks for a probe among a process's objects, which are in load order.
// It returns the files that have it, and those that were searched in vain.
func (pl *Planner) find(probe int, objects []proc.Object) (found, searched []*file, failures []failure) {
	p := pl.Probes[probe]
	for i := range objects {
		f, openErr := pl.open(&objects[i])
		if openErr != nil {
			pl.say(fmt.Sprintf("warning: %s cannot be read, so it has no probes: %v", objects[i].Path, openErr))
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
		pl.misses[probe] = notFound(p, searched[0].object.Path, searched)
	}
	return found, searched, failures
}

// isBare reports whether a probe belongs in the first object that has it.
func (pl *Planner) isBare(probe int) bool {
	return pl.Probes[probe].Object == "" && pl.paths[probe] == nil
}

// means reports whether a probe should be looked for in one of count objects.
func (pl *Planner) means(probe int, o *proc.Object, f *file, count int) bool {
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

// choose returns the probes for each of a process's objects, and warns of those
// that an object has but that cannot be planned there.
func (pl *Planner) choose(objects []proc.Object) (choices []choice) {
	pl.warnOfFiles()
	for probe, p := range pl.Probes {
		found, _, failures := pl.find(probe, objects)
		for _, failure := range failures {
			pl.say(fmt.Sprintf("warning: '%s' is not armed in %s:\n%s%v", p.Text, failure.file.object.Path, messageIndent, failure.err))
		}
		for _, f := range found {
			choices = addChoice(choices, f, probe)
		}
	}
	return choices
}

// chooseAhead is like choose, but adds the files that probes give by path: a
// link takes effect whenever its file is mapped, with no pause.
func (pl *Planner) chooseAhead(objects []proc.Object) []choice {
	objects = slices.Clone(objects)
	for probe := range pl.Probes {
		if named := pl.paths[probe]; named != nil && named.file != nil {
			objects = append(objects, named.file.object)
		}
	}
	return pl.choose(objects)
}

func addChoice(choices []choice, f *file, probe int) []choice {
	i := slices.IndexFunc(choices, func(c choice) bool { return c.file == f })
	if i < 0 {
		return append(choices, choice{f, []int{probe}})
	}
	choices[i].probes = append(choices[i].probes, probe)
	return choices
}

func notFound(p *spec.Probe, where string, searched []*file) error {
	var modules []*module.Module
	for _, f := range searched {
		modules = append(modules, f.module)
	}
	return resolve.NotFound(p, where, modules)
}

// noteReplaced tells the user when a probed file is no longer the one at its path.
func (pl *Planner) noteReplaced(pid int32, choices []choice, objects []proc.Object) {
	for _, o := range objects {
		if !o.Deleted || strings.HasPrefix(o.Path, "/memfd:") ||
			!slices.ContainsFunc(choices, func(c choice) bool { return c.file.object.Handle == o.Handle }) {
			continue
		}
		fate, version := "replaced", ""
		if _, err := os.Lstat(o.Root + o.Path); err != nil {
			fate = "deleted"
		}
		if o.BuildID != "" {
			version = " (" + o.BuildID.Short() + ")"
		}
		who := fmt.Sprintf("pid %d", pid)
		if pid == 0 {
			who = "a process"
		}
		pl.say(fmt.Sprintf("note: %s was %s after %s started; tracing the running version%s", o.Path, fate, who, version))
	}
}

// wasPlanned reports whether any file so far has had the probe's location.
func (pl *Planner) wasPlanned(probe int) bool {
	for _, f := range pl.files {
		if result, ok := f.plans[probe]; ok && !errors.Is(result.err, resolve.ErrNotFound) {
			return true
		}
	}
	return false
}
