package varloc

import (
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// golang is Go. Its compiler never changes how a function is called, so the
// convention holds whenever the whole signature is known.
type golang struct{}

// attrGoClosureOffset marks a captured variable (cmd/internal/dwarf).
const attrGoClosureOffset dwarf.Attr = 0x2907

// goVariable applies Go's ways of describing variables, and reports whether to keep v.
func goVariable(v *Variable, earlier []*Variable) bool {
	if name, ok := strings.CutPrefix(v.Name, "&"); ok && v.Type.Kind == types.Pointer {
		v.Name, v.Type, v.Boxed = name, v.Type.Elem(), true
	}
	kind := v.DIE.Inherited(dwarf.AttrVarParam)
	if n, _ := kind.Uint(); v.Param && (n != 0 || kind.Flag()) {
		v.Param, v.Result = false, true
	}
	v.Hidden = v.Name == "_" || strings.IndexAny(v.Name, "~.#") == 0
	// A function that defers a call lists some results twice.
	return !v.Result || v.Name == "_" || !slices.ContainsFunc(earlier, func(e *Variable) bool { return e.Result && e.Name == v.Name })
}

func (f *Frame) results() []*Variable { return f.own(func(v *Variable) bool { return v.Result }) }

// goPackage returns the path of the package in a function's name.
func goPackage(function string) string {
	function, _, _ = strings.Cut(function, "[")
	folder := strings.LastIndex(function, "/") + 1
	name, _, _ := strings.Cut(function[folder:], ".")
	return function[:folder] + name
}

// signatureOfGo lays out the function, if its described parameters and results
// take as much room as the function table says.
func (f *Frame) signatureOfGo() (abi.Signature, bool) {
	table := f.Module.GoTable()
	if table == nil {
		return abi.Signature{}, false
	}
	function, ok := table.FuncAt(f.PC)
	if !ok || function.Asm || strings.HasSuffix(f.cloneSuffixes(), ".abi0") {
		return abi.Signature{}, false
	}
	params, results := typesOf(f.params()), typesOf(f.results())
	at, hidden := dictionaryAt(f.outer.Name())
	if !hidden || at > len(params) || f.Lookup(".dict") != nil && f.Lookup(".dict").Param {
		s, reserved := f.Machine.Go(params, results)
		return s, reserved == int64(function.ArgsSize)
	}
	s, reserved := f.Machine.Go(slices.Insert(params, at, RawType), results)
	s.Params = slices.Delete(s.Params, at, at+1)
	return s, reserved == int64(function.ArgsSize)
}

// dictionaryAt returns the position of the dictionary that generic code takes:
// first, or after a method's receiver. A closure in it captures the dictionary instead.
func dictionaryAt(function string) (position int, ok bool) {
	if !strings.Contains(function, "[go.shape.") || strings.HasPrefix(function, "type:") {
		return 0, false
	}
	parts := strings.Split(outsideBrackets(function[len(goPackage(function)):]), ".")[1:]
	if len(parts) == 0 {
		return 0, false
	}
	last := parts[len(parts)-1]
	closure := len(parts) == 2 && slices.Contains([]string{"func", "gowrap", "deferwrap"}, strings.TrimRight(last, "0123456789"))
	return len(parts) - 1, len(parts) <= 2 && !closure && !strings.Contains(last, "-")
}

func outsideBrackets(name string) string {
	depth := 0
	return strings.Map(func(r rune) rune {
		switch {
		case r == '[':
			depth++
		case r == ']':
			depth--
		case depth == 0:
			return r
		}
		return -1
	}, name)
}

func (golang) enter(f *Frame) []Location {
	signature, ok := f.signatureOfGo()
	places := make([]Location, len(f.params()))
	for i := range places {
		if places[i] = Missing(plan.Uncertain); ok {
			places[i] = f.slot(signature.Params[i], f.SP())
		}
	}
	return places
}

func (golang) byAddress(*Frame, *Variable) bool { return false }

func (golang) result(x *Exit) (Object, bool) {
	signature, ok := x.frame.signatureOfGo()
	reason := plan.Uncertain
	if x.frame.mayOmitResults() {
		if ok, reason = false, omittedResult; len(x.frame.results()) == 0 {
			return Object{Type: RawType, At: Missing(omittedResult)}, true
		}
	}
	var parts []Object
	var names []string
	for i, v := range x.frame.results() {
		part := Object{Type: v.Type, At: Missing(reason)}
		if ok {
			part.At = x.slot(signature.Results[i], x.stackPointer())
		}
		parts, names = append(parts, part), append(names, v.Type.String())
	}
	switch len(parts) {
	case 0:
		return Object{Type: RawType}, false
	case 1:
		return parts[0], true
	}
	return Object{Type: types.Scalar(types.Opaque, types.Unsized, false, "("+strings.Join(names, ", ")+")"), Parts: parts}, true
}

// mayOmitResults reports whether the function may have results that are not described.
// If it returns from a range over a function, the compiler renames the results that have
// no name, and leaves them out. The others' registers are then unknown too.
func (f *Frame) mayOmitResults() bool {
	if slices.ContainsFunc(f.results(), func(v *Variable) bool { return v.Hidden }) {
		return false
	}
	if u := f.unit; u.rangeBodies == nil {
		u.rangeBodies = map[string]bool{}
		for die := range u.Root().Descendants {
			if die.IsFunction() {
				if function, _, isBody := strings.Cut(die.Name(), "-range"); isBody {
					u.rangeBodies[function] = true
				}
			}
		}
	}
	return f.unit.rangeBodies[f.outer.Name()]
}

// captured returns the location of a closure's variable at its entry.
func (f *Frame) captured(v *Variable) Location {
	offset, _ := v.DIE.Attr(attrGoClosureOffset).Int()
	return InMemory(f.Reg(f.Machine.Closure).Plus(offset))
}

// followStack returns where a pointer from a call's entry points at its exit.
// The runtime moves a goroutine's stack when that grows or shrinks.
func (x *Exit) followStack(pointer *plan.Expr) *plan.Expr {
	if pointer.Op != plan.OpAtEntry {
		return pointer
	}
	f := x.frame // runtime.g starts with the bounds of the stack.
	before, after := InMemory(f.Reg(f.Machine.G)), InMemory(x.Reg(f.Machine.G))
	low, high := plan.AtEntry(f.Word(before, 0)), plan.AtEntry(f.Word(before, WordSize))
	inStack := pointer.Sub(low).Below(high.Sub(low))
	return plan.Select(inStack, pointer.Add(x.Word(after, WordSize).Sub(high)), pointer)
}
