package addr

import (
	"debug/elf"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Arch is an instruction set. Its values are ELF machine numbers, so it can
// also name architectures whose files sonde reads but cannot probe.
type Arch uint16

// The architectures whose registers are known.
const (
	AMD64 = Arch(elf.EM_X86_64)
	ARM64 = Arch(elf.EM_AARCH64)
)

// Host returns the architecture that sonde itself runs on, or 0 if it is
// neither AMD64 nor ARM64.
func Host() Arch {
	switch runtime.GOARCH {
	case "amd64":
		return AMD64
	case "arm64":
		return ARM64
	}
	return 0
}

func (a Arch) String() string {
	switch a {
	case AMD64:
		return "amd64"
	case ARM64:
		return "arm64"
	}
	return strings.ToLower(strings.TrimPrefix(elf.Machine(a).String(), "EM_"))
}

// Reg is a register, by its DWARF number on the architecture at hand, or one
// half of a vector register (see VectorReg).
type Reg uint16

// The AMD64 registers that a probe can read (System V psABI, figure 3.36).
const (
	RAX Reg = iota
	RDX
	RCX
	RBX
	RSI
	RDI
	RBP
	RSP
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
	RIP
	// RFLAGS also stands for ARM64's condition flags, which have no DWARF number.
	RFLAGS Reg = 49
)

// The ARM64 registers with a fixed role. Xn is Reg(n).
const (
	ARM64FP Reg = 29 + iota
	ARM64LR
	ARM64SP
	ARM64PC
)

// MaxRegs bounds the numbers of the general registers, SP and PC on every
// architecture.
const MaxRegs = 33

var amd64Names = []string{
	"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
	"r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
}

// SP returns the stack pointer.
func (a Arch) SP() Reg { return a.pick(RSP, ARM64SP) }

// FP returns the frame pointer.
func (a Arch) FP() Reg { return a.pick(RBP, ARM64FP) }

// PC returns the program counter.
func (a Arch) PC() Reg { return a.pick(RIP, ARM64PC) }

func (a Arch) pick(amd64, arm64 Reg) Reg {
	if a == ARM64 {
		return arm64
	}
	return amd64
}

// IsGeneral reports whether r is an integer register, the program counter or the flags.
func (a Arch) IsGeneral(r Reg) bool { return r <= a.PC() || r == RFLAGS }

// RegName gives the assembler's name for r.
func (a Arch) RegName(r Reg) string {
	if n, half, ok := r.Vector(); ok {
		return a.vectorName(n, half)
	}
	switch {
	case a == AMD64 && r <= RIP:
		return amd64Names[r]
	case a == AMD64 && r == RFLAGS:
		return "rflags"
	case a == ARM64 && r == RFLAGS:
		return "pstate"
	case a == ARM64 && r == ARM64SP:
		return "sp"
	case a == ARM64 && r == ARM64PC:
		return "pc"
	case a == ARM64 && r < ARM64SP:
		return "x" + strconv.Itoa(int(r))
	}
	return "reg" + strconv.Itoa(int(r))
}

// ParseReg finds a whole register by the assembler's name ("rdi") or the
// kernel's ("di").
func (a Arch) ParseReg(name string) (Reg, bool) {
	for r := range RFLAGS + 1 {
		if a.IsGeneral(r) && slices.Contains([]string{name, "r" + name}, a.RegName(r)) {
			return r, true
		}
	}
	return 0, false
}
