package resolve

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// This file finds $line, the line of the return that a call took.
//
// Go gives each return statement an instruction of its own. Other compilers end a
// function in one piece of code at its closing brace. Unless they optimize, each return
// goes there, past the destructors of its scopes, from code that has its line.

const (
	reasonMerged   plan.Reason = "the optimizer may have merged the returns"
	reasonNoLine   plan.Reason = "the return's line is not known"
	reasonTailLine plan.Reason = "the call ended in a tail call"
)

// addLine gives the exits of a call their $line.
func (pl *planner) addLine(at *locspec.Place, body *isa.Body, call *plan.Call) {
	var shared *plan.Expr
	switch {
	case at.Go && pl.rangesOverFunction(at, body):
		shared = plan.Unavailable("the compiler merges the returns inside a loop over a function")
	case at.Go:
	case !at.Function.Valid():
		shared = plan.Unavailable(reasonNoLine)
	case pl.values.Optimized(at.Point):
		shared = plan.Unavailable(reasonMerged)
	default:
		shared, call.Marks = pl.lastLine(at, body)
	}
	if shared != nil && shared.Op == plan.OpUnavailable && !pl.probe.Location.Glob {
		pl.note("$line is missing in " + at.Schema.Function + ": " + string(shared.Reason))
	}
	for i := range call.Exits {
		exit, line := &call.Exits[i], shared
		switch {
		case !call.ReturnProbe && (!body.Contains(exit.Linked) || exit.Jump || exit.Resumed):
			line = plan.Unavailable(reasonTailLine)
		case line == nil:
			line = lineNumber(pl.sourceOf(exit.Linked).line)
		}
		r := plan.Rewriter{Replace: func(x *plan.Expr) *plan.Expr {
			if x.Op == plan.OpLine {
				return line
			}
			return nil
		}}
		exit.Site = r.Site(exit.Site)
	}
}

func lineNumber(line int) *plan.Expr {
	if line <= 0 {
		return plan.Unavailable(reasonNoLine)
	}
	return plan.Const(uint64(line))
}

// sourcePosition is a place in the source of a function itself, not of what is inlined in it.
type sourcePosition struct{ line, column int }

func (pl *planner) sourceOf(a addr.Linked) sourcePosition {
	frames, err := pl.module.Frames(nil, a)
	if err != nil || len(frames) == 0 {
		return sourcePosition{}
	}
	return sourcePosition{frames[len(frames)-1].Line, frames[len(frames)-1].Column}
}

// rangesOverFunction reports whether the body of a loop is a function of its own, or was one.
func (pl *planner) rangesOverFunction(at *locspec.Place, body *isa.Body) bool {
	const suffix = "-range1"
	return len(pl.module.SymbolsNamed(at.Schema.Function+suffix)) > 0 || slices.ContainsFunc(body.Insts, func(in isa.Inst) bool {
		frames, _ := pl.module.Frames(nil, in.Addr)
		return slices.ContainsFunc(frames[:max(len(frames)-1, 0)], func(f module.Frame) bool { return f.Function == at.Schema.Function+suffix })
	})
}

// lastLine returns the line that ran last before a function's ending. If that
// depends on the call, it comes with the marks that tell.
func (pl *planner) lastLine(at *locspec.Place, body *isa.Body) (*plan.Expr, []plan.Mark) {
	returns := slices.DeleteFunc(slices.Clone(body.Insts), func(in isa.Inst) bool { return in.Flow != isa.Return })
	if len(returns) != 1 {
		return plan.Unavailable(reasonNoLine), nil
	}
	e := pl.newEnding(body)
	ret, _ := body.Find(returns[0].Addr)
	last := e.waysInto(ret)
	if own, settled := pl.endsInStatement(at, e, ret, last); !settled {
		return plan.Unavailable(reasonNoLine), nil
	} else if own || len(last) == 0 {
		return lineNumber(e.source[ret].line), nil
	}
	if !slices.ContainsFunc(last, func(i int) bool { return e.source[i].line != e.source[last[0]].line }) {
		return lineNumber(e.source[last[0]].line), nil
	}
	var marks []plan.Mark
	for _, i := range last {
		mark := plan.Mark{Frame: pl.values.EntrySP(at.Point, body.Insts[i].Addr), Line: e.source[i].line}
		if pl.refused(body.Insts[i]) != "" || mark.Frame.Op == plan.OpUnavailable {
			return plan.Unavailable("a return cannot be probed"), nil
		}
		pl.put(&mark.Site, body.Insts[i])
		marks = append(marks, mark)
	}
	return &plan.Expr{Op: plan.OpLine}, marks
}

// endsInStatement reports whether the return instruction belongs to a return statement,
// as clang has it if there is only one. With several, the ending starts by loading the
// result that each has stored.
func (pl *planner) endsInStatement(at *locspec.Place, e *ending, ret int, last []int) (own, settled bool) {
	if at.Function.Unit().ProducerVersion("clang version ") == 0 || e.cleans[e.source[ret]] {
		return false, true
	}
	if len(last) <= 1 {
		return true, true
	}
	first := ret
	for first > 0 && e.source[first-1] == e.source[ret] {
		first--
	}
	switch result := pl.values.Types().Of(at.Function.Origin().Type()); {
	case result.Kind == types.Void || e.source[ret].column == 1:
		return false, true
	case result.IsRecord() || e.source[ret].column == 0 || pl.finder.Text.Arch != addr.AMD64:
		return false, false
	}
	return !pl.finder.Text.Effect(e.body.Insts[first]).MayFault, true
}

// ending tells a function's statements from the code that runs after a return.
type ending struct {
	body   *isa.Body
	source []sourcePosition // of each instruction
	// cleans has the positions, closing braces, whose only calls are of destructors.
	cleans map[sourcePosition]bool
}

func (pl *planner) newEnding(body *isa.Body) *ending {
	e := &ending{body: body, cleans: map[sourcePosition]bool{}}
	for _, in := range body.Insts {
		source := pl.sourceOf(in.Addr)
		e.source = append(e.source, source)
		if callee := pl.callee(in); in.Flow == isa.Call && !unwinding().MatchString(callee) {
			only, seen := e.cleans[source]
			e.cleans[source] = (only || !seen) && destructor().MatchString(callee)
		}
	}
	return e
}

var (
	destructor = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^_Z.*D[12](B\w+)?Ev$|drop_in_place|^__cxa_end_catch$`)
	})
	unwinding = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^_Unwind_Resume$|terminate|^__stack_chk_fail$|panic_in_cleanup|panic_cannot_unwind`)
	})
)

// callee returns the symbol that a call goes to, or nothing.
func (pl *planner) callee(in isa.Inst) string {
	if in.Flow != isa.Call {
		return ""
	}
	target := in.Target
	if slot, ok := pl.finder.Text.CallSlot(in); ok {
		target, _ = pl.module.ELF().Pointer(slot)
	}
	if stub, ok := pl.stubAt(target); ok {
		return stub.Symbol
	}
	symbol, _ := pl.module.SymbolFor(target)
	name, _, _ := strings.Cut(symbol.Name, "@")
	return name
}

// waysInto returns the instructions of statements from which control comes to a return
// instruction through nothing but the ending.
func (e *ending) waysInto(ret int) (last []int) {
	insts := e.body.Insts
	seen, tables := map[int]bool{ret: true}, e.body.Dispatches() // A table may lead anywhere.
	for pending := []int{ret}; len(pending) > 0; pending = pending[1:] {
		for _, i := range append(e.body.Predecessors(pending[0]), tables...) {
			switch source := e.source[i]; {
			case seen[i]:
			case source == e.source[ret] || source.line == 0 || e.cleans[source]:
				pending = append(pending, i)
			default:
				last = append(last, i)
			}
			seen[i] = true
		}
	}
	slices.SortFunc(last, func(a, b int) int { return cmp.Compare(insts[a].Addr, insts[b].Addr) })
	return last
}
