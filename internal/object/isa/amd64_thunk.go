package isa

import (
	"bytes"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Retpoline recognizes an indirect jump that is built against branch speculation:
// a call of "mov %reg, (%rsp); ret". It returns the register with the destination.
func (t *Text) Retpoline(in Inst) (addr.Reg, bool) {
	if t.Arch != addr.AMD64 || in.Flow != Call || in.Target == 0 {
		return 0, false
	}
	code := t.read(in.Target)
	if len(code) < 5 || code[0]&^4 != 0x48 || code[1] != 0x89 || code[2]&0xc7 != 4 || !bytes.HasPrefix(code[3:], []byte("\x24\xc3")) {
		return 0, false
	}
	return FieldsOf(code[:4]).Reg, true
}

// isThunkCall recognizes the call with which a return thunk skips its trap for
// speculation: "pause; lfence; jmp back".
func (t *Text) isThunkCall(in Inst) bool {
	const longestTrap = 32
	return in.Target > in.Next() && in.Target-in.Next() <= longestTrap && bytes.HasPrefix(t.read(in.Next()), []byte("\xf3\x90"))
}
