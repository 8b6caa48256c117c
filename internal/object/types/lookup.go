package types

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// definitionsCompared bounds the work on a header's type that every unit repeats.
const definitionsCompared = 32

// definition finds the DIE that defines a declared type. Units of C may give
// one name to different types, and then there is no telling which is meant.
func (t *Table) definition(declaration debuginfo.DIE) debuginfo.DIE {
	if t.data == nil || declaration.Name() == "" {
		return debuginfo.DIE{}
	}
	name := t.qualifiedName(declaration)
	if found, ok := t.defined[name]; ok {
		return found
	}
	var found debuginfo.DIE
	compared := 0
	for _, candidate := range t.data.Types(declaration.Name()) {
		if keywords[candidate.Tag()] != keywords[declaration.Tag()] || t.qualifiedName(candidate) != name {
			continue
		}
		if !found.Valid() {
			found = candidate
		} else if !sameLayout(found, candidate) {
			found = debuginfo.DIE{}
			break
		}
		if compared++; compared == definitionsCompared {
			break
		}
	}
	t.defined[name] = found
	return found
}

func sameLayout(a, b debuginfo.DIE) bool {
	return size(a.Attr(dwarf.AttrByteSize)) == size(b.Attr(dwarf.AttrByteSize)) && slices.Equal(memberNames(a), memberNames(b))
}

func memberNames(record debuginfo.DIE) []string {
	var names []string
	for child := range record.Children() {
		if child.Tag() == dwarf.TagMember && !child.Has(dwarf.AttrDeclaration) && !child.Has(dwarf.AttrArtificial) {
			names = append(names, child.Name())
		}
	}
	return names
}

// Named finds a type as a cast spells it: "size_t", "struct req", "db::Row" or
// "unsigned long". It prefers a definition in the unit near, which may be nil.
// The result is nil if there is no such type.
func (t *Table) Named(spelling string, near *debuginfo.Unit) *Type {
	words := slices.DeleteFunc(strings.Fields(spelling), func(w string) bool { return w == "const" || w == "volatile" })
	if builtin := builtinType(words); builtin != nil {
		return builtin
	}
	wanted := ""
	if len(words) > 1 && slices.Contains([]string{"struct", "class", "union", "enum"}, words[0]) {
		wanted, words = strings.Replace(words[0], "class", "struct", 1), words[1:]
	}
	if t.data == nil {
		return nil
	}
	name := strings.Join(words, " ")
	var found debuginfo.DIE
	for _, candidate := range t.data.Types(LastName(name)) {
		if wanted != "" && keywords[candidate.Tag()] != wanted || !EndsWithName(candidate.QualifiedName(), name) {
			continue
		}
		if candidate.Unit() == near {
			return t.Of(candidate)
		}
		if !found.Valid() {
			found = candidate
		}
	}
	if !found.Valid() {
		return nil
	}
	return t.Of(found)
}

// LastName removes the namespaces from a name: a::b<c::d> gives b<c::d>.
func LastName(name string) string {
	plain, _, _ := strings.Cut(name, "<")
	if i := strings.LastIndex(plain, "::"); i >= 0 {
		return name[i+2:]
	}
	return name
}

// EndsWithName reports whether name is qualified, less some outer namespaces.
// A name that starts with :: leaves out none.
func EndsWithName(qualified, name string) bool {
	return qualified == strings.TrimPrefix(name, "::") || strings.HasSuffix(qualified, "::"+name)
}

// builtinType knows the types that mean the same in every 64-bit Linux
// program, so that casts work without debug information.
func builtinType(words []string) *Type {
	name := strings.Join(words, " ")
	switch name {
	case "void":
		return Scalar(Void, Unsized, false, name)
	case "char":
		return Scalar(Char, 1, true, name)
	case "float", "double":
		return Scalar(Float, map[string]int64{"float": 4, "double": 8}[name], false, name)
	case "size_t", "uintptr_t", "ssize_t", "intptr_t":
		return Scalar(Int, 8, name == "ssize_t" || name == "intptr_t", name)
	}
	for i, bits := range []string{"8", "16", "32", "64"} {
		switch name {
		case "int" + bits + "_t", "s" + bits, "i" + bits:
			return Scalar(Int, 1<<i, true, name)
		case "uint" + bits + "_t", "u" + bits:
			return Scalar(Int, 1<<i, false, name)
		}
	}
	width := int64(4)
	for _, word := range words {
		switch word {
		case "char", "short", "long":
			width = map[string]int64{"char": 1, "short": 2, "long": 8}[word]
		case "int", "signed", "unsigned":
		default:
			return nil
		}
	}
	return Scalar(Int, width, !slices.Contains(words, "unsigned"), name)
}
