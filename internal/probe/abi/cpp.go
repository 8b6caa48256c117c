package abi

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/types"
)

// Manner is how C++ passes a value (Itanium C++ ABI, "non-trivial for the
// purposes of calls").
type Manner uint8

// The manners. That of a class is the greatest among its parts.
const (
	AsInC Manner = iota
	Undecided
	ByAddress
)

// The values of DW_AT_calling_convention on a type, and of DW_AT_defaulted.
const (
	passByReference  = 4
	passByValue      = 5
	defaultedInClass = 1
)

const (
	attrDeleted   dwarf.Attr = 0x8a
	attrDefaulted dwarf.Attr = 0x8b
)

// Passing tells how a type is passed. clang records that; with gcc it follows
// from the class's special members.
func Passing(t *types.Type) Manner {
	steps := maxSteps
	return passing(t, &steps)
}

func passing(t *types.Type, steps *int) Manner {
	if *steps--; *steps < 0 {
		return Undecided
	}
	if t.Kind == types.Array {
		return passing(t.Elem(), steps)
	}
	switch convention, _ := t.DIE.Attr(dwarf.AttrCalling).Uint(); {
	case !t.IsRecord() && t.Size >= 0, convention == passByValue:
		return AsInC
	case convention == passByReference, strings.HasPrefix(t.Name, "basic_string<"):
		return ByAddress
	case t.Size < 0:
		return Undecided
	case t.DIE.Unit().Language() == debuginfo.LangC:
		return AsInC
	}
	manner := byOwnFunctions(t)
	for _, m := range t.Members() {
		if manner == ByAddress || m.Locator != nil {
			return ByAddress
		}
		manner = max(manner, passing(m.Type, steps))
	}
	return manner
}

// byOwnFunctions tells whether a class's own functions let it be copied as bytes.
func byOwnFunctions(t *types.Type) Manner {
	name, _, _ := strings.Cut(t.Name, "<")
	// These are by the kind of reference that a constructor takes, or zero for the destructor.
	provided, trivial := map[dwarf.Tag]bool{}, map[dwarf.Tag]bool{}
	manner, deleted := AsInC, false
	for fn := range t.DIE.Children() {
		if fn.Tag() != dwarf.TagSubprogram {
			continue
		}
		if virtuality, _ := fn.Attr(dwarf.AttrVirtuality).Uint(); virtuality != 0 {
			return ByAddress
		}
		if fn.Name() != name && !strings.HasPrefix(fn.Name(), "~") && fn.Name() != "operator=" {
			continue
		}
		reference, more := takesOwnClass(fn, t)
		implicit := fn.Attr(dwarf.AttrArtificial).Flag()
		switch defaulted, _ := fn.Attr(attrDefaulted).Uint(); {
		case fn.Name() == "operator=": // Declaring one that moves deletes the implicit copy constructor.
			deleted = deleted || !implicit && reference == dwarf.TagRvalueReferenceType
		case fn.Name() == name && reference == 0:
		case more: // It copies if the other parameters have defaults, which are not recorded.
			manner = Undecided
		case fn.Attr(attrDeleted).Flag():
			deleted = deleted || reference != 0
		case defaulted == defaultedInClass || implicit:
			trivial[reference] = true
		default:
			provided[reference] = true
		}
	}
	if trivial[dwarf.TagReferenceType] {
		manner = AsInC
	} else if deleted && !trivial[dwarf.TagRvalueReferenceType] {
		return ByAddress
	}
	for reference := range provided {
		switch {
		case !trivial[reference]:
			return ByAddress
		// A constraint chooses between the two. The standard library's ask whether the members are trivial.
		case !strings.HasPrefix(t.DIE.QualifiedName(), "std::"):
			manner = Undecided
		}
	}
	return manner
}

// takesOwnClass returns the kind of reference, if any, by which a method's first
// parameter refers to the class, and whether more parameters follow.
func takesOwnClass(method debuginfo.DIE, class *types.Type) (reference dwarf.Tag, more bool) {
	for param := range method.Children() {
		if param.Tag() != dwarf.TagFormalParameter || param.Attr(dwarf.AttrArtificial).Flag() {
			continue
		}
		if reference != 0 {
			return reference, true
		}
		t := class.Table().Of(param.Type())
		if t.Kind != types.Reference || t.Elem().Name != class.Name {
			break
		}
		reference = t.DIE.Tag()
	}
	return reference, false
}

// ClangDiffers reports whether a type is or holds an _Atomic, or holds a nullptr_t.
// clang passes such a value in memory, where the conventions say registers.
func ClangDiffers(t *types.Type) bool {
	steps := maxSteps
	var differs func(t *types.Type, inside bool) bool
	differs = func(t *types.Type, inside bool) bool {
		switch steps--; {
		case t.Size > 64: // It is in memory for every compiler.
			return false
		case steps < 0, t.IsAtomic(), inside && t.Name == "decltype(nullptr)":
			return true
		case t.Kind == types.Array:
			return differs(t.Elem(), true)
		}
		return slices.ContainsFunc(t.Members(), func(m types.Member) bool { return differs(m.Type, true) })
	}
	return Passing(t) != ByAddress && differs(t, false)
}
