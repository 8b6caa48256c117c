package demangle

import (
	"strconv"
	"strings"
)

// maxSteps bounds the work of printing, which back-references can make exponential.
const maxSteps = 1 << 18

func (d *demangler) write(s string) { d.out = append(d.out, s...) }

func (d *demangler) printBetween(before string, r ref, after string) {
	d.write(before)
	d.print(r)
	d.write(after)
}

func (d *demangler) last() byte {
	if len(d.out) == 0 {
		return 0
	}
	return d.out[len(d.out)-1]
}

func (d *demangler) step() bool {
	if d.steps++; d.steps > maxSteps || len(d.out) > maxName/2 || d.depth > maxDepth {
		d.fail()
	}
	return !d.failed
}

func (d *demangler) print(r ref) {
	n := &d.nodes[r]
	switch {
	case n.kind <= kindBuiltin:
		d.write(n.text)
	case !d.step():
	case n.end > 0:
		d.out = append(d.out, d.out[n.start:n.end]...)
	default:
		start := len(d.out)
		d.depth++
		d.printNode(r, n)
		d.depth--
		if !n.open && len(d.out) > start {
			n.start, n.end = int32(start), int32(len(d.out))
		}
	}
}

func (d *demangler) printNode(r ref, n *node) {
	switch n.kind {
	case kindScoped, kindLocal:
		if n.kind == kindLocal && d.nodes[n.a].kind == kindEncoding {
			d.printEncoding(&d.nodes[n.a], true)
		} else {
			d.printScope(n.a)
		}
		d.write("::")
		d.print(n.b)
	case kindTemplate:
		d.printTemplate(n)
	case kindPrefixed:
		d.write(n.text)
		d.print(n.a)
	case kindTagged:
		d.print(n.a)
		d.write("[abi:")
		d.write(n.text)
		d.write("]")
	case kindModule, kindAttached:
		d.print(n.a)
		d.print(n.b)
		d.write(n.text)
	case kindLambda, kindUnnamed:
		d.printUnnamed(n)
	case kindExpression:
		d.printExpression(n)
	case kindEncoding:
		d.printEncoding(n, false)
	case kindParam:
		if d.inConstraint {
			d.write(n.text)
		} else if !d.inLambda || n.n < 0 {
			d.print(d.resolve(r))
		} else {
			d.printLambdaParam(int(n.n))
		}
	case kindPack:
		d.printList(n.a)
	case kindExpansion:
		d.printExpansion(n.a)
	case kindLiteral:
		d.printLiteral(n)
	default:
		if d.printLeft(r, 0) {
			d.printRight(r)
		}
	}
}

// printScope prints what must be a class or a namespace.
func (d *demangler) printScope(r ref) {
	if k := d.nodes[d.resolve(r)].kind; k >= kindFunction && k != kindParam && k != kindQualified {
		d.fail()
	}
	d.print(r)
}

func (d *demangler) printTemplate(n *node) {
	args := d.args
	if d.role(n.a) == conversion {
		d.args = n.b
	}
	d.printScope(n.a)
	if d.args = args; d.last() == '<' && !d.llvm {
		d.write(" ")
	}
	d.write("<")
	if d.printList(n.b); d.last() == '>' && !d.llvm {
		d.write(" ")
	}
	d.write(">")
}

// printList leaves out the packs that are empty.
func (d *demangler) printList(cell ref) {
	start := len(d.out)
	for ; cell != 0 && !d.failed; cell = d.nodes[cell].b {
		before := len(d.out)
		if before > start {
			d.write(", ")
		}
		at := len(d.out)
		if d.print(d.nodes[cell].a); len(d.out) == at {
			d.out = d.out[:before]
		}
	}
}

func (d *demangler) printParameters(cell ref) {
	d.write("(")
	d.printList(cell)
	d.write(")")
}

func (d *demangler) printUnnamed(n *node) {
	gnu, llvm := "{unnamed type", "'unnamed"
	if n.kind == kindLambda {
		gnu, llvm = "{lambda", "'lambda"
	}
	if !d.llvm {
		d.write(gnu)
	} else {
		if d.write(llvm); n.n > 0 {
			d.out = strconv.AppendInt(d.out, int64(n.n-1), 10)
		}
		d.write("'")
	}
	if n.kind == kindLambda {
		outer, declared := d.inLambda, d.declared
		d.inLambda, d.declared = true, n.b
		for i, cell := 0, n.b; cell != 0; i, cell = i+1, d.nodes[cell].b {
			if i == 0 {
				d.write("<")
			} else {
				d.write(", ")
			}
			d.print(d.nodes[cell].a)
			d.write(" ")
			if d.printLambdaParam(i); d.nodes[cell].b == 0 {
				d.write(">")
			}
		}
		d.printParameters(n.a)
		d.inLambda, d.declared = outer, declared
	}
	if !d.llvm {
		d.out = append(strconv.AppendInt(append(d.out, '#'), int64(n.n+1), 10), '}')
	}
}

// printLambdaParam prints a lambda's n'th template parameter. The mangling keeps no name for it.
func (d *demangler) printLambdaParam(n int) {
	cell := d.declared
	for i := n; i > 0 && cell != 0; i-- {
		cell = d.nodes[cell].b
	}
	switch {
	case cell != 0:
		d.write("$T" + strconv.Itoa(n))
	case d.llvm:
		d.write("auto")
	default:
		d.write("auto:" + strconv.Itoa(n+1))
	}
}

// printEncoding prints a function, which may be the one enclosing a local name.
func (d *demangler) printEncoding(n *node, enclosing bool) {
	signature := &d.nodes[n.b]
	args, inLambda, inConstraint, pack := d.args, d.inLambda, d.inConstraint, d.pack
	if t := d.templateOf(n.a); t != 0 {
		if d.nodes[n.a].open {
			d.fail()
		}
		d.args, d.inLambda, d.inConstraint, d.pack = d.nodes[t].b, false, false, 0
	}
	wraps := false
	if signature.a != 0 && (!enclosing || d.llvm) {
		if wraps = d.printLeft(signature.a, 0); !wraps {
			d.write(" ")
		}
	}
	if d.print(n.a); enclosing && d.bare {
		d.write("()")
	} else {
		d.printParameters(signature.b)
	}
	if d.printQuals(signature.quals); wraps {
		d.printRight(signature.a)
	}
	d.printConstraint(ref(signature.n))
	d.args, d.inLambda, d.inConstraint, d.pack = args, inLambda, inConstraint, pack
}

// argument returns what a template parameter stands for, packs unexpanded.
func (d *demangler) argument(param *node) ref {
	cell := d.args
	for i := param.n; i > 0 && cell != 0; i-- {
		cell = d.nodes[cell].b
	}
	if cell == 0 || param.n < 0 {
		return d.fail()
	}
	return d.nodes[cell].a
}

// resolve replaces a template parameter by its argument.
func (d *demangler) resolve(r ref) ref {
	if d.nodes[r].kind != kindParam || d.inConstraint || d.inLambda && d.nodes[r].n >= 0 {
		return r
	}
	switch r = d.argument(&d.nodes[r]); {
	case d.nodes[r].kind != kindPack:
		return r
	case r == d.pack:
		return d.packValue
	}
	return d.fail()
}

func (d *demangler) printExpansion(pattern ref) {
	outer, outerValue := d.pack, d.packValue
	pack := d.findPack(pattern)
	if pack == 0 {
		d.print(pattern)
		d.write("...")
		return
	}
	for cell := d.nodes[pack].a; cell != 0 && !d.failed; cell = d.nodes[cell].b {
		if cell != d.nodes[pack].a {
			d.write(", ")
		}
		if d.pack, d.packValue = pack, d.nodes[cell].a; d.nodes[d.packValue].kind == kindPack {
			d.fail()
		}
		d.print(pattern)
	}
	d.pack, d.packValue = outer, outerValue
}

// findPack returns the first pack that a template parameter under r stands for.
func (d *demangler) findPack(r ref) ref {
	for n := &d.nodes[r]; (n.open || n.kind == kindCell) && n.kind != kindExpansion && !d.inLambda && !d.inConstraint && d.step(); n = &d.nodes[n.b] {
		if n.kind == kindParam {
			if arg := d.argument(n); d.nodes[arg].kind == kindPack {
				return arg
			}
		} else if pack := d.findPack(n.a); pack != 0 {
			return pack
		}
	}
	return 0
}

func (d *demangler) printLiteral(n *node) {
	var letter int32
	if t := &d.nodes[d.resolve(n.a)]; t.kind == kindBuiltin {
		letter = t.n
	}
	suffix := ""
	if i := strings.IndexByte("ijlmxy", byte(letter)); i >= 0 {
		suffix = [...]string{"", "u", "l", "ul", "ll", "ull"}[i]
	} else {
		if letter == 'b' && n.n == 0 && (n.text == "0" || n.text == "1") {
			d.write([...]string{"false", "true"}[n.text[0]-'0'])
			return
		}
		if d.printBetween("(", n.a, ")"); letter >= 'd' && letter <= 'g' { // the bits of a float
			d.write("[" + n.text + "]")
			return
		}
	}
	d.write("-"[:n.n])
	d.write(n.text)
	d.write(suffix)
}

// printClones prints the suffixes that remain of the symbol, such as ".isra.0".
func (d *demangler) printClones() {
	for d.rest != "" {
		n := 1
		for c := d.peek(n); isLower(c) || isDigit(c) || c == '_'; c = d.peek(n) {
			n++
		}
		if d.rest[0] != '.' || n == 1 || d.llvm {
			d.fail()
			return
		}
		for d.peek(n) == '.' && isDigit(d.peek(n+1)) {
			for n++; isDigit(d.peek(n)); {
				n++
			}
		}
		d.out = append(append(append(d.out, " [clone "...), d.rest[:n]...), ']')
		d.skip(n)
	}
}
