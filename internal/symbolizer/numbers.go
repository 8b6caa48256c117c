package symbolizer

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// ParseHex reads an address in hexadecimal, with or without 0x.
func ParseHex(s []byte) (uint64, bool) {
	value, rest, ok := hexPrefix(s)
	return value, ok && len(rest) == 0
}

const notHex = 0xff

// hexDigits gives each byte's value as a digit. Digits and letters alternate at
// random in an address, so a test for which it is would often be mispredicted.
var hexDigits = func() (values [256]uint8) {
	for i := range values {
		values[i] = uint8(strings.IndexByte("0123456789abcdef", byte(i)))
		if i >= 'A' && i <= 'F' {
			values[i] = uint8(i - 'A' + 10)
		}
	}
	return values
}()

// hexPrefix reads as many hexadecimal digits as s starts with.
func hexPrefix(s []byte) (value uint64, rest []byte, ok bool) {
	if len(s) > 2 && s[0] == '0' && s[1]|0x20 == 'x' {
		s = s[2:]
	}
	n := 0
	for ; n < len(s); n++ {
		digit := hexDigits[s[n]]
		if digit == notHex {
			break
		}
		if value>>60 != 0 {
			return 1<<64 - 1, nil, false
		}
		value = value<<4 | uint64(digit)
	}
	return value, s[n:], n > 0
}

// AppendHex appends 0x and a number.
func AppendHex(dst []byte, n uint64) []byte {
	size := len("0x") + (bits.Len64(n|1)+3)/4
	dst = slices.Grow(dst, size)[:len(dst)+size]
	word := dst[len(dst)-size:]
	for i := size - 1; i >= 0; i, n = i-1, n>>4 {
		word[i] = "0123456789abcdef"[n&15]
	}
	word[1] = 'x'
	return dst
}

// AppendInt appends a label and a number.
func AppendInt(dst []byte, label string, n int) []byte {
	return appendNumber(append(dst, label...), n)
}

// appendNumber is quick for lines and columns, whose lengths vary at random.
func appendNumber(dst []byte, n int) []byte {
	if uint(n) >= 10_000 {
		return strconv.AppendInt(dst, int64(n), 10)
	}
	u := uint32(n)
	digits := u/1000 | u/100%10<<8 | u/10%10<<16 | u%10<<24
	zeros := bits.TrailingZeros32(digits|1<<24) / 8
	digits = (digits | 0x30303030) >> (8 * zeros)
	return append(dst, byte(digits), byte(digits>>8), byte(digits>>16), byte(digits>>24))[:len(dst)+4-zeros]
}
