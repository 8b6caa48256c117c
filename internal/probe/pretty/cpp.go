package pretty

import (
	"regexp"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// The standard library's types are recognized by their names, and read through
// the members that libstdc++ and libc++ give them. One whose members are not as
// expected is shown as the structure that it is.

func cppView(e *eval.Evaluator, o varloc.Object) eval.View {
	template, _, isTemplate := strings.Cut(o.Type.Name, "<")
	if read := cppReaders()[template]; read != nil && isTemplate && o.Type.Kind == types.Struct && isStandard(o.Type, template) {
		return read(e, o)
	}
	return nil
}

var cppReaders = sync.OnceValue(func() map[string]reader {
	treeLengths, tableLengths := []string{"_M_node_count", "__pair3_", "__size_"}, []string{"_M_element_count", "__p2_", "__size_"}
	treeMap, treeSet := container(value.Map, cppTree, treeLengths...), container(value.Set, cppTree, treeLengths...)
	hashMap, hashSet := container(value.Map, cppHashTable, tableLengths...), container(value.Set, cppHashTable, tableLengths...)
	return map[string]reader{
		"basic_string": cppString, "basic_string_view": cppStringView,
		"vector": cppVector, "span": cppSpan, "initializer_list": cppSpan, "deque": cppDeque,
		"array": cppWrapper("_M_elems", "__elems_"), "atomic": cppWrapper("_M_i", "_M_p", "__a_value"),
		"tuple": cppTuple, "optional": cppOptional, "variant": cppVariant,
		"unique_ptr": cppUniquePointer, "shared_ptr": cppSharedPointer,
		"map": treeMap, "multimap": treeMap, "set": treeSet, "multiset": treeSet,
		"unordered_map": hashMap, "unordered_multimap": hashMap, "unordered_set": hashSet, "unordered_multiset": hashSet,
		"list": container(value.Sequence, cppList, "_M_size", "__size_alloc_", "__size_"),
	}
})

// cppString reads a string by its members or, where clang only declares it or a part
// of it, by the layout that each library's ABI fixes.
func cppString(e *eval.Evaluator, o varloc.Object) eval.View {
	if s, ok := pointerAndLength(e, o, []string{"_M_p"}, []string{"_M_string_length"}); ok {
		return asText(s, ok)
	}
	char, skip, ok := stringLayout(o.Type, e.Machine.Arch)
	text := func(address, length *plan.Expr) eval.View {
		return eval.Sequence{At: varloc.InMemory(address), Length: length, Elem: char, IsText: true}
	}
	switch name := o.Type.DIE.QualifiedName(); {
	case !ok:
		return nil
	case strings.HasPrefix(name, "std::__cxx11::"):
		return text(e.Word(o.At, skip), e.Word(o.At, skip+varloc.WordSize))
	case strings.HasPrefix(name, "std::basic_string") && skip == 0: // Before C++11 a header of three words precedes the text.
		data := e.Word(o.At, 0)
		return text(data, e.Word(varloc.InMemory(data.Plus(-3*varloc.WordSize)), 0))
	case !strings.HasPrefix(name, "std::__1::"):
		return nil
	}
	if data, ok := nested(e, varloc.Object{Type: o.Type, At: varloc.InMemory(plan.Const(0))}, ofKind(types.Pointer), "__data_"); ok && data.At.Address().K != 2*varloc.WordSize {
		return nil // The library was built with its other layout.
	}
	// The lowest bit tells a pointer and a length from text that is held in place.
	first := e.Number(o.At, 8, false)
	isLong := first.Extend(1, false)
	return text(
		plan.Select(isLong, e.Word(o.At, 2*varloc.WordSize), o.At.From(char.Size).AddressOrMissing()),
		plan.Select(isLong, e.Word(o.At, varloc.WordSize), plan.Binary(plan.OpShrU, first, plan.Const(1))))
}

var stringName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^basic_string<(char|wchar_t|char8_t|char16_t|char32_t), std::(?:__1::)?char_traits<\w+>, std::(?:__1::)?(allocator|pmr::polymorphic_allocator)<\w+> ?>$`)
})

// stringLayout returns a string's character and the size of its allocator, if both are the library's own.
func stringLayout(t *types.Type, arch addr.Arch) (char *types.Type, allocator int64, ok bool) {
	m := stringName().FindStringSubmatch(t.Name)
	if m == nil {
		return nil, 0, false
	}
	if m[2] != "allocator" {
		allocator = varloc.WordSize
	}
	size := map[string]int64{"char": 1, "char8_t": 1, "char16_t": 2, "char32_t": 4, "wchar_t": 4}[m[1]]
	return types.Scalar(types.Char, size, arch == addr.AMD64 && (m[1] == "char" || m[1] == "wchar_t"), m[1]), allocator, true
}

func cppStringView(e *eval.Evaluator, o varloc.Object) eval.View {
	return asText(pointerAndLength(e, o, []string{"_M_str", "__data_", "__data"}, []string{"_M_len", "__size_", "__size"}))
}

func cppVector(e *eval.Evaluator, o varloc.Object) eval.View {
	if strings.HasPrefix(o.Type.Name, "vector<bool,") {
		return cppBits(e, o)
	}
	begin, hasBegin := nested(e, o, ofKind(types.Pointer), "_M_start", "__begin_")
	end, hasEnd := nested(e, o, ofKind(types.Pointer), "_M_finish", "__end_")
	if !hasBegin || !hasEnd || begin.Type.Elem().Size == 0 {
		return nil
	}
	elem := cppCompleted(begin.Type.Elem())
	bytes := e.BitsOf(end).Sub(e.BitsOf(begin))
	return eval.Sequence{At: e.Target(begin).At, Length: plan.Binary(plan.OpDivU, bytes, e.SizeOf(elem)), Elem: elem}
}

var boolType = types.Scalar(types.Bool, 1, false, "bool")

// cppBits reads a vector<bool>.
func cppBits(e *eval.Evaluator, o varloc.Object) eval.View {
	s, ok := pointerAndLength(e, o, []string{"__begin_"}, []string{"__size_"})
	if !ok {
		begin, hasBegin := e.Field(o, "_M_impl", "_M_start", "_M_p")
		end, hasEnd := e.Field(o, "_M_impl", "_M_finish", "_M_p")
		rest, hasRest := e.Field(o, "_M_impl", "_M_finish", "_M_offset")
		if !hasBegin || !hasEnd || !hasRest {
			return nil
		}
		whole := plan.Binary(plan.OpMul, e.BitsOf(end).Sub(e.BitsOf(begin)), plan.Const(8))
		s = eval.Sequence{At: e.Target(begin).At, Length: whole.Add(e.BitsOf(rest))}
	}
	s.Elem, s.IsBits = boolType, true
	return s
}

// cppCompleted gives a string that is only declared its size.
func cppCompleted(t *types.Type) *types.Type {
	if _, allocator, ok := stringLayout(t, 0); ok && t.Size < 0 {
		switch name := t.DIE.QualifiedName(); {
		case strings.HasPrefix(name, "std::__cxx11::"):
			return t.WithSize(4*varloc.WordSize + allocator)
		case strings.HasPrefix(name, "std::__1::"):
			return t.WithSize(3*varloc.WordSize + allocator)
		}
	}
	return t
}

func cppSpan(e *eval.Evaluator, o varloc.Object) eval.View {
	pointers := []string{"_M_ptr", "_M_array", "__data_", "__data", "__begin_"}
	s, ok := pointerAndLength(e, o, pointers, []string{"_M_extent_value", "_M_len", "__size_", "__size"})
	if ok {
		s.Elem = cppCompleted(s.Elem)
		return s
	}
	pointer, ok := nested(e, o, ofKind(types.Pointer), pointers...)
	extent := o.Type.ValueArguments()
	if !ok || len(extent) == 0 || int64(extent[0]) < 0 {
		return nil
	}
	return eval.Sequence{At: e.Target(pointer).At, Length: plan.Const(extent[0]), Elem: cppCompleted(pointer.Type.Elem())}
}

func cppWrapper(names ...string) reader {
	return func(e *eval.Evaluator, o varloc.Object) eval.View {
		if content, ok := nested(e, o, anyType, names...); ok {
			return eval.Wrapper{Content: content}
		}
		return nil
	}
}

func cppOptional(e *eval.Evaluator, o varloc.Object) eval.View {
	engaged, hasFlag := nested(e, o, ofKind(types.Bool), "_M_engaged", "__engaged_")
	content, hasContent := nested(e, o, anyType, "_M_value", "__val_")
	if !hasFlag || !hasContent {
		return nil
	}
	return eval.Choice{Tag: e.BitsOf(engaged), Arms: []eval.Arm{{Name: "nullopt"}, {IsDefault: true, Content: &content}}}
}

func cppUniquePointer(e *eval.Evaluator, o varloc.Object) eval.View {
	pointee := o.Type.TypeArgument()
	if pointee == nil {
		return nil
	}
	// The deleter, which is stored beside the pointer, may be a pointer too.
	pointer, ok := nested(e, o, func(t *types.Type) bool {
		return t.Kind == types.Pointer && (t.Elem().Def == pointee.Def || pointee.Kind == types.Array && t.Elem().Def == pointee.Elem().Def)
	}, "_M_head_impl", "__value_", "__ptr_")
	return cppOwner(e, pointer, ok, pointee)
}

func cppSharedPointer(e *eval.Evaluator, o varloc.Object) eval.View {
	pointer, ok := nested(e, o, ofKind(types.Pointer), "_M_ptr", "__ptr_")
	return cppOwner(e, pointer, ok, o.Type.TypeArgument())
}

func cppOwner(e *eval.Evaluator, pointer varloc.Object, ok bool, pointee *types.Type) eval.View {
	switch {
	case !ok:
		return nil
	case pointee != nil && pointee.Kind == types.Array: // Its length is not recorded.
		return eval.Wrapper{Content: pointer}
	}
	return eval.Owner{Address: e.BitsOf(pointer), Target: e.Target(pointer)}
}
