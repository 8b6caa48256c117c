package expressions_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// The programs here compute random expressions for random operands. Divisors and
// shift counts are kept to where every language defines the result.

const expressionsPerKind, callsPerProgram = 60, 25

type generator struct{ *rand.Rand }

func (g generator) pick(words string) string {
	all := strings.Fields(words)
	return strings.ReplaceAll(all[g.IntN(len(all))], "_", " ")
}

// cInteger leaves out most parentheses, so that the compiler decides the precedence.
func (g generator) cInteger(depth int) string {
	if depth == 0 {
		return g.pick(`v->a v->b v->c v->d v->e v->f v->g v->h v->bits v->ubits v->flag 3 70000 0xffffffff 5u 1L 'x' (v->p+v->b-v->p) v->p[v->b&3]`)
	}
	x, y := g.cInteger(depth-1), g.cInteger(g.IntN(depth))
	switch g.IntN(12) {
	case 0:
		return fmt.Sprintf("%s %s (((%s) & 63) %s)", x, g.pick("/ %"), y, g.pick("+_1 -_65"))
	case 1:
		return fmt.Sprintf("(%s %s ((%s) & 31))", x, g.pick("<< >>"), y)
	case 2:
		return fmt.Sprintf("(%s(%s))", g.pick("- ~ ! (short) (unsigned_char) (long) (unsigned)"), x)
	case 3:
		return fmt.Sprintf("(%s ? %s : %s)", g.cInteger(depth-1), x, y)
	case 4:
		return fmt.Sprintf("((%s) %s (%s))", g.cFloat(1), g.pick("< <= > >= == !="), g.cFloat(1))
	}
	return fmt.Sprintf("%s %s %s", x, g.pick("+ - * + - * & | ^ < <= > >= == != && ||"), y)
}

func (g generator) cFloat(depth int) string {
	if depth == 0 {
		return g.pick("v->x v->y v->x v->y 0.1 2.5f")
	}
	if g.IntN(3) == 0 {
		return fmt.Sprintf("(%s %s %s)", g.cFloat(depth-1), g.pick("+ - *"), g.pick("v->a v->e v->f v->g v->h"))
	}
	return fmt.Sprintf("%s %s %s", g.cFloat(depth-1), g.pick("+ - * /"), g.cFloat(0))
}

const cProgram = `
#include <stdio.h>
struct operands {
	signed char a; unsigned char b; short c; unsigned short d; int e; unsigned f; long g; unsigned long h;
	int bits : 5; unsigned ubits : 7; _Bool flag; float x; double y; int *p;
};
#define INTEGER(name, e) printf((e) < 0 ? "\"%%s\":%%ld," : "\"%%s\":%%lu,", name, (long)(e));
#define FLOAT(name, e) printf("\"%%s\":\"%%.17g\",", name, (double)(e));
void compute(struct operands *v) { printf("{"); %s puts("\"end\":0}"); }
long next(void) {
	static unsigned long state = 1;
	state = state * 6364136223846793005 + 1442695040888963407;
	return (long)(state ^ state >> 29) >> (state >> 40) %% 64;
}
int main(void) {
	int four[] = {1, -2, 3, -4};
	for (int i = 0; i < %d; i++)
		compute(&(struct operands){next(), next(), next(), next(), next(), next(), next(), next(), next(), next(), next() & 1, (next() | 1) / 7.0, (next() | 1) / 1e9, four});
}`

func TestOperatorsOfC(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	var body, values strings.Builder
	for i := range 2 * expressionsPerKind {
		name, macro, x := fmt.Sprint("n", i), "INTEGER", g.cInteger(1+i%3)
		if i%10 == 0 {
			name, macro, x = fmt.Sprint("float", i), "FLOAT", "(double)("+g.cFloat(2)+")"
		}
		fmt.Fprintf(&body, "%s(%q, %s)\n", macro, name, x)
		fmt.Fprintf(&values, "%s=%s, ", name, x)
	}
	dir := testprog.NewDir(t, testprog.Files{"main.c": fmt.Sprintf(cProgram, &body, callsPerProgram)})
	dir.Build("prog", "gcc -g -w -fwrapv -ffp-contract=off main.c")
	agree(t, dir, "compute("+values.String()+"end=0)")
	logOnFailure(t, &body)
}

func logOnFailure(t *testing.T, source fmt.Stringer) {
	if t.Failed() {
		t.Log(source)
	}
}

// strict makes an expression of Go or Rust, whose operands all have one type.
func (g generator) strict(depth int, fields, complement, shiftMask string) string {
	if depth == 0 {
		return g.pick(fields)
	}
	x, y := g.strict(depth-1, fields, complement, shiftMask), g.strict(g.IntN(depth), fields, complement, shiftMask)
	switch g.IntN(7) {
	case 0:
		return fmt.Sprintf("(%s %s ((%s & 63) + 1))", x, g.pick("/ %"), y)
	case 1:
		return fmt.Sprintf("(%s %s (%s & %s))", x, g.pick("<< >>"), y, shiftMask)
	case 2:
		return fmt.Sprintf("(%s%s)", complement, x)
	case 3:
		y = g.pick("1 7 100")
	}
	return fmt.Sprintf("(%s %s %s)", x, g.pick("+ - * & | ^"), y)
}

const goProgram = `package main
import "math/rand"
import "fmt"
type operands struct { a0, b0 int8; a1, b1 uint16; a2, b2 int32; a3, b3 uint64; a4, b4 int }
//go:noinline
func compute(v *operands) { fmt.Print("{"); %s fmt.Println("\"end\":0}") }
func main() {
	r := rand.New(rand.NewSource(1))
	n := func() int { return int(r.Uint64()) >> r.Intn(64) }
	for range %d {
		compute(&operands{int8(n()), int8(n()), uint16(n()), uint16(n()), int32(n()), int32(n()), uint64(n()), uint64(n()), n(), n()})
	}
}`

const rustProgram = `#![allow(unused_parens)]
struct Operands { a0: i8, b0: i8, a1: u16, b1: u16, a2: i32, b2: i32, a3: u64, b3: u64, a4: isize, b4: isize }
fn compute(v: &Operands) { print!("{{"); %s println!("\"end\":0}}") }
fn main() {
	let mut state = 1u64;
	let mut n = || { state = state * 6364136223846793005 + 1442695040888963407; (state ^ state >> 29) as i64 >> (state >> 40) %% 64 };
	for _ in 0..%d {
		compute(&Operands { a0: n() as _, b0: n() as _, a1: n() as _, b1: n() as _, a2: n() as _, b2: n() as _, a3: n() as _, b3: n() as _, a4: n() as _, b4: n() as _ })
	}
}`

func TestOperatorsOfGoAndRust(t *testing.T) {
	for _, l := range []struct{ file, build, function, program, print, complement, shiftMask string }{
		{"main.go", "go build", "main.compute", goProgram, `fmt.Printf("\"n%d\":%%v,", %s);`, "^", "127"},
		{"main.rs", "rustc -g -Coverflow-checks=off", "main::compute", rustProgram, `print!("\"n%d\":{},", %s);`, "!", "7"},
	} {
		t.Run(l.file, func(t *testing.T) {
			g := generator{rand.New(rand.NewPCG(3, 4))}
			var body, values strings.Builder
			for i := range expressionsPerKind {
				fields := fmt.Sprintf("v.a%d v.b%[1]d", i%5)
				x := g.strict(1+i%3, fields, l.complement, l.shiftMask)
				if i%7 == 0 {
					x += " " + g.pick("< <= > >= == !=") + " " + g.pick(fields)
				}
				fmt.Fprintf(&body, l.print+"\n", i, x)
				fmt.Fprintf(&values, "n%d=%s, ", i, x)
			}
			dir := testprog.NewDir(t, testprog.Files{l.file: fmt.Sprintf(l.program, &body, callsPerProgram)})
			dir.Build("prog", l.build+" "+l.file)
			agree(t, dir, l.function+"("+values.String()+"end=0)")
			logOnFailure(t, &body)
		})
	}
}
