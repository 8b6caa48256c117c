package inprocess

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// part is a plan whose sites are switched on together.
type part struct {
	*plan.Plan
	// indirect, unless nil, is the IFUNC that the plan is an implementation of, at this entry.
	indirect *plan.Indirect
	entry    addr.Linked
	program  *program
}

// refusal is a hit or a call that no jump fits.
type refusal struct {
	start  plan.Start
	reason string
	part   *part
}

func (r *refusal) name(m *module.Module) string {
	return cmp.Or(nameAt(m, r.start.Origin), fmt.Sprintf("%#x", uint64(r.start.Origin)))
}

// sitesOf returns the instructions of a hit, or of a call with these exits and marks.
func sitesOf(start *plan.Start, exits []plan.Exit, marks ...plan.Mark) []addr.Linked {
	sites := []addr.Linked{start.Linked}
	for i := range start.Repeats {
		sites = append(sites, start.Repeats[i].Linked)
	}
	if start.Restart != nil {
		sites = append(sites, start.Restart.Passed.Linked)
	}
	for i := range exits {
		sites = append(sites, exits[i].Linked)
	}
	for i := range marks {
		sites = append(sites, marks[i].Linked)
	}
	return sites
}

// withdraw takes out of a part whatever has a site that is refused. A call needs all of its sites.
func (p *part) withdraw(refused map[addr.Linked]string) (out []refusal) {
	unfit := func(start *plan.Start, exits []plan.Exit, marks ...plan.Mark) bool {
		sites := sitesOf(start, exits, marks...)
		i := slices.IndexFunc(sites, func(at addr.Linked) bool { return refused[at] != "" })
		if i >= 0 {
			out = append(out, refusal{*start, refused[sites[i]], p})
		}
		return i >= 0
	}
	rest := *p.Plan
	rest.Hits = slices.DeleteFunc(slices.Clone(rest.Hits), func(h plan.Hit) bool { return unfit(&h.Start, nil) })
	rest.Calls = slices.DeleteFunc(slices.Clone(rest.Calls), func(c plan.Call) bool { return unfit(&c.Start, c.Exits, c.Marks...) })
	// Without these, calls that are unwound are only noticed later.
	rest.Catches = slices.DeleteFunc(slices.Clone(rest.Catches), func(c plan.Catch) bool { return refused[c.Linked] != "" })
	p.Plan = &rest
	return out
}

// markOwnExits finds the calls that end only by their function's own returns. The
// jumps are in place before any code runs, so none of these can have begun unseen.
func (p *part) markOwnExits(m *module.Module) {
	ends := map[addr.Linked]int{}
	for i := range p.Calls {
		for _, exit := range p.Calls[i].Exits {
			ends[exit.Linked]++
		}
	}
	p.Calls = slices.Clone(p.Calls)
	for i := range p.Calls {
		c := &p.Calls[i]
		s, _ := m.SymbolFor(c.Origin)
		c.OwnExits = s.Addr == c.Origin && c.Linked == c.Origin && !c.Reenters && !slices.ContainsFunc(c.Exits, func(e plan.Exit) bool {
			return e.Resumed || e.Jump || ends[e.Linked] > 1 || uint64(e.Linked-s.Addr) >= s.Size
		})
	}
}

// instructions returns a site for each instruction of a part.
func (p *part) instructions() (sites []patch.Site) {
	var all []addr.Linked
	for i := range p.Hits {
		all = append(all, sitesOf(&p.Hits[i].Start, nil)...)
	}
	for i := range p.Calls {
		all = append(all, sitesOf(&p.Calls[i].Start, p.Calls[i].Exits, p.Calls[i].Marks...)...)
	}
	for i := range p.Catches {
		all = append(all, p.Catches[i].Linked)
	}
	slices.Sort(all)
	for _, at := range slices.Compact(all) {
		sites = append(sites, patch.Site{At: at, Hook: patch.Probe})
	}
	return sites
}

// fit takes out of the parts what cannot be patched beside the sites that come first.
func fit(f *patch.File, first []patch.Site, parts []*part, keep []addr.Range) (refusals []refusal) {
	for {
		sites := slices.Clone(first)
		for _, p := range parts {
			sites = append(sites, p.instructions()...)
		}
		refused := map[addr.Linked]string{}
		if len(sites) > len(first) {
			for _, r := range f.Place(sites, keep).Refused {
				if r.Hook == patch.Probe && r.Cookie == 0 {
					refused[r.At] = r.Reason
				}
			}
		}
		if len(refused) == 0 {
			return refusals
		}
		for _, p := range parts {
			refusals = append(refusals, p.withdraw(refused)...)
		}
	}
}
