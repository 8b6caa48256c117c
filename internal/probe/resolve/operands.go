package resolve

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// ResultRegister holds a pointer result: rax or x0.
const ResultRegister addr.Reg = 0

// callPosition locates a call at its entry and at a return instruction; with
// returned set, just after that. On arm64 it takes the low half of the return
// address, which is the same whether or not the address is signed.
func callPosition(arch addr.Arch, returned bool) plan.Position {
	sp := plan.Reg(arch.SP())
	switch {
	case arch == addr.ARM64 && returned:
		return plan.Position{Frame: sp, Caller: plan.Reg(addr.ARM64PC).Extend(32, false)}
	case arch == addr.ARM64:
		return plan.Position{Frame: sp, Caller: plan.Reg(addr.ARM64LR).Extend(32, false)}
	case returned:
		return plan.Position{Frame: sp.Plus(-8), Caller: plan.Reg(addr.RIP)}
	}
	return plan.Position{Frame: sp, Caller: plan.Load(sp, 8)}
}

// destination returns the run-time address that an indirect jump goes to.
func destination(o isa.Operand) *plan.Expr {
	x := plan.Const(0)
	if o.Base != isa.NoReg {
		x = plan.Reg(o.Base)
	}
	if o.ThreadLocal {
		x = (&plan.Expr{Op: plan.OpThreadPointer}).Add(x)
	}
	if o.Index != isa.NoReg {
		x = plan.Binary(plan.OpMul, plan.Reg(o.Index), plan.Const(uint64(o.Scale))).Add(x)
	}
	if o.InMemory {
		return plan.Load(x.Plus(o.Disp), 8)
	}
	return x
}

// taken returns an expression that is not zero if a conditional branch is
// taken. For any other instruction it returns nil.
func taken(arch addr.Arch, in isa.Inst) *plan.Expr {
	if in.Flow != isa.Branch {
		return nil
	} else if arch == addr.ARM64 {
		return arm64Taken(in)
	}
	code, ok := isa.ConditionCode(in)
	if !ok {
		return plan.Unavailable("the jump does not test the flags")
	}
	carry, parity, zero, sign, overflow := flag(0), flag(2), flag(6), flag(7), flag(11)
	less := plan.Binary(plan.OpXor, sign, overflow)
	test := [...]*plan.Expr{
		overflow, carry, zero, carry.Or(zero),
		sign, parity, less, less.Or(zero),
	}[code>>1]
	return plan.Binary(plan.OpXor, test, plan.Const(uint64(code&1))).Extend(1, false)
}

// flag has one of the condition flags in its lowest bit.
func flag(bit uint64) *plan.Expr {
	return plan.Binary(plan.OpShrU, plan.Reg(addr.RFLAGS), plan.Const(bit))
}

func arm64Value(r addr.Reg) *plan.Expr {
	if r == a64.Zero {
		return plan.Const(0)
	}
	return plan.Reg(r)
}

func arm64Taken(in isa.Inst) *plan.Expr {
	w := a64.At(in.Bytes)
	if w.IsConditional() {
		return arm64Condition(w.Bits(0, 4))
	}
	tested := arm64Value(w.Reg(0))
	if w.IsTestJump() {
		tested = plan.Binary(plan.OpShrU, tested, plan.Const(uint64(w.Bits(31, 1)<<5|w.Bits(19, 5)))).Extend(1, false)
	} else {
		tested = tested.Extend(8*int(w.Width()), false)
	}
	return plan.Binary([...]plan.Op{plan.OpEq, plan.OpNe}[w.Bits(24, 1)], tested, plan.Const(0))
}

func arm64Condition(code uint32) *plan.Expr {
	if code >= 14 {
		return plan.Const(1)
	}
	not := func(x *plan.Expr) *plan.Expr { return plan.Binary(plan.OpXor, x, plan.Const(1)) }
	negative, zero, carry, overflow := flag(31), flag(30), flag(29), flag(28)
	atLeast := not(plan.Binary(plan.OpXor, negative, overflow))
	test := [...]*plan.Expr{
		zero, carry, negative, overflow,
		carry.And(not(zero)), atLeast, atLeast.And(not(zero)),
	}[code>>1]
	return plan.Binary(plan.OpXor, test, plan.Const(uint64(code&1))).Extend(1, false)
}
