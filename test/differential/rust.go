package differential

import (
	"fmt"
	"strings"
)

type rustLanguage struct{ *Program }

func (rustLanguage) prelude() string {
	return `#![allow(warnings)]
#[inline(always)] fn black_box<T>(mut v: T) -> T { unsafe { std::arch::asm!("/* {} */", in(reg) &mut v) }; v } // The library's is too new.
#[inline(never)] fn put(text: &str) { print!("{text}"); }
#[inline(never)] fn put_value<T: std::fmt::Debug>(v: T) { print!("{v:?}"); }
#[inline(never)] fn put_text(text: &str) { print!("{text:?}"); }
#[inline(never)] fn keep<T>(p: &T) { black_box(p); }
fn leak<T>(v: T) -> &'static T { Box::leak(Box::new(v)) }
#[derive(Clone, Copy)] enum Colour { Red, Green, Blue }
#[inline(never)] fn put_colour(c: Colour) { put_text(["Red", "Green", "Blue"][c as usize]); }
` + unusualInRust
}

func (r rustLanguage) simple(name, helper string, constant func() string) *typ {
	return &typ{name: name, print: printWith(helper), literal: func() string {
		if r.opaque {
			return fmt.Sprintf("black_box::<%s>(%s)", name, constant())
		}
		return constant()
	}}
}

func (r rustLanguage) leaf() *typ {
	oneOf := func(all ...string) string { return oneOf(r.Program, all...) }
	switch r.IntN(16) {
	case 0, 1:
		t := r.simple(oneOf("f32", "f64"), "put_value", r.fraction)
		t.float = true
		return t
	case 2:
		return r.simple("bool", "put_value", func() string { return oneOf("true", "false") })
	case 3, 4:
		return r.simple("&'static str", "put_text", func() string { return fmt.Sprintf("%q", r.word()) })
	case 5:
		t := r.simple("String", "", func() string { return fmt.Sprintf("String::from(%q)", r.word()) })
		t.print = func(expr string) string { return "put_text(&" + expr + "); " }
		return t
	case 6:
		return r.simple("Colour", "put_colour", func() string { return "Colour::" + oneOf("Red", "Green", "Blue") })
	}
	bits, signed := 8<<(r.IntN(9)/2), r.chance(50)
	t := r.simple(fmt.Sprint(map[bool]string{true: "i", false: "u"}[signed], bits), "put_value", func() string { return r.number(min(bits, 64), signed) })
	t.integer = true
	return t
}

func (r rustLanguage) around(t *typ) *typ {
	switch kind := r.IntN(10); {
	case kind <= 1 && !t.pointer:
		name, wrap := "&'static "+t.name, "leak("
		if kind == 1 {
			name, wrap = "Box<"+t.name+">", "Box::new("
		}
		p := pointerTo(name, t, "")
		p.borrowed, p.literal = false, func() string { return wrap + t.literal() + ")" }
		return p
	case kind <= 3:
		return r.sequence(t, kind == 3)
	case kind <= 6:
		return r.enum("Option<"+t.name+">", "", []string{"None", "Some"}, []*typ{nil, t})
	}
	other := r.leaf()
	other.leaves = 1
	switch r.IntN(3) {
	case 0:
		return r.enum(fmt.Sprintf("Result<%s, %s>", t.name, other.name), "", []string{"Ok", "Err"}, []*typ{t, other})
	case 1:
		name := r.newName("E")
		r.write("enum %s { A, B(%s), C(%s), D }", name, t.name, other.name)
		return r.enum(name, name+"::", []string{"A", "B", "C", "D"}, []*typ{nil, t, other, nil})
	}
	pair := derived("("+t.name+", "+other.name+")", t, 2)
	pair.float = t.float || other.float
	pair.literal = func() string { return "(" + t.literal() + ", " + other.literal() + ")" }
	pair.print = func(expr string) string { return printPair(t.print("("+expr+").0"), other.print("("+expr+").1")) }
	return pair
}

func (r rustLanguage) sequence(t *typ, isSlice bool) *typ {
	s, suffix := derived("Vec<"+t.name+">", t, 4), ""
	if isSlice {
		s.name, suffix = "&'static ["+t.name+"]", ".leak() as "+"&["+t.name+"]"
	}
	s.literal = func() string { return fmt.Sprintf("(Vec::<%s>::from([%s])%s)", t.name, r.several(t), suffix) }
	s.print = func(expr string) string {
		v := r.newName("v")
		return put("[") + fmt.Sprintf(`for (i, %s) in %s.iter().enumerate() { if i > 0 { put(","); } %s} `, v, expr, t.print("(*"+v+")")) + put("]")
	}
	return s
}

func (r rustLanguage) enum(name, prefix string, variants []string, contents []*typ) *typ {
	e := &typ{name: name}
	for _, t := range contents {
		if t != nil {
			e.float, e.pointer, e.leaves = e.float || t.float, e.pointer || t.pointer, e.leaves+t.leaves
		}
	}
	e.literal = func() string {
		i := r.IntN(len(variants))
		value := prefix + variants[i]
		if contents[i] != nil {
			value += "(" + contents[i].literal() + ")"
		}
		if r.opaque {
			return fmt.Sprintf("black_box::<%s>(%s)", name, value)
		}
		return value
	}
	e.print = func(expr string) string {
		return "match &" + expr + " { " + each(len(variants), " ", func(i int) string {
			if contents[i] == nil {
				return fmt.Sprintf("%s%s => { %s}", prefix, variants[i], put(`"`+variants[i]+`"`))
			}
			v := r.newName("v")
			return fmt.Sprintf("%s%s(%s) => { %s}", prefix, variants[i], v, put(`{"`+variants[i]+`":`)+contents[i].print("(*"+v+")")+put("}"))
		}) + " } "
	}
	return e
}

func (r rustLanguage) structure(name string, members []*typ) (string, func([]string) string) {
	attribute := ""
	if r.chance(15) {
		attribute = "#[repr(C)] "
	}
	r.write("%sstruct %s { %s }", attribute, name, each(len(members), ", ", func(i int) string { return fmt.Sprintf("m%d: %s", i, members[i].name) }))
	return name, func(values []string) string {
		return name + " { " + each(len(values), ", ", func(i int) string { return fmt.Sprintf("m%d: %s", i, values[i]) }) + " }"
	}
}

func (rustLanguage) header(f *function) string {
	attribute := "never"
	if f.linkage == inlined {
		attribute = "always"
	}
	return fmt.Sprintf("#[inline(%s)] fn %s(%s) -> (%s)", attribute, f.name,
		each(len(f.params), ", ", func(i int) string { return fmt.Sprintf("mut p%d: %s", i, f.params[i].name) }),
		each(len(f.results), ", ", func(i int) string { return f.results[i].name }))
}

func (rustLanguage) declare(name string, t *typ, value string) string {
	return fmt.Sprintf("let %s: %s = %s;", name, t.name, value)
}

// call lets an exported function's address escape, as a library's does.
func (rustLanguage) call(f *function, args []string) string {
	call := f.name + "(" + strings.Join(args, ", ") + ")"
	if !f.discarded {
		call = "keep(&" + call + ")"
	}
	if f.linkage == exported {
		return "black_box(" + f.name + " as usize); " + call + ";"
	}
	return call + ";"
}

func (rustLanguage) maxResults() int { return 1 }

func (rustLanguage) caller(name string) string { return "#[inline(never)] fn " + name + "()" }

func (rustLanguage) main(calls []string) string {
	return "fn main() { " + strings.Join(calls, "; ") + "; }"
}
