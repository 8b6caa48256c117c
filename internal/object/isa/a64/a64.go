// Package a64 picks apart arm64 instructions by the fixed bits of their
// encodings (Arm ARM, section C4.1). It knows the few kinds that move data
// between registers and the stack.
package a64

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Word is one instruction.
type Word uint32

// Size is the length of every instruction.
const Size = 4

const (
	// Zero is the register that reads as zero. It takes the number of the program
	// counter, which no operand can name.
	Zero = addr.ARM64PC
	// V0 is the DWARF number of the first vector register.
	V0 addr.Reg = 64
)

// At returns the first instruction of code, or an undefined one if there is none.
func At(code []byte) Word {
	if len(code) < Size {
		return 0
	}
	return Word(binary.LittleEndian.Uint32(code))
}

// Is reports whether the bits in mask have a value.
func (w Word) Is(mask, value uint32) bool { return uint32(w)&mask == value }

// Bits returns a field.
func (w Word) Bits(low, width int) uint32 { return uint32(w) >> low & (1<<width - 1) }

// Signed returns a field that has a sign.
func (w Word) Signed(low, width int) int64 {
	return int64(int32(w) << (32 - low - width) >> (32 - width))
}

// RegOrSP returns the register in a field where 31 is the stack pointer.
func (w Word) RegOrSP(low int) addr.Reg { return addr.Reg(w.Bits(low, 5)) }

// Reg returns the register in a field where 31 is [Zero].
func (w Word) Reg(low int) addr.Reg {
	if r := w.RegOrSP(low); r != addr.ARM64SP {
		return r
	}
	return Zero
}

// Vector returns the vector register in a field.
func (w Word) Vector(low int) addr.Reg { return V0 + w.RegOrSP(low) }

// Width is the size in bytes of an integer operation.
func (w Word) Width() int64 { return 4 << w.Bits(31, 1) }

// IsHint recognizes nop, and the instructions that older processors take for it.
func (w Word) IsHint() bool { return w.Is(0xfffff01f, 0xd503201f) }

// IsArithmetic recognizes the operations on integer registers and constants.
func (w Word) IsArithmetic() bool {
	return w.Is(0x1c000000, 0x10000000) || w.Is(0x0e000000, 0x0a000000)
}

// Result returns the register that integer arithmetic writes.
func (w Word) Result() addr.Reg {
	switch {
	case w.Is(0x3f000000, 0x11000000), w.Is(0x3fe00000, 0x0b200000), // add and sub that leave the flags alone
		w.Is(0x1f800000, 0x12000000) && w.Bits(29, 2) != 3, // and, orr and eor with a constant
		w.Is(0xffe0fc00, 0x9ac01000):                       // irg
		return w.RegOrSP(0)
	case w.Is(0x1fe00000, 0x1a400000), w.Is(0x3fe00000, 0x3a000000) && w.Bits(10, 6) != 0: // These set only flags.
		return Zero
	}
	return w.Reg(0)
}

// Copy recognizes mov between integer registers, and add or sub with a constant.
// They set Width bytes of Result to from + delta.
func (w Word) Copy() (from addr.Reg, delta int64, ok bool) {
	switch {
	case w.Is(0x1f800000, 0x11000000):
		if delta = int64(w.Bits(10, 12)) << (12 * w.Bits(22, 1)); w.Bits(30, 1) == 1 {
			delta = -delta
		}
		return w.RegOrSP(5), delta, true
	case w.Is(0x7fe0ffe0, 0x2a0003e0):
		return w.Reg(16), 0, true
	}
	return 0, 0, false
}

// Access is a load or store at a constant distance from a register.
type Access struct {
	Base addr.Reg
	// Offset is from what Base held before, and Step is then added to Base.
	Offset, Step int64
	// Regs are one or two registers, with Size bytes of each side by side in memory.
	Regs []addr.Reg
	Size int64
	Load bool
	// Signed says that a load extends the sign.
	Signed bool
}

// Access recognizes a plain load or store of one register or a pair.
func (w Word) Access() (a Access, ok bool) {
	vector, reg := w.Bits(26, 1) == 1, w.Reg
	if vector {
		reg = w.Vector
	}
	a.Base, a.Load = w.RegOrSP(5), w.Bits(22, 1) == 1
	var indexing uint32 // 1: the base moves after the access; 3: before it
	switch {
	case w.Is(0x3a000000, 0x28000000) && (vector || w.Bits(30, 1) == 0 || a.Load):
		if a.Size, a.Signed = w.Width(), !vector && w.Bits(30, 1) == 1; vector {
			a.Size = 4 << w.Bits(30, 2)
		}
		a.Regs, a.Offset, indexing = []addr.Reg{reg(0), reg(10)}, w.Signed(15, 7)*a.Size, w.Bits(23, 2)
	case w.Is(0xfec00000, 0xf8800000): // prfm
		return a, false
	case w.Is(0x3b000000, 0x39000000), w.Is(0x3b200000, 0x38000000):
		if a.Size = 1 << w.Bits(30, 2); vector {
			a.Size <<= 4 * w.Bits(23, 1)
		} else if w.Bits(23, 1) == 1 {
			a.Load, a.Signed = true, true
		}
		if a.Regs, a.Offset = []addr.Reg{reg(0)}, int64(w.Bits(10, 12))*a.Size; w.Bits(24, 1) == 0 {
			a.Offset, indexing = w.Signed(12, 9), w.Bits(10, 2)
		}
	default:
		return a, false
	}
	if indexing&1 == 1 {
		a.Step = a.Offset
	}
	if indexing == 1 {
		a.Offset = 0
	}
	return a, true
}

// Literal recognizes a load of a constant that lies among the code.
func (w Word) Literal() (distance, size int64, ok bool) {
	if size = 4 << w.Bits(30, 2); w.Bits(26, 1) == 0 {
		size = 4 << w.Bits(30, 1)
	}
	return Size * w.Signed(5, 19), size, w.Is(0x3b000000, 0x18000000)
}

// IsJump recognizes b.
func (w Word) IsJump() bool { return w.Is(0xfc000000, 0x14000000) }

// IsCall recognizes bl.
func (w Word) IsCall() bool { return w.Is(0xfc000000, 0x94000000) }

// IsConditional recognizes the branches on the flags.
func (w Word) IsConditional() bool { return w.Is(0xff000000, 0x54000000) }

// IsCompareJump recognizes cbz and cbnz.
func (w Word) IsCompareJump() bool { return w.Is(0x7e000000, 0x34000000) }

// IsTestJump recognizes tbz and tbnz.
func (w Word) IsTestJump() bool { return w.Is(0x7e000000, 0x36000000) }

// IsIndirect recognizes the jumps, calls and returns through a register.
func (w Word) IsIndirect() bool { return w.Is(0xfe000000, 0xd6000000) }

// Distance returns how far a direct jump, call or branch goes.
func (w Word) Distance() (int64, bool) {
	switch {
	case w.IsJump(), w.IsCall():
		return Size * w.Signed(0, 26), true
	case w.IsConditional(), w.IsCompareJump():
		return Size * w.Signed(5, 19), true
	}
	return Size * w.Signed(5, 14), w.IsTestJump()
}

// Address recognizes adr and adrp, and returns what they compute at an address.
func (w Word) Address(at addr.Linked) (result addr.Linked, isPage, ok bool) {
	if !w.Is(0x1f000000, 0x10000000) {
		return 0, false, false
	}
	distance := addr.Linked(w.Signed(5, 19)<<2 | int64(w.Bits(29, 2)))
	if w.Bits(31, 1) == 1 {
		return at&^0xfff + distance<<12, true, true
	}
	return at + distance, false, true
}

// IsLandingMark recognizes bti, paciasp and pacibsp, at which an indirect jump may land in a guarded page.
func (w Word) IsLandingMark() bool {
	return w.Is(0xffffff3f, 0xd503241f) || w.Is(0xffffffbf, 0xd503233f)
}

// IsExclusive recognizes the exclusive loads and stores.
func (w Word) IsExclusive() bool {
	return w.Is(0x3f800000, 0x08000000) && (w.Bits(21, 1) == 0 || w.Bits(31, 1) == 1)
}
