package resolve

import (
	"cmp"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// longestMove is the most instructions that a site moves past.
const longestMove = 48

// run is the straight run of instructions along which a site may move.
type run struct {
	*planner
	at   *locspec.Place
	body *isa.Body
	// pc is where the values are planned for, and atEntry says that the state
	// there is that of the function's entry.
	pc      addr.Linked
	atEntry bool
}

func (pl *planner) newRun(at *locspec.Place, body *isa.Body) run {
	r := run{planner: pl, at: at, body: body, pc: at.PC, atEntry: at.AtEntry}
	if at.Go && at.AtEntry && at.Form != locspec.Exact {
		r.pc = body.AfterStackCheck()
	}
	// Alignment that the target refuses is skipped.
	for in := pl.finder.Text.At(r.pc); in.Padding && pl.refused(in) != "" && at.Form != locspec.Exact && body.Contains(in.Next()); {
		r.pc = in.Next()
		in = pl.finder.Text.At(r.pc)
	}
	return r
}

func (r run) from(pc addr.Linked) run {
	r.pc, r.atEntry = pc, false
	return r
}

// steps yields each instruction of the run with what has changed before it. It
// stops where control could also come from elsewhere.
func (r run) steps(yield func(isa.Inst, *RegState) bool) {
	regs := NewRegState(r.finder.Text.Set, r.atEntry)
	i, _ := r.body.Find(r.pc)
	next := r.pc
	for _, in := range r.body.Insts[i:min(i+longestMove, len(r.body.Insts))] {
		if in.Addr != next || in.Addr != r.pc && len(r.body.JumpsTo(in.Addr)) > 0 || !yield(in, regs) || in.Flow != isa.Onward {
			return
		}
		regs.Pass(in)
		next = in.Next()
	}
}

// toPrologueEnd finds the end of the prologue, if that is wanted and provably
// runs once per call.
func (r run) toPrologueEnd(wanted bool) (locspec.Place, *RegState, bool) {
	if !wanted || !r.atEntry || r.at.Form == locspec.Exact || r.at.Form == locspec.Inlined {
		return locspec.Place{}, nil, false
	}
	if end, ok := r.finder.PrologueEnd(r.at); ok {
		for in, regs := range r.steps {
			if in.Flow == isa.Onward && in.Next() == end.PC {
				regs.Pass(in)
				return end, regs, !r.passesAnother(in.Addr)
			}
		}
	}
	return locspec.Place{}, nil, false
}

// passesAnother reports whether another probe's place lies in the run up to last.
func (r run) passesAnother(last addr.Linked) bool {
	from := r.at.PC
	if r.at.Form != locspec.Entry {
		from++
	}
	i, _ := slices.BinarySearch(r.interior[:r.sorted], from)
	return i < r.sorted && r.interior[i] <= last
}

// settle puts a call's start on an instruction, and rewrites the call to suit.
// A hit is a call with no position or exits.
//
// That is the run's first instruction that the target accepts, even if values
// are lost on the way there. A function's entry goes on to the first cheap
// one, if nothing at all is lost.
func (r run) settle(planned plan.Call) (plan.Call, error) {
	var best *plan.Call
	refused := ""
	for in, regs := range r.steps {
		cost, why := r.cost(in)
		refused = cmp.Or(refused, why)
		if best != nil && (r.at.Form != locspec.Entry || r.stays() || best.Cost.Rank != plan.Costly || regs.MayFault) ||
			planned.ReturnProbe && !regs.SameStackPointer() || refused != "" && r.at.Form == locspec.Exact {
			break
		}
		if why != "" || best != nil && cost.Rank == plan.Costly {
			continue
		}
		call, lost := planned, false
		if in.Addr != r.pc {
			call = rewrite(planned, regs, &lost)
			if best != nil && (lost || r.passesAnother(in.Addr)) || !locatable(call.Position) || !r.onlyWayTo(in.Addr, regs) {
				break
			}
		}
		r.put(&call.Site, in)
		best = &call
	}
	if best == nil {
		return plan.Call{}, refusal(refused)
	}
	r.addRestart(&best.Start)
	err := r.addRepeats(&best.Start)
	return *best, err
}

// rewrite moves all that a call reads at its entry to the end of a run.
func rewrite(c plan.Call, regs *RegState, lost *bool) plan.Call {
	entry := regs.Rewriter(lost)
	c.Site, c.Position = entry.Site(c.Site), regs.Position(c.Position, lost)
	c.Exits = slices.Clone(c.Exits)
	exit := plan.Rewriter{Entry: entry}
	for i := range c.Exits {
		c.Exits[i].Site = exit.Site(c.Exits[i].Site)
	}
	return c
}

// stays reports whether an entry must not move. A root must come before any other
// probe that names its function.
func (r run) stays() bool {
	return r.options.Stay || r.options.Roles[r.probe.Index] == plan.Root && slices.ContainsFunc(r.options.All, func(p *spec.Probe) bool {
		return p.Index != r.probe.Index && p.Location.Name == r.probe.Location.Name
	})
}

func locatable(p plan.Position) bool {
	return p.Frame == nil || p.Frame.Op != plan.OpUnavailable && p.Caller.Op != plan.OpUnavailable
}

// onlyWayTo reports whether control can come to an instruction of the run only
// from the run's start. The function's own direct jumps are already ruled out.
func (r run) onlyWayTo(last addr.Linked, regs *RegState) bool {
	if r.body.Err != nil {
		return false
	}
	for _, i := range r.body.Dispatches() {
		// A switch jumps only to code that has the same frame as it has.
		if r.atEntry && (!regs.SameStackPointer() || !r.finder.HasFrame(r.body.Insts[i].Addr)) {
			return false
		}
	}
	if r.at.Function.Valid() || r.inGoCode(r.pc) { // A compiler's function is entered at its entry alone.
		return true
	}
	// A cold part may jump back, and one assembly routine into the middle of the next.
	long, short := r.finder.Text.References(addr.Range{Start: r.pc + 1, End: last + 1})
	return !slices.ContainsFunc(slices.Concat(long, short), func(from addr.Linked) bool {
		if r.body.Contains(from) && r.finder.Text.At(from).Flow != isa.Call {
			return false
		}
		other := r.finder.BodyAt(from)
		if other == nil || other.Err != nil {
			return true
		}
		_, ok := other.FindPrefixed(from)
		return ok
	})
}

// addRepeats adds the instructions that lead to a start again within one call.
func (r run) addRepeats(start *plan.Start) error {
	edges := r.at.Repeats
	if r.at.Form == locspec.Entry || r.pc != r.at.PC {
		edges = isa.Taking(r.body.JumpsTo(r.pc))
	}
	for _, edge := range edges {
		site, err := r.jumpSite(edge.Inst, start.Task)
		if err != nil && r.at.Form == locspec.Inlined {
			continue
		} else if err != nil {
			return err
		}
		if !edge.Taken && site.Guard != nil {
			site.Guard = site.Guard.Is(0)
		}
		start.Repeats = append(start.Repeats, site)
	}
	return nil
}
