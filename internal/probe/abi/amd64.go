package abi

import (
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/types"
)

// The DWARF numbers of the first vector register, and of the top of the x87's stack.
const xmm0, st0 addr.Reg = isa.XMM0, 33

var (
	amd64Args    = []addr.Reg{addr.RDI, addr.RSI, addr.RDX, addr.RCX, addr.R8, addr.R9}
	amd64Results = []addr.Reg{addr.RAX, addr.RDX}
	amd64Saved   = []addr.Reg{addr.RBX, addr.RBP, addr.R12, addr.R13, addr.R14, addr.R15}
)

var amd64 = Machine{
	Arch:          addr.AMD64,
	ReturnAddress: wordSize,
	Args:          amd64Args,
	Results:       amd64Results,
	ResultAddress: addr.RDI,
	Saved:         amd64Saved,
	Vector:        xmm0,
	Extended:      true,
	GoArgs:        []addr.Reg{addr.RAX, addr.RBX, addr.RCX, addr.RDI, addr.RSI, addr.R8, addr.R9, addr.R10, addr.R11},
	GoFloats:      15,
	G:             addr.R14,
	Closure:       addr.RDX,
	C:             systemV,
	Follow:        followAMD64,
	FollowWithin:  followWithinAMD64,
	Mentions:      amd64Mentions,
	Callee:        amd64Callee,
	CallSize:      5,
	Operand:       parseAMD64Operand,
	Threads: Threads{
		// The block ends at the thread pointer, and keeps its alignment.
		Executable: func(start addr.Linked, size, align uint64) int64 {
			return -int64(size + (-uint64(start)-size)&(max(align, 1)-1))
		},
		Vector:     8,
		MuslVector: 8,
		Landing:    0xfa1e0ff3,                                                 // endbr64
		Generation: []byte("\x64\x48\x8b\x14\x25\x08\x00\x00\x00\x48\x8b\x05"), // mov %fs:8,%rdx; mov X(%rip),%rax
		Errno: []ErrnoCode{
			{"\x48\x8b\x05", "\x64\x48\x03\x04\x25\x00\x00\x00\x00\xc3", 4, true},  // glibc: mov X(%rip),%rax; add %fs:0,%rax; ret
			{"\x64\x48\x8b\x04\x25\x00\x00\x00\x00\x48\x83\xc0", "\xc3", 1, false}, // musl: mov %fs:0,%rax; add $X,%rax; ret
		},
	},
}

func amd64Callee(code []byte, end addr.Linked) (addr.Linked, bool) {
	c := wire.Little(code)
	opcode, distance := c.U8(), int32(c.U32())
	return end + addr.Linked(distance), opcode == 0xe8 && c.Err() == nil
}

// class is the class of an eightbyte (System V psABI, section 3.2.3). Where two
// meet the greater wins, but for x87, which shares with nothing.
type class uint8

const (
	noClass class = iota
	sseUp
	sse
	integer
	x87
	memory
	byAddress // C++ passes the address of a copy
	unknown
)

const vectorArgs = 8

func systemV(params []*types.Type, result *types.Type, byLLVM bool) Signature {
	s := Signature{Params: make([]Slot, len(params)), Results: make([]Slot, 1)}
	free := freeRegisters{integers: amd64Args}
	switch classes := classify(result); {
	case result.Kind == types.Void:
	case classes[0] == unknown:
		return s
	case classes[0] == x87, result.Kind == types.Complex && result.Size > 16 && isExtended(result):
		s.Results[0] = whole(result.Size, Source{Reg: st0})
	case classes[0] >= memory:
		s.Results[0], _ = free.take(wordSize, [2]class{integer})
		s.Results[0].Indirect = true
	default:
		s.Results[0], _ = (&freeRegisters{integers: amd64Results}).take(result.Size, classes)
	}
	stack := int64(0)
	for i, param := range params {
		classes, size, align := classify(param), param.Size, param.Align()
		indirect := classes[0] == byAddress
		if indirect {
			classes, size, align = [2]class{integer}, wordSize, wordSize
		}
		slot, fits := free.take(size, classes)
		// Each release of LLVM has its own way with an __int128 that does not fit.
		if classes[0] == unknown || !fits && byLLVM && param.Kind == types.Int && size > wordSize {
			break
		}
		if !fits {
			stack = addr.AlignUp(stack, max(align, wordSize))
			slot = whole(size, Source{Reg: addr.RSP, Memory: true, At: wordSize + stack})
			stack += size
		}
		slot.Indirect = indirect
		s.Params[i] = slot
	}
	return s
}

type freeRegisters struct {
	integers []addr.Reg
	vectors  addr.Reg // how many are taken
}

// take gives a value all the registers that it needs, or none.
func (f *freeRegisters) take(size int64, classes [2]class) (Slot, bool) {
	left, slot := *f, Slot{Known: true}
	for i, c := range classes {
		part := Part{Offset: int64(i) * wordSize, Size: min(wordSize, size-int64(i)*wordSize)}
		switch {
		case c == noClass:
			continue
		case c == integer && len(left.integers) > 0:
			part.Reg, left.integers = left.integers[0], left.integers[1:]
		case c == sse && left.vectors < vectorArgs:
			part.Reg = xmm0 + left.vectors
			left.vectors++
		case c == sseUp:
			part.Source = Source{Reg: xmm0 + left.vectors - 1, At: wordSize}
		default:
			return Slot{}, false
		}
		slot.Parts = append(slot.Parts, part)
	}
	*f = left
	return slot, true
}

// classify gives the classes of a value's two eightbytes. From x87 up, the
// first stands for the whole value.
func classify(t *types.Type) [2]class {
	switch passing := Passing(t); {
	case passing == ByAddress:
		return [2]class{byAddress}
	case passing == Undecided, t.Size > 16 && t.Size <= 64 && t.Align() >= t.Size:
		return [2]class{unknown} // A wide vector's place depends on the compiler's flags.
	case t.Size > 16:
		return [2]class{memory}
	}
	c := classifier{steps: maxSteps}
	c.add(t, 0)
	switch first, second := c.classes[0], c.classes[1]; {
	case max(first, second) > x87:
		return [2]class{max(first, second)}
	case (first == x87) != (second == x87):
		return [2]class{memory}
	case first != noClass && second == noClass && t.Size > wordSize, first == noClass && second != noClass:
		return [2]class{unknown} // Unnamed bit-fields count, but are not described.
	case second == sseUp && first != sse:
		c.classes[1] = sse
	}
	return c.classes
}

// maxSteps bounds a walk through a type, which damage can make endless.
const maxSteps = 2000

type classifier struct {
	classes [2]class
	steps   int
}

func (c *classifier) add(t *types.Type, offset int64) {
	c.steps--
	switch {
	case t.Kind == types.Array && t.Count <= 0 && !t.Bound.Valid(): // a flexible member
	case c.steps < 0 || t.Size < 0 || offset+t.Size > 16:
		c.classes[0] = unknown
	case t.IsRecord():
		for _, m := range t.Members() {
			if m.Bits > 0 {
				c.merge(integer, m.Offset/8+offset, (m.Offset%8+m.Bits+7)/8)
			} else if c.steps >= 0 {
				c.add(m.Type, offset+m.Offset/8)
			}
		}
	case t.Kind == types.Array && !t.IsVector():
		for i := range min(t.Count, 16) {
			c.add(t.Elem(), offset+i*t.Elem().Size)
		}
	case offset%t.Align() != 0:
		c.merge(memory, offset, t.Size)
	case t.Kind == types.Float && isExtended(t):
		c.merge(x87, offset, t.Size)
	case t.IsVector() && t.Size < wordSize, t.Kind == types.Opaque && (t.Name != "" || t.Unsupported != ""):
		c.classes[0] = unknown
	case t.Kind == types.Complex:
		c.merge(sse, offset, t.Size)
	case t.Kind == types.Float, t.IsVector():
		c.merge(sse, offset, min(t.Size, wordSize))
		c.merge(sseUp, wordSize, t.Size-wordSize)
	default:
		c.merge(integer, offset, t.Size)
	}
}

func (c *classifier) merge(with class, offset, size int64) {
	for i := offset / wordSize; size > 0 && i <= min(1, (offset+size-1)/wordSize); i++ {
		low, high := min(c.classes[i], with), max(c.classes[i], with)
		switch {
		case high == x87 && low == integer:
			high = integer
		case high == x87 && low != x87 && low != noClass:
			high = memory
		}
		c.classes[i] = high
	}
}

// isExtended reports whether a floating-point type has the x87's format.
func isExtended(t *types.Type) bool {
	switch t.Name {
	case "long double", "_Float64x", "__float80", "complex long double", "complex _Float64x", "complex":
		return t.Size >= 16
	}
	return false
}

// IsExtended reports whether a floating-point type has the x87's format.
func (m *Machine) IsExtended(t *types.Type) bool { return m.Extended && isExtended(t) }
