package varloc

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// process has 0x10000 times one more than its number in each register, and in
// each aligned word of memory that word's address plus one.
type process struct{}

// Reg returns a register's value, if the engine can read it.
func (process) Reg(r addr.Reg) uint64 { return 0x10000 * uint64(r+1) }
func (process) Bias() uint64          { return 0x7000000 }
func (process) ThreadPointer() uint64 { return 0 }
func (process) TID() uint64           { return 1 }

func (process) Read(at uint64, n int, _ bool) []byte {
	var words []byte
	for word := at &^ 7; len(words) < n+WordSize; word += WordSize {
		words = binary.LittleEndian.AppendUint64(words, word+1)
	}
	return words[at%WordSize:][:n]
}

// locator returns a function that gives the first word of what an expression
// locates in a real function's frame, or why that is missing.
func locator(t testing.TB) func(expr []byte) plan.Reason {
	t.Helper()
	dir := testprog.NewDir(t, testprog.Files{"prog.c": "int main(int n) { return n; }"})
	m, err := module.Open(dir.Build("prog", "gcc -g -w prog.c"), nil)
	testprog.Check(t, err)
	t.Cleanup(func() { m.Close() })
	function := m.DWARF().Instances("main")[0]
	entry, _ := function.EntryPC()
	file := NewFile(m, plantarget.Uprobe{})
	return func(expr []byte) plan.Reason {
		f := file.FrameAt(Point{PC: entry, Function: function, AtEntry: true}, spec.Location{})
		var pass interp.Pass
		pass.Reset(process{})
		n, reason := pass.Eval(f.Word(f.evaluate(rawRegisters{f}, expr, function.Unit()), 0))
		if reason != "" {
			return reason
		}
		return plan.Reason(fmt.Sprintf("%#x", int64(n)))
	}
}

const lit, reg, breg = dwarfop.Lit0, dwarfop.Reg0, dwarfop.Breg0

// The expected values follow DWARF 5, sections 2.5 and 2.6.
var expressions = []struct {
	name string
	expr []byte
	want plan.Reason
}{
	{"nothing", nil, plan.OptimizedOut},
	{"a register", []byte{reg + 2}, "0x30000"},
	{"a vector register", []byte{dwarfop.Regx, 0x51}, plan.InVectorRegister},
	{"memory", []byte{breg + 1, 0x78}, "0x1fff9"},
	{"a pointer in memory", []byte{breg + 1, 0, dwarfop.Deref, dwarfop.PlusUconst, 7}, "0x20009"},
	{"part of a word", []byte{breg + 1, 2, dwarfop.DerefSize, 1, dwarfop.StackValue}, "0x2"},
	{"an address in the file", []byte{dwarfop.Addr, 8, 0, 0, 0, 0, 0, 0, 0, dwarfop.StackValue}, "0x7000008"},
	{"an address that the linker discarded", []byte{dwarfop.Addr, 0, 0, 0, 0, 0, 0, 0, 0}, plan.OptimizedOut},
	{"a signed constant", []byte{dwarfop.Const1u + 3, 0xfe, 0xff, dwarfop.StackValue}, "-0x2"},
	{"an unsigned constant", []byte{dwarfop.Const1u + 2, 0xfe, 0xff, dwarfop.StackValue}, "0xfffe"},
	{"bytes", []byte{dwarfop.ImplicitValue, 8, 1, 2, 0, 0, 0, 0, 0, 0}, "0x201"},
	{"division has a sign", []byte{dwarfop.Consts, 0x79, lit + 2, dwarfop.Div, dwarfop.StackValue}, "-0x3"},
	{"a remainder has none", []byte{dwarfop.Consts, 0x7f, lit + 10, dwarfop.Mod, dwarfop.StackValue}, "0x5"},
	{"division by zero", []byte{breg, 0, lit, dwarfop.Div, dwarfop.StackValue}, plan.DivisionByZero},
	{"a long shift", []byte{breg, 0, dwarfop.Constu, 64, dwarfop.Shl, dwarfop.StackValue}, "0x0"},
	{"a shift of what may be a negative int", []byte{breg, 0, dwarfop.Const1u + 4, 0, 0, 0, 0x80, dwarfop.Plus, lit + 1, dwarfop.Shra, dwarfop.StackValue}, narrowShift},
	{"a shift of what may have wrapped around", []byte{breg, 0, dwarfop.Neg, lit + 1, dwarfop.Shr, dwarfop.StackValue}, narrowShift},
	{"a shift that is the same in 32 bits", []byte{breg, 0, dwarfop.Neg, lit + 1, dwarfop.Shra, dwarfop.StackValue}, "-0x8000"},
	{"a long shift with a sign", []byte{breg, 0, dwarfop.Neg, dwarfop.Constu, 64, dwarfop.Shra, dwarfop.StackValue}, "-0x1"},
	{"a magnitude", []byte{breg, 0, dwarfop.Neg, dwarfop.Abs, dwarfop.StackValue}, "0x10000"},
	{"rotation", []byte{lit + 1, lit + 2, lit + 7, dwarfop.Rot, dwarfop.Minus, dwarfop.Mul, dwarfop.StackValue}, "-0x7"},
	{"picking", []byte{lit + 5, lit + 2, dwarfop.Over, dwarfop.Swap, dwarfop.Drop, dwarfop.Pick, 1, dwarfop.Plus, dwarfop.StackValue}, "0xa"},
	{"a branch that is taken", []byte{lit + 1, breg, 0, dwarfop.Bra, 2, 0, dwarfop.Drop, lit + 2, dwarfop.StackValue}, "0x1"},
	{"a branch that is not", []byte{lit + 1, breg, 0, lit, dwarfop.Lt, dwarfop.Bra, 2, 0, dwarfop.Drop, lit + 2, dwarfop.StackValue}, "0x2"},
	{"pieces", []byte{lit + 3, dwarfop.StackValue, dwarfop.Piece, 1, reg, dwarfop.Piece, 7}, "0x1000003"},
	{"pieces of bits", []byte{reg + 2, dwarfop.BitPiece, 4, 16, lit + 1, dwarfop.StackValue, dwarfop.BitPiece, 60, 0}, "0x13"},
	{"a piece that is gone", []byte{dwarfop.Piece, 4, reg, dwarfop.Piece, 4}, plan.OptimizedOut},
	{"a value at the entry", []byte{0xf3, 1, reg + 5, dwarfop.StackValue}, "0x60000"},
	{"a value that is not set", []byte{reg, dwarfop.Uninit}, plan.NotSetYet},
	{"an empty stack", []byte{dwarfop.Plus}, plan.DamagedDebugInfo},
	{"a cut operand", []byte{dwarfop.Const8s, 1}, plan.DamagedDebugInfo},
	{"an endless loop", []byte{dwarfop.Skip, 0xfd, 0xff}, plan.DamagedDebugInfo},
	{"an unknown operation", []byte{0xff}, "unsupported DWARF operation 0xff"},
}

func TestExpressions(t *testing.T) {
	locate := locator(t)
	for _, tt := range expressions {
		if got := locate(tt.expr); got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func FuzzExpression(f *testing.F) {
	locate := locator(f)
	for _, tt := range expressions {
		f.Add(tt.expr)
	}
	f.Fuzz(func(t *testing.T, expr []byte) {
		if first, second := locate(expr), locate(expr); first != second {
			t.Errorf("gave %s, and then %s", first, second)
		}
	})
}
