package types

import (
	"debug/dwarf"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// String spells the type as its source would.
func (t *Type) String() string {
	if t.spelling == "" {
		t.spelling = strings.Clone(t.spell("", 0))
	}
	return t.spelling
}

// spell wraps the type around a declarator of C, such as "*" or "[4]".
func (t *Type) spell(declarator string, depth int) string {
	die := t.spelled
	switch {
	case depth > MaxNesting:
		return "?"
	case strings.HasPrefix(die.Name(), ".param"): // a type parameter of Go
		return t.table.Of(die.Type()).spell(declarator, depth+1)
	case die.Name() != "":
		return join(t.table.spellName(die), declarator)
	case qualifier(die.Tag()) != "":
		inner := t.table.Of(die.Type())
		if isPointer(inner.spelled.Tag()) {
			return inner.spell(join(qualifier(die.Tag()), declarator), depth+1)
		}
		text := inner.spell(declarator, depth+1)
		if strings.HasPrefix(text, qualifier(die.Tag())+" ") { // gcc qualifies an array and its element.
			return text
		}
		return qualifier(die.Tag()) + " " + text
	case t.Kind == Pointer, t.Kind == Reference:
		// Spelling a pointer must not cost a search for the definition of its target.
		if target := t.elemDIE; t.elem == nil && target.Name() != "" {
			return join(t.table.spellName(target), sigil(die.Tag())+declarator)
		}
		return t.Elem().spell(sigil(die.Tag())+declarator, depth+1)
	case t.Kind == Array:
		return t.spellArray(declarator, depth)
	case t.Kind == Func:
		return t.table.Of(die.Type()).spell(group(declarator)+t.spellParams(depth), depth+1)
	case keyword(die.Tag()) != "":
		return join(keyword(die.Tag())+" {...}", declarator)
	case die.Tag() == dwarf.TagPtrToMemberType:
		return t.table.Of(die.Type()).spell(die.Attr(dwarf.AttrContainingType).Ref().QualifiedName()+"::*"+declarator, depth+1)
	}
	return join(t.Name, declarator)
}

func (t *Type) spellArray(declarator string, depth int) string {
	count := ""
	if t.Count != Unsized {
		count = strconv.FormatInt(t.Count, 10)
	}
	if t.DIE.Valid() && t.DIE.Unit().Language() == debuginfo.LangRust {
		return "[" + t.Elem().spell("", depth+1) + "; " + count + "]"
	}
	return t.Elem().spell(group(declarator)+"["+count+"]", depth+1)
}

// spellParams lists the parameters of a function type, but not of one inside another.
func (t *Type) spellParams(depth int) string {
	var params []string
	for child := range t.DIE.Children() {
		if child.Tag() == dwarf.TagUnspecifiedParameters || depth > MaxNesting/2 || len(params) == MaxNesting {
			params = append(params, "...")
			break
		}
		params = append(params, t.table.Of(child.Type()).spell("", depth+MaxNesting/2))
	}
	return "(" + strings.Join(params, ", ") + ")"
}

func (t *Table) spellName(die debuginfo.DIE) string {
	switch die.Unit().Language() {
	case debuginfo.LangGo, debuginfo.LangRust:
		return die.Name()
	case debuginfo.LangCPP:
		return t.qualifiedName(die)
	}
	if name := die.QualifiedName(); name != die.Name() || keyword(die.Tag()) == "" {
		return name
	}
	return keyword(die.Tag()) + " " + die.Name()
}

func join(name, declarator string) string {
	if declarator == "" || declarator[0] == '[' {
		return name + declarator
	}
	return name + " " + declarator
}

func group(declarator string) string {
	if declarator == "" || declarator[0] == '[' || declarator[0] == '(' {
		return declarator
	}
	return "(" + declarator + ")"
}

func isPointer(tag dwarf.Tag) bool {
	return tag == dwarf.TagPointerType || tag == dwarf.TagReferenceType || tag == dwarf.TagRvalueReferenceType
}

func sigil(tag dwarf.Tag) string {
	switch tag {
	case dwarf.TagReferenceType:
		return "&"
	case dwarf.TagRvalueReferenceType:
		return "&&"
	}
	return "*"
}

func qualifier(tag dwarf.Tag) string {
	switch tag {
	case dwarf.TagConstType:
		return "const"
	case dwarf.TagVolatileType:
		return "volatile"
	case dwarf.TagRestrictType:
		return "restrict"
	case dwarf.TagAtomicType:
		return "_Atomic"
	}
	return ""
}

// keyword gives the word that C puts before a type's name. A class counts as a
// structure, since a declaration may use either.
func keyword(tag dwarf.Tag) string {
	switch tag {
	case dwarf.TagStructType, dwarf.TagClassType:
		return "struct"
	case dwarf.TagUnionType:
		return "union"
	case dwarf.TagEnumerationType:
		return "enum"
	}
	return ""
}
