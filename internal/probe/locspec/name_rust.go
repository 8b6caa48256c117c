package locspec

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// closure is the scope of a closure or an async function's body.
const closure = "{closure}"

// asClosure joins the two schemes' {{closure}} and {closure#0}.
func asClosure(s scope) scope {
	if s.base == "{{closure}}" {
		s.base = closure
	} else if number, ok := strings.CutPrefix(s.base, "{closure#"); ok {
		s.base, s.which = closure, number
	}
	return s
}

// cutImpl finds the type and the trait in <Cart as Price>::total, in
// <Cart>::total and in shop::<impl Price for Cart>::total.
func cutImpl(scopes []scope) (self, trait string, rest []scope) {
	i := slices.IndexFunc(scopes, func(s scope) bool { return s.base == "" && s.args != "" })
	if i < 0 {
		return "", "", scopes
	}
	header, isImpl := strings.CutPrefix(scopes[i].args, "impl ")
	self, trait, _ = cutOutside(header, " as ")
	if before, after, found := cutOutside(header, " for "); isImpl && found {
		self, trait = after, before
	}
	return self, trait, scopes[i+1:]
}

// typedRustName reads what only Rust has in a name that the user typed.
func typedRustName(scopes []scope) name {
	self, trait, rest := cutImpl(scopes)
	switch {
	case trait != "":
		return name{scopes: rest, self: self, trait: trait}
	case self != "":
		scopes = append(scopesOf(self), rest...)
	}
	if len(scopes) > 1 && scopes[0].base == "crate" {
		scopes = scopes[1:]
	}
	return name{scopes: scopes}
}

// rustNames lets a method be named by its type, by its trait, or by both.
func rustNames(qualified string, die debuginfo.DIE) (names []name) {
	for _, scopes := range append([][]scope{scopesOf(qualified)}, instanceOf(qualified, die)...) {
		self, trait, rest := cutImpl(scopes)
		if self != "" {
			scopes = append(scopesOf(self), rest...)
		}
		names = append(names, name{scopes: scopes, placeholders: true})
		if trait != "" {
			names = append(names, name{scopes: append(scopesOf(trait), rest...), placeholders: true},
				name{scopes: rest, self: self, trait: trait, placeholders: true})
		}
	}
	return names
}

// instanceOf completes a symbol of the first scheme, which has neither generic
// arguments nor a closure's number, from the debug information.
func instanceOf(qualified string, die debuginfo.DIE) [][]scope {
	if !die.Valid() || !strings.HasPrefix(die.LinkageName(), "_ZN") || !strings.ContainsAny(die.Name(), "<#") {
		return nil
	}
	own := scopesOf(die.Name())[0]
	args := splitOutside(own.args, ",")
	declaration := die.Origin()
	if declaration.Has(dwarf.AttrSpecification) {
		declaration = declaration.Attr(dwarf.AttrSpecification).Ref()
	}
	// The parameters of an impl block come first, and are in the symbol by name.
	for child := range declaration.Children() {
		if child.Tag() != dwarf.TagTemplateTypeParameter || len(args) == 0 {
			continue
		}
		filled := replaceWord(qualified, child.Name(), args[0])
		if filled == qualified {
			break
		}
		qualified, args = filled, args[1:]
	}
	scopes := scopesOf(qualified)
	scopes[len(scopes)-1].args, scopes[len(scopes)-1].which = strings.Join(args, ", "), own.which
	return [][]scope{scopes}
}

// replaceWord replaces a word wherever it is not part of a longer name or a path.
func replaceWord(s, word, with string) string {
	var out strings.Builder
	for s != "" {
		n := 0
		for n < len(s) && (isWordByte(s[n]) || s[n] == ':') {
			n++
		}
		if n = max(n, 1); s[:n] == word {
			out.WriteString(with)
		} else {
			out.WriteString(s[:n])
		}
		s = s[n:]
	}
	return out.String()
}

// mayReexport reports whether a path into std may leave out a module, or the crate
// that it starts with: std::vec::Vec is alloc's, and std::io::stdin is in io::stdio.
func mayReexport(want, have name, s scope) bool {
	return have.placeholders && want.scopes[0].base == "std" && slices.Contains([]string{"std", "core", "alloc"}, have.scopes[0].base) &&
		s.base != "" && s.base[0]-'a' < 26
}
