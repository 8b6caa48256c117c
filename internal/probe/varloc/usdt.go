package varloc

import (
	"cmp"
	"debug/elf"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/abi"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Operands returns the operands of a USDT probe. Each is written SIZE@PLACE: a
// negative size is signed, and one that ends in f is a floating-point number.
func (f *Frame) Operands() []Object {
	var all []Object
	for _, text := range splitOperands(f.Point.Operands) {
		size, where, sized := strings.Cut(text, "@")
		if !sized {
			size, where = "-8", text
		}
		all = append(all, Object{Type: operandType(size), At: f.operandLocation(where)})
	}
	return all
}

// splitOperands splits at the spaces that are not inside an operand's brackets.
func splitOperands(text string) []string {
	var all []string
	open := false
	for word := range strings.FieldsSeq(text) {
		if open {
			all[len(all)-1] += word
		} else {
			all = append(all, word)
		}
		last := all[len(all)-1]
		open = strings.LastIndexAny(last, "([") > strings.LastIndexAny(last, ")]")
	}
	return all
}

func operandType(size string) *types.Type {
	size, isFloat := strings.CutSuffix(size, "f")
	size, signed := strings.CutPrefix(size, "-")
	n, _ := strconv.ParseInt(size, 10, 8)
	bits := strconv.FormatInt(8*n, 10)
	switch {
	case n != 1 && n != 2 && n != 4 && n != 8 && n != 16:
		return types.Scalar(types.Void, types.Unsized, false, "")
	case isFloat && n == 16: // Nothing tells long double from binary128.
		return types.Scalar(types.Void, types.Unsized, false, "float128")
	case isFloat:
		return types.Scalar(types.Float, n, false, "float"+bits)
	case signed:
		return types.Scalar(types.Int, n, true, "int"+bits+"_t")
	}
	return types.Scalar(types.Int, n, false, "uint"+bits+"_t")
}

func (f *Frame) operandLocation(text string) Location {
	o, ok := f.Machine.Operand(text)
	if !ok {
		return Missing(plan.Reason("unsupported operand " + text))
	}
	if !o.Memory && o.Base.Size > 0 {
		// The assembler names the register as the compiler saw it, which may be
		// narrower or wider than the value.
		return InWord(f.Reg(o.Base.Reg)).From(o.Base.At)
	}
	x := plan.Const(uint64(o.Offset))
	if o.Symbol != "" {
		symbol, ok := f.operandSymbol(o.Symbol)
		if !ok {
			return Missing(plan.Reason("no single symbol " + o.Symbol))
		}
		x = symbol.Plus(o.Offset)
	}
	if !o.Memory {
		return InWord(x)
	}
	if o.Index.Size > 0 {
		x = plan.Binary(plan.OpMul, f.registerPart(o.Index), plan.Const(uint64(o.Scale))).Add(x)
	}
	if o.Base.Size > 0 {
		x = f.registerPart(o.Base).Add(x)
	}
	return InMemory(x)
}

// operandSymbol finds what an operand names. Of several, that is the static variable of
// the probe's own source file, or else the global one.
func (f *Frame) operandSymbol(name string) (*plan.Expr, bool) {
	symbols := f.Module.SymbolsNamed(name)
	if len(symbols) > 0 && symbols[0].Addr != symbols[len(symbols)-1].Addr {
		function, _ := f.Module.SymbolFor(f.PC)
		source := function.File
		if unit := f.Module.DWARF().UnitAt(f.PC); unit != nil {
			source = cmp.Or(source, unit.Root().Name())
		}
		isOwn := func(s elffile.Symbol) bool { return s.Bind == elf.STB_LOCAL && path.Base(s.File) == path.Base(source) }
		hasOwn := slices.ContainsFunc(symbols, isOwn)
		symbols = slices.DeleteFunc(symbols, func(s elffile.Symbol) bool {
			return source == "" || !isOwn(s) && (hasOwn || s.Bind == elf.STB_LOCAL)
		})
	}
	if len(symbols) == 0 || symbols[0].Addr != symbols[len(symbols)-1].Addr {
		return nil, false
	}
	return f.Address(symbols[0].Addr), true
}

func (f *Frame) registerPart(r abi.Register) *plan.Expr {
	return f.Number(InWord(f.Reg(r.Reg)).From(r.At), 8*r.Size, r.Signed)
}
