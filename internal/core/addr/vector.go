package addr

import "fmt"

// A Reg holds 64 bits, so a 128-bit vector register (xmm on AMD64, v on ARM64)
// is two of them. DWARF numbers only whole registers, so the halves take
// numbers above all of DWARF's.
const firstVector Reg = 0x100

// VectorReg returns the low half (0) or the high half (1) of vector register n.
// The high half's number follows the low half's.
func VectorReg(n, half int) Reg { return firstVector + Reg(2*n+half) }

// Vector is the inverse of VectorReg. It reports false for any other register.
func (r Reg) Vector() (n, half int, ok bool) {
	if r < firstVector || r >= VectorReg(32, 0) {
		return 0, 0, false
	}
	return int(r-firstVector) / 2, int(r-firstVector) % 2, true
}

// Vectors counts the vector registers that every processor of the architecture
// has. AVX-512's xmm16 to xmm31 are not among them.
func (a Arch) Vectors() int { return int(a.pick(16, 32)) }

// DWARFVector returns the low half of the vector register that DWARF gives
// this number, if it is one of those that Vectors counts.
func (a Arch) DWARFVector(number uint64) (Reg, bool) {
	n := number - uint64(a.pick(17, 64))
	if n >= uint64(a.Vectors()) {
		return 0, false
	}
	return VectorReg(int(n), 0), true
}

func (a Arch) vectorName(n, half int) string {
	if a == ARM64 {
		return fmt.Sprintf("v%d.d[%d]", n, half)
	}
	return fmt.Sprintf("xmm%d.%s", n, [...]string{"lo", "hi"}[half])
}
