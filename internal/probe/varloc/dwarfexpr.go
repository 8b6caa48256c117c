package varloc

import (
	"debug/dwarf"
	"errors"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

const (
	// maxOps bounds the operations run for one location, with all that it refers to.
	maxOps = 2000
	// maxReferences bounds how deeply locations refer to other locations.
	maxReferences = 8
)

// environment is what an expression's registers and memory mean. It is the
// probed frame, or its caller's at the time of the call.
type environment interface {
	register(r addr.Reg) *plan.Expr
	frameBase() *plan.Expr
	frameAddress() *plan.Expr
	// load reads size bytes, at most a word.
	load(address *plan.Expr, size int64) *plan.Expr
	// passed gives what the caller put in a register or, if param is valid,
	// what it would have passed for that parameter.
	passed(r addr.Reg, param debuginfo.DIE) *plan.Expr
}

// interpreter runs a DWARF expression on symbolic values.
type interpreter struct {
	frame *Frame
	env   environment
	unit  *debuginfo.Unit
	stack []operand
	// result is set by an operation that says where the value is.
	result Location
	ended  bool
}

// evaluate returns the location that a location expression describes. The stack
// starts with the values given.
func (f *Frame) evaluate(env environment, expr []byte, unit *debuginfo.Unit, initial ...*plan.Expr) Location {
	if f.references == 0 {
		f.opsLeft = maxOps
	}
	ops, err := dwarfop.Decode(expr, unit)
	if unknown, ok := errors.AsType[dwarfop.UnknownError](err); ok {
		return Missing(plan.Reason(unknown.Error()))
	} else if err != nil || f.references > maxReferences {
		return Missing(plan.DamagedDebugInfo)
	}
	f.references++
	defer func() { f.references-- }()
	var whole Location
	for start := int64(0); ; {
		m := interpreter{frame: f, env: env, unit: unit}
		for _, x := range initial {
			m.stack = append(m.stack, operand{x: x})
		}
		end := slices.IndexFunc(ops, func(o dwarfop.Op) bool { return o.Code == dwarfop.Piece || o.Code == dwarfop.BitPiece })
		if end < 0 && start == 0 {
			return m.run(ops, 0)
		}
		if end < 0 || ops[end].A > 1<<32 || ops[end].B > 1<<32 {
			return whole
		}
		size, skip := int64(ops[end].A), int64(ops[end].B)
		if ops[end].Code == dwarfop.Piece {
			size *= 8
		}
		whole = whole.put(start, size, m.run(ops[:end], 0).slice(skip, size))
		ops, start = ops[end+1:], start+size
	}
}

// run interprets the operations of one piece, from the ith on.
func (m *interpreter) run(ops dwarfop.Expr, i int) Location {
	for ; i < len(ops) && !m.ended; i++ {
		o := ops[i]
		if m.frame.opsLeft--; m.frame.opsLeft < 0 {
			return Missing(plan.DamagedDebugInfo)
		}
		if o.Code != dwarfop.Bra && o.Code != dwarfop.Skip {
			m.step(o, ops[i+1:])
			continue
		}
		target, _ := slices.BinarySearchFunc(ops, int(o.A), func(o dwarfop.Op, start int) int { return o.Start - start })
		cond := plan.Const(1)
		if o.Code == dwarfop.Bra {
			cond = m.pop().x
		}
		if cond.Op != plan.OpConst {
			taken := *m
			taken.stack = slices.Clone(m.stack)
			return either(cond, taken.run(ops, target), m.run(ops, i+1))
		}
		if cond.K != 0 {
			i = target - 1
		}
	}
	switch {
	case m.ended && i < len(ops) && ops[i].Code == dwarfop.Uninit:
		return Missing(plan.NotSetYet)
	case m.ended || len(m.stack) == 0:
		return m.result
	}
	return InMemory(m.pop().x)
}

// either joins the outcomes of a branch.
func either(cond *plan.Expr, then, otherwise Location) Location {
	switch {
	case then.Address() != nil && otherwise.Address() != nil:
		return InMemory(plan.Select(cond, then.Address(), otherwise.Address()))
	case len(then) == 1 && len(otherwise) == 1 && then[0].Word != nil && otherwise[0].Word != nil:
		return InWord(plan.Select(cond, then[0].Word, otherwise[0].Word))
	}
	return nil
}

func (m *interpreter) end(result Location) { m.result, m.ended = result, true }

// step runs an operation that is not a branch. rest are those after it.
func (m *interpreter) step(o dwarfop.Op, rest dwarfop.Expr) {
	f := m.frame
	switch o.Code {
	case dwarfop.Nop:
	case dwarfop.Constu:
		m.push(plan.Const(o.A))
	case dwarfop.Addr, dwarfop.Addrx, dwarfop.Constx:
		m.push(m.linked(o, len(rest) > 0 && rest[0].Code == dwarfop.FormTLSAddress))
	case dwarfop.FormTLSAddress:
		m.push(f.threadBlock().Add(m.pop().x))
	case dwarfop.Bregx:
		m.push(m.register(o.A).Plus(int64(o.B)))
	case dwarfop.Fbreg:
		m.push(m.env.frameBase().Plus(int64(o.B)))
	case dwarfop.CallFrameCFA:
		m.push(m.env.frameAddress())
	case dwarfop.Deref:
		m.push(m.env.load(m.pop().x, WordSize))
	case dwarfop.DerefSize:
		m.push(m.load(m.pop().x, o.A))
	case dwarfop.Regx:
		m.end(f.inRegister(addr.Reg(min(o.A, noRegister)), m.env.register))
	case dwarfop.StackValue:
		m.end(InWord(m.pop().x))
	case dwarfop.ImplicitValue:
		m.end(Constant(o.Block))
	case dwarfop.Uninit:
		m.end(Missing(plan.NotSetYet))
	case dwarfop.ImplicitPointer:
		target := m.unit.DIEAtSection(o.A)
		pointer := Missing(plan.OptimizedOut)
		pointer[0].Pointee = func() Location { return f.locationOf(target).slice(8*int64(int32(o.B)), Endless) }
		m.end(pointer)
	case dwarfop.EntryValue:
		m.entryValue(o.Block)
	case dwarfop.ParameterRef:
		m.push(m.env.passed(0, m.unit.DIEAt(o.A)))
	case dwarfop.VariableValue:
		m.push(f.valueOf(m.unit.DIEAtSection(o.A)))
	case dwarfop.Call2, dwarfop.Call4, dwarfop.CallRef:
		m.call(o)
	case dwarfop.ConstType, dwarfop.RegvalType, dwarfop.DerefType, dwarfop.Convert, dwarfop.Reinterpret:
		m.typed(o)
	default:
		m.compute(o)
	}
}

// linked gives an address in the file, or an offset in its thread-local block.
func (m *interpreter) linked(o dwarfop.Op, threadLocal bool) *plan.Expr {
	a, ok := addr.Linked(o.A), true
	if o.Code != dwarfop.Addr {
		a, ok = m.unit.Addr(o.A)
	}
	switch {
	case !ok:
		return plan.Unavailable(plan.DamagedDebugInfo)
	case threadLocal || o.Code == dwarfop.Constx:
		return plan.Const(uint64(a))
	case a == 0 || int64(a) < 0: // The linker discarded it.
		return plan.Unavailable(plan.OptimizedOut)
	}
	return m.frame.Address(a)
}

// noRegister is above DWARF's numbers of all the registers that can be read.
const noRegister = 0xff

func (m *interpreter) register(number uint64) *plan.Expr {
	return m.env.register(addr.Reg(min(number, noRegister)))
}

func (m *interpreter) load(address *plan.Expr, size uint64) *plan.Expr {
	if size == 0 || size > WordSize {
		return plan.Unavailable(plan.OptimizedOut)
	}
	return m.env.load(address, int64(size))
}

func (m *interpreter) entryValue(expr []byte) {
	ops := dwarfop.Of(expr, m.unit)
	switch {
	case len(ops) != 1 || ops[0].A >= noRegister:
		m.push(plan.Unavailable(plan.OptimizedOut))
	case ops[0].Code == dwarfop.Regx:
		m.push(m.env.passed(addr.Reg(ops[0].A), debuginfo.DIE{}))
	case ops[0].Code == dwarfop.RegvalType:
		m.pushAs(m.env.passed(addr.Reg(ops[0].A), debuginfo.DIE{}), m.baseType(ops[0].B))
	default:
		m.push(plan.Unavailable(plan.OptimizedOut))
	}
}

// call runs another DIE's location on this stack.
func (m *interpreter) call(o dwarfop.Op) {
	die := m.unit.DIEAt(o.A)
	if o.Code == dwarfop.CallRef {
		die = m.unit.DIEAtSection(o.A)
	}
	location := die.Attr(dwarf.AttrLocation)
	expr, _ := m.frame.locationHere(location)
	ops := dwarfop.Of(expr, location.Unit())
	if len(ops) == 0 || m.frame.references > maxReferences {
		m.end(nil)
		return
	}
	m.frame.references++
	for i := 0; i < len(ops) && !m.ended && m.frame.opsLeft > 0; i++ {
		m.frame.opsLeft--
		m.step(ops[i], ops[i+1:])
	}
	m.frame.references--
}

// baseType returns the type that an operation names, or nil for the generic one.
func (m *interpreter) baseType(offset uint64) *types.Type {
	if offset == 0 {
		return nil
	}
	return m.frame.Types().Of(m.unit.DIEAt(offset))
}
