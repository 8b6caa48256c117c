package eval

import (
	"debug/dwarf"
	"path"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// This file has the values that tell of the thread and the call, rather than of variables.

const commLength = 16

func (e *Evaluator) comm() varloc.Object {
	words := []*plan.Expr{{Op: plan.OpComm}, {Op: plan.OpComm, K: 1}}
	return e.viewed("char[16]", shaped{plan.Chars{Words: words, Len: commLength}})
}

// caller is the function that a call returns to, which is named after the event.
type caller struct{ returnTo *plan.Expr }

// Shape implements [View].
func (c caller) Shape(e *Evaluator, _ Budget) plan.Shape {
	e.Spent++
	return plan.Styled{Style: value.Caller, Content: plan.Number{Kind: value.Symbol, X: c.returnTo}}
}

func (e *Evaluator) caller() varloc.Object {
	if function := e.Frame.Function; function.Tag() == dwarf.TagInlinedSubroutine {
		return e.viewed("function", literalText(strings.Clone(function.Enclosing().QualifiedName())))
	}
	returnTo := e.Frame.ReturnsTo()
	if e.exit != nil {
		returnTo = plan.AtEntry(returnTo)
	}
	return e.viewed("function", caller{returnTo})
}

// mostCallerRanges bounds the pieces of code that a test of $caller tells apart.
const mostCallerRanges = 512

// isCaller tests whether a call returns into a function of this file, or into an inlined copy of it.
func (e *Evaluator) isCaller(c caller, test comparison) (plan.Cond, *Error) {
	name, module := test.literal.Text, e.Frame.Module
	if test.literal.Kind != spec.String || test.op != "==" && test.op != "!=" {
		return nil, Errorf(test.Span, `$caller compares only by == or != with a function's name, as in $caller == "main"`)
	}
	call, ranges := c.returnTo.Sub(e.Address(0)).Plus(-1), 0
	within := func(all ...addr.Range) *plan.Expr {
		x := plan.Const(0)
		for _, r := range all {
			x = call.Plus(-int64(r.Start)).Below(plan.Const(uint64(r.End - r.Start))).Or(x)
		}
		ranges += len(all)
		return x
	}
	holds := plan.Const(0)
	if data := module.DWARF(); data != nil {
		for _, instance := range data.Instances(types.LastName(name)) {
			if types.EndsWithName(instance.QualifiedName(), name) && ranges <= mostCallerRanges {
				holds = within(instance.Ranges()...).And(within(inlinedIn(instance)...).Is(0)).Or(holds)
			}
		}
	}
	if ranges == 0 {
		for _, s := range module.SymbolsNamed(name) {
			if s.Size > 0 {
				holds = within(addr.Range{Start: s.Addr, End: s.Addr + addr.Linked(s.Size)}).Or(holds)
			}
		}
	}
	switch {
	case ranges == 0:
		return nil, Errorf(test.literal.Span, "%s has no function %q, and a condition knows only callers in the probed file; list $caller as a value instead", path.Base(module.Path()), name)
	case ranges > mostCallerRanges:
		return nil, Errorf(test.literal.Span, "the code of %s is in too many pieces to test for; list $caller as a value instead", name)
	}
	return plan.NonZero{X: holds}, nil
}

// inlinedIn returns the code in a function that belongs to other functions.
func inlinedIn(function debuginfo.DIE) (ranges []addr.Range) {
	for die := range function.Descendants {
		if die.Tag() == dwarf.TagInlinedSubroutine && die.Enclosing() == function {
			ranges = append(ranges, die.Ranges()...)
		}
	}
	return ranges
}
