package isa

import (
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// plainOps are the one-byte opcodes that have a ModRM byte and nothing after it.
var plainOps = [256]x86asm.Op{
	0x01: x86asm.ADD, 0x03: x86asm.ADD, 0x09: x86asm.OR, 0x21: x86asm.AND, 0x29: x86asm.SUB, 0x2b: x86asm.SUB,
	0x31: x86asm.XOR, 0x39: x86asm.CMP, 0x3b: x86asm.CMP, 0x84: x86asm.TEST, 0x85: x86asm.TEST,
	0x88: x86asm.MOV, 0x89: x86asm.MOV, 0x8b: x86asm.MOV,
}

var arithmeticOps = [8]x86asm.Op{x86asm.ADD, x86asm.OR, x86asm.ADC, x86asm.SBB, x86asm.AND, x86asm.SUB, x86asm.XOR, x86asm.CMP}

var branchOps = [16]x86asm.Op{
	x86asm.JO, x86asm.JNO, x86asm.JB, x86asm.JAE, x86asm.JE, x86asm.JNE, x86asm.JBE, x86asm.JA,
	x86asm.JS, x86asm.JNS, x86asm.JP, x86asm.JNP, x86asm.JL, x86asm.JGE, x86asm.JLE, x86asm.JG,
}

// decodeCommon is a short cut for the instructions that make up most code, since
// x86asm takes several times as long.
func decodeCommon(code []byte, at addr.Linked) (Inst, bool) {
	if len(code) < amd64MaxLength {
		return Inst{}, false
	}
	direct := func(op x86asm.Op, flow Flow, length int) (Inst, bool) {
		distance := int(int8(code[1]))
		if length > 2 {
			distance = int(int32(binary.LittleEndian.Uint32(code[length-4:])))
		}
		return Inst{Addr: at, Bytes: code[:length], Opcode: uint16(op), Flow: flow, Target: at + addr.Linked(length+distance)}, true
	}
	switch first, second := code[0], code[1]; {
	case first == 0xe8:
		return direct(x86asm.CALL, Call, 5)
	case first == 0xe9:
		return direct(x86asm.JMP, Jump, 5)
	case first == 0xeb:
		return direct(x86asm.JMP, Jump, 2)
	case first&0xf0 == 0x70:
		return direct(branchOps[first&15], Branch, 2)
	case first == 0x0f && second&0xf0 == 0x80:
		return direct(branchOps[second&15], Branch, 6)
	}
	op, length := decodePlain(code)
	return Inst{Addr: at, Bytes: code[:length], Opcode: uint16(op), Flow: Onward}, op != 0
}

// decodePlain knows the usual moves and arithmetic. For anything else op is zero.
func decodePlain(code []byte) (op x86asm.Op, length int) {
	if code[0]&0xf0 == 0x40 {
		code, length = code[1:], 1
	}
	opcode, modRM := code[0], code[1]
	switch {
	case opcode == 0x83:
		op, length = arithmeticOps[modRM>>3&7], length+1
	case opcode == 0x8d && modRM < 0xc0:
		op = x86asm.LEA
	case opcode == 0xc7 && modRM>>3&7 == 0:
		op, length = x86asm.MOV, length+4
	case opcode&0xf8 == 0xb8 && length == 0:
		return x86asm.MOV, 5
	default:
		op = plainOps[opcode]
	}
	return op, length + 1 + operandLength(code[1:])
}
