package abi

import (
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/addr"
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
	var cases []int
	for i := range len(before) - 1 {
		if w := a64.At(code[i*a64.Size:]); w.IsJump() || w.IsIndirect() && !isCall(w) {
			cases = append(cases, i+1)
		}
	}
	dispatched := unreached
	for reach(0, 1<<arg); len(work) > 0; {
		i := work[len(work)-1]
		work = work[:len(work)-1]
		w := a64.At(code[i*a64.Size:])
		after := before[i].after(w)
		if distance, direct := w.Distance(); direct && !w.IsCall() {
			reach(i+int(distance/a64.Size), after)
		}
		switch {
		case isCall(w), !w.IsJump() && !w.IsIndirect():
			reach(i+1, after)
		case w.IsIndirect() && w.Bits(21, 2) == 0 && dispatched&after != dispatched:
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
func (h holders) after(w a64.Word) holders {
	if from, delta, ok := w.Copy(); ok && delta == 0 && w.Width() == wordSize && h>>from&1 != 0 && w.Result() < addr.ARM64SP {
		return h | 1<<w.Result()
	}
	_, direct := w.Distance()
	switch a, accesses := w.Access(); {
	case isCall(w), w.Is(0xffe0001f, 0xd4000001): // or svc
		return h & (1<<addr.ARM64LR - 1<<arm64Saved[0])
	case direct, w.IsIndirect():
	case w.IsHint():
		h &^= 1<<17 | 1<<addr.ARM64LR
	case accesses:
		if a.Step != 0 {
			h &^= 1 << a.Base
		}
		for _, r := range a.Regs {
			if a.Load {
				h &^= 1 << r
			}
		}
	case w.IsArithmetic():
		h &^= 1 << w.Result()
	case w.Is(0x0e000000, 0x0e000000), w.Is(0x3b200c00, 0x38200800): // floating point, or an access with an index
		h &^= 1 << w.Reg(0)
	default:
		h &^= 1<<w.Reg(0) | 1<<w.Reg(5) | 1<<w.Reg(10) | 1<<w.Reg(16)
	}
	return h
}
