package eval

import (
	"strconv"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// View is what a value of a library type stands for, as a string does for its
// text. Members, indexes, len() and conditions work through it.
type View interface {
	Shape(e *Evaluator, room Budget) plan.Shape
}

// Addressed is a view that has an address.
type Addressed interface{ Start() *plan.Expr }

// MemberFinder is a view that has members of its own.
type MemberFinder interface {
	Member(e *Evaluator, name string) (varloc.Object, bool)
}

// Caster is a view that stands for a value whose type is known only at run time.
type Caster interface {
	// Cast returns that value, which is missing while it has another type.
	Cast(e *Evaluator, to *types.Type) varloc.Object
}

// Printer knows the library types of each language.
type Printer interface {
	// View returns what an object stands for, or nil.
	View(e *Evaluator, o varloc.Object) View
	// Spelling returns the word that people write for an object, such as 1.5s, or nil.
	Spelling(e *Evaluator, o varloc.Object) plan.Shape
	// Nanoseconds returns a structure that is a duration as a signed number, or nil.
	Nanoseconds(e *Evaluator, o varloc.Object) *plan.Expr
	// TypesCalled returns the Go types that have a name, in which packages may be short.
	TypesCalled(e *Evaluator, name string) []*types.Type
}

// View returns what an object of a library type stands for, or nil.
func (e *Evaluator) View(o varloc.Object) View {
	if o.Type.Kind == types.Opaque && e.made[o.Type.Def] != nil {
		return e.made[o.Type.Def]
	}
	return e.printer.View(e, o)
}

// viewed returns an object that is nothing but a view.
func (e *Evaluator) viewed(typeName string, v View) varloc.Object {
	t := types.Scalar(types.Opaque, types.Unsized, false, typeName)
	e.made[t.Def] = v
	return varloc.Object{Type: t}
}

// Sequence is length elements in a row.
type Sequence struct {
	At     varloc.Location
	Length *plan.Expr
	Elem   *types.Type
	// IsText shows the elements, which are bytes or wide characters, as a string.
	IsText bool
	// IsBits says that each element is one bit.
	IsBits bool
	// isSlice says that it is what p[a:b] gives.
	isSlice bool
}

// Start implements [Addressed].
func (s Sequence) Start() *plan.Expr { return s.At.AddressOrMissing() }

// Shape implements [View].
func (s Sequence) Shape(e *Evaluator, room Budget) plan.Shape {
	if s.IsText && !room.numeric() && s.Elem.Size > 1 {
		return e.wideText(s.Start(), s.Length, s.Elem.Size, false)
	} else if s.IsText && !room.numeric() {
		return e.Text(s.Start(), s.Length, false)
	}
	return e.list(s, room)
}

// Owner is a pointer that is shown as its target, whatever that is.
type Owner struct {
	Address *plan.Expr
	Target  varloc.Object
}

// Start implements [Addressed].
func (o Owner) Start() *plan.Expr { return o.Address }

// Shape implements [View].
func (o Owner) Shape(e *Evaluator, room Budget) plan.Shape {
	inner := e.View(o.Target)
	s, isSequence := inner.(Sequence)
	_, isOwner := inner.(Owner)
	_, isDynamic := inner.(Asserter)
	switch {
	case room.numeric() && !isSequence && !o.Target.IsNumber():
		return e.Scalar(varloc.RawWord(o.Address), room.Format)
	case o.Target.IsNumber(), s.IsText, (isOwner || isDynamic) && room.nesting == 0: // These lead to no cycle, so they cost no depth.
		room.Pointers++
	}
	return e.Follow(o.Address, o.Target, room)
}

// Wrapper is a value that only holds another, as an atomic integer does.
type Wrapper struct{ Content varloc.Object }

// Shape implements [View].
func (w Wrapper) Shape(e *Evaluator, room Budget) plan.Shape { return e.Shape(w.Content, room) }

// Tuple is a fixed number of values that have only numbers.
type Tuple []varloc.Object

// Shape implements [View].
func (t Tuple) Shape(e *Evaluator, room Budget) plan.Shape { return e.Tuple(t, room) }

// Member implements [MemberFinder].
func (t Tuple) Member(_ *Evaluator, name string) (varloc.Object, bool) {
	if i, err := strconv.Atoi(name); err == nil && i < len(t) {
		return t[i], true
	}
	return varloc.Object{}, false
}

// Counted is a container of which only the length is read.
type Counted struct{ Address, Length *plan.Expr }

// Start implements [Addressed].
func (c Counted) Start() *plan.Expr { return c.Address }

func (c Counted) count() *plan.Expr { return plan.Select(c.Address, c.Length, plan.Const(0)) }

// Shape implements [View].
func (c Counted) Shape(e *Evaluator, _ Budget) plan.Shape {
	e.Spent++
	length := plan.Struct{Members: []plan.Member{{Name: "len", Shape: Unsigned(c.Length)}}}
	if c.Address.Op == plan.OpConst && c.Address.K != 0 {
		return length
	}
	return NilOr(c.Address, length)
}

// NilOr shows nil if a pointer is null, and otherwise a shape.
func NilOr(pointer *plan.Expr, otherwise plan.Shape) plan.Shape {
	return plan.Switch{X: pointer, Cases: []plan.Case{{When: 0, Shape: plan.Word{Text: "nil"}}}, Default: otherwise}
}

// Choice is one of several alternatives, picked by a tag.
type Choice struct {
	Tag  *plan.Expr
	Arms []Arm
	// Numbered says that an index picks an arm, as in a std::variant.
	Numbered bool
}

// Arm is an alternative. Without content it is shown as its name, and without a
// name as its content.
type Arm struct {
	Name      string
	When      uint64
	IsDefault bool
	Content   *varloc.Object
}

// Shape implements [View].
func (c Choice) Shape(e *Evaluator, room Budget) plan.Shape {
	s := plan.Switch{X: c.Tag, Default: plan.Missing{Reason: plan.InvalidVariant}}
	limit := e.Spent + room.Nodes
	for i, a := range c.Arms {
		var shape plan.Shape = plan.Word{Text: a.Name}
		if a.Content != nil {
			shape = e.Shape(*a.Content, room.Inner(limit-e.Spent, len(c.Arms)-i))
			if a.Name != "" {
				shape = plan.Variant{Name: a.Name, Content: shape}
			}
		}
		if a.IsDefault {
			s.Default = shape
		} else {
			s.Cases = append(s.Cases, plan.Case{When: a.When, Shape: shape})
		}
	}
	return s
}

// open returns an arm's content, which is missing while another is in use.
func (c Choice) open(a Arm) varloc.Object {
	picked := c.Tag.Is(a.When)
	if a.IsDefault {
		picked = plan.Const(1)
		for _, other := range c.Arms {
			if !other.IsDefault {
				picked = c.Tag.Differs(plan.Const(other.When)).And(picked)
			}
		}
	}
	reason := plan.Reason("empty")
	if c.Numbered {
		reason = "holds another alternative"
	} else if a.Name != "" {
		reason = plan.Reason("not " + a.Name)
	}
	content := *a.Content
	content.At = content.At.Only(picked, reason)
	return content
}

// onlyContent returns the content of a choice in which one arm has any.
func (c Choice) onlyContent() (content varloc.Object, ok bool) {
	for _, a := range c.Arms {
		if a.Content != nil && ok {
			return varloc.Object{}, false
		}
		if a.Content != nil {
			content, ok = c.open(a), true
		}
	}
	return content, ok
}
