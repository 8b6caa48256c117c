package isa

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"sync/atomic"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

type amd64 struct{}

const amd64MaxLength = 15

func (amd64) review(insts []Inst) []Inst { return insts }

// Encoding is an amd64 instruction split at its opcode.
type Encoding struct {
	Prefixes []byte // without REX
	REX      byte
	Rest     []byte
}

// SplitPrefixes finds the opcode of an amd64 instruction.
func SplitPrefixes(code []byte) Encoding {
	n := 0
	for n < len(code) && bytes.IndexByte([]byte("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"), code[n]) >= 0 {
		n++
	}
	e := Encoding{Prefixes: code[:n], Rest: code[n:]}
	if len(e.Rest) > 0 && e.Rest[0]&0xf0 == 0x40 {
		e.REX, e.Rest = e.Rest[0], e.Rest[1:]
	}
	return e
}

// Has reports whether the instruction has a prefix.
func (e Encoding) Has(prefix byte) bool { return bytes.IndexByte(e.Prefixes, prefix) >= 0 }

// VectorOpcode returns the opcode that follows a VEX or EVEX prefix.
func (e Encoding) VectorOpcode() (byte, bool) {
	v, ok := parseVector(e.Rest)
	return v.opcode, ok
}

// Starts reports whether the bytes after the prefixes begin with opcode.
func (e Encoding) Starts(opcode string) bool { return bytes.HasPrefix(e.Rest, []byte(opcode)) }

func (amd64) DecodeInst(code []byte, at addr.Linked) Inst {
	code = code[:min(len(code), amd64MaxLength)]
	var padded [amd64MaxLength]byte
	copy(padded[:], code)
	// The opcode maps know most instructions, and x86asm takes several times as long.
	e := measureCommon(&padded)
	if e.Size == 0 || int(e.Size) > len(code) {
		return decodeAny(code, at)
	}
	in := Inst{Addr: at, Bytes: code[:e.Size], Flow: e.Flow, Padding: e.Padding}
	if e.Direct {
		in.Target = at + addr.Linked(e.Distance)
	}
	return in
}

func (amd64) Operation(in Inst) uint16 {
	if v, ok := parseVector(SplitPrefixes(in.Bytes).Rest); ok {
		return 0x8000 | uint16(v.opcodeMap)<<8 | uint16(v.opcode)
	}
	return uint16(Operands(in.Bytes).Op)
}

// Operands decodes an amd64 instruction with its operands, and with the right
// length where x86asm has none. An endbr64 is a NOP, and a plain AVX move the SSE
// move that does the same. Op is zero for any other vector instruction, and
// Len too for what cannot be decoded.
func Operands(code []byte) x86asm.Inst {
	in := amd64{}.DecodeInst(code, 0)
	slot := &recent[maphash.Bytes(recentSeed, in.Bytes)%uint64(len(recent))]
	known := slot.Load()
	if known == nil || known.code != string(in.Bytes) {
		known = &decoded{string(in.Bytes), operandsOf(in)}
		slot.Store(known)
	}
	return known.Inst
}

// recent holds what x86asm has decoded. It is slow, and compilers repeat themselves.
var (
	recent     [8192]atomic.Pointer[decoded]
	recentSeed = maphash.MakeSeed()
)

type decoded struct {
	code string
	x86asm.Inst
}

func operandsOf(in Inst) x86asm.Inst {
	e, unknown := SplitPrefixes(in.Bytes), x86asm.Inst{Len: len(in.Bytes)}
	if e.Starts("\x0f\x1e\xfa") {
		unknown.Op = x86asm.NOP
		return unknown
	}
	x, err := x86asm.Decode(in.Bytes, 64)
	if _, vector := parseVector(e.Rest); vector {
		if x.Op = sseMoves[x.Op]; x.Args[2] != nil || x.MemBytes > widestStore || RegisterOf(x.Args[0]).Size+RegisterOf(x.Args[1]).Size == 0 {
			return unknown
		}
	}
	if err != nil || x.Op == 0 || x.Len != len(in.Bytes) {
		return unknown
	}
	return x
}

var sseMoves = map[x86asm.Op]x86asm.Op{
	x86asm.VMOVD: x86asm.MOVD, x86asm.VMOVQ: x86asm.MOVQ, x86asm.VMOVSS: x86asm.MOVSS, x86asm.VMOVSD: x86asm.MOVSD_XMM,
	x86asm.VMOVAPS: x86asm.MOVAPS, x86asm.VMOVAPD: x86asm.MOVAPD, x86asm.VMOVUPS: x86asm.MOVUPS, x86asm.VMOVUPD: x86asm.MOVUPD,
	x86asm.VMOVDQA: x86asm.MOVDQA, x86asm.VMOVDQU: x86asm.MOVDQU,
}

func decodeAny(code []byte, at addr.Linked) Inst {
	e := SplitPrefixes(code)
	in := Inst{Addr: at, Flow: Onward}
	length := len(code) - len(e.Rest)
	if v, ok := parseVector(e.Rest); ok {
		length += v.length
	} else if n := unlistedLength(e); n > 0 {
		length += n
	} else if x, err := x86asm.Decode(code, 64); err == nil && x.Op != 0 {
		length = x.Len
		in.classify(&x, e)
	} else {
		return Inst{Addr: at}
	}
	if length > len(code) {
		return Inst{Addr: at}
	}
	in.Bytes = code[:length]
	return in
}

// unlistedLength gives the length, after the prefixes, of the instructions that
// x86asm lacks or gets wrong: endbr64 and the other shadow-stack and hint
// instructions, rdpkru, wrpkru, rdseed, rdpid, adcx and adox, and SHA.
func unlistedLength(e Encoding) int {
	if len(e.Rest) < 3 || e.Rest[0] != 0x0f {
		return 0
	}
	switch second, third := e.Rest[1], e.Rest[2]; {
	case second == 0x01, second == 0x0d, second == 0x1e, second == 0xae, second == 0xc7 && third >= 0xc0:
		return 2 + operandLength(e.Rest[2:])
	case second == 0x38 && (third == 0xf6 || third&0xf8 == 0xc8):
		return 3 + operandLength(e.Rest[3:])
	case second == 0x3a && third&0xfc == 0xcc:
		return 4 + operandLength(e.Rest[3:])
	}
	return 0
}

// operandLength gives the length of a ModRM byte with its SIB byte and displacement.
func operandLength(code []byte) int {
	if len(code) == 0 || code[0]>>6 == 3 {
		return 1
	}
	mod, base, n := code[0]>>6, code[0]&7, 1
	if base == 4 {
		if n++; len(code) > 1 {
			base = code[1] & 7
		}
	}
	switch {
	case mod == 1:
		return n + 1
	case mod == 2, base == 5:
		return n + 4
	}
	return n
}

// classify sets the flow.
func (in *Inst) classify(x *x86asm.Inst, e Encoding) {
	rel, direct := x.Args[0].(x86asm.Rel)
	if direct {
		in.Target = in.Addr + addr.Linked(int64(x.Len)+int64(rel))
	}
	switch x.Op {
	case x86asm.RET:
		in.Flow = Return
	case x86asm.UD1, x86asm.UD2, x86asm.HLT, x86asm.LRET, x86asm.LJMP, x86asm.IRETQ:
		in.Flow = Stop
	case x86asm.INT:
		if e.Starts("\xcc") {
			in.Flow = Stop
		}
	case x86asm.CALL:
		in.Flow = Call
	case x86asm.JMP:
		in.Flow = jumpFlow(x, e)
	case x86asm.NOP:
		in.Padding = true
	default:
		if direct {
			in.Flow = Branch
		}
	}
}

func jumpFlow(x *x86asm.Inst, e Encoding) Flow {
	if _, direct := x.Args[0].(x86asm.Rel); direct {
		return Jump
	}
	if m, ok := x.Args[0].(x86asm.Mem); ok && m.Base == x86asm.RIP {
		return LinkedJump
	}
	if e.Has(0x3e) { // Compilers put "notrack" on a switch's jump alone.
		return TableJump
	}
	return IndirectJump
}

// ConditionCode gives the low four bits of the opcode of an amd64 jump that tests the flags.
func ConditionCode(in Inst) (byte, bool) {
	switch e := SplitPrefixes(in.Bytes); {
	case e.Rest[0]&0xf0 == 0x70:
		return e.Rest[0] & 15, true
	case e.Rest[0] == 0x0f && e.Rest[1]&0xf0 == 0x80:
		return e.Rest[1] & 15, true
	}
	return 0, false
}

// displacement undoes x86asm's zero extension of a 32-bit displacement.
func displacement(m x86asm.Mem) int64 { return int64(int32(m.Disp)) }

func (amd64) eachReference(code []byte, at addr.Linked, targets addr.Range, short bool, found func(from, to addr.Linked)) {
	for i := 0; short && i+2 <= len(code); i++ {
		if to := at + addr.Linked(i+2+int(int8(code[i+1]))); targets.Contains(to) && (code[i] == 0xeb || code[i]&0xf0 == 0x70) {
			found(at+addr.Linked(i), to)
		}
	}
	// The target is tested before the opcode, because that branch is easier to predict.
	size := targets.End - targets.Start
	for i := 1; !short && i+4 <= len(code); i++ {
		switch to := at + addr.Linked(i+4+int(int32(binary.LittleEndian.Uint32(code[i:])))); {
		case to-targets.Start >= size:
		case code[i-1]&0xfe == 0xe8:
			found(at+addr.Linked(i-1), to)
		case code[i-1]&0xf0 == 0x80 && i >= 2 && code[i-2] == 0x0f:
			found(at+addr.Linked(i-2), to)
		}
	}
}

// Operand says where an indirect jump finds its destination: at Base + Index *
// Scale + Disp, or in memory there.
type Operand struct {
	Base, Index addr.Reg // or NoReg
	Scale       uint8
	Disp        int64
	InMemory    bool
	// ThreadLocal says that the thread pointer is added too.
	ThreadLocal bool
}

// CallSlot returns where a call finds its destination, if that is a word at a fixed address.
func (s Set) CallSlot(in Inst) (addr.Linked, bool) {
	const callThroughRIP, length = "\xff\x15", 6
	if s.Arch != addr.AMD64 || len(in.Bytes) != length || string(in.Bytes[:2]) != callThroughRIP {
		return 0, false
	}
	return in.Next() + addr.Linked(int32(binary.LittleEndian.Uint32(in.Bytes[2:]))), true
}

// NoReg stands for no register.
const NoReg = ^addr.Reg(0)

func (amd64) JumpOperand(in Inst) Operand { return FieldsOf(in.Bytes).Operand }
