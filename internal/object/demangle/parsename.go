package demangle

import "strings"

func (d *demangler) peek(i int) byte {
	if i < len(d.rest) {
		return d.rest[i]
	}
	return 0
}

func (d *demangler) ahead(n int) string { return d.rest[:min(n, len(d.rest))] }

func (d *demangler) skip(n int) { d.rest = d.rest[min(n, len(d.rest)):] }

func (d *demangler) take(c byte) bool {
	if d.rest == "" || d.rest[0] != c {
		return false
	}
	d.rest = d.rest[1:]
	return true
}

func (d *demangler) expect(c byte) {
	if !d.take(c) {
		d.fail()
	}
}

func isDigit(c byte) bool { return c-'0' < 10 }
func isLower(c byte) bool { return c-'a' < 26 }
func isUpper(c byte) bool { return c-'A' < 26 }

func (d *demangler) digits() (s string) {
	n := 0
	for isDigit(d.peek(n)) {
		n++
	}
	s, d.rest = d.rest[:n], d.rest[n:]
	return s
}

func (d *demangler) number() (n int) {
	s := d.digits()
	if s == "" || len(s) > 6 {
		return int(d.fail())
	}
	for i := range len(s) {
		n = n*10 + int(s[i]-'0')
	}
	return n
}

// index reads "_" as 0, "0_" as 1, and so on.
func (d *demangler) index() (n int) {
	if d.peek(0) != '_' {
		n = d.number() + 1
	}
	d.expect('_')
	return n
}

func (d *demangler) remember(r ref) ref {
	d.subs = append(d.subs, r)
	return r
}

// enter counts a level of recursion, which the caller undoes with depth--.
func (d *demangler) enter() {
	if d.depth++; d.depth > maxDepth {
		d.fail()
	}
}

// encoding parses a variable's name, or a function's name and perhaps its signature.
func (d *demangler) encoding(withSignature bool) ref {
	if c := d.peek(0); c == 'T' || c == 'G' {
		return d.specialName()
	}
	name, q := d.name()
	if !withSignature {
		return name
	}
	if d.rest == "" || d.rest[0] == 'E' {
		if q != 0 {
			d.fail()
		}
		return name
	}
	template, outer := d.templateOf(name), d.inSignature
	if template != 0 && outer && !d.thorough() {
		return d.fail()
	}
	d.inSignature = outer || template != 0
	var result ref
	if template != 0 && !d.isStructor(d.nodes[template].a) {
		result = d.typ()
	}
	signature := d.add(kindFunction, result, d.parameters())
	constraint := d.constraint()
	d.nodes[signature].n = int32(constraint)
	d.nodes[signature].quals, d.inSignature = q, outer
	r := d.add(kindEncoding, name, signature)
	if template != 0 {
		d.nodes[r].open = d.nodes[name].open
	}
	return r
}

var specialNames = map[string]string{
	"TV": "vtable for ", "TT": "VTT for ", "TI": "typeinfo for ", "TS": "typeinfo name for ", "GV": "guard variable for ",
}

func (d *demangler) specialName() ref {
	code := d.ahead(2)
	prefix, ok := specialNames[code]
	if !ok || !d.thorough() {
		return d.thunk()
	}
	if d.skip(2); code == "GV" {
		return d.addText(kindPrefixed, prefix, d.typeName())
	}
	return d.addText(kindPrefixed, prefix, d.typ())
}

// thunk parses the only special names that stand for code.
func (d *demangler) thunk() ref {
	prefix, offsets := "non-virtual thunk to ", 1
	if strings.HasPrefix(d.rest, "Tv") {
		prefix, offsets = "virtual thunk to ", 2
	} else if !strings.HasPrefix(d.rest, "Th") {
		return d.fail()
	}
	d.skip(2)
	for range offsets {
		d.take('n')
		d.number()
		d.expect('_')
	}
	if d.peek(0) == 'T' {
		return d.fail()
	}
	return d.addText(kindPrefixed, prefix, d.encoding(true))
}

// templateOf returns the template that a function's name ends with, if any.
func (d *demangler) templateOf(name ref) ref {
	for d.nodes[name].kind == kindLocal {
		name = d.nodes[name].b
	}
	if d.nodes[name].kind == kindTemplate {
		return name
	}
	return 0
}

// structor, in a kindPrefixed node's n, marks a constructor or a destructor.
const structor = 1

func (d *demangler) isStructor(name ref) bool {
	if d.nodes[name].kind == kindScoped {
		name = d.nodes[name].b
	}
	for d.nodes[name].kind == kindTagged {
		name = d.nodes[name].a
	}
	return d.nodes[name].kind == kindPrefixed && d.nodes[name].n == structor
}

// name also returns the qualifiers of a method.
func (d *demangler) name() (r ref, q quals) {
	switch c := d.peek(0); {
	case c == 'N':
		return d.nestedName()
	case c == 'Z':
		return d.localName()
	case c == 'S' && d.peek(1) == 't':
		r = d.substitution()
		r = d.add(kindScoped, r, d.unqualifiedName())
	case c == 'S':
		if r = d.substitution(); d.peek(0) != 'I' || d.nodes[r].open {
			return d.fail(), 0
		}
		return d.template(r), 0
	case c == 'U' && d.peek(2) != 0:
		return d.unqualifiedName(), 0
	default:
		r = d.unqualifiedName()
	}
	if d.peek(0) == 'I' {
		r = d.template(d.remember(r))
	}
	return r, 0
}

func (d *demangler) localName() (ref, quals) {
	d.enter()
	d.skip(1)
	function := d.encoding(true)
	d.expect('E')
	if c := d.peek(0); c == 's' || c == 'd' || d.nodes[function].kind == kindPrefixed {
		return d.fail(), 0
	}
	name, q := d.name()
	if q != 0 && d.nodes[name].kind == kindLocal && !d.thorough() {
		return d.fail(), 0 // The library leaves these qualifiers in a bare name.
	}
	d.discriminator()
	d.depth--
	return d.add(kindLocal, function, name), q
}

func (d *demangler) discriminator() {
	if !d.take('_') {
		if isDigit(d.peek(0)) && strings.Trim(d.rest, "0123456789") == "" {
			d.fail()
		}
		return
	}
	if long := d.take('_'); d.number() >= 10 && long {
		d.expect('_')
	}
}

func (d *demangler) nestedName() (r ref, q quals) {
	d.skip(1)
	q = d.qualifiers()
	q |= d.referenceQualifier()
	for !d.failed && !d.take('E') {
		switch c := d.peek(0); {
		case c == 'S' && r == 0:
			r = d.substitution()
			continue
		case c == 'M' && r != 0 && d.peek(1) == 'U': // the variable that a lambda initialises
			d.skip(1)
			continue
		case c == 'T' && r == 0:
			r = d.templateParam()
		case c == 'D' && r == 0 && d.thorough():
			r = d.decltype()
		case c == 'I' && r != 0:
			r = d.template(r)
		case r == 0:
			r = d.unqualifiedName()
		case c == 'C' || c == 'D':
			r = d.add(kindScoped, r, d.structorName(r))
		default:
			r = d.add(kindScoped, r, d.unqualifiedName())
		}
		if d.peek(0) != 'E' {
			d.remember(r)
		}
	}
	if r == 0 {
		d.fail()
	}
	return r, q
}

// structorName parses a constructor or destructor, which is named after its class.
func (d *demangler) structorName(class ref) ref {
	prefix := ""
	if d.peek(0) == 'D' {
		prefix = "~"
	}
	if !isDigit(d.peek(1)) {
		return d.fail()
	}
	d.skip(2)
	for {
		switch n := &d.nodes[class]; n.kind {
		case kindTemplate, kindTagged:
			class = n.a
		case kindScoped, kindLocal:
			class = n.b
		case kindText, kindLambda, kindUnnamed:
			r := d.addText(kindPrefixed, prefix, class)
			d.nodes[r].n = structor
			if d.peek(0) == 'B' && strings.Contains(d.rest, "I") && !d.bare && !d.thorough() {
				return d.fail() // A tagged constructor template has a result, to the library.
			}
			return d.abiTags(r)
		default:
			return d.fail()
		}
	}
}

func (d *demangler) unqualifiedName() (r ref) {
	switch c := d.peek(0); {
	case isDigit(c):
		r = d.addText(kindText, d.identifier(), 0)
	case c == 'F' && d.thorough(): // a friend that depends on its class's parameters
		if d.skip(1); d.peek(0) == 'F' {
			return d.fail()
		}
		if r = d.unqualifiedName(); !d.bare {
			r = d.addText(kindPrefixed, "friend ", r)
		}
	case c == 'L':
		d.skip(1)
		r = d.addText(kindText, d.identifier(), 0)
		d.discriminator()
	case c == 'U' && d.peek(1) == 'l' && (!d.inSignature || d.thorough()):
		d.skip(2)
		parameters := d.parameters()
		d.expect('E')
		r = d.addNumbered(kindLambda, d.index(), parameters)
	case c == 'U' && d.peek(1) == 't':
		d.skip(2)
		r = d.addNumbered(kindUnnamed, d.index(), 0)
	case c == 'c' && d.peek(1) == 'v':
		d.skip(2)
		if r = d.addText(kindPrefixed, "operator ", d.typ()); d.nodes[r].open || d.peek(0) == 'I' || d.peek(0) == 'B' {
			return d.fail()
		}
	default:
		name := operatorName(d.ahead(2))
		if name == "" {
			return d.fail()
		}
		d.skip(2)
		r = d.addText(kindPrefixed, name, 0)
	}
	return d.abiTags(r)
}

func (d *demangler) abiTags(r ref) ref {
	for d.take('B') {
		if tag := d.identifier(); !d.bare && !d.params {
			r = d.addText(kindTagged, tag, r)
		}
	}
	return r
}

func (d *demangler) identifier() (s string) {
	n := d.number()
	if n == 0 || n > len(d.rest) {
		d.fail()
		return ""
	}
	s, d.rest = d.rest[:n], d.rest[n:]
	if strings.HasPrefix(s, "_GLOBAL_") {
		if !strings.HasPrefix(s, "_GLOBAL__N_") {
			d.fail()
		}
		return "(anonymous namespace)"
	}
	return s
}

// operatorName returns the name of the operator with a two-letter code, or "".
func operatorName(code string) string {
	const table = " nwoperator new, naoperator new[], dloperator delete, daoperator delete[], psoperator+, ngoperator-," +
		" adoperator&, deoperator*, cooperator~, ploperator+, mioperator-, mloperator*, dvoperator/, rmoperator%," +
		" anoperator&, oroperator|, eooperator^, aSoperator=, pLoperator+=, mIoperator-=, mLoperator*=, dVoperator/=," +
		" rMoperator%=, aNoperator&=, oRoperator|=, eOoperator^=, lsoperator<<, rsoperator>>, lSoperator<<=," +
		" rSoperator>>=, eqoperator==, neoperator!=, ltoperator<, gtoperator>, leoperator<=, geoperator>=," +
		" ssoperator<=>, ntoperator!, aaoperator&&, oooperator||, ppoperator++, mmoperator--, pmoperator->*," +
		" ptoperator->, cloperator(), ixoperator[],"
	i := strings.Index(table, " "+code+"operator")
	if i < 0 {
		return ""
	}
	name, _, _ := strings.Cut(table[i+3:], ",")
	return name
}

// substitution parses a back-reference, or one of the abbreviations for std.
func (d *demangler) substitution() ref {
	d.skip(1)
	if c := d.peek(0); isLower(c) {
		d.skip(1)
		return d.abbreviation(c)
	}
	n := 0
	if d.peek(0) != '_' {
		for c := d.peek(0); n < len(d.subs) && (isDigit(c) || isUpper(c)); c = d.peek(0) {
			if n = n*36 + int(c-'0'); isUpper(c) {
				n -= 'A' - '9' - 1
			}
			d.skip(1)
		}
		n++
	}
	if d.expect('_'); n >= len(d.subs) {
		return d.fail()
	}
	return d.subs[n]
}

func (d *demangler) abbreviation(c byte) ref {
	std := d.addText(kindText, "std", 0)
	i := strings.IndexByte("absiod", c)
	switch next := d.peek(0); {
	case next == 'B' || i >= 2 && (next == 'C' || next == 'D'):
		return d.fail() // A constructor spells the class out in full.
	case c == 't':
		return std
	case i < 0:
		return d.fail()
	}
	names := [...]string{"allocator", "basic_string", "string", "istream", "ostream", "iostream"}
	return d.add(kindScoped, std, d.addText(kindText, names[i], 0))
}
