// Package value is the one encoding of captured values, and their text and
// JSON forms.
//
// An encoded value describes itself: member and enumerator names are inside
// it. So a reader needs no debug information, and a value whose type is known
// only at run time needs no special case. Compression removes the repeats.
//
// A value is a tag byte (its [Kind], plus 0x80 if it was cut) and a payload.
// Trace files store this encoding, so kinds may be added but never renumbered.
// The payload of a new kind must be one text, so that old readers can pass it.
package value

import (
	"encoding/binary"
	"iter"
	"math"

	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Kind says what a value is. The comments give the payload: a number is a
// uvarint, text is a number of bytes and the bytes, and a body is a 32-bit
// little-endian number of bytes and the bytes.
type Kind uint8

// The kinds of value.
const (
	Absent  Kind = iota // nothing: the field does not apply to this event
	Missing             // text: why the value could not be read
	Int                 // zigzag number
	Uint                // number
	Hex                 // number: a pointer, or an integer asked for in hexadecimal
	Bool                // number
	Char                // zigzag number: an integer that is also shown as a character
	Float32             // number: the IEEE 754 bits
	Float64             // number: the IEEE 754 bits
	Digits              // text: a decimal number too wide for the other kinds
	String              // text
	Word                // text: an enumerator, a variant with no content, nil
	Symbol              // number, text: a run-time address, and its name once known
	Struct              // body: for each member, its name as text and its value
	List                // body: values
	Tuple               // body: values, such as a Go function's results
	Variant             // text, body: the variant's name and one value
	Dynamic             // text, body: a run-time type's name and one value
)

const cutBit = 0x80

const reasonDamaged = "damaged in the trace"

// MaxDepth is the deepest nesting that is read; a value below it is missing.
const MaxDepth = 64

// Value is a decoded value. It aliases the bytes that it came from.
type Value struct {
	Kind Kind
	// Cut says that a String or List goes on past what was captured.
	Cut   bool
	Style Style
	// Num holds the number of a kind that has one; signed ones in two's complement.
	Num uint64
	// Text holds the text of a kind that has one.
	Text  []byte
	body  []byte
	depth int
}

// Float returns the number in a Float32 or Float64.
func (v Value) Float() float64 {
	if v.Kind == Float32 {
		return float64(math.Float32frombits(uint32(v.Num)))
	}
	return math.Float64frombits(v.Num)
}

// Next decodes the first value in data and returns the bytes after it. Empty
// data gives Absent. Damaged data gives Missing and no further bytes.
func Next(data []byte) (Value, []byte) { return next(data, 0) }

// NextInteger is a quicker Next for an Int, Uint or Hex. For all else it gives Absent.
func NextInteger(data []byte) (kind Kind, num uint64, rest []byte) {
	if len(data) == 0 || Kind(data[0]) != Int && Kind(data[0]) != Uint && Kind(data[0]) != Hex {
		return Absent, 0, data
	}
	num, size := binary.Uvarint(data[1:])
	if size <= 0 {
		return Absent, 0, data
	}
	if kind = Kind(data[0]); kind == Int {
		num = num>>1 ^ -(num & 1)
	}
	return kind, num, data[1+size:]
}

// Skip returns the bytes after the first value in data.
func Skip(data []byte) []byte {
	kind, _, rest := NextInteger(data)
	if kind == Absent {
		_, rest = Next(data)
	}
	return rest
}

func next(data []byte, depth int) (Value, []byte) {
	if len(data) == 0 {
		return Value{}, nil
	}
	c := wire.Little(data[1:])
	v := Value{Kind: Kind(data[0] &^ cutBit), Cut: data[0]&cutBit != 0, depth: depth}
	switch v.Kind {
	case Int, Char:
		v.Num = uint64(c.Varint())
	case Uint, Hex, Bool, Float32, Float64:
		v.Num = c.ULEB()
	case Missing, Digits, String, Word:
		v.Text = c.Bytes(c.ULEB())
	case Symbol:
		v.Num = c.ULEB()
		v.Text = c.Bytes(c.ULEB())
	case Variant, Dynamic:
		v.Text = c.Bytes(c.ULEB())
		fallthrough
	case Struct, List, Tuple:
		v.body = c.Bytes(uint64(c.U32()))
	case styled:
		v = unwrap(c.Bytes(c.ULEB()), depth)
	case Absent:
	default:
		c.Bytes(c.ULEB())
		v = Value{Kind: Missing, Text: []byte("needs a newer sonde")}
	}
	if depth > MaxDepth || c.Err() != nil || v.Kind == Digits && !isDecimal(v.Text) {
		return Value{Kind: Missing, Text: []byte(reasonDamaged)}, nil
	}
	return v, c.Rest()
}

// Parts yields what is inside a Struct (with each member's name), a List, a
// Tuple, a Variant or a Dynamic.
func (v Value) Parts() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for rest := v.body; len(rest) > 0; {
			var name []byte
			if v.Kind == Struct {
				c := wire.Little(rest)
				name = c.Bytes(c.ULEB())
				rest = c.Rest()
			}
			var part Value
			part, rest = next(rest, v.depth+1)
			if !yield(name, part) {
				return
			}
		}
	}
}

// Member returns the part of v at an index, or Absent.
func (v Value) Member(index int) Value {
	for _, part := range v.Parts() {
		if index--; index < 0 {
			return part
		}
	}
	return Value{}
}

// Content returns the one value inside a Variant or a Dynamic.
func (v Value) Content() Value {
	content, _ := next(v.body, v.depth+1)
	return content
}

// AnyCut reports whether v, or anything inside it, was cut.
func (v Value) AnyCut() bool {
	if v.Cut || len(v.body) == 0 {
		return v.Cut
	}
	for _, part := range v.Parts() {
		if part.AnyCut() {
			return true
		}
	}
	return false
}

// AppendAbsent appends the value of a field that does not apply.
func AppendAbsent(dst []byte) []byte { return append(dst, byte(Absent)) }

// AppendNumber appends an Int, Uint, Hex, Bool, Char, Float32 or Float64, or a
// Symbol that has no name yet. num is as in [Value].
func AppendNumber(dst []byte, kind Kind, num uint64) []byte {
	switch kind {
	case Int, Char:
		return binary.AppendVarint(append(dst, byte(kind)), int64(num))
	case Symbol:
		return AppendSymbol(dst, num, "")
	}
	return binary.AppendUvarint(append(dst, byte(kind)), num)
}

// AppendSymbol appends an address and its name.
func AppendSymbol(dst []byte, address uint64, name string) []byte {
	return AppendName(binary.AppendUvarint(append(dst, byte(Symbol)), address), name)
}

// AppendMissing appends the reason that there is no value.
func AppendMissing(dst []byte, reason string) []byte {
	return AppendName(append(dst, byte(Missing)), reason)
}

// AppendWord appends an enumerator or another bare word.
func AppendWord(dst []byte, word string) []byte { return AppendName(append(dst, byte(Word)), word) }

// AppendDigits appends a number written as JSON would write it.
func AppendDigits(dst []byte, digits string) []byte {
	return AppendName(append(dst, byte(Digits)), digits)
}

// AppendString appends a string of any bytes.
func AppendString[T ~string | ~[]byte](dst []byte, s T, cut bool) []byte {
	return AppendName(append(dst, tag(String, cut)), s)
}

// AppendName appends the name that goes ahead of each member of a Struct.
func AppendName[T ~string | ~[]byte](dst []byte, name T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(name))), name...)
}

// Mark remembers where an unfinished body starts.
type Mark int

// Begin starts a Struct, List or Tuple. Append its parts, then call [End].
func Begin(dst []byte, kind Kind, cut bool) ([]byte, Mark) {
	return beginBody(append(dst, tag(kind, cut)))
}

// BeginNamed starts a Variant or Dynamic. Append one value, then call [End].
func BeginNamed(dst []byte, kind Kind, name string) ([]byte, Mark) {
	return beginBody(AppendName(append(dst, byte(kind)), name))
}

// End finishes the value that was begun at m.
func End(dst []byte, m Mark) []byte {
	binary.LittleEndian.PutUint32(dst[m-4:], uint32(len(dst)-int(m)))
	return dst
}

// CutAt marks the List that was begun at m as cut.
func CutAt(dst []byte, m Mark) { dst[m-5] |= cutBit }

func beginBody(dst []byte) ([]byte, Mark) { return append(dst, 0, 0, 0, 0), Mark(len(dst) + 4) }

func tag(kind Kind, cut bool) byte {
	if cut {
		return byte(kind) | cutBit
	}
	return byte(kind)
}
