package resolve

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// RegState tracks what becomes of registers and memory along a straight run of
// instructions, so that values planned for its start can be read further on.
type RegState struct {
	set isa.Set
	// holds says, for each register now, what it holds of a register at the start.
	holds [addr.MaxRegs]holding
	flags bool // the flags have changed
	// atEntry says that the run starts at a function's entry, where nothing
	// below the stack pointer is in use.
	atEntry        bool
	globals, stack bool // memory there may have changed
	travelled      int64
	// MayFault says that an instruction passed could have crashed the program,
	// which a probe further on would not see.
	MayFault bool
}

// holding is the low bits of origin + delta. With no bits it is unknown.
type holding struct {
	origin addr.Reg
	delta  int64
	bits   int
}

// NewRegState starts a run, at a function's entry or elsewhere.
func NewRegState(s isa.Set, atEntry bool) *RegState {
	d := &RegState{set: s, atEntry: atEntry}
	for r := range s.Arch.PC() {
		d.holds[r] = holding{origin: r, bits: 64}
	}
	return d
}

// Pass moves the end of the run past an instruction.
func (d *RegState) Pass(in isa.Inst) {
	d.travelled += int64(len(in.Bytes))
	e := d.set.Effect(in)
	if !e.Known {
		d.holds, d.flags, d.globals, d.stack, d.MayFault = [addr.MaxRegs]holding{}, true, true, true, true
		return
	}
	base := d.holds[e.StoreBase]
	ownFrame := e.Store == isa.StoreRelative && d.atEntry && base.bits == 64 && base.origin == d.set.Arch.SP() && base.delta+e.StoreEnd <= 0
	d.MayFault = d.MayFault || e.MayFault && !ownFrame
	d.globals = d.globals || e.Store != isa.StoreNone && !ownFrame
	d.stack = d.stack || e.Store != isa.StoreNone && e.Store != isa.StoreGlobal && !ownFrame
	source := d.holds[e.From]
	for _, r := range e.Clobbers {
		if r < addr.MaxRegs {
			d.holds[r] = holding{}
		} else {
			d.flags = true
		}
	}
	if e.CopyBits > 0 {
		d.holds[e.To] = holding{source.origin, source.delta + e.Delta, min(source.bits, e.CopyBits)}
	}
}

// SameStackPointer reports whether the stack pointer is as at the start.
func (d *RegState) SameStackPointer() bool {
	sp := d.set.Arch.SP()
	return d.holds[sp] == holding{origin: sp, bits: 64}
}

const reasonChanged = "changed by an instruction that cannot be probed"

// Rewriter turns expressions for the start of the run into ones for its end.
// What is no longer there becomes unavailable, and sets *lost.
func (d *RegState) Rewriter(lost *bool) *plan.Rewriter {
	gone := func() *plan.Expr {
		*lost = true
		return plan.Unavailable(reasonChanged)
	}
	return &plan.Rewriter{
		Replace: func(x *plan.Expr) *plan.Expr {
			if usesLowHalf(x) {
				if now := d.find(addr.Reg(x.A.K), 32); now != nil {
					return plan.Binary(x.Op, now, x.B)
				}
			}
			if x.Op != plan.OpReg {
				return nil
			}
			if now := d.find(addr.Reg(x.K), 64); now != nil {
				return now
			}
			return gone()
		},
		Address: func(before, after *plan.Expr) *plan.Expr {
			if d.stack || d.globals && !before.FromReg(d.set.Arch.SP()) {
				return gone()
			}
			return after
		},
	}
}

// Position rewrites a call's position. No store changes the return address.
func (d *RegState) Position(p plan.Position, lost *bool) plan.Position {
	r := d.Rewriter(lost)
	r.Address = nil
	return r.Position(p)
}

// usesLowHalf reports whether x needs only the low 32 bits of a register.
func usesLowHalf(x *plan.Expr) bool {
	return x.B != nil && x.A.Op == plan.OpReg && x.B.Op == plan.OpConst &&
		(x.Op == plan.OpAnd && x.B.K>>32 == 0 || x.Op == plan.OpShl && x.B.K%64 >= 32)
}

// find returns where the low bits of a register's first value are now, or nil.
func (d *RegState) find(r addr.Reg, bits int) *plan.Expr {
	switch {
	case r == d.set.Arch.PC():
		return plan.Reg(r).Plus(-d.travelled)
	case r >= addr.MaxRegs && !d.flags:
		return plan.Reg(r)
	case r >= addr.MaxRegs:
		return nil
	}
	if h := d.holds[r]; h.origin == r && h.bits >= bits {
		return plan.Reg(r).Plus(-h.delta)
	}
	for now, h := range d.holds {
		if h.origin == r && h.bits >= bits {
			return plan.Reg(addr.Reg(now)).Plus(-h.delta)
		}
	}
	return nil
}
