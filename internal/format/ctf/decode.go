package ctf

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"unicode/utf16"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/ctf/tsdl"
)

// maxEvent bounds an event, both as it is stored and once it is decoded.
const maxEvent = 16 << 20

// An event's values may take this many bytes once decoded, and more for each
// stored bit. Without this bound, empty structures could turn one byte into megabytes.
const freeBytes, bytesPerBit = 4 << 10, 64

var (
	errShort    = errors.New("an event runs past the end of its packet")
	errTooLarge = errors.New("an event is over the limit of 16 MiB")
	errInflated = errors.New("an event is over the limit of 64 bytes of values for each bit")
	errNoOption = errors.New("a variant has no option for its tag")
	errEndless  = errors.New("an event or an element of an array takes no space")
)

// decoder reads fields from a window on a packet. Its first failure sticks.
type decoder struct {
	data []byte
	// Positions count bits from the start of the packet, since alignment does.
	origin   uint64 // of data[0]; it wraps if data starts in an earlier packet
	pos, end uint64
	start    uint64 // of the event
	err      error

	slots   []uint64
	clock   uint64
	eventID uint64
}

func (d *decoder) fail(err error) {
	d.err = cmp.Or(d.err, err)
}

func (d *decoder) align(bits uint64) { d.pos = (d.pos + bits - 1) &^ (bits - 1) }

// bits reads an integer or the bits of a floating-point number.
func (d *decoder) bits(f *field) uint64 {
	d.align(f.Align)
	if d.pos+f.Bits > d.end {
		d.fail(errShort)
		return 0
	}
	b, skip := d.data[(d.pos-d.origin)/8:], d.pos%8
	d.pos += f.Bits
	if len(b) >= 8 && skip+f.Bits <= 64 {
		if f.bigEndian {
			return binary.BigEndian.Uint64(b) << skip >> (64 - f.Bits)
		}
		return binary.LittleEndian.Uint64(b) << (64 - skip - f.Bits) >> (64 - f.Bits)
	}
	var n uint64
	for i := range f.Bits {
		if at := skip + i; f.bigEndian {
			n = n<<1 | uint64(b[at/8]>>(7-at%8)&1)
		} else {
			n |= uint64(b[at/8]>>(at%8)&1) << i
		}
	}
	return n
}

func (d *decoder) integer(f *field) uint64 {
	if f.Variable {
		d.slots[f.slot] = d.leb128(f.Signed)
		return d.slots[f.slot]
	}
	n := d.bits(f)
	if f.Signed {
		n = uint64(int64(n<<(64-f.Bits)) >> (64 - f.Bits))
	}
	d.slots[f.slot] = n
	return n
}

func (d *decoder) leb128(signed bool) (n uint64) {
	octet := field{Type: &tsdl.Type{Align: 8, Bits: 8}}
	for shift := 0; shift < 70; shift += 7 {
		b := d.bits(&octet)
		if n |= b & 0x7f << shift; b >= 0x80 {
			continue
		}
		if signed && b&0x40 != 0 {
			n |= ^uint64(0) << (shift + 7)
		}
		return n
	}
	d.fail(errors.New("an integer is longer than 64 bits"))
	return 0
}

// wideText reads text in UTF-16 or UTF-32, and returns it in UTF-8.
func (d *decoder) wideText(f *field) []byte {
	unit, end := field{Type: &tsdl.Type{Align: 8, Bits: 8 * f.Unit}, bigEndian: f.bigEndian}, ^uint64(0)
	if f.Class == tsdl.Array {
		end = d.pos + 8*d.length(f)
	}
	var units []uint16
	for d.pos+unit.Bits <= end {
		if c := d.bits(&unit); c == 0 {
			break
		} else if f.Unit == 2 {
			units = append(units, uint16(c))
		} else {
			units = utf16.AppendRune(units, rune(c))
		}
	}
	if f.Class == tsdl.Array {
		if d.pos = end; end > d.end {
			d.fail(errShort)
		}
	}
	return []byte(string(utf16.Decode(units)))
}

// text reads a string, or an array of characters up to its first NUL.
func (d *decoder) text(f *field) []byte {
	if d.align(8); d.pos > d.end {
		d.fail(errShort)
		return nil
	}
	if f.Unit > 0 {
		return d.wideText(f)
	}
	rest := d.data[(d.pos-d.origin)/8 : (d.end-d.origin)/8]
	var size uint64
	if f.Class == tsdl.Array {
		size = d.length(f)
	} else if size = uint64(bytes.IndexByte(rest, 0) + 1); size == 0 {
		size = uint64(len(rest)) + 1
	}
	if size > uint64(len(rest)) {
		d.fail(errShort)
		return nil
	}
	d.pos += 8 * size
	if n := bytes.IndexByte(rest[:size], 0); n >= 0 {
		return rest[:n]
	}
	return rest[:size]
}

// length returns the number of an array's elements, or 0 if no event can have that many.
func (d *decoder) length(f *field) uint64 {
	n := f.Length
	if f.source != nil {
		n = d.slots[f.source.slot]
	}
	if n > maxEvent {
		d.fail(errTooLarge)
		return 0
	}
	return n
}

// labelOf returns the index of the first label of an enumeration that covers n, or -1.
func labelOf(labels []tsdl.Label, n uint64) int {
	for i := range labels {
		if label := &labels[i]; n-label.Low <= label.High-label.Low { // This holds for signed bounds too.
			return i
		}
	}
	return -1
}

func (d *decoder) option(variant *field) *field {
	if i := labelOf(variant.choices, d.slots[variant.source.slot]); i >= 0 && variant.options[i] != nil {
		return variant.options[i]
	}
	if !variant.Optional {
		d.fail(errNoOption)
	}
	return nil
}

// header reads a field for its effect on the slots, the clock and the event's ID.
func (d *decoder) header(f *field) {
	switch f.Class {
	case tsdl.Integer:
		n := d.integer(f)
		if f.role == roleEventID {
			d.eventID = n
		} else if f.role == roleClock && d.err == nil {
			d.advanceClock(n, f.Bits)
		}
	case tsdl.Struct:
		d.align(f.Align)
		for _, m := range f.members {
			d.header(m)
		}
	case tsdl.Variant:
		if option := d.option(f); option != nil {
			d.header(option)
		}
	default:
		var scratch [128]byte
		d.appendValue(scratch[:0], f)
	}
}

// advanceClock takes the clock's low bits. If they went down, they wrapped once.
func (d *decoder) advanceClock(low, bits uint64) {
	mask := uint64(1)<<bits - 1
	if low &= mask; low < d.clock&mask {
		d.clock += mask + 1
	}
	d.clock = d.clock&^mask | low
}

func (d *decoder) appendValue(dst []byte, f *field) []byte {
	switch {
	case f.Class == tsdl.Integer:
		return appendInteger(dst, f, d.integer(f))
	case f.Class == tsdl.Float && f.Bits == 32:
		return value.AppendNumber(dst, value.Float32, d.bits(f))
	case f.Class == tsdl.Float:
		return value.AppendNumber(dst, value.Float64, d.bits(f))
	case f.isText():
		return value.AppendString(dst, d.text(f), false)
	case f.Class == tsdl.Array:
		return d.appendArray(dst, f)
	case f.Class == tsdl.Struct:
		d.align(f.Align)
		dst, mark := value.Begin(dst, value.Struct, false)
		for _, m := range f.members {
			if d.fits(dst) {
				dst = d.appendValue(value.AppendName(dst, m.name), m)
			}
		}
		return value.End(dst, mark)
	}
	option := d.option(f)
	if option == nil {
		return value.AppendWord(dst, "none")
	} else if f.Optional {
		return d.appendValue(dst, option)
	}
	dst, mark := value.BeginNamed(dst, value.Variant, option.name)
	return value.End(d.appendValue(dst, option), mark)
}

// fits reports whether decoding should go on.
func (d *decoder) fits(decoded []byte) bool {
	if len(decoded) > maxEvent {
		d.fail(errTooLarge)
	} else if len(decoded) > freeBytes && uint64(len(decoded)-freeBytes)/bytesPerBit > d.pos-d.start {
		d.fail(errInflated)
	}
	return d.err == nil
}

func (d *decoder) appendArray(dst []byte, f *field) []byte {
	d.align(f.Align)
	dst, mark := value.Begin(dst, value.List, false)
	for n := d.length(f); n > 0 && d.fits(dst); n-- {
		start := d.pos
		if dst = d.appendValue(dst, f.members[0]); d.pos == start && n > 1024 {
			d.fail(errEndless)
		}
	}
	return value.End(dst, mark)
}

func appendInteger(dst []byte, f *field, n uint64) []byte {
	switch i := labelOf(f.Labels, n); {
	case i >= 0:
		return value.AppendWord(dst, f.Labels[i].Name)
	case f.Boolean:
		return value.AppendNumber(dst, value.Bool, min(n, 1))
	case f.Hex:
		return value.AppendNumber(dst, value.Hex, n<<(64-f.Bits)>>(64-f.Bits))
	case f.Signed:
		return value.AppendNumber(dst, value.Int, n)
	}
	return value.AppendNumber(dst, value.Uint, n)
}
