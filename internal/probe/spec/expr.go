package spec

import (
	"strings"
	"unicode"
)

// operators has C's binary operators and their precedence, each ahead of any that
// is its prefix. The glob is one more test of equality.
var operators = []struct {
	text  string
	level int
}{
	{"||", 1}, {"&&", 2}, {"|", 3}, {"^", 4}, {"&", 5}, {"==", 6}, {"!=", 6}, {"~", 6}, {"<<", 8}, {">>", 8},
	{"<=", 7}, {">=", 7}, {"<", 7}, {">", 7}, {"+", 9}, {"-", 9}, {"*", 10}, {"/", 10}, {"%", 10},
}

// expr parses a whole expression.
func (p *parser) expr() *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	x := p.binary(1)
	if !p.accept("?") {
		return widenSuffix(x)
	}
	p.descend()
	e := &Expr{Op: OpConditional, X: p.single(widenSuffix(x)), Y: p.enclosed(true)}
	p.expect(":", "between the two values after ?")
	e.Z = p.operand()
	e.Span = Span{x.Start, e.Z.End}
	return widenSuffix(e)
}

// operand parses an expression that is part of another.
func (p *parser) operand() *Expr { return p.single(p.expr()) }

// enclosed parses an operand that something other than a space ends.
func (p *parser) enclosed(colonEnds bool) *Expr {
	defer func(spaced, colonEnds bool) { p.spaced, p.colonEnds = spaced, colonEnds }(p.spaced, p.colonEnds)
	p.spaced, p.colonEnds = false, colonEnds
	return p.operand()
}

func (p *parser) single(e *Expr) *Expr {
	if op := e.Value().Expr.Op; op == OpParams || op == OpVars {
		p.fail(e.Span, "this stands for several values, so it cannot be part of an expression")
	}
	return e
}

// binary parses operators of at least a level of precedence.
func (p *parser) binary(least int) *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	x := p.suffixed()
	for {
		name, level := p.operator()
		if level < least {
			return x
		}
		p.accept(name)
		e := &Expr{Op: OpBinary, Name: name, NameSpan: Span{p.pos - len(name), p.pos}, X: p.single(x)}
		p.descend()
		if e.IsComparison() && (p.atEnd() || p.at(")")) {
			p.failHere("expected a value to compare with")
		}
		if e.Y = p.single(p.binary(level + 1)); !e.isArithmetic() {
			e.X, e.Y = widenSuffix(e.X), widenSuffix(e.Y)
		}
		if name == "~" && (e.Y.Op != OpLiteral || e.Y.Literal.Kind != String) {
			p.fail(e.Y.Span, `~ takes a glob in double quotes, such as "/api/*"`)
		}
		e.Span, x = Span{e.X.Start, e.Y.End}, e
	}
}

// operator returns the binary operator that comes next. Its level is zero if there is none.
func (p *parser) operator() (name string, level int) {
	rest := strings.TrimLeftFunc(p.rest(), unicode.IsSpace)
	for _, op := range operators {
		after, ok := strings.CutPrefix(rest, op.text)
		if !ok {
			continue
		}
		// Where spaces separate values, "a *b" and "a -8(%sp)" are two.
		startsValue := op.text == "*" || op.text == "&" || strings.Contains("+-%", op.text) && !strings.HasPrefix(after, " ")
		if p.spaced && startsValue && len(rest) < len(p.rest()) {
			break
		}
		return op.text, op.level
	}
	return "", 0
}

func (e *Expr) isArithmetic() bool { return e.Op == OpBinary && !e.IsComparison() && !e.Is("&&", "||") }

// widenSuffix makes a :FORMAT or @exit at the very end of some arithmetic apply to all of it.
func widenSuffix(e *Expr) *Expr {
	last := &e.Y
	switch {
	case e.Grouped:
		return e
	case e.Op == OpConditional:
		last = &e.Z
	case !e.isArithmetic():
		return e
	}
	suffix := widenSuffix(*last)
	if suffix.Op != OpSuffix || suffix.Grouped {
		return e
	}
	*last, e.End = suffix.X, suffix.X.End
	suffix.X, suffix.Start = e, e.Start
	return suffix
}

// unary parses prefix operators and casts, which bind less tightly than members
// and indexes, as in C.
func (p *parser) unary() *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	p.descend()
	p.skipSpace()
	e := &Expr{Span: Span{Start: p.pos}}
	switch {
	case p.accept("*"):
		e.Op = OpDeref
	case p.accept("&"):
		e.Op = OpAddress
	case strings.IndexAny(p.rest(), "-+~^!") == 0 && !p.atLoad():
		e.Op, e.NameSpan = OpUnary, Span{p.pos, p.pos + 1}
		e.Name = strings.Replace(p.rest()[:1], "^", "~", 1) // That is Go's spelling.
		p.pos++
	case p.cast(e):
	default:
		return p.postfix()
	}
	e.X = p.single(p.unary())
	e.End = p.pos
	if l := &e.X.Literal; e.Is("-", "+") && e.X.Op == OpLiteral && !e.X.Grouped && l.Kind != String && !l.Negative {
		if e.Name == "-" {
			p.negate(l, e.Start)
		}
		e.X.Span = e.Span
		return e.X
	}
	return e
}
