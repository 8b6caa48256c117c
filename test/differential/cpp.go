package differential

import (
	"fmt"
	"slices"
	"strings"
)

type cppLanguage struct{ cLanguage }

func (c cppLanguage) prelude() string {
	return `#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
` + c.cLanguage.prelude() + `
template <class T> std::vector<T> &leak(std::initializer_list<T> all) { return *new std::vector<T>(all); }
` + unusualInCPP
}

func (c cppLanguage) leaf() *typ {
	if !c.chance(15) {
		return c.cLanguage.leaf()
	}
	name := []string{"std::string", "std::string_view"}[c.IntN(2)]
	return &typ{
		name:    name,
		literal: func() string { return fmt.Sprintf("%s(%q)", name, c.word()) },
		print:   func(expr string) string { return fmt.Sprintf("put_text(%s.data(), %s.size()); ", expr, expr) },
	}
}

func (c cppLanguage) around(t *typ) *typ {
	if t.member != nil || t.pointer || strings.HasPrefix(t.name, "const") {
		return nil
	}
	kind := c.IntN(8)
	switch {
	case kind == 0:
		return c.array(t)
	case kind <= 2 && t.name != "bool":
		return c.sequence(t, kind == 1)
	case kind <= 4:
		o := derived("std::optional<"+t.name+">", t, 1)
		o.literal = func() string { return o.name + "(" + []string{"", t.literal(), t.literal()}[c.IntN(3)] + ")" }
		o.print = func(expr string) string {
			return fmt.Sprintf("if (%s) { %s} else { %s} ", expr, t.print("(*"+expr+")"), put(`"nullopt"`))
		}
		return o
	case kind == 5:
		r := pointerTo("const "+t.name+" &", t, "")
		r.literal = func() string { return "*new " + t.name + "(" + t.literal() + ")" }
		r.print = t.print
		return r
	}
	if slices.Contains([]string{"ints", "floats", "doubles"}, t.name) { // A pointer to an array shows as its address.
		return nil
	}
	owner := []string{"unique", "shared"}[kind-6]
	p := pointerTo(fmt.Sprintf("std::%s_ptr<%s>", owner, t.name), t, "")
	p.borrowed = t.borrowed
	p.literal = func() string { return fmt.Sprintf("std::make_%s<%s>(%s)", owner, t.name, t.literal()) }
	return p
}

func (c cppLanguage) sequence(t *typ, isSpan bool) *typ {
	s := derived("std::vector<"+t.name+">", t, 4)
	s.literal = func() string { return fmt.Sprintf("leak<%s>({%s})", t.name, c.several(t)) }
	if isSpan {
		s.name = "std::span<" + t.name + ">"
	}
	s.print = func(expr string) string {
		i := c.newName("i")
		return put("[") + fmt.Sprintf(`for (size_t %s = 0; %[1]s < %s.size(); %[1]s++) { put(%[1]s ? "," : ""); %[3]s} `, i, expr, t.print(expr+"["+i+"]")) + put("]")
	}
	return s
}

// structure may give a class a destructor or a base, which change how it is passed.
func (c cppLanguage) structure(name string, members []*typ) (string, func([]string) string) {
	base, extra, first := "", "", ""
	switch kind := c.IntN(8); {
	case kind == 0 && !slices.ContainsFunc(members, func(m *typ) bool { return m.pointer }):
		extra = "~" + name + "() { put(\"\"); }"
	case kind == 1:
		c.write("struct Base%s {};", name)
		base, first = ": Base"+name, "{}, "
	}
	c.write("struct %s %s { %s %s };", name, base, declareMembers(members), extra)
	return name, func(values []string) string { return name + "{" + first + strings.Join(values, ", ") + "}" }
}

func (c cppLanguage) call(f *function, args []string) string {
	moved := make([]string, len(args))
	for i, arg := range args {
		moved[i] = "std::move(" + arg + ")"
	}
	return c.cLanguage.call(f, moved)
}
