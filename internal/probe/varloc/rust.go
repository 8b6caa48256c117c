package varloc

import (
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/probe/abi"
)

// rust is Rust. Its convention is not promised, and nearly all its functions
// are internal, so parameters are found by the debug information and the code.
type rust struct{}

func (rust) enter(f *Frame) []Location {
	var s abi.Signature
	for _, v := range f.params() {
		s.Params = append(s.Params, f.Machine.RustParam(v.Type))
	}
	return f.enterBy(s)
}

// mangled reports whether the function is sure not to be exported to C.
func (f *Frame) mangled() bool { return strings.HasPrefix(f.outer.LinkageName(), "_") }

func (rust) byAddress(f *Frame, v *Variable) bool {
	return f.mangled() && f.Machine.RustParam(v.Type).Indirect
}

func (rust) result(x *Exit) (Object, bool) {
	f := x.frame
	return x.resultBy(func() abi.Slot {
		return f.Machine.RustResult(f.Types().Of(f.Function.Type()), f.takesResultAddress())
	})
}

// takesResultAddress reports whether the first parameter is seen to arrive in
// the second register, which leaves the first for the result's address.
func (f *Frame) takesResultAddress() bool {
	params := f.params()
	if r := f.Machine.ResultAddress; r != f.Machine.Args[0] { // It has a register of its own.
		return f.AtEntry && slices.Contains(f.prologue().Reads, abi.Source{Reg: r})
	}
	if len(params) == 0 || !f.AtEntry {
		return false
	}
	first := f.arrived(params[0])
	if len(first) == 0 || first[0].Start != 0 {
		return false
	}
	from, ok := first[0].origin()
	return ok && from.base == f.Reg(f.Machine.Args[1])
}

// IsRustSymbol recognizes Rust code that has no types, as in the standard library.
func (f *Frame) IsRustSymbol() bool {
	symbol, ok := f.Module.SymbolFor(f.PC)
	return ok && demangle.IsRust(symbol.Name)
}
