package demangle

import "strings"

var builtins = [26]string{
	"signed char", "bool", "char", "double", "long double", "float", "__float128", "unsigned char", "int", "unsigned int", "",
	"long", "unsigned long", "__int128", "unsigned __int128", "", "", "", "short", "unsigned short", "", "void", "wchar_t",
	"long long", "unsigned long long", "...",
}

func (d *demangler) qualifiers() (q quals) {
	if d.take('r') {
		q |= qualRestrict
	}
	if d.take('V') {
		q |= qualVolatile
	}
	if d.take('K') {
		q |= qualConst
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
	case 'r', 'V', 'K', 'F':
		r = d.qualifiedType()
	case 'P':
		r = d.wrap(kindPointer)
	case 'R':
		r = d.wrap(kindLvalue)
	case 'O':
		r = d.wrap(kindRvalue)
	case 'C', 'G':
		d.skip(1)
		r = d.addExpression(map[byte]string{'C': "# _Complex", 'G': "# _Imaginary"}[c], primary, d.typ())
	case 'U':
		r = d.vendorQualified()
	case 'M':
		d.skip(1)
		class := d.typ()
		r = d.add(kindMember, d.typ(), class)
	case 'A':
		d.skip(1)
		size, computed := d.digits(), ref(0)
		if size == "" && d.peek(0) != '_' {
			computed = d.expression()
		}
		d.expect('_')
		r = d.add(kindArray, d.typ(), computed)
		d.nodes[r].text = size
	case 'T':
		if isLower(next) { // struct, union or enum
			d.skip(2)
			r = d.typeName()
		} else if r = d.templateParam(); d.peek(0) == 'I' && !d.inConversion {
			r = d.template(d.remember(r))
		}
	case 'D':
		switch next {
		case 't', 'T':
			r = d.decltype()
		case 'o', 'O':
			r = d.qualifiedType()
		case 'p':
			d.skip(1)
			r = d.wrap(kindExpansion)
		case 'v':
			r = d.vector()
		default:
			return d.extendedBuiltin(next)
		}
	case 'S':
		if next == 't' || d.atModule() {
			r = d.typeName()
		} else if r = d.substitution(); d.peek(0) == 'I' && (!d.inConversion || d.nodes[r].kind != kindParam) {
			r = d.template(r)
		} else {
			return r
		}
	case 'u': // a compiler's built-in
		d.skip(1)
		if r = d.addText(kindText, d.identifier(), 0); d.take('I') {
			r = d.addExpression("#(#)", primary, r, d.add(kindPack, d.argumentList(), 0))
		}
	default:
		if strings.IndexByte("NZWL0123456789", c) < 0 {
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
	r := d.addExpression(form, primary, d.expression())
	d.expect('E')
	return r
}

// wrap parses a letter and the type that it applies to.
func (d *demangler) wrap(k kind) ref {
	d.skip(1)
	return d.add(k, d.typ(), 0)
}

func (d *demangler) typeName() ref {
	r, q := d.name()
	if q != 0 {
		return d.fail()
	}
	return r
}

// vendorQualified parses a type with a qualifier such as an address space.
func (d *demangler) vendorQualified() ref {
	if !isDigit(d.peek(1)) {
		return d.typeName()
	}
	d.skip(1)
	qualifier := d.addText(kindText, d.identifier(), 0)
	if d.peek(0) == 'I' {
		qualifier = d.template(qualifier)
	}
	// Its qualifiers count as one, for back-references.
	if c := d.peek(0); c == 'r' || c == 'V' || c == 'K' {
		return d.addExpression("# #", primary, d.qualifiedType(), qualifier)
	}
	return d.addExpression("# #", primary, d.typ(), qualifier)
}

func (d *demangler) vector() ref {
	d.skip(2)
	size := d.addText(kindText, d.digits(), 0)
	if d.nodes[size].text == "" {
		d.take('_')
		size = d.expression()
	}
	if d.expect('_'); d.llvm {
		return d.addExpression("# vector[#]", primary, d.typ(), size)
	}
	return d.addExpression("# __vector(#)", primary, d.typ(), size)
}

var extendedBuiltins = map[byte]string{
	'a': "auto", 'c': "decltype(auto)", 'u': "char8_t", 's': "char16_t", 'i': "char32_t", 'n': "decltype(nullptr)",
	'd': "decimal64", 'e': "decimal128", 'f': "decimal32", 'h': "half",
}

func (d *demangler) extendedBuiltin(letter byte) ref {
	d.skip(2)
	name := extendedBuiltins[letter]
	switch {
	case letter == 'n' && d.llvm:
		name = "std::nullptr_t"
	case letter == 'F':
		if name = "_Float" + d.digits(); d.take('b') {
			name = "std::bfloat16_t"
		} else if d.take('x') {
			name += "x"
		} else {
			d.expect('_')
		}
	case letter == 'B' || letter == 'U':
		if name = "_BitInt(" + d.digits() + ")"; letter == 'U' {
			name = "unsigned " + name
		}
		d.expect('_')
	case name == "":
		return d.fail()
	}
	return d.addText(kindBuiltin, name, 0)
}

// qualifiedType parses a type with qualifiers, or a function type with or without.
func (d *demangler) qualifiedType() ref {
	q := d.qualifiers()
	if d.peek(0) == 'D' && d.peek(1) == 'o' {
		d.skip(2)
		q |= qualNoexcept
	}
	var condition ref
	if d.ahead(2) == "DO" {
		d.skip(2)
		condition = d.expression()
		d.expect('E')
	}
	var r ref
	switch c := d.peek(0); {
	case c == 'F':
		d.skip(1)
		d.take('Y') // extern "C"
		result := d.typ()
		r = d.add(kindFunction, result, d.parameters())
		q |= d.referenceQualifier()
		d.expect('E')
		d.nodes[r].n, d.nodes[r].open = int32(condition), d.nodes[r].open || d.nodes[condition].open
	case c == 'K' || c == 'V' || q&qualNoexcept != 0 || condition != 0:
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
	hasLevel := d.take('L')
	n := d.index()
	if hasLevel { // Only constraints tell levels apart, and there it needs no argument.
		d.index()
		n = -1
	}
	r := d.addNumbered(kindParam, n, 0)
	d.nodes[r].text = strings.TrimSuffix(start[:len(start)-len(d.rest)], "_")
	return r
}

func (d *demangler) template(name ref) ref {
	r := d.add(kindTemplate, name, d.templateArgs())
	if d.role(name) == conversion { // The parameters in its type are its own.
		d.nodes[r].open = d.nodes[d.nodes[r].b].open
	}
	return r
}

func (d *demangler) templateArgs() ref {
	d.skip(1)
	return d.argumentList()
}

func (d *demangler) argumentList() ref {
	d.enter()
	outer := d.inConversion
	d.inConversion = false
	var l list
	for !d.failed && !d.take('E') {
		if d.atDeclaration() {
			d.declaration()
		}
		d.push(&l, d.templateArg())
		d.constraint()
	}
	d.inConversion = outer
	d.depth--
	return l.head
}

func (d *demangler) templateArg() ref {
	switch d.peek(0) {
	case 'L':
		return d.literal()
	case 'J', 'I':
		return d.add(kindPack, d.templateArgs(), 0)
	case 'X':
		d.skip(1)
		r := d.expression()
		d.expect('E')
		return r
	}
	return d.typ()
}

func (d *demangler) literal() ref {
	if d.skip(1); d.ahead(2) == "_Z" || d.peek(0) == 'Z' {
		return d.external()
	}
	if strings.HasPrefix(d.rest, "DnE") || strings.HasPrefix(d.rest, "Dn0E") {
		_, d.rest, _ = strings.Cut(d.rest, "E")
		return d.addText(kindText, "nullptr", 0)
	}
	t, negative := d.typ(), d.take('n')
	n := 0
	for c := d.peek(n); isDigit(c) || c-'a' < 6; c = d.peek(n) { // A float is in hexadecimal.
		n++
	}
	r := d.addText(kindLiteral, d.ahead(n), t)
	d.skip(n)
	if d.expect('E'); negative {
		d.nodes[r].n = 1
	}
	return r
}

// external parses the symbol of a function or a variable, as a literal.
func (d *demangler) external() ref {
	d.take('_')
	d.expect('Z')
	d.enter()
	r := d.encoding(true)
	d.expect('E')
	d.depth--
	return r
}

// addressOf parses "&Class::member". GNU leaves out the parameters of a function without qualifiers.
func (d *demangler) addressOf() ref {
	d.skip(len("adL"))
	r := d.external()
	if n := &d.nodes[r]; n.kind == kindEncoding && d.nodes[n.b].quals == 0 && !d.llvm {
		r = n.a
	}
	return d.addExpression("&$", unary, r)
}
