package spec

import (
	"slices"
	"strconv"
)

// value parses [NAME=] EXPR [:FORMAT] [@exit].
func (p *parser) value() Value {
	ahead := *p
	name := ahead.take(isNameRune)
	named := name != "" && ahead.accept("=") && !ahead.at("=")
	if named {
		*p = ahead
	}
	v := p.unnamedValue()
	if named {
		v.Key, v.Named = name, true
	}
	return v
}

func (p *parser) unnamedValue() Value {
	v := p.expr().Value()
	if p.err != nil {
		return v
	}
	if v.Key = p.text[v.Expr.Start:v.Expr.End]; v.AtExit {
		v.Key += "@exit"
	}
	return v
}

// suffixed parses an operand with any :FORMAT and @exit.
func (p *parser) suffixed() *Expr {
	if p.skipSpace(); p.at("!") { // A suffix is for the value, not for its truth.
		defer func(depth int) { p.depth = depth }(p.depth)
		p.descend()
		not := &Expr{Op: OpUnary, Name: "!", NameSpan: Span{p.pos, p.pos + 1}}
		p.accept("!")
		not.X = p.single(p.suffixed())
		not.Span = Span{not.NameSpan.Start, not.X.End}
		return not
	}
	x := p.unary()
	e := &Expr{Op: OpSuffix, X: x}
	for {
		switch {
		case p.acceptWord("@exit"):
			e.AtExit = true
		case p.acceptWord("@user"): // perf's mark for user memory, which all of ours is
		case e.Format.Kind == AsTyped && !p.colonEnds && p.accept(":"):
			e.Format = p.format()
		case e.AtExit || e.Format.Kind != AsTyped:
			e.Span = Span{x.Start, p.pos}
			return e
		default:
			return x
		}
	}
}

func (p *parser) format() Format {
	p.skipSpace()
	start := p.pos
	name := p.take(isNameRune)
	f := Format{Span: Span{start, p.pos}}
	switch name {
	case "string", "ustring":
		f.Kind = AsString
	case "symbol", "symstr":
		f.Kind = AsSymbol
	case "hex":
		f.Kind = AsBytes
	case "":
	default:
		if slices.Contains([]string{"", "8", "16", "32", "64"}, name[1:]) {
			f.Kind = map[byte]FormatKind{'s': AsSigned, 'u': AsUnsigned, 'x': AsHex}[name[0]]
			f.Bits, _ = strconv.Atoi(name[1:]) // No digits means the type's own width.
		}
	}
	if f.Kind == AsTyped {
		p.fail(f.Span, "no such format; use string, hex, symbol, x, or one of s, u and x with 8, 16, 32 or 64")
	}
	return f
}
