package spec

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
)

// postfix parses members, indexes, slices and type assertions.
func (p *parser) postfix() *Expr {
	p.skipSpace()
	start := p.pos
	for e := p.primary(); ; p.descend() {
		outer := &Expr{}
		switch {
		case p.at(".."):
			return e
		case p.at(".("):
			p.assertion(outer)
		case p.accept("->"), p.accept("."):
			p.skipSpace()
			outer.Op = OpMember
			if outer.Name, outer.NameSpan = p.name(); outer.Name == "" {
				p.failHere("expected a member's name")
			}
		case p.accept("["):
			p.subscript(outer)
		default:
			return e
		}
		outer.X, outer.Span = p.single(e), Span{start, p.pos}
		e = outer
	}
}

// subscript parses what follows a [.
func (p *parser) subscript(e *Expr) {
	e.Op = OpIndex
	if !p.at(":") || p.at("::") {
		e.Y = p.enclosed(true)
	}
	if p.accept(":") {
		if e.Op = OpSlice; !p.at("]") {
			e.Z = p.enclosed(false)
		}
	}
	if p.at("..") {
		p.failHere("a range is written with a colon, as in buf[0:n]")
	}
	p.expect("]", "after the index")
}

// assertion parses Go's .(TYPE).
func (p *parser) assertion(e *Expr) {
	p.accept(".")
	open := p.pos
	if length := p.bracketed(); p.err == nil {
		p.pos += length
		e.Op, e.NameSpan = OpAssert, Span{open + 1, p.pos - 1}
		if e.Name = strings.TrimSpace(p.text[open+1 : p.pos-1]); e.Name == "" {
			p.fail(Span{open, p.pos}, "expected a type, as in .(*main.T)")
		}
	}
}

// name takes an identifier, which may be qualified with "::".
func (p *parser) name() (string, Span) {
	start := p.pos
	for p.take(isNameRune); strings.HasPrefix(p.rest(), "::"); p.take(isNameRune) {
		p.pos += len("::")
	}
	return p.text[start:p.pos], Span{start, p.pos}
}

func (p *parser) primary() *Expr {
	e := &Expr{Span: Span{Start: p.pos}}
	switch {
	case p.accept("("):
		inner := *p.enclosed(false)
		p.expect(")", "to close the (")
		inner.Span, inner.Grouped = e.Span, true
		e = &inner
	case p.accept("$"):
		p.special(e)
	case p.accept("%"):
		e.Op = OpRegister
		if e.Name, e.NameSpan = p.name(); e.Name == "" {
			p.failHere("expected a register, such as %rdi")
		}
	case p.atLoad():
		p.load(e)
	case p.at(`"`), p.at("'"):
		e.Op, e.Literal.Start = OpLiteral, p.pos
		p.quoted(&e.Literal)
		e.Literal.End = p.pos
	case p.atNumber():
		e.Op, e.Literal.Start = OpLiteral, p.pos
		p.number(&e.Literal)
		e.Literal.End = p.pos
	default:
		p.variableOrCall(e)
	}
	e.End = p.pos
	return e
}

func (p *parser) atNumber() bool {
	return strings.IndexFunc(strings.TrimPrefix(p.rest(), "."), isDigit) == 0
}

func (p *parser) variableOrCall(e *Expr) {
	if e.Name, e.NameSpan = p.name(); e.Name == "" {
		p.failHere(`expected a value, such as a variable, r->id, $arg1, a number or a "string"`)
	}
	if !strings.HasPrefix(p.rest(), "(") {
		return
	}
	switch name, span := e.Name, e.NameSpan; name {
	case "len":
		p.pos++
		e.Op, e.X, e.Name, e.NameSpan = OpLen, p.enclosed(false), "", Span{}
		p.expect(")", "to close len(")
	case "sizeof":
		ahead := *p
		if e.Op = OpSizeof; ahead.typeName(e) && (e.Number > 0 || isSurelyType(e.Name)) {
			*p = ahead
			return
		}
		p.pos++
		e.X, e.Name, e.NameSpan, e.Number = p.enclosed(false), "", Span{}, 0
		p.expect(")", "to close sizeof(")
	default:
		if !p.spaced {
			p.fail(span, "a probe cannot call the program's functions; there are only len() and sizeof()")
		}
	}
}

// atLoad reports whether perf's +OFF(EXPR) starts here. It is also written +uOFF(EXPR).
func (p *parser) atLoad() bool {
	ahead := *p
	_, ok := ahead.displacement()
	return ok && strings.HasPrefix(ahead.rest(), "(")
}

func (p *parser) displacement() (int64, bool) {
	negative := p.accept("-")
	if negative || p.accept("+") {
		p.accept("u")
	}
	n, ok := parseUnsigned(p.take(isNameRune))
	if negative {
		n = -n
	}
	return int64(n), ok
}

func (p *parser) load(e *Expr) {
	e.Number, _ = p.displacement()
	p.pos++
	e.Op, e.X = OpLoad, p.enclosed(false)
	p.expect(")", "to close the (")
}

var specials = map[string]Op{
	"params": OpParams, "vars": OpVars, "retval": OpRetval, "duration": OpDuration, "tid": OpTID,
	"pid": OpPID, "comm": OpComm, "caller": OpCaller, "line": OpLine,
}

// special parses what follows a $.
func (p *parser) special(e *Expr) {
	name := p.take(isNameRune)
	if op, ok := specials[name]; ok {
		e.Op = op
		return
	}
	span := Span{e.Start, p.pos}
	if digits, ok := strings.CutPrefix(name, "arg"); ok {
		n, err := strconv.ParseUint(digits, 10, 8)
		if err != nil || n == 0 {
			p.fail(span, "arguments are $arg1 to $arg255, counted from 1")
		}
		e.Op, e.Number = OpArg, int64(n)
		return
	}
	known := []string{"$params", "$vars", "$retval", "$duration", "$line", "$pid", "$tid", "$comm", "$caller", "$arg1"}
	if near := text.Nearest("$"+name, slices.Values(known), 1); len(near) > 0 {
		p.fail(span, "no such value; did you mean "+near[0]+"?")
	}
	p.fail(span, "no such value; there are "+strings.Join(known, ", "))
}
