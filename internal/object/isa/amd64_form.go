package isa

import (
	"encoding/binary"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// The opcode maps of the Intel SDM (volume 2, appendix A), one letter for each
// opcode. A small letter says that a ModRM byte follows.
//
//	N n  no immediate            B b  a byte of immediate
//	Z z  two or four bytes       V    two, four or eight bytes
//	t    as b or z for test, and otherwise as n
//	. ,  rare, invalid or a jump: left to the full decoder, without and with ModRM
const (
	oneByteMap = "" +
		"nnnnBZ..nnnnBZ.." + "nnnnBZ..nnnnBZ.." + "nnnnBZ..nnnnBZ.." + "nnnnBZ..nnnnBZ.." +
		"................" + "NNNNNNNNNNNNNNNN" + "...n....ZzBb...." + "................" +
		"bz.bnnnnnnnn,n,," + "NNNNNNNNNN......" + "........BZ......" + "BBBBBBBBVVVVVVVV" +
		"bb....bz.N......" + "nnnn....,,,,,,,," + "................" + "......tt......,,"
	twoByteMap = "" +
		",,,,.........,.," + "nnnnnnnn,,,,,,,n" + ",,,,....nnnnnnnn" + "................" +
		"nnnnnnnnnnnnnnnn" + "nnnnnnnnnnnnnnnn" + "nnnnnnnnnnnnnnnn" + "b,,,nnn.,,..,,nn" +
		"................" + "nnnnnnnnnnnnnnnn" + "...n,,.....n,,,n" + "nn,n,,nn,,,nnnnn" +
		"nnb,,,b,NNNNNNNN" + ",nnnnnnnnnnnnnnn" + "nnnnnnnnnnnnnnnn" + ",nnnnnn,nnnnnnn,"
)

// Extent is what a sweep over much code needs to know of an instruction.
type Extent struct {
	// Distance is from the instruction's start to the target of a direct jump or call.
	Distance int32
	Size     uint8
	Flow     Flow
	Direct   bool
	Padding  bool
}

// Measure is a quicker [Set.DecodeInst] that tells less. It may accept an
// instruction whose prefixes or operands make it invalid.
func (s Set) Measure(code []byte, at addr.Linked) Extent {
	if s.Arch == addr.AMD64 && len(code) >= amd64MaxLength {
		if e := measureCommon((*[amd64MaxLength]byte)(code)); e.Size > 0 {
			return e
		}
	}
	in := s.DecodeInst(code, at)
	e := Extent{Size: uint8(len(in.Bytes)), Flow: in.Flow, Padding: in.Padding}
	if e.Direct = in.Flow.IsDirect() || in.Flow == Call && s.isDirectCall(in); e.Direct {
		e.Distance = int32(in.Target - at)
	}
	return e
}

func (s Set) isDirectCall(in Inst) bool {
	if s.Arch == addr.AMD64 {
		return SplitPrefixes(in.Bytes).Starts("\xe8")
	}
	return in.Bytes[3]&0xfc == 0x94
}

// measureCommon gives the zero Extent for an instruction that it does not know.
func measureCommon(code *[amd64MaxLength]byte) Extent {
	n, immediate, wide := 0, 4, false
	switch code[0] {
	case 0x66:
		if n, immediate = 1, 2; code[1] == 0x2e {
			n++
		}
	case 0x64, 0xf0, 0xf2, 0xf3:
		n++
	}
	if code[n]&0xf0 == 0x40 {
		if wide = code[n]&8 != 0; wide {
			immediate = 4
		}
		n++
	}
	opcode, form := code[n], oneByteMap[code[n]]
	padding := opcode == 0x90 && (n == 0 || n == 1 && code[0] == 0x66)
	if opcode == 0x0f {
		n++
		form, padding = twoByteMap[code[n]], code[n] == 0x1f
	}
	n++
	if form >= 'a' {
		if form == 't' && code[n]>>3&7 < 2 {
			form = "bz"[opcode&1]
		}
		if opcode&0xfe == 0xc6 && code[n]>>3&7 != 0 { // xbegin and xabort
			return Extent{}
		}
		n += operandLength(code[n:])
	}
	switch form {
	case '.', ',':
		return measureJump(code)
	case 'B', 'b':
		n++
	case 'V':
		if n += immediate; wide {
			n += 4
		}
	case 'Z', 'z':
		n += immediate
	}
	return Extent{Size: uint8(n), Flow: Onward, Padding: padding}
}

func measureJump(code *[amd64MaxLength]byte) Extent {
	direct := func(flow Flow, size uint8) Extent {
		distance := int32(int8(code[1]))
		if size > 2 {
			distance = int32(binary.LittleEndian.Uint32(code[size-4:]))
		}
		return Extent{Size: size, Flow: flow, Direct: true, Distance: distance + int32(size)}
	}
	switch first := code[0]; {
	case first == 0xe8:
		return direct(Call, 5)
	case first&0xf0 == 0x70:
		return direct(Branch, 2)
	case first == 0x0f && code[1]&0xf0 == 0x80:
		return direct(Branch, 6)
	case first == 0xe9:
		return direct(Jump, 5)
	case first == 0xeb:
		return direct(Jump, 2)
	case first == 0xc3:
		return Extent{Size: 1, Flow: Return}
	case first == 0xcc:
		return Extent{Size: 1, Flow: Stop}
	case first == 0x0f && code[1] == 0x05, first == 0xff && code[1]&0xf0 == 0xc0: // syscall, inc and dec
		return Extent{Size: 2, Flow: Onward}
	case first == 0x0f && code[1] == 0x0b:
		return Extent{Size: 2, Flow: Stop}
	case first == 0xf3 && code[1] == 0x0f && code[2] == 0x1e && code[3] == 0xfa: // endbr64
		return Extent{Size: 4, Flow: Onward}
	case first&0xf0 == 0x40 && code[1] == 0xff && code[2]>>3&7 <= 2: // inc, dec and call
		return Extent{Size: uint8(2 + operandLength(code[2:])), Flow: Onward + Flow(code[2]>>4&1)}
	case first == 0xff && code[1]>>3&7 == 2:
		return Extent{Size: uint8(1 + operandLength(code[1:])), Flow: Call}
	}
	return Extent{}
}

// Fields are the parts of an amd64 instruction's encoding.
type Fields struct {
	// Opcode has the opcode map (0 to 3) in its high byte.
	Opcode uint16
	// Vector marks a VEX or EVEX prefix. Of the registers only Base is then meaningful.
	Vector bool
	Wide   bool // REX.W
	// Narrow marks a prefix that changes the size of operands or addresses.
	Narrow bool
	// Digit is the middle field of ModRM, and Reg the general register that it
	// names. Without ModRM, Reg is named by the opcode's low bits.
	Digit uint8
	Reg   addr.Reg
	// Operand is the other operand of ModRM. Its Base may be the program counter.
	Operand
	// DispAt is where in the instruction a displacement from the program counter is.
	DispAt int
}

// FieldsOf takes apart an amd64 instruction that was decoded before.
func FieldsOf(code []byte) Fields {
	e := SplitPrefixes(code)
	f := Fields{Operand: Operand{Base: NoReg, Index: NoReg}}
	if len(e.Prefixes) > 0 {
		f.Narrow, f.ThreadLocal = e.Has(0x66) && e.REX&8 == 0 || e.Has(0x67), e.Has(0x64)
	}
	var rest [amd64MaxLength + 8]byte
	copy(rest[:], e.Rest)
	n, form := 1, oneByteMap[rest[0]]
	switch v, vector := parseVector(e.Rest); {
	case vector:
		f.Vector, f.Opcode, n, form = true, uint16(v.opcodeMap)<<8|uint16(v.opcode), 3, 'n'
		if rest[0] != 0xc5 {
			n, e.REX = 4, ^rest[1]>>5
		}
		if rest[0] == 0x62 {
			n++
		}
		if f.Opcode == 0x177 {
			form = 'N'
		}
	case rest[0] != 0x0f:
		f.Opcode = uint16(rest[0])
	case rest[1] == 0x38 || rest[1] == 0x3a:
		f.Opcode, n, form = uint16(2+rest[1]>>1&1)<<8|uint16(rest[2]), 3, 'n'
	default:
		f.Opcode, n, form = 0x100|uint16(rest[1]), 2, twoByteMap[rest[1]]
	}
	f.Wide, f.Reg = e.REX&8 != 0, inEncodingOrder[byte(f.Opcode)&7|e.REX&1<<3]
	if form >= 'a' || form == ',' {
		f.readModRM(rest[n:], e.REX)
		f.DispAt = len(code) - len(e.Rest) + n + 1
	}
	return f
}

func (f *Fields) readModRM(code []byte, rex byte) {
	mod, base := code[0]>>6, code[0]&7
	f.Digit, f.InMemory = code[0]>>3&7, mod != 3
	f.Reg = inEncodingOrder[f.Digit|rex&4<<1]
	indexed := f.InMemory && base == 4
	if indexed {
		code = code[1:]
		if index := code[0]>>3&7 | rex&2<<2; index != 4 {
			f.Index, f.Scale = inEncodingOrder[index], 1<<(code[0]>>6)
		}
		base = code[0] & 7
	}
	absolute := mod == 0 && base == 5
	if !absolute {
		f.Base = inEncodingOrder[base|rex&1<<3]
	} else if !indexed {
		f.Base = addr.RIP
	}
	if mod == 1 {
		f.Disp = int64(int8(code[1]))
	} else if mod == 2 || absolute {
		f.Disp = int64(int32(binary.LittleEndian.Uint32(code[1:])))
	}
}
