package bpfgen

import "github.com/sonde-trace/sonde/internal/core/addr"

// architecture is all that differs between instruction sets.
type architecture struct {
	addr.Arch
	// word gives a register's position in the kernel's struct pt_regs, in words.
	word func(addr.Reg) int
	// threadPointer names the member of struct task_struct that holds it.
	threadPointer []string
	// orderedStores says that a plain store is enough to release a lock.
	orderedStores bool
}

var architectures = map[addr.Arch]*architecture{
	addr.AMD64: {Arch: addr.AMD64, word: amd64Word, threadPointer: []string{"thread", "fsbase"}, orderedStores: true},
	addr.ARM64: {
		Arch: addr.ARM64, word: arm64Word,
		threadPointer: []string{"thread", "uw", "tp_value"},
	},
}

// amd64Words follows arch/x86/include/uapi/asm/ptrace.h.
var amd64Words = [...]uint8{
	addr.R15: 0, addr.R14: 1, addr.R13: 2, addr.R12: 3, addr.RBP: 4, addr.RBX: 5, addr.R11: 6, addr.R10: 7,
	addr.R9: 8, addr.R8: 9, addr.RAX: 10, addr.RCX: 11, addr.RDX: 12, addr.RSI: 13, addr.RDI: 14,
	addr.RIP: 16, addr.RFLAGS: 18, addr.RSP: 19,
}

func amd64Word(r addr.Reg) int { return int(amd64Words[r]) }

// arm64Word follows struct user_pt_regs, which has pstate after the numbered registers.
func arm64Word(r addr.Reg) int { return int(min(r, addr.ARM64PC+1)) }
