package interp_test

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// machine has one mapping, at base, and counts its reads.
type machine struct{ reads int }

const base, memory = 0x10000, "\x01\x02\x03\x04hello\x00open"

var (
	k                    = plan.Const
	hello, open, nowhere = k(base + 4), k(base + 10), k(2 * base)
	gone                 = plan.Unavailable("gone")
)

func (m *machine) Read(at uint64, n int, _ bool) []byte {
	if m.reads++; at-base >= uint64(len(memory)) {
		return nil
	}
	return []byte(memory[at-base : min(int(at-base)+n, len(memory))])
}

func (*machine) Reg(r addr.Reg) uint64 { return uint64(r) }
func (*machine) Bias() uint64          { return base }
func (*machine) ThreadPointer() uint64 { return 0 }
func (*machine) TID() uint64           { return 7 }

func number(x *plan.Expr) plan.Number { return plan.Number{Kind: value.Int, X: x} }
func text(at *plan.Expr, most int) plan.String {
	return plan.String{Addr: at, Max: most, Terminated: true}
}

func TestShapes(t *testing.T) {
	flags := &plan.Words{Names: map[uint64]string{1: "R", 4: "X"}, Flags: true}
	one, two := number(k(1)), number(k(2))
	for _, tt := range []struct {
		shape plan.Shape
		want  plan.Reason // JSON, with "..." if it is cut, or the reason
	}{
		{number(plan.Load(plan.Address(1), 2)), "770"},
		{number(plan.Load(k(8), 1)), plan.NullPointer},
		{number(plan.Load(open.Plus(1), 4)), plan.Unreadable},
		{number((&plan.Memory{Addr: k(base), Size: 4, Len: k(2)}).Load(2, 1)), plan.Unreadable},
		{number(plan.Binary(plan.OpDivU, k(1), plan.Reg(0))), plan.DivisionByZero},
		{number(plan.Select(plan.Reg(1), k(5), gone)), "5"},
		{text(hello, 5), `"hello"`},
		{text(hello, 4), `"hell"...`},
		{text(open, 9), `"open"...`},
		{plan.String{Addr: open, Max: 9, Len: k(4), Terminated: true}, `"open"`},
		{plan.String{Addr: hello, Max: 2, Len: k(3)}, `"he"...`},
		{plan.String{Addr: gone, Max: 2, Len: k(0)}, `""`},
		{plan.Chars{Words: []*plan.Expr{k(0x63006261), gone}, Len: 12}, `"ab"`},
		{plan.Enum{Number: number(k(5)), Words: flags}, `"R|X"`},
		{plan.Enum{Number: number(k(3)), Words: flags}, "3"},
		{plan.List{Len: k(1), Elems: []plan.Shape{one, two}}, "[1]"},
		{plan.List{Len: k(3), Elems: []plan.Shape{one, two}}, "[1,2]..."},
		{plan.Formatted{Format: "not %q", Struct: plan.Struct{Members: []plan.Member{{Name: "a", Shape: plan.Word{Text: "so"}}}}}, `"not \"so\""`},
		{plan.Formatted{Format: "not %q", Struct: plan.Struct{Members: []plan.Member{{Name: "a", Shape: two}}}}, `{"a":2}`},
		{plan.Switch{X: k(2), Cases: []plan.Case{{When: 1, Shape: one}}, Default: plan.Variant{Name: "Some", Content: two}}, `{"Some":2}`},
		{plan.Dynamic{Type: plan.Word{Text: "int"}, Content: one}, `{"type":"int","value":1}`},
		{plan.Dynamic{Type: number(gone), Content: one}, "gone"},
		{plan.Wide{Format: plan.Int128, Lo: k(0), Hi: k(1<<64 - 1)}, "-18446744073709551616"},
		{plan.Wide{Format: plan.Uint128, Lo: k(1<<64 - 1), Hi: k(1<<64 - 1)}, "340282366920938463463374607431768211455"},
		{plan.Wide{Format: plan.Float80, Lo: k(0xcccccccccccccccd), Hi: k(0xabcd_bffb)}, "-0.1"},
		{plan.Wide{Format: plan.Float128, Lo: k(0), Hi: k(0x4000_4000_0000_0000)}, "2.5"},
	} {
		v, _ := value.Next((&interp.Pass{Machine: new(machine)}).Append(nil, tt.shape))
		got := string(v.AppendJSON(nil))
		if v.Kind == value.Missing {
			got = string(v.Text)
		} else if v.Cut {
			got += "..."
		}
		if got != string(tt.want) {
			t.Errorf("%+v gives %s, want %s", tt.shape, got, tt.want)
		}
	}
}

func TestConditions(t *testing.T) {
	yes, no, unknown := plan.NonZero{X: k(1)}, plan.NonZero{X: k(0)}, plan.NonZero{X: gone}
	glob := func(at *plan.Expr, most int, pattern string) plan.Cond {
		return plan.Glob{String: text(at, most), Pattern: pattern}
	}
	for want, conds := range map[interp.Truth][]plan.Cond{
		interp.True: {
			plan.Or{A: unknown, B: yes}, plan.Compare{String: text(hello, 1), Text: "hello"}, plan.Compare{Less: true, String: text(hello, 1), Text: "hello!"},
			glob(hello, 9, "h*l?"), glob(hello, 3, "*e*"),
		},
		interp.False: {
			plan.And{A: unknown, B: no}, plan.Compare{String: text(hello, 9), Text: "hell"}, plan.Compare{Less: true, String: text(open, 9), Text: "ope"},
			glob(hello, 9, "*l"), glob(hello, 3, "x*"), glob(hello, 3, "he"),
		},
		interp.Unknown: {
			plan.Not{A: unknown}, plan.And{A: yes, B: unknown}, plan.Earlier{A: yes}, plan.Compare{String: text(nowhere, 9), Text: ""},
			plan.Compare{String: text(open, 9), Text: "open"}, glob(hello, 3, "*l"), glob(hello, 3, "*x*"),
		},
	} {
		for _, c := range conds {
			if got := (&interp.Pass{Machine: new(machine)}).Test(c); got != want {
				t.Errorf("%+v is %d, want %d", c, got, want)
			}
		}
	}
}

func TestSharedNodesAreEvaluatedOnce(t *testing.T) {
	x, m := plan.Load(k(base), 1), new(machine)
	for range 63 {
		x = plan.Binary(plan.OpAdd, x, x)
	}
	if n, reason := (&interp.Pass{Machine: m}).Eval(x); n != 1<<63 || m.reads != 1 {
		t.Errorf("got %#x, %q, with %d reads", n, reason, m.reads)
	}
}

func TestReusedPassDoesNotAllocate(t *testing.T) {
	shape := plan.Shape(plan.Struct{Members: []plan.Member{{Name: "a", Shape: number(plan.Reg(3).Extend(8, true))}, {Name: "b", Shape: text(gone, 4)}}})
	var pass interp.Pass
	m, data := new(machine), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() { pass.Reset(m); pass.Append(data, shape) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
