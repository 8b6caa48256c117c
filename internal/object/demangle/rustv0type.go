package demangle

import (
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

var rustBasicTypes = [26]string{
	"i8", "bool", "char", "f64", "str", "f32", "", "u8", "isize", "usize", "", "i32", "u32",
	"i128", "u128", "_", "", "", "i16", "u16", "()", "...", "", "i64", "u64", "!",
}

func (r *rustReader) genericArgument() {
	if r.take('L') {
		r.lifetime(r.base62())
	} else {
		r.typeOrConstant()
	}
}

func (r *rustReader) typeOrConstant() {
	if r.take('K') {
		r.constant()
	} else {
		r.typ()
	}
}

func (r *rustReader) typ() {
	switch letter := r.enter(); letter {
	case 0:
		r.failed = true
	case 'R', 'Q':
		if r.write("&"); r.take('L') {
			if index := r.base62(); index != 0 {
				r.lifetime(index)
				r.write(" ")
			}
		}
		if letter == 'Q' {
			r.write("mut ")
		}
		r.typ()
	case 'P':
		r.write("*const ")
		r.typ()
	case 'O':
		r.write("*mut ")
		r.typ()
	case 'A', 'S':
		r.write("[")
		if r.typ(); letter == 'A' {
			r.write("; ")
			r.constant()
		}
		r.write("]")
	case 'T':
		r.tuple(r.typ)
	case 'F':
		r.bind(r.function)
	case 'D':
		r.write("dyn ")
		r.bind(func() { r.list(" + ", r.dynTrait) })
		r.require(r.take('L'))
		if index := r.base62(); index != 0 {
			r.write(" + ")
			r.lifetime(index)
		}
	case 'B':
		r.backReference(r.typ)
	default:
		if isLower(letter) && rustBasicTypes[letter-'a'] != "" {
			r.write(rustBasicTypes[letter-'a'])
		} else {
			r.at--
			r.path(false)
		}
	}
	r.depth--
}

func (r *rustReader) tuple(item func()) {
	if r.write("("); r.list(", ", item) == 1 {
		r.write(",")
	}
	r.write(")")
}

// lifetime names the one that was bound index places ago.
func (r *rustReader) lifetime(index uint64) {
	switch n := r.lifetimes - index; {
	case !r.require(index <= r.lifetimes):
	case index == 0:
		r.write("'_")
	case n < 26:
		r.write("'", string(rune('a'+n)))
	default:
		r.write("'_", strconv.FormatUint(n, 10))
	}
}

// bind reads a for<'a>, if there is one, and then what it applies to.
func (r *rustReader) bind(read func()) {
	outer := r.lifetimes
	if n := r.optional('G'); n > 0 && r.require(n <= uint64(len(r.symbol))) {
		r.steps += int(n)
		for separator := "for<"; r.lifetimes < outer+n; separator = ", " {
			r.lifetimes++
			r.write(separator)
			r.lifetime(1)
		}
		r.write("> ")
	}
	read()
	r.lifetimes = outer
}

func (r *rustReader) function() {
	if r.take('U') {
		r.write("unsafe ")
	}
	if r.take('K') {
		abi := "C"
		if !r.take('C') {
			abi = strings.ReplaceAll(r.identifier(), "_", "-")
		}
		r.write(`extern "`, abi, `" `)
	}
	r.write("fn(")
	r.list(", ", r.typ)
	if r.write(")"); !r.take('u') {
		r.write(" -> ")
		r.typ()
	}
}

// dynTrait puts a trait's associated types among its arguments: Fn<(u8,), Output = ()>.
func (r *rustReader) dynTrait() {
	open := r.openPath(false)
	for ; r.take('p'); open = true {
		if open {
			r.write(", ")
		} else {
			r.write("<")
		}
		r.write(r.identifier(), " = ")
		r.typeOrConstant()
	}
	if open {
		r.write(">")
	}
}

// constant reads the values that stable Rust allows, and strings, arrays and tuples.
func (r *rustReader) constant() {
	switch letter := r.enter(); letter {
	case 'p':
		r.write("_")
	case 'B':
		r.backReference(r.constant)
	case 'a', 's', 'l', 'x', 'n', 'i', 'h', 't', 'm', 'y', 'o', 'j':
		if r.take('n') {
			r.write("-")
		}
		digits := r.hexDigits()
		if n, err := strconv.ParseUint("0"+digits, 16, 64); err == nil {
			r.write(strconv.FormatUint(n, 10))
		} else {
			r.write("0x", digits)
		}
	case 'b':
		value, err := strconv.ParseUint(r.hexDigits(), 16, 1)
		r.require(err == nil)
		r.write(strconv.FormatBool(value == 1))
	case 'c':
		value, err := strconv.ParseUint(r.hexDigits(), 16, 21)
		r.require(err == nil && utf8.ValidRune(rune(value)))
		r.write(quoteRust(rune(value)))
	case 'R':
		if !r.take('e') {
			r.write("&")
			r.constant()
		} else if text, err := hex.DecodeString(r.hexDigits()); r.require(err == nil) {
			r.write(strconv.Quote(string(text)))
		}
	case 'A':
		r.write("[")
		r.list(", ", r.constant)
		r.write("]")
	case 'T':
		r.tuple(r.constant)
	default:
		r.failed = true
	}
	r.depth--
}

func (r *rustReader) hexDigits() string {
	digits, _, closed := strings.Cut(r.symbol[r.at:], "_")
	if r.steps += len(digits); !r.require(closed && strings.Trim(digits, "0123456789abcdef") == "") {
		return ""
	}
	r.at += len(digits) + 1
	return digits
}

func quoteRust(c rune) string {
	if c >= ' ' && c <= '~' || c == '\t' || c == '\n' || c == '\r' {
		return strconv.QuoteRune(c)
	}
	return `'\u{` + strconv.FormatInt(int64(c), 16) + `}'`
}
