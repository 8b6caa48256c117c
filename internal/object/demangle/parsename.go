package demangle

import (
	"strconv"
	"strings"
)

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
	if d.rest == "" || d.rest[0] == 'E' || d.rest[0] == '.' {
		if q != 0 {
			d.fail()
		}
		return name
	}
	template := d.templateOf(name)
	var result ref
	if template != 0 && d.role(d.nodes[template].a) == 0 {
		result = d.typ()
	}
	signature := d.add(kindFunction, result, d.parameters())
	constraint := d.constraint()
	d.nodes[signature].n = int32(constraint)
	d.nodes[signature].quals = q
	r := d.add(kindEncoding, name, signature)
	if template != 0 {
		d.nodes[r].open = d.nodes[name].open
	}
	return r
}

// specialNames has the words for each code, and what follows it: t is a type, n a
// name, e an encoding, a a template argument, and o a thunk's offset.
var specialNames = map[string]struct{ gnu, llvm, operands string }{
	"TV": {"vtable for ", "", "t"}, "TT": {"VTT for ", "", "t"}, "TI": {"typeinfo for ", "", "t"}, "TS": {"typeinfo name for ", "", "t"},
	"TH": {"TLS init function for ", "thread-local initialization routine for ", "n"},
	"TW": {"TLS wrapper function for ", "thread-local wrapper routine for ", "n"},
	"GV": {"guard variable for ", "", "n"}, "TA": {"template parameter object for ", "", "a"},
	"Th": {"non-virtual thunk to ", "", "oe"}, "Tv": {"virtual thunk to ", "", "oe"}, "Tc": {"covariant return thunk to ", "", "ooe"},
	"GA": {"hidden alias for ", "", "e"}, "GTt": {"transaction clone for ", "", "e"}, "GTn": {"non-transaction clone for ", "", "e"},
}

func (d *demangler) specialName() (r ref) {
	d.enter()
	defer func() { d.depth-- }()
	code := d.ahead(2)
	switch code {
	case "TC":
		d.skip(2)
		derived := d.typ()
		d.offset()
		return d.addExpression("construction vtable for #-in-#", primary, d.typ(), derived)
	case "GR":
		d.skip(2)
		r = d.typeName()
		prefix := "reference temporary for "
		if n := d.sequence(); !d.llvm {
			prefix = "reference temporary #" + strconv.Itoa(n) + " for "
		}
		return d.addText(kindPrefixed, prefix, r)
	case "GT":
		code = d.ahead(3)
	}
	special, ok := specialNames[code]
	if !ok {
		return d.fail()
	}
	if d.skip(1); special.operands != "oe" { // Otherwise the code's second letter belongs to the offset.
		d.skip(len(code) - 1)
	}
	for _, operand := range special.operands {
		switch operand {
		case 't':
			r = d.typ()
		case 'n':
			r = d.typeName()
		case 'e':
			r = d.encoding(true)
		case 'a':
			r = d.templateArg()
		default:
			if d.take('v') {
				d.offset()
			} else {
				d.expect('h')
			}
			d.offset()
		}
	}
	if d.llvm && special.llvm != "" {
		return d.addText(kindPrefixed, special.llvm, r)
	}
	return d.addText(kindPrefixed, special.gnu, r)
}

func (d *demangler) offset() {
	d.take('n')
	d.digits()
	d.expect('_')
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

// The roles of names that have no result type, in a kindPrefixed node's n.
const (
	structor = 1 + iota // a constructor or a destructor
	conversion
)

func (d *demangler) role(name ref) int32 {
	if d.nodes[name].kind == kindScoped {
		name = d.nodes[name].b
	}
	for d.nodes[name].kind == kindTagged || d.nodes[name].kind == kindAttached {
		name = d.nodes[name].a
	}
	if d.nodes[name].kind != kindPrefixed {
		return 0
	}
	return d.nodes[name].n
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
	case c == 'S' && !d.atModule():
		if r = d.substitution(); d.peek(0) != 'I' {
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
	var name ref
	var q quals
	switch {
	case d.take('s'):
		name = d.addText(kindText, "string literal", 0)
	case d.peek(0) == 'd' && !isLower(d.peek(1)) && !isUpper(d.peek(1)):
		d.skip(1)
		if n := d.index(); !d.llvm {
			function = d.add(kindLocal, function, d.addText(kindText, "{default arg#"+strconv.Itoa(n+1)+"}", 0))
		}
		fallthrough
	default:
		name, q = d.name()
	}
	d.discriminator()
	d.depth--
	return d.add(kindLocal, function, name), q
}

func (d *demangler) discriminator() {
	if !d.take('_') {
		return
	}
	if long := d.take('_'); d.number() >= 10 && long {
		d.expect('_')
	}
}

func (d *demangler) nestedName() (r ref, q quals) {
	d.skip(1)
	d.take('H') // The object is an explicit parameter.
	q = d.qualifiers()
	q |= d.referenceQualifier()
	for !d.failed && !d.take('E') {
		switch c := d.peek(0); {
		case c == 'S' && r == 0 && !d.atModule():
			r = d.substitution()
			continue
		case c == 'M' && r != 0 && d.peek(1) != 'E': // the variable that a lambda initialises
			d.skip(1)
			continue
		case c == 'T' && r == 0:
			r = d.templateParam()
		case c == 'D' && r == 0 && d.peek(1) != 'C':
			r = d.decltype()
		case c == 'I' && r != 0:
			r = d.template(r)
		case r == 0:
			r = d.unqualifiedName()
		case c == 'C' || c == 'D' && d.peek(1) != 'C':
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
	d.skip(1)
	inherited := prefix == "" && d.take('I')
	if !isDigit(d.peek(0)) {
		return d.fail()
	}
	if d.skip(1); inherited {
		d.typ()
	}
	for {
		switch n := &d.nodes[class]; n.kind {
		case kindTemplate, kindTagged, kindAttached:
			class = n.a
		case kindScoped, kindLocal:
			class = n.b
		case kindText, kindLambda, kindUnnamed:
			r := d.addText(kindPrefixed, prefix, class)
			d.nodes[r].n = structor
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
	case c == 'F': // a friend that depends on its class's parameters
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
	case c == 'U' && d.peek(1) == 'l':
		d.skip(2)
		r = d.lambda()
	case c == 'W' || d.atModule():
		return d.moduleMember()
	case c == 'D' && d.peek(1) == 'C': // a structured binding
		var names list
		for d.skip(2); !d.failed && !d.take('E'); {
			d.push(&names, d.addText(kindText, d.identifier(), 0))
		}
		r = d.addExpression("[#]", primary, d.add(kindPack, names.head, 0))
	case c == 'l' && d.peek(1) == 'i':
		d.skip(2)
		r = d.addText(kindPrefixed, `operator"" `+d.identifier(), 0)
	case c == 'U' && d.peek(1) == 't':
		d.skip(2)
		r = d.addNumbered(kindUnnamed, d.index(), 0)
	case c == 'c' && d.peek(1) == 'v':
		d.skip(2)
		outer := d.inConversion
		d.inConversion = true
		r = d.addText(kindPrefixed, "operator ", d.typ())
		d.nodes[r].n, d.inConversion = conversion, outer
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

// moduleMember parses a name that is attached to a C++20 module, as in "f@geometry".
func (d *demangler) moduleMember() ref {
	var module ref
	if d.peek(0) == 'S' {
		module = d.substitution()
	}
	for d.take('W') {
		d.hasModules = true
		separator := "."
		if d.take('P') {
			separator = ":"
		} else if module == 0 {
			separator = "@"
		}
		module = d.remember(d.addText(kindModule, separator+d.identifier(), module))
	}
	if d.bare {
		return d.unqualifiedName()
	}
	return d.add(kindAttached, d.unqualifiedName(), module)
}

// atModule reports whether a back-reference to a module follows.
func (d *demangler) atModule() bool {
	if !d.hasModules || d.peek(0) != 'S' || isLower(d.peek(1)) {
		return false
	}
	rest := d.rest
	r := d.substitution()
	if !d.failed {
		d.rest = rest
	}
	return d.nodes[r].kind == kindModule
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
	if strings.HasPrefix(s, "_GLOBAL__N") {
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
		" ptoperator->, cloperator(), ixoperator[], awoperator co_await,"
	if code == "cm" {
		return "operator,"
	}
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
	if n := d.sequence(); n < len(d.subs) {
		return d.subs[n]
	}
	return d.fail()
}

// sequence is like index, in base 36.
func (d *demangler) sequence() (n int) {
	if d.peek(0) != '_' {
		for c := d.peek(0); n < maxSymbol && (isDigit(c) || isUpper(c)); c = d.peek(0) {
			if n = n*36 + int(c-'0'); isUpper(c) {
				n -= 'A' - '9' - 1
			}
			d.skip(1)
		}
		n++
	}
	d.expect('_')
	return n
}

func (d *demangler) abbreviation(c byte) ref {
	std := d.addText(kindText, "std", 0)
	i := strings.IndexByte("absiod", c)
	if c == 't' {
		return std
	} else if i < 0 {
		return d.fail()
	}
	inStd := func(name string) ref { return d.add(kindScoped, std, d.addText(kindText, name, 0)) }
	name := [...]string{"allocator", "basic_string", "string", "istream", "ostream", "iostream"}[i]
	switch next := d.peek(0); {
	case next == 'B':
		return d.remember(d.abiTags(inStd(name)))
	case i < 2 || next != 'C' && next != 'D' || !isDigit(d.peek(1)):
		return inStd(name)
	}
	arguments := "char, std::char_traits<char>" // A constructor spells the class out in full.
	if c == 's' {
		arguments += ", std::allocator<char>"
	}
	return d.add(kindTemplate, inStd("basic_"+name), d.add(kindCell, d.addText(kindText, arguments, 0), 0))
}
