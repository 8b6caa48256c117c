package fetch

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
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

func (process) Reg(r addr.Reg) uint64 { return 0x10000 * uint64(r+1) }
func (process) Bias() uint64          { return 0x7000000 }
func (process) ThreadPointer() uint64 { return 0 }
func (process) TID() uint64           { return 1 }

func (process) Read(at uint64, n int, _ bool) []byte {
	var words []byte
	for word := at &^ 7; len(words) < n+wordSize; word += wordSize {
		words = binary.LittleEndian.AppendUint64(words, word+1)
	}
	return words[at%wordSize:][:n]
}

// locator returns a function that gives the first word of what an expression
// locates in a real function's frame, or why that is missing.
func locator(t testing.TB) func(expr []byte) string {
	t.Helper()
	dir := testprog.NewDir(t, testprog.Files{"prog.c": "int main(int n) { return n; }"})
	m, err := module.Open(dir.Build("prog", "gcc -g -w prog.c"), nil)
	testprog.Check(t, err)
	t.Cleanup(func() { m.Close() })
	function := m.DWARF().Instances("main")[0]
	entry, _ := function.EntryPC()
	planner := NewPlanner(&spec.Probe{}, m, Limits{}, plantarget.Uprobe{})
	return func(expr []byte) string {
		f := planner.frameAt(Point{PC: entry, Function: function, AtEntry: true})
		var pass interp.Pass
		pass.Reset(process{})
		n, reason := pass.Eval(f.word(f.evaluate(rawRegisters{f}, expr, function.Unit()), 0))
		if reason != "" {
			return reason
		}
		return fmt.Sprintf("%#x", int64(n))
	}
}

const lit, reg, breg = opLit0, opReg0, opBreg0

// The expected values follow DWARF 5, sections 2.5 and 2.6.
var expressions = []struct {
	name string
	expr []byte
	want string
}{
	{"nothing", nil, reasonOptimized},
	{"a register", []byte{reg + 2}, "0x30000"},
	{"a vector register", []byte{opRegx, 0x51}, reasonVector},
	{"memory", []byte{breg + 1, 0x78}, "0x1fff9"},
	{"a pointer in memory", []byte{breg + 1, 0, opDeref, opPlusUconst, 7}, "0x20009"},
	{"part of a word", []byte{breg + 1, 2, opDerefSize, 1, opStackValue}, "0x2"},
	{"an address in the file", []byte{opAddr, 8, 0, 0, 0, 0, 0, 0, 0, opStackValue}, "0x7000008"},
	{"an address that the linker discarded", []byte{opAddr, 0, 0, 0, 0, 0, 0, 0, 0}, reasonOptimized},
	{"a signed constant", []byte{opConst1u + 3, 0xfe, 0xff, opStackValue}, "-0x2"},
	{"an unsigned constant", []byte{opConst1u + 2, 0xfe, 0xff, opStackValue}, "0xfffe"},
	{"bytes", []byte{opImplicitValue, 8, 1, 2, 0, 0, 0, 0, 0, 0}, "0x201"},
	{"division has a sign", []byte{opConsts, 0x79, lit + 2, opDiv, opStackValue}, "-0x3"},
	{"a remainder has none", []byte{opConsts, 0x7f, lit + 10, opMod, opStackValue}, "0x5"},
	{"division by zero", []byte{breg, 0, lit, opDiv, opStackValue}, plan.ReasonDivision},
	{"a long shift", []byte{breg, 0, opConstu, 64, opShl, opStackValue}, "0x0"},
	{"a shift of what may be a negative int", []byte{breg, 0, opConst1u + 4, 0, 0, 0, 0x80, opPlus, lit + 1, opShra, opStackValue}, reasonUnproven},
	{"a shift of what may have wrapped around", []byte{breg, 0, opNeg, lit + 1, opShr, opStackValue}, reasonUnproven},
	{"a shift that is the same in 32 bits", []byte{breg, 0, opNeg, lit + 1, opShra, opStackValue}, "-0x8000"},
	{"a long shift with a sign", []byte{breg, 0, opNeg, opConstu, 64, opShra, opStackValue}, "-0x1"},
	{"a magnitude", []byte{breg, 0, opNeg, opAbs, opStackValue}, "0x10000"},
	{"rotation", []byte{lit + 1, lit + 2, lit + 7, opRot, opMinus, opMul, opStackValue}, "-0x7"},
	{"picking", []byte{lit + 5, lit + 2, opOver, opSwap, opDrop, opPick, 1, opPlus, opStackValue}, "0xa"},
	{"a branch that is taken", []byte{lit + 1, breg, 0, opBra, 2, 0, opDrop, lit + 2, opStackValue}, "0x1"},
	{"a branch that is not", []byte{lit + 1, breg, 0, lit, opLt, opBra, 2, 0, opDrop, lit + 2, opStackValue}, "0x2"},
	{"pieces", []byte{lit + 3, opStackValue, opPiece, 1, reg, opPiece, 7}, "0x1000003"},
	{"pieces of bits", []byte{reg + 2, opBitPiece, 4, 16, lit + 1, opStackValue, opBitPiece, 60, 0}, "0x13"},
	{"a piece that is gone", []byte{opPiece, 4, reg, opPiece, 4}, reasonOptimized},
	{"a value at the entry", []byte{0xf3, 1, reg + 5, opStackValue}, "0x60000"},
	{"a value that is not set", []byte{reg, opUninit}, reasonUnset},
	{"an empty stack", []byte{opPlus}, reasonDamaged},
	{"a cut operand", []byte{opConst8s, 1}, reasonDamaged},
	{"an endless loop", []byte{opSkip, 0xfd, 0xff}, reasonDamaged},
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
