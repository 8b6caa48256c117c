package differential

import (
	"fmt"
	"strings"
)

// These are the types that few programs use, and whose layout or passing is easy to get wrong.

// scalar is a type whose values a format makes from a constant.
func scalar(name, format string, constant func() string, printer func(string) string) *typ {
	return &typ{name: name, print: printer, literal: func() string { return fmt.Sprintf(format, constant()) }}
}

// printMembers prints an object from pairs of a key and the statements that print its value.
func printMembers(pairs ...string) string {
	return put("{") + each(len(pairs)/2, put(","), func(i int) string { return put(`"`+pairs[2*i]+`":`) + pairs[2*i+1] }) + put("}")
}

const unusualInC = `#include <stddef.h>
HELPER void put_wide_text(const wchar_t *text) { printf("\"%ls\"", text); }
typedef int ints __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(8)));
typedef double doubles __attribute__((vector_size(16)));
#ifdef __BITINT_MAXWIDTH__
typedef _BitInt(37) odd;
#else
typedef long odd;
#endif
#if defined __cplusplus || defined __clang__
#define BIG_ENDIAN_MEMBERS
#else
#define BIG_ENDIAN_MEMBERS __attribute__((scalar_storage_order("big-endian")))
#endif
#ifdef __cplusplus
typedef struct { decltype(nullptr) none; long n; } special;
#else
typedef struct { _Atomic long none; long n; } special;
#endif
typedef struct BIG_ENDIAN_MEMBERS { uint16_t port; int32_t offset; } header;
typedef struct { float x; int n __attribute__((aligned(8))); } spaced;`

func (c cLanguage) unusual() *typ {
	whole := c.integer(32, 32, true)
	fraction := func() string { return c.value("float", c.fraction()) }
	two := func(a, b func() string) func() string { return func() string { return a() + ", " + b() } }
	var t *typ
	switch c.IntN(8) {
	case 0:
		return scalar("const wchar_t *", "L%q", c.word, printWith("put_wide_text"))
	case 1:
		return scalar("odd", "(odd)%s", whole.literal, whole.print)
	case 2:
		t = scalar("header", "(header){80, %s}", whole.literal, func(x string) string {
			return printMembers("port", whole.print(x+".port"), "offset", whole.print(x+".offset"))
		})
	case 3:
		none := put("0")
		if strings.HasSuffix(c.File, ".cc") {
			none = put(`"0x0"`)
		}
		t = scalar("special", "(special){.n = %s}", whole.literal, func(x string) string { return printMembers("none", none, "n", whole.print(x+".n")) })
	case 4:
		t = scalar("spaced", "(spaced){%s}", two(fraction, whole.literal), func(x string) string {
			return printMembers("x", "put_float("+x+".x); ", "n", whole.print(x+".n"))
		})
	case 5:
		t = scalar("ints", "(ints){%s, 3, 4}", two(whole.literal, whole.literal), func(x string) string {
			return put("[") + each(4, put(","), func(i int) string { return whole.print(fmt.Sprintf("%s[%d]", x, i)) }) + put("]")
		})
	default:
		name := oneOf(c.Program, "floats", "doubles")
		t = scalar(name, "("+name+"){%s}", two(fraction, fraction), func(x string) string { return printPair("put_float("+x+"[0]); ", "put_float("+x+"[1]); ") })
	}
	t.float, t.leaves = t.name != "header" && t.name != "special", 4
	return t
}

const unusualInCPP = `#include <memory_resource>
#include <tuple>
struct Part { int id; }; struct Left : Part {}; struct Right : Part {}; struct Both : Left, Right {};
using Pair = std::pair<short, long>; using Triple = std::tuple<int, unsigned char, long>;`

func (c cppLanguage) unusual() *typ {
	whole, small := c.integer(32, 32, true), c.integer(8, 8, false)
	var t *typ
	switch c.IntN(9) {
	case 0:
		return scalar("std::wstring", "std::wstring(L%q)", c.word, func(x string) string { return "put_wide_text(" + x + ".c_str()); " })
	case 1:
		return scalar("std::pmr::string", "std::pmr::string(%q)", c.word, func(x string) string { return printText(x + ".c_str()") })
	case 2:
		t = scalar("Both", "Both{{{7}}, {{%s}}}", whole.literal, func(x string) string {
			return printMembers("Left::id", whole.print(x+".Left::id"), "id", whole.print(x+".Right::id"))
		})
	case 3:
		t = scalar("Pair", "Pair(-3, %s)", whole.literal, func(x string) string {
			return printMembers("first", whole.print(x+".first"), "second", whole.print(x+".second"))
		})
	case 4:
		t = scalar("Triple", "Triple(%s)", func() string { return whole.literal() + ", " + small.literal() + ", " + whole.literal() }, func(x string) string {
			return put("[") + each(3, put(","), func(i int) string { return whole.print(fmt.Sprintf("std::get<%d>(%s)", i, x)) }) + put("]")
		})
	default:
		return c.cLanguage.unusual()
	}
	t.leaves = 3
	return t
}

const unusualInGo = `//go:noinline
func once(yield func() bool) { yield() }`

func (g goLanguage) unusual() *typ {
	t := g.simple("complex128", "", func() string { return "complex(" + g.fraction() + ", " + g.fraction() + ")" })
	t.float, t.leaves = true, 2
	t.print = func(x string) string {
		return printMembers("re", "putValue(real("+x+")); ", "im", "putValue(imag("+x+")); ")
	}
	if g.chance(50) {
		t = g.simple("chan int", "", func() string { return "make(chan int, 3)" })
		t.print = func(x string) string { return printMembers("len", "putValue(len("+x+")); ") }
	}
	return t
}

const unusualInRust = `use std::{convert::Infallible, ffi::CString, num::NonZeroU128, rc::Rc, sync::Arc};`

func (r rustLanguage) unusual() *typ {
	number := func() string { return r.number(16, false) }
	switch r.IntN(5) {
	case 0:
		return scalar("Rc<str>", "Rc::<str>::from(%q)", r.word, func(x string) string { return "put_text(&" + x + "); " })
	case 1:
		return scalar("CString", "CString::new(%q).unwrap()", r.word, func(x string) string { return "put_text(" + x + ".to_str().unwrap()); " })
	case 2:
		t := scalar("Arc<[u16]>", "Arc::<[u16]>::from([%s, 443])", number, func(x string) string { return "put_value(&" + x + "); " })
		t.leaves = 4
		return t
	case 3:
		return scalar("Result<u32, Infallible>", "black_box(Ok::<u32, Infallible>(%s))", number, func(x string) string {
			return printMembers("Ok", "put_value("+x+".unwrap()); ")
		})
	}
	wide := scalar("NonZeroU128", "NonZeroU128::new((%s + 1) << 64).unwrap()", number, printWith("put_value"))
	return r.enum("Option<NonZeroU128>", "", []string{"None", "Some"}, []*typ{nil, wide})
}

// unusualReturn has a Go function return from a range over a function, or after a deferred call.
func (p *Program) unusualReturn(statement string) string {
	if !strings.HasSuffix(p.File, ".go") || !p.Unusual {
		return statement
	}
	return oneOf(p, "for range once { "+statement+" }; panic(0)", `defer put(""); `+statement, statement, statement, statement, statement)
}
