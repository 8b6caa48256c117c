// Package isa decodes amd64 and arm64 machine code: instruction boundaries,
// control flow, and what an instruction does to registers and memory.
//
// A probe inside an instruction corrupts the program, so whatever cannot be
// decoded with certainty is reported as such.
package isa

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Set is an instruction set.
type Set struct {
	Arch addr.Arch
	decoding
}

type decoding interface {
	// DecodeInst reads the instruction at the start of code, which lies at address at.
	DecodeInst(code []byte, at addr.Linked) Inst
	// Effect says what an instruction does to registers and memory.
	Effect(in Inst) Effect
	// Operation is equal for instructions that differ only in their operands.
	Operation(in Inst) uint16
	// IsPacked reports whether an instruction works on several numbers at once.
	IsPacked(in Inst) bool
	// review corrects what only a function's instructions together can show.
	review(insts []Inst) []Inst
	// JumpOperand decodes the operand of an indirect jump.
	JumpOperand(in Inst) Operand
	// eachReference reports, without regard to instruction boundaries, everything in
	// code that could be a direct call or jump to targets: either the short ones or the others.
	eachReference(code []byte, at addr.Linked, targets addr.Range, short bool, found func(from, to addr.Linked))
}

// For returns the instruction set of an architecture.
func For(a addr.Arch) (Set, error) {
	switch a {
	case addr.AMD64:
		return Set{a, amd64{}}, nil
	case addr.ARM64:
		return Set{a, arm64{}}, nil
	}
	return Set{}, fmt.Errorf("its code is for %s, and sonde can place probes only in amd64 and arm64 code", a)
}

// Inst is one instruction.
type Inst struct {
	Addr   addr.Linked
	Bytes  []byte
	Target addr.Linked // of a direct jump, branch or call
	Flow   Flow
	// Padding says that the instruction does nothing.
	Padding bool
	// Atomic says that the instruction is part of an arm64 sequence from an exclusive
	// load to its store. A probe there makes the store fail, and the program try for ever.
	Atomic bool
}

// Next returns the address after the instruction.
func (in Inst) Next() addr.Linked { return in.Addr + addr.Linked(len(in.Bytes)) }

// Flow says where control goes after an instruction.
type Flow uint8

// The kinds of flow.
const (
	Undecodable  Flow = iota
	Onward            // to the next instruction
	Call              // to Target, if that is known, and then to the next instruction
	Branch            // to Target or to the next instruction
	Jump              // to Target
	IndirectJump      // anywhere
	TableJump         // somewhere in the same function
	LinkedJump        // to another function, through a slot that the loader fills
	Return
	Stop // nowhere: the instruction traps
)

// Continues reports whether control may go on to the next instruction.
func (f Flow) Continues() bool { return Onward <= f && f <= Branch }

// Dispatches reports whether the flow may go to a case of a switch.
func (f Flow) Dispatches() bool { return f == IndirectJump || f == TableJump }

// IsDirect reports whether the flow is a jump or branch with a Target.
func (f Flow) IsDirect() bool { return f == Branch || f == Jump }

// Effect is what an instruction does to registers and memory. The zero Effect
// may do anything.
type Effect struct {
	Known bool
	// MayFault says that the instruction reads or writes through a pointer.
	MayFault bool
	Clobbers []addr.Reg
	// With CopyBits of 32 or 64, register To gets that many bits of From + Delta.
	CopyBits int
	To, From addr.Reg
	Delta    int64
	Store    StoreKind
	// StoreBase and StoreEnd give the end of a StoreRelative, before any copy.
	StoreBase addr.Reg
	StoreEnd  int64
}

// StoreKind says where an instruction may write to memory.
type StoreKind uint8

// The kinds of store.
const (
	StoreNone     StoreKind = iota
	StoreRelative           // at a constant distance from a register
	StoreGlobal             // to a global or thread-local variable
	StoreAnywhere
)

// EntryFrameSize is how far the canonical frame address lies above the stack
// pointer at a function's entry.
func (s Set) EntryFrameSize() int64 {
	if s.Arch == addr.AMD64 {
		return 8
	}
	return 0
}
