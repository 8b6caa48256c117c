package plan

import (
	"fmt"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Bounds on a description: it is for people, and a graph can be far larger as
// a tree than it is in memory.
const (
	describeLength = 400
	describeElems  = 2
)

// DescribeShape says in one line how a value is read, as in
// "string at u64[rdi+8]". u64[x] is a load from address x.
func DescribeShape(s Shape, arch addr.Arch) string {
	d := describer{arch: arch}
	d.shape(s)
	return d.String()
}

// DescribeCond says in one line how a condition is tested.
func DescribeCond(c Cond, arch addr.Arch) string {
	d := describer{arch: arch}
	d.cond(c)
	return d.String()
}

type describer struct {
	strings.Builder
	arch addr.Arch
	full bool
}

// say writes text, and reports whether there is room for more.
func (d *describer) say(text string) bool {
	if !d.full && d.Len() > describeLength {
		d.WriteString("...")
		d.full = true
	}
	if !d.full {
		d.WriteString(text)
	}
	return !d.full
}

func (d *describer) shape(s Shape) {
	switch s := s.(type) {
	case Missing:
		d.say("<" + string(s.Reason) + ">")
	case Number:
		d.expr(s.X, false)
	case Enum:
		d.expr(s.X, false)
	case Wide:
		d.expr(s.Hi, true)
		d.say(":")
		d.expr(s.Lo, true)
	case Word:
		d.say(s.Text)
	case String:
		d.text(s)
	case WideString:
		d.say("wide ")
		d.shape(s.Parts[0])
	case Chars:
		d.say("characters in ")
		d.expr(s.Words[0], false)
	case Struct:
		d.series("{", "}", len(s.Members), len(s.Members), func(i int) {
			d.say(s.Members[i].Name + "=")
			d.shape(s.Members[i].Shape)
		})
	case List:
		d.expr(s.Len, true)
		d.series(" of [", "]", len(s.Elems), describeElems, func(i int) { d.shape(s.Elems[i]) })
	case Formatted:
		d.shape(s.Struct)
	case Tuple:
		d.series("(", ")", len(s.Elems), len(s.Elems), func(i int) { d.shape(s.Elems[i]) })
	case Variant:
		d.series(s.Name+"(", ")", 1, 1, func(int) { d.shape(s.Content) })
	case Dynamic:
		d.say("the type named by ")
		d.shape(s.Type)
	case Styled:
		d.shape(s.Content)
	case Each:
		d.expr(s.Len, true)
		d.series(" of [", ", ...]", 1, 1, func(int) { d.shape(s.Elem) })
	case Switch:
		d.choice(s)
	}
}

func (d *describer) choice(s Switch) {
	if _, named := s.Default.(Variant); len(s.Cases) == 0 || len(s.Cases) == 1 && s.Cases[0].When == 0 && !named { // A pointer that is followed unless it is null.
		d.shape(s.Default)
		return
	}
	d.say("by ")
	d.expr(s.X, true)
	d.series(": ", "", len(s.Cases), describeElems, func(i int) { d.shape(s.Cases[i].Shape) })
	d.say(", else ")
	d.shape(s.Default)
}

// series describes the first most of n parts.
func (d *describer) series(open, closing string, n, most int, part func(i int)) {
	d.say(open)
	for i := 0; i < n && (i == 0 || d.say(", ")); i++ {
		if i == most {
			d.say("...")
			break
		}
		part(i)
	}
	d.say(closing)
}

func (d *describer) text(s String) {
	d.say("string at ")
	d.expr(s.Addr, false)
	if s.Len != nil {
		d.say(" of length ")
		d.expr(s.Len, false)
	}
}

func (d *describer) cond(c Cond) {
	pair := func(a Cond, operator string, b Cond) {
		d.say("(")
		d.cond(a)
		d.say(operator)
		d.cond(b)
		d.say(")")
	}
	test := func(s String, operator, text string) {
		d.text(s)
		d.say(fmt.Sprintf(" %s %q", operator, text))
	}
	switch c := c.(type) {
	case NonZero:
		d.expr(c.X, false)
	case Compare:
		if c.Less {
			test(c.String, "<", c.Text)
		} else {
			test(c.String, "==", c.Text)
		}
	case Glob:
		test(c.String, "~", c.Pattern)
	case And:
		pair(c.A, " && ", c.B)
	case Or:
		pair(c.A, " || ", c.B)
	case Not:
		d.series("!(", ")", 1, 1, func(int) { d.cond(c.A) })
	case Earlier:
		d.series("entry(", ")", 1, 1, func(int) { d.cond(c.A) })
	}
}

var opText = [...]string{
	OpBias: "base", OpThreadPointer: "tls", OpTID: "tid", OpPID: "pid", OpComm: "comm", OpItem: "item", OpDuration: "duration", OpLine: "line",
	OpAdd: "+", OpSub: "-", OpMul: "*", OpDivU: "/", OpDivS: "/", OpModU: "%",
	OpAnd: "&", OpOr: "|", OpXor: "^", OpShl: "<<", OpShrU: ">>", OpShrS: ">>",
	OpEq: " == ", OpNe: " != ", OpLtU: " < ", OpLtS: " < ", OpLeU: " <= ", OpLeS: " <= ",
}

// expr describes x, in parentheses if it is an operand and has operands itself.
func (d *describer) expr(x *Expr, operand bool) {
	if !d.say("") || d.extension(x) {
		return
	}
	if operand && x.B != nil {
		d.say("(")
		defer d.say(")")
	}
	switch {
	case x.Op == OpConst && max(int64(x.K), -int64(x.K)) < 4096:
		d.say(fmt.Sprint(int64(x.K)))
	case x.Op == OpConst:
		d.say(fmt.Sprintf("%#x", int64(x.K)))
	case x.Op == OpUnavailable:
		d.say("<" + string(x.Reason) + ">")
	case x.Op == OpReg:
		d.say(d.arch.RegName(addr.Reg(x.K)))
	case x.Op == OpAtEntry:
		d.series("entry(", ")", 1, 1, func(int) { d.expr(x.A, false) })
	case x.Op == OpLoad:
		d.load("u", x)
	case x.Op == OpScan:
		d.series("search(", ")", len(x.Scan.Inputs), describeElems, func(i int) { d.expr(x.Scan.Inputs[i], false) })
	case x.Op == OpTest:
		d.series("(", ")", 1, 1, func(int) { d.cond(x.Cond) })
	case x.Op == OpSelect:
		d.expr(x.A, true)
		d.say(" ? ")
		d.expr(x.B, true)
		d.say(" : ")
		d.expr(x.C, true)
	case x.B == nil:
		d.say(opText[x.Op])
	default:
		d.expr(x.A, true)
		if x.Op != OpAdd || x.B.Op != OpConst || int64(x.B.K) >= 0 {
			d.say(opText[x.Op])
		}
		d.expr(x.B, true)
	}
}

func (d *describer) load(sign string, x *Expr) {
	d.say(fmt.Sprintf("%s%d[", sign, x.Size*8))
	d.expr(x.Memory.Addr.Plus(int64(x.K)), false)
	d.say("]")
}

// extension describes what [Expr.Extend] builds as a conversion, as in s32(rdi).
func (d *describer) extension(x *Expr) bool {
	if x.B == nil || x.B.Op != OpConst {
		return false
	}
	for bits := 8; bits < 64; bits *= 2 {
		sign, inner := "u", x.A
		switch {
		case x.Op == OpShrS && x.B.K == uint64(64-bits) && x.A.Op == OpShl && *x.A.B == *x.B:
			sign, inner = "s", x.A.A
		case x.Op != OpAnd || x.B.K != 1<<bits-1:
			continue
		}
		if inner.Op == OpLoad && inner.Size*8 == bits {
			d.load(sign, inner)
		} else {
			d.series(fmt.Sprint(sign, bits, "("), ")", 1, 1, func(int) { d.expr(inner, false) })
		}
		return true
	}
	return false
}
