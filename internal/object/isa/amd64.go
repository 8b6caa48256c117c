package isa

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

type amd64 struct{}

const amd64MaxLength = 15

func (amd64) review(insts []Inst) []Inst { return insts }

// encoding is an instruction split at its opcode.
type encoding struct {
	prefixes []byte // without REX
	rex      byte
	rest     []byte
}

func splitPrefixes(code []byte) encoding {
	n := 0
	for n < len(code) && bytes.IndexByte([]byte("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"), code[n]) >= 0 {
		n++
	}
	e := encoding{prefixes: code[:n], rest: code[n:]}
	if len(e.rest) > 0 && e.rest[0]&0xf0 == 0x40 {
		e.rex, e.rest = e.rest[0], e.rest[1:]
	}
	return e
}

func (e encoding) has(prefix byte) bool { return bytes.IndexByte(e.prefixes, prefix) >= 0 }

func (e encoding) starts(opcode string) bool { return bytes.HasPrefix(e.rest, []byte(opcode)) }

func (amd64) DecodeInst(code []byte, at addr.Linked) Inst {
	code = code[:min(len(code), amd64MaxLength)]
	if in, ok := decodeCommon(code, at); ok {
		return in
	}
	return decodeAny(code, at)
}

func decodeAny(code []byte, at addr.Linked) Inst {
	e := splitPrefixes(code)
	in := Inst{Addr: at, Flow: Onward}
	length := len(code) - len(e.rest)
	if v, ok := parseVector(e.rest); ok {
		length += v.length
		in.Opcode, in.Refused = 0x8000|uint16(v.opcodeMap)<<8|uint16(v.opcode), v.refusal()
	} else if n := unlistedLength(e); n > 0 {
		length += n
		in.Refused = e.refusal()
	} else if x, err := x86asm.Decode(code, 64); err == nil && x.Op != 0 {
		length = x.Len
		in.Opcode, in.Refused = uint16(x.Op), e.refusal()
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
func unlistedLength(e encoding) int {
	if len(e.rest) < 3 || e.rest[0] != 0x0f {
		return 0
	}
	switch second, third := e.rest[1], e.rest[2]; {
	case second == 0x01, second == 0x0d, second == 0x1e, second == 0xae, second == 0xc7 && third >= 0xc0:
		return 2 + operandLength(e.rest[2:])
	case second == 0x38 && (third == 0xf6 || third&0xf8 == 0xc8):
		return 3 + operandLength(e.rest[3:])
	case second == 0x3a && third&0xfc == 0xcc:
		return 4 + operandLength(e.rest[3:])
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

// classify sets the flow, and whether the kernel emulates the instruction.
func (in *Inst) classify(x *x86asm.Inst, e encoding) {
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
		if e.starts("\xcc") {
			in.Flow = Stop
		}
	case x86asm.CALL:
		in.Flow, in.Emulated = Call, direct
	case x86asm.JMP:
		in.Flow, in.Emulated = jumpFlow(x, e), direct
	case x86asm.PUSH:
		in.Emulated = e.rest[0]&0xf8 == 0x50 && len(e.prefixes) == 0 && (e.rex == 0 || e.rex == 0x41)
	case x86asm.NOP:
		in.Emulated, in.Padding = e.rex == 0, true
	default:
		if direct {
			_, conditional := conditionCode(e)
			in.Flow, in.Emulated = Branch, conditional
		}
	}
	if direct && e.has(0x66) {
		in.Refused = "the kernel cannot probe a jump or call with an operand-size prefix"
	}
	in.Emulated = in.Emulated && in.Refused == ""
}

func jumpFlow(x *x86asm.Inst, e encoding) Flow {
	if _, direct := x.Args[0].(x86asm.Rel); direct {
		return Jump
	}
	if m, ok := x.Args[0].(x86asm.Mem); ok && m.Base == x86asm.RIP {
		return LinkedJump
	}
	if e.has(0x3e) { // Compilers put "notrack" on a switch's jump alone.
		return TableJump
	}
	return IndirectJump
}

// refusal says why a probe must not go on an instruction: the kernel would fail
// the whole attachment (arch/x86/kernel/uprobes.c), or stepping over a copy of
// the instruction would change what it does.
func (e encoding) refusal() string {
	switch op := e.rest[0]; {
	case e.has(0xf0):
		return "the kernel cannot probe an instruction with a lock prefix"
	case e.has(0x26), e.has(0x2e), e.has(0x36), e.has(0x3e):
		return "the kernel cannot probe an instruction with a segment prefix"
	case isPrivileged(op), op == 0x8e, e.starts("\x0f\x00"), e.starts("\x0f\x01"), e.starts("\x0f\x0b"), e.starts("\x0f\xb9"):
		return "the kernel cannot probe a trap or system instruction"
	case e.starts("\x0f\x05"), e.starts("\x0f\x34"):
		return "a system call cannot be stepped over safely"
	case op == 0x9c, op == 0x9d, e.starts("\xc7\xf8"):
		return "the instruction would see that it is being stepped over"
	case (e.has(0xf2) || e.has(0xf3)) && (0xa4 <= op && op <= 0xa7 || 0xaa <= op && op <= 0xaf):
		return "a probe on a repeated string instruction fires for every element"
	}
	return ""
}

// isPrivileged reports whether the kernel refuses a one-byte opcode: port input
// and output, interrupts, hlt, and those that 64-bit mode dropped.
func isPrivileged(op byte) bool {
	const refused = "\x06\x07\x0e\x16\x17\x1e\x1f\x27\x2f\x37\x3f\x60\x61\x62\x6c\x6d\x6e\x6f\x82\x9a" +
		"\xcc\xcd\xce\xcf\xd4\xd5\xd6\xe4\xe5\xe6\xe7\xea\xec\xed\xee\xef\xf1\xf4\xfa\xfb"
	return bytes.IndexByte([]byte(refused), op) >= 0
}

// conditionCode gives the low four bits of a conditional jump's opcode.
func conditionCode(e encoding) (byte, bool) {
	switch {
	case e.rest[0]&0xf0 == 0x70:
		return e.rest[0] & 15, true
	case e.rest[0] == 0x0f && e.rest[1]&0xf0 == 0x80:
		return e.rest[1] & 15, true
	}
	return 0, false
}

// displacement undoes x86asm's zero extension of a 32-bit displacement.
func displacement(m x86asm.Mem) int64 { return int64(int32(m.Disp)) }

func (amd64) eachJump(code []byte, at addr.Linked, short bool, found func(from, to addr.Linked)) {
	if short {
		for i := range len(code) - 1 {
			if code[i] == 0xeb || code[i]&0xf0 == 0x70 {
				found(at+addr.Linked(i), at+addr.Linked(i+2+int(int8(code[i+1]))))
			}
		}
		return
	}
	for i := range len(code) - 5 {
		operand := i + 1
		if code[i] == 0x0f && code[i+1]&0xf0 == 0x80 {
			operand++
		} else if code[i] != 0xe9 {
			continue
		}
		found(at+addr.Linked(i), at+addr.Linked(operand+4+int(int32(binary.LittleEndian.Uint32(code[operand:])))))
	}
}

// ConditionCode gives the low four bits of the opcode of an amd64 jump that tests the flags.
func ConditionCode(in Inst) (byte, bool) { return conditionCode(splitPrefixes(in.Bytes)) }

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

// NoReg stands for no register.
const NoReg = ^addr.Reg(0)

func (amd64) JumpOperand(in Inst) Operand {
	x, _ := x86asm.Decode(in.Bytes, 64) // It was decoded before.
	whole := func(r x86asm.Reg) addr.Reg {
		if reg, bits := generalRegister(r); bits == 64 {
			return reg
		}
		return NoReg
	}
	if m, ok := x.Args[0].(x86asm.Mem); ok {
		return Operand{whole(m.Base), whole(m.Index), m.Scale, displacement(m), true, m.Segment == x86asm.FS}
	}
	r, _ := x.Args[0].(x86asm.Reg)
	return Operand{Base: whole(r), Index: NoReg}
}
