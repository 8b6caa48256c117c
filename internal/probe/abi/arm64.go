package abi

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/isa/a64"
	"github.com/sonde-trace/sonde/internal/object/types"
)

// x8 holds the address of a result that does not fit in registers.
const x8 addr.Reg = 8

var (
	arm64Args  = registerRange(0, 7)
	arm64Saved = registerRange(19, addr.ARM64FP)
)

func registerRange(first, last addr.Reg) (all []addr.Reg) {
	for r := first; r <= last; r++ {
		all = append(all, r)
	}
	return all
}

var arm64 = Machine{
	Arch:          addr.ARM64,
	Args:          arm64Args,
	Results:       arm64Args[:2],
	ResultAddress: x8,
	Saved:         arm64Saved,
	Vector:        a64.V0,
	GoArgs:        registerRange(0, 15),
	GoFloats:      16,
	GoGap:         wordSize,
	G:             28,
	Closure:       26,
	C:             aapcs,
	Follow:        followARM64,
	FollowWithin:  followWithinARM64,
	Holder:        arm64Holder,
	Mentions:      arm64Mentions,
	Callee:        arm64Callee,
	CallSize:      a64.Size,
	Operand:       parseARM64Operand,
	Threads: Threads{
		// The block follows two words at the thread pointer, and keeps its alignment.
		Executable: func(start addr.Linked, _, align uint64) int64 {
			return int64(2*wordSize + (uint64(start)-2*wordSize)&(max(align, 1)-1))
		},
		MuslVector: -wordSize,
		Lags:       true,
		// ldr x0, [x0, #8]; ret
		StaticDescriptor: 0xd65f03c0_f9400400,
	},
}

func arm64Callee(code []byte, end addr.Linked) (addr.Linked, bool) {
	w := a64.At(code)
	distance, _ := w.Distance()
	return end - a64.Size + addr.Linked(distance), w.IsCall()
}

// aapcs follows the Procedure Call Standard for the Arm 64-bit Architecture,
// sections 6.8.2 and 6.9.
func aapcs(params []*types.Type, result *types.Type, _ bool) Signature {
	s := Signature{Params: make([]Slot, len(params)), Results: make([]Slot, 1)}
	if result.Kind != types.Void {
		if s.Results[0] = new(arm64Used).take(result); s.Results[0].Indirect {
			s.Results[0].Parts[0].Reg = x8
		}
	}
	var used arm64Used
	for i, param := range params {
		if s.Params[i] = used.take(param); !s.Params[i].Known {
			break
		}
	}
	return s
}

// arm64Used counts the registers, and the bytes of stack, that are taken.
type arm64Used struct{ integers, vectors, stack int64 }

func (u *arm64Used) take(t *types.Type) Slot {
	steps := maxSteps
	manner, uniform := Passing(t), homogeneous(t, &steps)
	switch {
	case manner == Undecided, t.Size < 0 && manner != ByAddress, steps < 0,
		t.Kind == types.Opaque && (t.Name != "" || t.Unsupported != ""), t.IsVector() && t.Size < wordSize:
		return Slot{}
	case manner == AsInC && 1 <= uniform.count && uniform.count <= 4:
		if u.vectors += uniform.count; u.vectors <= vectorArgs {
			slot := Slot{Known: true}
			for i := range uniform.count {
				slot.Parts = append(slot.Parts, Part{i * uniform.size, uniform.size, Source{Reg: a64.V0 + addr.Reg(u.vectors-uniform.count+i)}})
			}
			return slot
		}
		return u.push(t.Size, naturalAlign(t))
	case manner == ByAddress, t.Size > 2*wordSize:
		slot := u.takeIntegers(wordSize, wordSize)
		slot.Indirect = true
		return slot
	}
	return u.takeIntegers(t.Size, naturalAlign(t))
}

// takeIntegers never splits a value, and uses no register after one has not fitted.
func (u *arm64Used) takeIntegers(size, align int64) Slot {
	if align > wordSize {
		u.integers = addr.AlignUp(u.integers, 2)
	}
	slot := Slot{Known: true}
	for offset := int64(0); offset < size; offset += wordSize {
		slot.Parts = append(slot.Parts, Part{offset, min(wordSize, size-offset), Source{Reg: addr.Reg(u.integers)}})
		if u.integers++; u.integers > int64(len(arm64Args)) {
			return u.push(size, align)
		}
	}
	return slot
}

func (u *arm64Used) push(size, align int64) Slot {
	at := addr.AlignUp(u.stack, min(max(align, wordSize), 2*wordSize))
	u.stack = at + size
	return whole(size, Source{Reg: addr.ARM64SP, Memory: true, At: at})
}

// naturalAlign leaves out an alignment that was asked for a record as a whole.
func naturalAlign(t *types.Type) int64 {
	if !t.IsRecord() {
		return t.Align()
	}
	return t.MemberAlign()
}

// elements describes a value made of floating-point numbers of one size, or of
// short vectors of one size, with no padding. Any other has a count of -1.
type elements struct {
	count, size int64
	vector      bool
}

var mixed = elements{count: -1}

func homogeneous(t *types.Type, steps *int) elements {
	switch *steps--; {
	case *steps < 0 || t.Size < 0 || t.Size > 64:
		return mixed
	case t.Kind == types.Float:
		return elements{count: 1, size: t.Size}
	case t.Kind == types.Complex:
		return elements{count: 2, size: t.Size / 2}
	case t.IsVector() && (t.Size == wordSize || t.Size == 2*wordSize):
		return elements{count: 1, size: t.Size, vector: true}
	case t.Kind == types.Array && !t.IsVector() && t.Count > 0:
		e := homogeneous(t.Elem(), steps)
		e.count = max(-1, e.count*t.Count)
		return e
	case t.IsRecord():
		return homogeneousRecord(t, steps)
	}
	return mixed
}

func homogeneousRecord(t *types.Type, steps *int) (all elements) {
	for _, m := range t.Members() {
		switch e := homogeneous(m.Type, steps); {
		case e.count == 0:
		case e.count < 0, all.count > 0 && (e.size != all.size || e.vector != all.vector):
			return mixed
		case t.Kind == types.Union:
			all = elements{max(all.count, e.count), e.size, e.vector}
		default:
			all = elements{all.count + e.count, e.size, e.vector}
		}
	}
	if all.count > 0 && all.count*all.size != t.Size {
		return mixed
	}
	return all
}
