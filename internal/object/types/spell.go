package types

import (
	"cmp"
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
	case qualifiers[die.Tag()] != "":
		inner := t.table.Of(die.Type())
		if sigils[inner.spelled.Tag()] != "" {
			return inner.spell(join(qualifiers[die.Tag()], declarator), depth+1)
		}
		text := inner.spell(declarator, depth+1)
		if strings.HasPrefix(text, qualifiers[die.Tag()]+" ") { // gcc qualifies an array and its element.
			return text
		}
		return qualifiers[die.Tag()] + " " + text
	case t.Kind == Pointer, t.Kind == Reference:
		declarator = cmp.Or(sigils[die.Tag()], "*") + declarator
		// Spelling a pointer must not cost a search for the definition of its target.
		if target := t.elemDIE; t.elem == nil && target.Name() != "" {
			return join(t.table.spellName(target), declarator)
		}
		return t.Elem().spell(declarator, depth+1)
	case t.Kind == Array:
		return t.spellArray(declarator, depth)
	case t.Kind == Func:
		return t.table.Of(die.Type()).spell(group(declarator)+t.spellParams(depth), depth+1)
	case keywords[die.Tag()] != "":
		return join(keywords[die.Tag()]+" {...}", declarator)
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
	if name := die.QualifiedName(); name != die.Name() || keywords[die.Tag()] == "" {
		return name
	}
	return keywords[die.Tag()] + " " + die.Name()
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

var (
	sigils     = map[dwarf.Tag]string{dwarf.TagPointerType: "*", dwarf.TagReferenceType: "&", dwarf.TagRvalueReferenceType: "&&"}
	qualifiers = map[dwarf.Tag]string{dwarf.TagConstType: "const", dwarf.TagVolatileType: "volatile", dwarf.TagRestrictType: "restrict", dwarf.TagAtomicType: "_Atomic"}
	// keywords are what C puts before a type's name. A class counts as a structure, since a declaration may use either.
	keywords = map[dwarf.Tag]string{dwarf.TagStructType: "struct", dwarf.TagClassType: "struct", dwarf.TagUnionType: "union", dwarf.TagEnumerationType: "enum"}
)
