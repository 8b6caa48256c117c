package fetch

import (
	"debug/dwarf"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// followAddress corrects the place of a large parameter that arrives as the
// address of a copy. gcc names one register for the whole function, and uses
// that register for other things before and after.
func (f *frame) followAddress(v *variable, described place) place {
	address := described.address()
	if f.machine.Holder == nil || !f.unit.gcc || address == nil || !f.optimized() {
		return described
	}
	base, _ := split(address)
	_, everywhere := f.locationHere(v.die.Attr(dwarf.AttrLocation))
	if !everywhere || base.Op != plan.OpReg || addr.Reg(base.K) == f.machine.Arch.SP() || addr.Reg(base.K) == f.machine.Arch.FP() {
		return described
	}
	if f.inlined() || !f.keepsConvention() {
		return missing(plan.Uncertain)
	}
	slot := f.signatureOfC().Params[v.index]
	if !slot.Known || !slot.Indirect || slot.Parts[0].Memory {
		return missing(plan.Uncertain)
	}
	if holder, ok := f.machine.Holder(f.code(), slot.Parts[0].Reg, int(f.PC-f.start)); ok {
		return inMemory(f.reg(holder))
	}
	return missing(plan.OptimizedOut)
}
