package debuginfo

import (
	"debug/dwarf"
	"slices"
	"strings"
)

// maxQualifiers bounds the scopes in a qualified name.
const maxQualifiers = 64

// Name returns the entry's inherited DW_AT_name.
func (d DIE) Name() string { return d.Inherited(dwarf.AttrName).Str() }

// LinkageName returns the inherited name of the entry's symbol, if it is stated.
func (d DIE) LinkageName() string {
	if v := d.Inherited(dwarf.AttrLinkageName); v.Valid() {
		return v.Str()
	}
	return d.Inherited(attrMIPSLinkageName).Str()
}

// declaration returns the entry that stands in the scope that d belongs to.
func (d DIE) declaration() DIE {
	for range maxOrigins {
		next := d.completes()
		if !next.Valid() {
			break
		}
		d = next
	}
	return d
}

// QualifiedName returns the name with its namespaces and classes, as in
// "db::Store::put". A member of a local class is also qualified by the function
// around it. Go names are qualified already. For a Rust method the debug
// information may only say "{impl#0}"; its linkage name says more.
func (d DIE) QualifiedName() string {
	name := d.Name()
	if name == "" || !d.u.language.hasScopes() {
		return name
	}
	parts := append(make([]string, 0, 8), name)
	inClass := false
	for range maxQualifiers {
		if d = d.declaration(); !d.Valid() || !d.u.language.hasScopes() {
			break
		}
		d = d.Parent().definition()
		switch d.Tag() {
		case dwarf.TagNamespace, dwarf.TagModule:
			parts = append(parts, d.nameOr("(anonymous namespace)"))
		case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType, dwarf.TagInterfaceType:
			unnamed := "{unnamed type}"
			if strings.HasPrefix(parts[len(parts)-1], "operator()") {
				unnamed = "{lambda}"
			}
			parts, inClass = append(parts, d.nameOr(unnamed)), true
		case dwarf.TagEnumerationType:
			if d.Attr(dwarf.AttrEnumClass).Flag() {
				parts = append(parts, d.Name())
			}
		case dwarf.TagInlinedSubroutine:
			if !inClass { // The scopes further out belong to the calling function.
				d = DIE{}
			}
		case dwarf.TagSubprogram:
			if inClass {
				parts = append(parts, d.nameOr("{unnamed function}"))
			}
		}
	}
	slices.Reverse(parts)
	return strings.Join(parts, "::")
}

func (d DIE) nameOr(unnamed string) string {
	if name := d.Name(); name != "" {
		return name
	}
	return unnamed
}

func (l Language) hasScopes() bool { return l != LangC && l != LangGo && l != LangAsm }
