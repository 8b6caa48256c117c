package abi

import (
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

// holders is a set of integer registers. All ones stands for code not yet reached.
type holders uint64

const unreached = ^holders(0)

// arm64Holder propagates, over every path through a function, the set of
// registers that are a copy of an argument.
func arm64Holder(code []byte, arg addr.Reg, at int) (addr.Reg, bool) {
	before := make([]holders, len(code)/a64.Size)
	for i := range before {
		before[i] = unreached
	}
	var work []int
	reach := func(i int, h holders) {
		if 0 <= i && i < len(before) && before[i]&h != before[i] {
			before[i] &= h
			work = append(work, i)
		}
	}
	// A switch may go to any instruction that the one before it does not lead to.
	set, _ := isa.For(addr.ARM64) // It is known.
	insts := make([]isa.Inst, len(before))
	var cases []int
	for i := range insts {
		if insts[i] = set.DecodeInst(code[i*a64.Size:], addr.Linked(i*a64.Size)); !insts[i].Flow.Continues() {
			cases = append(cases, i+1)
		}
	}
	dispatched := unreached
	for reach(0, 1<<arg); len(work) > 0; {
		i := work[len(work)-1]
		work = work[:len(work)-1]
		in := insts[i]
		after := before[i].after(in, set.Effect(in))
		if in.Flow.IsDirect() {
			reach(int(int64(in.Target)/a64.Size), after)
		}
		if in.Flow.Continues() {
			reach(i+1, after)
		} else if in.Flow.Dispatches() && dispatched&after != dispatched {
			dispatched &= after
			for _, c := range cases {
				reach(c, dispatched)
			}
		}
	}
	i := at / a64.Size
	if i < 0 || i >= len(before) || before[i] == unreached || before[i] == 0 {
		return 0, false
	}
	return addr.Reg(bits.Len64(uint64(before[i])) - 1), true
}

func isCall(w a64.Word) bool { return w.IsCall() || w.IsIndirect() && w.Bits(21, 2) == 1 }

// after drops each register that an instruction may write, and adds a copy.
func (h holders) after(in isa.Inst, e isa.Effect) holders {
	switch w := a64.At(in.Bytes); {
	case in.Flow == isa.Call, w.Is(0xffe0001f, 0xd4000001): // or svc
		return h & (1<<addr.ARM64LR - 1<<arm64Saved[0])
	case in.Flow != isa.Onward:
		return h
	case e.CopyBits == 64 && e.Delta == 0 && h>>e.From&1 != 0 && e.To < addr.ARM64SP:
		return h | 1<<e.To
	case e.Known:
	case w.Is(0x0e000000, 0x0e000000), w.Is(0x3b200c00, 0x38200800): // floating point, or an access with an index
		e.Clobbers = []addr.Reg{w.Reg(0)}
	default:
		e.Clobbers = []addr.Reg{w.Reg(0), w.Reg(5), w.Reg(10), w.Reg(16)}
	}
	if e.CopyBits > 0 {
		h &^= 1 << e.To
	}
	for _, r := range e.Clobbers {
		h &^= 1 << r
	}
	return h
}
