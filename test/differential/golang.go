package differential

import (
	"fmt"
	"strings"
)

type goLanguage struct{ *Program }

func (goLanguage) prelude() string {
	return `package main
import ("bufio"; "errors"; "fmt"; "os"; "strconv")
var out = bufio.NewWriter(os.Stdout)
var kept any
//go:noinline
func put(text string) { out.WriteString(text) }
//go:noinline
func putValue[T any](v T) { fmt.Fprint(out, v) }
//go:noinline
func putText(text string) { put(strconv.Quote(text)) }
//go:noinline
func keep(p any) { kept = p }
//go:noinline
func hide[T any](v T) T { return v }
//go:noinline
func putDynamic(v any) {
	if v == nil { put("\"nil\""); return }
	fmt.Fprintf(out, "{\"type\":\"%T\",\"value\":", v)
	switch v.(type) {
	case error, string: fmt.Fprintf(out, "%q}", v)
	default: fmt.Fprintf(out, "%v}", v)
	}
}
func fail(text string) error { return errors.New(text) }
` + unusualInGo
}

func (g goLanguage) simple(name, helper string, constant func() string) *typ {
	return &typ{name: name, print: printWith(helper), literal: func() string {
		if g.opaque {
			return fmt.Sprintf("hide[%s](%s)", name, constant())
		}
		return fmt.Sprintf("(%s)(%s)", name, constant())
	}}
}

func (g goLanguage) leaf() *typ {
	quoted := func() string { return fmt.Sprintf("%q", g.word()) }
	oneOf := func(all ...string) string { return oneOf(g.Program, all...) }
	switch g.IntN(16) {
	case 0, 1:
		t := g.simple(oneOf("float32", "float64"), "putValue", g.fraction)
		t.float = true
		return t
	case 2:
		return g.simple("bool", "putValue", func() string { return oneOf("true", "false") })
	case 3, 4:
		return g.simple("string", "putText", quoted)
	case 5:
		t := g.simple("error", "putDynamic", func() string {
			return oneOf("nil", "fail("+quoted()+")", `fmt.Errorf("in: %w", fail(`+quoted()+"))")
		})
		t.leaves = maxLeaves
		return t
	case 6:
		t := g.simple("any", "putDynamic", func() string { return oneOf("nil", quoted(), g.number(32, true), "uint8(7)", "2.5", "true") })
		t.leaves = maxLeaves
		return t
	case 7:
		t := g.simple("map[int]int", "", func() string { return oneOf("map[int]int{}", "map[int]int{1: 2, 3: 4}") })
		t.print = func(expr string) string { return put(`{"len":`) + "putValue(len(" + expr + ")); " + put("}") }
		return t
	}
	bits, signed := 8<<g.IntN(4), g.chance(50)
	t := g.simple(fmt.Sprint(map[bool]string{true: "int", false: "uint"}[signed], bits), "putValue", func() string { return g.number(bits, signed) })
	t.integer = true
	return t
}

func (g goLanguage) around(t *typ) *typ {
	if isStructure(t) && !t.pointer && g.chance(60) {
		p := pointerTo("*"+t.name, t, "&")
		p.borrowed = false
		return p
	}
	length := g.IntN(3)
	s := derived(fmt.Sprintf("[%d]%s", length, t.name), t, length)
	s.literal = func() string { return s.name + "{" + each(length, ", ", func(int) string { return t.literal() }) + "}" }
	if g.chance(60) {
		s = derived("[]"+t.name, t, 4)
		s.literal = func() string { return s.name + "{" + g.several(t) + "}" }
	}
	s.print = func(expr string) string {
		v := g.newName("v")
		return put("[") + fmt.Sprintf(`for i, %s := range %s { if i > 0 { put(",") }; %s}; `, v, expr, t.print(v)) + put("]")
	}
	return s
}

func (g goLanguage) structure(name string, members []*typ) (string, func([]string) string) {
	g.write("type %s struct { %s }", name, each(len(members), "; ", func(i int) string { return fmt.Sprintf("m%d %s", i, members[i].name) }))
	return name, func(values []string) string { return name + "{" + strings.Join(values, ", ") + "}" }
}

// header makes the private functions generic, so that they take a dictionary.
func (goLanguage) header(f *function) string {
	return fmt.Sprintf([...]string{exported: "//go:noinline\nfunc %s", private: "//go:noinline\nfunc %s[T any]", inlined: "func %s"}[f.linkage]+"(%s) (%s)", f.name,
		each(len(f.params), ", ", func(i int) string { return fmt.Sprintf("p%d %s", i, f.params[i].name) }),
		each(len(f.results), ", ", func(i int) string { return f.results[i].name }))
}

func (goLanguage) declare(name string, t *typ, value string) string {
	return fmt.Sprintf("var %s %s = %s;", name, t.name, value)
}

func (goLanguage) call(f *function, args []string) string {
	if f.linkage == private {
		return f.name + "[int](" + strings.Join(args, ", ") + ")"
	}
	return f.name + "(" + strings.Join(args, ", ") + ")"
}

func (goLanguage) maxResults() int { return 3 }

func (goLanguage) caller(name string) string { return "//go:noinline\nfunc " + name + "()" }

func (goLanguage) main(calls []string) string {
	return "func main() { " + strings.Join(calls, "; ") + "; out.Flush() }"
}
