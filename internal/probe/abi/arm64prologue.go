package abi

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

type arm64Follower struct {
	follower
	// constants has the registers that were last set to a known number.
	constants map[addr.Reg]int64
	// moved is the offset in the code after the last change to the stack pointer.
	moved int
}

func followARM64(code []byte) *Prologue {
	return (&arm64Follower{follower: follower{base: addr.ARM64SP}}).follow(code)
}

func followWithinARM64(code []byte, base addr.Reg) *Prologue {
	return (&arm64Follower{follower: follower{base: base, lowest: Realigned / 2, settled: true}}).follow(code)
}

func (f *arm64Follower) follow(code []byte) *Prologue {
	f.begin(addr.ARM64SP, a64.V0+32)
	f.regs[a64.Zero], f.constants = held{}, map[addr.Reg]int64{}
	for i := 0; i < longestPrologue && f.done+a64.Size <= len(code); i++ {
		w := a64.At(code[f.done:])
		if f.done += a64.Size; !f.step(w) {
			break
		}
		if !f.regs[addr.ARM64SP].isFrame {
			break
		}
		f.End = f.done
	}
	if f.Frame[addr.ARM64SP] == 0 { // The frame may be set up on another path.
		delete(f.Frame, addr.ARM64SP)
	}
	return f.finish()
}

// step interprets one instruction, and reports whether to go on.
func (f *arm64Follower) step(w a64.Word) bool {
	distance, direct := w.Distance()
	_, _, literal := w.Literal()
	switch a, accesses := w.Access(); {
	case accesses:
		f.access(a)
	case w.IsArithmetic():
		f.arithmetic(w)
	case w.Is(0x0e000000, 0x0e000000):
		f.floating(w)
	case isCall(w), w.Is(0xffe0001f, 0xd4000001): // or svc
		f.call(w)
	case w.IsJump():
		f.done += max(0, int(distance)-a64.Size)
		return distance > 0
	case direct:
		return f.branch(w, distance)
	case w.Is(0x3b200c00, 0x38200800), literal: // a load or store with an index, or of a constant
		f.indexed(w, literal)
	case w.Is(0xfff00000, 0xd5300000): // mrs
		f.set(w.Reg(0), held{})
	default:
		return w.IsHint() || w.Is(0xfffff01f, 0xd503301f) // or a barrier
	}
	return true
}

func (f *arm64Follower) get(r addr.Reg) held {
	f.noteRead(f.regs[r])
	return f.regs[r]
}

func (f *arm64Follower) set(r addr.Reg, value held) {
	if delete(f.constants, r); r == a64.Zero {
		return
	}
	f.regs[r] = value
	if _, seen := f.Frame[r]; !seen && value.isFrame && slices.Contains(arm64Saved, r) {
		f.Frame[r] = value.at
	}
	if r == addr.ARM64SP {
		f.moved = f.done
	}
}

// grow records how far the stack pointer has come down. A prologue moves it by
// constants and rounds it; alloca goes through another register.
func (f *arm64Follower) grow() {
	if sp := f.regs[addr.ARM64SP]; !f.settled && sp.isFrame {
		f.Frame[addr.ARM64SP] = min(f.Frame[addr.ARM64SP], sp.at)
	}
}

func (f *arm64Follower) access(a a64.Access) {
	base := f.get(a.Base)
	for i, r := range a.Regs {
		offset := a.Offset + int64(i)*a.Size
		if a.Load {
			value := f.through(base, offset, a.Size)
			f.noteRead(value)
			f.set(r, value)
		} else {
			f.storeAt(base, offset, a.Size, f.get(r))
		}
	}
	if a.Step != 0 {
		f.set(a.Base, held{isFrame: base.isFrame, at: base.at + a.Step})
		f.grow()
	}
}

func (f *arm64Follower) indexed(w a64.Word, literal bool) {
	r, loads := w.Reg(0), literal || w.Bits(22, 2) != 0
	if w.Bits(26, 1) == 1 {
		r, loads = w.Vector(0), literal || w.Bits(22, 1) == 1
	}
	if !literal {
		f.get(w.RegOrSP(5))
		f.get(w.Reg(16))
	}
	if loads {
		f.set(r, held{})
	} else {
		f.get(r)
	}
}

func (f *arm64Follower) arithmetic(w a64.Word) {
	to := w.Result()
	constant, isConstant := f.constant(w)
	value := f.computed(w).limit(w.Width())
	if value.isFrame && to != addr.ARM64SP && to != addr.ARM64FP && to != a64.Zero {
		f.Stores = append(f.Stores, Store{Done: f.done, At: value.at})
	}
	if f.set(to, value); isConstant {
		f.constants[to] = constant
	}
	if to == addr.ARM64SP && (w.RegOrSP(5) == addr.ARM64SP || value.at == Realigned) {
		f.grow()
	}
}

// constant returns the number that movz or movk leaves in its register.
func (f *arm64Follower) constant(w a64.Word) (int64, bool) {
	shift := 16 * w.Bits(21, 2)
	part := int64(w.Bits(5, 16)) << shift
	if before, known := f.constants[w.Reg(0)]; known && w.Is(0x7f800000, 0x72800000) {
		return before&^(0xffff<<shift) | part, true
	}
	return part, w.Is(0x7f800000, 0x52800000)
}

// computed notes what an integer operation reads, and returns its result.
func (f *arm64Follower) computed(w a64.Word) held {
	rotate, last := int64(w.Bits(16, 6)), int64(w.Bits(10, 6))
	switch from, delta, copies := w.Copy(); {
	case copies && delta == 0:
		return f.get(from)
	case copies:
		value := f.get(from)
		return held{isFrame: value.isFrame, at: value.at + delta}
	case w.Is(0x1f000000, 0x10000000), w.Is(0x1f800000, 0x12800000): // adr, or a constant
		return held{}
	case w.Is(0x1f800000, 0x12000000): // logic with a constant
		return f.masked(w, f.get(w.Reg(5)), rotate, last)
	case w.Is(0x7f800000, 0x33000000): // bfi keeps the bits below those that it inserts.
		f.get(w.Reg(5))
		if rotate > last {
			return f.regs[w.Reg(0)].limit((8*w.Width() - rotate) / 8)
		}
	case w.Is(0x3f800000, 0x13000000): // a shift or an extension
		if value := f.get(w.Reg(5)); rotate%8 == 0 && rotate <= last {
			return value.skip(rotate / 8).limit((last - rotate + 1) / 8)
		}
	case w.Is(0xbfe0fc00, 0x8b206000): // add or sub of a register, which may be to sp
		value := f.get(w.RegOrSP(5))
		f.get(w.Reg(16))
		if amount, known := f.constants[w.Reg(16)]; known && value.isFrame {
			return held{isFrame: true, at: value.at + amount*(1-2*int64(w.Bits(30, 1)))}
		}
	default:
		f.noteOperands(w)
	}
	return held{}
}

func (f *arm64Follower) noteOperands(w a64.Word) {
	f.get(w.Reg(5))
	if !w.Is(0x5fe00000, 0x5ac00000) && !w.Is(0x1fe00800, 0x1a400800) { // These have one register.
		f.get(w.Reg(16))
	}
	if w.Is(0x1f000000, 0x1b000000) { // madd
		f.get(w.Reg(10))
	}
}

// masked returns the result of and with a constant: a run of last+1 ones, rotated right.
func (f *arm64Follower) masked(w a64.Word, value held, rotate, last int64) held {
	switch isRun := int64(w.Bits(22, 1)) == w.Width()/8 && last < 8*w.Width(); {
	case w.Bits(29, 2) != 0 || !isRun:
	case value.isFrame && w.Result() == addr.ARM64SP && value.at > Realigned/2:
		return held{isFrame: true, at: Realigned}
	case rotate == 0 && last == 0: // This tidies a bool.
		return value.limit(1)
	case rotate == 0:
		return held{size: min(value.size, (last+1)/8), from: value.from}
	}
	return held{}
}

// floating follows the copies among floating-point and vector operations.
func (f *arm64Follower) floating(w a64.Word) {
	size := [...]int64{4, wordSize, 0, 2}[w.Bits(22, 2)]
	switch {
	case w.Is(0xff3ffc00, 0x1e204000): // fmov
		f.set(w.Vector(0), f.regs[w.Vector(5)].limit(size))
	case w.Is(0xbfe0fc00, 0x0ea01c00) && w.Vector(5) == w.Vector(16): // mov
		f.set(w.Vector(0), f.regs[w.Vector(5)].limit(wordSize<<w.Bits(30, 1)))
	case w.Is(0x7f3ffc00, 0x1e260000): // fmov to an integer register
		f.set(w.Reg(0), f.regs[w.Vector(5)].limit(size))
	case w.Is(0x7f3ffc00, 0x1e270000): // fmov from one
		f.set(w.Vector(0), f.get(w.Reg(5)).limit(size))
	case w.Is(0x7f3efc00, 0x1e220000), w.Is(0xbfe0ec00, 0x0e000c00): // scvtf, ucvtf, dup and ins
		f.get(w.Reg(5))
		f.set(w.Vector(0), held{})
	case w.Is(0x5f20fc00, 0x1e200000), w.Is(0x5f200000, 0x1e000000), w.Is(0xbfe0ec00, 0x0e002c00): // other conversions, smov and umov
		f.set(w.Reg(0), held{})
		f.set(w.Vector(0), held{})
	case !w.Is(0x5f203c00, 0x1e202000): // fcmp sets only the flags.
		f.set(w.Vector(0), held{})
	}
}

func (f *arm64Follower) call(w a64.Word) {
	if w.IsIndirect() {
		f.get(w.Reg(5))
	}
	f.Called, f.settled = cmp.Or(f.Called, f.done), true
	for r := range addr.Reg(len(f.regs)) {
		if r != addr.ARM64SP && !slices.Contains(arm64Saved, r) {
			f.set(r, held{})
		}
	}
}

func (f *arm64Follower) branch(w a64.Word, distance int64) bool {
	if !w.IsConditional() {
		f.get(w.Reg(0))
	}
	if distance > 0 {
		return true
	}
	if f.moved > f.done-a64.Size+int(distance) { // This loop probes a large frame.
		delete(f.Frame, addr.ARM64SP)
		return false
	}
	for r := range addr.Reg(len(f.regs)) { // Later rounds of a loop may hold other things.
		if r != addr.ARM64SP && r != f.base && (r != addr.ARM64FP || !f.regs[r].isFrame) {
			f.set(r, held{})
		}
	}
	return true
}

func arm64Mentions(code []byte) iter.Seq2[int, Source] {
	return func(yield func(int, Source) bool) {
		for at := 0; at < len(code); at += a64.Size {
			w := a64.At(code[at:])
			a, _ := w.Access()
			if from, delta, ok := w.Copy(); ok && w.Result() != addr.ARM64SP && w.Result() != addr.ARM64FP {
				a = a64.Access{Base: from, Offset: delta, Regs: []addr.Reg{w.Result()}}
			}
			for i := range a.Regs {
				source := Source{Reg: a.Base, Memory: true, At: a.Offset + int64(i)*a.Size}
				if (a.Base == addr.ARM64SP || a.Base == addr.ARM64FP) && source.At >= 0 && !yield(at, source) {
					return
				}
			}
		}
	}
}
