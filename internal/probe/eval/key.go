package eval

import (
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// Key is what is looked for in a container: a Number, or else a Text.
type Key struct {
	Number *plan.Expr
	Text   Text
}

// DynamicKey is a view whose type is known only at run time. Each method also
// gives a test of whether it holds such a thing. They are called inside a scan.
type DynamicKey interface {
	AsText(e *Evaluator) (text Text, holds *plan.Expr)
	AsInteger(e *Evaluator) (n, holds *plan.Expr)
}

// longestKey bounds a key that is written in the probe.
const longestKey = 1024

// keyFor checks that an object can be a key of some type.
func (e *Evaluator) keyFor(t *types.Type, o varloc.Object, at spec.Span) (key Key, bad *Error) {
	var stored varloc.Object
	var storesText, dynamic bool
	e.Trial(func() {
		stored = e.held(entryAt(t, &plan.Expr{Op: plan.OpItem}))
		_, storesText = e.textOf(stored)
		_, dynamic = e.View(stored).(DynamicKey)
	})
	text, isText := e.textOf(o)
	switch o = e.held(o); {
	case len(text.Literal) > longestKey:
		return key, Errorf(at, "a key can have at most %d bytes", longestKey)
	case isText && (dynamic || storesText) && (stored.Type.Kind != types.Pointer || o.Type.Kind != types.Pointer):
		return Key{Text: text}, nil
	case isInteger(o) && (dynamic || isInteger(stored)), o.Type.Kind == types.Pointer && stored.Type.Kind == types.Pointer:
		n := e.BitsOf(o)
		if !dynamic && !e.isStrict() && stored.Type.Kind != types.Bool { // C++ converts it, as for any argument.
			n = n.Extend(8*int(stored.Type.Size), stored.Type.Signed)
		} else if !dynamic {
			n = n.Only(n.Extend(8*int(stored.Type.Size), stored.Type.Signed).Equals(n), plan.NoSuchKey)
		}
		return Key{Number: n}, nil
	case dynamic || storesText || isInteger(stored):
		return key, Errorf(at, "the keys are of type %s, which %s is not", t, describeType(o.Type))
	}
	return key, Errorf(at, "only integers, pointers and strings can be looked up, and the keys are of type %s; list the whole container", t)
}

// within returns the key as the statements of a scan can use it.
func (k Key) within(s *Scanner) Key {
	if k.Number == nil {
		k.Text = k.Text.within(s)
	} else if k.Number.Op != plan.OpConst {
		k.Number = s.Input(k.Number)
	}
	return k
}

// ifKeyEquals runs then if a stored key is the one that is wanted.
func (e *Evaluator) ifKeyEquals(s *Scanner, stored varloc.Object, key Key, then func()) {
	e.Apart(func() {
		stored = e.held(stored)
		dynamic, isDynamic := e.View(stored).(DynamicKey)
		switch {
		case isDynamic && key.Number != nil:
			n, holds := dynamic.AsInteger(e)
			s.If(plan.Select(holds, n.Equals(key.Number), holds), then)
		case isDynamic:
			text, holds := dynamic.AsText(e)
			s.If(holds, func() { ifSameText(s, text, key.Text, then) })
		case key.Number != nil:
			s.If(e.BitsOf(stored).Equals(key.Number), then)
		default:
			text, _ := e.textOf(stored)
			ifSameText(s, text, key.Text, then)
		}
	})
}

// orderKey returns a variable that is below, equal to or above zero as a stored key
// is to the one that is wanted.
func (e *Evaluator) orderKey(s *Scanner, stored varloc.Object, key Key) (result *plan.Expr) {
	e.Apart(func() {
		if stored = e.held(stored); key.Number != nil {
			n := e.BitsOf(stored)
			result = s.Var(order(">", n, key.Number, stored.Type.Signed).Sub(order("<", n, key.Number, stored.Type.Signed)))
		} else {
			text, _ := e.textOf(stored)
			result = orderText(s, text.inVariables(s), key.Text)
		}
	})
	return result
}
