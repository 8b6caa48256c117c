package plantarget

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/object/isa"
)

// amd64 follows arch/x86/kernel/uprobes.c in what the kernel emulates and what it refuses.
func (u Uprobe) amd64(in isa.Inst) (emulates bool, refused string) {
	e := isa.SplitPrefixes(in.Bytes)
	if op, ok := e.VectorOpcode(); ok {
		// Some kernels look a vector opcode up as if it had no prefix. They refuse some,
		// and take others for a jump, call, return or nop, which changes what is computed.
		if isPrivileged(op) || op&0xf0 == 0x70 || strings.IndexByte("\x8e\x90\x9d\xc2\xc3\xca\xcb\xe8\xe9\xeb\xff", op) >= 0 {
			return false, "kernels can mistake this vector instruction for another"
		}
		return false, ""
	}
	op := e.Rest[0]
	_, conditional := isa.ConditionCode(in)
	switch direct := in.Flow.IsDirect() || op == 0xe8; {
	case in.Padding && len(in.Bytes) == 5 && u.mayCallAtShortNop():
		// The call overwrites the red zone, and a forked child lacks its trampoline
		// (commits 554ba38456da and d9a48e77f6fe).
		refused = "Linux 6.18 to 7.1 turn a probed five-byte nop into a call, which corrupts the stack"
	case u.Since(7, 2) && isOptimizedNop(in):
		return true, ""
	case direct && e.Has(0x66):
		refused = "the kernel cannot probe a jump or call with an operand-size prefix"
	case e.Has(0xf0):
		refused = "the kernel cannot probe an instruction with a lock prefix"
	case e.Has(0x26), e.Has(0x2e), e.Has(0x36), e.Has(0x3e):
		refused = "the kernel cannot probe an instruction with a segment prefix"
	case isPrivileged(op), op == 0x8e, e.Starts("\x0f\x00"), e.Starts("\x0f\x01"), e.Starts("\x0f\x0b"), e.Starts("\x0f\xb9"):
		refused = reasonSystem
	case e.Starts("\x0f\x05"), e.Starts("\x0f\x34"):
		refused = "a system call cannot be stepped over safely"
	case op == 0x9c, op == 0x9d, e.Starts("\xc7\xf8"):
		refused = "the instruction would see that it is being stepped over"
	case (e.Has(0xf2) || e.Has(0xf3)) && isStringOperation(op):
		refused = "a probe on a repeated string instruction fires for every element"
	}
	push := op&0xf8 == 0x50 && len(e.Prefixes) == 0 && (e.REX == 0 || e.REX == 0x41)
	return push || conditional || in.Flow == isa.Jump || op == 0xe8 || in.Padding && e.REX == 0, refused
}

func isStringOperation(op byte) bool { return 0xa4 <= op && op <= 0xa7 || 0xaa <= op && op <= 0xaf }

// isOptimizedNop recognizes the ten-byte nop that the kernel replaces by a call
// that skips the red zone. Across a page boundary, it refuses its segment prefix.
func isOptimizedNop(in isa.Inst) bool {
	const length, page = 10, 4096
	return len(in.Bytes) == length && string(in.Bytes[:5]) == "\x66\x2e\x0f\x1f\x84" && in.Addr%page <= page-length
}

// mayCallAtShortNop is true also if the kernel's version is not known.
func (u Uprobe) mayCallAtShortNop() bool {
	return !u.Since(7, 2) && (u.Since(6, 18) || u.Kernel[0] == 0)
}

// isPrivileged reports whether the kernel refuses a one-byte opcode: port input
// and output, interrupts, hlt, and those that 64-bit mode dropped.
func isPrivileged(op byte) bool {
	const refused = "\x06\x07\x0e\x16\x17\x1e\x1f\x27\x2f\x37\x3f\x60\x61\x62\x6c\x6d\x6e\x6f\x82\x9a" +
		"\xcc\xcd\xce\xcf\xd4\xd5\xd6\xe4\xe5\xe6\xe7\xea\xec\xed\xee\xef\xf1\xf4\xfa\xfb"
	return strings.IndexByte(refused, op) >= 0
}
