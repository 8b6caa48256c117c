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
