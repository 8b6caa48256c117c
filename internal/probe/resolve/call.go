package resolve

import (
	"cmp"
	"errors"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

const reasonTailCall = "the call ended in an indirect tail call"

// addCall plans a function's entry together with its exits.
func (pl *planner) addCall(at *locspec.Place, body *isa.Body) error {
	fast := pl.options.FastReturns
	if fast && at.Go {
		return errors.New("--fast-returns would crash a Go program when its stack grows; leave the flag out")
	}
	if id, _ := pl.values.Task(); id == nil && (at.Go || pl.module.GoTable() == nil && gotab.IsGo(pl.module.ELF())) {
		return errors.New("cannot tell this Go program's goroutines apart, so a return could be paired with the wrong call\n" +
			"  trace its calls alone, or build it with Go 1.21 or later; a very new Go may need a newer sonde")
	}
	values, err := pl.values.Return(at.Point, fast)
	if err != nil {
		return err
	}
	position := pl.position(at)
	call := plan.Call{Position: position, ReturnProbe: fast, UnwindsUnseen: fast || pl.options.UnwindsUnseen}
	run := pl.newRun(at, body)
	if end, regs, ok := run.toPrologueEnd(values.Unwritten > 0); ok && !fast {
		lost := false
		moved := regs.Position(position, &lost)
		if later, err := pl.values.Return(end.Point, false); err == nil && !lost && missing(&later.Values) < missing(&values.Values) {
			values, run, call.Position = later, run.from(end.PC), moved
		}
	}
	call.Start = pl.start(at, &values.Values)
	if pl.addExits(&call, at, body, values, true) != nil { // A callee's returns are not worth failing for.
		if err := pl.addExits(&call, at, body, values, false); err != nil {
			return err
		}
	}
	if values.UsesLine {
		pl.addLine(at, body, &call)
	}
	if call, err = run.settle(call); err != nil {
		return err
	}
	if fast {
		exit := &call.Exits[0]
		exit.At, exit.Linked, exit.Cost = call.At, call.Linked, call.Cost
	}
	pl.plan.Calls = append(pl.plan.Calls, call)
	return nil
}

// position locates a call at its entry and at its exits alike.
func (pl *planner) position(at *locspec.Place) plan.Position {
	p := callPosition(pl.finder.Text.Arch, false)
	if _, stackTop := pl.task(at.PC); stackTop != nil {
		p.Frame = p.Frame.Sub(stackTop)
	}
	return p
}

func (pl *planner) addExits(call *plan.Call, at *locspec.Place, body *isa.Body, values *fetch.Call, linked bool) error {
	arch, position := pl.plan.Arch, pl.position(at)
	task, _ := pl.task(at.PC)
	siteOf := func(r fetch.Reading) plan.Site { return plan.Site{Task: task, Fetches: r.Fetches, Filter: r.Filter} }
	found, err := pl.waysOut(body, linked && !call.ReturnProbe)
	switch {
	case call.ReturnProbe && (err == nil && len(found.ways) == 0 || at.PC == pl.module.ELF().Entry):
		// It may not even have been called, and then has no return address to replace.
		return refusal("it never returns")
	case call.ReturnProbe:
		call.Exits = []plan.Exit{{Site: siteOf(values.Exit), Position: callPosition(arch, true)}}
		return nil
	case err != nil:
		return err
	case len(found.ways) == 0 && !pl.probe.Location.Glob:
		pl.note(at.Schema.Function + " never returns")
	}
	call.Exits, call.Reenters = nil, found.cycle
	returned, jumped := plan.Exit{Site: siteOf(values.Exit), Position: position}, plan.Exit{Position: position, Jump: true}
	if slices.ContainsFunc(found.ways, func(w wayOut) bool { return w.Flow != isa.Return }) {
		jumped.Site = withLowerBound(siteOf(values.Blind(reasonTailCall)))
		var after []isa.Inst
		if task == nil {
			after = pl.resumptions(body.Entry)
		}
		if len(after) > 0 {
			jumped.Guard = returnsElsewhere(arch, position, after)
			resumed := plan.Exit{Site: siteOf(values.Resumed()), Position: resumedPosition(arch), Resumed: true}
			for _, in := range after {
				// A trampoline may be entered by a call, which overwrites what the return has left.
				if pl.put(&resumed.Site, in); arch == addr.AMD64 && !resumed.Cost.Trap {
					resumed.Position.Caller = plan.Address(in.Addr)
				}
				call.Exits = append(call.Exits, resumed)
			}
		}
	}
	for _, way := range found.ways {
		exit := returned
		if way.Flow != isa.Return {
			exit = jumped
		}
		exits, err := pl.exitsAt(way, exit)
		if err != nil {
			return err
		}
		call.Exits = append(call.Exits, exits...)
	}
	return nil
}

// both is not zero if neither of two guards, which may be nil, is zero.
func both(a, b *plan.Expr) *plan.Expr {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return plan.Select(a, b, plan.Const(0))
}

// exitsAt puts an exit on a way out, where it counts only if control leaves. If
// the target refuses that instruction, it goes on each that leads there.
func (pl *planner) exitsAt(way wayOut, exit plan.Exit) ([]plan.Exit, error) {
	for _, r := range way.followed {
		outside := plan.Binary(plan.OpLeU, plan.Const(uint64(r.End-r.Start)), way.to.Sub(plan.Address(r.Start)))
		exit.Guard = both(outside, exit.Guard)
	}
	site, err := pl.jumpSite(way.Inst, nil)
	if err == nil {
		exit.At, exit.Linked, exit.Cost, exit.Guard = site.At, site.Linked, site.Cost, both(site.Guard, exit.Guard)
		return []plan.Exit{exit}, nil
	}
	if way.Flow != isa.Return {
		return nil, err
	}
	var exits []plan.Exit
	for _, before := range pl.approaches(way.in, way.Inst) {
		early := plan.Exit{Site: before.Rewriter.Site(exit.Site), Position: before.Rewriter.Position(exit.Position), Early: before.Flow == isa.Onward}
		if early.Guard = before.Guard; !locatable(early.Position) {
			return nil, err
		}
		pl.put(&early.Site, before.Inst)
		exits = append(exits, early)
	}
	if exits == nil {
		return nil, err
	}
	return exits, nil
}

// addIndirect plans to watch what an indirect function's resolver returns.
func (pl *planner) addIndirect(at *locspec.Place, body *isa.Body) error {
	found, err := pl.waysOut(body, false)
	if err != nil {
		return err
	}
	ways := found.ways
	if len(ways) == 0 || slices.ContainsFunc(ways, func(w wayOut) bool { return w.Flow != isa.Return }) {
		return refusal("it is an indirect function whose resolver does not simply return")
	}
	indirect := plan.Indirect{Probe: pl.probe.Index, Name: at.Schema.Function, Resolver: at.PC}
	result := []plan.Shape{plan.Number{Kind: value.Hex, X: plan.Reg(ResultRegister)}}
	for _, way := range ways {
		exits, err := pl.exitsAt(way, plan.Exit{Site: plan.Site{Fetches: result}})
		if err != nil {
			return err
		}
		for _, exit := range exits {
			indirect.Returns = append(indirect.Returns, exit.Site)
		}
	}
	pl.plan.Indirect = append(pl.plan.Indirect, indirect)
	return nil
}
