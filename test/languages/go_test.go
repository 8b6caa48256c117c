package languages

import (
	"flag"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestGoNames(t *testing.T) {
	testprog.EachBuild(t, []string{"go build", "go build -ldflags=-s"}, func(t *testing.T, compiler string) {
		b := newBench(t, "shop/main.go", "shop/store.v2/store.go")
		b.Write("go.mod", "module example.com\ngo 1.21\n")
		b.Must("go", append(strings.Fields(compiler)[1:], "-o", "prog", "./shop")...)
		program := b.Join("prog")
		want := map[string]string{
			"main.(*Server).Handle": "1 2 3", "main.Server.Handle": "1 2 3", "(*Server).Handle": "1 2 3", "main.*.Handle": "1 2 3",
			"main.Point.Scale": "4 5", "main.(Point).Scale": "4 5", "main.größe": "13", "main.work": "14",
			"main.(*Stack).Push": "6 7", "main.(*Stack[T]).Push": "6 7", "main.(*Stack[float64]).Push": "7",
			"main.First": "8 9", "main.First[...]": "8 9", "main.First[int]": "8", "main.First[string]": "9", "main.counter.func1": "10",
			"example.com/shop/store.v2.Open": "11", "store.Open": "11", "store.(*DB).Put": "12", "main.go:34": "13",
			"store.O*": "11", "store.(*DB).*": "12",
		}
		if strings.HasSuffix(compiler, "-s") {
			counts := map[string]string{}
			for probe, numbers := range want {
				counts[probe+" ()"] = strings.Repeat(" -", len(strings.Fields(numbers)))[1:]
			}
			want = counts
		}
		b.expectNumbers(program, want)
		b.fails(125, []string{"trace", "Handle", "--", program}, "did you mean: main.(*Server).Handle")
		_, notes := b.trace(program, "main.(*Point).Scale()")
		b.contains(notes, "direct calls do not pass it")
	})
}

// In C, these would be the symbols of main's parts and clones.
func TestGoNamesThatLookLikeClones(t *testing.T) {
	const source = `package main

var isra [2]int

//go:noinline
func part(n int) int { isra[n%2]++; return n + 1 }

//go:noinline
func cold(n int) int { return part(n+1) + 1 }

func main() { cold(1) }
`
	b := newBench(t)
	b.Write("main.go", source)
	b.Must("go", "build", "-o", "prog", "main.go")
	program := b.Join("prog")
	b.contains(b.Must(b.sonde, "list", program, "main.*"), "main.cold ", "main.part ")
	b.contains(b.Must(b.sonde, "lines", program, "main.cold"), "func cold")
	b.contains(b.Must(b.sonde, "probe", "-x", program, "-F"), "\nmain.cold\n", "\nmain.part\n")
	address := b.Must("sh", "-c", `nm prog | awk '$3 == "main.isra" { printf "0x%s", $1 }'`)
	b.contains(b.Must(b.sonde, "symbolize", program, address), " main.isra")
	ends, _ := b.ends(program, "main.cold(n)", "main.part(n)")
	b.equal("the calls", ends, "main.part(2)=3, main.cold(1)=4")
}

// Go's debug information gives no file for a function that is inlined anywhere.
func TestLinesOfInlinedGoFunctions(t *testing.T) {
	b := newBench(t)
	b.Write("other.go", "package main\n\nfunc peek() int { return sink }\n")
	b.Write("main.go", `package main

var sink int

func add(n int) {
	old := peek()
	sink = old*7 + n
}

var indirect = add

func main() { add(sink + 1); indirect(2) }
`)
	b.Must("go", "build", "-o", "prog", "main.go", "other.go")
	b.expectNumbers(b.Join("prog"), map[string]string{"main.add:2 ()": "- -", "main.add@main.go ()": "- -"})
	b.contains(b.Must(b.sonde, "lines", "prog", "main.add"), "/main.go\n", "7      sink = old*7 + n")
}

var toolchains = flag.String("toolchains", "", "more releases of Go to download and test, such as go1.21.13,go1.23.12")

func TestGoControlFlow(t *testing.T) {
	releases := strings.FieldsFunc("go,"+testprog.NewestGo+","+*toolchains, func(r rune) bool { return r == ',' })
	testprog.EachBuild(t, releases, func(t *testing.T, release string) {
		b := newBench(t, "flow.go")
		program, stripped := b.Build("prog", release+" build flow.go"), b.Build("stripped", release+" build -ldflags=-s flow.go")
		for _, program := range []string{program, stripped} {
			events, _ := b.trace(program, "main.deep()", "main.wander%return($arg1, $retval)", "line=flow.go:17()")
			counts, goroutines := map[string]int{}, map[int]bool{}
			for _, e := range events {
				if counts[e.Name]++; e.Kind == "return" {
					n, _ := strconv.Atoi(string(e.Values["$arg1"]))
					b.equal("wander's result", string(e.Values["$retval"]), strconv.Itoa(2*n))
					goroutines[e.Goroutine] = true
				}
			}
			b.equal("the events", counts, map[string]int{"main.deep": 200, "line": 150, "main.wander": 50})
			b.equal("the goroutines", len(goroutines), 50)
		}
		ends, _ := b.ends(program, "main.fail")
		b.equal("the calls", ends, "main.fail(0)=0, main.fail(1) unwound, main.fail(2)=2, main.fail(3) unwound")
		ends, _ = b.ends(stripped, "main.fail(n=$arg1, $retval)", "main.rescue(n=$arg1) if $arg1 > 1")
		b.equal("the stripped program's calls", ends,
			"main.fail(0)=0, main.fail(1) unwound, main.fail(2)=2, main.rescue(2)=, main.fail(3) unwound, main.rescue(3)=")
	})
}

// The dictionary follows the receiver, whether or not the debug information lists it.
func TestGenericMethods(t *testing.T) {
	b := newBench(t)
	b.Write("go.mod", "module example.com\ngo 1.27\n")
	b.Write("main.go", `package main

type Pair struct{ a, b int }

type Box[T any] struct{ v T }

var sink any
var count int

//go:noinline
func (p Pair) Keep[T any](x T, n int) { count += n }

//go:noinline
func (b *Box[T]) Keep[U any](x U, n int) { count += n }

//go:noinline
func (p *Pair) Hold[T any](x T, n int) { sink = x }

func main() {
	Pair{1, 2}.Keep("a", 3)
	(&Box[int]{4}).Keep("b", 5)
	(&Pair{6, 7}).Hold(8, 9)
}
`)
	for _, flags := range []string{"", "-gcflags=-N"} {
		b.expect(b.Build("prog", testprog.NewestGo+" build "+flags+" ."), map[string]string{
			"main.Pair.Keep": `main.Pair.Keep[go.shape.string] n=3 p={"a":1,"b":2} x="a"`,
			"main.Box.Keep":  `main.(*Box[go.shape.int]).Keep[go.shape.string] b={"v":4} n=5 x="b"`,
			"main.Pair.Hold": `main.(*Pair).Hold[go.shape.int] n=9 p={"a":6,"b":7} x=8`,
		})
	}
}

// Before Go 1.26, an interface holds the address of a pointer that has an empty field beside it.
func TestWrappedPointersInInterfaces(t *testing.T) {
	testprog.EachBuild(t, []string{"go", testprog.NewestGo, "/usr/lib/go-1.19/bin/go"}, func(t *testing.T, compiler string) {
		b := newBench(t)
		b.Write("main.go", `package main

type Padded struct {
	_ [0]func()
	P *int
}

type Bare struct{ P *int }

var sink interface{}
var bare Bare

//go:noinline
func show(v interface{}) { sink = v }

func main() {
	n := 7
	show(Padded{P: &n})
	bare.P = &n
	show(bare)
}
`)
		if strings.Contains(compiler, "/") {
			testprog.NeedFile(t, compiler, "golang-1.19-go")
		}
		b.Must(compiler, "build", "-o", "prog", "main.go")
		b.expect(b.Join("prog"), map[string]string{"main.show(n=*v.P)": "main.show n=7; main.show n=7"})
	})
}

// A release of Go that sonde cannot read is not to be taken for C.
func TestUnknownGoRefusesReturns(t *testing.T) {
	b := newBench(t, "flow.go")
	b.Build("prog", "go build -ldflags=-compressdwarf=false flow.go")
	for name, changes := range map[string][]string{
		"table":     {"\xf1\xff\xff\xff\x00\x00", "\xf9\xff\xff\xff\x00\x00"},
		"goroutine": {"\x00\x04goid", "\x00\x04gone", "goid\x00", "gone\x00"}, // in the runtime's types, and in DWARF
	} {
		b.Write(name, strings.NewReplacer(changes...).Replace(b.read("prog")))
		b.Must("chmod", "+x", name)
		b.fails(125, []string{"trace", "--dry-run", "main.wander%return", "--", "./" + name}, "cannot tell this Go program's goroutines apart")
		b.fails(125, []string{"trace", "--dry-run", "--fast-returns", "main.wander%return", "--", "./" + name}, "Go program")
		b.fails(1, []string{"probe", "-x", name, "-D", "main.wander%return"}, "goroutines apart")
		b.contains(b.Must(b.sonde, "trace", "--dry-run", "main.wander", "--", "./"+name), "main.wander")
	}
}
