package plantarget

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

// arm64 follows arch/arm64/kernel/probes/decode-insn.c in what the kernel
// simulates and what it refuses.
func arm64(in isa.Inst) (emulates bool, refused string) {
	w := a64.At(in.Bytes)
	_, direct := w.Distance()
	switch _, _, literal := w.Literal(); {
	case w.Is(0xff000010, 0x54000010):
		refused = "the kernel cannot probe a hinted branch"
	case w.IsIndirect() && !w.Is(0xff9ffc1f, 0xd61f0000):
		refused = "the kernel cannot probe a jump or return that authenticates its address"
	case in.Flow == isa.Stop, w.IsHint() && !isSteppableHint(w), w.Is(0xff000000, 0xd4000000), w.Is(0xfff8f01f, 0xd500401f),
		w.Is(0xfff00000, 0xd5100000), w.Is(0xffffffe0, 0xd53b4220):
		refused = reasonSystem
	case w.Is(0x3f000000, 0x08000000):
		refused = "the kernel cannot probe an atomic instruction"
	case literal, w.Is(0x3b200c00, 0x19000400):
		// Before commit acc450aa0709 the kernel accepts a literal load, and crashes on it.
		refused = "the kernel cannot step over this load or copy"
	}
	return direct || w.IsIndirect() || w.Is(0x1f000000, 0x10000000), refused // The last is adr or adrp.
}

// isSteppableHint recognizes nop, xpaclri, the hints that sign, and bti.
func isSteppableHint(w a64.Word) bool {
	return slices.Contains([]uint32{0, 7, 8, 10, 24, 25, 26, 27, 32, 34, 36, 38}, w.Bits(5, 7))
}
