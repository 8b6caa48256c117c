package demangle

// declarator is a type taken apart: a base, and what is applied to it, outermost first.
type declarator struct {
	base      *node
	baseRef   ref
	modifiers [12]modifier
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

// grouped returns the modifiers that need parentheses around a function or an
// array, and the qualifiers that are directly on it.
func (t *declarator) grouped() ([]modifier, quals) {
	if n := t.count - 1; n >= 0 && t.modifiers[n].kind == kindQualified {
		return t.modifiers[:n], t.modifiers[n].quals
	}
	return t.modifiers[:t.count], 0
}

// printLeft prints the part of a type, qualified by q, that goes to the left of a
// name. It reports whether there is a part to the right.
func (d *demangler) printLeft(r ref, q quals) bool {
	var t declarator
	if q != 0 {
		t.modifiers[0], t.count = modifier{kind: kindQualified, quals: q}, 1
	}
	if d.takeApart(&t, r); !d.step() {
		return false
	}
	if t.base.kind != kindFunction && t.base.kind != kindArray {
		d.print(t.baseRef)
		d.printModifiers(t.modifiers[:t.count])
		return false
	}
	d.depth++
	modifiers, own := t.grouped()
	if t.base.kind == kindFunction {
		if !d.printLeft(t.base.a, 0) {
			d.write(" ")
		}
	} else if d.printLeft(t.base.a, own); len(modifiers) > 0 {
		d.write(" ")
	}
	if len(modifiers) > 0 {
		d.write("(")
		d.printModifiers(modifiers)
	}
	d.depth--
	return true
}

func (d *demangler) printRight(r ref) {
	var t declarator
	if d.takeApart(&t, r); !d.step() || t.base.kind != kindFunction && t.base.kind != kindArray {
		return
	}
	d.depth++
	if modifiers, _ := t.grouped(); len(modifiers) > 0 {
		d.write(")")
	}
	if t.base.kind == kindFunction {
		d.printParameters(t.base.b)
		if d.printQuals(t.base.quals); t.base.n != 0 {
			d.printBetween(" noexcept(", ref(t.base.n), ")")
		}
	} else {
		if d.last() != ']' {
			d.write(" ")
		}
		d.write("[")
		d.printBetween(t.base.text, t.base.b, "]")
	}
	d.printRight(t.base.a)
	d.depth--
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
	for i, word := range [...]string{" const", " volatile", " restrict", " &", " &&", " noexcept"} {
		if q&(1<<i) != 0 {
			d.write(word)
		}
	}
}
