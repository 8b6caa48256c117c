package spec

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// shortOctal matches C's escapes of one or two octal digits, which Go lacks.
var shortOctal = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\\([0-7]{1,2})([^0-7]|$)`) })

// quoted parses a string, or one character in single quotes.
func (p *parser) quoted(l *Literal) {
	quote := p.text[p.pos]
	var content []byte
	for p.pos++; !strings.HasPrefix(p.rest(), string(quote)); {
		r, multibyte, rest, err := strconv.UnquoteChar(p.rest(), quote)
		switch {
		case p.atEnd():
			p.fail(Span{l.Start, l.Start + 1}, "this "+string(quote)+" is never closed")
			return
		case err != nil && shortOctal().MatchString(p.rest()):
			digits := shortOctal().FindStringSubmatch(p.rest())[1]
			n, _ := strconv.ParseUint(digits, 8, 8) // The pattern admits nothing else.
			r, rest = rune(n), p.rest()[1+len(digits):]
		case err != nil:
			p.failHere(`no such escape; for a backslash, write \\`)
			return
		}
		if multibyte {
			content = utf8.AppendRune(content, r)
		} else {
			content = append(content, byte(r))
		}
		p.pos = len(p.text) - len(rest)
	}
	p.pos++
	if quote == '\'' && len(content) == 1 {
		l.Magnitude, l.Notation = uint64(content[0]), Character
	} else {
		l.Kind, l.Text = String, string(content)
	}
}

// digits takes the text of a number, in which a sign belongs only to an exponent.
func (p *parser) digits() string {
	start, exponents := p.pos, "eE"
	if strings.HasPrefix(strings.ToLower(p.rest()[:min(2, len(p.rest()))]), "0x") {
		exponents = "pP"
	}
	for p.take(isNameRune); !p.atEnd() && !strings.HasPrefix(p.rest(), ".."); p.take(isNameRune) {
		c := p.text[p.pos]
		if c != '.' && (c != '+' && c != '-' || p.pos == start || !strings.Contains(exponents, p.text[p.pos-1:p.pos])) {
			break
		}
		p.pos++
	}
	return p.text[start:p.pos]
}

// number parses an integer, a float, or a duration such as 1.5ms.
func (p *parser) number(l *Literal) {
	digits := p.digits()
	if n, ok := parseUnsigned(digits); ok {
		suffix := digits[len(strings.TrimRight(digits, "uUlL")):]
		l.Magnitude, l.Unsigned, l.Long = n, strings.ContainsAny(suffix, "uU"), strings.ContainsAny(suffix, "lL")
		switch {
		case len(digits) > 1 && digits[0] == '0' && isDigit(rune(digits[1])):
			l.Notation = LeadingZero
		case digits[0] == '0':
			l.Notation = Prefixed
		}
		return
	}
	if d, err := time.ParseDuration(digits); err == nil {
		l.Magnitude, l.Notation = uint64(d), Duration
		return
	}
	bits := 64
	if single, ok := strings.CutSuffix(strings.ToLower(digits), "f"); ok {
		digits, bits = single, 32
	}
	f, err := strconv.ParseFloat(digits, bits)
	if strings.HasPrefix(digits, "0") && strings.TrimFunc(digits, isDigit) == "" && strings.ContainsAny(digits, "89") {
		p.fail(Span{l.Start, p.pos}, "a leading 0 makes a number octal, which has no 8 or 9")
	}
	if err != nil || !strings.ContainsAny(digits, ".eEpP") {
		p.fail(Span{l.Start, p.pos}, "expected a number of at most 64 bits, or a duration such as 5ms")
	}
	l.Kind, l.Float, l.Long = Float, f, bits == 64
}

// negate makes the minus sign at start part of a number.
func (p *parser) negate(l *Literal, start int) {
	l.Start, l.Float, l.Negative = start, -l.Float, l.Magnitude != 0
	if l.Magnitude > 1<<63 {
		p.fail(l.Span, "this number does not fit in 64 bits")
	}
}
