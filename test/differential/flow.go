package differential

import (
	"fmt"
	"slices"
	"strings"
)

// A flow is a function of loops, branches and assignments to integers. Printing from
// it would stop the optimizer, so each is written twice: one copy is traced, and its twin
// prints the variables ahead of each statement.

// flowSyntax has a language's formats for a flow's parts. All numbers have 32 bits and no sign.
type flowSyntax struct {
	// prelude has the arrays A and B of 256 elements, sink, hidden and putNumber.
	prelude string
	// function and inlined take a name and two parameters.
	function, inlined, end string
	declare, element       string
	// The loops take a counter and a limit.
	up, down, while string
}

var (
	flowsInC = flowSyntax{
		prelude: `unsigned A[256], B[256];
HELPER void sink(unsigned n) { zero = n & 0; }
HELPER unsigned hidden(unsigned n) { return n + zero; }
HELPER void putNumber(unsigned n) { put_unsigned(n); }`,
		function: "HELPER unsigned %s(unsigned %s, unsigned %s) {", end: "}",
		inlined: "static inline __attribute__((always_inline)) unsigned %s(unsigned %s, unsigned %s) {",
		declare: "unsigned %s = %s;", element: "%s[%s]",
		up: "for (unsigned %s = 0; %[1]s < %s; %[1]s++) {", down: "for (unsigned %s = %s; %[1]s > 0; %[1]s--) {", while: "while (%s < %s) {",
	}
	flowsInGo = flowSyntax{
		prelude: `var A, B [256]uint32
//go:noinline
func sink(n uint32) { B[255] = n & 1 }
//go:noinline
func hidden(n uint32) uint32 { return n }
func putNumber(n uint32) { putValue(n) }`,
		function: "//go:noinline\nfunc %s(%s, %s uint32) uint32 {", inlined: "func %s(%s, %s uint32) uint32 {", end: "}",
		declare: "var %s uint32 = %s; _ = %[1]s", element: "%s[%s]",
		up: "for %s := uint32(0); %[1]s < %s; %[1]s++ {", down: "for %s := uint32(%s); %[1]s > 0; %[1]s-- {", while: "for %s < %s {",
	}
	flowsInRust = flowSyntax{
		prelude: `static mut A: [u32; 256] = [0; 256]; static mut B: [u32; 256] = [0; 256];
#[inline(never)] fn sink(n: u32) { black_box(n); }
#[inline(never)] fn hidden(n: u32) -> u32 { black_box(n) }
fn putNumber(n: u32) { put_value(n) }`,
		function: "#[inline(never)] fn %s(mut %s: u32, mut %s: u32) -> u32 { unsafe {", end: "} }",
		inlined: "#[inline(always)] fn %s(mut %s: u32, mut %s: u32) -> u32 { unsafe {",
		declare: "let mut %s: u32 = %s;", element: "%s[(%s) as usize]",
		up: "for %s in 0u32..%s {", down: "for %s in (1u32..%s + 1).rev() {", while: "while %s < %s {",
	}
)

// statement is a line of a flow.
type statement struct {
	text string
	// visible has the variables that are set before it, unless it is not to be probed.
	visible []string
	// within is the position of the innermost branch or loop around it, or -1.
	within int
	line   int
}

type flow struct {
	name       string
	statements []statement
}

// flowWriter makes the statements of one flow.
type flowWriter struct {
	*Program
	flowSyntax
	*flow
	// plain leaves out the calls and branches that keep a loop from being vectorized.
	plain bool
}

// flowScope is what a statement may use.
type flowScope struct {
	variables, counters []string
	within, depth       int
}

func oneOf[T any](p *Program, all ...T) T { return all[p.IntN(len(all))] }

func (w *flowWriter) add(s flowScope, probed bool, format string, args ...any) int {
	next := statement{text: fmt.Sprintf(format, args...), within: s.within}
	if probed {
		next.visible = slices.Concat([]string{"n"}, s.variables, s.counters)
	}
	w.statements = append(w.statements, next)
	return len(w.statements) - 1
}

func (w *flowWriter) operand(s flowScope) string {
	switch {
	case len(s.counters) > 0 && w.chance(35):
		return fmt.Sprintf(w.element, "A", s.counters[len(s.counters)-1])
	case len(s.counters) > 0 && w.chance(30):
		return oneOf(w.Program, s.counters...)
	}
	return oneOf(w.Program, s.variables...)
}

// expression stays far from overflow, at which Rust may stop.
func (w *flowWriter) expression(s flowScope) string {
	a, b, k := w.operand(s), w.operand(s), 2+w.IntN(9)
	if !w.plain && w.chance(12) {
		return fmt.Sprintf("step_%s(%s, %s)", w.name, a, oneOf(w.Program, b, fmt.Sprint(k)))
	}
	return oneOf(w.Program, a, fmt.Sprint(k), fmt.Sprint(a, " + ", k), a+" ^ "+b, fmt.Sprintf("(%s * %d + %s) & 1023", a, k, b), fmt.Sprintf("(%s + %s) >> 1", a, b))
}

func (w *flowWriter) block(s flowScope, length int) {
	for range length {
		target := oneOf(w.Program, s.variables...)
		switch kind := w.IntN(12); {
		case kind < 2+3*(1-s.depth) && len(s.counters) < 2 && s.depth < 2:
			w.loop(s)
		case kind < 5 && len(s.counters) > 0:
			w.add(s, true, "%s = %s;", fmt.Sprintf(w.element, "B", s.counters[len(s.counters)-1]), w.expression(s))
		case kind == 5:
			name := w.newName("x")
			w.add(s, true, w.declare, name, w.expression(s))
			s.variables = append(slices.Clip(s.variables), name)
		case kind == 6 && len(s.counters) > 0:
			w.add(s, true, "%s += %s;", target, fmt.Sprintf(w.element, "A", s.counters[0]))
		case kind == 7 && !w.plain:
			w.add(s, true, "sink(%s);", w.expression(s))
		case kind == 8 && !w.plain && s.depth < 3:
			w.branch(s)
		default:
			w.add(s, true, "%s = %s;", target, w.expression(s))
		}
	}
}

func (w *flowWriter) branch(s flowScope) {
	inner := s
	inner.within, inner.depth = w.add(s, true, "if ((%s & %d) == 0) {", w.operand(s), 1+w.IntN(3)), s.depth+1
	w.block(inner, 1+w.IntN(2))
	if len(s.counters) > 0 && w.chance(20) {
		w.add(s, false, "break;")
	} else if w.chance(40) {
		w.add(s, false, "} else {")
		w.block(inner, 1)
	}
	w.add(s, false, "}")
}

func (w *flowWriter) loop(s flowScope) {
	counter, limit := w.newName("i"), oneOf(w.Program, "n", "n", "(n & 63)", "4", "24")
	if len(s.counters) > 0 {
		limit = oneOf(w.Program, "3", "(n & 7)")
	}
	kind := oneOf(w.Program, w.up, w.up, w.down, w.while)
	if kind == w.while {
		w.add(s, true, w.declare, counter, "0")
	}
	inner := flowScope{s.variables, append(slices.Clip(s.counters), counter), w.add(s, false, kind, counter, limit), s.depth + 1}
	w.block(inner, 1+w.IntN(4))
	if kind == w.while {
		w.add(inner, true, "%s += %d;", counter, 1+w.IntN(2))
	}
	w.add(s, false, "}")
}

// printState prints the variables at a statement, or at the entry of the inlined function for -1.
func printState(f *flow, position int, variables []string) string {
	return put(fmt.Sprintf(`{"function":"%s","at":%d`, f.name, position)) + each(len(variables), "", func(i int) string {
		return put(`,"`+variables[i]+`":`) + "putNumber(" + variables[i] + "); "
	}) + put("}\n")
}

// writeFlow writes a flow and its twin, and returns the name of a function that calls both.
func (p *Program) writeFlow(syntax flowSyntax) string {
	f := &flow{name: fmt.Sprintf("flow_%03d", len(p.flows))}
	p.flows = append(p.flows, f)
	w, s := &flowWriter{p, syntax, f, p.chance(40)}, flowScope{variables: []string{"k"}, within: -1}
	for _, name := range []string{"s", "t"} {
		w.add(s, true, w.declare, name, w.expression(s))
		s.variables = append(s.variables, name)
	}
	w.block(s, 2+p.IntN(3))
	w.add(s, true, "return %s;", oneOf(p, "s", "s + t", "s + t + k"))
	step := oneOf(p, "v ^= 5;", "u = (u * v) & 255;", "sink(u);") + "\nreturn (u + v) & 1023;"

	p.write(w.inlined+"\n%s\n%s", "step_"+f.name, "u", "v", step, w.end)
	p.write(w.function, f.name, "n", "k")
	for i := range f.statements {
		f.statements[i].line = p.nextLine()
		p.write("%s", f.statements[i].text)
	}
	p.write("%s\n"+w.function+"\n%s%s\n%s", w.end, "twin_step_"+f.name, "u", "v", printState(f, -1, []string{"u", "v"}), step, w.end)
	p.write(w.function, "twin_"+f.name, "n", "k")
	for i, s := range f.statements {
		if s.visible != nil {
			p.write("%s", printState(f, i, s.visible))
		}
		p.write("%s", strings.ReplaceAll(s.text, "step_", "twin_step_"))
	}
	p.write("%s\n"+w.function+"\n%s", w.end, "call_"+f.name, "u", "v", fmt.Sprintf(w.up, "i", "256"))
	p.write("%s = hidden(i * 37 + %d) & 255; }", fmt.Sprintf(w.element, "A", "i"), p.IntN(100))
	for _, n := range []int{1 + p.IntN(3), 33 + p.IntN(12)} {
		p.write("sink(%s(hidden(%d), hidden(%d))); sink(twin_%[1]s(%[2]d, %[3]d));", f.name, n, p.IntN(100))
	}
	p.write("return 0;\n%s", w.end)
	return "call_" + f.name + "(0, 0)"
}
