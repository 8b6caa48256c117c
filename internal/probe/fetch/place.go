package fetch

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

const (
	wordSize = types.PointerSize
	wordBits = 8 * wordSize
	// endless is the size, in bits, of a piece that goes on as far as is wanted.
	endless = 1 << 60
)

// object is a value of the program: its type, and where its bits are.
type object struct {
	typ *types.Type
	at  place
	// bits is the width of a bit-field, and otherwise zero.
	bits int64
	// untyped marks memory whose type is only a default, so that a format or a
	// cast says what is there instead of converting it.
	untyped bool
	// mayPoint marks an untyped variable that could be a pointer as well as an array.
	mayPoint bool
	// parts holds the members of a Go function's several results.
	parts []object
}

// place says where an object's bits are, as pieces in ascending order. Bits
// that no piece covers were optimized out.
type place []piece

// piece holds size bits of an object, from its bit start. They begin skip bits
// into word, or into the memory at address.
type piece struct {
	start, size, skip int64
	word, address     *plan.Expr
	// copied, unless nil, is a copy of the memory at address.
	copied *plan.Memory
	// pointee is set for a pointer that is gone although its target is not.
	pointee func() place
}

func inWord(x *plan.Expr) place {
	if x.Op == plan.OpUnavailable {
		return place{{size: endless, word: x}}
	}
	return place{{size: wordBits, word: x}}
}

func inMemory(address *plan.Expr) place {
	if address.Op == plan.OpUnavailable {
		return inWord(address)
	}
	return place{{size: endless, address: address}}
}

func missing(reason plan.Reason) place { return inWord(plan.Unavailable(reason)) }

// constant returns the place of bytes that the debug information holds.
func constant(data []byte) place {
	var p place
	for i := 0; i < min(len(data), plan.MaxString); i += wordSize {
		var word [wordSize]byte
		n := copy(word[:], data[i:])
		p = append(p, piece{start: 8 * int64(i), size: 8 * int64(n), word: plan.Const(binary.LittleEndian.Uint64(word[:]))})
	}
	return p
}

// slice returns the place of size bits, from bit start on.
func (p place) slice(start, size int64) place {
	var part place
	for _, c := range p {
		from, to := max(c.start, start), min(c.start+c.size, start+size)
		if from < to {
			c.skip += from - c.start
			c.start, c.size = from-start, to-from
			part = append(part, c)
		}
	}
	return part
}

// from returns the place of everything from a byte on.
func (p place) from(offset int64) place { return p.slice(8*offset, endless) }

// put appends the first size bits of another place, to start at bit start.
func (p place) put(start, size int64, other place) place {
	for _, c := range other.slice(0, size) {
		c.start += start
		p = append(p, c)
	}
	return p
}

// address returns where the object is in memory, or nil if it is not all there.
func (p place) address() *plan.Expr {
	if len(p) != 1 || p[0].address == nil || p[0].start != 0 || p[0].skip%8 != 0 || p[0].size < endless/2 {
		return nil
	}
	return p[0].address.Plus(p[0].skip / 8)
}

// reason returns why none of the first size bits can be read, or nothing.
func (p place) reason(size int64) plan.Reason {
	reason := plan.OptimizedOut
	for _, c := range p {
		switch {
		case c.start >= size:
		case c.word == nil || c.word.Op != plan.OpUnavailable || c.pointee != nil:
			return ""
		default:
			reason = c.word.Reason
		}
	}
	return reason
}

// only returns the place, made unavailable unless cond holds.
func (p place) only(cond *plan.Expr, reason plan.Reason) place {
	guarded := make(place, len(p))
	for i, c := range p {
		if c.address != nil {
			c.address, c.copied = plan.Select(cond, c.address, plan.Unavailable(reason)), nil
		} else if c.word.Op != plan.OpUnavailable {
			c.word = plan.Select(cond, c.word, plan.Unavailable(reason))
		}
		guarded[i] = c
	}
	return guarded
}

// number returns the first n bits of a place, at most 64, extended to a word.
func (r *reader) number(p place, n int64, signed bool) *plan.Expr {
	var x *plan.Expr
	done := int64(0)
	for _, c := range p {
		if c.start != done || done >= n {
			break
		}
		size := min(c.size, n-done)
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

// word returns the pointer, or other whole word, at a byte of a place.
func (r *reader) word(p place, offset int64) *plan.Expr {
	return r.number(p.from(offset), wordBits, false)
}

// merge puts more bits above those of x, which may be nil.
func merge(x, more *plan.Expr, at int64) *plan.Expr {
	if x == nil {
		return more
	}
	return plan.Binary(plan.OpOr, x, plan.Binary(plan.OpShl, more, plan.Const(uint64(at))))
}

// pieceBits returns a word whose low n bits are the first of a piece. It reads
// no byte that holds none of them.
func (r *reader) pieceBits(c piece, n int64) *plan.Expr {
	if c.address == nil {
		return plan.Binary(plan.OpShrU, c.word, plan.Const(uint64(c.skip)))
	}
	var x *plan.Expr
	offset, shift := c.skip/8, c.skip%8
	for done := -shift; done < n; {
		size := int64(1) << (bits.Len64(uint64(min(wordSize, (n-done+7)/8))) - 1)
		var chunk *plan.Expr
		if c.copied != nil && offset+size <= int64(c.copied.Size) {
			chunk = r.loadFrom(c.copied, offset, size)
		} else {
			chunk = r.load(c.address.Plus(offset), size)
		}
		if done < 0 {
			chunk = plan.Binary(plan.OpShrU, chunk, plan.Const(uint64(shift)))
		}
		x = merge(x, chunk, done)
		offset, done = offset+size, done+8*size
	}
	return x
}

// source returns the place that starts at a register or on the stack. sp is
// the stack pointer that the source counts from.
func (r *reader) source(s abi.Source, sp *plan.Expr) place {
	base := sp
	if s.Reg != r.machine.Arch.SP() {
		base = r.reg(s.Reg)
	}
	if s.Memory {
		return inMemory(base.Plus(s.At))
	}
	return inWord(base).from(s.At)
}

// slot returns the place that a calling convention gives a value.
func (r *reader) slot(s abi.Slot, sp *plan.Expr) place {
	var p place
	for _, part := range s.Parts {
		if p = p.put(8*part.Offset, 8*part.Size, r.source(part.Source, sp)); part.Memory && len(s.Parts) == 1 {
			p = r.source(part.Source, sp)
		}
	}
	if s.Indirect {
		return inMemory(r.word(p, 0))
	}
	return p
}

// isWhole reports whether a place has something, and nothing in it is known to be missing.
func (p place) isWhole(size int64) bool {
	return len(p) > 0 && !slices.ContainsFunc(p, func(c piece) bool {
		return c.word != nil && c.word.Op == plan.OpUnavailable && (size < 0 || c.start < 8*size)
	})
}
