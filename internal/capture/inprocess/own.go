package inprocess

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Two things that a Request asks for are probes of sonde's own: the look-ups of
// --loader, and the calls of Go functions, which nest by goroutine and whose stacks move.
const (
	lookUpProbe = "%return($arg2:string, $retval:x64)"
	callsProbe  = "*%return()"
)

// ownProbe is their number among the probes.
const ownProbe = -1

var dlsymSchema = &event.Schema{Name: "dlsym", Fields: []event.Field{
	{Name: "symbol", Class: event.String}, {Name: "address", Class: event.Pointer},
}}

// ownSchemas turns the events of those probes into what the Request has asked for.
type ownSchemas struct {
	used     atomic.Bool
	mu       sync.Mutex
	kinds    map[*event.Schema]event.Kind // Dlsym or Call
	maxDepth int
	depths   map[[2]uint64]int // by process and goroutine
}

// ownProbes returns the plan of those in a file.
func (e *Engine) ownProbes(u *unit, calls bool) *plan.Plan {
	all, m := new(plan.Plan), u.file.Module
	add := func(text string, kind event.Kind, only func(addr.Linked) bool) {
		probe, _ := spec.Parse(text) // It is a constant.
		options := e.options.Planner.Resolve
		options.All, options.Only, options.Limits.Str = nil, only, 4096
		if len(options.Roles) > 0 {
			options.Roles = map[int]plan.Role{probe.Index: plan.UnderRoot}
		}
		p, err := u.file.Resolver().Plan(probe, options)
		if err != nil {
			return
		}
		for _, c := range p.Calls {
			if c.Probe, c.Schema.Probe = ownProbe, 0; kind == event.Call {
				dropValues(&c)
			}
			all.Calls = append(all.Calls, c)
			e.own.add(c.Schema, kind, e.options.MaxDepth)
		}
	}
	isNamed := func(name string) bool { return loader.IsNamed(name, m.Path(), m.Dynamic().SOName) }
	if e.options.Loader && slices.ContainsFunc([]string{"libc", "libdl"}, isNamed) {
		for _, function := range []string{"dlsym", "dlvsym"} {
			add(function+lookUpProbe, event.Dlsym, nil)
		}
	}
	if calls && m.GoTable() != nil {
		add(callsProbe, event.Call, func(at addr.Linked) bool {
			f, isGo := m.GoFunc(at)
			return isGo && e.options.wantsGo(&f)
		})
		u.functions, e.hasFunctions, e.matched = u.functions+len(all.Calls), true, e.matched || len(all.Calls) > 0
		all.Catches = e.options.Planner.Catches(u.file).Catches
	}
	return all
}

// dropValues leaves out the result, which other calls do not have.
func dropValues(c *plan.Call) {
	c.Schema.Fields, c.Fetches = nil, nil
	for i := range c.Exits {
		c.Exits[i].Fetches = nil
	}
}

func (x *ownSchemas) add(schema *event.Schema, kind event.Kind, maxDepth int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	grow.Put(&x.kinds, schema, kind)
	x.maxDepth = maxDepth
	x.used.Store(true)
}

// convert reports whether anything remains of an event.
func (x *ownSchemas) convert(e *event.Event) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch x.kinds[e.Schema] {
	case event.Dlsym:
		_, rest := value.Next(e.Data)
		found, extra := value.Next(rest)
		if e.Kind != event.Return || found.Num == 0 {
			return false
		}
		*e = event.Event{Kind: event.Dlsym, Time: e.Time, PID: e.PID, TID: e.TID, Comm: e.Comm, Schema: dlsymSchema, Data: e.Data[:len(e.Data)-len(extra)]}
	case event.Call:
		if e.Flags &^= event.Hidden; x.maxDepth > 0 {
			return x.depthOf(e) <= x.maxDepth
		}
	default:
	}
	return true
}

// depthOf follows the calls of a goroutine, and returns the level of an event's.
func (x *ownSchemas) depthOf(e *event.Event) int {
	task := [2]uint64{uint64(e.PID), e.Goroutine}
	if e.Goroutine == 0 {
		task[0] |= uint64(e.TID) << 32
	}
	depth := x.depths[task]
	switch {
	case e.Kind == event.Call:
		depth = grow.Put(&x.depths, task, depth+1)
	case depth > 1:
		x.depths[task]--
	default:
		delete(x.depths, task)
	}
	return depth
}
