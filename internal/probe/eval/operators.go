package eval

import (
	"math"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// operand evaluates what an operator works on. A bare word may be an enumerator,
// above all of the type near, which may be nil.
func (e *Evaluator) operand(x *spec.Expr, near *types.Type) (varloc.Object, *Error) {
	if x.Op == spec.OpLiteral {
		return e.literal(x.Literal)
	}
	if x.Op == spec.OpVariable && near != nil && e.Frame.Lookup(x.Name) == nil {
		if o, ok := enumerator(near, x.Name); ok {
			return o, nil
		}
	}
	entry := e.forOperand(x)
	o, bad := entry.Eval(x)
	if bad != nil || entry == e {
		return o, bad
	}
	switch o = entry.decayed(entry.held(o)); {
	case o.Type.Kind == types.Pointer || !o.IsNumber() && e.made[o.Type.Def] == nil || o.Type.Size > varloc.WordSize:
		return e.exit.Carry(o), nil
	case o.IsNumber():
		return varloc.Object{Type: o.Type, At: varloc.InWord(plan.AtEntry(entry.BitsOf(o))), Bits: o.Bits}, nil
	}
	return e.Eval(x) // Text cannot be kept for the exit.
}

// forOperand returns the evaluator of a part of an expression. Unless @exit is around
// it, a part that needs nothing from the exit has the value that it had at the entry.
func (e *Evaluator) forOperand(x *spec.Expr) *Evaluator {
	if e.exit == nil || e.underExit || NeedsExit(e.Frame, x) {
		return e
	}
	entry := e.At(e.Frame, nil)
	entry.made, entry.work = e.made, e.work
	return entry
}

// NeedsExit reports whether an expression has a part that is known only when the call returns.
func NeedsExit(f *varloc.Frame, x *spec.Expr) bool {
	return x.Contains(func(x *spec.Expr) bool {
		if x.Op == spec.OpVariable {
			v := f.Lookup(x.Name)
			return v != nil && v.Result
		}
		return x.Op == spec.OpRetval || x.Op == spec.OpDuration || x.Op == spec.OpLine || x.AtExit
	})
}

// operands evaluates both sides of a binary operator, to the values that they hold.
func (e *Evaluator) operands(x, y *spec.Expr) (a, b varloc.Object, bad *Error) {
	if a, bad = e.operand(x, nil); bad != nil {
		return a, b, bad
	}
	a = e.held(a)
	if b, bad = e.operand(y, a.Type); bad != nil {
		return a, b, bad
	}
	return a, e.held(b), nil
}

// held sees through references, wrappers, optionals and Rust's pointers that own or borrow.
func (e *Evaluator) held(o varloc.Object) varloc.Object {
	for range maxIndirections {
		o = e.referent(o)
		inner, ok := o, false
		switch v := e.View(o).(type) {
		case Choice:
			inner, ok = v.onlyContent()
		case Owner:
			inner, ok = v.Target, e.Frame.Language == debuginfo.LangRust
		}
		if !ok {
			break
		}
		o = inner
	}
	return o
}

// decayed returns an array, or a smart pointer, as a plain pointer.
func (e *Evaluator) decayed(o varloc.Object) varloc.Object {
	if owner, ok := e.View(o).(Owner); ok {
		return computed(types.PointerTo(owner.Target.Type), owner.Address)
	}
	if o.Type.Kind == types.Array {
		return computed(types.PointerTo(o.Type.Elem()), o.At.AddressOrMissing())
	}
	return o
}

// isPointer leaves out a Go map or channel, which is one only underneath.
func (e *Evaluator) isPointer(o varloc.Object) bool {
	return o.Type.Kind == types.Pointer && e.View(o) == nil
}

// number checks that an operator can compute with an object. An address counts as a number.
func (e *Evaluator) number(o varloc.Object, x, operator *spec.Expr) (varloc.Object, *Error) {
	switch o = e.decayed(o); {
	case e.isPointer(o):
		return computed(unsignedLongType, e.BitsOf(o)), nil
	case isInteger(o), isFloat(o) && operator.Is("+", "-", "*", "/"):
		return o, nil
	case isFloat(o):
		return o, Errorf(x.Span, "%s takes integers, and this is %s; cast it, as in (long)x", operator.Name, o.Type)
	case o.IsNumber():
		return o, Errorf(x.Span, "arithmetic has at most 64 bits, and %s has more; an integer can be cast, as in (long)x", o.Type)
	}
	return o, Errorf(x.Span, "%s takes numbers, and this is %s; name a member, or take its len()", operator.Name, describeType(o.Type))
}

func (e *Evaluator) unary(x *spec.Expr) (varloc.Object, *Error) {
	o, bad := e.operand(x.X, nil)
	if bad == nil {
		o, bad = e.number(e.held(o), x.X, x)
	}
	if bad != nil {
		return o, bad
	}
	t := e.promoted(o)
	n := e.convert(o, t)
	switch {
	case x.Name == "-" && t.Kind == types.Float:
		n = formatOf(t).Negate(n)
	case x.Name == "-":
		n = plan.Const(0).Sub(n)
	case x.Name == "~":
		n = plan.Binary(plan.OpXor, n, plan.Const(math.MaxUint64))
	}
	return computed(t, n), nil
}

// not evaluates !x, which Rust also has for the bits of an integer.
func (e *Evaluator) not(x *spec.Expr) (varloc.Object, *Error) {
	if e.Frame.Language == debuginfo.LangRust {
		if o, bad := e.operand(x.X, nil); bad == nil && e.held(o).Type.Kind == types.Int {
			complement := *x
			complement.Name = "~"
			return e.unary(&complement)
		}
	}
	holds, bad := e.holds(x.X)
	if bad != nil {
		return varloc.Object{}, bad
	}
	return e.truth(holds.Is(0)), nil
}

// The precedence of the binary operators in Go and in Rust. The comparisons have zero.
var (
	goLevels   = map[string]int{"*": 2, "/": 2, "%": 2, "<<": 2, ">>": 2, "&": 2, "+": 1, "-": 1, "|": 1, "^": 1}
	rustLevels = map[string]int{"*": 6, "/": 6, "%": 6, "+": 5, "-": 5, "<<": 4, ">>": 4, "&": 3, "^": 2, "|": 1}
)

// checkGrouping refuses an operation that the program's language groups otherwise than C, such as n & 2 == 2.
func (e *Evaluator) checkGrouping(x *spec.Expr) *Error {
	language, levels := "Go", goLevels
	if e.Frame.Language == debuginfo.LangRust {
		language, levels = "Rust", rustLevels
	} else if !e.Frame.Go {
		return nil
	}
	for _, y := range []*spec.Expr{x.X, x.Y} {
		if y.Op == spec.OpBinary && !y.Grouped && (levels[y.Name] < levels[x.Name] || y == x.Y && levels[y.Name] == levels[x.Name]) {
			return Errorf(y.Span, "as in C, %s binds more tightly than %s here, which it does not in %s; add parentheses", y.Name, x.Name, language)
		}
	}
	return nil
}

func (e *Evaluator) arithmetic(x *spec.Expr) (varloc.Object, *Error) {
	if bad := e.checkGrouping(x); bad != nil {
		return varloc.Object{}, bad
	}
	a, b, bad := e.operands(x.X, x.Y)
	if bad != nil {
		return a, bad
	}
	if a, b = e.decayed(a), e.decayed(b); x.Is("+", "-") && (e.isPointer(a) || e.isPointer(b)) {
		return e.pointerArithmetic(a, b, x)
	}
	if a, bad = e.number(a, x.X, x); bad != nil {
		return a, bad
	}
	if b, bad = e.number(b, x.Y, x); bad != nil {
		return b, bad
	}
	if x.Is("<<", ">>") {
		return e.shift(a, b, x.Name), nil
	}
	t := e.common(a, b)
	if x.Is("&") && e.isStrict() && isConstant(b.Type) { // The mask of x &^ 4 has x's width.
		t = e.promoted(a)
	}
	m, n := e.convert(a, t), e.convert(b, t)
	if t.Kind == types.Float {
		return computed(t, floating(x.Name, m, n, t)), nil
	}
	if x.Is("/", "%") {
		return computed(t, e.divide(x.Name, m, n, t)), nil
	}
	op := map[string]plan.Op{"+": plan.OpAdd, "-": plan.OpSub, "*": plan.OpMul, "&": plan.OpAnd, "|": plan.OpOr, "^": plan.OpXor}[x.Name]
	return computed(t, plan.Binary(op, m, n)), nil
}

func floating(op string, a, b *plan.Expr, t *types.Type) *plan.Expr {
	switch f := formatOf(t); op {
	case "+":
		return f.Add(a, b)
	case "-":
		return f.Add(a, f.Negate(b))
	case "*":
		return f.Multiply(a, b)
	default:
		return f.Divide(a, b)
	}
}

// divide rounds toward zero. Only Go defines the least integer divided by -1.
func (e *Evaluator) divide(op string, a, b *plan.Expr, t *types.Type) *plan.Expr {
	if !t.Signed {
		return plan.Binary(map[string]plan.Op{"/": plan.OpDivU, "%": plan.OpModU}[op], a, b)
	}
	result := plan.Binary(plan.OpDivS, a, b)
	if op == "%" {
		result = a.Sub(plan.Binary(plan.OpMul, result, b))
	}
	if e.Frame.Go || b.Op == plan.OpConst && b.K != math.MaxUint64 {
		return result
	}
	return result.Only(a.Is(math.MaxUint64<<(8*t.Size-1)).And(b.Is(math.MaxUint64)).Is(0), plan.Overflow)
}

// shift has the type of its left side. Only Go defines a count of that type's width or more.
func (e *Evaluator) shift(a, b varloc.Object, name string) varloc.Object {
	t, op := e.promoted(a), plan.OpShl
	if name == ">>" {
		op = map[bool]plan.Op{false: plan.OpShrU, true: plan.OpShrS}[t.Signed]
	}
	n, count, beyond := e.convert(a, t), e.BitsOf(b), plan.Unavailable(plan.ShiftCount)
	if e.Frame.Go {
		if beyond = plan.Const(0); op == plan.OpShrS {
			beyond = plan.Binary(op, n, plan.Const(varloc.WordBits-1))
		}
		if b.Type.Signed {
			beyond = beyond.Only(count.IsNegative().Is(0), plan.ShiftCount)
		}
	}
	return computed(t, plan.Select(count.Below(plan.Const(uint64(8*t.Size))), plan.Binary(op, n, count), beyond))
}

// stride returns how far apart a pointer's elements are. As in GNU C, void counts bytes.
func (e *Evaluator) stride(pointer varloc.Object, at spec.Span) (*plan.Expr, *Error) {
	elem := pointer.Type.Elem()
	if elem.Kind == types.Void || elem.Kind == types.Func {
		return plan.Const(1), nil
	}
	size := e.SizeOf(elem)
	if size.Op == plan.OpUnavailable && size.Reason == plan.TypeNotDescribed {
		return nil, Errorf(at, "the size of %s is not known; to count bytes, cast the pointer to (char *)", elem)
	}
	return size, nil
}

func (e *Evaluator) pointerArithmetic(a, b varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	if x.Is("+") && !e.isPointer(a) {
		a, b = b, a
	}
	if !e.isPointer(a) || !isInteger(b) && (x.Is("+") || !e.isPointer(b)) {
		return a, Errorf(x.Span, "a pointer takes + or - an integer, or - another pointer; these are %s and %s", describeType(a.Type), describeType(b.Type))
	}
	size, bad := e.stride(a, x.Span)
	if bad != nil {
		return a, bad
	}
	if e.isPointer(b) {
		if other, _ := e.stride(b, x.Span); other == nil || other.K != size.K {
			return a, Errorf(x.Span, "%s and %s point to different types; to count bytes, cast both to (char *)", a.Type, b.Type)
		}
		return computed(longType, plan.Binary(plan.OpDivS, e.BitsOf(a).Sub(e.BitsOf(b)), size)), nil
	}
	op := map[string]plan.Op{"+": plan.OpAdd, "-": plan.OpSub}[x.Name]
	return computed(a.Type, plan.Binary(op, e.BitsOf(a), plan.Binary(plan.OpMul, e.BitsOf(b), size))), nil
}

// either is what ?: gives if its two values are not numbers.
type either struct {
	cond *plan.Expr
	a, b varloc.Object
}

// Shape implements [View].
func (v either) Shape(e *Evaluator, room Budget) plan.Shape {
	room = room.Inner(room.Nodes, 2)
	return plan.Switch{X: v.cond, Cases: []plan.Case{{When: 0, Shape: e.Shape(v.b, room)}}, Default: e.Shape(v.a, room)}
}

func (e *Evaluator) conditional(x *spec.Expr) (varloc.Object, *Error) {
	cond, bad := e.holds(x.X)
	if bad != nil {
		return varloc.Object{}, bad
	}
	a, b, bad := e.operands(x.Y, x.Z)
	if bad != nil {
		return a, bad
	}
	simple := func(o varloc.Object) bool { return isInteger(o) || isFloat(o) }
	switch sameType := a.Type.Def == b.Type.Def; {
	case simple(a) && simple(b):
		t := e.common(a, b)
		if sameType && a.Bits == 0 && b.Bits == 0 { // An enum keeps its names.
			t = a.Type
		}
		return computed(t, plan.Select(cond, e.convert(a, t), e.convert(b, t))), nil
	case e.isPointer(a) && (isInteger(b) || e.isPointer(b) && (b.Type.Elem().Def == a.Type.Elem().Def || b.Type == nullType)):
		return computed(a.Type, plan.Select(cond, e.BitsOf(a), e.BitsOf(b))), nil
	case e.isPointer(b) && (isInteger(a) || a.Type == nullType):
		return computed(b.Type, plan.Select(cond, e.BitsOf(a), e.BitsOf(b))), nil
	case sameType && a.At.Address() != nil && b.At.Address() != nil:
		return entryAt(a.Type, plan.Select(cond, a.At.Address(), b.At.Address())), nil
	}
	return e.viewed(a.Type.String(), either{cond, a, b}), nil
}

func (e *Evaluator) sizeof(x *spec.Expr) (varloc.Object, *Error) {
	var o varloc.Object
	var bad *Error
	if x.X == nil {
		o.Type, bad = e.typeNamed(x)
	} else if e.Trial(func() { o, bad = e.operand(x.X, nil) }); bad != nil && (x.X.Op == spec.OpVariable || x.X.Op == spec.OpMember) {
		name, _ := dottedName(x.X)
		if t, none := e.typeNamed(&spec.Expr{Name: name}); none == nil {
			o.Type, bad = t, nil
		}
	}
	if bad != nil {
		return o, bad
	}
	if o.Type.Kind == types.Reference {
		o.Type = o.Type.Elem()
	}
	return computed(lengthType, e.SizeOf(o.Type)), nil
}
