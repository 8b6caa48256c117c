package spec

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

func (p *parser) disjunction() Cond { return p.chain("||", p.conjunction) }

func (p *parser) conjunction() Cond { return p.chain("&&", p.condition) }

func (p *parser) chain(operator string, part func() Cond) Cond {
	defer func(depth int) { p.depth = depth }(p.depth)
	c := part()
	for p.accept(operator) {
		p.descend()
		c = &Logic{Or: operator == "||", A: c, B: part()}
	}
	return c
}

func (p *parser) condition() Cond {
	defer func(depth int) { p.depth = depth }(p.depth)
	p.descend()
	if p.accept("!") {
		return &Not{A: p.condition()}
	}
	// A parenthesis opens a cast or a value, unless that reading fails.
	value := *p
	c := value.comparison()
	if value.err == nil || !p.accept("(") {
		*p = value
		return c
	}
	c = p.disjunction()
	p.expect(")", "to close the (")
	if p.err != nil && value.err.At.Start > p.err.At.Start {
		p.err = value.err
	}
	return c
}

// comparison parses EXPR OP LITERAL. EXPR alone means EXPR != 0.
func (p *parser) comparison() Cond {
	c := &Compare{Value: p.unnamedValue()}
	c.Start = p.single(c.Value.Expr).Start
	for _, op := range []string{"==", "!=", "<=", ">=", "<", ">", "~"} {
		if p.accept(op) {
			c.Op, c.Literal = op, p.literal()
			break
		}
	}
	switch {
	case c.Op == "" && p.at("="):
		p.failHere("to compare, write ==")
	case c.Op == "":
		c.Op, c.Literal = "!=", Literal{Span: c.Value.Expr.Span}
	case c.Op == "~" && c.Literal.Kind != String:
		p.fail(c.Literal.Span, `~ takes a glob in double quotes, such as "/api/*"`)
	}
	c.End = p.pos
	return c
}

func (p *parser) literal() Literal {
	p.skipSpace()
	l := Literal{Span: Span{Start: p.pos}}
	switch {
	case p.at(`"`), p.at("'"):
		p.quoted(&l)
	case strings.IndexAny(p.rest(), "+-.0123456789") == 0:
		p.number(&l)
	default:
		l.Kind = Word
		if l.Text, _ = p.name(); l.Text == "" {
			p.failHere(`expected a number, a "string" or an enumerator to compare with`)
		}
	}
	l.End = p.pos
	return l
}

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

// number parses an integer, a float, or a duration such as 1.5ms.
func (p *parser) number(l *Literal) {
	if l.Negative = p.accept("-"); !l.Negative {
		p.accept("+")
	}
	digits := p.take(func(r rune) bool { return isNameRune(r) || strings.ContainsRune(".+-", r) })
	if n, ok := parseUnsigned(digits); ok {
		l.Magnitude, l.Negative = n, l.Negative && n != 0
		switch {
		case len(digits) > 1 && digits[0] == '0' && isDigit(rune(digits[1])):
			l.Notation = LeadingZero
		case digits[0] == '0':
			l.Notation = Prefixed
		}
		if l.Negative && n > 1<<63 {
			p.fail(Span{l.Start, p.pos}, "this number does not fit in 64 bits")
		}
		return
	}
	if d, err := time.ParseDuration(digits); err == nil && d >= 0 {
		l.Magnitude, l.Negative, l.Notation = uint64(d), l.Negative && d != 0, Duration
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
	if l.Negative {
		f = -f
	}
	l.Kind, l.Float, l.Negative = Float, f, false
}
