package event

import (
	"unsafe"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Stack is a call stack with whatever names were found for it.
type Stack struct {
	Frames []Frame // innermost first
	// Cut says why the stack ends before the thread's first function, if it does.
	Cut string
}

// Size is the number of bytes that the frames take, without their strings.
func (s *Stack) Size() int { return len(s.Frames) * int(unsafe.Sizeof(Frame{})) }

// Frame is one function in a stack. Inlined frames come just ahead of the
// frame that holds them, and share its Address, Object, BuildID and Offset.
type Frame struct {
	Function string // as in Schema; empty if unknown
	Mangled  string
	File     string
	Line     int
	Column   int
	Inlined  bool

	Address addr.Runtime
	// IsReturn says that Address follows a call, so the name is that of the byte before.
	IsReturn bool
	Object   string
	BuildID  addr.BuildID
	Offset   addr.Offset // of Address in Object
}

// Thread is a thread's state at an event, from which its stack can be unwound.
type Thread struct {
	Regs  [addr.MaxRegs]uint64 // by addr.Reg
	Valid uint64               // bit n is set if Regs[n] is known
	// Memory is a copy of the stack from the stack pointer up. It may end early.
	Memory []byte
}
