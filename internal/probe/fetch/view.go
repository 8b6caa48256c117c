package fetch

import (
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// view is what a value of a library type stands for, as a string does for its
// text. Members, indexes, len() and conditions work through it.
type view interface {
	shape(e *evaluator, room allowance) plan.Shape
}

// addressed is a view that has an address.
type addressed interface{ start() *plan.Expr }

func (e *evaluator) view(o object) view { return e.frame.lang.view(e, o) }

// sequence is length elements in a row.
type sequence struct {
	at     place
	length *plan.Expr
	elem   *types.Type
	// isText shows the elements, which are bytes, as a string.
	isText bool
	// isBits says that each element is one bit.
	isBits bool
}

var byteType = types.Scalar(types.Int, 1, false, "unsigned char")

func newText(address, length *plan.Expr) sequence {
	return sequence{at: inMemory(address), length: length, elem: byteType, isText: true}
}

func (s sequence) start() *plan.Expr { return s.at.addressOrMissing() }

func (s sequence) shape(e *evaluator, room allowance) plan.Shape {
	if s.isText && !room.numeric() {
		return e.text(s.start(), s.length, false)
	}
	return e.list(s, room)
}

// owner is a pointer that is shown as its target, whatever that is.
type owner struct {
	address *plan.Expr
	target  object
}

func (o owner) start() *plan.Expr { return o.address }

func (o owner) shape(e *evaluator, room allowance) plan.Shape {
	inner := e.view(o.target)
	s, isSequence := inner.(sequence)
	_, isOwner := inner.(owner)
	switch {
	case room.numeric() && !isSequence && !o.target.isNumber():
		return e.scalar(rawWord(o.address), room.format)
	case o.target.isNumber(), s.isText, isOwner && room.nesting == 0: // These lead to no cycle, so they cost no depth.
		room.pointers++
	}
	return e.follow(o.address, o.target, room)
}

// wrapper is a value that only holds another, as an atomic integer does.
type wrapper struct{ content object }

func (w wrapper) shape(e *evaluator, room allowance) plan.Shape { return e.shape(w.content, room) }

// counted is a container of which only the length is read.
type counted struct{ address, length *plan.Expr }

// countedBy returns a container that cannot be nil, and holds its length in a
// member that has one of the names.
func (e *evaluator) countedBy(o object, names ...string) view {
	length, ok := e.nested(o, anyType, names...)
	if ok && length.typ.IsRecord() { // libc++ pairs it with an allocator.
		length, ok = e.nested(length, ofKind(types.Int), "__value_")
	}
	if !ok || length.typ.Kind != types.Int {
		return nil
	}
	return counted{plan.Const(1), e.bitsOf(length)}
}

func (c counted) start() *plan.Expr { return c.address }

func (c counted) shape(e *evaluator, _ allowance) plan.Shape {
	e.spent++
	length := plan.Struct{Members: []plan.Member{{Name: "len", Shape: unsigned(c.length)}}}
	if c.address.Op == plan.OpConst && c.address.K != 0 {
		return length
	}
	return nilOr(c.address, length)
}

func nilOr(pointer *plan.Expr, otherwise plan.Shape) plan.Shape {
	return plan.Switch{X: pointer, Cases: []plan.Case{{When: 0, Shape: plan.Word{Text: "nil"}}}, Default: otherwise}
}

// choice is one of several alternatives, picked by a tag.
type choice struct {
	tag  *plan.Expr
	arms []arm
}

// arm is an alternative. Without content it is shown as its name, and without a
// name as its content.
type arm struct {
	name      string
	when      uint64
	isDefault bool
	content   *object
}

func (c choice) shape(e *evaluator, room allowance) plan.Shape {
	s := plan.Switch{X: c.tag, Default: plan.Missing{Reason: plan.InvalidVariant}}
	limit := e.spent + room.nodes
	for i, a := range c.arms {
		var shape plan.Shape = plan.Word{Text: a.name}
		if a.content != nil {
			shape = e.shape(*a.content, room.inner(limit-e.spent, len(c.arms)-i))
			if a.name != "" {
				shape = plan.Variant{Name: a.name, Content: shape}
			}
		}
		if a.isDefault {
			s.Default = shape
		} else {
			s.Cases = append(s.Cases, plan.Case{When: a.when, Shape: shape})
		}
	}
	return s
}

// open returns an arm's content, which is missing while another is in use.
func (c choice) open(a arm) object {
	picked := plan.Binary(plan.OpEq, c.tag, plan.Const(a.when))
	if a.isDefault {
		picked = plan.Const(1)
		for _, other := range c.arms {
			if !other.isDefault {
				picked = plan.Binary(plan.OpAnd, plan.Binary(plan.OpNe, c.tag, plan.Const(other.when)), picked)
			}
		}
	}
	reason := plan.Reason("empty")
	if a.name != "" {
		reason = plan.Reason("not " + a.name)
	}
	content := *a.content
	content.at = content.at.only(picked, reason)
	return content
}

// onlyContent returns the content of a choice in which one arm has any.
func (c choice) onlyContent() (content object, ok bool) {
	for _, a := range c.arms {
		if a.content != nil && ok {
			return object{}, false
		}
		if a.content != nil {
			content, ok = c.open(a), true
		}
	}
	return content, ok
}
