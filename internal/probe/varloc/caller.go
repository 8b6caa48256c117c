package varloc

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// addressBits leaves out the signature that arm64 puts in a return address.
const addressBits = 48

// ReturnsTo returns the return address of the out-of-line function at the point.
func (f *Frame) ReturnsTo() *plan.Expr {
	rule := cfi.Rule{Kind: cfi.AtOffset, Offset: -WordSize}
	if f.Machine.Arch == addr.ARM64 {
		rule = cfi.Rule{Kind: cfi.Same}
	}
	if !f.atFirstInstruction() {
		row := f.rules()
		if row == nil || row.RA >= addr.MaxRegs {
			return plan.Unavailable("no call frame information")
		}
		if row.Regs[row.RA].Kind != cfi.Unspecified {
			rule = row.Regs[row.RA]
		}
	}
	switch {
	case rule.Kind == cfi.AtOffset && f.Machine.Arch == addr.ARM64:
		return f.Load(f.frameAddress().Plus(rule.Offset), WordSize).Extend(addressBits, false)
	case rule.Kind == cfi.AtOffset:
		return f.Load(f.frameAddress().Plus(rule.Offset), WordSize)
	case rule.Kind == cfi.Same && f.Machine.Arch == addr.ARM64:
		return f.Reg(addr.ARM64LR).Extend(addressBits, false)
	}
	return plan.Unavailable(plan.Uncertain)
}

// EntrySP returns the stack pointer as it was at the function's entry.
func (f *Frame) EntrySP() *plan.Expr { return f.frameAddress().Plus(-f.Machine.ReturnAddress) }
