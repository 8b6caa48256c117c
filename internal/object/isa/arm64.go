package isa

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

type arm64 struct{}

const arm64Nop = 0xd503201f

// directFlow gives the flow and the distance of a direct jump, branch or call.
func directFlow(w a64.Word) (Flow, int64) {
	switch distance, ok := w.Distance(); {
	case !ok:
		return Undecodable, 0
	case w.IsJump():
		return Jump, distance
	case w.IsCall():
		return Call, distance
	default:
		return Branch, distance
	}
}

const reasonSystem = "the kernel cannot probe a trap or system instruction"

// DecodeInst follows arch/arm64/kernel/probes/decode-insn.c in what the kernel
// simulates and what it refuses.
func (arm64) DecodeInst(code []byte, at addr.Linked) Inst {
	if len(code) < a64.Size || at%a64.Size != 0 {
		return Inst{Addr: at}
	}
	w := a64.At(code)
	in := Inst{Addr: at, Bytes: code[:a64.Size], Flow: Onward, Opcode: uint16(w >> 22)}
	flow, distance := directFlow(w)
	switch {
	case flow != Undecodable:
		in.Flow, in.Target = flow, at+addr.Linked(distance)
		if in.Emulated = !w.Is(0xff000010, 0x54000010); !in.Emulated {
			in.Refused = "the kernel cannot probe a hinted branch"
		}
	case w.IsIndirect():
		in.Flow = [...]Flow{IndirectJump, Call, Return, Stop}[w.Bits(21, 2)]
		if in.Emulated = w.Is(0xff9ffc1f, 0xd61f0000); !in.Emulated {
			in.Refused = "the kernel cannot probe a jump or return that authenticates its address"
		}
	case w.Is(0x1f000000, 0x10000000): // adr, adrp
		in.Emulated = true
	case w>>16 == 0, w.Is(0xffe0001f, 0xd4200000): // udf, brk
		in.Flow, in.Refused = Stop, reasonSystem
	case w.Is(0x3f800000, 0x08000000) && (w.Bits(21, 1) == 0 || w.Bits(31, 1) == 1):
		in.Refused, in.exclusive = reasonExclusive, exclusiveEnds
		if w.Bits(22, 1) == 1 {
			in.exclusive = exclusiveStarts
		}
	default:
		in.Padding, in.Refused = w == arm64Nop, arm64Refusal(w)
	}
	return in
}

func arm64Refusal(w a64.Word) string {
	_, _, literal := w.Literal()
	switch {
	case w.IsHint() && !isSteppableHint(w), w.Is(0xff000000, 0xd4000000), w.Is(0xfff8f01f, 0xd500401f),
		w.Is(0xfff00000, 0xd5100000), w.Is(0xffffffe0, 0xd53b4220):
		return reasonSystem
	case w.Is(0x3f000000, 0x08000000):
		return "the kernel cannot probe an atomic instruction"
	case literal, w.Is(0x3b200c00, 0x19000400):
		// Before commit acc450aa0709 the kernel accepts a literal load, and crashes on it.
		return "the kernel cannot step over this load or copy"
	}
	return ""
}

// isSteppableHint recognizes nop, xpaclri, the hints that sign, and bti.
func isSteppableHint(w a64.Word) bool {
	return slices.Contains([]uint32{0, 7, 8, 10, 24, 25, 26, 27, 32, 34, 36, 38}, w.Bits(5, 7))
}

// review drops the constants that lie among a function's instructions, where a
// breakpoint would change their value, and tells switches from tail calls.
func (arm64) review(insts []Inst) []Inst {
	constants := map[addr.Linked]bool{}
	for i, in := range insts {
		w := a64.At(in.Bytes)
		if distance, size, ok := w.Literal(); ok && !constants[in.Addr] {
			for ; size > 0; size -= a64.Size {
				constants[in.Addr+addr.Linked(distance+size-a64.Size)] = true
			}
		}
		// A table of distances ends in "add x1, x2, w1, sxtb #2; br x1".
		if in.Flow == IndirectJump && i > 0 && insts[i-1].Next() == in.Addr {
			if add := a64.At(insts[i-1].Bytes); add.Is(0xff000000, 0x8b000000) && add.Reg(0) == w.Reg(5) && hasAdr(insts[max(0, i-4):i], add) {
				insts[i].Flow = TableJump
			}
		}
	}
	return slices.DeleteFunc(insts, func(in Inst) bool { return constants[in.Addr] })
}

// hasAdr reports whether an operand of add was set to an address nearby.
func hasAdr(before []Inst, add a64.Word) bool {
	return slices.ContainsFunc(before, func(in Inst) bool {
		w := a64.At(in.Bytes)
		return w.Is(0x9f000000, 0x10000000) && w.Reg(0) == add.Reg(5)
	})
}

func (arm64) eachJump(code []byte, at addr.Linked, short bool, found func(from, to addr.Linked)) {
	for i := int(-at % a64.Size); i+a64.Size <= len(code) && !short; i += a64.Size {
		if flow, distance := directFlow(a64.At(code[i:])); flow.IsDirect() {
			found(at+addr.Linked(i), at+addr.Linked(i)+addr.Linked(distance))
		}
	}
}

// Effect models integer arithmetic, and loads and stores at a constant offset.
func (arm64) Effect(in Inst) Effect {
	w := a64.At(in.Bytes)
	e := Effect{Known: true}
	switch from, delta, copies := w.Copy(); {
	case w.IsHint():
		if n := w.Bits(5, 7); n == 7 || 24 <= n && n < 32 { // It changes the signature in the return address.
			e.CopyBits, e.To, e.From = 32, addr.ARM64LR, addr.ARM64LR
		} else if 8 <= n && n < 16 {
			e.Clobbers = []addr.Reg{17}
		} else {
			e.Known = n < 40
		}
	case copies && from != a64.Zero && w.Result() != a64.Zero:
		e.CopyBits, e.To, e.From, e.Delta = 8*int(w.Width()), w.Result(), from, delta
		e.Clobbers = []addr.Reg{addr.RFLAGS}
	case w.IsArithmetic():
		e.Clobbers = []addr.Reg{addr.RFLAGS, w.Result()}
	default:
		return arm64MemoryEffect(w)
	}
	return e
}

func arm64MemoryEffect(w a64.Word) Effect {
	if _, _, ok := w.Literal(); ok {
		return Effect{Known: true, Clobbers: []addr.Reg{w.Reg(0)}}
	}
	a, ok := w.Access()
	if !ok {
		return Effect{}
	}
	e := Effect{Known: true, MayFault: a.Base != addr.ARM64SP}
	if a.Step != 0 {
		e.CopyBits, e.To, e.From, e.Delta = 64, a.Base, a.Base, a.Step
	}
	if !a.Load {
		e.Store, e.StoreBase, e.StoreEnd = StoreRelative, a.Base, a.Offset+int64(len(a.Regs))*a.Size
	} else if a.Regs[0] < a64.V0 {
		e.Clobbers = a.Regs
	}
	return e
}

func (arm64) JumpOperand(in Inst) Operand {
	if r := a64.At(in.Bytes).Reg(5); r != a64.Zero {
		return Operand{Base: r, Index: NoReg}
	}
	return Operand{Base: NoReg, Index: NoReg}
}

// FrameReleased reports whether the straight run of code up to an address gives
// back the function's stack. Before release 15, LLVM's call frame information
// for arm64 leaves epilogues out.
func (t *Text) FrameReleased(at addr.Linked) bool {
	const longestTail = 12 // instructions that set up a tail call
	for range longestTail {
		if at -= a64.Size; t.Arch != addr.ARM64 || t.At(at).Flow != Onward {
			break
		}
		if e := t.Effect(t.At(at)); e.CopyBits > 0 && e.To == addr.ARM64SP {
			return e.From == addr.ARM64SP && e.Delta > 0
		}
	}
	return false
}
