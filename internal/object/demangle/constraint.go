package demangle

// Compilers spell out a template's constraints and the kinds of its parameters. Only
// those after a signature are printed, but back-references count them all.

// constraint parses a requires-clause, if one follows.
func (d *demangler) constraint() ref {
	if d.thorough() && d.take('Q') {
		return d.anyExpression()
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
	return d.thorough() && d.peek(0) == 'T' && isLower(d.peek(1))
}

func (d *demangler) skipDeclaration() {
	d.enter()
	letter := d.peek(1)
	switch d.skip(2); letter {
	case 'y':
	case 'n':
		d.typ()
	case 'k':
		d.name()
	case 'p':
		d.skipDeclaration()
	case 't':
		for !d.failed && !d.take('E') {
			d.skipDeclaration()
			d.constraint()
		}
	default:
		d.fail()
	}
	d.depth--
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
			d.anyExpression()
			if d.take('N'); d.take('R') {
				d.name()
			}
		case d.take('T'):
			d.typ()
		default:
			d.expect('Q')
			d.anyExpression()
		}
	}
	return d.addText(kindText, "requires { ... }", 0)
}
