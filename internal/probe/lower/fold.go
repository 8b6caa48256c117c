package lower

import (
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// hash computes the key of a row. Values that print differently get different keys.
type hash struct {
	*compiler
	operand // the hash so far
}

// own moves the hash into a cell of its own, where branches can change it. That also
// mixes its bits, which one that starts from a number needs before anything is added.
func (h *hash) own() { h.fold(constant(0)) }

// fold adds a number. The first use of a hash leaves what it was made from as it is.
func (h *hash) fold(x operand) { h.foldOr(step{b: x}, nil) }

// foldOr is a StepFold that goes through more steps if its number is unavailable.
func (h *hash) foldOr(s step, unavailable func()) {
	end := h.label()
	s.kind, s.a, s.dst, s.other = StepFold, h.operand, h.cell, end
	if h.cell == CellZero || h.k != 0 {
		s.dst = h.newCell()
	}
	if h.operand = s.dst.operand(); unavailable != nil {
		s.other = h.label()
	}
	if h.emit(s); unavailable != nil {
		h.jump(end)
		h.bind(s.other)
		h.branch(unavailable)
	}
	h.bind(end)
}

// fork returns a hash that goes on from this one, and leaves it as it is.
func (h *hash) fork(seed uint64) *hash { return &hash{h.compiler, operand{h.cell, h.k + seed | 1}} }

func (h *hash) expr(x *plan.Expr) { h.foldOr(step{b: h.value(x)}, func() { h.reasons(x) }) }

// reasons adds what decides why expressions are unavailable.
func (h *hash) reasons(exprs ...*plan.Expr) {
	visit(exprs, func(x *plan.Expr) {
		switch x.Op {
		case plan.OpLoad:
			h.isNull(x.Memory.Addr)
		case plan.OpSelect:
			h.fold(h.result(step{kind: StepTruth, a: h.value(x.A)}))
		case plan.OpDivU, plan.OpDivS, plan.OpModU:
			h.fold(h.result(step{kind: StepTruth, a: h.value(x.B)}))
		default:
		}
	})
}

func (h *hash) isNull(address *plan.Expr) {
	h.fold(h.binary(BinaryStep(plan.OpLtU), h.value(address), constant(interp.NullPage)))
}

// unlessAvailable adds that a number is unavailable, and nothing if it is not.
func (h *hash) unlessAvailable(x operand, mark uint64, why ...*plan.Expr) {
	end := h.label()
	h.unlessFails(step{kind: StepIf, a: x, b: x}, end)
	h.branch(func() {
		h.fold(constant(FoldUnavailable + mark))
		h.reasons(why...)
	})
	h.bind(end)
}

// shape adds a value, and covers it. The hash must have its own cell unless that is a Number.
func (h *hash) shape(s plan.Shape) {
	switch s := s.(type) {
	case plan.String:
		h.text(s)
	case plan.List:
		end := h.label()
		length := h.binary(StepMin, h.value(s.Len), constant(uint64(len(s.Elems)+1)))
		h.foldOr(step{b: length}, func() { h.reasons(s.Len) })
		h.branch(func() {
			for i, elem := range s.Elems {
				h.unless(h.binary(BinaryStep(plan.OpLtU), constant(uint64(i)), length), 1, end)
				h.shape(elem)
			}
		})
		h.bind(end)
	case plan.Switch:
		h.choice(s)
	default:
		exprs, inner := plan.Parts(s)
		for _, x := range exprs {
			h.expr(x)
		}
		for _, part := range inner {
			h.shape(part)
		}
	}
}

func (h *hash) text(s plan.String) {
	missing, end := h.label(), h.label()
	piece, length := h.readString(s, 0)
	h.emit(step{kind: StepFoldText, dst: h.cell, a: piece, other: missing})
	if s.Len != nil { // whether it is cut
		h.fold(h.binary(BinaryStep(plan.OpLtU), CellGot.operand(), length))
	}
	h.jump(end)
	h.bind(missing)
	h.branch(func() {
		h.fold(constant(FoldUnavailable))
		h.isNull(s.Addr)
		h.reasons(s.Addr, s.Len)
	})
	h.bind(end)
}

// choice adds the number of the arm rather than X, which may be a pointer.
func (h *hash) choice(s plan.Switch) {
	x, end, missing := h.value(s.X), h.label(), h.label()
	arm := func(number int, s plan.Shape) {
		h.branch(func() {
			h.fold(constant(uint64(number)))
			h.shape(s)
		})
		h.jump(end)
	}
	for i, c := range s.Cases {
		next := h.label()
		h.unless(x, c.When, next)
		arm(i, c.Shape)
		h.bind(next)
	}
	h.emit(step{kind: StepIf, a: x, b: x, other: missing})
	arm(len(s.Cases), s.Default)
	h.bind(missing)
	h.branch(func() { h.expr(s.X) })
	h.bind(end)
}
