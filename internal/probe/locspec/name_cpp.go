package locspec

import (
	"debug/dwarf"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// lambda is the scope of a lambda, which each compiler numbers in its own way.
const lambda = "{lambda}"

func cppNames(qualified string, die debuginfo.DIE) []name {
	names := []name{{scopes: scopesOf(qualified)}}
	if strings.Contains(qualified, "basic_") {
		names = append(names, name{scopes: scopesOf(withoutDefaults(qualified))})
	}
	inline := inlineNamespaces(die)
	for _, n := range names {
		for i := range n.scopes {
			n.scopes[i].hidden = n.scopes[i].hidden || slices.Contains(inline, n.scopes[i].base)
		}
	}
	return names
}

func inlineNamespaces(die debuginfo.DIE) (names []string) {
	if !die.Valid() {
		return nil
	}
	if die = die.Origin(); die.Has(dwarf.AttrSpecification) {
		die = die.Attr(dwarf.AttrSpecification).Ref()
	}
	for ; die.Valid(); die = die.Parent() {
		if die.Tag() == dwarf.TagNamespace && die.Has(dwarf.AttrExportSymbols) {
			names = append(names, die.Name())
		}
	}
	return names
}

// asCppScope recognizes lambdas, the functions around them, and the namespaces
// that the source never names.
func asCppScope(s scope) scope {
	switch {
	case s.base == "(anonymous namespace)", s.base == "__cxx11", s.base == "__1":
		s.hidden = true
	case s.base == lambda:
	case strings.HasPrefix(s.base, "{lambda("), strings.HasPrefix(s.base, "$_"):
		s.base, s.which = lambda, squeeze(s.base)
	case strings.HasSuffix(s.base, ")") || strings.HasSuffix(s.base, ") const"):
		s.base, _ = splitSignature(s.base)
	}
	return s
}

// isThunk recognizes the code that adjusts this and goes on to a virtual method.
func isThunk(qualified string) bool {
	return strings.Contains(qualified[:min(len(qualified), len("covariant return thunk to "))], " thunk to ")
}

// isConversion recognizes "operator bool", whose type may have scopes of its own.
func isConversion(s string) bool {
	rest, ok := strings.CutPrefix(s, "operator ")
	word, _, _ := strings.Cut(strings.ReplaceAll(rest, "<", "["), "[")
	return ok && rest != "" && isWordByte(rest[0]) && word != "new" && word != "delete"
}

// withoutResultType takes a name as a demangler writes a template, as in "long pick<long>".
func withoutResultType(typed string) string {
	for {
		before, after, found := cutOutside(typed, " ")
		if !found || after == "" || strings.Contains(before, "operator") {
			return strings.TrimLeft(typed, "*&")
		}
		typed = after
	}
}

// paramsFit compares parameter lists, each with its parentheses and what follows them.
func paramsFit(want, have string) fit {
	if have == "" {
		return noFit
	}
	wantEnd, haveEnd := closing(want, 0), closing(have, 0)
	if wantEnd < 0 || haveEnd < 0 {
		return noFit
	}
	list := strings.TrimSpace(want[1:wantEnd])
	if list == "void" {
		list = ""
	}
	result := name{}.listFit(list, have[1:haveEnd])
	switch qualifiers := strings.TrimSuffix(squeeze(want[wantEnd+1:]), "noexcept"); {
	case qualifiers == squeeze(have[haveEnd+1:]):
		return result
	case qualifiers == "":
		return result.and(wholeFit - lossDetail)
	}
	return noFit
}

var standardNames = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`std::basic_(\w+)<char>`)
})

var hiddenParts = strings.NewReplacer("::__cxx11::", "::", "::__1::", "::", ", alloc::alloc::Global>", ">")

// withoutDefaults writes the standard library's types as the source does:
// std::string, and std::vector<int> with no allocator.
func withoutDefaults(t string) string {
	if !strings.Contains(t, "<") {
		return t
	}
	t = hiddenParts.Replace(t)
	var out strings.Builder
	for i := 0; i < len(t); i++ {
		if rest, ok := strings.CutPrefix(t[i:], ", std::"); ok {
			template, _, _ := strings.Cut(rest[:min(len(rest), 16)], "<")
			if slices.Contains([]string{"allocator", "char_traits", "default_delete", "less", "hash", "equal_to"}, template) {
				if end := closing(t, len(t)-len(rest)+len(template)); end > 0 {
					i = end
					continue
				}
			}
		}
		out.WriteByte(t[i])
	}
	return standardNames().ReplaceAllString(strings.ReplaceAll(out.String(), " >", ">"), "std::$1")
}

// builtinWords gives, for a word of a built-in type or a standard name for one,
// the words that tell the type from others.
func builtinWords(word string) (words []string, ok bool) {
	switch word = strings.TrimPrefix(word, "std::"); word {
	case "unsigned", "long", "short", "char", "double", "signed":
		return []string{word}, true
	case "int", "int32_t":
		return nil, true
	case "size_t", "uintptr_t":
		word = "uint64_t"
	case "ssize_t", "ptrdiff_t", "intptr_t", "off_t":
		word = "int64_t"
	}
	spelled, ok := map[string]string{
		"int8_t": "signed char", "int16_t": "short", "int64_t": "long",
		"uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned", "uint64_t": "unsigned long",
	}[word]
	return strings.Fields(spelled), ok
}

// inCppOrder gives one spelling to the words that start a type: "const unsigned
// long int *" and "size_t const*" are the same.
func inCppOrder(tokens []string) []string {
	var builtin, others, qualifiers []string
	isBuiltin := false
	for ; len(tokens) > 0 && isWordByte(tokens[0][0]); tokens = tokens[1:] {
		switch words, ok := builtinWords(tokens[0]); {
		case ok:
			builtin, isBuiltin = append(builtin, words...), true
		case tokens[0] == "const", tokens[0] == "volatile":
			qualifiers = append(qualifiers, tokens[0])
		case tokens[0] != "struct" && tokens[0] != "class":
			others = append(others, tokens[0])
		}
	}
	if isBuiltin {
		builtin = slices.DeleteFunc(builtin, func(w string) bool { return w == "signed" && !slices.Contains(builtin, "char") })
		slices.Sort(builtin)
		others = slices.Insert(others, 0, strings.Join(append(builtin, "int"), "_"))
	}
	if slices.Sort(qualifiers); len(tokens) == 0 {
		qualifiers = nil // A parameter's own const is not part of its function's type.
	}
	return slices.Concat(others, qualifiers, tokens)
}

func isParameterName(token string) bool {
	return isWordByte(token[0]) && token != "const" && !strings.ContainsAny(token, ":<")
}
