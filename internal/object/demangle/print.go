package demangle

import "strconv"

// maxSteps bounds the work of printing, which back-references can make exponential.
const maxSteps = 1 << 18

func (d *demangler) write(s string) { d.out = append(d.out, s...) }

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
	case kindPrefixed, kindUnary:
		d.write(n.text)
		d.print(n.a)
	case kindTagged:
		d.print(n.a)
		d.write("[abi:")
		d.write(n.text)
		d.write("]")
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
		} else if d.write("auto"); !d.llvm {
			d.out = strconv.AppendInt(append(d.out, ':'), int64(n.n+1), 10)
		}
	case kindPack:
		d.printList(n.a, true)
	case kindExpansion:
		d.printExpansion(n.a)
	case kindLiteral:
		d.printLiteral(n)
	default:
		d.printDeclarator(r)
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
	if d.printScope(n.a); d.last() == '<' && !d.llvm {
		d.write(" ")
	}
	d.write("<")
	if d.printList(n.b, false); d.last() == '>' && !d.llvm {
		d.write(" ")
	}
	d.write(">")
}

// printList leaves out the packs that are empty.
func (d *demangler) printList(cell ref, isPack bool) {
	start, items, empty := len(d.out), 0, 0
	for ; cell != 0 && !d.failed; cell = d.nodes[cell].b {
		before := len(d.out)
		if before > start {
			d.write(", ")
		}
		at := len(d.out)
		if d.print(d.nodes[cell].a); len(d.out) == at {
			d.out = d.out[:before]
			empty++
		}
		items++
	}
	if isPack && empty > 0 && empty < items && !d.thorough() {
		d.fail() // The library keeps their commas.
	}
}

func (d *demangler) printParameters(cell ref) {
	d.write("(")
	d.printList(cell, false)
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
		outer := d.inLambda
		d.inLambda = true
		d.printParameters(n.a)
		d.inLambda = outer
	}
	if !d.llvm {
		d.out = append(strconv.AppendInt(append(d.out, '#'), int64(n.n+1), 10), '}')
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
	if signature.a != 0 && (!enclosing || d.llvm) {
		d.printSimpleType(signature.a)
		d.write(" ")
	}
	if d.print(n.a); enclosing && d.bare {
		d.write("()")
	} else {
		d.printParameters(signature.b)
	}
	d.printQuals(signature.quals)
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
	if d.inConstraint {
		d.print(pattern)
		d.write("...")
		return
	}
	outer, outerValue := d.pack, d.packValue
	pack := d.findPack(pattern)
	if pack == 0 || outer != 0 {
		d.fail()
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
	for n := &d.nodes[r]; (n.open || n.kind == kindCell) && n.kind != kindExpansion && !d.inLambda && d.step(); n = &d.nodes[n.b] {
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
	switch letter {
	case 'i':
	case 'j':
		suffix = "u"
	case 'l':
		suffix = "l"
	case 'm':
		suffix = "ul"
	case 'x':
		suffix = "ll"
	case 'y':
		suffix = "ull"
	case 'd', 'e', 'f', 'g':
		d.fail()
	default:
		if letter == 'b' && n.n == 0 && (n.text == "0" || n.text == "1") {
			d.write([...]string{"false", "true"}[n.text[0]-'0'])
			return
		}
		d.write("(")
		d.print(n.a)
		d.write(")")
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
