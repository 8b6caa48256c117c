package inprocess

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// Kernel takes the sites that no jump fits. Its events must pass through [Engine.Convert].
type Kernel interface {
	Target() plan.Target
	// Arm arms a file's plan in a process that is waiting, and in its later children.
	Arm(pid int32, o *proc.Object, p *plan.Plan) error
}

// kernelOptions returns those for planning a fallback. The in-process engine has the catches.
func (e *Engine) kernelOptions() resolve.Options {
	o := e.options.Planner.Resolve
	o.Target, o.Stay, o.UnwindsUnseen, o.FastReturns = e.options.Kernel.Target(), true, true, false
	return o
}

// checkSelfTime stops probes from working out self times, which a kernel probe cannot
// take part in. The reader of events nests the calls of both engines instead.
func (e *Engine) checkSelfTime(u *unit) {
	switch needs := e.options.Needs; {
	case needs == nil || !needs.Self:
	case len(u.kernel.Calls) == 0:
		e.keepsLedgers = e.keepsLedgers || len(u.placed.Calls)+len(u.placed.Indirect) > 0
	case !e.keepsLedgers:
		e.options.Needs = nil
	default:
		e.options.Planner.Say(fmt.Sprintf("warning: self times may overlap for the %d functions of %s that have kernel probes, and their callers; "+
			"use --engine kernel, or record and report", len(u.kernel.Calls), u.file.Object.Path))
	}
}

// handOver gives the kernel those of the refusals that it can probe, and returns the rest.
func (e *Engine) handOver(u *unit, refusals []refusal) (rest []refusal) {
	if e.options.Kernel == nil {
		return refusals
	}
	reasons := map[int]map[addr.Linked]string{}
	for _, r := range refusals {
		if probe := r.start.Probe; probe >= 0 && r.part.indirect == nil {
			if reasons[probe] == nil {
				reasons[probe] = map[addr.Linked]string{}
			}
			reasons[probe][r.start.Origin] = r.reason
		}
	}
	for _, probe := range u.probes {
		if reasons[probe] == nil {
			continue
		}
		o := e.kernelOptions()
		o.Only = func(at addr.Linked) bool { return reasons[probe][at] != "" }
		p, err := u.file.Resolver().Plan(e.options.Planner.Probes[probe], o)
		if err == nil {
			u.addToKernel(p, reasons[probe])
			continue
		}
		cause, _, _ := strings.Cut(err.Error(), "\n")
		for i := range refusals {
			if r := &refusals[i]; r.start.Probe == probe && len(reasons[probe]) == 1 {
				r.reason += "; and " + cause
			}
		}
	}
	taken := u.kernel.Starts()
	return slices.DeleteFunc(refusals, func(r refusal) bool { return hasStart(taken, r.start.Probe, r.start.Origin) })
}

// addToKernel takes the hits and calls of a plan, with the reasons for their origins.
func (u *unit) addToKernel(p *plan.Plan, reasons map[addr.Linked]string) {
	added := &plan.Plan{Hits: slices.Clone(p.Hits), Calls: slices.Clone(p.Calls)}
	for _, s := range added.Starts() {
		s.Cost.Why = noJump + reasons[s.Origin]
	}
	u.kernel.Add(added)
}

func hasStart(starts []*plan.Start, probe int, origin addr.Linked) bool {
	return slices.ContainsFunc(starts, func(s *plan.Start) bool { return s.Probe == probe && s.Origin == origin })
}

// kept returns the code that must not change: what has kernel probes, and what the program checks.
func (u *unit) kept() []addr.Range {
	keep := slices.Clone(u.checked)
	for _, site := range (&part{Plan: u.kernel}).instructions() {
		keep = append(keep, addr.Range{Start: site.At, End: site.At + 1})
	}
	return keep
}

// handOverCalls gives the kernel the functions that --calls has skipped. It takes
// only those whose code no patch touches, so that no other function loses its jumps.
// The runtime counts depth, and would not see them.
func (e *Engine) handOverCalls(u *unit, patched []patch.Site) {
	if e.options.Kernel == nil || e.options.MaxDepth > 0 || len(u.skipped) == 0 {
		return
	}
	m := u.file.Module
	lowest, highest := u.layout.Reach()
	_, writes, err := u.layout.Link(addr.Linked((lowest + highest) / 2 & -int64(os.Getpagesize())))
	if err != nil {
		return
	}
	functionOf := func(at addr.Linked) addr.Linked {
		s, _ := m.SymbolFor(at)
		return s.Addr
	}
	untouched := map[addr.Linked]bool{}
	for _, r := range u.skipped {
		untouched[r.At] = true
	}
	for _, s := range patched {
		delete(untouched, functionOf(s.At))
	}
	for _, w := range writes {
		delete(untouched, functionOf(w.At))
	}
	probe, _ := spec.Parse(callsProbe) // It is a constant.
	o := e.kernelOptions()
	o.All, o.Roles = nil, nil
	u.skipped = slices.DeleteFunc(u.skipped, func(r patch.Refusal) bool {
		p, err := u.file.Resolver().Implementation(probe, nameAt(m, r.At), r.At, o)
		if err != nil || len(p.Calls) != 1 ||
			slices.ContainsFunc(sitesOf(&p.Calls[0].Start, p.Calls[0].Exits), func(at addr.Linked) bool { return !untouched[functionOf(at)] }) {
			return false
		}
		p.Calls[0].Probe, p.Calls[0].Schema.Probe = ownProbe, 0
		dropValues(&p.Calls[0])
		e.own.add(p.Calls[0].Schema, event.Call, 0)
		u.addToKernel(p, map[addr.Linked]string{r.At: r.Reason})
		return true
	})
}

// armKernel arms the kernel's part of a file that a process has mapped.
func (e *Engine) armKernel(r *request, l *loading) {
	if u := l.unit; l.object.First && !u.kernel.Empty() {
		if err := e.options.Kernel.Arm(l.life.PID, &l.object.Object, u.kernel); err != nil {
			e.missed(r, fmt.Sprintf("%d places in %s that no jump fits are not probed: %v", len(u.kernel.Hits)+len(u.kernel.Calls), l.object.Path, err))
		}
	}
}

// Plans returns what a dry run shows: the sites of both engines in the files that
// the command starts with, and what is skipped. Those of a [Request] have a negative Probe.
func (e *Engine) Plans(image planner.Image) (plans []*plan.Plan) {
	pl := e.options.Planner
	pl.Plans([]planner.Image{image}) // For its notes.
	objects := slices.Clone(image.Objects)
	for _, c := range pl.ChooseAhead(image.Objects) {
		if !slices.ContainsFunc(objects, func(o proc.Object) bool { return o.Handle == c.File.Object.Handle }) {
			objects = append(objects, c.File.Object)
		}
	}
	for i := range objects {
		u, err := e.unitFor(&objects[i], objects)
		if err != nil || u.err != nil {
			continue
		}
		p := *u.placed
		p.Calls = slices.DeleteFunc(slices.Clone(p.Calls), func(c plan.Call) bool { return c.Probe == ownProbe })
		p.Add(u.kernel)
		p.Skipped = slices.Concat(p.Skipped, u.skips())
		for _, r := range u.skipped {
			p.Skipped = append(p.Skipped, plan.Skip{Probe: ownProbe, Function: nameAt(u.file.Module, r.At), Reason: noJump + r.Reason})
		}
		if plans = append(plans, &p); u.functions > 0 {
			traps := len(slices.DeleteFunc(slices.Clone(u.kernel.Calls), func(c plan.Call) bool { return c.Probe != ownProbe }))
			pl.Say(fmt.Sprintf("note: --calls has jumps in %d of the %d functions of %s", u.functions-len(u.skipped)-traps, u.functions, p.Object))
		}
	}
	return plans
}
