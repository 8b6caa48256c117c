package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/bulk"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// planner plans places of one probe, on one goroutine. It only reads its Resolver.
type planner struct {
	*Resolver
	finder  *locspec.Finder
	probe   *spec.Probe
	options Options
	values  *fetch.Planner
	plan    *plan.Plan
	// inexact says why the count of a function or line cannot be trusted.
	inexact map[source]string
}

const (
	// maxNotes bounds the notes of one probe, which may have thousands of sites.
	maxNotes = 8
	// batchSize is how many places a goroutine takes at a time.
	batchSize = 128
)

func (r *Resolver) newPlanner(p *spec.Probe, o Options) *planner {
	o.FastReturns = o.FastReturns && o.Target.HasReturnProbe()
	if r.checked == nil {
		r.checked = sync.OnceValue(func() []module.CheckedRange { return r.module.CheckedCode(o.Startup) })
	}
	return &planner{
		Resolver: r, finder: r.finder.Fork(), probe: p, options: o, inexact: map[source]string{},
		values: fetch.NewPlanner(p, r.module, o.Limits, o.Target),
		plan:   &plan.Plan{Object: r.module.Path(), BuildID: r.module.BuildID(), Arch: r.module.ELF().Arch},
	}
}

// batch is the plan for some of a probe's places.
type batch struct {
	*plan.Plan
	// fatal fails the probe, and skipped does if no place is left.
	fatal, skipped error
	inlined        bool // a copy was skipped for having no return
}

func (r *Resolver) planFound(p *spec.Probe, found *locspec.Found, o Options) (*plan.Plan, error) {
	progress := cmp.Or(o.Progress, new(Progress))
	progress.Total.Add(int64(len(found.Places)))
	var workers []*planner
	batches := bulk.Map(found.Places, batchSize, func() func([]locspec.Place) batch {
		pl := r.newPlanner(p, o)
		workers = append(workers, pl)
		return func(places []locspec.Place) batch {
			defer progress.Done.Add(int64(len(places)))
			return pl.planBatch(places)
		}
	})
	pl, all, hits, calls := r.newPlanner(p, o), batch{}, 0, 0
	for _, b := range batches {
		hits, calls = hits+len(b.Hits), calls+len(b.Calls)
	}
	pl.plan.Hits, pl.plan.Calls = slices.Grow(pl.plan.Hits, hits), slices.Grow(pl.plan.Calls, calls)
	pl.note(found.Notes...)
	for _, b := range batches {
		pl.note(b.Notes...)
		b.Notes = nil
		pl.plan.Add(b.Plan)
		all = batch{nil, cmp.Or(all.fatal, b.fatal), cmp.Or(all.skipped, b.skipped), all.inlined || b.inlined}
	}
	switch {
	case all.fatal != nil:
		return nil, all.fatal
	case pl.plan.Empty() && all.skipped == nil:
		return nil, onlyInlined(p, found.Places)
	case pl.plan.Empty():
		return nil, all.skipped
	case all.inlined && !p.Location.Glob:
		pl.note(fmt.Sprintf("%s is also inlined (%s); those calls have no return to probe and are not shown", p.Location.Name, copies(found.Places)))
	}
	for _, worker := range workers {
		pl.values.Merge(worker.values)
		for at, why := range worker.inexact {
			pl.inexact[at] = max(why, pl.inexact[at])
		}
	}
	pl.markInexact()
	if err := pl.values.Unknown(); err != nil {
		return nil, err
	}
	return pl.plan, nil
}

func (pl *planner) planBatch(places []locspec.Place) batch {
	pl.plan = &plan.Plan{Arch: pl.plan.Arch}
	b, glob := batch{Plan: pl.plan}, pl.probe.Location.Glob
	for i := range places {
		at := &places[i]
		if pl.options.Only != nil && !pl.options.Only(at.PC) {
			continue
		}
		err := pl.add(at)
		refused, skippable := errors.AsType[refusal](err)
		switch {
		case err == nil:
			continue
		case !skippable && !glob:
			return batch{Plan: pl.plan, fatal: err}
		case refused == noReturnWhenInlined:
			b.inlined = true
		case skippable:
			if err = fmt.Errorf("%s cannot be probed at offset %#x: %w", at.Schema.Name, at.Schema.Offset, err); !glob {
				pl.note(err.Error())
			}
			fallthrough
		default:
			b.skipped = cmp.Or(b.skipped, err)
		}
		pl.inexact[sourceOf(&at.Schema)] = cmp.Or(pl.inexact[sourceOf(&at.Schema)], skippedCopy)
		b.Skipped = append(b.Skipped, plan.Skip{Probe: pl.probe.Index, Function: at.Schema.Function, Reason: cmp.Or(string(refused), err.Error())})
	}
	return b
}

func (pl *planner) note(notes ...string) {
	for _, note := range notes {
		if len(pl.plan.Notes) > maxNotes || slices.Contains(pl.plan.Notes, note) {
			continue
		}
		if len(pl.plan.Notes) == maxNotes {
			note = fmt.Sprintf("there are more notes on %s; --dry-run shows every site", pl.probe.Text)
		}
		pl.plan.Notes = append(pl.plan.Notes, note)
	}
}
