package lower

import (
	"fmt"
	"math"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// site is what the compiler knows while it works on one site.
type site struct {
	linked addr.Linked
	// exitOf is set at an exit, and collects what its entry has to provide.
	exitOf *entryNeeds
	line   operand // what OpLine gives
	free   Cell    // the first unused cell
	body   int     // the most bytes that the reads so far take
	once   int     // the same, if no read were repeated for the elements of an Each

	// What has been done on every path to the current step, and the order in
	// which it was learnt, so that it can be forgotten when a branch ends.
	computed map[*plan.Expr]operand
	covered  map[*plan.Expr]bool
	copied   map[*plan.Memory]bool
	trail    []fact

	pieces map[*plan.Memory]Cell
	// again lists the pieces that more than one branch reads.
	again []Cell
	// scan is set inside one.
	scan *scan
}

// fact is a key of one of a site's maps.
type fact struct {
	computed, covered *plan.Expr
	copied            *plan.Memory
}

func newSite() site {
	return site{
		computed: map[*plan.Expr]operand{}, covered: map[*plan.Expr]bool{},
		copied: map[*plan.Memory]bool{}, pieces: map[*plan.Memory]Cell{},
	}
}

// forget drops all but the first n facts.
func (s *site) forget(n int) {
	for _, f := range s.trail[n:] {
		switch {
		case f.computed != nil:
			delete(s.computed, f.computed)
		case f.covered != nil:
			delete(s.covered, f.covered)
		default:
			delete(s.copied, f.copied)
		}
	}
	s.trail = s.trail[:n]
}

// branch compiles steps that a hit may go around.
func (c *compiler) branch(body func()) {
	facts := len(c.site.trail)
	body()
	c.site.forget(facts)
}

func (c *compiler) newCell() Cell {
	c.site.free++
	c.code.Cells = max(c.code.Cells, int(c.site.free))
	return c.site.free - 1
}

// result emits a step that gives its value to a new cell.
func (c *compiler) result(s step) operand {
	s.dst = c.newCell()
	c.emit(s)
	return s.dst.operand()
}

func (c *compiler) binary(kind StepKind, a, b operand) operand {
	return c.result(step{kind: kind, a: a, b: b})
}

// move gives a cell the value of x.
func (c *compiler) move(dst Cell, x operand) {
	c.emit(step{kind: BinaryStep(plan.OpAdd), dst: dst, a: x, b: constant(0)})
}

// inCell returns a cell that holds x.
func (c *compiler) inCell(x operand) Cell {
	if x.k == 0 {
		return x.cell
	}
	dst := c.newCell()
	c.move(dst, x)
	return dst
}

func (c *compiler) unavailable() operand { return c.result(step{kind: StepSet, n: 1}) }

// unless goes to a label unless x is available and equals k.
func (c *compiler) unless(x operand, k uint64, to label) {
	c.emit(step{kind: StepIf, a: x, b: constant(k), other: to})
}

// when goes to a label if x is available and equals k.
func (c *compiler) when(x operand, k uint64, to label) {
	c.unlessFails(step{kind: StepIf, a: x, b: constant(k)}, to)
}

// unlessFails emits a step, and goes to a label if it succeeds.
func (c *compiler) unlessFails(s step, to label) {
	s.other = c.label()
	c.emit(s)
	c.jump(to)
	c.bind(s.other)
}

// record makes records carry a register.
func (c *compiler) record(r addr.Reg) bool {
	if _, _, vector := r.Vector(); !vector && !c.arch.IsGeneral(r) {
		c.err = fmt.Errorf("a probe cannot read register %s", c.arch.RegName(r))
		return false
	}
	if _, ok := c.registers[r]; !ok {
		c.registers[r] = false
	}
	return true
}

func (c *compiler) register(r addr.Reg) operand {
	if !c.record(r) {
		return constant(0)
	}
	c.registers[r] = true
	return (CellRegs + Cell(RegSlot(r))).operand()
}

// value computes x during the hit. That covers it too. A nil x is zero.
func (c *compiler) value(x *plan.Expr) operand {
	switch {
	case x == nil:
		return constant(0)
	case x.Op == plan.OpConst:
		return constant(x.K)
	case x.Op == plan.OpReg:
		return c.register(addr.Reg(x.K))
	}
	v, ok := c.site.computed[x]
	if !ok {
		v = c.compute(x)
		c.define(x, v)
	}
	return v
}

func (c *compiler) define(x *plan.Expr, v operand) {
	c.site.computed[x] = v
	c.site.trail = append(c.site.trail, fact{computed: x})
}

func (c *compiler) compute(x *plan.Expr) operand {
	switch x.Op {
	case plan.OpUnavailable:
		return c.unavailable()
	case plan.OpBias:
		return c.bias(x)
	case plan.OpTID:
		return CellTID.operand()
	case plan.OpPID:
		return c.binary(BinaryStep(plan.OpShrU), c.result(step{kind: StepHeader, n: RecordTID}), constant(8*(RecordPID-RecordTID)))
	case plan.OpComm:
		return c.result(step{kind: StepHeader, n: RecordComm + 8*uint32(x.K)})
	case plan.OpScan:
		return c.first(x.Scan)
	case plan.OpVar:
		return (c.site.scan.vars + Cell(x.K)).operand()
	case plan.OpTest:
		return c.outcome(x.Cond)
	case plan.OpThreadPointer:
		c.threadPointer = true
		base := CellThreadPointer.operand()
		return c.result(step{kind: StepSelect, a: base, b: base, c: c.unavailable().cell.address()})
	case plan.OpLine:
		return c.site.line
	case plan.OpDuration:
		if c.site.exitOf == nil {
			return c.unavailable()
		}
		return c.binary(BinaryStep(plan.OpSub), CellTime.operand(), CellBegan.operand())
	case plan.OpAtEntry:
		return c.restore(savedValue{expr: x.A})
	case plan.OpLoad:
		mask := constant(math.MaxUint64 >> (64 - 8*x.Size))
		return c.result(step{kind: StepLoad, a: c.memory(x.Memory).operand(), b: mask, n: uint32(x.K), c: uint32(x.K) + uint32(x.Size)})
	case plan.OpSelect:
		return c.result(step{kind: StepSelect, a: c.value(x.A), b: c.value(x.B), c: c.inCell(c.value(x.C)).address()})
	}
	a, b := c.value(x.A), c.value(x.B)
	if x.Op == plan.OpAdd && b.cell == CellZero {
		return operand{a.cell, a.k + b.k}
	}
	return c.binary(BinaryStep(x.Op), a, b)
}

func (c *compiler) bias(x *plan.Expr) operand {
	if e := c.site.exitOf; e != nil && e.fast { // The thread is in the caller by now.
		return c.restore(savedValue{expr: x})
	}
	pc := c.register(c.arch.PC())
	return operand{pc.cell, -uint64(c.site.linked)}
}

// cover makes the record hold what is needed to compute x from it.
func (c *compiler) cover(x *plan.Expr) {
	switch x.Op {
	case plan.OpConst, plan.OpUnavailable, plan.OpBias, plan.OpTID, plan.OpDuration, plan.OpLine, plan.OpPID, plan.OpComm, plan.OpItem:
	case plan.OpScan, plan.OpTest:
		c.value(x)
	case plan.OpReg:
		c.record(addr.Reg(x.K))
	case plan.OpThreadPointer:
		c.threadPointer = true
	case plan.OpLoad:
		c.memory(x.Memory)
	case plan.OpAtEntry:
		if e := c.site.exitOf; e != nil {
			e.covered = append(e.covered, x.A)
		}
	default:
		c.coverOperands(x)
	}
}

func (c *compiler) coverOperands(x *plan.Expr) {
	if x.C == nil && x.B.Op == plan.OpConst { // the usual case, and not worth remembering
		c.cover(x.A)
		return
	}
	if !grow.Add(&c.site.covered, x) {
		return
	}
	c.site.trail = append(c.site.trail, fact{covered: x})
	c.cover(x.A)
	c.cover(x.B)
	if x.C != nil {
		c.cover(x.C)
	}
}

// memory copies m into the record, once in a pass, and returns its piece.
func (c *compiler) memory(m *plan.Memory) Cell {
	piece, before := c.site.pieces[m]
	if c.site.copied[m] {
		return piece
	}
	read := step{kind: StepRead, a: c.value(m.Addr), b: constant(uint64(m.Size)), n: uint32(m.Size)}
	if m.Len != nil {
		read.b = c.value(m.Len)
	}
	if before {
		read.flags = ReadOnce
		c.site.again = append(c.site.again, piece)
	} else {
		piece = c.newCell()
		c.site.pieces[m] = piece
		c.reserve(m.Size)
	}
	read.dst = piece
	c.emit(read)
	c.site.copied[m] = true
	c.site.trail = append(c.site.trail, fact{copied: m})
	return piece
}

// readString copies a string as interp reads it. It returns the piece and the length
// that the string has if no NUL ends it.
func (c *compiler) readString(s plan.String, flags uint16) (piece, length operand) {
	read := step{kind: StepRead, flags: flags, a: c.value(s.Addr), b: constant(uint64(s.Max)), n: uint32(s.Max)}
	if s.Terminated {
		read.kind, read.b = StepPages, constant(math.MaxUint64)
		read.flags |= ReadTerminated
		read.n++
	}
	if s.Len != nil {
		read.b = c.value(s.Len)
	}
	c.reserve(int(read.n))
	return c.result(read), read.b
}

// reserve makes room in the record for a piece.
func (c *compiler) reserve(size int) {
	c.site.body += PieceHeader + roundUp(size)
	c.site.once += PieceHeader + roundUp(size)
	c.code.MaxRead = max(c.code.MaxRead, size)
	c.code.MaxBody = max(c.code.MaxBody, c.site.body)
}
