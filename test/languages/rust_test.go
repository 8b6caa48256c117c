package languages

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestRustNames(t *testing.T) {
	testprog.EachBuild(t, []string{"rustc", "rustc -O -C symbol-mangling-version=v0"}, func(t *testing.T, compiler string) {
		b := newBench(t, "shop.rs")
		program := b.Build("prog", compiler+" -g shop.rs")
		b.expectNumbers(program, map[string]string{
			"shop::cart::Cart::add": "1", "Cart::add": "1", "<shop::cart::Cart>::add": "1", "crate::cart::Cart::add": "1",
			"shop::cart::Cart::far": "14", "exported": "15", "shop::exported": "15", "shop::größe": "16",

			"<shop::cart::Cart as shop::cart::Price>::price": "2", "<Cart as Price>::price": "2", "shop::cart::Cart::price": "2",
			"<u8 as Price>::price": "4 7", "<Shelf<T> as Price>::price": "6", "shop::cart::Price::price": "2 4 6 7",
			"Price::taxed": "3", "<Cart as Drop>::drop ()": "-", "shop::cart::Cart::a*": "1 13",

			"shop::cart::Shelf::put": "5 8", "shop::cart::Shelf<T>::put": "5 8", "shop::cart::Shelf::<u8>::put": "5",
			"shop::show": "9 10 11", "shop::show::<&str>": "10", "shop::show<String>": "11",

			"shop::main::{closure#0} ()": "-", "std::io::_print ()": "- - -", "shop::risky%return": "20 22",
		})
		b.Must("strip", "--strip-debug", "-o", "bare", program)
		b.expect(b.Join("bare"), map[string]string{"shop::risky%return": "shop::risky $retval=null; shop::risky $retval=null"})
		ends, _ := b.ends(program, "shop::risky")
		want := "shop::risky(20)=20, shop::risky(21) unwound, shop::risky(22)=22, shop::risky(21) unwound"
		if strings.Contains(compiler, "-O") && strings.Contains(b.Must("rustc", "-vV"), "LLVM version: 14.") { // It does not say which results it has dropped.
			want = strings.NewReplacer("=20", "=null", "=22", "=null").Replace(want)
		}
		b.equal("the calls", ends, want)
	})
}

// rustc stores both constants for the debugger when the function starts.
func TestRustConstantsAreNotTheirLines(t *testing.T) {
	b := newBench(t)
	b.Write("turns.rs", `fn turns(n: u32) -> u32 {
		let mut sum = n + 1;
		for i in 0..n {
			let unused = 3;
			let step = 5;
			sum += i * step;
		}
		sum
	}
	fn main() { turns(2); }`)
	b.Build("prog", "rustc -g -A unused turns.rs")
	for _, line := range []string{"4", "5"} {
		b.fails(125, []string{"trace", "turns.rs:" + line + "(i)", "--", "./prog"}, "has no code; nearest lines: 3, 6")
	}
}
