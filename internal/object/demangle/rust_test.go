package demangle

import (
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const rustKinds = `
use std::hint::black_box;
fn show<T>() { black_box(std::mem::size_of::<T>()); }
fn fixed<const N: i128, const B: bool, const C: char>() { black_box((N, B, C)); }
fn größe() {}
fn 東京の天気() {}
fn main() {
	let m: std::collections::BTreeMap<_, _> = std::env::args().enumerate().collect();
	println!("{:?}", m);
	(|| { fn inside() {} inside(); (|| show::<(u8,)>())() })();
	größe(); 東京の天気();
	fixed::<-7, true, '\n'>(); fixed::<{ 1 << 40 }, false, 'x'>();
	show::<(*const [u8; 3], *mut [f32], &mut str, ())>();
	show::<for<'a, 'b> unsafe extern "C" fn(&'a u8, &'b i16, ...) -> &'a u8>();
	show::<extern "system" fn() -> !>();
	show::<Box<dyn for<'a> Fn(&'a str) -> usize + Send>>();
	black_box(Box::new(|| 1) as Box<dyn FnOnce() -> i32>)();
}`

func TestRust(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"a.rs": rustKinds})
	for flags, percent := range map[string]int{"": 95, "-Csymbol-mangling-version=v0": 100} {
		names := symbols(d, d.Build("a.o", "rustc --emit=obj a.rs "+flags))
		agreement(t, d, names, percent, GNU, "c++filt", "-i")
		agreement(t, d, names, percent, LLVM, testprog.Need(t, "llvm-cxxfilt-19", "llvm-cxxfilt"))
		for _, name := range names {
			if !IsRust(name) {
				t.Errorf("IsRust(%s) = false", name)
			}
		}
	}
}
