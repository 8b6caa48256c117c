package differential

import (
	"fmt"
	"runtime"
	"strings"
)

type cLanguage struct{ *Program }

func (cLanguage) prelude() string {
	return `#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#define HELPER __attribute__((noinline))
volatile int zero;
const volatile void *volatile kept;
HELPER void put(const char *text) { fputs(text, stdout); }
HELPER void put_signed(long long n) { printf("%lld", n); }
HELPER void put_unsigned(unsigned long long n) { printf("%llu", n); }
HELPER void put_float(double n) { printf("%.2f", n); }
HELPER void put_text(const char *text, int n) { printf("\"%.*s\"", n, text); }
HELPER void put_wide(unsigned __int128 n) { if (n > 9) put_wide(n / 10); putchar('0' + (int)(n % 10)); }
HELPER void keep(const volatile void *p) { kept = p; }
enum colour { RED, GREEN = 7, BLUE = -2 };
HELPER void put_colour(enum colour c) { put(c == RED ? "\"RED\"" : c == GREEN ? "\"GREEN\"" : "\"BLUE\""); }
typedef union { int whole; unsigned short half; } overlay;
` + unusualInC
}

// value converts a constant, and may hide it from the optimizer.
func (c cLanguage) value(name, constant string) string {
	if c.opaque {
		return fmt.Sprintf("(%s)(%s + zero)", name, constant)
	}
	return fmt.Sprintf("(%s)%s", name, constant)
}

func printWith(helper string) func(string) string {
	return func(expr string) string { return helper + "(" + expr + "); " }
}

func (c cLanguage) integer(size, bits int, signed bool) *typ {
	name, helper, suffix := fmt.Sprintf("uint%d_t", size), "put_unsigned", "ULL"
	if signed {
		name, helper, suffix = name[1:], "put_signed", "LL"
	}
	return &typ{name: name, integer: true, print: printWith(helper), literal: func() string { return c.value(name, c.number(bits, signed)+suffix) }}
}

func (c cLanguage) leaf() *typ {
	simple := func(name, helper string, constant func() string) *typ {
		return &typ{name: name, print: printWith(helper), literal: func() string { return c.value(name, constant()) }}
	}
	size := 8 << c.IntN(4)
	switch c.IntN(20) {
	case 0, 1, 2:
		t := simple([]string{"float", "float", "double", "double", "long double"}[c.IntN(5)], "put_float", c.fraction)
		t.float = true
		return t
	case 3:
		t := simple("bool", "", func() string { return c.number(1, false) })
		t.print = func(expr string) string { return "put(" + expr + ` ? "true" : "false"); ` }
		return t
	case 4:
		return simple("enum colour", "put_colour", func() string { return []string{"RED", "GREEN", "BLUE"}[c.IntN(3)] })
	case 5, 6:
		return &typ{name: "const char *", literal: func() string { return fmt.Sprintf("%q", c.word()) }, print: printText}
	case 7:
		return simple("unsigned __int128", "put_wide", func() string {
			return fmt.Sprintf("((unsigned __int128)%sULL << 64 | %sULL)", c.number(64, false), c.number(64, false))
		})
	case 8, 9:
		bits := 2 + c.IntN(size-2)
		t := c.integer(size, bits, c.chance(50))
		t.member = func(name string) string { return fmt.Sprintf("%s %s : %d", t.name, name, bits) }
		return t
	case 10:
		return &typ{
			name:    "char[5]",
			member:  func(name string) string { return "char " + name + "[5]" },
			literal: func() string { return fmt.Sprintf("{'c', %s}", c.value("char", fmt.Sprint('a'+c.IntN(26)))) },
			print:   printText,
		}
	case 11:
		whole := c.integer(32, 32, true)
		return &typ{name: "overlay", leaves: 2, literal: func() string { return "(overlay){" + whole.literal() + "}" }, print: func(expr string) string {
			return put(`{"whole":`) + whole.print(expr+".whole") + put(`,"half":`) + whole.print(expr+".half") + put("}")
		}}
	}
	return c.integer(size, size, c.chance(50))
}

func printText(expr string) string { return "put_text(" + expr + ", 99); " }

func isStructure(t *typ) bool {
	return strings.HasPrefix(t.name, "S") && !strings.ContainsAny(t.name, "*&[<")
}

func (c cLanguage) around(t *typ) *typ {
	if isStructure(t) && !t.pointer {
		return pointerTo(t.name+" *", t, "&")
	}
	return c.array(t)
}

// pointerTo derives a pointer, whose values start with prefix.
func pointerTo(name string, t *typ, prefix string) *typ {
	p := derived(name, t, 1)
	p.pointer, p.borrowed = true, true
	p.literal = func() string { return prefix + t.literal() }
	p.print = func(expr string) string { return t.print("(*" + expr + ")") }
	return p
}

func (c cLanguage) array(t *typ) *typ {
	if t.member != nil {
		return nil
	}
	a := derived(t.name+"[2]", t, 2)
	a.member = func(name string) string { return t.name + " " + name + "[2]" }
	a.literal = func() string { return "{" + t.literal() + ", " + t.literal() + "}" }
	a.print = func(expr string) string { return printPair(t.print(expr+"[0]"), t.print(expr+"[1]")) }
	return a
}

func declareMembers(members []*typ) string {
	return each(len(members), " ", func(i int) string {
		name := fmt.Sprint("m", i)
		if members[i].member != nil {
			return members[i].member(name) + ";"
		}
		return members[i].name + " " + name + ";"
	})
}

func (c cLanguage) structure(name string, members []*typ) (string, func([]string) string) {
	attribute := ""
	if c.chance(8) {
		attribute = "__attribute__((packed))"
	}
	c.write("typedef struct %s { %s } %s;", attribute, declareMembers(members), name)
	return name, func(values []string) string { return "(" + name + "){" + strings.Join(values, ", ") + "}" }
}

func (c cLanguage) header(f *function) string {
	result, params := "void", each(len(f.params), ", ", func(i int) string { return fmt.Sprintf("%s p%d", f.params[i].name, i) })
	if len(f.results) > 0 {
		result = f.results[0].name
	}
	if params == "" {
		params = "void"
	}
	prefix := [...]string{exported: "HELPER", private: "static HELPER", inlined: "static inline __attribute__((always_inline))"}
	if c.Unusual && f.linkage == exported && runtime.GOARCH == "amd64" && c.chance(10) {
		f.linkage, prefix[private] = private, "HELPER __attribute__((ms_abi))"
	}
	return fmt.Sprintf("%s %s %s(%s)", prefix[f.linkage], result, f.name, params)
}

func (cLanguage) declare(name string, t *typ, value string) string {
	return fmt.Sprintf("%s %s = %s;", t.name, name, value)
}

func (c cLanguage) call(f *function, args []string) string {
	call := f.name + "(" + strings.Join(args, ", ") + ")"
	if f.discarded || len(f.results) == 0 {
		return call + ";"
	}
	return c.declare("r", f.results[0], call) + " keep(&r);"
}

func (cLanguage) maxResults() int { return 1 }

func (cLanguage) caller(name string) string { return "HELPER void " + name + "(void)" }

func (cLanguage) main(calls []string) string {
	return "int main(void) { " + strings.Join(calls, "; ") + "; return 0; }"
}
