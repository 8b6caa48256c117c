package pretty

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// A context.Context is a chain, of which some links hold a key and a value. A link
// of another type than these may answer for any key, so a walk ends there.

const contextWithValue = "*context.valueCtx"

var (
	// Each of these starts with its parent.
	contextLinks = []string{
		contextWithValue, "*context.cancelCtx", "*context.timerCtx", "*context.afterFuncCtx",
		"context.withoutCancelCtx", "context.stopCtx", "*os/signal.signalCtx",
	}
	contextRoots = []string{"context.backgroundCtx", "context.todoCtx", "*context.emptyCtx"}
)

// contextChain is a context as a map, the newest entry first.
type contextChain struct {
	goInterface
	e     *eval.Evaluator
	known *goTypes
	entry []memberOffset // the key and the value, or nil if the program makes none
}

func (i goInterface) chain(e *eval.Evaluator) (contextChain, bool) {
	if i.Type.Name != "context.Context" {
		return contextChain{}, false
	}
	c := contextChain{goInterface: i, e: e, known: i.printers.runtimeTypes(e.Frame.File)}
	if t, ok := c.known.byName[contextWithValue]; ok {
		c.entry = placesOf(e, e.Frame.Types().Of(t.die).Elem(), "key", "val")
	}
	return c, c.entry != nil
}

// isAmong tests whether the link-time address of a type is that of one with these names.
func (c contextChain) isAmong(linked *plan.Expr, names ...string) *plan.Expr {
	x := plan.Const(0)
	for _, name := range names {
		if t, ok := c.known.byName[name]; ok {
			x = linked.Is(uint64(t.at)).Or(x)
		}
	}
	return x
}

// walk visits the entries, and runs unknown if it ends at a link that is not known.
func (c contextChain) walk(s *eval.Scanner, visit visitor, unknown func()) {
	bias, table, data := s.Input(c.e.Address(0)), s.Input(c.table), s.Input(c.e.Word(c.At, varloc.WordSize))
	s.Loop(func() {
		linked := s.Var(word(varloc.WordSize).in(table).Sub(bias))
		s.If(c.isAmong(linked, contextLinks...).Is(0), func() {
			s.If(c.isAmong(linked, contextRoots...).Is(0), unknown)
			s.Break()
		})
		s.If(c.isAmong(linked, contextWithValue), func() { visit(data.Plus(c.entry[0].offset), data.Plus(c.entry[1].offset)) })
		parent := loadAll(s, data, word(0), word(varloc.WordSize))
		s.Set(table, parent[0])
		s.Set(data, parent[1])
	})
}

// container also returns how many elements a listing has: one more than there are
// entries, if that has to mark an unknown link.
func (c contextChain) container() (eval.Container, *plan.Expr) {
	twice := c.e.Search(func(s *eval.Scanner) { // the entries times two, plus one for that link
		n := s.Var(plan.Const(0))
		c.walk(s, func(_, _ *plan.Expr) { s.Set(n, n.Plus(2)) }, func() { s.Set(n, n.Plus(1)) })
		s.Yield(n, n)
	})
	length := shiftRight(twice, 1).Only(twice.Extend(1, false).Is(0), plan.UnknownLayout)
	walk := func(s *eval.Scanner, visit visitor) { c.walk(s, visit, func() { s.Stop(plan.Opaque) }) }
	return eval.Container{Counted: eval.Counted{Address: c.table, Length: length}, Style: value.Map, Layout: func() *eval.Layout {
		return &eval.Layout{Key: c.entry[0].Type, Value: c.entry[1].Type, Walk: walk, Open: true}
	}}, shiftRight(twice.Plus(1), 1)
}

// Container implements [eval.Keyed].
func (i goInterface) Container(e *eval.Evaluator) (eval.Container, bool) {
	chain, ok := i.chain(e)
	if !ok {
		return eval.Container{}, false
	}
	c, _ := chain.container()
	return c, true
}

// withValues shows a context of the standard library by its entries, and any other as otherwise.
func (c contextChain) withValues(linked *plan.Expr, room eval.Budget, otherwise func() plan.Shape) plan.Shape {
	standard := c.isAmong(linked, slices.Concat(contextLinks, contextRoots)...)
	entries, count := c.container()
	return plan.Switch{X: standard, Cases: []plan.Case{{When: 1, Shape: c.e.Entries(entries, count, room)}}, Default: otherwise()}
}
