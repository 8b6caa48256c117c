// Package resolve turns a probe and a module into a plan.
//
// Package locspec says where the probe's location lies and package fetch how its
// values are read there. This one picks the instructions that take the probe:
// one that the target accepts, a cheap one where that provably changes nothing,
// and for a return every way out of the function.
package resolve

import (
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// ErrNotFound means that a module does not define a probe's location. Another may.
var ErrNotFound = locspec.ErrNotFound

// Options are the settings of a run that shape its plans.
type Options struct {
	Target plan.Target
	Limits eval.Limits
	// Startup decides which code the program will check or copy. It must be the same for all plans.
	Startup module.Startup
	// ResumesFaults says that the program may handle a fault and try the instruction again.
	ResumesFaults bool
	// UnwindsUnseen says that the sites of [Resolver.Catches] will not be armed.
	UnwindsUnseen bool
	// FastReturns asks for the target's return probe, if it has one.
	FastReturns bool
	// Durations makes a probe on a function a %return probe wherever it can be one.
	Durations bool
	// Stay keeps an entry from moving to a cheaper instruction. PastPrologue reads
	// the values of unoptimized code from its frame. Both are as perf probe does.
	Stay, PastPrologue bool
	// Progress, unless nil, counts the places as they are planned.
	Progress *Progress
	// Roles is by the probes' Index.
	Roles map[int]plan.Role
	// All are the probes of the run. No entry moves past the site of another, so
	// that events come in the order of the source.
	All []*spec.Probe
	// Only, unless nil, chooses among the places by their addresses.
	Only func(addr.Linked) bool
}

// Progress may be read while plans are made.
type Progress struct{ Done, Total atomic.Int64 }

// Resolver plans probes for one module. It is safe for concurrent use.
type Resolver struct {
	module *module.Module

	mu     sync.Mutex
	finder *locspec.Finder
	found  map[*spec.Probe]answer
	// interior holds the places of the probes in found that are not entries. The first few are sorted.
	interior []addr.Linked
	sorted   int
	// searched says, for each object that a probe names, how many of Options.All were looked for.
	searched map[string]int
	checked  func() []module.CheckedRange

	definitions   func() map[addr.Linked]elffile.Symbol
	stubsByCallee func() map[addr.Linked][]addr.Linked
}

type answer struct {
	*locspec.Found
	err error
}

// New returns a resolver, which reads nothing until it is asked.
func New(m *module.Module) *Resolver {
	r := &Resolver{module: m, found: map[*spec.Probe]answer{}, searched: map[string]int{}}
	r.definitions, r.stubsByCallee = sync.OnceValue(r.ownDefinitions), sync.OnceValue(r.ownStubs)
	return r
}

// use runs work with the finder to itself.
func (r *Resolver) use(work func() error) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	if r.finder == nil {
		if r.finder, err = locspec.NewFinder(r.module); err != nil {
			return err
		}
	}
	return work()
}

func (r *Resolver) find(p *spec.Probe) (*locspec.Found, error) {
	a, ok := r.found[p]
	if ok {
		return a.Found, a.err
	}
	a.Found, a.err = r.finder.Find(p)
	if r.found[p] = a; a.err == nil {
		for i := range a.Places {
			if at := &a.Places[i]; at.Form != locspec.Entry {
				r.interior = append(r.interior, at.PC)
			}
		}
	}
	return a.Found, a.err
}

// Places returns the spots that a probe's location means, by address.
func (r *Resolver) Places(p *spec.Probe) (places []locspec.Place, err error) {
	err = r.use(func() error {
		found, err := r.find(p)
		if err == nil {
			places = found.Places
		}
		return err
	})
	return places, err
}

// Names is like [Resolver.Places] for a caller that reads no values, and quicker.
func (r *Resolver) Names(p *spec.Probe) (places []locspec.Place, err error) {
	err = r.use(func() error {
		finder := r.finder.Fork()
		finder.NamesOnly = true
		found, err := finder.Find(p)
		if err == nil {
			places = found.Places
		}
		return err
	})
	return places, err
}

// Sources returns the source files or functions that a probe's location names.
func (r *Resolver) Sources(p *spec.Probe) (sources []locspec.Source, err error) {
	err = r.use(func() error {
		if sources = r.finder.Sources(p); len(sources) == 0 {
			return ErrNotFound
		}
		return nil
	})
	return sources, err
}

// Plan plans one probe, whatever object it names. Any error but [ErrNotFound]
// is the user's to see.
func (r *Resolver) Plan(p *spec.Probe, o Options) (result *plan.Plan, err error) {
	err = r.use(func() error {
		found, err := r.find(p)
		if err != nil {
			return err
		}
		for _, other := range o.All[min(r.searched[p.Object], len(o.All)):] {
			if other.Object == p.Object || other.Object == "" || other.Object == "*" || p.Object == "" || p.Object == "*" {
				_, _ = r.find(other) // Only its places matter here; its own Plan reports its faults.
			}
		}
		if r.searched[p.Object] = len(o.All); r.sorted < len(r.interior) {
			slices.Sort(r.interior)
			r.sorted = len(r.interior)
		}
		result, err = r.planFound(p, found, o)
		return err
	})
	return result, p.Blame(err)
}

// Implementation plans a probe on the indirect function name, given the
// address in this module that its resolver returned.
func (r *Resolver) Implementation(p *spec.Probe, name string, at addr.Linked, o Options) (result *plan.Plan, err error) {
	err = r.use(func() error {
		result, err = r.planFound(p, &locspec.Found{Places: []locspec.Place{r.finder.EntryAt(at, name, p)}}, o)
		return err
	})
	return result, err
}
