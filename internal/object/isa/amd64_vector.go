package isa

import "bytes"

// vectorInst is an instruction with a VEX or EVEX prefix. Their layout is
// regular (Intel SDM volume 2, sections 2.3 and 2.7), so they are measured here:
// x86asm gives vzeroupper a wrong length, and lags behind new extensions.
type vectorInst struct {
	length    int
	opcodeMap byte
	opcode    byte
	hasMemory bool
}

func parseVector(code []byte) (vectorInst, bool) {
	if len(code) < 3 {
		return vectorInst{}, false
	}
	var v vectorInst
	switch code[0] {
	case 0xc5:
		v.length, v.opcodeMap = 2, 1
	case 0xc4:
		v.length, v.opcodeMap = 3, code[1]&0x1f
	case 0x62:
		v.length, v.opcodeMap = 4, code[1]&7
	}
	if v.opcodeMap == 0 || v.opcodeMap == 4 || v.opcodeMap > 6 || len(code) <= v.length {
		return vectorInst{}, false
	}
	v.opcode = code[v.length]
	v.length++
	if v.is(1, "\x77") { // vzeroupper and vzeroall have no operands.
		return v, true
	}
	operands := code[v.length:]
	v.hasMemory = len(operands) > 0 && operands[0]>>6 != 3
	v.length += operandLength(operands)
	if v.opcodeMap == 3 || v.is(1, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6") {
		v.length++
	}
	return v, true
}

func (v vectorInst) is(opcodeMap byte, opcodes string) bool {
	return v.opcodeMap == opcodeMap && bytes.IndexByte([]byte(opcodes), v.opcode) >= 0
}

func (v vectorInst) Effect() Effect {
	writesGeneralRegister := v.opcodeMap > 3 || v.is(1, "\x2c\x2d\x50\x78\x79\x7e\x93\xc5\xd7") ||
		v.opcodeMap == 2 && v.opcode >= 0xe0 || v.is(3, "\x14\x15\x16\x17\x60\x61\x62\x63\xf0")
	e := Effect{Known: !writesGeneralRegister, MayFault: v.hasMemory}
	if v.hasMemory && !v.is(1, "\x10\x28\x6f") || v.is(1, "\xf7") { // All but the plain loads may store.
		e.Store = StoreAnywhere
	}
	return e
}

func (amd64) IsPacked(in Inst) bool {
	e := SplitPrefixes(in.Bytes)
	scalar := e.Has(0xf2) || e.Has(0xf3)
	if _, vector := parseVector(e.Rest); vector && e.Rest[0] == 0xc5 {
		scalar = e.Rest[1]&2 != 0
	} else if vector {
		scalar = e.Rest[2]&2 != 0
	} else if !e.Starts("\x0f") {
		return false
	}
	switch f := FieldsOf(in.Bytes); f.Opcode {
	case 0x16f, 0x17f: // movdqa and movdqu
		return f.InMemory
	case 0x110, 0x111, 0x128, 0x129: // Between registers, these also move one number.
		return f.InMemory && !scalar
	case 0x154, 0x155, 0x156, 0x157, 0x16e, 0x177, 0x17e, 0x1d6, 0x1ef, 0x30a, 0x30b: // Scalar code uses these too.
		return false
	default:
		op, opcodeMap := byte(f.Opcode), f.Opcode>>8
		if opcodeMap > 1 {
			return op < 0x96 // Fused multiplications and the bit instructions follow.
		}
		return 0x51 <= op && op <= 0x5f && !scalar || 0x60 <= op && op <= 0x76 || op >= 0xd1
	}
}
