package pretty

import (
	"slices"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

func (p *Printers) rustView(e *eval.Evaluator, o varloc.Object) eval.View {
	name := o.Type.Name
	switch {
	case o.Type.Size == 0 && o.Type.Kind == types.Int:
		return eval.Tuple{}
	case o.Type.Kind == types.Pointer && (strings.HasPrefix(name, "&") || strings.HasPrefix(name, "alloc::boxed::Box<")):
		return eval.Owner{Address: e.Word(o.At, 0), Target: e.Target(o)}
	case o.Type.Kind != types.Struct:
		return nil
	case o.Type.Variants() != nil:
		return rustEnum(e, o)
	}
	if v := rustSlice(e, o); v != nil {
		return v
	}
	if v := rustLibrary(e, o); v != nil {
		return v
	}
	members := o.Type.Members()
	if len(members) == 2 && members[0].Name == "pointer" && members[1].Name == "vtable" && strings.Contains(name, "dyn ") {
		return traitObject{e.BitsOf(e.Part(o, members[0])), e.BitsOf(e.Part(o, members[1])), members[0].Type.Elem().String(), p}
	}
	if len(members) == 0 || slices.ContainsFunc(members, func(m types.Member) bool { return !strings.HasPrefix(m.Name, "__") }) {
		return nil
	}
	var t eval.Tuple
	for _, m := range members {
		t = append(t, e.Part(o, m))
	}
	return t
}

// rustSlice reads a pointer that carries a length.
func rustSlice(e *eval.Evaluator, o varloc.Object) eval.View {
	pointer, length, ok := fatPointer(e, o)
	if !ok {
		return nil
	}
	target := o.Type.Name
	for _, prefix := range []string{"&mut ", "&", "*const ", "*mut ", "alloc::boxed::Box<"} {
		target = strings.TrimPrefix(target, prefix)
	}
	if v := rustUnsized(target, e.Target(pointer), length); v != nil {
		return v
	}
	// A structure's unsized tail is described as one element, so it is not followed.
	return eval.Tuple{varloc.Object{Type: types.PointerTo(eval.ByteType), At: pointer.At}, varloc.RawWord(length)}
}

func fatPointer(e *eval.Evaluator, o varloc.Object) (pointer varloc.Object, length *plan.Expr, ok bool) {
	members := o.Type.Members()
	if len(members) != 2 || members[0].Name != "data_ptr" || members[1].Name != "length" {
		return o, nil, false
	}
	return e.Part(o, members[0]), e.BitsOf(e.Part(o, members[1])), true
}

// rustUnsized reads a slice or a text from its first element. name starts with that of its type.
func rustUnsized(name string, first varloc.Object, length *plan.Expr) eval.View {
	s := eval.Sequence{At: first.At, Length: length, Elem: first.Type}
	name, _, _ = strings.Cut(name, ", ")
	switch {
	case strings.HasPrefix(name, "["):
		return s
	case name == "str", name == "std::path::Path", name == "std::ffi::os_str::OsStr":
		return newText(s.Start(), length)
	case name == "core::ffi::c_str::CStr": // Its length counts the NUL.
		return newText(s.Start(), length.Plus(-1))
	}
	return nil
}

func rustCString(e *eval.Evaluator, o varloc.Object) eval.View {
	inner, _ := e.Field(o, "inner")
	if pointer, length, ok := fatPointer(e, inner); ok {
		return newText(e.BitsOf(pointer), length.Plus(-1))
	}
	return nil
}

func rustLibrary(e *eval.Evaluator, o varloc.Object) eval.View {
	name := templateName(o.Type)
	read := rustReaders()[name]
	if strings.HasPrefix(name, "Atomic") || strings.HasPrefix(name, "NonZero") {
		read = rustWrapper
	}
	if read == nil || !abi.InRustLibrary(o.Type) {
		return nil
	}
	return read(e, o)
}

var rustReaders = sync.OnceValue(func() map[string]reader {
	return map[string]reader{
		"Vec": rustVec, "VecDeque": container(value.Sequence, rustDeque, "len"),
		"String": rustString, "PathBuf": rustString, "OsString": rustString, "CString": rustCString,
		"HashMap": rustHashTable(value.Map), "HashSet": rustHashTable(value.Set),
		"BTreeMap": rustMap(value.Map, rustTree, "length"), "BTreeSet": rustMap(value.Set, rustTree, "length"),
		"Rc": rustShared, "Arc": rustShared,
		"Cell": rustWrapper, "UnsafeCell": rustWrapper, "NonNull": rustWrapper, "Unique": rustWrapper,
		"ManuallyDrop": rustWrapper, "Pin": rustWrapper, "Wrapping": rustWrapper,
	}
})

func rustVec(e *eval.Evaluator, o varloc.Object) eval.View {
	length, hasLength := e.Field(o, "len")
	pointer, hasPointer := nested(e, o, ofKind(types.Pointer), "pointer")
	elem := o.Type.TypeArgument()
	if !hasLength || !hasPointer || elem == nil {
		return nil
	}
	return eval.Sequence{At: varloc.InMemory(e.BitsOf(pointer)), Length: e.BitsOf(length), Elem: elem}
}

func rustString(e *eval.Evaluator, o varloc.Object) eval.View {
	bytes, ok := nested(e, o, func(t *types.Type) bool { return strings.HasPrefix(t.Name, "Vec<u8") }, "vec", "inner")
	s, isVec := rustVec(e, bytes).(eval.Sequence)
	return asText(s, ok && isVec)
}

func rustShared(e *eval.Evaluator, o varloc.Object) eval.View {
	pointer, ok := e.Field(o, "ptr", "pointer")
	if ok {
		if dynamic, isDynamic := e.View(pointer).(traitObject); isDynamic {
			return dynamic
		}
	}
	if !ok {
		return nil
	}
	pointer, length, unsized := fatPointer(e, pointer)
	for _, name := range []string{"value", "data"} {
		switch content, ok := e.Field(e.Target(pointer), name); {
		case !ok || pointer.Type.Kind != types.Pointer:
		case unsized:
			return rustUnsized(o.Type.Name[strings.Index(o.Type.Name, "<")+1:], content, length)
		default:
			return eval.Owner{Address: e.BitsOf(pointer), Target: content}
		}
	}
	return nil
}

func rustWrapper(e *eval.Evaluator, o varloc.Object) eval.View {
	for _, m := range o.Type.Members() {
		if m.Type.Size == o.Type.Size && m.Type.Def != o.Type.Def {
			return eval.Wrapper{Content: e.Part(o, m)}
		}
	}
	return nil
}

// rustEnum reads an enum with content. Its tag may be a niche: a value that the
// content of the default variant never has.
func rustEnum(e *eval.Evaluator, o varloc.Object) eval.View {
	variants := o.Type.Variants()
	c, bits := eval.Choice{Tag: plan.Const(0)}, int64(varloc.WordBits)
	if tag := variants.Tag; tag.Type != nil && tag.Type.Size > 0 {
		bits = min(8*tag.Type.Size, varloc.WordBits)
		c.Tag = e.Number(e.Part(o, tag).At, bits, false)
	}
	wide, low, defaults := variants.Tag.Type != nil && variants.Tag.Type.Size > varloc.WordSize, c.Tag, 0
	if wide { // A switch takes one word, so the tag becomes the number of its arm.
		c.Tag = plan.Const(0)
	}
	for i, variant := range variants.Arms {
		a := eval.Arm{Name: strings.Clone(variant.Name), When: plan.Const(variant.When).Extend(int(bits), false).K, IsDefault: variant.Default}
		if variant.Default {
			defaults++
		} else if wide {
			high := e.Word(e.Part(o, variants.Tag).At, varloc.WordSize)
			matches := low.Is(variant.When).And(high.Is(variant.WhenHigh))
			a.When = uint64(i + 1)
			c.Tag = plan.Select(matches, plan.Const(a.When), c.Tag)
		}
		content, members := e.Part(o, variant.Member), variant.Type.Members()
		if len(members) == 1 && members[0].Name == "__0" {
			content = e.Part(content, members[0])
		}
		if len(members) > 0 {
			a.Content = &content
		}
		c.Arms = append(c.Arms, a)
	}
	if defaults > 1 {
		c.Tag = plan.Unavailable("variant not described")
	}
	return c
}
