package varloc

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Exit is the state of the program as a call returns.
type Exit struct {
	*Reader
	frame *Frame // at the call's entry
	// fast says that the return address has been taken off the stack.
	fast bool
	// Blind, unless empty, is why nothing that the call produces can be read.
	Blind plan.Reason
}

// largestCarried is the size of the largest parameter that is kept for the exit.
const largestCarried = 256

// Carry makes an object of the entry usable at the exit, by keeping its bits.
// What it points to is then read at the exit.
func (x *Exit) Carry(o Object) Object {
	if x.Blind != "" {
		return Object{Type: o.Type, At: Missing(x.Blind)}
	}
	var kept Location
	for _, c := range o.At.slice(0, 8*min(max(o.Type.Size, 0), largestCarried)) {
		for done := int64(0); done < c.Size; done += WordBits {
			n := min(WordBits, c.Size-done)
			bits := x.frame.Number(Location{c}.slice(c.Start+done, n), n, false)
			word := plan.AtEntry(bits)
			if leaf, _ := leafAt(o.Type, (c.Start+done)/8); x.frame.Go && n == WordBits && leaf.Kind == types.Pointer {
				word = x.followStack(word)
			}
			kept = append(kept, Piece{Start: c.Start + done, Size: n, Word: word})
		}
	}
	o.At = kept
	return o
}

// stackPointer returns the stack pointer as it is at the return instruction.
func (x *Exit) stackPointer() *plan.Expr {
	if x.fast {
		return x.SP().Plus(-x.Machine.ReturnAddress)
	}
	return x.SP()
}

// Result returns $retval, unless the function has none.
func (x *Exit) Result() (Object, bool) {
	f := x.frame
	first := f.Machine.Results[0]
	if f.Go {
		first = f.Machine.GoArgs[0]
	}
	o, ok := RawWord(x.Reg(first)), true
	if f.Described() {
		o, ok = f.lang.result(x)
	} else if f.IsRustSymbol() {
		o.At = Missing(plan.Uncertain)
	}
	if x.Blind != "" {
		o.At = Missing(x.Blind)
		for i := range o.Parts {
			o.Parts[i].At = o.At
		}
	}
	return o, ok
}

// resultBy returns the result of a function of C, C++ or Rust.
func (x *Exit) resultBy(convention func() abi.Slot) (Object, bool) {
	f := x.frame
	o := Object{Type: f.Types().Of(f.Function.Type())}
	if o.Type.Kind == types.Void {
		return o, false
	}
	switch slot := convention(); {
	case !slot.Known:
		o.At = Missing(plan.Uncertain)
	case !f.keepsResult(slot):
		o.At = Missing(plan.ResultDropped)
	case !slot.Indirect:
		o.At = x.slot(slot, x.stackPointer())
	case f.AtEntry && (!f.Clone || !f.unit.gcc):
		o.At = InMemory(plan.AtEntry(f.slot(slot, f.SP()).AddressOrMissing()))
	case !f.mayBeRewritten() && f.Machine.ResultAddress == f.Machine.Args[0]:
		o.At = InMemory(x.Reg(f.Machine.Results[0]))
	default:
		o.At = Missing(plan.Uncertain)
	}
	return o, true
}

// keepsResult reports whether the function still returns what its source does.
// A compiler drops a result that no caller uses.
func (f *Frame) keepsResult(slot abi.Slot) bool {
	switch {
	case f.convention() != conventionNormal && f.convention() != conventionNoCall:
		return false
	case f.unit.gcc && f.Clone:
		suffixes := f.cloneSuffixes()
		if strings.Contains(suffixes, "part") {
			return false
		}
		return suffixes != "" && !strings.Contains(suffixes, "isra") || f.callerUsesResult(slot)
	case slot.Indirect && !f.unit.gcc: // LLVM keeps an address that the function writes to.
		return true
	case f.convention() == conventionNoCall, f.mayBeRewritten() && !f.unit.marksRewrites:
		return f.callerUsesResult(slot)
	}
	return true
}

// callerUsesResult reports whether some caller is seen to take a result of one
// word, which the function is then sure to give.
func (f *Frame) callerUsesResult(slot abi.Slot) bool {
	result := f.Types().Of(f.Function.Type())
	if result.IsRecord() || result.Size > WordSize || len(slot.Parts) != 1 || f.unit.gcc && isUntouched(f.prologue(), slot.Parts[0].Reg) {
		return false // gcc also keeps values in the registers that a callee leaves alone.
	}
	calls := f.callSites()
	for _, call := range calls[:min(len(calls), maxCallSites)] {
		for _, read := range f.Machine.Follow(f.Module.ELF().At(call.returnTo)).Reads {
			if read.Reg == slot.Parts[0].Reg {
				return true
			}
		}
	}
	return false
}

// Returning returns the state in which the call that enters at f returns.
func (f *Frame) Returning(fast bool, blind plan.Reason) *Exit {
	return &Exit{frame: f, Reader: newReader(f.File), fast: fast, Blind: blind}
}
