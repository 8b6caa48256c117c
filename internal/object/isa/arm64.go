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

func (arm64) DecodeInst(code []byte, at addr.Linked) Inst {
	if len(code) < a64.Size || at%a64.Size != 0 {
		return Inst{Addr: at}
	}
	w := a64.At(code)
	in := Inst{Addr: at, Bytes: code[:a64.Size], Flow: Onward}
	switch flow, distance := directFlow(w); {
	case flow != Undecodable:
		in.Flow, in.Target = flow, at+addr.Linked(distance)
	case w.IsIndirect():
		in.Flow = [...]Flow{IndirectJump, Call, Return, Stop}[w.Bits(21, 2)]
	case w>>16 == 0, w.Is(0xffe0001f, 0xd4200000): // udf, brk
		in.Flow = Stop
	}
	in.Padding, in.Atomic = w == arm64Nop, w.Is(0x3f800000, 0x08000000) && (w.Bits(21, 1) == 0 || w.Bits(31, 1) == 1)
	return in
}

func (arm64) Operation(in Inst) uint16 { return uint16(a64.At(in.Bytes) >> 22) }

// markAtomic marks the instructions from each exclusive load to its store.
func markAtomic(insts []Inst) []Inst {
	const longestSequence = 32 // instructions; a load may have no store
	left := 0
	for i, in := range insts {
		if left--; left >= 0 {
			insts[i].Atomic = true
		}
		if in.Atomic && a64.At(in.Bytes).Bits(22, 1) == 1 {
			left = longestSequence
		} else if in.Atomic || in.Flow == Return {
			left = 0
		}
	}
	return insts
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
	return markAtomic(slices.DeleteFunc(insts, func(in Inst) bool { return constants[in.Addr] }))
}

// hasAdr reports whether an operand of add was set to an address nearby.
func hasAdr(before []Inst, add a64.Word) bool {
	return slices.ContainsFunc(before, func(in Inst) bool {
		w := a64.At(in.Bytes)
		return w.Is(0x9f000000, 0x10000000) && w.Reg(0) == add.Reg(5)
	})
}

func (arm64) eachReference(code []byte, at addr.Linked, targets addr.Range, short bool, found func(from, to addr.Linked)) {
	for i := int(-at % a64.Size); i+a64.Size <= len(code) && !short; i += a64.Size {
		flow, distance := directFlow(a64.At(code[i:]))
		if to := at + addr.Linked(i) + addr.Linked(distance); (flow.IsDirect() || flow == Call) && targets.Contains(to) {
			found(at+addr.Linked(i), to)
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

func (arm64) IsPacked(in Inst) bool {
	w := a64.At(in.Bytes)
	return w.Is(0x9e000000, 0x0e000000) || w.Is(0xbe000000, 0x0c000000) || w.Is(0x1e000000, 0x04000000) || // SIMD, its structures, and SVE
		w.Is(0xfe800000, 0x3c800000) || w.Is(0xfe000000, 0xac000000) // loads and stores of 128 bits
}
