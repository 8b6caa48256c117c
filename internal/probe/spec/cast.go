package spec

import (
	"slices"
	"strings"
	"unicode"
)

// cast takes "(TYPE *)" if that is what comes next, rather than an expression
// in parentheses.
func (p *parser) cast(e *Expr) bool {
	ahead, cast := *p, *e
	if !ahead.typeName(&cast) || cast.Number == 0 && !ahead.atCastOperand(cast.Name) {
		return false
	}
	*p, *e = ahead, cast
	e.Op = OpCast
	return true
}

// typeName takes what has the form of a type in parentheses. If it fails, the
// parser is of no more use.
func (p *parser) typeName(e *Expr) bool {
	if !p.accept("(") {
		return false
	}
	p.skipSpace()
	start := p.pos
	for {
		p.take(func(r rune) bool { return isNameRune(r) || strings.ContainsRune(" :./", r) })
		if p.pos == start || !p.at("<") {
			break
		}
		p.skipSpace()
		n := p.bracketed()
		if p.pos += n; p.err != nil || p.text[p.pos-1] != '>' || strings.Contains(p.text[start:p.pos], "<<") {
			return false
		}
	}
	name := strings.TrimSpace(p.text[start:p.pos])
	for p.accept("*") {
		e.Number++
		p.acceptWord("const")
	}
	e.Name, e.NameSpan = strings.Join(strings.Fields(name), " "), Span{start, start + len(name)}
	return name != "" && !isDigit(rune(name[0])) && p.accept(")")
}

// atCastOperand decides whether (NAME) is a cast, by what follows it. C decides by
// whether NAME is a type, which only the binary knows. So, unless it surely is one,
// (a) * b and (a)-1 are arithmetic, and (T)*p is a cast.
func (p *parser) atCastOperand(name string) bool {
	ahead := *p
	if !p.spaced {
		ahead.take(unicode.IsSpace)
	}
	rest := ahead.rest()
	switch {
	case rest == "", strings.HasPrefix(rest, "&&"), strings.HasPrefix(rest, "!="), strings.HasPrefix(rest, "->"):
		return false
	case strings.IndexFunc(rest, isNameRune) == 0, strings.IndexAny(rest, "($'!") == 0, ahead.atLoad():
		return true
	case strings.IndexAny(rest, "*&%+-~") != 0:
		return false
	case isSurelyType(name):
		return true
	}
	startsName := func(r rune) bool { return isNameRune(r) && !isDigit(r) || strings.ContainsRune("($*", r) }
	return strings.IndexAny(rest, "*&%") == 0 && strings.IndexFunc(rest[1:], startsName) == 0 && !strings.ContainsAny(name, "/<:")
}

var typeWords = strings.Fields(`struct union enum class const signed unsigned char short int long float double bool _Bool
	s8 s16 s32 s64 i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 usize isize byte uint uintptr
	int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64`)

func isSurelyType(name string) bool {
	first, _, _ := strings.Cut(name, " ")
	return slices.Contains(typeWords, first) && !strings.Contains(name, "/") || strings.HasSuffix(name, "_t") && !strings.ContainsAny(name, " ./")
}
