package types

import (
	"debug/dwarf"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
)

// With -gsimple-template-names, clang leaves a template's arguments out of its name.
// They are put back here, or all the instances of a template would be one type.

const (
	tagTemplateTemplateParameter dwarf.Tag  = 0x4106
	tagTemplateParameterPack     dwarf.Tag  = 0x4107
	attrTemplateName             dwarf.Attr = 0x2110
)

// name returns the unqualified name of a type's entry, with its template arguments.
func (t *Table) name(die debuginfo.DIE) string {
	name := die.Name()
	if name == "" || keywords[die.Tag()] == "" || strings.HasSuffix(name, ">") || die.Unit().Language() != debuginfo.LangCPP || die.Unit().ByGCC() {
		return name
	}
	if known, ok := t.names[die]; ok {
		return known
	}
	t.names[die] = name // Damage can make a type its own argument.
	if arguments, isTemplate := t.arguments(die); isTemplate {
		if name += "<" + strings.Join(arguments, ", "); strings.HasSuffix(name, ">") {
			name += " "
		}
		t.names[die] = name[:min(len(name), longestName)] + ">"
	}
	return t.names[die]
}

// longestName bounds a name, which can double at each level of nesting.
const longestName = 1 << 14

func (t *Table) arguments(die debuginfo.DIE) (all []string, isTemplate bool) {
	for child := range die.Children() {
		switch child.Tag() {
		case dwarf.TagTemplateTypeParameter:
			all = append(all, t.Of(child.Type()).String())
		case dwarf.TagTemplateValueParameter:
			n, _ := child.Attr(dwarf.AttrConstValue).Int()
			if t.Of(child.Type()).Kind == Bool {
				all = append(all, strconv.FormatBool(n != 0))
			} else {
				all = append(all, strconv.FormatInt(n, 10))
			}
		case tagTemplateTemplateParameter:
			all = append(all, child.Attr(attrTemplateName).Str())
		case tagTemplateParameterPack:
			if die.Tag() != tagTemplateParameterPack {
				packed, _ := t.arguments(child)
				all = append(all, packed...)
			}
		default:
			continue
		}
		isTemplate = true
	}
	return all, isTemplate
}

// qualifiedName is [debuginfo.DIE.QualifiedName] with the arguments of every template in it.
func (t *Table) qualifiedName(die debuginfo.DIE) string {
	rest, inner := die.QualifiedName(), ""
	for depth := 0; depth < MaxNesting && die.Name() != "" && strings.HasSuffix(rest, die.Name()); depth++ {
		rest, inner = strings.TrimSuffix(rest, die.Name()), t.name(die)+inner
		if !strings.HasSuffix(rest, "::") || die.Unit().Language() != debuginfo.LangCPP || die.Unit().ByGCC() {
			break
		}
		if rest, inner, die = strings.TrimSuffix(rest, "::"), "::"+inner, die.Parent(); keywords[die.Tag()] == "" {
			break
		}
	}
	return rest + inner
}
