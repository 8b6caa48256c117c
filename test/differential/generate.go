package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// typ is a type of the program that is being written.
type typ struct {
	name string
	// literal writes an expression for a random value.
	literal func() string
	// print writes statements that print an expression as sonde's JSON has it.
	print func(expr string) string
	// member writes the declaration of a member, if that is not the usual one.
	member func(name string) string

	float    bool // has a floating-point part
	pointer  bool // has a pointer to a structure, which is followed only once
	borrowed bool // cannot be a result
	integer  bool
	leaves   int
}

// use is what a function does with a parameter.
type use int

const (
	printed use = iota
	escaped     // printed, and its address is taken
	ignored     // the caller prints it
	changed     // the caller prints it, and the first statement adds to it
)

type param struct {
	*typ
	use use
	// fixed says that every call passes the same constant.
	fixed bool
}

// linkage is what the optimizer is allowed to do with a function.
type linkage int

const (
	exported linkage = iota // never inlined
	private                 // never inlined, but may be cloned or rewritten
	inlined
)

type function struct {
	name    string
	linkage linkage
	params  []param
	results []*typ
	// discarded says that no caller uses the result.
	discarded bool
	// rare says that it has an unusual type, for which parameters may be missing.
	rare bool
	// line is where all the parameters have been printed.
	line int
}

// language writes the parts of a program that differ.
type language interface {
	prelude() string
	// leaf returns a random type that is not one of the program's structures.
	leaf() *typ
	unusual() *typ
	// around returns a type that holds or points to another, or nil.
	around(t *typ) *typ
	// structure declares a structure, and returns its name and how to write a value.
	structure(name string, members []*typ) (string, func(values []string) string)
	header(f *function) string
	declare(name string, t *typ, value string) string
	call(f *function, args []string) string
	maxResults() int
	main(calls []string) string
	caller(name string) string
}

// Program is a random program whose functions each print a line of JSON with
// their arguments and results.
type Program struct {
	// File is the name that the source must have.
	File string
	Mix

	*rand.Rand
	language
	seed      uint64
	prefix    string // of the functions' names
	text      strings.Builder
	functions []*function
	flows     []*flow
	types     int
	// opaque says that numbers are hidden from the optimizer.
	opaque bool
	// rare says that the latest function has an unusual type.
	rare bool
}

func (p *Program) write(format string, args ...any) { fmt.Fprintf(&p.text, format+"\n", args...) }

func (p *Program) nextLine() int { return strings.Count(p.text.String(), "\n") + 1 }

func (p *Program) chance(percent int) bool { return p.IntN(100) < percent }

func (p *Program) newName(prefix string) string {
	p.types++
	return fmt.Sprint(prefix, p.types)
}

func put(text string) string { return fmt.Sprintf("put(%q); ", text) }

// number returns a random integer that fits, often at the edge of its range.
func (p *Program) number(bits int, signed bool) string {
	n := p.Uint64()
	if p.chance(20) {
		n = []uint64{0, ^uint64(0), 1 << 63, 1<<63 - 1}[p.IntN(4)]
	}
	if signed {
		return fmt.Sprint(max(int64(n)>>(64-bits), -1<<63+1))
	}
	return fmt.Sprint(n >> (64 - bits))
}

func (p *Program) fraction() string { return fmt.Sprintf("%.2f", float64(p.IntN(8000)-4000)/4) }

// word returns a text, which may be too long to be held in a string itself.
func (p *Program) word() string {
	return strings.Repeat(fmt.Sprint("w", p.IntN(1000)), []int{0, 1, 1, 2, 9}[p.IntN(5)])
}

// several returns up to three values.
func (p *Program) several(t *typ) string {
	values := make([]string, p.IntN(4))
	for i := range values {
		values[i] = t.literal()
	}
	return strings.Join(values, ", ")
}

// maxLeaves keeps a value within what sonde shows of it under a glob.
const maxLeaves = 8

func (p *Program) randomType(depth int) *typ {
	for {
		t := p.leaf()
		if p.Unusual && p.chance(20) {
			t, p.rare = p.unusual(), true
		}
		t.leaves = max(1, t.leaves)
		if depth < 2 && p.chance(30) {
			t = p.randomStructure(depth)
		}
		if p.chance(25) {
			t = p.around(t)
		}
		if t != nil && t.leaves <= maxLeaves && (t.member == nil || depth > 0) {
			return t
		}
	}
}

func (p *Program) randomStructure(depth int) *typ {
	members := make([]*typ, 1+p.IntN(4))
	t := &typ{}
	for i := range members {
		m := p.randomType(depth + 1)
		members[i], t.leaves = m, t.leaves+m.leaves
		t.float, t.pointer, t.borrowed = t.float || m.float, t.pointer || m.pointer, t.borrowed || m.borrowed
	}
	name, compose := p.structure(p.newName("S"), members)
	t.name = name
	t.literal = func() string {
		values := make([]string, len(members))
		for i, m := range members {
			values[i] = m.literal()
		}
		return compose(values)
	}
	t.print = func(expr string) string {
		text, separator := "", "{"
		for i, m := range members {
			text += put(fmt.Sprintf(`%s"m%d":`, separator, i)) + m.print(fmt.Sprintf("(%s).m%d", expr, i))
			separator = ","
		}
		return text + put("}")
	}
	return t
}

// derived starts a type that holds count values of another.
func derived(name string, of *typ, count int) *typ {
	return &typ{name: name, float: of.float, pointer: of.pointer, borrowed: of.borrowed, leaves: count * of.leaves}
}

func (p *Program) randomFunction() *function {
	f := &function{name: fmt.Sprintf("fn_%03d", len(p.functions)), linkage: linkage(p.IntN(5) % 3), discarded: p.chance(20)}
	for range p.IntN(10) {
		next := param{typ: p.randomType(0), use: []use{escaped, ignored, changed, printed}[min(3, p.IntN(12))]}
		if p.Unusual && next.integer && p.chance(20) {
			next.use = changed
		}
		if next.use == changed && (!next.integer || f.linkage == inlined && !p.Unusual) {
			next.use = printed
		}
		f.params = append(f.params, next)
	}
	for count := min(p.IntN(4), p.maxResults()); len(f.results) < count; {
		if t := p.randomType(0); !t.borrowed {
			f.results = append(f.results, t)
		}
	}
	return f
}

func (p *Program) writeFunction(f *function) {
	p.write("%s {", p.header(f))
	for i, param := range f.params {
		if param.use == changed {
			p.write("p%d ^= 5; %s", i, p.declare(fmt.Sprint("c", i), param.typ, fmt.Sprint("p", i)))
		}
	}
	p.write("%s", put(""))
	for i, param := range f.params {
		switch param.use {
		case changed:
			p.write("keep(&c%d);", i)
		case escaped:
			p.write("keep(&p%d);", i)
			fallthrough
		case printed:
			p.write("%s", put(fmt.Sprintf(`,"p%d":`, i))+param.print(fmt.Sprint("p", i)))
		}
	}
	f.line = p.nextLine()
	p.write("%s", put(`,"in":"`+f.name+`"`))
	p.opaque = p.chance(85)
	var names []string
	separator := `,"$retval":[`
	for i, t := range f.results {
		names = append(names, fmt.Sprint("r", i))
		p.write("%s %s", p.declare(names[i], t, t.literal()), put(separator)+t.print(names[i]))
		separator = ","
	}
	if len(names) > 0 {
		p.write("%s", put("]"))
	}
	p.write("%s\n%s\n}", put("}\n"), p.unusualReturn("return "+strings.Join(names, ", ")+";"))
}

// writeCaller calls a function twice. Some arguments are the same constant both times.
func (p *Program) writeCaller(f *function) string {
	name := "call_" + f.name
	p.write("%s {", p.caller(name))
	fixed := make([]string, len(f.params))
	for i, param := range f.params {
		if p.opaque = false; p.chance(10) || p.Unusual && param.use == changed && p.chance(50) {
			fixed[i], f.params[i].fixed = param.literal(), true
		}
	}
	for range 2 {
		p.write("{ %s", put(`{"function":"`+f.name+`"`))
		var args []string
		for i, param := range f.params {
			value := fixed[i]
			if p.opaque = p.chance(80); value == "" {
				value = param.literal()
			}
			args = append(args, fmt.Sprint("a", i))
			p.write("%s", p.declare(args[i], param.typ, value))
			if param.use >= ignored {
				p.write("%s", put(fmt.Sprintf(`,"p%d":`, i))+param.print(args[i]))
			}
			if param.use == ignored && param.pointer && !p.Unusual { // Or what it points to need not be written.
				p.write("keep(&%s);", args[i])
			}
		}
		p.write("%s }", p.call(f, args))
	}
	p.write("}")
	return name
}

// Mix says what a program is made of.
type Mix struct {
	Functions, Flows int
	// Unusual adds rare types, conventions and ways to return, and lets the optimizer
	// see that an argument is ignored or assigned to.
	Unusual bool
}

// Generate writes a program in the language whose files
// have the extension given: .cc, .go, .rs or else C.
func Generate(extension string, seed uint64, mix Mix) *Program {
	syntax := flowsInC
	p := &Program{File: "prog" + extension, Mix: mix, Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed}
	switch extension {
	case ".cc":
		p.language = cppLanguage{cLanguage{p}}
	case ".go":
		p.language, p.prefix, syntax = goLanguage{p}, "main.", flowsInGo
	case ".rs":
		p.language, p.prefix, syntax = rustLanguage{p}, "prog::", flowsInRust
	default:
		p.language = cLanguage{p}
	}
	p.write("%s", p.prelude())
	var callers []string
	for range mix.Functions {
		p.rare = false
		f := p.randomFunction()
		f.rare = p.rare
		p.functions = append(p.functions, f)
		p.writeFunction(f)
		callers = append(callers, p.writeCaller(f)+"()")
	}
	p.write("%s", syntax.prelude)
	for range mix.Flows {
		callers = append(callers, p.writeFlow(syntax))
	}
	p.write("%s", p.main(callers))
	return p
}

// Text returns the source.
func (p *Program) Text() string { return p.text.String() }

// each joins what a function gives for each of n positions.
func each(n int, separator string, text func(i int) string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = text(i)
	}
	return strings.Join(parts, separator)
}

// printPair prints a list of two.
func printPair(first, second string) string { return put("[") + first + put(",") + second + put("]") }
