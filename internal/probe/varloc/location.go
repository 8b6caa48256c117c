package varloc

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Sizes of values.
const (
	WordSize = types.PointerSize
	WordBits = 8 * WordSize
	// Endless is the size, in bits, of a piece that goes on as far as is wanted.
	Endless = 1 << 60
)

// Location says where an object's bits are, as pieces in ascending order. Bits
// that no piece covers were optimized out.
type Location []Piece

// Piece holds size bits of an object, from its bit start. They begin skip bits
// into word, or into the memory at address.
type Piece struct {
	Start, Size, Skip int64
	Word, Address     *plan.Expr
	// Copied, unless nil, is a copy of the memory at address.
	Copied *plan.Memory
	// Pointee is set for a pointer that is gone although its target is not.
	Pointee func() Location
}

// InWord returns the location of a value that x computes.
func InWord(x *plan.Expr) Location {
	if x.Op == plan.OpUnavailable {
		return Location{{Size: Endless, Word: x}}
	}
	return Location{{Size: WordBits, Word: x}}
}

// InMemory returns the location of all that lies from an address on.
func InMemory(address *plan.Expr) Location {
	if address.Op == plan.OpUnavailable {
		return InWord(address)
	}
	return Location{{Size: Endless, Address: address}}
}

// Missing returns the location of a value that cannot be read.
func Missing(reason plan.Reason) Location { return InWord(plan.Unavailable(reason)) }

// Constant returns the location of bytes that the debug information holds.
func Constant(data []byte) Location {
	var p Location
	for i := 0; i < min(len(data), plan.MaxString); i += WordSize {
		var word [WordSize]byte
		n := copy(word[:], data[i:])
		p = append(p, Piece{Start: 8 * int64(i), Size: 8 * int64(n), Word: plan.Const(binary.LittleEndian.Uint64(word[:]))})
	}
	return p
}

// slice returns the location of size bits, from bit start on.
func (p Location) slice(start, size int64) Location {
	var part Location
	for _, c := range p {
		from, to := max(c.Start, start), min(c.Start+c.Size, start+size)
		if from < to {
			c.Skip += from - c.Start
			c.Start, c.Size = from-start, to-from
			part = append(part, c)
		}
	}
	return part
}

// From returns the location of everything from a byte on.
func (p Location) From(offset int64) Location { return p.slice(8*offset, Endless) }

// put appends the first size bits of another location, to start at bit start.
func (p Location) put(start, size int64, other Location) Location {
	for _, c := range other.slice(0, size) {
		c.Start += start
		p = append(p, c)
	}
	return p
}

// Address returns where the object is in memory, or nil if it is not all there.
func (p Location) Address() *plan.Expr {
	if len(p) != 1 || p[0].Address == nil || p[0].Start != 0 || p[0].Skip%8 != 0 || p[0].Size < Endless/2 {
		return nil
	}
	return p[0].Address.Plus(p[0].Skip / 8)
}

// Reason returns why none of the first size bits can be read, or nothing.
func (p Location) Reason(size int64) plan.Reason {
	reason := plan.OptimizedOut
	for _, c := range p {
		switch {
		case c.Start >= size:
		case c.Word == nil || c.Word.Op != plan.OpUnavailable || c.Pointee != nil:
			return ""
		default:
			reason = c.Word.Reason
		}
	}
	return reason
}

// Only returns the location, made unavailable unless cond holds.
func (p Location) Only(cond *plan.Expr, reason plan.Reason) Location {
	guarded := make(Location, len(p))
	for i, c := range p {
		if c.Address != nil {
			c.Address, c.Copied = c.Address.Only(cond, reason), nil
		} else if c.Word.Op != plan.OpUnavailable {
			c.Word = c.Word.Only(cond, reason)
		}
		guarded[i] = c
	}
	return guarded
}

// Number returns the first n bits of a location, at most 64, extended to a word.
func (r *Reader) Number(p Location, n int64, signed bool) *plan.Expr {
	var x *plan.Expr
	done := int64(0)
	for _, c := range p {
		if c.Start != done || done >= n {
			break
		}
		size := min(c.Size, n-done)
		if size == n {
			return r.pieceBits(c, size).Extend(int(n), signed)
		}
		x = merge(x, r.pieceBits(c, size).Extend(int(size), false), done)
		done += size
	}
	switch {
	case x == nil || done < n && x.Op != plan.OpUnavailable:
		return plan.Unavailable(plan.OptimizedOut)
	case signed:
		return x.Extend(int(n), true)
	}
	return x
}

// Word returns the pointer, or other whole word, at a byte of a location.
func (r *Reader) Word(p Location, offset int64) *plan.Expr {
	return r.Number(p.From(offset), WordBits, false)
}

// merge puts more bits above those of x, which may be nil.
func merge(x, more *plan.Expr, at int64) *plan.Expr {
	if x == nil {
		return more
	}
	return x.Or(plan.Binary(plan.OpShl, more, plan.Const(uint64(at))))
}

// pieceBits returns a word whose low n bits are the first of a piece. It reads
// no byte that holds none of them.
func (r *Reader) pieceBits(c Piece, n int64) *plan.Expr {
	if c.Address == nil {
		return plan.Binary(plan.OpShrU, c.Word, plan.Const(uint64(c.Skip)))
	}
	var x *plan.Expr
	offset, shift := c.Skip/8, c.Skip%8
	for done := -shift; done < n; {
		size := int64(1) << (bits.Len64(uint64(min(WordSize, (n-done+7)/8))) - 1)
		var chunk *plan.Expr
		if c.Copied != nil && offset+size <= int64(c.Copied.Size) {
			chunk = r.loadFrom(c.Copied, offset, size)
		} else {
			chunk = r.Load(c.Address.Plus(offset), size)
		}
		if done < 0 {
			chunk = plan.Binary(plan.OpShrU, chunk, plan.Const(uint64(shift)))
		}
		x = merge(x, chunk, done)
		offset, done = offset+size, done+8*size
	}
	return x
}

// source returns the location that starts at a register or on the stack. sp is
// the stack pointer that the source counts from.
func (r *Reader) source(s abi.Source, sp *plan.Expr) Location {
	base := sp
	if s.Reg != r.Machine.Arch.SP() {
		base = r.Reg(s.Reg)
	}
	if s.Memory {
		return InMemory(base.Plus(s.At))
	}
	if s.Reg >= r.Machine.Vector {
		return r.inRegister(s.Reg, r.Reg).From(s.At)
	}
	return InWord(base).From(s.At)
}

// slot returns the location that a calling convention gives a value.
func (r *Reader) slot(s abi.Slot, sp *plan.Expr) Location {
	var p Location
	for _, part := range s.Parts {
		if p = p.put(8*part.Offset, 8*part.Size, r.source(part.Source, sp)); part.Memory && len(s.Parts) == 1 {
			p = r.source(part.Source, sp)
		}
	}
	if s.Indirect {
		return InMemory(r.Word(p, 0))
	}
	return p
}

// IsWhole reports whether a location has something, and nothing in it is known to be missing.
func (p Location) IsWhole(size int64) bool {
	return len(p) > 0 && !slices.ContainsFunc(p, func(c Piece) bool {
		return c.Word != nil && c.Word.Op == plan.OpUnavailable && (size < 0 || c.Start < 8*size)
	})
}

// AddressOrMissing is Address with an unavailable expression in place of nil.
func (p Location) AddressOrMissing() *plan.Expr {
	if address := p.Address(); address != nil {
		return address
	}
	return plan.Unavailable(plan.Uncertain)
}
