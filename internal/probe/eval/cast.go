package eval

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// typeNamed finds the type of a cast.
func (e *Evaluator) typeNamed(x *spec.Expr) (*types.Type, *Error) {
	typ := e.Frame.Types().Named(x.Name, e.Frame.CompileUnit())
	if typ == nil && (x.Name == "bool" || x.Name == "_Bool") {
		typ = boolType
	}
	if typ == nil && e.Frame.Go {
		found := e.printer.TypesCalled(e, x.Name)
		if len(found) > 1 {
			return nil, Errorf(x.NameSpan, "%q is ambiguous; write %s or %s", x.Name, found[0], found[1])
		}
		typ = append(found, nil)[0]
	}
	switch root, _, _ := strings.Cut(x.Name, "."); {
	case typ == nil && x.Number == 0 && e.Frame.Lookup(root) != nil:
		return nil, Errorf(x.NameSpan, "this reads as a cast, but %s is a variable; put spaces around the operator after it", root)
	case typ == nil:
		return nil, e.noType(x)
	}
	for range min(x.Number, types.MaxNesting) {
		typ = types.PointerTo(typ)
	}
	return typ, nil
}

func (e *Evaluator) cast(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	typ, bad := e.typeNamed(x)
	if bad != nil {
		return o, bad
	}
	if dynamic, ok := e.View(o).(Caster); ok {
		return dynamic.Cast(e, typ), nil
	}
	cast := varloc.Object{Type: typ, At: o.At}
	switch {
	case o.Untyped:
		return cast, nil
	case typ.Kind != types.Pointer && !isInteger(cast) && !isFloat(cast):
		return o, Errorf(x.NameSpan, "only memory can be read as %s; cast a pointer to (%s *)", typ, typ)
	}
	if from := e.held(o); typ.Kind != types.Pointer && (isFloat(from) || isInteger(from)) {
		return computed(typ, e.convert(from, typ)), nil
	}
	if typ.Kind == types.Float {
		return o, Errorf(x.X.Span, "%s cannot be converted to %s", describeType(o.Type), typ)
	}
	number, bad := e.integer(o, x.X.Span)
	if bad != nil {
		return o, bad
	}
	if typ.Kind == types.Bool {
		number = number.Differs(plan.Const(0))
	}
	if from := e.referent(o).Type; from.Kind == types.Pointer && typ.Kind == types.Pointer && e.Frame.Language == debuginfo.LangCPP {
		number = e.convertPointer(number, from.Elem(), typ.Elem())
	}
	cast.At = varloc.InWord(number)
	return cast, nil
}

// Asserter is a view that holds a value of some type, as a Go interface does.
type Asserter interface {
	// Assert returns the value, which is missing while it is of another type than x names.
	Assert(e *Evaluator, x *spec.Expr) (varloc.Object, *Error)
}

func (e *Evaluator) assert(o varloc.Object, x *spec.Expr) (varloc.Object, *Error) {
	if holder, ok := e.View(e.held(o)).(Asserter); ok {
		return holder.Assert(e, x)
	}
	return o, Errorf(x.X.Span, "%s is not an interface; to read memory as another type, cast it, as in (T *)p", describeType(o.Type))
}

// suffixed evaluates X:FORMAT or X@exit inside a larger expression.
func (e *Evaluator) suffixed(x *spec.Expr) (varloc.Object, *Error) {
	o, bad := e.unformatted(x.Value())
	if bad != nil || x.Format.Kind == spec.AsTyped {
		return o, bad
	}
	shape, bad := e.Formatted(o, x.Format, e.Budget(false))
	if n, ok := shape.(plan.Number); ok && bad == nil {
		return computed(types.Scalar(types.Int, int64(n.Size), x.Format.Kind == spec.AsSigned, ""), n.X), nil
	}
	if missing, ok := shape.(plan.Missing); ok {
		return varloc.Object{Type: varloc.RawType, At: varloc.Missing(missing.Reason)}, nil
	}
	return e.viewed(o.Type.String(), shaped{shape}), bad
}
