package locspec

import (
	"path"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// fit says how well a function's name answers a location. Only the functions
// with the best fit are probed.
type fit int

const (
	noFit    fit = 0
	wholeFit fit = 100 // the whole name, perhaps without generic arguments

	// What a fit loses by each liberty that the typed name takes.
	lossDetail   fit = 1  // a method's const, a receiver's star, or a placeholder for a type
	lossTail     fit = 10 // some leading scopes, or an import path, are left out
	lossReexport fit = 20 // modules in the middle are left out
)

// and gives the fit of a name that has both parts.
func (a fit) and(b fit) fit {
	if a == noFit || b == noFit {
		return noFit
	}
	return max(1, a+b-wholeFit)
}

// scope is one part of a qualified name.
type scope struct {
	base string
	// args is what is between the brackets of its generic arguments.
	args string
	// which tells lambdas and closures apart, and is "*" for a pointer receiver.
	which string
	// hidden says that the source does not name it.
	hidden bool
}

// name is one way to write a function's name.
type name struct {
	scopes []scope
	// self and trait are for Rust's <self as trait>::scopes.
	self, trait string
	// placeholders says that T, _ and ... stand for any generic arguments.
	placeholders bool
}

// matcher compares the names of functions with a location's.
type matcher struct {
	location *spec.Location
	// params is the parameter list, if one was given.
	params string
	// base is the last part of the name, without generic arguments: what debug
	// information calls the function, and what its symbol must contain.
	base string
	// colons and dots are the name as C++ and Rust, and as Go, would read it.
	colons, dots name
	// global says that the name starts with "::".
	global bool
	// word is a glob's longest, which every spelling that it matches must contain.
	word string
}

func newMatcher(l *spec.Location) *matcher {
	typed, params := splitSignature(l.Name)
	if params != "" {
		typed = withoutResultType(typed)
	}
	m := &matcher{location: l, params: params, dots: goName(typed)}
	typed, m.global = strings.CutPrefix(typed, "::")
	m.colons = typedRustName(scopesOf(typed))
	if n := len(m.colons.scopes); n > 0 && m.colons.scopes[n-1].base == lambda {
		m.colons.scopes, typed = append(m.colons.scopes, scope{base: "operator()"}), "operator()"
	}
	m.base = baseName(typed)
	if l.Glob && !strings.Contains(l.Name, "{") { // Closures have several spellings.
		for word := range strings.FieldsFuncSeq(l.Name, func(r rune) bool { return r > '~' || !isWordByte(byte(r)) }) {
			if len(word) > len(m.word) {
				m.word = word
			}
		}
	}
	return m
}

// fit takes a function's qualified name and, if it has them, its symbol and its
// debug information.
func (m *matcher) fit(qualified, symbol string, die debuginfo.DIE) fit {
	switch typed := m.location.Name; {
	case symbol == typed, qualified == typed:
		return wholeFit
	case isThunk(qualified) && !strings.Contains(typed, "thunk"):
		return noFit
	case !die.Valid() && !strings.Contains(qualified, m.word):
		return noFit
	case m.location.Glob && m.location.Matches(qualified):
		return wholeFit
	case m.location.Glob:
		return m.globFit(spellings(qualified, die))
	case isGoName(qualified):
		return m.goFit(qualified)
	}
	best := noFit
	for _, have := range namesOf(qualified, die) {
		if f := m.colons.fit(have); !m.global || f > wholeFit-lossTail {
			best = max(best, f)
		}
	}
	if m.params != "" && best != noFit {
		params, _ := demangle.Params(symbol)
		best = best.and(paramsFit(m.params, params))
	}
	return best
}

// globFit lets a glob with a scope or a package leave out what leads up to that.
func (m *matcher) globFit(spellings []string) fit {
	if slices.ContainsFunc(spellings, m.location.Matches) {
		return wholeFit
	}
	separator := "::"
	if isGoName(m.location.Name) {
		separator = "/"
	} else if !strings.Contains(m.location.Name, separator) {
		return noFit
	}
	for _, tail := range spellings {
		for more := strings.Contains(tail, separator); more; {
			if _, tail, more = cutOutside(tail, separator); more && m.location.Matches(tail) {
				return wholeFit - lossTail
			}
		}
	}
	return noFit
}

// namesOf returns the ways that C, C++ or Rust source may write a function's name.
func namesOf(qualified string, die debuginfo.DIE) []name {
	if die.Valid() && die.Unit().Language() == debuginfo.LangRust || strings.HasPrefix(qualified, "<") || strings.Contains(qualified, "::<") {
		return rustNames(qualified, die)
	}
	return cppNames(qualified, die)
}

// spellings returns the texts that a glob is tried on.
func spellings(qualified string, die debuginfo.DIE) []string {
	all := []string{qualified}
	if isGoName(qualified) {
		bare := withoutGenerics(qualified)
		return append(all, bare, withoutVersion(bare))
	}
	if !strings.Contains(qualified, "::") && !strings.Contains(qualified, "<") {
		return all
	}
	for _, n := range namesOf(qualified, die) {
		var bare, full []string
		for _, s := range n.scopes {
			if !s.hidden {
				bare, full = append(bare, s.base), append(full, s.base+strings.TrimSuffix("<"+s.args+">", "<>"))
			}
		}
		if n.self == "" {
			all = append(all, strings.Join(bare, "::"), strings.Join(full, "::"))
		}
	}
	return all
}

// scopesOf splits a name at each "::".
func scopesOf(qualified string) (scopes []scope) {
	for more := true; more; {
		part := qualified
		if more = !isConversion(part); more {
			part, qualified, more = cutOutside(qualified, "::")
		}
		s := scope{base: strings.TrimSpace(part)}
		if start := operatorLength(s.base); !isConversion(s.base) {
			if i := start + strings.IndexAny(s.base[start:], "<({"); i >= start && s.base[i] == '<' && closing(s.base, i) > 0 {
				s.base, s.args = s.base[:i], s.base[i+1:closing(s.base, i)]
			}
		}
		if s.base == "" && len(scopes) > 0 && !strings.HasPrefix(s.args, "impl ") { // Rust's f::<T>
			scopes[len(scopes)-1].args = s.args
			continue
		}
		scopes = append(scopes, asClosure(asCppScope(s)))
	}
	return scopes
}

// fit compares a typed name with a function's, from the end.
func (n name) fit(have name) fit {
	result := wholeFit
	if n.self != "" {
		if result = have.typeFit(n.self, have.self).and(have.typeFit(n.trait, have.trait)); result == noFit {
			return noFit
		}
	} else if have.self != "" {
		return noFit
	}
	wants, rest, skipped := n.scopes, have.scopes, false
	for len(wants) > 0 && len(rest) > 0 {
		last := rest[len(rest)-1]
		switch f := have.scopeFit(wants[len(wants)-1], last); {
		case f != noFit:
			result, wants = result.and(f), wants[:len(wants)-1]
		case len(rest) == len(have.scopes):
			return noFit
		case last.hidden:
		case mayReexport(n, have, last):
			if skipped = true; len(wants) == 1 && len(rest) == 1 {
				wants = nil
			}
		default:
			return noFit
		}
		rest = rest[:len(rest)-1]
	}
	switch {
	case len(wants) > 0:
		return noFit
	case skipped:
		return result.and(wholeFit - lossReexport)
	case slices.ContainsFunc(rest, func(s scope) bool { return !s.hidden }):
		return result.and(wholeFit - lossTail)
	}
	return result
}

func (n name) scopeFit(want, have scope) fit {
	switch {
	case isConversion(want.base) && isConversion(have.base):
		return n.typeFit(strings.TrimPrefix(want.base, "operator"), strings.TrimPrefix(have.base, "operator"))
	case squeeze(want.base) != squeeze(have.base), want.which != "" && want.which != have.which:
		return noFit
	case want.args != "":
		return n.listFit(want.args, have.args)
	case have.which == "*" && want.which == "":
		return wholeFit - lossDetail
	}
	return wholeFit
}

// listFit compares generic arguments or parameters.
func (n name) listFit(want, have string) fit {
	if n.placeholders && (want == "..." || want == "..") && have != "" {
		return wholeFit
	}
	wants, haves := splitOutside(withoutDefaults(want), ","), splitOutside(withoutDefaults(have), ",")
	if len(wants) != len(haves) {
		return noFit
	}
	worst := wholeFit
	for i := range wants {
		worst = min(worst, n.typeFit(wants[i], haves[i]))
	}
	return worst
}

// typeFit compares types. The names in them may leave out leading scopes.
func (n name) typeFit(want, have string) fit {
	switch {
	case have == "":
		return noFit
	case squeeze(want) == squeeze(withoutShapes(have)), want == have:
		return wholeFit
	case n.placeholders && len(want) == 1 && (want == "_" || 'A' <= want[0] && want[0] <= 'Z'):
		return wholeFit - 2*lossDetail
	}
	wants, haves := typeTokens(want), typeTokens(withoutShapes(have))
	if len(wants) == len(haves)+1 && !n.placeholders && isParameterName(wants[len(haves)]) {
		wants = wants[:len(haves)]
	}
	same := slices.EqualFunc(wants, haves, func(a, b string) bool {
		if a == b || isGoName(b) {
			return a == b || strings.HasSuffix(b, "."+a) || strings.HasSuffix(b, "/"+a)
		}
		return isWordByte(a[0]) && name{scopes: scopesOf(a)}.fit(name{scopes: scopesOf(b), placeholders: n.placeholders}) != noFit
	})
	if !same {
		return noFit
	}
	return wholeFit - lossDetail
}

// typeTokens splits a type into qualified names and single marks.
func typeTokens(t string) (tokens []string) {
	for t = strings.TrimSpace(withoutDefaults(t)); t != ""; t = strings.TrimSpace(t) {
		n := 0
		for n < len(t) && (isWordByte(t[n]) || n > 0 && strings.IndexByte(":./<", t[n]) >= 0) {
			n = max(n, closing(t, n)) + 1
		}
		tokens, t = append(tokens, t[:max(n, 1)]), t[max(n, 1):]
	}
	return inCppOrder(tokens)
}

func isWordByte(c byte) bool { return c == '_' || c-'0' < 10 || c|0x20-'a' < 26 || c > '~' }

// sourceName returns a function's name as its source has it. Rust's debug
// information calls an impl block {impl#0}, so there the symbol knows better.
func sourceName(die debuginfo.DIE) string {
	if symbol := die.LinkageName(); demangle.IsMangled(symbol) {
		if name := demangle.Name(symbol); name != symbol {
			return strings.Clone(name)
		}
	}
	return strings.Clone(die.QualifiedName())
}

// fileMatches reports whether want, which may be a glob, ends a source file's path.
func fileMatches(want, file string) bool {
	want = path.Clean(want)
	for strings.HasPrefix(want, "../") {
		want = want[len("../"):]
	}
	if strings.ContainsAny(want, "*?") {
		return text.Match(want, file) || text.Match("*/"+want, file)
	}
	rest, ok := strings.CutSuffix(file, want)
	return ok && (rest == "" || strings.HasSuffix(rest, "/"))
}
