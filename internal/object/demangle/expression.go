package demangle

import (
	"slices"
	"strconv"
	"strings"
)

// An expression's node has a form as its text, and a list of operands. In a form,
// $ is an operand that may need parentheses, and # one that needs none.

// Precedences, from the tightest.
const (
	primary = iota
	postfix
	unary
	cast
	member
	product
	conditional = 16
	assignment  = 17
)

// A construct says how to read and write the expressions that start with one code.
type construct struct {
	operands   string // e is an expression, t a type, n a member's name, * a list that ends with E
	form       string
	precedence int32
}

var constructs = map[string]construct{
	"cl": {"e*", "$(#)", postfix}, "cp": {"e*", "$(#)", postfix}, "ix": {"ee", "$[#]", postfix},
	"dt": {"en", "$.#", postfix}, "pt": {"en", "$->#", postfix}, "ds": {"ee", "$.*$", member}, "pm": {"ee", "$->*$", member},
	"tl": {"t*", "#{#}", primary}, "il": {"*", "{#}", primary}, "nx": {"e", "noexcept(#)", unary},
	"sc": {"te", "static_cast<#>(#)", postfix}, "dc": {"te", "dynamic_cast<#>(#)", postfix},
	"cc": {"te", "const_cast<#>(#)", postfix}, "rc": {"te", "reinterpret_cast<#>(#)", postfix},
	"st": {"t", "sizeof (#)", unary}, "sz": {"e", "sizeof (#)", unary}, "at": {"t", "alignof (#)", unary}, "az": {"e", "alignof (#)", unary},
	"ps": {"e", "+$", unary}, "ng": {"e", "-$", unary}, "ad": {"e", "&$", unary}, "de": {"e", "*$", unary},
	"co": {"e", "~$", unary}, "nt": {"e", "!$", unary}, "dl": {"e", "delete $", unary}, "gs": {"e", "::#", primary},
	"pp_": {"e", "++$", unary}, "mm_": {"e", "--$", unary}, "pp": {"e", "$++", postfix}, "mm": {"e", "$--", postfix},
	"ti": {"t", "typeid (#)", postfix}, "te": {"e", "typeid (#)", postfix}, "tw": {"e", "throw $", assignment}, "tr": {"", "throw", primary},
	"da": {"e", "delete[] $", unary}, "aw": {"e", "co_await $", unary}, "di": {"ne", ".# = #", primary}, "dx": {"ee", "[#] = #", primary},
	"qu": {"eee", "$ ? $ : $", conditional}, "cm": {"ee", "$, $", assignment + 1},
}

// binaryOperators has the codes of each level of precedence.
var binaryOperators = [...]string{
	product: "ml dv rm", "pl mi", "ls rs", "ss", "lt gt le ge", "eq ne", "an", "eo", "or", "aa", "oo",
	assignment: "aS pL mI mL dV rM aN oR eO lS rS",
}

func (d *demangler) construct() (c construct, ok bool) {
	for _, n := range [...]int{3, 2} {
		if c, ok = constructs[d.ahead(n)]; ok {
			d.skip(n)
			return c, true
		}
	}
	code := d.ahead(2)
	sign := strings.TrimPrefix(operatorName(code), "operator")
	for precedence, codes := range binaryOperators {
		if sign != "" && strings.Contains(codes, code) {
			if d.skip(2); d.llvm {
				sign = " " + sign + " "
			}
			return construct{"ee", "$" + sign + "$", int32(precedence)}, true
		}
	}
	return c, false
}

func (d *demangler) addExpression(form string, precedence int32, operands ...ref) ref {
	var l list
	for _, r := range operands {
		d.push(&l, r)
	}
	r := d.addText(kindExpression, form, l.head)
	d.nodes[r].n = precedence
	return r
}

// expression parses what templates have in their signatures (section 5.1.6).
func (d *demangler) expression() ref {
	d.enter()
	defer func() { d.depth-- }()
	switch code := d.ahead(2); {
	case d.peek(0) == 'T':
		return d.templateParam()
	case d.peek(0) == 'L':
		return d.literal()
	case strings.HasPrefix(d.rest, "adL_Z"):
		return d.addressOf()
	case isDigit(d.peek(0)) || code == "on" || code == "dn" || code == "sr":
		return d.unresolvedName()
	case code == "fp" || code == "fL" && isDigit(d.peek(2)):
		return d.functionParam()
	case code == "sp":
		d.skip(2)
		return d.add(kindExpansion, d.expression(), 0)
	case code == "sZ":
		d.skip(2)
		return d.addExpression("sizeof...(#)", unary, d.add(kindExpansion, d.expression(), 0))
	case code == "sP":
		d.skip(2)
		return d.addExpression("sizeof...(#)", unary, d.add(kindPack, d.argumentList(), 0))
	case code == "nw" || code == "na":
		return d.newExpression()
	case code == "fl" || code == "fr" || code == "fL" || code == "fR":
		return d.fold()
	case code == "rq" || code == "rQ":
		d.skip(1)
		return d.requirements()
	case code == "cv":
		d.skip(2)
		to := d.typ()
		if d.take('_') {
			return d.addExpression("(#)(#)", cast, to, d.expressions('E'))
		}
		return d.addExpression("(#)(#)", cast, to, d.expression())
	case d.take('u'): // a compiler's built-in
		return d.addExpression("#(#)", postfix, d.addText(kindText, d.identifier(), 0), d.add(kindPack, d.argumentList(), 0))
	}
	c, ok := d.construct()
	if !ok {
		return d.fail()
	}
	var operands []ref
	for _, operand := range c.operands {
		switch operand {
		case 'e':
			operands = append(operands, d.expression())
		case 't':
			operands = append(operands, d.typ())
		case 'n':
			operands = append(operands, d.unresolvedName())
		default:
			operands = append(operands, d.expressions('E'))
		}
	}
	return d.addExpression(c.form, c.precedence, operands...)
}

// expressions parses a list up to the letter that ends it.
func (d *demangler) expressions(end byte) ref {
	var l list
	for !d.failed && !d.take(end) {
		d.push(&l, d.expression())
	}
	return d.add(kindPack, l.head, 0)
}

func (d *demangler) newExpression() ref {
	form := "new "
	if d.peek(1) == 'a' {
		form = "new[] "
	}
	d.skip(2)
	var operands []ref
	if !d.take('_') {
		form, operands = form+"(#) ", append(operands, d.expressions('_'))
	}
	if form, operands = form+"#", append(operands, d.typ()); !d.take('E') {
		d.expect('p')
		d.expect('i')
		form, operands = form+"(#)", append(operands, d.expressions('E'))
	}
	return d.addExpression(form, unary, operands...)
}

// fold parses (... op pack) or (pack op ...), perhaps with a first value.
func (d *demangler) fold() ref {
	side := d.peek(1)
	d.skip(2)
	c, _ := d.construct()
	if c.operands != "ee" || strings.Contains(c.form, "#") {
		return d.fail()
	}
	op, first := strings.Trim(c.form, "$"), d.expression()
	switch side {
	case 'l':
		return d.addExpression("(..."+op+"(#))", primary, d.add(kindExpansion, first, 0))
	case 'r':
		return d.addExpression("((#)"+op+"...)", primary, d.add(kindExpansion, first, 0))
	case 'L':
		return d.addExpression("($"+op+"..."+op+"(#))", primary, first, d.add(kindExpansion, d.expression(), 0))
	}
	return d.addExpression("((#)"+op+"..."+op+"$)", primary, d.add(kindExpansion, first, 0), d.expression())
}

func (d *demangler) functionParam() ref {
	if d.skip(1); d.take('L') {
		d.number()
	}
	if d.expect('p'); d.take('T') {
		return d.addText(kindText, "this", 0)
	}
	d.qualifiers()
	switch n := d.index(); {
	case !d.llvm:
		return d.addText(kindText, "{parm#"+strconv.Itoa(n+1)+"}", 0)
	case n > 0:
		return d.addText(kindText, "fp"+strconv.Itoa(n-1), 0)
	}
	return d.addText(kindText, "fp", 0)
}

// unresolvedName parses a name such as Trait<T>::value. gcc spells its scope as a
// type, which back-references count. clang follows the ABI, where they do not.
func (d *demangler) unresolvedName() ref {
	if !strings.HasPrefix(d.rest, "sr") {
		return d.simpleName(0)
	}
	d.skip(2)
	if d.compiler == clang && d.peek(0) == 'S' && isLower(d.peek(1)) {
		return d.fail() // clang does not shorten std here.
	}
	differs := d.peek(0) == 'N' || isDigit(d.peek(0))
	if d.ambiguous = d.ambiguous || differs; d.compiler == gcc || !differs {
		return d.simpleName(d.typ())
	}
	var scope ref
	if d.take('N') {
		dependent := d.peek(0) == 'T' || d.peek(0) == 'D' || d.peek(0) == 'S' && !isLower(d.peek(1))
		if scope = d.typ(); !dependent || !d.isType(scope) || d.peek(0) == 'E' {
			return d.fail()
		}
	}
	for !d.failed && !d.take('E') {
		scope = d.simpleName(scope)
	}
	return d.simpleName(scope)
}

// isType reports whether a name is known not to be a namespace's.
func (d *demangler) isType(r ref) bool {
	if k := d.nodes[r].kind; k != kindText && k != kindScoped {
		return true
	}
	return slices.ContainsFunc(d.nodes, func(n node) bool { return n.kind == kindCell && n.a == r })
}

// simpleName parses an identifier or an operator, with any template arguments.
func (d *demangler) simpleName(scope ref) ref {
	var r ref
	switch {
	case d.ahead(2) == "dn":
		if d.skip(2); isDigit(d.peek(0)) {
			r = d.unqualifiedName()
		} else {
			r = d.typ()
		}
		r = d.addText(kindPrefixed, "~", r)
	case d.ahead(2) == "on":
		d.skip(2)
		fallthrough
	case isDigit(d.peek(0)):
		r = d.unqualifiedName()
	default:
		return d.fail()
	}
	if scope != 0 {
		r = d.add(kindScoped, scope, r)
	}
	if d.peek(0) == 'I' {
		r = d.template(r)
	}
	return r
}
