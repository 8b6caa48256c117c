package plantarget

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/isatest"
)

// checkClasses checks the cost class of each instruction, or that it is refused.
func checkClasses(t *testing.T, u Uprobe, arch addr.Arch, classes map[string][]string) {
	t.Helper()
	for class, sources := range classes {
		text, _ := isatest.Assemble(t, arch, strings.Join(sources, ";"))
		at := addr.Linked(isatest.Origin)
		for _, source := range sources {
			in := text.At(at)
			cost, refused := u.Cost(arch, in)
			if at = in.Next(); refused != "" {
				cost.Class = "refused"
			}
			if cost.Class != class {
				t.Errorf("%s is %s, want %s", source, cost.Class, class)
			}
		}
	}
}

func TestAMD64Classes(t *testing.T) {
	checkClasses(t, Uprobe{}, addr.AMD64, map[string][]string{
		"emulated": {"push %rbp", "push %r15", "nop", "jmp .+2", "jbe .+300", "call .+5"},
		"stepped":  {"endbr64", "sub $8,%rsp", "ret", "push $1", "pop %rbx", "xchg %r8,%rax", "pause", "loop .", "call *%rax", "vaddps %ymm0,%ymm1,%ymm2"},
		"refused": {
			"lock incl (%rdi)", "int3", "hlt", "ud2", "syscall", "pushf", "rep stosb", "notrack jmp *%rax", "in %dx,%al",
			"vzeroupper", "vpxor %xmm0,%xmm0,%xmm0", "vmovdqu (%rdi),%ymm0", "vpor %ymm0,%ymm1,%ymm2",
		},
	})
	checkClasses(t, Uprobe{ShadowStack: true}, addr.AMD64, map[string][]string{"refused": {"call .+5", "call *%rax"}})
}

func TestARM64Classes(t *testing.T) {
	checkClasses(t, Uprobe{}, addr.ARM64, map[string][]string{
		"emulated": {"b .-8", "bl .+64", "b.lt .-4", "cbnz w3, .+12", "tbz x3, #40, .-12", "br x2", "blr x2", "ret", "adr x0, ."},
		"stepped":  {"stp x29, x30, [sp, #-32]!", "paciasp", "bti c", "mrs x0, tpidr_el0"},
		"refused":  {"retaa", "autiasp", "svc #0", "ldar x0, [x1]", "brk #1"},
	})
}

func TestLongNopsByKernel(t *testing.T) {
	const five, prefixed, ten = ".byte 0x0f,0x1f,0x44,0,0", ".byte 0x66,0x0f,0x1f,0x40,0", ".byte 0x66,0x2e,0x0f,0x1f,0x84,0,0,0,0,0"
	for kernel, classes := range map[[2]int]map[string][]string{
		{}:      {"refused": {five, prefixed, ten}},
		{6, 17}: {"emulated": {five, prefixed}, "refused": {ten}},
		{6, 18}: {"refused": {five, prefixed, ten}, "emulated": {"nopl 1(%rax)"}},
		{7, 1}:  {"refused": {five, prefixed, ten}},
		{7, 2}:  {"emulated": {five, prefixed, ten}},
	} {
		checkClasses(t, Uprobe{Kernel: kernel}, addr.AMD64, classes)
	}
	text, _ := isatest.Assemble(t, addr.AMD64, ten)
	across := text.At(isatest.Origin)
	across.Addr = 0x1ff7
	if _, refused := (Uprobe{Kernel: [2]int{7, 2}}).Cost(addr.AMD64, across); refused == "" {
		t.Error("a ten-byte nop across two pages is accepted")
	}
}
