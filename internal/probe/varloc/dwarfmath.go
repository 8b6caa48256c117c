package varloc

import (
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// operand is a value on the stack of a DWARF expression. An integer is always
// extended to a word, as its type asks.
type operand struct {
	x    *plan.Expr
	Type *types.Type // nil for the generic type, a word of no particular sign
}

func (v operand) isFloat() bool { return v.Type != nil && v.Type.Kind == types.Float }

func (v operand) unsigned() bool { return v.Type != nil && !v.Type.Signed }

func (m *interpreter) push(x *plan.Expr) { m.stack = append(m.stack, operand{x: x}) }

func (m *interpreter) pushAs(x *plan.Expr, typ *types.Type) {
	switch {
	case typ == nil:
	case typ.Size <= 0 || typ.Size > WordSize:
		x = unless(x, plan.NotComputable)
	default:
		x = x.Extend(8*int(typ.Size), typ.Signed)
	}
	m.stack = append(m.stack, operand{x, typ})
}

// unless returns x if that is unavailable already, and otherwise a new reason.
func unless(x *plan.Expr, reason plan.Reason) *plan.Expr {
	if x.Op == plan.OpUnavailable {
		return x
	}
	return plan.Unavailable(reason)
}

func (m *interpreter) pop() operand {
	top := m.peek(0)
	m.stack = m.stack[:max(0, len(m.stack)-1)]
	return top
}

func (m *interpreter) peek(depth uint64) operand {
	if depth >= uint64(len(m.stack)) {
		m.end(Missing(plan.DamagedDebugInfo))
		return operand{x: plan.Unavailable(plan.DamagedDebugInfo)}
	}
	return m.stack[len(m.stack)-1-int(depth)]
}

func (m *interpreter) typed(o dwarfop.Op) {
	switch o.Code {
	case dwarfop.ConstType:
		m.pushAs(m.frame.Number(Constant(o.Block), min(WordBits, 8*int64(len(o.Block))), false), m.baseType(o.B))
	case dwarfop.RegvalType:
		m.pushAs(m.register(o.A), m.baseType(o.B))
	case dwarfop.DerefType:
		m.pushAs(m.load(m.pop().x, o.A), m.baseType(o.B))
	default:
		from, to := m.pop(), operand{Type: m.baseType(o.A)}
		if o.Code == dwarfop.Convert && (from.isFloat() || to.isFloat()) {
			from.x = unless(from.x, plan.NotComputable)
		}
		// clang names a type of one bit, and gives it the size of a byte.
		if to.Type != nil && to.Type.Name == "DW_ATE_unsigned_1" {
			from.x = from.x.Extend(1, false)
		} else if to.Type != nil && to.Type.Name == "DW_ATE_signed_1" {
			from.x = from.x.Extend(1, true)
		}
		m.pushAs(from.x, to.Type)
	}
}

// compute runs an operation on the stack alone.
func (m *interpreter) compute(o dwarfop.Op) {
	switch o.Code {
	case dwarfop.Dup:
		m.stack = append(m.stack, m.peek(0))
	case dwarfop.Over:
		m.stack = append(m.stack, m.peek(1))
	case dwarfop.Pick:
		m.stack = append(m.stack, m.peek(o.A))
	case dwarfop.Drop:
		m.pop()
	case dwarfop.Swap:
		a, b := m.pop(), m.pop()
		m.stack = append(m.stack, a, b)
	case dwarfop.Rot:
		a, b, c := m.pop(), m.pop(), m.pop()
		m.stack = append(m.stack, a, c, b)
	case dwarfop.Abs, dwarfop.Neg, dwarfop.Not, dwarfop.PlusUconst:
		v := m.pop()
		m.pushAs(unary(o, v), v.Type)
	default:
		b, a := m.pop(), m.pop()
		x := binaryOp(o.Code, a, b)
		if a.isFloat() || b.isFloat() {
			x = unless(x, plan.NotComputable)
		}
		if (o.Code == dwarfop.Shr || o.Code == dwarfop.Shra) && a.Type == nil && m.unit.ByGCC() {
			x = unlessNarrow(x, a.x, b.x, o.Code == dwarfop.Shra)
		}
		if dwarfop.Eq <= o.Code && o.Code <= dwarfop.Ne {
			a.Type = nil
		}
		m.pushAs(x, a.Type)
	}
}

// unlessNarrow guards the result of shifting x to the right. gcc describes a shift
// of 32 bits as one of a whole word, which brings down a carry, or zeros in place
// of the sign. The width that was meant is unknown, so the result is kept only if
// both give the same, or x is far too large to have come from 32 bits.
func unlessNarrow(result, x, count *plan.Expr, signed bool) *plan.Expr {
	const narrow, reach = 32, 1 << 34
	if x.Op == plan.OpShl || result.Op == plan.OpUnavailable || count.Op == plan.OpConst && count.K >= narrow {
		return result
	}
	small := x.Plus(reach).Below(plan.Const(2 * reach))
	doubtful := small.And(x.Differs(x.Extend(narrow, signed)))
	return plan.Select(doubtful, plan.Unavailable(narrowShift), result)
}

func unary(o dwarfop.Op, v operand) *plan.Expr {
	negated := plan.Const(0).Sub(v.x)
	switch {
	case v.isFloat():
		return unless(v.x, plan.NotComputable)
	case o.Code == dwarfop.Neg:
		return negated
	case o.Code == dwarfop.Not:
		return plan.Binary(plan.OpXor, v.x, plan.Const(^uint64(0)))
	case o.Code == dwarfop.PlusUconst:
		return v.x.Plus(int64(o.A))
	case v.unsigned():
		return v.x
	}
	return plan.Select(v.x.IsNegative(), negated, v.x)
}

var plainOps = [...]plan.Op{
	dwarfop.And: plan.OpAnd, dwarfop.Minus: plan.OpSub, dwarfop.Mul: plan.OpMul, dwarfop.Or: plan.OpOr,
	dwarfop.Plus: plan.OpAdd, dwarfop.Xor: plan.OpXor, dwarfop.Eq: plan.OpEq, dwarfop.Ne: plan.OpNe,
}

// binaryOp follows DWARF 5, section 2.5.1.4: the generic type divides and
// compares with a sign, but takes its remainder without.
func binaryOp(code byte, a, b operand) *plan.Expr {
	divide, less, atMost := plan.OpDivS, plan.OpLtS, plan.OpLeS
	if a.unsigned() {
		divide, less, atMost = plan.OpDivU, plan.OpLtU, plan.OpLeU
	}
	switch code {
	case dwarfop.Div:
		return plan.Binary(divide, a.x, b.x)
	case dwarfop.Mod:
		if a.Type != nil && a.Type.Signed {
			return a.x.Sub(plan.Binary(plan.OpMul, plan.Binary(divide, a.x, b.x), b.x))
		}
		return plan.Binary(plan.OpModU, a.x, b.x)
	case dwarfop.Shl, dwarfop.Shr, dwarfop.Shra:
		return shift(code, a, b.x)
	case dwarfop.Lt:
		return plan.Binary(less, a.x, b.x)
	case dwarfop.Gt:
		return plan.Binary(less, b.x, a.x)
	case dwarfop.Le:
		return plan.Binary(atMost, a.x, b.x)
	case dwarfop.Ge:
		return plan.Binary(atMost, b.x, a.x)
	}
	if int(code) >= len(plainOps) || plainOps[code] == plan.OpConst {
		return plan.Unavailable(plan.DamagedDebugInfo)
	}
	return plan.Binary(plainOps[code], a.x, b.x)
}

// shift allows for counts of 64 and more, which a plan takes modulo 64.
func shift(code byte, a operand, count *plan.Expr) *plan.Expr {
	x := a.x
	if a.Type != nil && a.Type.Size > 0 {
		x = x.Extend(8*int(a.Type.Size), code == dwarfop.Shra)
	}
	op, overflow := plan.OpShl, plan.Const(0)
	switch code {
	case dwarfop.Shr:
		op = plan.OpShrU
	case dwarfop.Shra:
		op, overflow = plan.OpShrS, plan.Binary(plan.OpShrS, x, plan.Const(WordBits-1))
	}
	if x.Op == plan.OpUnavailable {
		return x
	}
	return plan.Select(count.Below(plan.Const(WordBits)), plan.Binary(op, x, count), overflow)
}
