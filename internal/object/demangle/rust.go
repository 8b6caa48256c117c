package demangle

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// hashLength is that of the last part of a legacy Rust symbol.
const hashLength = len("17h0123456789abcdefE")

// IsRust reports whether a symbol is in one of Rust's schemes.
func IsRust(symbol string) bool {
	if strings.HasPrefix(symbol, "_R") {
		return len(symbol) > 2 && strings.IndexByte("CMXYNI", symbol[2]) >= 0
	}
	return legacyRustEnd(symbol) > 0
}

// legacyRustEnd returns the length of a legacy Rust symbol without its suffix,
// or 0 for other symbols. It looks like C++, but ends with a hash.
func legacyRustEnd(symbol string) int {
	if !strings.HasPrefix(symbol, "_ZN") {
		return 0
	}
	if !strings.HasSuffix(symbol, "E") {
		symbol = symbol[:strings.LastIndex(symbol, "E.")+1]
	}
	n := len(symbol)
	if n > hashLength+3 && symbol[n-hashLength:][:3] == "17h" && strings.Trim(symbol[n-hashLength+3:n-1], "0123456789abcdef") == "" {
		return n
	}
	return 0
}

// legacyRust demangles a symbol in Rust's first scheme, leaving out the hash.
func legacyRust(symbol string) (string, bool) {
	end := legacyRustEnd(symbol)
	if end == 0 {
		return "", false
	}
	var buffer [512]byte
	name := buffer[:0]
	for d := (demangler{rest: symbol[3 : end-hashLength]}); d.rest != ""; {
		part := d.identifier()
		if d.failed {
			return "", false
		}
		if len(name) > 0 {
			name = append(name, "::"...)
		}
		if strings.HasPrefix(part, "_$") {
			part = part[1:] // It is there only because a name cannot start with $.
		}
		name = appendUnescaped(name, part)
	}
	return string(name), true
}

func appendUnescaped(dst []byte, s string) []byte {
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '.' && strings.HasPrefix(s[i:], ".."):
			dst, i = append(dst, "::"...), i+1
		case c == '$':
			code, _, closed := strings.Cut(s[i+1:], "$")
			r, ok := unescape(code)
			if !closed || !ok {
				return append(dst, s[i:]...)
			}
			dst, i = utf8.AppendRune(dst, r), i+len(code)+1
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

func unescape(code string) (rune, bool) {
	for i, known := range [...]string{"LT", "GT", "C", "RF", "LP", "RP", "BP", "SP"} {
		if code == known {
			return rune("<>,&()*@"[i]), true
		}
	}
	hex, ok := strings.CutPrefix(code, "u")
	r, err := strconv.ParseUint(hex, 16, 21)
	return rune(r), ok && err == nil && r >= ' '
}
