package fetch

import (
	"debug/dwarf"
	"reflect"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// golang is Go. Its compiler never changes how a function is called, so the
// convention holds whenever the whole signature is known.
type golang struct{}

// The attributes that Go adds (cmd/internal/dwarf).
const (
	attrGoRuntimeType   dwarf.Attr = 0x2904
	attrGoClosureOffset dwarf.Attr = 0x2907
)

// goVariable applies Go's ways of describing variables, and reports whether to keep v.
func goVariable(v *variable, earlier []*variable) bool {
	if name, ok := strings.CutPrefix(v.name, "&"); ok && v.typ.Kind == types.Pointer {
		v.name, v.typ, v.boxed = name, v.typ.Elem(), true
	}
	kind := v.die.Inherited(dwarf.AttrVarParam)
	if n, _ := kind.Uint(); v.param && (n != 0 || kind.Flag()) {
		v.param, v.result = false, true
	}
	v.hidden = v.name == "_" || strings.IndexAny(v.name, "~.#") == 0
	// A function that defers a call lists some results twice.
	return !v.result || v.name == "_" || !slices.ContainsFunc(earlier, func(e *variable) bool { return e.result && e.name == v.name })
}

func (f *frame) results() []*variable { return f.own(func(v *variable) bool { return v.result }) }

// goPackage returns the path of the package in a function's name.
func goPackage(function string) string {
	function, _, _ = strings.Cut(function, "[")
	folder := strings.LastIndex(function, "/") + 1
	name, _, _ := strings.Cut(function[folder:], ".")
	return function[:folder] + name
}

// signatureOfGo lays out the function, if its described parameters and results
// take as much room as the function table says.
func (f *frame) signatureOfGo() (abi.Signature, bool) {
	table := f.module.GoTable()
	if table == nil {
		return abi.Signature{}, false
	}
	function, ok := table.FuncAt(f.PC)
	if !ok || function.Asm || strings.HasSuffix(f.cloneSuffixes(), ".abi0") {
		return abi.Signature{}, false
	}
	params, results := typesOf(f.params()), typesOf(f.results())
	at, hidden := dictionaryAt(f.outer.Name())
	if !hidden || at > len(params) || f.lookup(".dict") != nil && f.lookup(".dict").param {
		s, reserved := f.machine.Go(params, results)
		return s, reserved == int64(function.ArgsSize)
	}
	s, reserved := f.machine.Go(slices.Insert(params, at, rawType), results)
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

func (golang) enter(f *frame) []place {
	signature, ok := f.signatureOfGo()
	places := make([]place, len(f.params()))
	for i := range places {
		if places[i] = missing(plan.Uncertain); ok {
			places[i] = f.slot(signature.Params[i], f.sp())
		}
	}
	return places
}

func (golang) byAddress(*frame, *variable) bool { return false }

func (golang) result(x *exit) (object, bool) {
	signature, ok := x.frame.signatureOfGo()
	var parts []object
	var names []string
	for i, v := range x.frame.results() {
		part := object{typ: v.typ, at: missing(plan.Uncertain)}
		if ok {
			part.at = x.slot(signature.Results[i], x.stackPointer())
		}
		parts, names = append(parts, part), append(names, v.typ.String())
	}
	switch len(parts) {
	case 0:
		return object{typ: rawType}, false
	case 1:
		return parts[0], true
	}
	return object{typ: types.Scalar(types.Opaque, types.Unsized, false, "("+strings.Join(names, ", ")+")"), parts: parts}, true
}

// captured returns the place of a closure's variable at its entry.
func (f *frame) captured(v *variable) place {
	offset, _ := v.die.Attr(attrGoClosureOffset).Int()
	return inMemory(f.reg(f.machine.Closure).Plus(offset))
}

func (golang) view(e *evaluator, o object) view {
	switch o.typ.GoKind {
	case reflect.String:
		return newText(e.word(o.at, 0), e.word(o.at, wordSize))
	case reflect.Slice:
		if array, ok := e.field(o, "array"); ok {
			return sequence{at: e.target(array).at, length: e.word(o.at, wordSize), elem: array.typ.Elem()}
		}
	case reflect.Map, reflect.Chan: // The runtime's structure starts with the count.
		address := e.word(o.at, 0)
		return counted{address, e.word(inMemory(address), 0)}
	case reflect.Interface:
		return goInterface{o, e.word(o.at, 0)}
	}
	return nil
}

// followStack returns where a pointer from a call's entry points at its exit.
// The runtime moves a goroutine's stack when that grows or shrinks.
func (x *exit) followStack(pointer *plan.Expr) *plan.Expr {
	if pointer.Op != plan.OpAtEntry {
		return pointer
	}
	f := x.frame // runtime.g starts with the bounds of the stack.
	before, after := inMemory(f.reg(f.machine.G)), inMemory(x.reg(f.machine.G))
	low, high := plan.AtEntry(f.word(before, 0)), plan.AtEntry(f.word(before, wordSize))
	inStack := plan.Binary(plan.OpLtU, plan.Binary(plan.OpSub, pointer, low), plan.Binary(plan.OpSub, high, low))
	return plan.Select(inStack, plan.Binary(plan.OpAdd, pointer, plan.Binary(plan.OpSub, x.word(after, wordSize), high)), pointer)
}

// Task returns the ID of the running goroutine and the top of its stack, for
// any point in Go code that uses the register convention. Both are nil if the
// module is not Go, or does not say where its runtime keeps the ID.
func (p *Planner) Task() (id, stackTop *plan.Expr) {
	if p.goTask == nil {
		p.goTask = new([2]*plan.Expr)
		if table := p.module.GoTable(); table != nil && p.machine != nil {
			if offset, ok := table.GoroutineID(); ok {
				const stackHi = wordSize
				g := &plan.Memory{Addr: plan.Reg(p.machine.G), Size: int(offset) + wordSize}
				p.goTask[0], p.goTask[1] = g.Load(int(offset), wordSize), g.Load(stackHi, wordSize)
			}
		}
	}
	return p.goTask[0], p.goTask[1]
}
