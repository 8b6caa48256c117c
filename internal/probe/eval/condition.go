package eval

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Test plans a comparison, or whether any other value is true. It gives the reason
// if the outcome is known to be missing.
func (e *Evaluator) Test(x *spec.Expr) (plan.Cond, plan.Reason, *Error) {
	if !x.IsComparison() {
		return e.compareLiteral(comparison{Span: x.Span, value: x.Value(), op: "!=", literal: spec.Literal{Span: x.Span}, alone: true})
	}
	if l, ok := e.asLiteral(x.Y, x.X); ok {
		return e.compareLiteral(comparison{Span: x.Span, value: x.X.Value(), op: x.Name, literal: l})
	}
	if l, ok := e.asLiteral(x.X, x.Y); ok && x.Name != "~" {
		mirrored := strings.NewReplacer("<", ">", ">", "<").Replace(x.Name)
		return e.compareLiteral(comparison{Span: x.Span, value: x.Y.Value(), op: mirrored, literal: l})
	}
	holds, bad := e.compare(x)
	if bad != nil {
		return nil, "", bad
	}
	return plan.NonZero{X: holds}, holds.Reason, nil
}

// asLiteral returns one side of a comparison as a literal that takes its meaning
// from the other: text, a number beside what is not computed, or a word such as
// None that is no variable.
func (e *Evaluator) asLiteral(x, other *spec.Expr) (spec.Literal, bool) {
	switch {
	case x.Op == spec.OpLiteral && x.Literal.Kind == spec.String:
		return x.Literal, true
	case x.Op != spec.OpLiteral && x.Op != spec.OpVariable:
		return spec.Literal{}, false
	case other.Op == spec.OpUnary, other.Op == spec.OpBinary, other.Op == spec.OpConditional, other.Op == spec.OpLiteral:
		return spec.Literal{}, false
	}
	l, ok, side := x.Literal, false, e.forOperand(other)
	side.Trial(func() {
		o, bad := side.Eval(other)
		switch {
		case bad != nil:
			ok = x.Op == spec.OpLiteral
		case x.Op == spec.OpVariable:
			l, ok = spec.Literal{Span: x.Span, Kind: spec.Word, Text: x.Name}, side.isWordFor(x, o)
		default:
			ok = !isInteger(side.held(o)) || l.Kind == spec.Integer && !l.Unsigned
		}
	})
	return l, ok
}

// IsConstant reports whether one side of a comparison is a literal, or a word that stands for one.
func (e *Evaluator) IsConstant(x, other *spec.Expr) bool {
	_, ok := e.asLiteral(x, other)
	return ok || x.Op == spec.OpLiteral
}

// isWordFor reports whether a name is one of the alternatives of a value, or can be nothing else.
func (e *Evaluator) isWordFor(x *spec.Expr, o varloc.Object) bool {
	if _, ok := enumerator(e.held(o).Type, x.Name); ok {
		return true
	}
	c, isChoice := e.View(e.referent(o)).(Choice)
	if isChoice && slices.ContainsFunc(c.Arms, func(a Arm) bool { return a.Name == types.LastName(x.Name) }) {
		return true
	}
	if _, ok := keyword(x.Name); ok {
		return e.Frame.Lookup(x.Name) == nil
	}
	_, bad := e.named(x)
	o = e.held(o)
	return bad != nil && (isChoice || o.Type.Kind == types.Enum || !o.IsNumber() && e.View(o) != nil && !e.Frame.Go && !e.isText(o))
}

func (e *Evaluator) isText(o varloc.Object) bool {
	_, ok := e.textOf(o)
	return ok
}

// Equatable is a view that knows when it equals another of its kind.
type Equatable interface {
	Equals(e *Evaluator, other View) (*plan.Expr, bool)
}

// compare compares two values of which neither gives the other its meaning.
func (e *Evaluator) compare(x *spec.Expr) (*plan.Expr, *Error) {
	a, b, bad := e.operands(x.X, x.Y)
	if bad != nil {
		return nil, bad
	}
	op := strings.Replace(x.Name, "!=", "==", 1)
	holds := e.compareObjects(op, a, b)
	switch {
	case holds == nil:
		return nil, Errorf(x.Span, "%s cannot be compared with %s by %s", describeType(a.Type), describeType(b.Type), x.Name)
	case x.Name == "!=":
		return holds.Is(0), nil
	}
	return holds, nil
}

// compareObjects returns nil for what cannot be compared. Two char pointers compare
// by address, as in C, but one compares with any other string by its text.
func (e *Evaluator) compareObjects(op string, a, b varloc.Object) *plan.Expr {
	if e.View(a) != nil || e.View(b) != nil {
		s, isText := e.textOf(a)
		if t, ok := e.textOf(b); ok && isText {
			return e.compareText(op, s, t)
		}
	}
	if v, ok := e.View(a).(Equatable); ok && op == "==" {
		if same, ok := v.Equals(e, e.View(b)); ok {
			return same
		}
	}
	a, b = e.decayed(a), e.decayed(b)
	switch simple := func(o varloc.Object) bool { return isInteger(o) || isFloat(o) }; {
	case e.isPointer(a) && (e.isPointer(b) || isInteger(b)), e.isPointer(b) && isInteger(a):
		return order(op, e.BitsOf(a), e.BitsOf(b), false)
	case simple(a) && simple(b):
		t := e.common(a, b)
		if t.Kind == types.Float {
			return orderFloats(op, e.convert(a, t), e.convert(b, t), t)
		}
		return order(op, e.convert(a, t), e.convert(b, t), t.Signed)
	}
	x, isWide := e.asWide(a)
	if y, ok := e.asWide(b); ok && isWide {
		signed := x.Format == plan.Int128 && y.Format == plan.Int128
		return plan.Select(x.Hi.Equals(y.Hi), order(op, x.Lo, y.Lo, false), order(op, x.Hi, y.Hi, signed))
	}
	return nil
}

// asWide returns any integer as one of 128 bits.
func (e *Evaluator) asWide(o varloc.Object) (plan.Wide, bool) {
	if !isInteger(o) {
		if o.Type.Kind != types.Int {
			return plan.Wide{}, false
		}
		w, ok := e.wide(o, spec.AsTyped).(plan.Wide)
		return w, ok
	}
	w := plan.Wide{Format: plan.Int128, Lo: e.BitsOf(o), Hi: plan.Const(0)}
	if o.Type.Signed {
		w.Hi = plan.Binary(plan.OpShrS, w.Lo, plan.Const(varloc.WordBits-1))
	}
	return w, true
}

func orderFloats(op string, a, b *plan.Expr, t *types.Type) *plan.Expr {
	if strings.HasPrefix(op, ">") {
		a, b = b, a
	}
	return formatOf(t).Compare(map[string]plan.Op{"==": plan.OpEq, "<": plan.OpLtS, ">": plan.OpLtS, "<=": plan.OpLeS, ">=": plan.OpLeS}[op], a, b)
}

// holds evaluates an expression to 1 if it is true, and to 0 if not.
func (e *Evaluator) holds(x *spec.Expr) (*plan.Expr, *Error) {
	if entry := e.forOperand(x); entry != e {
		holds, bad := entry.holds(x)
		if bad != nil {
			return nil, bad
		}
		return plan.AtEntry(holds), nil
	}
	if !x.Is("&&", "||") {
		cond, _, bad := e.Test(x)
		if bad != nil {
			return nil, bad
		}
		return asNumber(cond), nil
	}
	a, bad := e.holds(x.X)
	if bad != nil {
		return nil, bad
	}
	b, bad := e.holds(x.Y)
	switch {
	case bad != nil:
		return nil, bad
	case x.Is("&&"):
		return plan.Select(a, b, plan.Const(0)), nil
	}
	return plan.Select(a, plan.Const(1), b), nil
}

// asNumber turns a condition into 0 or 1. As in C, its second part counts only if the first does not decide.
func asNumber(c plan.Cond) *plan.Expr {
	switch c := c.(type) {
	case plan.NonZero:
		if plan.OpEq <= c.X.Op && c.X.Op <= plan.OpLeS {
			return c.X
		}
		return c.X.Differs(plan.Const(0))
	case plan.And:
		return plan.Select(asNumber(c.A), asNumber(c.B), plan.Const(0))
	case plan.Or:
		return plan.Select(asNumber(c.A), plan.Const(1), asNumber(c.B))
	case plan.Not:
		return asNumber(c.A).Is(0)
	case plan.Earlier:
		return plan.AtEntry(asNumber(c.A))
	}
	return &plan.Expr{Op: plan.OpTest, Cond: c}
}
