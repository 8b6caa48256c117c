// Package abi knows where a machine's calling conventions put arguments and
// results, and what else about reading values depends on the architecture.
//
// It states what a convention promises. Whether a function still keeps that
// promise after optimization is for the caller to establish.
package abi

import (
	"iter"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/types"
)

const wordSize = types.PointerSize

// Source is a place at a function's first instruction, or at its return: byte
// At of a register or, if Memory is set, the address Reg+At.
type Source struct {
	Reg    addr.Reg
	Memory bool
	At     int64
}

// Part says where Size bytes of a value are, from Offset on.
type Part struct {
	Offset, Size int64
	Source
}

// Slot is where an argument or result is passed.
type Slot struct {
	// Known is false where the types do not settle it.
	Known bool
	Parts []Part
	// Indirect says that Parts hold the value's address. For a result, that
	// is where the address is at the function's entry.
	Indirect bool
}

// Signature has a slot for each parameter and result.
type Signature struct{ Params, Results []Slot }

// Machine is everything that depends on the architecture.
type Machine struct {
	Arch addr.Arch
	// ReturnAddress is how many bytes a call pushes.
	ReturnAddress int64
	// Args and Results are the integer registers of the C convention.
	Args, Results []addr.Reg
	// ResultAddress is where a function is told to put a result that it returns
	// in memory. If that is among the Args, it also returns the address.
	ResultAddress addr.Reg
	// Saved are the registers that a call preserves.
	Saved []addr.Reg
	// Vector is the first vector register. All registers here have DWARF's numbers.
	Vector addr.Reg
	// Extended says that long double is the x87's format, not binary128.
	Extended bool

	// GoArgs are the integer registers of Go's convention, and GoFloats the
	// number of its floating-point ones. G holds the goroutine, and Closure a
	// closure's context.
	GoArgs     []addr.Reg
	GoFloats   int
	G, Closure addr.Reg
	// GoGap is how many bytes Go leaves free below the arguments on the stack.
	GoGap int64

	// C lays out a function of C or C++. byLLVM allows for that compiler's quirks.
	C func(params []*types.Type, result *types.Type, byLLVM bool) Signature
	// Follow interprets the start of a function's code.
	Follow func(code []byte) *Prologue
	// FollowWithin does so from a later point, where the frame is set up.
	// Addresses then count from what the register base holds there.
	FollowWithin func(code []byte, base addr.Reg) *Prologue
	// Holder finds a register that, on every path to an offset in a function's
	// code, is a copy of an argument's. It is nil where compilers need no such check.
	Holder func(code []byte, arg addr.Reg, at int) (addr.Reg, bool)
	// Mentions yields the places above the stack or frame pointer that any
	// instruction in some code refers to, each after that instruction's offset.
	Mentions func(code []byte) iter.Seq2[int, Source]
	// Callee finds the target of the direct call that ends at an address, given
	// the CallSize bytes before it.
	Callee   func(code []byte, end addr.Linked) (addr.Linked, bool)
	CallSize addr.Linked
	// Operand parses the part of a USDT operand that follows its size.
	Operand func(text string) (Operand, bool)
	// Threads describes thread-local storage.
	Threads Threads
}

// For returns the machine of an architecture, or nil if it is not supported.
func For(arch addr.Arch) *Machine {
	return map[addr.Arch]*Machine{addr.AMD64: &amd64, addr.ARM64: &arm64}[arch]
}

// Arg returns the place of the nth integer argument, from 0, of a function of
// C or of Go. Go's arguments on the stack have no place without their types.
func (m *Machine) Arg(n int64, isGo bool) (Source, bool) {
	regs := m.Args
	if isGo {
		regs = m.GoArgs
	}
	if n < int64(len(regs)) {
		return Source{Reg: regs[n]}, true
	}
	return m.stack((n - int64(len(regs))) * wordSize), !isGo
}

// stack returns a place among the arguments on the stack.
func (m *Machine) stack(offset int64) Source {
	return Source{Reg: m.Arch.SP(), Memory: true, At: m.ReturnAddress + offset}
}

func whole(size int64, at Source) Slot {
	return Slot{Known: true, Parts: []Part{{Size: size, Source: at}}}
}

// Prologue is what a function's first instructions do with what they were
// given, along the path on which no branch is taken. Addresses in the frame
// count from the stack pointer at the function's entry.
type Prologue struct {
	// Frame holds the registers that come to point into the frame, and where.
	// The stack pointer's entry is only right for code by LLVM.
	Frame map[addr.Reg]int64
	// Stores are the writes to the frame, in order.
	Stores []Store
	// Beyond are the writes through a pointer that was loaded from memory. Their
	// From is that pointer's place, and At counts from its value.
	Beyond []Store
	// Reads are the arguments that are used: registers, and places on the stack.
	Reads []Source
	// End is the offset in the code up to which it was followed. Holds has the
	// registers that are then a copy of something that the function was given.
	End   int
	Holds Registers
	// Called is the offset in the code after its first call, or zero.
	Called int
}

// Store is a write to the frame.
type Store struct {
	// Done is the offset in the code from which it has happened.
	Done int
	// Size is zero where only the address At is taken, for a callee to fill.
	At, Size int64
	// Copied is how many of the bytes are a copy of what was in From at the entry.
	Copied int64
	From   Source
}

// Operand is a USDT operand: a register, a constant, or memory at
// Symbol + Offset + Base + Index*Scale.
type Operand struct {
	Memory      bool
	Symbol      string
	Offset      int64
	Base, Index Register
	Scale       int64
}

// Register is part of a register. The zero Register is none.
type Register struct {
	Reg addr.Reg
	// At is the first byte, and Size the number of bytes.
	At, Size int64
	// Signed says that an index is extended with its sign.
	Signed bool
}

// Threads says how thread-local storage is found from the thread pointer.
type Threads struct {
	// Executable gives the offset of the executable's block, from its PT_TLS segment.
	Executable func(start addr.Linked, size, align uint64) int64
	// Vector and MuslVector are the offsets of the pointer to the thread's table
	// of blocks, in glibc and in musl.
	Vector, MuslVector int64
	// Lags says that the kernel learns of a new thread pointer only when the
	// thread next leaves its processor.
	Lags bool
	// StaticDescriptor is the code, after an optional landing pad, of the function
	// in a descriptor whose argument is an offset. If it is zero, such an
	// argument is known by being negative.
	StaticDescriptor uint64
	// Generation is how glibc's __tls_get_addr starts, after an optional
	// Landing pad: the next four bytes lead, from their end, to the loader's
	// count of changes to thread-local storage. It is nil if that has no fixed form.
	Landing    uint32
	Generation []byte
	// Errno has the known forms of __errno_location, after an optional Landing pad.
	Errno []ErrnoCode
}

// ErrnoCode is a function that adds an offset to the thread pointer: Before, an
// operand of Size bytes, and After.
type ErrnoCode struct {
	Before, After string
	Size          int64
	// Indirect says that the operand leads, from its end, to the offset.
	Indirect bool
}

// Realigned stands for the stack pointer once it has been rounded down. It is
// far from every real offset, and only serves to tell slots apart.
const Realigned = -1 << 40
