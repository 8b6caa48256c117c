package spec

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on one probe.
const (
	maxLength = 64 << 10
	maxDepth  = 64
)

// Parse reads one probe. A fault in it is an [*Error].
func Parse(text string) (*Probe, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("a probe of %d bytes is too long; the limit is %d", len(text), maxLength)
	}
	probe := &Probe{Text: strings.TrimSpace(text)}
	if probe.Text == "" {
		return nil, fmt.Errorf("a probe is empty; name a function, as in 'handle(r->id)', or a line, as in srv.c:23")
	}
	p := parser{text: probe.Text}
	p.probe(probe)
	if p.err != nil {
		return nil, p.err
	}
	return probe, nil
}

// parser is a position in a probe. Its first error sticks and moves it to the
// end, so that callers need not check after every step.
type parser struct {
	text  string
	pos   int
	depth int
	err   *Error
	// spaced says that spaces separate the values, as in perf probe.
	spaced bool
	// colonEnds says that a colon belongs to a slice or to ?:, and starts no format.
	colonEnds bool
}

func (p *parser) probe(probe *Probe) {
	p.head(probe)
	p.skipSpace()
	switch {
	case p.accept("("):
		probe.Listed = true
		p.valueList(probe)
		if p.accept("%return") {
			probe.Return = true
		}
	case p.acceptWord("%return"):
		probe.Return = true
		fallthrough
	default:
		p.spaced = true
		for p.skipSpace(); !p.atEnd() && !p.atWord("if"); p.skipSpace() {
			probe.Listed = true
			p.addValue(probe)
			p.accept(",")
		}
		p.spaced = false
	}
	if p.acceptWord("if") {
		if probe.Cond = p.operand(); p.at("=") {
			p.failHere("to compare, write ==")
		}
	}
	if p.skipSpace(); !p.atEnd() {
		p.fail(Span{p.pos, len(p.text)}, "unexpected text; a condition starts with `if`, and its parts are joined by && or ||")
	}
	p.checkReturn(probe)
}

func (p *parser) valueList(probe *Probe) {
	open := p.pos - 1
	for !p.accept(")") {
		if p.atEnd() {
			p.fail(Span{open, open + 1}, "this ( is never closed")
			return
		}
		p.addValue(probe)
		if !p.accept(",") && !p.at(")") && !p.atEnd() {
			p.failHere(`expected , or ) after a value; to pick an overload, put its whole signature in double quotes`)
		}
	}
}

// addValue parses a value and gives it a key that no other value has.
func (p *parser) addValue(probe *Probe) {
	p.skipSpace()
	start := p.pos
	v := p.value()
	taken := func() bool {
		return slices.ContainsFunc(probe.Values, func(other Value) bool { return other.Key == v.Key })
	}
	if taken() && !v.Named {
		v.Key = strings.TrimSpace(p.text[start:p.pos])
	}
	if taken() {
		p.fail(Span{start, p.pos}, fmt.Sprintf("there is already a value called %q; give this one a name, as in other=...", v.Key))
	}
	probe.Values = append(probe.Values, v)
}

// checkReturn refuses what has a meaning only in another kind of probe.
func (p *parser) checkReturn(probe *Probe) {
	if p.err != nil {
		return
	}
	if kind := probe.Location.Kind; probe.Return && (kind == AtLine || kind == AtUSDT || kind == AtFunctionOffset && probe.Location.Offset != 0) {
		p.fail(probe.Location.Span, "only a function has a %return; name the function alone")
	}
}

func (p *parser) fail(at Span, message string) {
	if p.err == nil {
		p.err = &Error{Text: p.text, At: at, Message: message}
	}
	p.pos = len(p.text)
}

func (p *parser) failHere(message string) {
	p.skipSpace()
	_, size := utf8.DecodeRuneInString(p.text[p.pos:])
	p.fail(Span{p.pos, p.pos + size}, message)
}

// descend counts one more level of nesting; the caller restores p.depth.
func (p *parser) descend() {
	if p.depth++; p.depth > maxDepth {
		p.failHere(fmt.Sprintf("nested too deeply; the limit is %d levels", maxDepth))
	}
}

func (p *parser) atEnd() bool { return p.pos == len(p.text) }

func (p *parser) rest() string { return p.text[p.pos:] }

// take consumes the longest run of runes that satisfy ok.
func (p *parser) take(ok func(rune) bool) string {
	start := p.pos
	p.pos = len(p.text) - len(strings.TrimLeftFunc(p.rest(), ok))
	return p.text[start:p.pos]
}

func (p *parser) skipSpace() { p.take(unicode.IsSpace) }

// at reports whether token comes next, after any spaces.
func (p *parser) at(token string) bool {
	return strings.HasPrefix(strings.TrimLeftFunc(p.rest(), unicode.IsSpace), token)
}

func (p *parser) accept(token string) bool {
	if !p.at(token) {
		return false
	}
	p.skipSpace()
	p.pos += len(token)
	return true
}

// atWord is like at, for a token that must not run on into a longer name.
func (p *parser) atWord(word string) bool {
	ahead := *p
	return ahead.accept(word) && ahead.take(isNameRune) == ""
}

func (p *parser) acceptWord(word string) bool { return p.atWord(word) && p.accept(word) }

func (p *parser) expect(token, purpose string) {
	if p.at("=") {
		p.failHere("to compare, write ==")
	}
	if !p.accept(token) {
		p.failHere("expected " + token + " " + purpose)
	}
}

func isNameRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func isDigit(r rune) bool { return '0' <= r && r <= '9' }
