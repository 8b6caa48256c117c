package demangle

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// This file and rustv0type.go read Rust's second scheme, "v0" in the rustc book.

const (
	maxRustDepth = 1000
	maxPunycode  = 1024
	maxBase62    = 11 // digits, for 64 bits
)

// rustReader prints a symbol as it parses it.
type rustReader struct {
	symbol string // after _R, from where back-references count
	at     int
	out    []byte
	muted  bool // in a part that is not printed
	failed bool

	depth, steps int
	lifetimes    uint64 // how many are bound
}

var rustReaders = sync.Pool{New: func() any { return new(rustReader) }}

// rustV0 demangles a symbol that starts with _R, leaving out hashes and any suffix.
func rustV0(symbol string) (string, bool) {
	symbol, _, _ = strings.Cut(symbol, ".")
	symbol, _, _ = strings.Cut(symbol, "$")
	r := rustReaders.Get().(*rustReader)
	defer rustReaders.Put(r)
	*r = rustReader{symbol: symbol[2:], out: r.out[:0]}
	if r.path(true); r.at < len(r.symbol) {
		r.skipPath() // the crate that instantiated it
	}
	return string(r.out), !r.failed && r.at == len(r.symbol) && len(r.out) > 0
}

// next returns 0 at the end, and after a failure.
func (r *rustReader) next() byte {
	if r.failed = r.failed || r.at == len(r.symbol); r.failed {
		return 0
	}
	r.at++
	return r.symbol[r.at-1]
}

func (r *rustReader) take(c byte) bool {
	if r.failed || r.at == len(r.symbol) || r.symbol[r.at] != c {
		return false
	}
	r.at++
	return true
}

func (r *rustReader) require(ok bool) bool {
	r.failed = r.failed || !ok
	return !r.failed
}

func (r *rustReader) write(parts ...string) {
	for _, s := range parts {
		if !r.muted && r.require(len(r.out) < maxName) {
			r.out = append(r.out, s...)
		}
	}
}

// enter starts a production, and returns its letter. The caller ends it with depth--.
func (r *rustReader) enter() byte {
	r.depth++
	r.steps++
	r.require(r.depth <= maxRustDepth && r.steps <= maxSteps)
	return r.next()
}

// list reads items up to an E, and returns their number.
func (r *rustReader) list(separator string, item func()) (n int) {
	for ; !r.failed && !r.take('E'); n++ {
		if n > 0 {
			r.write(separator)
		}
		item()
	}
	return n
}

// base62 reads "_" as 0, "0_" as 1, and so on.
func (r *rustReader) base62() (n uint64) {
	if r.take('_') {
		return 0
	}
	for !r.failed && !r.take('_') {
		digit := r.next()
		switch {
		case isLower(digit):
			digit -= 'a' - 10
		case isUpper(digit):
			digit -= 'A' - 36
		case r.require(isDigit(digit)):
			digit -= '0'
		}
		r.require(n <= (math.MaxUint64-2-uint64(digit))/62)
		n = n*62 + uint64(digit)
	}
	return n + 1
}

// optional reads a number after a letter, which is 0 if the letter is absent.
func (r *rustReader) optional(letter byte) uint64 {
	if !r.take(letter) {
		return 0
	}
	return r.base62() + 1
}

// skipDisambiguator passes over a number that is never printed, such as a crate's hash.
func (r *rustReader) skipDisambiguator() {
	if r.take('s') {
		n := strings.IndexByte(r.symbol[r.at:], '_')
		r.require(n >= 0 && n <= maxBase62)
		r.at += n + 1
	}
}

// backReference reads an earlier part again, after a B.
func (r *rustReader) backReference(read func()) {
	start := r.at - 1
	if to := r.base62(); r.require(to < uint64(start)) && !r.muted {
		after := r.at
		r.at = int(to)
		read()
		r.at = after
	}
}

func (r *rustReader) identifier() string {
	encoded, first := r.take('u'), r.next()
	n := int(first - '0')
	for r.require(isDigit(first) && n <= len(r.symbol)) && n > 0 && r.at < len(r.symbol) && isDigit(r.symbol[r.at]) {
		n = n*10 + int(r.next()-'0')
	}
	if r.take('_'); !r.require(n <= len(r.symbol)-r.at) {
		return ""
	}
	name := r.symbol[r.at : r.at+n]
	if r.at += n; encoded {
		name = fromPunycode(name)
		r.steps += n
		r.require(name != "")
	}
	return name
}

func (r *rustReader) skipPath() {
	outer := r.muted
	r.muted = true
	r.path(false)
	r.muted = outer
}

// path writes generic arguments as f::<T> for a value, and as S<T> for a type.
func (r *rustReader) path(isValue bool) {
	if r.openPath(isValue) {
		r.write(">")
	}
}

// openPath is like path, but leaves out a final > and reports that it did.
func (r *rustReader) openPath(isValue bool) (open bool) {
	switch letter := r.enter(); letter {
	case 'C':
		r.skipDisambiguator()
		r.write(r.identifier())
	case 'N':
		r.nested(isValue)
	case 'M', 'X', 'Y':
		if letter != 'Y' { // where the impl block is
			r.skipDisambiguator()
			r.skipPath()
		}
		r.write("<")
		if r.typ(); letter != 'M' {
			r.write(" as ")
			r.path(false)
		}
		r.write(">")
	case 'I':
		if r.path(isValue); isValue {
			r.write("::")
		}
		r.write("<")
		r.list(", ", r.genericArgument)
		open = true
	case 'B':
		r.backReference(func() { open = r.openPath(isValue) })
	default:
		r.failed = true
	}
	r.depth--
	return open
}

func (r *rustReader) nested(isValue bool) {
	namespace := r.next()
	r.path(isValue)
	number, name := r.optional('s'), r.identifier()
	if !isUpper(namespace) {
		if r.require(isLower(namespace)) && name != "" {
			r.write("::", name)
		}
		return
	}
	switch namespace {
	case 'C':
		r.write("::{closure")
	case 'S':
		r.write("::{shim")
	default:
		r.write("::{", string(rune(namespace)))
	}
	if name != "" {
		r.write(":", name)
	}
	r.write("#", strconv.FormatUint(number, 10), "}")
}

// fromPunycode decodes an identifier by RFC 3492, with _ for its delimiter. It returns "" for a bad one.
func fromPunycode(s string) string {
	const base, least, most, skew = 36, 1, 26, 38
	if len(s) > maxPunycode {
		return ""
	}
	cut := strings.LastIndexByte(s, '_')
	name, rest := []rune(s[:max(cut, 0)]), s[cut+1:]
	for code, at, bias, damp := 0x80, 0, 72, 700; rest != ""; at, damp = at+1, 2 {
		delta := 0
		for weight, k := 1, base; ; k += base {
			if rest == "" || weight > math.MaxInt32 {
				return ""
			}
			digit, threshold := strings.IndexByte("abcdefghijklmnopqrstuvwxyz0123456789", rest[0]), min(max(k-bias, least), most)
			if digit < 0 {
				return ""
			}
			if delta, rest = delta+digit*weight, rest[1:]; digit < threshold {
				break
			}
			weight *= base - threshold
		}
		n := len(name) + 1
		if code, at = code+(at+delta)/n, (at+delta)%n; code > utf8.MaxRune || !utf8.ValidRune(rune(code)) {
			return ""
		}
		name = slices.Insert(name, at, rune(code))
		delta /= damp
		for delta, bias = delta+delta/n, 0; delta > (base-least)*most/2; bias += base {
			delta /= base - least
		}
		bias += base * delta / (delta + skew)
	}
	return string(name)
}
