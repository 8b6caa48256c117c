// Package isatest assembles functions for tests.
package isatest

import (
	"debug/elf"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// Origin is the address of the first instruction.
const Origin = 0x1000

// Decode takes code for a file that holds one function.
func Decode(arch addr.Arch, code []byte, allCode bool) (*isa.Text, *isa.Body) {
	set, _ := isa.For(arch)
	ranges := []addr.Range{{Start: Origin, End: Origin + addr.Linked(len(code))}}
	text := set.NewText(ranges, func(a addr.Linked) []byte { return code[min(uint64(a-Origin), uint64(len(code))):] })
	return text, text.Decode(Origin, ranges, allCode)
}

// Assemble decodes a function written for the GNU assembler, with ; between lines.
func Assemble(t *testing.T, arch addr.Arch, source string) (*isa.Text, *isa.Body) {
	t.Helper()
	assembler := "as --64"
	if arch == addr.ARM64 {
		assembler = "clang-19 -c --target=aarch64-linux-gnu -march=armv8.5-a"
	}
	dir := testprog.NewDir(t, testprog.Files{"f.s": strings.ReplaceAll(source, ";", "\n") + "\n"})
	f, err := elf.Open(dir.Build("f.o", assembler+" f.s"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	code, err := f.Section(".text").Data()
	if err != nil {
		t.Fatal(err)
	}
	return Decode(arch, code, false)
}
