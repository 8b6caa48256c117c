package plan

import "github.com/sonde-trace/sonde/internal/core/addr"

// Expr computes a 64-bit number at a site. It is unavailable, with a reason, if
// anything that it needs is.
//
// Expressions are immutable and form a graph without cycles. A node, or a
// [Memory], that is reached twice is evaluated once per pass.
type Expr struct {
	Op      Op
	A, B, C *Expr
	K       uint64
	Size    int     // OpLoad
	Memory  *Memory // OpLoad
	Reason  Reason  // OpUnavailable
	Scan    *Scan   // OpScan
	Cond    Cond    // OpTest
}

// Memory is a range of the target's memory that is copied in one piece. If its
// address lies in the first page, what is loaded from it is unavailable because
// of a null pointer.
type Memory struct {
	Addr *Expr
	Size int
	// Len, unless nil, gives how many bytes to copy, up to Size.
	Len *Expr
}

// Op is an operation. Comparisons give 0 or 1.
type Op uint8

// The operations.
const (
	OpConst         Op = iota // K
	OpUnavailable             // never has a value
	OpReg                     // register K, before the instruction runs
	OpBias                    // what to add to a link-time address of this file to get the run-time one
	OpThreadPointer           // the base of thread-local storage
	OpTID                     // the thread's ID, as in events
	OpPID                     // the process's ID, as in events
	OpComm                    // word K, 0 or 1, of the thread's name
	OpDuration                // at an exit: nanoseconds since the entry
	OpLine                    // at an exit: see [Mark]
	OpAtEntry                 // at an exit: what A gave at the call's entry
	OpLoad                    // Size (1, 2, 4 or 8) bytes at offset K of Memory, zero-extended
	OpScan                    // see [Scan.First]
	OpVar                     // in a Scan: variable K
	OpItem                    // see [Each]
	OpTest                    // 1 if Cond, which tests a string, holds, and 0 if it does not
	OpSelect                  // B if A is not zero, else C; the other may be unavailable

	OpAdd
	OpSub
	OpMul
	OpDivU // division by zero is unavailable
	OpDivS
	OpModU
	OpAnd
	OpOr
	OpXor
	OpShl // shift counts are taken modulo 64
	OpShrU
	OpShrS
	OpEq
	OpNe
	OpLtU
	OpLtS
	OpLeU
	OpLeS
)

// Const returns a constant.
func Const(k uint64) *Expr { return &Expr{Op: OpConst, K: k} }

// Unavailable returns an expression that has no value, for the reason given.
func Unavailable(reason Reason) *Expr { return &Expr{Op: OpUnavailable, Reason: reason} }

// Reg returns a register's value.
func Reg(r addr.Reg) *Expr { return &Expr{Op: OpReg, K: uint64(r)} }

// Address returns the run-time address of a link-time address of this file.
func Address(a addr.Linked) *Expr { return (&Expr{Op: OpBias}).Plus(int64(a)) }

// AtEntry returns, for use at an exit, what x gave at the call's entry.
func AtEntry(x *Expr) *Expr {
	if x.Op == OpConst || x.Op == OpUnavailable {
		return x
	}
	return &Expr{Op: OpAtEntry, A: x}
}

// Load returns the 1, 2, 4 or 8 bytes at an address.
func Load(address *Expr, size int) *Expr { return (&Memory{Addr: address, Size: size}).Load(0, size) }

// Load returns 1, 2, 4 or 8 bytes at an offset in m.
func (m *Memory) Load(offset, size int) *Expr {
	if m.Addr.Op == OpUnavailable {
		return m.Addr
	}
	return &Expr{Op: OpLoad, Memory: m, K: uint64(offset), Size: size}
}

// Select returns then if cond is not zero, and otherwise otherwise.
func Select(cond, then, otherwise *Expr) *Expr {
	switch {
	case cond.Op == OpUnavailable:
		return cond
	case cond.Op != OpConst:
		return &Expr{Op: OpSelect, A: cond, B: then, C: otherwise}
	case cond.K != 0:
		return then
	}
	return otherwise
}

// Binary returns a op b, worked out already as far as it can be.
func Binary(op Op, a, b *Expr) *Expr {
	switch {
	case a.Op == OpUnavailable:
		return a
	case b.Op == OpUnavailable:
		return b
	case b.Op != OpConst:
	case a.Op == OpConst:
		if k, ok := op.Apply(a.K, b.K); ok {
			return Const(k)
		}
		return Unavailable(DivisionByZero)
	case op == OpSub:
		return a.Plus(-int64(b.K))
	case b.K == 0 && (op == OpAdd || OpOr <= op && op <= OpShrS):
		return a
	case op == OpAdd && a.Op == OpAdd && a.B.Op == OpConst:
		return a.A.Plus(int64(a.B.K + b.K))
	}
	return &Expr{Op: op, A: a, B: b}
}

// Plus returns x + k.
func (x *Expr) Plus(k int64) *Expr { return Binary(OpAdd, x, Const(uint64(k))) }

// Extend returns the low bits of x, extended to 64 with their sign or with zeros.
func (x *Expr) Extend(bits int, signed bool) *Expr {
	switch {
	case bits >= 64, !signed && x.Op == OpLoad && x.Size*8 <= bits:
		return x
	case signed:
		unused := Const(uint64(64 - bits))
		return Binary(OpShrS, Binary(OpShl, x, unused), unused)
	}
	return Binary(OpAnd, x, Const(1<<bits-1))
}

// Apply computes a binary operation. It fails only on division by zero.
func (op Op) Apply(a, b uint64) (uint64, bool) {
	switch op {
	case OpAdd:
		return a + b, true
	case OpSub:
		return a - b, true
	case OpMul:
		return a * b, true
	case OpDivU, OpDivS, OpModU:
		return op.divide(a, b)
	case OpAnd:
		return a & b, true
	case OpOr:
		return a | b, true
	case OpXor:
		return a ^ b, true
	case OpShl:
		return a << (b % 64), true
	case OpShrU:
		return a >> (b % 64), true
	case OpShrS:
		return uint64(int64(a) >> (b % 64)), true
	}
	if op.compare(a, b) {
		return 1, true
	}
	return 0, true
}

func (op Op) divide(a, b uint64) (uint64, bool) {
	switch {
	case b == 0:
		return 0, false
	case op == OpDivU:
		return a / b, true
	case op == OpDivS:
		return uint64(int64(a) / int64(b)), true
	}
	return a % b, true
}

func (op Op) compare(a, b uint64) bool {
	switch op {
	case OpEq:
		return a == b
	case OpNe:
		return a != b
	case OpLtU:
		return a < b
	case OpLtS:
		return int64(a) < int64(b)
	case OpLeU:
		return a <= b
	}
	return int64(a) <= int64(b)
}

// Split separates an address into a base and a constant.
func (x *Expr) Split() (base *Expr, offset int64) {
	if x.Op == OpAdd && x.B.Op == OpConst {
		return x.A, int64(x.B.K)
	}
	return x, 0
}

// FromReg reports whether x is a register plus a constant.
func (x *Expr) FromReg(r addr.Reg) bool {
	base, _ := x.Split()
	return base.Op == OpReg && addr.Reg(base.K) == r
}
