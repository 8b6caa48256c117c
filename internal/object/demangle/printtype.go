package demangle

// declarator is a type taken apart: a base, and what is applied to it, outermost first.
type declarator struct {
	base      *node
	baseRef   ref
	modifiers [8]modifier
	count     int
}

type modifier struct {
	kind  kind
	quals quals
	class ref // of a pointer to member
}

// takeApart fills t, merging qualifiers and collapsing references as C++ does
// when it substitutes a template argument.
func (d *demangler) takeApart(t *declarator, r ref) {
	for !d.failed {
		r = d.resolve(r)
		n := &d.nodes[r]
		if t.base, t.baseRef = n, r; n.kind < kindQualified || n.kind > kindMember {
			return
		}
		var outer modifier
		if t.count > 0 {
			outer = t.modifiers[t.count-1]
		}
		switch {
		case outer.kind == kindQualified && n.kind == kindQualified:
			if outer.quals != n.quals && outer.quals != qualConst && !d.thorough() {
				d.fail() // The library keeps them in the order given.
			}
			t.modifiers[t.count-1].quals |= n.quals
		case isReference(outer.kind) && isReference(n.kind):
			t.modifiers[t.count-1].kind = min(outer.kind, n.kind)
		case t.count == len(t.modifiers):
			d.fail()
		default:
			t.modifiers[t.count] = modifier{n.kind, n.quals, n.b}
			t.count++
		}
		r = n.a
	}
}

func isReference(k kind) bool { return k == kindLvalue || k == kindRvalue }

// printSimpleType prints a type that has no part to the right of a name.
func (d *demangler) printSimpleType(r ref) {
	var t declarator
	if d.takeApart(&t, r); d.failed || t.base.kind == kindFunction || t.base.kind == kindArray || t.base.kind == kindExpansion {
		d.fail()
	}
	d.print(r)
}

func (d *demangler) printDeclarator(r ref) {
	var t declarator
	if d.takeApart(&t, r); d.failed {
		return
	}
	base, modifiers := t.base, t.modifiers[:t.count]
	var own quals // directly on the base
	if n := t.count - 1; n >= 0 && modifiers[n].kind == kindQualified {
		own, modifiers = modifiers[n].quals, modifiers[:n]
	}
	switch base.kind {
	case kindFunction:
		if own != 0 {
			d.fail()
		}
		d.printSimpleType(base.a)
		d.write(" ")
		d.printGrouped(modifiers)
		d.printParameters(base.b)
		d.printQuals(base.quals)
	case kindArray:
		if d.nodes[d.resolve(base.a)].kind == kindQualified && own != 0 {
			d.fail()
		}
		d.printSimpleType(base.a)
		if d.printQuals(own); len(modifiers) > 0 {
			d.write(" ")
		}
		d.printGrouped(modifiers)
		d.write(" [")
		d.write(base.text)
		d.print(base.b)
		d.write("]")
	case kindExpansion:
		d.fail()
	default:
		d.print(t.baseRef)
		d.printModifiers(t.modifiers[:t.count])
	}
}

func (d *demangler) printGrouped(modifiers []modifier) {
	if len(modifiers) > 0 {
		d.write("(")
		d.printModifiers(modifiers)
		d.write(")")
	}
}

func (d *demangler) printModifiers(modifiers []modifier) {
	for i := len(modifiers) - 1; i >= 0; i-- {
		switch m := modifiers[i]; m.kind {
		case kindPointer:
			d.write("*")
		case kindLvalue:
			d.write("&")
		case kindRvalue:
			d.write("&&")
		case kindMember:
			if d.last() != '(' {
				d.write(" ")
			}
			d.printScope(m.class)
			d.write("::*")
		default:
			d.printQuals(m.quals)
		}
	}
}

func (d *demangler) printQuals(q quals) {
	for i, word := range [...]string{" const", " volatile", " &", " &&", " noexcept"} {
		if q&(1<<i) != 0 {
			d.write(word)
		}
	}
}
