package demangle

import (
	"cmp"
	"sync"
)

// This file, parse*.go and print*.go read the Itanium C++ ABI's grammar (section
// 5.1). They allocate little but the result.

// ref is the index of a node. 0 means none.
type ref int32

type kind uint8

const (
	kindText       kind = iota // text
	kindBuiltin                // text; n is the letter
	kindScoped                 // a::b
	kindLocal                  // a::b, where a is a function
	kindTemplate               // a<list b>
	kindPrefixed               // text a
	kindTagged                 // a[abi:text]
	kindModule                 // a, then text
	kindAttached               // a, in module b
	kindLambda                 // the n'th closure type, with parameters in list a, and template parameters declared in list b
	kindUnnamed                // the n'th unnamed type
	kindExpression             // the form text, with the operands in list a; n is its precedence
	kindEncoding               // function a, with the signature b
	kindFunction               // returns a, takes list b; quals; n is the ref of its constraint or, in a type, of noexcept's condition
	kindQualified              // a with quals
	kindPointer                // a*
	kindLvalue                 // a&
	kindRvalue                 // a&&
	kindMember                 // a b::*
	kindArray                  // a[text], or a[b]
	kindParam                  // the n'th template argument of the function being printed; mangled as text
	kindPack                   // list a
	kindExpansion              // a, once for each element of the pack in it
	kindLiteral                // text, of type a; negative if n is 1
	kindCell                   // a, then list b
)

// quals are cv-qualifiers, and the like that follow a function's parameters.
type quals uint8

const (
	qualConst quals = 1 << iota
	qualVolatile
	qualRestrict
	qualLvalue
	qualRvalue
	qualNoexcept
)

type node struct {
	kind  kind
	quals quals
	open  bool // it holds a template parameter, so its text depends on where it is used
	a, b  ref
	n     int32
	// Where it was first printed. Symbols are mostly back-references, which this makes copies.
	start, end int32
	text       string
}

// style selects the form of output.
type style struct {
	llvm   bool
	bare   bool // as [Name]
	params bool // as [Params]
}

// compiler says whose spelling of expressions to assume.
type compiler uint8

const (
	gcc compiler = iota
	clang
)

// maxDepth bounds recursion.
const maxDepth = 200

// demangler parses one symbol into nodes, and prints them.
type demangler struct {
	style
	compiler  compiler
	ambiguous bool // the other compiler would mean something else by a part of the symbol
	failed    bool
	depth     int
	nodes     []node

	rest         string // of the symbol
	subs         []ref  // what S_, S0_, ... stand for
	hasModules   bool
	inConversion bool // in an operator's type, where template arguments are the operator's

	out          []byte
	steps        int
	args         ref  // the list that template parameters index
	inLambda     bool // where they are "auto" instead
	declared     ref  // or those in this list, which the lambda declares
	inConstraint bool // where they stay as they are mangled
	pack         ref  // being expanded
	packValue    ref  // its current element
}

var demanglers = sync.Pool{New: func() any { return new(demangler) }}

// itanium demangles a symbol that starts with _Z. It reports false if that is
// malformed, or means one thing from gcc and another from clang.
func itanium(symbol string, s style) (string, bool) {
	d := demanglers.Get().(*demangler)
	defer demanglers.Put(d)
	name := d.demangle(symbol, s, gcc, !s.bare)
	if !d.ambiguous {
		return name, name != ""
	}
	if s.bare { // Only parsing to the end of the symbol shows that the compiler was guessed wrong.
		name = d.demangle(symbol, s, gcc, true)
	}
	other := d.demangle(symbol, s, clang, true)
	if name != "" && other != "" && name != other {
		return "", false
	}
	name = cmp.Or(name, other)
	return name, name != ""
}

// demangle returns "" on failure. Unless whole is set, it stops ahead of the signature.
func (d *demangler) demangle(symbol string, s style, c compiler, whole bool) string {
	*d = demangler{style: s, compiler: c, rest: symbol[2:], nodes: append(d.nodes[:0], node{}), subs: d.subs[:0], out: d.out[:0]}
	root := d.encoding(whole)
	switch n := &d.nodes[root]; {
	case d.failed:
	case s.params && n.kind != kindEncoding:
		d.fail()
	case s.params:
		d.args = d.nodes[d.templateOf(n.a)].b
		d.printParameters(d.nodes[n.b].b)
		d.printQuals(d.nodes[n.b].quals)
	case s.bare && n.kind == kindEncoding:
		d.print(n.a)
	default:
		d.print(root)
	}
	if whole {
		d.printClones()
	}
	if d.failed {
		return ""
	}
	return string(d.out)
}

// fail gives up. With no input left, every loop of the parser ends.
func (d *demangler) fail() ref {
	d.failed, d.rest = true, ""
	return 0
}

func (d *demangler) add(k kind, a, b ref) ref {
	d.nodes = append(d.nodes, node{kind: k, a: a, b: b, open: d.nodes[a].open || d.nodes[b].open})
	return ref(len(d.nodes) - 1)
}

func (d *demangler) addText(k kind, text string, a ref) ref {
	d.nodes = append(d.nodes, node{kind: k, a: a, text: text, open: d.nodes[a].open})
	return ref(len(d.nodes) - 1)
}

func (d *demangler) addNumbered(k kind, n int, a ref) ref {
	d.nodes = append(d.nodes, node{kind: k, a: a, n: int32(n), open: k == kindParam})
	return ref(len(d.nodes) - 1)
}

// list builds a chain of cells.
type list struct{ head, tail ref }

func (d *demangler) push(l *list, item ref) {
	cell := d.add(kindCell, item, 0)
	if l.head == 0 {
		l.head = cell
	} else {
		d.nodes[l.tail].b = cell
		d.nodes[l.head].open = d.nodes[l.head].open || d.nodes[item].open
	}
	l.tail = cell
}
