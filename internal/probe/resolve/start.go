package resolve

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// add plans one place.
func (pl *planner) add(at *locspec.Place) error {
	if pl.module.ELF().IsWritable(at.PC) {
		return refusal("its code is in a writable segment, where the program may change it")
	}
	if at.Form == locspec.USDT {
		return pl.addUSDT(at)
	}
	if pl.probe.Return && at.Form == locspec.Inlined {
		return noReturnWhenInlined
	}
	body := pl.finder.BodyAt(at.PC)
	if body != nil && (at.Form == locspec.Entry || at.Form == locspec.Indirect) && body.Entry != at.PC {
		body = pl.finder.Decode(at.PC, body.Ranges) // A second entry into a function written in assembly.
	}
	if body == nil {
		return refusal("it lies in no known function")
	}
	if _, ok := body.Find(at.PC); !ok {
		if body.Err != nil {
			return refusal(body.Err.Error())
		}
		return refusal("no instruction is known to start there")
	}
	if why := pl.finder.Inexact(at, body); why != "" && pl.values.Optimized(at.Point) {
		pl.inexact[sourceOf(&at.Schema)] = why
	}
	returns := at.AtEntry && at.Kind() == event.Call && at.Form != locspec.Inlined
	switch {
	case at.Form == locspec.Indirect && pl.probe.Location.Name == "*" && pl.module.DWARF() != nil:
		return nil // Each implementation is a match in its own right.
	case at.Form == locspec.Indirect:
		return pl.addIndirect(at, body)
	case returns && (pl.probe.Return || pl.options.Durations && !pl.probe.Instant):
		return pl.addCall(at, body)
	case pl.probe.Return:
		return pl.probe.Errorf(pl.probe.Location.Span, "only a function has a %%return, and none starts here")
	}
	return pl.addHit(at, body)
}

func (pl *planner) addUSDT(at *locspec.Place) error {
	in := pl.finder.Text.At(at.PC)
	if !in.Padding {
		return refusal("its note points at an instruction that is not a nop")
	}
	values, err := pl.values.Values(at.Point)
	if err != nil {
		return err
	}
	hit := plan.Hit{Start: pl.start(at, values), Kind: event.USDT}
	if why := pl.refused(in); why != "" {
		// Nothing has changed at the next instruction, if only the nop leads there.
		body, next := pl.finder.BodyAt(at.PC), pl.finder.Text.At(in.Next())
		if body == nil || !body.Contains(next.Addr) || len(body.JumpsTo(next.Addr)) > 0 || pl.refused(next) != "" ||
			!pl.newRun(at, body).onlyWayTo(next.Addr, NewRegState(pl.finder.Text.Set, false)) {
			return refusal(why)
		}
		in = next
	}
	pl.put(&hit.Site, in)
	if at.Semaphore != 0 {
		var ok bool
		if hit.Semaphore, ok = pl.module.ELF().Offset(at.Semaphore); !ok {
			return refusal("its semaphore lies outside the file")
		}
	}
	pl.plan.Hits = append(pl.plan.Hits, hit)
	return nil
}

func (pl *planner) addHit(at *locspec.Place, body *isa.Body) error {
	values, err := pl.values.Values(at.Point)
	if err != nil {
		return err
	}
	run := pl.newRun(at, body)
	preferred := pl.options.PastPrologue && !pl.values.Optimized(at.Point)
	if end, _, ok := run.toPrologueEnd(preferred || values.Unwritten > 0); ok {
		preferred = preferred && len(body.JumpsTo(end.PC)) == 0
		later, err := pl.values.Values(end.Point)
		if err == nil && (missing(later) < missing(values) || preferred && missing(later) == missing(values)) {
			values, run = later, run.from(end.PC)
		}
	}
	hit := plan.Hit{Start: pl.start(at, values), Kind: at.Kind()}
	settled, err := run.settle(plan.Call{Start: hit.Start})
	if err != nil {
		return err
	}
	hit.Start = settled.Start
	pl.plan.Hits = append(pl.plan.Hits, hit)
	return nil
}

func missing(v *fetch.Values) int {
	n := v.Unwritten
	for _, shape := range v.Fetches {
		if _, ok := shape.(plan.Missing); ok {
			n++
		}
	}
	return n
}

// start returns a place's start, with no instruction chosen yet.
func (pl *planner) start(at *locspec.Place, values *fetch.Values) plan.Start {
	pl.note(values.Notes...)
	schema := at.Schema
	schema.Fields, schema.Probe = values.Fields, pl.probe.Index+1
	s := plan.Start{Probe: pl.probe.Index, Role: pl.options.Roles[pl.probe.Index], Schema: &schema, Origin: at.PC}
	s.Fetches, s.Filter = values.Fetches, values.Filter
	s.Task, _ = pl.task(at.PC)
	return s
}

// task returns the goroutine's ID and the top of its stack, in compiled Go code.
// Assembly may run on another stack, or use the goroutine's register otherwise.
func (pl *planner) task(a addr.Linked) (id, stackTop *plan.Expr) {
	if !pl.inGoCode(a) {
		return nil, nil
	}
	return pl.values.Task()
}

func (pl *planner) inGoCode(a addr.Linked) bool {
	fn, ok := pl.module.GoFunc(a)
	return ok && !fn.Asm
}

// cost says what a site on an instruction costs, or else why none may go there.
func (pl *planner) cost(in isa.Inst) (cost plan.Cost, refused string) {
	switch {
	case in.Flow == isa.Undecodable:
		refused = "the instruction cannot be decoded"
	case in.Atomic:
		refused = "a probe inside an atomic sequence would make it loop for ever"
	case len(in.Bytes) > 8 && !in.Padding && pl.module.ELF().RelocatesCode(): // It has room for an address.
		refused = "the loader may change this instruction, and a probe would run it as it is in the file"
	default:
		cost, refused = pl.options.Target.Cost(pl.plan.Arch, in)
	}
	for _, r := range pl.checked() {
		if r.Contains(in.Addr) && (cost.Trap || !r.Copied) {
			refused = r.Reason
		}
	}
	return cost, refused
}

func (pl *planner) refused(in isa.Inst) string {
	_, why := pl.cost(in)
	return why
}

// put puts a site on an instruction.
func (pl *planner) put(s *plan.Site, in isa.Inst) {
	s.Linked = in.Addr
	s.Cost, _ = pl.cost(in)
	s.At, _ = pl.module.ELF().Offset(in.Addr) // The instruction was read from the file.
}

// jumpSite returns a site that counts when a jump or branch is taken.
func (pl *planner) jumpSite(jump isa.Inst, task *plan.Expr) (plan.Site, error) {
	if why := pl.refused(jump); why != "" {
		return plan.Site{}, refusal(fmt.Sprintf("at %#x, %s", jump.Addr, why))
	}
	s := plan.Site{Task: task}
	if pl.put(&s, jump); jump.Flow == isa.Branch {
		s.Guard = taken(pl.finder.Text.Arch, jump)
	}
	return s, nil
}
