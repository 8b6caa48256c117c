package flow

import "math/bits"

// byteClass holds the bytes b for which b&mask is between low and low+more.
type byteClass struct{ mask, low, more byte }

func exactly(b byte) byteClass { return byteClass{0xff, b, 0} }

var anyByte byteClass

func (c byteClass) has(b byte) bool { return b&c.mask-c.low <= c.more }

// pair is a pattern of two bytes.
type pair [2]byteClass

// chunkSize is how much code is searched at once. It stays in the processor's cache between patterns.
const chunkSize = 16 << 10

// matcher finds patterns in a whole file's code, which is on the path to a program's start.
type matcher struct {
	bits    [chunkSize / 64]uint64
	offsets [chunkSize]uint16
}

// find returns the offsets below chunkSize at which the pattern starts. They are valid until the next call.
func (m *matcher) find(code []byte, p pair) []uint16 {
	size := max(0, min(chunkSize, len(code)-1))
	n, words := 0, m.bits[:size/64]
	matchWords(code, p, words)
	for i, word := range words {
		for ; word != 0; word &= word - 1 {
			m.offsets[n%chunkSize] = uint16(i*64 + bits.TrailingZeros64(word))
			n++
		}
	}
	for i := size &^ 63; i < size; i++ {
		if p[0].has(code[i]) && p[1].has(code[i+1]) {
			m.offsets[n] = uint16(i)
			n++
		}
	}
	return m.offsets[:n]
}
