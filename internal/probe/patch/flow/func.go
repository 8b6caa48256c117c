package flow

import (
	"fmt"
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/isa"
)

// Func is a function, a cold part, or a fragment of code that nothing describes,
// with the padding that follows it.
type Func struct {
	addr.Range
	Insts []Inst // without gaps
	// Err says why the bytes cannot be taken for instructions. Insts is then empty.
	Err error
	Go  *gotab.Func // nil unless it is Go's
	// Declared says that a table or symbol gives the function's start.
	Declared bool

	code              *Code
	bytes             []byte
	own               int  // how many of Insts come before the padding
	sized             bool // Its end is given too.
	hasFrame, hasLSDA bool
	analyzed, traced  bool
	// hasLabels says that addresses within the function are taken, other than for a switch.
	hasLabels  bool
	frozen     []frozen
	shortJumps []jump // that may come from the neighbors, and are not yet verified
}

// Inst is one instruction.
type Inst struct {
	isa.Extent
	Offset uint32 // from the function's start
	marks  mark
	// The direct jumps of the function to one instruction form a list of indexes, plus one.
	firstSource, nextSource int32
}

type mark uint8

const (
	markPinned   mark = 1 << iota // see [Func.Pinned]
	markUnused                    // padding that never runs
	markSwitch                    // an indirect jump that stays in the function
	markComputed                  // an indirect jump to an address that was worked out
	markReached                   // see [Func.Spare]
)

// maxFuncSize is the most bytes of one function that are decoded.
const maxFuncSize = 16 << 20

// decode reads a function that starts with room. It goes on past end, where the
// function is said to stop, for as long as control does.
func (c *Code) decode(room addr.Range, end addr.Linked, declared bool) *Func {
	f := &Func{Range: room, Declared: declared, sized: end > room.Start, code: c, bytes: c.bytes(room)}
	if f.Err = f.sweep(int(end - room.Start)); f.Err == nil {
		f.Err = f.linkJumps()
	}
	if f.Err != nil {
		if f.Insts, f.own, f.End = nil, 0, room.End; f.sized {
			f.End = end
		}
	}
	return f
}

func (f *Func) sweep(declared int) error {
	if declared > maxFuncSize {
		return fmt.Errorf("it has over %d MiB of code", maxFuncSize>>20)
	}
	// Decoding is quicker with bytes to spare.
	c, code := f.code, f.code.ELF.At(f.Start)
	insts, at := c.scratch[:0], 0
	measure := func() (isa.Extent, bool) {
		if at >= len(f.bytes) {
			return isa.Extent{}, false
		}
		e := c.Set.Measure(code[at:], f.Start+addr.Linked(at))
		return e, e.Flow != isa.Undecodable && at+int(e.Size) <= len(f.bytes)
	}
	for runsOn, reach := !f.sized, declared; at < reach || runsOn && at < min(len(f.bytes), maxFuncSize); {
		e, ok := measure()
		if !ok && at >= declared && f.sized {
			break
		} else if !ok || at < declared && at+int(e.Size) > declared {
			return fmt.Errorf("the instruction at %#x cannot be decoded", f.Start+addr.Linked(at))
		}
		insts = append(insts, Inst{Extent: e, Offset: uint32(at)})
		if at >= declared {
			reach = max(reach, f.reachOf(e, at))
		}
		if at += int(e.Size); !e.Padding {
			runsOn = e.Flow.Continues() && (e.Flow != isa.Call || !f.sized)
		}
	}
	f.own = len(insts)
	for e, ok := measure(); ok && (e.Padding || isBreakpoint(e)); e, ok = measure() {
		insts = append(insts, Inst{Extent: e, Offset: uint32(at)})
		at += int(e.Size)
	}
	if c.scratch = insts; at == 0 {
		return fmt.Errorf("the file lacks the code at %#x", f.Start)
	}
	f.Insts, f.End = slices.Clone(insts), f.Start+addr.Linked(at)
	return nil
}

// reachOf returns how far an instruction shows the function to go on, where nothing else says.
func (f *Func) reachOf(e isa.Extent, at int) int {
	named, target := f.Declared && !f.sized, at+int(e.Distance)
	switch room := min(len(f.bytes), maxFuncSize); {
	case named && e.Flow.Dispatches():
		return room
	case target < room && (named && e.Flow.IsDirect() || e.Flow == isa.Branch && target < at+shortReach):
		return target + 1
	}
	return 0
}

// isBreakpoint recognizes int3 and the other traps of one byte, with which linkers fill gaps.
func isBreakpoint(e isa.Extent) bool { return e.Flow == isa.Stop && e.Size == 1 }

// linkJumps lists each instruction's sources, and takes a stray jump for a sign of data.
func (f *Func) linkJumps() error {
	const lockPrefix = 0xf0
	for i := range f.Insts {
		in := &f.Insts[i]
		if !in.Direct {
			continue
		}
		target := f.Target(i)
		if !f.Contains(target) {
			if in.Flow != isa.Call && target != 0 && !f.code.span.Contains(target) {
				return fmt.Errorf("the jump at %#x leads out of the code", f.Addr(i))
			}
			continue
		}
		switch j, exact := f.Find(target); {
		case exact && in.Flow == isa.Call:
			f.Insts[j].marks |= markPinned
		case exact:
			in.nextSource, f.Insts[j].firstSource = f.Insts[j].firstSource, int32(i+1)
		case target == f.Addr(j)+1 && f.Bytes(j)[0] == lockPrefix:
			f.freeze(addr.Range{Start: f.Addr(j), End: target}, "a jump leads into the middle of the instruction")
		default:
			return fmt.Errorf("its instructions overlap at %#x", target)
		}
	}
	return nil
}

// Addr returns the address of the i'th instruction.
func (f *Func) Addr(i int) addr.Linked { return f.Start + addr.Linked(f.Insts[i].Offset) }

// Next returns the address after the i'th instruction.
func (f *Func) Next(i int) addr.Linked { return f.Addr(i) + addr.Linked(f.Insts[i].Size) }

// Target returns where the i'th instruction, a direct jump or call, goes.
func (f *Func) Target(i int) addr.Linked { return f.Addr(i) + addr.Linked(f.Insts[i].Distance) }

// Bytes returns the i'th instruction.
func (f *Func) Bytes(i int) []byte { return f.bytes[f.Insts[i].Offset:][:f.Insts[i].Size] }

func (f *Func) effect(i int) isa.Effect {
	return f.code.Set.Effect(f.code.Set.DecodeInst(f.Bytes(i), f.Addr(i)))
}

// Find returns the instruction that holds an address of the function, and whether it starts there.
func (f *Func) Find(a addr.Linked) (i int, exact bool) {
	if !f.Contains(a) || len(f.Insts) == 0 {
		return 0, false
	}
	offset := uint32(a - f.Start)
	for n := len(f.Insts); n > 1; n -= n / 2 {
		if f.Insts[i+n/2].Offset <= offset {
			i += n / 2
		}
	}
	return i, f.Insts[i].Offset == offset
}

// Sources yields the function's own direct jumps and branches to the i'th instruction.
func (f *Func) Sources(i int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for s := f.Insts[i].firstSource; s > 0 && yield(int(s-1)); {
			s = f.Insts[s-1].nextSource
		}
	}
}

// HasSources reports whether [Func.Sources] yields any.
func (f *Func) HasSources(i int) bool { return f.Insts[i].firstSource > 0 }

// RunsOn reports whether control may run off the function's end, other than by the return of a call.
func (f *Func) RunsOn() bool {
	i := f.own - 1
	for i >= 0 && f.Insts[i].Padding {
		i--
	}
	return i < 0 || f.Insts[i].Flow == isa.Onward || f.Insts[i].Flow == isa.Branch
}

// AfterStackCheck returns where a Go function's own code starts. The check ahead
// of that may grow the stack and then run again from the entry.
func (f *Func) AfterStackCheck() addr.Linked {
	const longestCheck = 8 // instructions, for the largest frames
	start := f.Start
	for i := 0; i < min(longestCheck, f.own); i++ {
		if flow := f.Insts[i].Flow; flow == isa.Branch && f.callsAndRestarts(f.Target(i)) {
			start = f.Next(i)
		} else if flow != isa.Onward {
			break
		}
	}
	return start
}

// callsAndRestarts reports whether the code at a runs straight through one call and back to the entry.
func (f *Func) callsAndRestarts(a addr.Linked) bool {
	calls := 0
	for i, exact := f.Find(a); exact && i < f.own; i++ {
		if flow := f.Insts[i].Flow; flow == isa.Call {
			calls++
		} else if flow != isa.Onward {
			return flow == isa.Jump && f.Target(i) == f.Start && calls == 1
		}
	}
	return false
}
