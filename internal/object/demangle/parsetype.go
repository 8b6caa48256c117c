package demangle

import "strings"

var builtins = [26]string{
	"signed char", "bool", "char", "double", "long double", "float", "__float128", "unsigned char", "int", "unsigned int", "",
	"long", "unsigned long", "__int128", "unsigned __int128", "", "", "", "short", "unsigned short", "", "void", "wchar_t",
	"long long", "unsigned long long", "...",
}

func (d *demangler) qualifiers() (q quals) {
	if d.take('V') {
		q |= qualVolatile
	}
	if d.take('K') {
		q |= qualConst
	}
	if d.peek(0) == 'r' && q == 0 {
		d.fail() // restrict
	}
	return q
}

func (d *demangler) referenceQualifier() quals {
	if d.take('R') {
		return qualLvalue
	} else if d.take('O') {
		return qualRvalue
	}
	return 0
}

func (d *demangler) typ() ref {
	if c := d.peek(0); isLower(c) && builtins[c-'a'] != "" {
		d.skip(1)
		r := d.addText(kindBuiltin, builtins[c-'a'], 0)
		d.nodes[r].n = int32(c)
		return r
	}
	d.enter()
	r := d.compoundType()
	d.depth--
	return r
}

func (d *demangler) compoundType() (r ref) {
	switch c, next := d.peek(0), d.peek(1); c {
	case 'V', 'K', 'F':
		r = d.qualifiedType()
	case 'P':
		r = d.wrap(kindPointer)
	case 'R':
		r = d.wrap(kindLvalue)
	case 'O':
		r = d.wrap(kindRvalue)
	case 'M':
		d.skip(1)
		class := d.typ()
		r = d.add(kindMember, d.typ(), class)
	case 'A':
		d.skip(1)
		size, computed := d.digits(), ref(0)
		if size == "" && d.peek(0) != '_' && d.thorough() {
			computed = d.anyExpression()
		}
		d.expect('_')
		r = d.add(kindArray, d.typ(), computed)
		d.nodes[r].text = size
	case 'T':
		if r = d.templateParam(); d.peek(0) == 'I' {
			r = d.template(d.remember(r))
		}
	case 'D':
		if next|0x20 == 't' && d.thorough() {
			r = d.decltype()
		} else if next != 'p' && next != 'o' {
			return d.extendedBuiltin(next)
		} else if next == 'o' {
			r = d.qualifiedType()
		} else {
			d.skip(1)
			r = d.wrap(kindExpansion)
		}
	case 'S':
		if next == 't' {
			r = d.typeName()
		} else if r = d.substitution(); d.peek(0) == 'I' {
			r = d.template(r)
		} else {
			return r
		}
	case 'u': // a compiler's built-in
		if d.skip(1); !d.thorough() {
			return d.fail()
		}
		if r = d.addText(kindText, d.identifier(), 0); d.take('I') {
			r = d.addExpression("#(#)", primary, r, d.add(kindPack, d.argumentList(), 0))
		}
	default:
		if c != 'N' && c != 'Z' && !isDigit(c) {
			return d.fail()
		}
		r = d.typeName()
	}
	return d.remember(r)
}

func (d *demangler) decltype() ref {
	form := "decltype (#)"
	if d.llvm {
		form = "decltype(#)"
	}
	if d.peek(1)|0x20 != 't' {
		return d.fail()
	}
	d.skip(2)
	r := d.addExpression(form, primary, d.anyExpression())
	d.expect('E')
	return r
}

// wrap parses a letter and the type that it applies to.
func (d *demangler) wrap(k kind) ref {
	d.skip(1)
	inner := d.typ()
	if isReference(k) && isReference(d.nodes[inner].kind) && !d.thorough() {
		return d.fail()
	}
	return d.add(k, inner, 0)
}

func (d *demangler) typeName() ref {
	r, q := d.name()
	if q != 0 {
		return d.fail()
	}
	return r
}

func (d *demangler) extendedBuiltin(letter byte) ref {
	d.skip(2)
	switch letter {
	case 'a':
		return d.addText(kindText, "auto", 0)
	case 'c':
		return d.addText(kindText, "decltype(auto)", 0)
	case 'u':
		return d.addText(kindBuiltin, "char8_t", 0)
	case 's':
		return d.addText(kindBuiltin, "char16_t", 0)
	case 'i':
		return d.addText(kindBuiltin, "char32_t", 0)
	case 'n':
		if d.llvm {
			return d.addText(kindBuiltin, "std::nullptr_t", 0)
		}
		return d.addText(kindBuiltin, "decltype(nullptr)", 0)
	}
	return d.fail()
}

// qualifiedType parses a type with qualifiers, or a function type with or without.
func (d *demangler) qualifiedType() ref {
	q := d.qualifiers()
	if d.peek(0) == 'D' && d.peek(1) == 'o' {
		d.skip(2)
		q |= qualNoexcept
	}
	var r ref
	switch c := d.peek(0); {
	case c == 'F':
		d.skip(1)
		result := d.typ()
		r = d.add(kindFunction, result, d.parameters())
		q |= d.referenceQualifier()
		if d.expect('E'); q > qualNoexcept {
			return d.fail() // The library puts noexcept ahead of the others.
		}
	case c == 'K' || c == 'V' || q&qualNoexcept != 0:
		return d.fail()
	default:
		r = d.add(kindQualified, d.typ(), 0)
	}
	d.nodes[r].quals = q
	return r
}

// parameters returns a list of types, which is empty for "(void)".
func (d *demangler) parameters() ref {
	var l list
	for c := d.peek(0); c != 0 && c != 'E' && c != '.' && c != 'Q'; c = d.peek(0) {
		if (c == 'R' || c == 'O') && d.peek(1) == 'E' {
			break
		}
		d.push(&l, d.typ())
	}
	if l.head == 0 {
		return d.fail()
	}
	if only := &d.nodes[d.nodes[l.head].a]; l.head == l.tail && only.kind == kindBuiltin && only.n == 'v' {
		return 0
	}
	return l.head
}

func (d *demangler) templateParam() ref {
	start := d.rest
	d.skip(1)
	hasLevel := d.thorough() && d.take('L')
	n := d.index()
	if hasLevel { // Only constraints tell levels apart, and there it needs no argument.
		d.index()
		n = -1
	}
	r := d.addNumbered(kindParam, n, 0)
	d.nodes[r].text = strings.TrimSuffix(start[:len(start)-len(d.rest)], "_")
	return r
}

func (d *demangler) template(name ref) ref { return d.add(kindTemplate, name, d.templateArgs()) }

func (d *demangler) templateArgs() ref {
	d.skip(1)
	return d.argumentList()
}

func (d *demangler) argumentList() ref {
	d.enter()
	var l list
	for !d.failed && !d.take('E') {
		if d.atDeclaration() {
			d.skipDeclaration()
		}
		switch d.peek(0) {
		case 'L':
			d.push(&l, d.literal())
		case 'J', 'I':
			d.push(&l, d.add(kindPack, d.templateArgs(), 0))
		case 'X':
			d.skip(1)
			d.push(&l, d.expression())
			d.expect('E')
		default:
			d.push(&l, d.typ())
		}
		d.constraint()
	}
	d.depth--
	return l.head
}

func (d *demangler) literal() ref {
	if d.skip(1); d.thorough() && strings.HasPrefix(d.rest, "_Z") {
		return d.external()
	}
	if d.thorough() && (strings.HasPrefix(d.rest, "DnE") || strings.HasPrefix(d.rest, "Dn0E")) {
		_, d.rest, _ = strings.Cut(d.rest, "E")
		return d.addText(kindText, "nullptr", 0)
	}
	if d.peek(0) == 'Z' || d.peek(0) == 'D' {
		return d.fail()
	}
	t, negative := d.typ(), d.take('n')
	r := d.addText(kindLiteral, d.digits(), t)
	if d.expect('E'); d.nodes[r].text == "" {
		return d.fail()
	}
	if negative {
		d.nodes[r].n = 1
	}
	return r
}

// expression parses the few that enable_if and std::array make common: a
// parameter, a literal, an address, Trait<T>::value and its negation.
func (d *demangler) expression() ref {
	switch c, next := d.peek(0), d.peek(1); {
	case d.thorough():
		return d.anyExpression()
	case c == 'T':
		return d.templateParam()
	case c == 'L':
		return d.literal()
	case c == 'n' && next == 't' && d.peek(2) == 's':
		d.skip(2)
		return d.addText(kindUnary, "!", d.expression())
	case strings.HasPrefix(d.rest, "adL_Z"):
		return d.addressOf()
	case c == 's' && next == 'r' && (d.peek(2) == 'S' || d.peek(2) == 'T'):
		d.skip(2)
		scope := d.typ()
		r := d.add(kindScoped, scope, d.addText(kindText, d.identifier(), 0))
		if d.peek(0) != 'E' {
			return d.fail()
		}
		return r
	}
	return d.fail()
}

// external parses the symbol of a function or a variable, as a literal.
func (d *demangler) external() ref {
	d.skip(len("_Z"))
	d.enter()
	r := d.encoding(true)
	d.expect('E')
	d.depth--
	return r
}

// addressOf parses "&Class::member".
func (d *demangler) addressOf() ref {
	d.skip(len("adL"))
	r := d.external()
	name := r
	if n := &d.nodes[r]; n.kind == kindEncoding && d.nodes[n.b].quals == 0 {
		if name = n.a; !d.llvm {
			r = name
		}
	}
	if d.thorough() {
		return d.addExpression("&$", unary, r)
	}
	if d.nodes[name].kind != kindScoped {
		return d.fail()
	}
	return d.addText(kindUnary, "&", r)
}
