package fetch

import (
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// exit is the state of the program as a call returns.
type exit struct {
	*reader
	frame *frame // at the call's entry
	// fast says that the return address has been taken off the stack.
	fast bool
	// blind, unless empty, is why nothing that the call produces can be read.
	blind plan.Reason
}

// largestCarried is the size of the largest parameter that is kept for the exit.
const largestCarried = 256

// carry makes an object of the entry usable at the exit, by keeping its bits.
// What it points to is then read at the exit.
func (x *exit) carry(o object) object {
	if x.blind != "" {
		return object{typ: o.typ, at: missing(x.blind)}
	}
	var kept place
	for _, c := range o.at.slice(0, 8*min(max(o.typ.Size, 0), largestCarried)) {
		for done := int64(0); done < c.size; done += wordBits {
			n := min(wordBits, c.size-done)
			bits := x.frame.number(place{c}.slice(c.start+done, n), n, false)
			word := plan.AtEntry(bits)
			if leaf, _ := leafAt(o.typ, (c.start+done)/8); x.frame.Go && n == wordBits && leaf.Kind == types.Pointer {
				word = x.followStack(word)
			}
			kept = append(kept, piece{start: c.start + done, size: n, word: word})
		}
	}
	o.at = kept
	return o
}

// stackPointer returns the stack pointer as it is at the return instruction.
func (x *exit) stackPointer() *plan.Expr {
	if x.fast {
		return x.sp().Plus(-x.machine.ReturnAddress)
	}
	return x.sp()
}

// result returns $retval, unless the function has none.
func (x *exit) result() (object, bool) {
	f := x.frame
	first := f.machine.Results[0]
	if f.Go {
		first = f.machine.GoArgs[0]
	}
	o, ok := rawWord(x.reg(first)), true
	if f.described() {
		o, ok = f.lang.result(x)
	} else if f.isRustSymbol() {
		o.at = missing(plan.Uncertain)
	}
	if x.blind != "" {
		o.at = missing(x.blind)
		for i := range o.parts {
			o.parts[i].at = o.at
		}
	}
	return o, ok
}

// resultBy returns the result of a function of C, C++ or Rust.
func (x *exit) resultBy(convention func() abi.Slot) (object, bool) {
	f := x.frame
	o := object{typ: f.table().Of(f.Function.Type())}
	if o.typ.Kind == types.Void {
		return o, false
	}
	switch slot := convention(); {
	case !slot.Known:
		o.at = missing(plan.Uncertain)
	case !f.keepsResult(slot):
		o.at = missing(plan.ResultDropped)
	case !slot.Indirect:
		o.at = x.slot(slot, x.stackPointer())
	case f.AtEntry && (!f.Clone || !f.unit.gcc):
		o.at = inMemory(plan.AtEntry(f.slot(slot, f.sp()).addressOrMissing()))
	case !f.mayBeRewritten() && f.machine.ResultAddress == f.machine.Args[0]:
		o.at = inMemory(x.reg(f.machine.Results[0]))
	default:
		o.at = missing(plan.Uncertain)
	}
	return o, true
}

func (p place) addressOrMissing() *plan.Expr {
	if address := p.address(); address != nil {
		return address
	}
	return plan.Unavailable(plan.Uncertain)
}

// keepsResult reports whether the function still returns what its source does.
// A compiler drops a result that no caller uses.
func (f *frame) keepsResult(slot abi.Slot) bool {
	switch {
	case f.convention() != conventionNormal && f.convention() != conventionNoCall:
		return false
	case f.unit.gcc && f.Clone:
		suffixes := f.cloneSuffixes()
		if strings.Contains(suffixes, "part") {
			return false
		}
		return suffixes != "" && !strings.Contains(suffixes, "isra") || f.callerUsesResult()
	case slot.Indirect && !f.unit.gcc: // LLVM keeps an address that the function writes to.
		return true
	case f.convention() == conventionNoCall, f.mayBeRewritten() && !f.unit.marksRewrites:
		return f.callerUsesResult()
	}
	return true
}

// callerUsesResult reports whether some caller is seen to take a result of one
// word, which the function is then sure to give.
func (f *frame) callerUsesResult() bool {
	result := f.table().Of(f.Function.Type())
	if result.IsRecord() || result.Size > wordSize || f.unit.gcc && !f.prologue().SetsResult {
		return false // gcc also keeps values in the registers that a callee leaves alone.
	}
	calls := f.callSites()
	for _, call := range calls[:min(len(calls), maxCallSites)] {
		for _, read := range f.machine.Follow(f.module.ELF().At(call.returnTo)).Reads {
			if read.Reg == f.machine.Results[0] {
				return true
			}
		}
	}
	return false
}
