package flow

import (
	"iter"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
)

type arm64 struct{}

func (arm64) syscall() (string, addr.Reg) { return "\x01\x00\x00\xd4", 8 }

func (arm64) scan(_ *Code, x *index, code []byte, at addr.Linked) {
	for i := int(-at % a64.Size); i+a64.Size <= len(code); i += a64.Size {
		w, from := a64.At(code[i:]), at+addr.Linked(i)
		switch distance, direct := w.Distance(); {
		case w.IsCall():
			x.addCall(from, from+addr.Linked(distance))
		case direct:
			x.addJump(from, from+addr.Linked(distance))
		default:
			if a, isPage, ok := w.Address(from); ok && !isPage {
				x.mark(x.referred, a)
			}
		}
	}
}

func (arm64) hasCall(code []byte) bool {
	for ; len(code) >= a64.Size; code = code[a64.Size:] {
		if w := a64.At(code); w.IsCall() || w.IsIndirect() {
			return true
		}
	}
	return false
}

func (arm64) constant(code []byte) (addr.Reg, uint32, bool) {
	w := a64.At(code)
	return w.Reg(0), w.Bits(5, 16), w.Is(0x7fe00000, 0x52800000) // movz
}

func (a arm64) setsNumber(code []byte, wanted func(uint32) bool) bool {
	for ; len(code) >= a64.Size; code = code[:len(code)-a64.Size] {
		if reg, number, ok := a.constant(code[len(code)-a64.Size:]); ok && reg == 8 {
			return wanted(number)
		}
	}
	return true // Four bytes seldom match by chance.
}

func (arm64) markSequences(f *Func) {
	const (
		longestAtomic = 32 // instructions; a load may have no store
		movX5X7, ret  = 0xaa0703e5, 0xd65f03c0
	)
	word := func(i int) a64.Word { return a64.At(f.Bytes(i)) }
	for i := range f.own {
		w := word(i)
		distance, size, literal := w.Literal()
		switch {
		case literal:
			at := f.Addr(i) + addr.Linked(distance)
			f.freeze(addr.Range{Start: at, End: at + addr.Linked(size)}, "it is a constant, not an instruction")
		case w.IsExclusive() && w.Bits(22, 1) == 1:
			last := i
			for last+1 < min(f.own, i+longestAtomic) && f.Insts[last].Flow != isa.Return && (last == i || !word(last).IsExclusive()) {
				last++
			}
			f.freeze(addr.Range{Start: f.Next(i), End: f.Next(last)}, "a probe inside an atomic sequence would make it loop for ever")
		case w.Is(0xfb200c00, 0x19000400):
			f.freeze(addr.Range{Start: f.Addr(i), End: f.Next(i)}, "the kernel may restart this copy of memory from the instruction before")
		case f.IsSyscall(i) && i > 0 && i+1 < f.own && word(i-1) == movX5X7 && word(i+1) == ret:
			f.freezeCancellation(i) // of musl, and of glibc 2.41
		}
	}
}

// followIndirect does not read the tables of switches. A jump takes the place of
// one instruction, so little is lost by pinning them all.
func (a arm64) followIndirect(f *Func) {
	jumps := f.indirectJumps()
	if len(jumps) == 0 {
		return
	}
	if f.Go != nil {
		for _, table := range f.AddressesTaken() {
			f.pinAddresses(table)
		}
		return
	}
	for i := range f.own {
		if i == 0 || !a64.At(f.Bytes(i-1)).IsLandingMark() { // A case would start with the mark.
			f.Insts[i].marks |= markPinned
		}
	}
	takesLabel := slices.ContainsFunc(f.AddressesTaken(), f.isInner)
	switches := 0
	for _, i := range jumps {
		if a.isSum(f, i) {
			f.Insts[i].marks |= markComputed
			if takesLabel {
				f.Insts[i].marks |= markSwitch
				switches++
			}
		}
	}
	f.hasLabels = takesLabel && switches == 0 || len(f.storedLabels()) > 0
}

// isSum reports whether an indirect jump goes to the sum of two registers.
func (arm64) isSum(f *Func, jump int) bool {
	reg := a64.At(f.Bytes(jump)).Reg(5)
	for i := jump - 1; i >= max(0, jump-lookBack) && f.Insts[i].Flow == isa.Onward; i-- {
		w := a64.At(f.Bytes(i))
		if w.Is(0xff000000, 0x8b000000) && w.Reg(0) == reg {
			return true
		}
		var ok bool
		if reg, ok = f.before(i, reg); !ok {
			break
		}
	}
	return false
}

// references finds adr, and adrp with the add or ldr that completes it.
func (arm64) references(f *Func) iter.Seq[reference] {
	return func(yield func(reference) bool) {
		var pages [32]addr.Linked
		for i := range f.own {
			w := a64.At(f.Bytes(i))
			r, page := reference{inst: i, into: w.Reg(0)}, pages[w.Bits(5, 5)]
			switch a, isPage, ok := w.Address(f.Addr(i)); {
			case isPage:
				pages[w.Bits(0, 5)] = a
			case ok:
				r.to = a
			case w.Is(0xffc00000, 0x91000000) && page != 0:
				r.to = page + addr.Linked(w.Bits(10, 12))
			case w.Is(0xffc00000, 0xf9400000) && page != 0:
				r.to, r.loads = page+8*addr.Linked(w.Bits(10, 12)), true
			}
			if r.to != 0 && !yield(r) {
				return
			}
		}
	}
}

func (arm64) mentions(code []byte, at, target addr.Linked) iter.Seq[addr.Linked] {
	return func(yield func(addr.Linked) bool) {
		for i := int(-at % a64.Size); i+a64.Size <= len(code); i += a64.Size {
			w, from := a64.At(code[i:]), at+addr.Linked(i)
			distance, direct := w.Distance()
			page, isPage, _ := w.Address(from)
			if (direct && from+addr.Linked(distance) == target || isPage && page == target&^0xfff) && !yield(from) {
				return
			}
		}
	}
}

func (arm64) mayWrite(code []byte, reg addr.Reg) bool {
	w := a64.At(code)
	return w.Is(0x0e400000, 0x08400000) && w.Reg(0) == reg // a load of a general register
}

func (arm64) survivesCalls(reg addr.Reg) bool { return 19 <= reg && reg <= 29 }
