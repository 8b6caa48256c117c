package fetch

import (
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// evaluator turns expressions into objects, and objects into shapes.
type evaluator struct {
	*reader
	frame *frame
	// exit is nil unless memory is read when the call returns.
	exit *exit
	// spent counts the numbers and strings in the shapes that were made.
	spent int
}

var (
	rawType      = types.Scalar(types.Int, wordSize, true, "")
	lengthType   = types.Scalar(types.Int, wordSize, false, "size_t")
	durationType = types.Scalar(types.Int, wordSize, false, "nanoseconds")
	threadType   = types.Scalar(types.Int, 4, true, "pid_t")
)

// rawWord is a number of which nothing more is known.
func rawWord(x *plan.Expr) object { return object{typ: rawType, at: inWord(x)} }

// untypedOfSize is the type of a symbol that has no debug information.
func untypedOfSize(size uint64) *types.Type {
	if size == 1 || size == 2 || size == 4 {
		return types.Scalar(types.Int, int64(size), true, "")
	}
	return rawType
}

// unsizedType is the type of a variable of which only the address is known.
var unsizedType = types.Scalar(types.Void, types.Unsized, false, "")

// value evaluates something that the user wrote, and says how to show it.
func (e *evaluator) value(v spec.Value, room allowance) (object, plan.Shape, *fault) {
	if v.AtExit && e.exit == nil {
		return object{}, nil, faultf(v.Expr.Span, "@exit needs %%return")
	}
	o, bad := e.eval(v.Expr)
	if bad != nil {
		return o, nil, bad
	}
	if v.AtExit && o.isNumber() && len(o.at) > 0 && o.at[0].word != nil && o.at[0].word.Op == plan.OpAtEntry && v.Format.Kind != spec.AsString {
		return o, nil, faultf(v.Expr.Span, "a parameter is gone at the exit; @exit is for what one points to")
	}
	if v.Expr.Op == spec.OpAddress && v.Format.Kind == spec.AsTyped {
		v.Format.Kind = spec.AsHex
	}
	shape, bad := e.formatted(o, v.Format, room)
	return o, shape, bad
}

func (o object) isNumber() bool {
	switch o.typ.Kind {
	case types.Bool, types.Int, types.Char, types.Enum, types.Float:
		return true
	}
	return false
}

func (e *evaluator) eval(x *spec.Expr) (object, *fault) {
	switch x.Op {
	case spec.OpVariable:
		return e.named(x)
	case spec.OpMember:
		return e.evalMember(x)
	case spec.OpNumber:
		return rawWord(plan.Const(uint64(x.Number))), nil
	case spec.OpRegister:
		return e.evalRegister(x)
	case spec.OpArg:
		return e.argument(x)
	case spec.OpTID:
		return object{typ: threadType, at: inWord(&plan.Expr{Op: plan.OpTID})}, nil
	case spec.OpRetval, spec.OpDuration:
		return e.outcome(x)
	case spec.OpParams, spec.OpVars:
		return object{}, faultf(x.Span, "this stands for several values, so it must stand alone")
	}
	o, bad := e.eval(x.X)
	if bad != nil {
		return o, bad
	}
	switch x.Op {
	case spec.OpIndex:
		return e.index(o, x)
	case spec.OpDeref:
		return e.deref(o, x.X.Span)
	case spec.OpAddress:
		o = e.referent(o)
		address := o.at.address()
		if address == nil {
			address = plan.Unavailable("not in memory")
		}
		return object{typ: types.PointerTo(o.typ), at: inWord(address)}, nil
	case spec.OpCast:
		return e.cast(o, x)
	case spec.OpLen:
		return e.length(o, x.X.Span)
	}
	address, bad := e.integer(o, x.X.Span)
	if bad != nil {
		return o, bad
	}
	return object{typ: rawType, at: inMemory(address.Plus(x.Number)), untyped: true}, nil
}

// named evaluates a variable: a local one, a member of this, or a global one.
func (e *evaluator) named(x *spec.Expr) (object, *fault) {
	f := e.frame
	v := f.lookup(x.Name)
	if v == nil || !v.param && (v.hidden || v.name == "this") { // gcc makes up a variable for each capture.
		if o, ok := e.implicitMember(x.Name); ok {
			return o, nil
		}
	}
	if v != nil {
		return e.read(v), nil
	}
	if o, bad, ok := e.global(x.Name, x.Span); ok {
		return o, bad
	}
	if x.Name == "errno" {
		if o, ok := f.errno(); ok {
			return e.unlessBlind(o), nil
		}
	}
	return object{}, f.noVariable(x)
}

func (e *evaluator) global(name string, at spec.Span) (o object, bad *fault, found bool) {
	g := e.frame.findGlobal(name)
	switch {
	case g == nil:
		return o, nil, false
	case len(g.rivals) > 0:
		return o, faultf(at, "%q is ambiguous here: there is %s in %s, and %s", name, g.die.QualifiedName(), g.die.Origin().Decl().File, g.rivals[0]), true
	}
	return e.unlessBlind(e.frame.locateGlobal(g)), nil, true
}

func (e *evaluator) unlessBlind(o object) object {
	if e.exit != nil && e.exit.blind != "" {
		o.at = missing(e.exit.blind)
	}
	return o
}

// read evaluates a parameter or local variable.
func (e *evaluator) read(v *variable) object {
	switch {
	case e.exit == nil:
		return e.frame.locate(v)
	case v.result:
		o, _ := e.exit.result()
		if o.parts != nil {
			return o.parts[v.index]
		}
		return o
	case v.isStatic():
		return e.unlessBlind(e.frame.locate(v))
	case v.boxed:
		pointer := object{typ: types.PointerTo(v.typ), at: inWord(e.frame.locate(v).at.addressOrMissing())}
		return e.target(e.exit.carry(pointer))
	}
	return e.exit.carry(e.frame.locate(v))
}

func (e *evaluator) evalMember(x *spec.Expr) (object, *fault) {
	if name, root := dottedName(x); e.frame.Go && root != "" && e.frame.lookup(root) == nil {
		if o, bad, ok := e.global(name, x.Span); ok {
			return o, bad
		}
	}
	o, bad := e.eval(x.X)
	if bad != nil {
		return o, bad
	}
	return e.member(o, x)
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

func (e *evaluator) evalRegister(x *spec.Expr) (object, *fault) {
	e.frame.usesRawRegisters = true
	arch := e.machine.Arch
	if r, ok := arch.ParseReg(x.Name); ok {
		return e.unlessBlind(rawWord(e.reg(r))), nil
	}
	part, ok := e.machine.Operand("%" + x.Name)
	if !ok {
		return object{}, faultf(x.Span, "%s has no register %%%s", arch, x.Name)
	}
	return e.unlessBlind(object{typ: untypedOfSize(uint64(part.Base.Size)), at: inWord(e.reg(part.Base.Reg)).from(part.Base.At)}), nil
}

// argument evaluates $argN: a USDT operand, or what the calling convention
// passes as the Nth integer.
func (e *evaluator) argument(x *spec.Expr) (object, *fault) {
	f := e.frame
	if f.IsUSDT {
		operands := f.operands()
		if x.Number < 1 || x.Number > int64(len(operands)) {
			return object{}, faultf(x.Span, "this probe has %d operands", len(operands))
		}
		return operands[x.Number-1], nil
	}
	f.usesRawRegisters = true
	source, ok := e.machine.Arg(max(0, x.Number-1), f.Go)
	o := object{typ: rawType, at: f.source(source, f.sp())}
	switch {
	case !f.atFirstInstruction() || f.inlined():
		o.at = missing(plan.NotAtEntry)
	case !ok:
		o.at = missing(plan.Uncertain)
	default:
		o.typ = f.typeAt(o.at)
	}
	if e.exit != nil {
		o = e.exit.carry(o)
	}
	return o, nil
}

// typeAt returns the type of the integer or pointer parameter that arrives at a place.
func (f *frame) typeAt(p place) *types.Type {
	for _, v := range f.params() {
		at := f.arrived(v).slice(0, 8*v.typ.Size)
		if agree, _ := compare(at, p); agree && len(at) == 1 && (v.typ.Kind == types.Pointer || v.typ.Kind == types.Int && v.typ.Size <= wordSize) {
			return v.typ
		}
	}
	return rawType
}

func (e *evaluator) outcome(x *spec.Expr) (object, *fault) {
	switch {
	case e.exit == nil:
		return object{}, faultf(x.Span, "this is known only when the call returns; add %%return")
	case x.Op == spec.OpDuration:
		return object{typ: durationType, at: inWord(&plan.Expr{Op: plan.OpDuration})}, nil
	}
	o, ok := e.exit.result()
	if !ok {
		bad := faultf(x.Span, "%s returns nothing", e.frame.Function.QualifiedName())
		bad.reason = "returns nothing"
		return o, bad
	}
	return o, nil
}

// bitsOf returns a number or pointer of at most one word.
func (e *evaluator) bitsOf(o object) *plan.Expr {
	bits := 8 * o.typ.Size
	switch {
	case o.bits > 0:
		bits = o.bits
	case o.typ.Kind == types.Bool && o.at.address() == nil: // Only the lowest bit is sure to be set.
		bits = 1
	}
	if bits <= 0 {
		return plan.Unavailable(plan.TypeNotDescribed)
	}
	return e.number(o.at, min(bits, wordBits), o.typ.Signed)
}

// integer returns an object as an index or an address.
func (e *evaluator) integer(o object, at spec.Span) (*plan.Expr, *fault) {
	switch o = e.referent(o); o.typ.Kind {
	case types.Bool, types.Int, types.Char, types.Enum, types.Pointer:
		return e.bitsOf(o), nil
	case types.Array:
		return o.at.addressOrMissing(), nil
	}
	if pointer, ok := e.view(o).(addressed); ok {
		return pointer.start(), nil
	}
	return nil, faultf(at, "%s is not an integer or a pointer", o.typ)
}

func (e *evaluator) cast(o object, x *spec.Expr) (object, *fault) {
	typ := e.frame.table().Named(x.Name, e.frame.unit.Unit)
	if typ == nil {
		return o, e.frame.noType(x)
	}
	for range min(x.Number, types.MaxNesting) {
		typ = types.PointerTo(typ)
	}
	cast := object{typ: typ, at: o.at}
	switch {
	case o.untyped:
		return cast, nil
	case typ.Kind != types.Pointer && !cast.isNumber() || typ.Kind == types.Float || typ.Size > wordSize:
		return o, faultf(x.NameSpan, "only memory can be read as %s; cast a pointer to (%s *)", typ, typ)
	}
	number, bad := e.integer(o, x.X.Span)
	if bad != nil {
		return o, bad
	}
	if typ.Kind == types.Bool {
		number = plan.Binary(plan.OpNe, number, plan.Const(0))
	}
	if from := e.referent(o).typ; from.Kind == types.Pointer && typ.Kind == types.Pointer && e.frame.unit.language == debuginfo.LangCPP {
		number = e.convertPointer(number, from.Elem(), typ.Elem())
	}
	cast.at = inWord(number)
	return cast, nil
}
