package unwind

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
)

// evaluate runs an expression on a stack that starts with the values given.
func (f *frame) evaluate(expr []byte, initial ...uint64) (uint64, bool) {
	var room [8]uint64
	stack := append(room[:0], initial...)
	for c := wire.Little(expr); c.Len() > 0; {
		o, err := dwarfop.Read(&c, nil)
		ok := true
		switch op, n := o.Code, len(stack); {
		case err != nil:
			ok = false
		case op == dwarfop.Constu:
			stack = append(stack, o.A)
		case op == dwarfop.Bregx && o.A < addr.MaxRegs && f.has(addr.Reg(o.A)):
			stack = append(stack, f.regs[o.A]+o.B)
		case n >= 1 && op == dwarfop.Deref:
			stack[n-1], ok = f.load(stack[n-1])
		case n >= 1 && op == dwarfop.PlusUconst:
			stack[n-1] += o.A
		case n >= 1 && op == dwarfop.Dup:
			stack = append(stack, stack[n-1])
		case n >= 1 && op == dwarfop.Drop:
			stack = stack[:n-1]
		case n < 2:
			ok = false
		case op == dwarfop.Over:
			stack = append(stack, stack[n-2])
		case op == dwarfop.Swap:
			stack[n-2], stack[n-1] = stack[n-1], stack[n-2]
		default:
			stack[n-2], ok = combine(op, stack[n-2], stack[n-1])
			stack = stack[:n-1]
		}
		if !ok {
			return 0, false
		}
	}
	if len(stack) == 0 {
		return 0, false
	}
	return stack[len(stack)-1], true
}

func combine(op uint8, a, b uint64) (uint64, bool) {
	switch op {
	case dwarfop.And:
		return a & b, true
	case dwarfop.Or:
		return a | b, true
	case dwarfop.Xor:
		return a ^ b, true
	case dwarfop.Plus:
		return a + b, true
	case dwarfop.Minus:
		return a - b, true
	case dwarfop.Mul:
		return a * b, true
	case dwarfop.Shl:
		return a << b, true
	case dwarfop.Shr:
		return a >> b, true
	case dwarfop.Eq, dwarfop.Ge, dwarfop.Gt, dwarfop.Le, dwarfop.Lt, dwarfop.Ne:
		x, y := int64(a), int64(b)
		if [...]bool{x == y, x >= y, x > y, x <= y, x < y, x != y}[op-dwarfop.Eq] {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}
