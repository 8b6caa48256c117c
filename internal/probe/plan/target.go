package plan

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// Target describes the engine that is to run a plan.
type Target interface {
	// CanRead reports whether a site can read a register.
	CanRead(arch addr.Arch, r addr.Reg) bool
	// Cost says what a site on an instruction costs, or else why none may go there.
	Cost(arch addr.Arch, in isa.Inst) (cost Cost, refused string)
	// HasReturnProbe reports whether the engine can catch a return by replacing the
	// return address, more cheaply than by a site on each return instruction.
	HasReturnProbe() bool
}

// Cost is what one pass of a site costs.
type Cost struct {
	Class string // the engine's word for it
	Rank  Rank
	// Trap says that the site is a breakpoint, which is fatal in a copy of the code.
	Trap bool
	// Why, unless empty, says why a cheaper engine has left the site to this one.
	Why string
}

// Rank orders the costs of one engine.
type Rank uint8

// The ranks. A function's entry moves on from a Costly instruction, where it safely can.
const (
	Cheap Rank = iota
	Costly
)
