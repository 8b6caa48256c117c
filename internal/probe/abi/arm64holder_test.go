package abi

import (
	"encoding/binary"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

func TestHolder(t *testing.T) {
	const none addr.Reg = 99
	var code []byte
	steps := []struct {
		word   uint32
		text   string
		before addr.Reg
	}{
		{0xaa0603f3, "mov x19, x6", 6},
		{0x94000100, "bl elsewhere", 19},
		{0xb4000080, "cbz x0, to the second mov", 19},
		{0xf9400260, "ldr x0, [x19]", 19},
		{0x91000400, "add x0, x0, #1, where the paths join", none},
		{0xd65f03c0, "ret", none},
		{0xaa0003f3, "mov x19, x0", 19},
		{0x17fffffd, "b back to the add", none},
		{0xd503201f, "nop that nothing reaches", none},
	}
	for _, s := range steps {
		code = binary.LittleEndian.AppendUint32(code, s.word)
	}
	for i, s := range steps {
		if got, ok := arm64Holder(code, 6, 4*i); ok != (s.before != none) || ok && got != s.before {
			t.Errorf("before %s: x%d, %v; want x%d", s.text, got, ok, s.before)
		}
	}
}
