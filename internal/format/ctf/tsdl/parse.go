package tsdl

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/grow"
)

const (
	// maxDepth bounds the nesting of types.
	maxDepth = 32
	maxAlign = 1 << 20
	// maxAliasWords is enough for "const unsigned long long int".
	maxAliasWords = 6
)

type parser struct {
	scanner
	// scopes has the named types, innermost last. A structure is under "struct NAME", and so on.
	scopes []map[string]*Type
}

// Parse reads a trace's metadata. With an error it also returns the blocks
// that were whole before it.
func Parse(text string) (Metadata, error) {
	p := parser{scanner: scanner{source: text, rest: text}, scopes: []map[string]*Type{nil}}
	metadata := Metadata{}
	for p.next(); p.kind != end; {
		if !slices.ContainsFunc([]string{"trace", "env", "clock", "stream", "event", "callsite"}, p.at) {
			p.declaration()
			continue
		}
		keyword := p.next()
		if block := p.block(); p.err == nil {
			metadata[keyword] = append(metadata[keyword], block)
		}
		p.expect(";")
	}
	return metadata, p.err
}

// enter opens a brace and its scope, and returns what closes the scope.
func (p *parser) enter() (leave func()) {
	p.expect("{")
	if p.scopes = append(p.scopes, nil); len(p.scopes) > maxDepth {
		p.fail("types are nested more than %d deep", maxDepth)
	}
	return func() { p.scopes = p.scopes[:len(p.scopes)-1] }
}

func (p *parser) define(name string, t *Type) { grow.Put(&p.scopes[len(p.scopes)-1], name, t) }

func (p *parser) lookup(name string) *Type {
	for _, scope := range slices.Backward(p.scopes) {
		if t := scope[name]; t != nil {
			return t
		}
	}
	return nil
}

// known returns the type with a name, or fails and returns one that will do meanwhile.
func (p *parser) known(name string) *Type {
	t := p.lookup(name)
	if t == nil {
		p.fail("the type %.40q is not declared", name)
		return &Type{}
	}
	return t
}

func (p *parser) block() Block {
	defer p.enter()()
	b := Block{Values: map[string]string{}, Types: map[string]*Type{}}
	for p.until("}") {
		if p.at("typealias") || p.at("typedef") || p.at("struct") || p.at("enum") || p.at("variant") {
			p.declaration()
			continue
		}
		if name := strings.Join(p.path(), "."); p.accept(":=") {
			b.Types[name] = p.specifier()
		} else {
			p.expect("=")
			b.Values[name] = p.value()
		}
		p.expect(";")
	}
	return b
}

// declaration reads up to a semicolon, and returns the fields that it declares, if any.
func (p *parser) declaration() (members []Member) {
	defer p.expect(";")
	if p.accept("typealias") {
		t := p.dimensions(p.specifier())
		p.expect(":=")
		var words []string
		for p.kind == word || p.at("*") {
			words = append(words, p.next())
		}
		p.define(strings.Join(words, " "), t)
		return nil
	}
	isTypedef := p.accept("typedef")
	base := p.specifier()
	for more := p.kind == word; more; more = p.accept(",") {
		if m := (Member{p.name(), p.dimensions(base)}); isTypedef {
			p.define(m.Name, m.Type)
		} else {
			members = append(members, m)
		}
	}
	return members
}

// dimensions reads the brackets after a name. The first is the outermost.
func (p *parser) dimensions(t *Type) *Type {
	var arrays []*Type
	for len(arrays) <= maxDepth && p.accept("[") {
		array := &Type{Class: Array, Align: t.Align}
		if p.kind == word {
			array.Path = p.path()
		} else {
			array.Length = p.toNumber(p.value())
		}
		p.expect("]")
		arrays = append(arrays, array)
	}
	for _, array := range slices.Backward(arrays) {
		array.Element = t
		p.nest(array, t)
		t = array
	}
	return t
}

// nest records that outer holds inner. Aliases can nest deeper than braces do.
func (p *parser) nest(outer, inner *Type) {
	if outer.depth = max(outer.depth, inner.depth+1); outer.depth > maxDepth {
		p.fail("types are nested more than %d deep", maxDepth)
	}
}

func (p *parser) specifier() *Type {
	p.accept("const")
	switch {
	case p.accept("integer"):
		return p.integer(p.block().Values)
	case p.accept("floating_point"):
		return p.float(p.block().Values)
	case p.accept("string"):
		if p.at("{") {
			p.block()
		}
		return &Type{Class: String, Align: 8}
	case p.at("struct"), p.at("variant"):
		return p.compound()
	case p.accept("enum"):
		return p.enumeration()
	}
	return p.alias()
}

// alias reads the longest run of words that names a type. A field's name follows it.
func (p *parser) alias() *Type {
	first, ahead := p.text, p.scanner
	var found *Type
	for words := []string{}; len(words) < maxAliasWords && (ahead.kind == word || ahead.at("*")); {
		words = append(words, ahead.next())
		if t := p.lookup(strings.Join(words, " ")); t != nil {
			found, p.scanner = t, ahead
		}
	}
	if found == nil {
		p.fail("the type %.40q is not declared", first)
		return &Type{}
	}
	return found
}

func (p *parser) alignment(text string) uint64 {
	n := p.toNumber(text)
	if n == 0 || n&(n-1) != 0 || n > maxAlign {
		p.fail("an alignment of %d bits is impossible", n)
	}
	return n
}

// scalar sets what integers and floating-point numbers have in common.
func (p *parser) scalar(t *Type, values map[string]string) *Type {
	if t.Align = 1; values["align"] != "" {
		t.Align = p.alignment(values["align"])
	} else if t.Bits%8 == 0 {
		t.Align = 8
	}
	t.Order = ParseOrder(values["byte_order"])
	return t
}

// ParseOrder reads the value of byte_order.
func ParseOrder(text string) Order {
	switch text {
	case "le":
		return Little
	case "be", "network":
		return Big
	}
	return Native
}

func (p *parser) integer(values map[string]string) *Type {
	is := func(key string, options ...string) bool {
		return slices.Contains(options, strings.ToLower(values[key]))
	}
	t := &Type{
		Bits:   p.toNumber(values["size"]),
		Signed: is("signed", "1", "true"),
		Hex:    is("base", "16", "hexadecimal", "hex", "x", "p"),
		Clock:  strings.TrimSuffix(strings.TrimPrefix(values["map"], "clock."), ".value"),
	}
	if t.Bits == 0 || t.Bits > 64 {
		p.fail("an integer of %d bits is not supported", t.Bits)
	}
	t.Text = t.Bits == 8 && is("encoding", "utf8", "ascii")
	return p.scalar(t, values)
}

func (p *parser) float(values map[string]string) *Type {
	exponent, mantissa := p.toNumber(values["exp_dig"]), p.toNumber(values["mant_dig"])
	if (exponent != 8 || mantissa != 24) && (exponent != 11 || mantissa != 53) {
		p.fail("a floating-point number with %d and %d digits is not supported", exponent, mantissa)
	}
	return p.scalar(&Type{Class: Float, Bits: exponent + mantissa}, values)
}

// compound reads a structure or a variant.
func (p *parser) compound() *Type {
	name, t := p.next(), &Type{Class: Struct, Align: 1}
	if name == "variant" {
		t.Class = Variant
	}
	if name += " "; p.kind == word {
		name += p.next()
	}
	if p.accept("<") {
		t.Path = p.path()
		p.expect(">")
	}
	if !p.at("{") {
		named := *p.known(name)
		if t.Path != nil {
			named.Path = t.Path
		}
		return &named
	}
	leave := p.enter()
	for p.until("}") {
		for _, m := range p.declaration() {
			t.Members = append(t.Members, m)
			if p.nest(t, m.Type); t.Class == Struct { // A variant has the alignment of the option in use.
				t.Align = max(t.Align, m.Type.Align)
			}
		}
	}
	leave()
	if ahead := p.scanner; ahead.accept("align") && ahead.accept("(") {
		p.scanner = ahead
		t.Align = max(t.Align, p.alignment(p.value()))
		p.expect(")")
	}
	p.define(name, t)
	return t
}

func (p *parser) enumeration() *Type {
	name := "enum "
	if p.kind == word {
		name += p.next()
	}
	var t Type
	switch {
	case p.accept(":"):
		if p.accept("integer") {
			t = *p.integer(p.block().Values)
		} else {
			t = *p.alias()
		}
	case p.at("{"):
		t = *p.known("int")
	default:
		return p.known(name)
	}
	if t.Labels = nil; t.Class != Integer {
		p.fail("an enumeration must be based on an integer")
	}
	p.expect("{")
	for next := uint64(0); p.until("}"); p.accept(",") {
		label := Label{Name: p.next(), Low: next, High: next}
		if p.accept("=") {
			label.Low = p.toNumber(p.value())
			if label.High = label.Low; p.accept("...") {
				label.High = p.toNumber(p.value())
			}
		}
		t.Labels, next = append(t.Labels, label), label.High+1
	}
	p.define(name, &t)
	return &t
}
