package flow

import (
	"fmt"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// AddressesTaken returns the addresses that the function computes, or from which it loads a word.
func (f *Func) AddressesTaken() (taken []addr.Linked) {
	for r := range f.code.arch.references(f) {
		taken = append(taken, r.to)
	}
	return taken
}

// reference is an instruction that names an address other than by jumping to it.
type reference struct {
	inst  int
	to    addr.Linked
	loads bool     // the word there
	into  addr.Reg // or isa.NoReg
}

// TransfersTo returns, sorted, the calls and jumps that go to a function, or
// through a word that holds a function's address.
func (c *Code) TransfersTo(target addr.Linked) (found []addr.Linked, err error) {
	var last *Func
	for _, r := range c.ELF.Code() {
		for a := range c.arch.mentions(c.bytes(r), r.Start, target) {
			f := c.FuncAt(a)
			if f == last {
				continue
			} else if last = f; f.Err != nil {
				return nil, fmt.Errorf("the function at %#x is not understood: %w", f.Start, f.Err)
			}
			for i := range f.own {
				if in := &f.Insts[i]; in.Direct && in.Flow != isa.Branch && f.Target(i) == target && !f.Contains(target) {
					found = append(found, f.Addr(i))
				}
			}
			for ref := range c.arch.references(f) {
				if ref.to != target || !ref.loads {
					continue
				} else if ref.into != isa.NoReg {
					found = append(found, f.transfersThrough(ref.inst, ref.into)...)
				} else if f.Insts[ref.inst].Flow != isa.Onward {
					found = append(found, f.Addr(ref.inst))
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// transfersThrough follows a register that an instruction loads, to the calls and jumps that use it.
func (f *Func) transfersThrough(load int, reg addr.Reg) (found []addr.Linked) {
	type fact struct { // The value is in the register before the instruction.
		inst int
		reg  addr.Reg
	}
	set, seen := f.code.Set, map[fact]bool{}
	for pending := []fact{{load + 1, reg}}; len(pending) > 0; {
		x := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; x.inst >= f.own || !grow.Add(&seen, x) {
			continue
		}
		in, holders := &f.Insts[x.inst], []addr.Reg{x.reg}
		if in.Flow == isa.Onward {
			holders = f.holders(x.inst, x.reg)
		} else if !in.Direct && in.Flow != isa.Return && in.Flow != isa.Stop {
			if o := set.JumpOperand(set.DecodeInst(f.Bytes(x.inst), f.Addr(x.inst))); o.Base == x.reg && !o.InMemory {
				found = append(found, f.Addr(x.inst))
			}
		}
		if in.Flow == isa.Call && !f.code.arch.survivesCalls(x.reg) {
			continue
		}
		for _, r := range holders {
			if in.Flow.Continues() {
				pending = append(pending, fact{x.inst + 1, r})
			}
			if j, exact := f.Find(f.Target(x.inst)); exact && in.Flow.IsDirect() {
				pending = append(pending, fact{j, r})
			}
		}
	}
	return found
}

// holders returns the registers that hold, after an instruction, what reg held before it.
func (f *Func) holders(i int, reg addr.Reg) (regs []addr.Reg) {
	e := f.effect(i)
	copies := e.Known && e.CopyBits == 64 && e.Delta == 0
	if copies && e.From == reg {
		regs = append(regs, e.To)
	}
	overwrites := e.CopyBits > 0 && e.To == reg || slices.Contains(e.Clobbers, reg)
	if !e.Known {
		overwrites = f.code.arch.mayWrite(f.Bytes(i), reg)
	}
	if !overwrites {
		regs = append(regs, reg)
	}
	return regs
}
