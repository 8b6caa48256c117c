package demangle

// Compilers spell out a template's constraints and the kinds of its parameters. Only
// those after a signature are printed, but back-references count them all.

// constraint parses a requires-clause, if one follows.
func (d *demangler) constraint() ref {
	if d.take('Q') {
		return d.expression()
	}
	return 0
}

func (d *demangler) printConstraint(r ref) {
	if r == 0 || d.bare {
		return
	}
	outer := d.inConstraint
	d.inConstraint = true
	d.write(" requires ")
	d.print(r)
	d.inConstraint = outer
}

// atDeclaration reports whether what follows declares a template's parameter.
func (d *demangler) atDeclaration() bool {
	return d.peek(0) == 'T' && isLower(d.peek(1))
}

// declaration parses the kind of a template's parameter, which only a lambda's name shows.
func (d *demangler) declaration() (r ref) {
	d.enter()
	letter := d.peek(1)
	switch d.skip(2); letter {
	case 'y':
		r = d.addText(kindText, "typename", 0)
	case 'n':
		r = d.typ()
	case 'k':
		r, _ = d.name()
	case 'p':
		r = d.addExpression("#...", primary, d.declaration())
	case 't':
		var l list
		for !d.failed && !d.take('E') {
			d.push(&l, d.declaration())
			d.constraint()
		}
		r = d.addExpression("template<#> typename", primary, d.add(kindPack, l.head, 0))
	default:
		d.fail()
	}
	d.depth--
	return r
}

// lambda parses a closure type, after its Ul.
func (d *demangler) lambda() ref {
	var declared list
	for !d.failed && d.atDeclaration() {
		d.push(&declared, d.declaration())
	}
	d.constraint()
	parameters := d.parameters()
	d.constraint()
	d.expect('E')
	r := d.addNumbered(kindLambda, d.index(), parameters)
	d.nodes[r].b = declared.head
	return r
}

// requirements parses a requires-expression, after its r.
func (d *demangler) requirements() ref {
	if d.take('Q') {
		for !d.failed && !d.take('_') {
			d.typ()
		}
	} else {
		d.expect('q')
	}
	for !d.failed && !d.take('E') {
		switch {
		case d.take('X'):
			d.expression()
			if d.take('N'); d.take('R') {
				d.name()
			}
		case d.take('T'):
			d.typ()
		default:
			d.expect('Q')
			d.expression()
		}
	}
	return d.addText(kindText, "requires { ... }", 0)
}
