package eval

import (
	"cmp"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

var (
	lengthType   = types.Scalar(types.Int, varloc.WordSize, false, "size_t")
	goLengthType = types.Scalar(types.Int, varloc.WordSize, true, "int")
	durationType = types.Scalar(types.Int, varloc.WordSize, false, "nanoseconds")
	threadType   = types.Scalar(types.Int, 4, true, "pid_t")
)

// Value evaluates something that the user wrote, and says how to show it.
func (e *Evaluator) Value(v spec.Value, room Budget) (varloc.Object, plan.Shape, *Error) {
	o, bad := e.unformatted(v)
	if bad != nil {
		return o, nil, bad
	}
	if v.Expr.Op == spec.OpAddress && v.Format.Kind == spec.AsTyped {
		v.Format.Kind = spec.AsHex
	}
	shape, bad := e.Formatted(o, v.Format, room)
	return o, shape, bad
}

func (e *Evaluator) unformatted(v spec.Value) (varloc.Object, *Error) {
	if v.AtExit && e.exit == nil {
		return varloc.Object{}, Errorf(v.Expr.Span, "@exit needs %%return")
	}
	defer func(was bool) { e.underExit = was }(e.underExit)
	e.underExit = e.underExit || v.AtExit
	o, bad := e.Eval(v.Expr)
	if bad == nil && v.AtExit && o.IsNumber() && len(o.At) > 0 && o.At[0].Word != nil && o.At[0].Word.Op == plan.OpAtEntry && v.Format.Kind != spec.AsString {
		return o, Errorf(v.Expr.Span, "a parameter is gone at the exit; @exit is for what one points to")
	}
	return o, bad
}

// mostWork bounds the nodes that are evaluated for one value. Some are evaluated
// more than once: a slice's steps for each element, and a comparison's sides for their types.
const mostWork = 200_000

// Eval evaluates an expression.
func (e *Evaluator) Eval(x *spec.Expr) (varloc.Object, *Error) {
	if *e.work++; *e.work > mostWork {
		return varloc.Object{}, Errorf(x.Span, "this is too deeply nested to plan; split it into several values")
	}
	switch x.Op {
	case spec.OpVariable:
		return e.named(x)
	case spec.OpLiteral:
		o, bad := e.literal(x.Literal)
		if x.Literal.Kind == spec.Integer { // Alone it may be an address.
			o = varloc.RawWord(e.BitsOf(o))
		}
		return o, bad
	case spec.OpRegister:
		return e.evalRegister(x)
	case spec.OpArg:
		return e.argument(x)
	case spec.OpTID:
		return computed(threadType, &plan.Expr{Op: plan.OpTID}), nil
	case spec.OpPID:
		return computed(threadType, &plan.Expr{Op: plan.OpPID}), nil
	case spec.OpComm:
		return e.comm(), nil
	case spec.OpCaller:
		return e.caller(), nil
	case spec.OpRetval, spec.OpDuration, spec.OpLine:
		return e.outcome(x)
	case spec.OpParams, spec.OpVars:
		return varloc.Object{}, Errorf(x.Span, "this stands for several values, so it must stand alone")
	case spec.OpUnary, spec.OpBinary:
		return e.operator(x)
	case spec.OpConditional:
		return e.conditional(x)
	case spec.OpSuffix:
		return e.suffixed(x)
	case spec.OpSizeof:
		return e.sizeof(x)
	case spec.OpMember:
		if name, root := dottedName(x); e.Frame.Go && root != "" && e.Frame.Lookup(root) == nil {
			if o, bad, ok := e.global(name, x.Span); ok {
				return o, bad
			}
		}
	}
	o, bad := e.Eval(x.X)
	if bad != nil {
		return o, bad
	}
	return e.step(o, x)
}

func (e *Evaluator) operator(x *spec.Expr) (varloc.Object, *Error) {
	switch {
	case x.Is("!"):
		return e.not(x)
	case x.Op == spec.OpUnary:
		return e.unary(x)
	case !x.IsComparison() && !x.Is("&&", "||"):
		return e.arithmetic(x)
	}
	holds, bad := e.holds(x)
	if bad != nil {
		return varloc.Object{}, bad
	}
	return e.truth(holds), nil
}

// apply evaluates an expression whose first operand is o.
func (e *Evaluator) apply(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	switch x.Op {
	case spec.OpMember:
		return e.member(o, x)
	case spec.OpIndex:
		return e.index(o, x)
	case spec.OpSlice:
		return e.slice(o, x)
	case spec.OpDeref:
		return e.deref(o, x.X.Span)
	case spec.OpAddress:
		o = e.referent(o)
		address := o.At.Address()
		if address == nil {
			address = plan.Unavailable("not in memory")
		}
		return computed(types.PointerTo(o.Type), address), nil
	case spec.OpCast:
		return e.cast(o, x)
	case spec.OpAssert:
		return e.assert(o, x)
	case spec.OpLen:
		return e.length(o, x.X.Span)
	}
	address, bad := e.integer(o, x.X.Span)
	if bad != nil {
		return o, bad
	}
	return varloc.Object{Type: varloc.RawType, At: varloc.InMemory(address.Plus(x.Number)), Untyped: true}, nil
}

// named evaluates a variable: a local one, a member of this, or a global one.
func (e *Evaluator) named(x *spec.Expr) (varloc.Object, *Error) {
	f := e.Frame
	v := f.Lookup(x.Name)
	if v == nil || !v.Param && (v.Hidden || v.Name == "this") { // gcc makes up a variable for each capture.
		if o, ok := e.implicitMember(x.Name); ok {
			return o, nil
		}
	}
	if v != nil {
		return e.Read(v), nil
	}
	if o, bad, ok := e.global(x.Name, x.Span); ok {
		return o, bad
	}
	if x.Name == "errno" {
		if o, ok := f.Errno(); ok {
			return e.unlessBlind(o), nil
		}
	}
	if o, ok := keyword(x.Name); ok {
		return o, nil
	}
	if o, ok := e.anyEnumerator(x.Name); ok {
		return o, nil
	}
	return varloc.Object{}, e.noVariable(x)
}

func (e *Evaluator) global(name string, at spec.Span) (o varloc.Object, bad *Error, found bool) {
	g := e.Frame.FindGlobal(name)
	switch {
	case g == nil:
		return o, nil, false
	case len(g.Rivals) > 0:
		return o, Errorf(at, "%q is ambiguous here: there is %s in %s, and %s", name, g.DIE.QualifiedName(), g.DIE.Origin().Decl().File, g.Rivals[0]), true
	}
	return e.unlessBlind(e.Frame.LocateGlobal(g)), nil, true
}

func (e *Evaluator) unlessBlind(o varloc.Object) varloc.Object {
	if e.exit != nil && e.exit.Blind != "" {
		o.At = varloc.Missing(e.exit.Blind)
	}
	return o
}

// Read evaluates a parameter or local variable.
func (e *Evaluator) Read(v *varloc.Variable) varloc.Object {
	switch {
	case e.exit == nil:
		return e.Frame.Locate(v)
	case v.Result:
		o, _ := e.exit.Result()
		if o.Parts != nil {
			return o.Parts[v.Index]
		}
		return o
	case v.IsStatic():
		return e.unlessBlind(e.Frame.Locate(v))
	case v.Boxed:
		pointer := varloc.Object{Type: types.PointerTo(v.Type), At: varloc.InWord(e.Frame.Locate(v).At.AddressOrMissing())}
		return e.Target(e.exit.Carry(pointer))
	}
	return e.exit.Carry(e.Frame.Locate(v))
}

// dottedName spells a chain of members, such as main.count, and gives its first name.
func dottedName(x *spec.Expr) (name, root string) {
	switch x.Op {
	case spec.OpVariable:
		return x.Name, x.Name
	case spec.OpMember:
		name, root = dottedName(x.X)
		return name + "." + x.Name, root
	}
	return "", ""
}

func (e *Evaluator) evalRegister(x *spec.Expr) (varloc.Object, *Error) {
	e.Frame.UsesRawRegisters = true
	arch := e.Machine.Arch
	if r, ok := arch.ParseReg(x.Name); ok {
		return e.unlessBlind(varloc.RawWord(e.Reg(r))), nil
	}
	part, ok := e.Machine.Operand("%" + x.Name)
	if !ok {
		return varloc.Object{}, Errorf(x.Span, "%s has no register %%%s", arch, x.Name)
	}
	return e.unlessBlind(varloc.Object{Type: varloc.UntypedOfSize(uint64(part.Base.Size)), At: varloc.InWord(e.Reg(part.Base.Reg)).From(part.Base.At)}), nil
}

// argument evaluates $argN: a USDT operand, or what the calling convention
// passes as the Nth integer.
func (e *Evaluator) argument(x *spec.Expr) (varloc.Object, *Error) {
	f := e.Frame
	if f.IsUSDT {
		operands := f.Operands()
		if x.Number < 1 || x.Number > int64(len(operands)) {
			return varloc.Object{}, Errorf(x.Span, "this probe has %d operands", len(operands))
		}
		return operands[x.Number-1], nil
	}
	o := f.Argument(x.Number)
	if e.exit != nil {
		o = e.exit.Carry(o)
	}
	return o, nil
}

func (e *Evaluator) outcome(x *spec.Expr) (varloc.Object, *Error) {
	switch {
	case e.exit == nil:
		return varloc.Object{}, Errorf(x.Span, "this is known only when the call returns; add %%return")
	case x.Op == spec.OpLine:
		e.Frame.UsesLine = true
		return computed(intType, &plan.Expr{Op: plan.OpLine}), nil
	case x.Op == spec.OpDuration:
		return varloc.Object{Type: durationType, At: varloc.InWord(&plan.Expr{Op: plan.OpDuration})}, nil
	}
	o, ok := e.exit.Result()
	if !ok {
		bad := Errorf(x.Span, "%s returns nothing", e.Frame.Function.QualifiedName())
		bad.Reason = "returns nothing"
		return o, bad
	}
	return o, nil
}

// BitsOf returns a number or pointer of at most one word.
func (e *Evaluator) BitsOf(o varloc.Object) *plan.Expr {
	bits := 8 * o.Type.Size
	switch {
	case o.Bits > 0:
		bits = o.Bits
	case o.Type.Kind == types.Bool && o.At.Address() == nil: // Only the lowest bit is sure to be set.
		bits = 1
	}
	if bits <= 0 {
		return plan.Unavailable(plan.TypeNotDescribed)
	}
	if !o.Type.BigEndian || bits <= 8 {
		return e.Number(o.At, min(bits, varloc.WordBits), o.Type.Signed)
	}
	if o.At.Address() == nil || bits > varloc.WordBits { // An optimizer may keep it in either order.
		return plan.Unavailable(cmp.Or(o.At.Reason(bits), reasonByteOrder))
	}
	x := plan.Const(0)
	for i := range bits / 8 {
		x = e.Number(o.At.From(i), 8, false).Or(plan.Binary(plan.OpShl, x, plan.Const(8)))
	}
	return x.Extend(int(bits), o.Type.Signed)
}

const reasonByteOrder plan.Reason = "byte order not certain"

// integer returns an object as an index or an address.
func (e *Evaluator) integer(o varloc.Object, at spec.Span) (*plan.Expr, *Error) {
	switch o = e.referent(o); o.Type.Kind {
	case types.Bool, types.Int, types.Char, types.Enum, types.Pointer:
		return e.BitsOf(o), nil
	case types.Array:
		return o.At.AddressOrMissing(), nil
	}
	if pointer, ok := e.View(o).(Addressed); ok {
		return pointer.Start(), nil
	}
	return nil, Errorf(at, "%s is not an integer or a pointer", o.Type)
}
