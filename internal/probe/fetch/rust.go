package fetch

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// rust is Rust. Its convention is not promised, and nearly all its functions
// are internal, so parameters are found by the debug information and the code.
type rust struct{}

func (rust) enter(f *frame) []place {
	var s abi.Signature
	for _, v := range f.params() {
		s.Params = append(s.Params, f.machine.RustParam(v.typ))
	}
	return f.enterBy(s)
}

// mangled reports whether the function is sure not to be exported to C.
func (f *frame) mangled() bool { return strings.HasPrefix(f.outer.LinkageName(), "_") }

func (rust) byAddress(f *frame, v *variable) bool {
	return f.mangled() && f.machine.RustParam(v.typ).Indirect
}

func (rust) result(x *exit) (object, bool) {
	f := x.frame
	return x.resultBy(func() abi.Slot {
		return f.machine.RustResult(f.table().Of(f.Function.Type()), f.takesResultAddress())
	})
}

// takesResultAddress reports whether the first parameter is seen to arrive in
// the second register, which leaves the first for the result's address.
func (f *frame) takesResultAddress() bool {
	params := f.params()
	if r := f.machine.ResultAddress; r != f.machine.Args[0] { // It has a register of its own.
		return f.AtEntry && slices.Contains(f.prologue().Reads, abi.Source{Reg: r})
	}
	if len(params) == 0 || !f.AtEntry {
		return false
	}
	first := f.arrived(params[0])
	if len(first) == 0 || first[0].start != 0 {
		return false
	}
	from, ok := first[0].origin()
	return ok && from.base == f.reg(f.machine.Args[1])
}

// variablesSampled is how many locations tell whether a unit was optimized.
const variablesSampled = 500

// rustOptimized looks for a variable in a register, since rustc does not record
// its flags and keeps every variable in memory unless it optimizes.
func rustOptimized(u *debuginfo.Unit) bool {
	sampled := 0
	var search func(scope debuginfo.DIE, depth int) bool
	search = func(scope debuginfo.DIE, depth int) bool {
		for child := range scope.Children() {
			switch tag := child.Tag(); {
			case sampled > variablesSampled || depth > maxScopes:
				return false
			case tag == dwarf.TagNamespace, tag == dwarf.TagSubprogram, tag == dwarf.TagLexDwarfBlock, tag == dwarf.TagInlinedSubroutine:
				if search(child, depth+1) {
					return true
				}
			case tag == dwarf.TagFormalParameter:
				for _, l := range child.Attr(dwarf.AttrLocation).Locations() {
					if sampled++; dwarfop.Of(l.Expr, u).Has(dwarfop.Regx, dwarfop.StackValue) {
						return true
					}
				}
			}
		}
		return false
	}
	return search(u.Root(), 0) || sampled == 0
}

func (rust) view(e *evaluator, o object) view {
	name := o.typ.Name
	switch {
	case o.typ.Size == 0 && o.typ.Kind == types.Int:
		return tuple{}
	case o.typ.Kind == types.Pointer && (strings.HasPrefix(name, "&") || strings.HasPrefix(name, "alloc::boxed::Box<")):
		return owner{e.word(o.at, 0), e.target(o)}
	case o.typ.Kind != types.Struct:
		return nil
	case o.typ.Variants() != nil:
		return e.rustEnum(o)
	}
	if v := e.rustSlice(o); v != nil {
		return v
	}
	if v := e.rustLibrary(o); v != nil {
		return v
	}
	members := o.typ.Members()
	if len(members) == 2 && members[0].Name == "pointer" && members[1].Name == "vtable" && strings.Contains(name, "dyn ") {
		return traitObject{e.bitsOf(e.part(o, members[0])), e.bitsOf(e.part(o, members[1]))}
	}
	if len(members) == 0 || slices.ContainsFunc(members, func(m types.Member) bool { return !strings.HasPrefix(m.Name, "__") }) {
		return nil
	}
	var t tuple
	for _, m := range members {
		t = append(t, e.part(o, m))
	}
	return t
}

// tuple is a structure whose members have only numbers.
type tuple []object

func (t tuple) shape(e *evaluator, room allowance) plan.Shape { return e.tuple(t, room) }

// traitObject is a pointer to a dyn value. Its type is not named, since the
// compiler lets types share a table.
type traitObject struct{ pointer, table *plan.Expr }

func (t traitObject) start() *plan.Expr { return t.pointer }

func (t traitObject) shape(e *evaluator, _ allowance) plan.Shape {
	e.spent += 2
	return plan.Struct{Members: []plan.Member{{Name: "pointer", Shape: hex(t.pointer)}, {Name: "vtable", Shape: hex(t.table)}}}
}

// rustSlice reads a pointer that carries a length.
func (e *evaluator) rustSlice(o object) view {
	members := o.typ.Members()
	if len(members) != 2 || members[0].Name != "data_ptr" || members[1].Name != "length" {
		return nil
	}
	target := o.typ.Name
	for _, prefix := range []string{"&mut ", "&", "*const ", "*mut ", "alloc::boxed::Box<"} {
		target = strings.TrimPrefix(target, prefix)
	}
	pointer := e.part(o, members[0])
	s := sequence{at: e.target(pointer).at, length: e.bitsOf(e.part(o, members[1])), elem: pointer.typ.Elem()}
	switch target, _, _ = strings.Cut(target, ", "); {
	case strings.HasPrefix(target, "["):
		return s
	case target == "str", target == "std::path::Path", target == "std::ffi::os_str::OsStr":
		return newText(s.start(), s.length)
	}
	return nil
}

func (e *evaluator) rustLibrary(o object) view {
	var read func(o object) view
	name, _, _ := strings.Cut(o.typ.Name, "<")
	switch name {
	case "Vec":
		read = e.rustVec
	case "String", "PathBuf", "OsString":
		read = e.rustString
	case "HashMap", "HashSet", "BTreeMap", "BTreeSet", "VecDeque":
		read = func(o object) view { return e.countedBy(o, "items", "length", "len") }
	case "Rc", "Arc":
		read = e.rustShared
	case "Cell", "UnsafeCell", "NonNull", "Unique", "NonZero", "ManuallyDrop", "Pin", "Wrapping":
		read = e.rustWrapper
	default:
		if !strings.HasPrefix(name, "Atomic") && !strings.HasPrefix(name, "NonZero") {
			return nil
		}
		read = e.rustWrapper
	}
	if !abi.InRustLibrary(o.typ) {
		return nil
	}
	return read(o)
}

func (e *evaluator) rustVec(o object) view {
	length, hasLength := e.field(o, "len")
	pointer, hasPointer := e.nested(o, ofKind(types.Pointer), "pointer")
	elem := o.typ.TypeArgument()
	if !hasLength || !hasPointer || elem == nil {
		return nil
	}
	return sequence{at: inMemory(e.bitsOf(pointer)), length: e.bitsOf(length), elem: elem}
}

func (e *evaluator) rustString(o object) view {
	bytes, ok := e.nested(o, func(t *types.Type) bool { return strings.HasPrefix(t.Name, "Vec<u8") }, "vec", "inner")
	s, isVec := e.rustVec(bytes).(sequence)
	return asText(s, ok && isVec)
}

func (e *evaluator) rustShared(o object) view {
	pointer, ok := e.field(o, "ptr", "pointer")
	if !ok || pointer.typ.Kind != types.Pointer {
		return nil
	}
	for _, name := range []string{"value", "data"} {
		if content, ok := e.field(e.target(pointer), name); ok {
			return owner{e.bitsOf(pointer), content}
		}
	}
	return nil
}

func (e *evaluator) rustWrapper(o object) view {
	for _, m := range o.typ.Members() {
		if m.Type.Size == o.typ.Size && m.Type.Def != o.typ.Def {
			return wrapper{e.part(o, m)}
		}
	}
	return nil
}

// rustEnum reads an enum with content. Its tag may be a niche: a value that the
// content of the default variant never has.
func (e *evaluator) rustEnum(o object) view {
	variants := o.typ.Variants()
	c, bits := choice{tag: plan.Const(0)}, int64(wordBits)
	if tag := variants.Tag; tag.Type != nil && tag.Type.Size > 0 {
		bits = min(8*tag.Type.Size, wordBits)
		c.tag = e.number(e.part(o, tag).at, bits, false)
	}
	for _, variant := range variants.Arms {
		a := arm{name: strings.Clone(variant.Name), when: plan.Const(variant.When).Extend(int(bits), false).K, isDefault: variant.Default}
		content, members := e.part(o, variant.Member), variant.Type.Members()
		if len(members) == 1 && members[0].Name == "__0" {
			content = e.part(content, members[0])
		}
		if len(members) > 0 {
			a.content = &content
		}
		c.arms = append(c.arms, a)
	}
	return c
}

// isRustSymbol recognizes Rust code that has no types, as in the standard library.
func (f *frame) isRustSymbol() bool {
	symbol, ok := f.module.SymbolFor(f.PC)
	return ok && demangle.IsRust(symbol.Name)
}
