package values_test

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestMessages(t *testing.T) {
	resolver := resolve.New(open(t, newDir(t, "shapes.c").Build("prog", "gcc -g -O2 shapes.c")))
	for probe, want := range map[string]string{
		"handle(r->pth)":                 `has no member "pth"; did you mean "path"?`,
		"handle(countr)":                 `has no variable "countr"; did you mean "counter"?`,
		"handle(*r->id)":                 "int is not a pointer",
		"handle(r->tag[4])":              "has 4 elements",
		"handle(len(r->path))":           "does not record a length",
		"handle(r->weight:string)":       "double is not a pointer",
		"handle((struct rq *)r)":         `defines no type "struct rq"; did you mean "req"?`,
		"handle%return(r:x@exit) if r.x": `has no member "x"`,
		"numbers%return(i@exit)":         "a parameter is gone at the exit",
		"bytes(*data)":                   "cast it",
		"locals(i)":                      `"i" is not in scope here`,
		"enums if m == POTS":             `has no value "POTS"; did you mean "POST"?`,
		`handle if r->id == "one"`:       "int cannot be compared with a string",
		"handle if r->id > 10m":          "this is a duration, and int is not",
		"text%return($retval)":           "text returns nothing",
		"reals(inRegister)":              "in a vector register",
		"handle(r->weight % 2)":          "% takes integers, and this is double",
		"handle(*r + 1)":                 "+ takes numbers",
		"handle(r + r)":                  "a pointer takes + or - an integer",
		"handle(r->path[1:])":            "give the count, as in p[:n]",
		"handle(r->path[:r->weight])":    "a count is an integer",
		"handle(r->id:hex)":              "for a number, write :x",
		"handle(r.(int))":                "is not an interface",
		"handle($line)":                  "add %return",
		"handle%return($line)":           "the optimizer may have merged the returns",
		`handle if $caller == "mian"`:    `has no function "mian"`,
		"locals(squares)":                "not set yet; it can be read at lines 70-74",
	} {
		if got := say(t, resolver, probe); !strings.Contains(got, want) {
			t.Errorf("%s: want %q in\n%s", probe, want, got)
		}
	}
}

func TestMessagesInGo(t *testing.T) {
	resolver := resolve.New(open(t, newDir(t, "everyday.go").Build("prog", "go build everyday.go")))
	for probe, want := range map[string]string{
		"main.lookup if len(m) & 2 == 2":      "== binds more tightly than & here, which it does not in Go",
		"main.lookup(len(m) << 8 + 1)":        "add parentheses",
		"main.lookup(len(m) | 8 + 1)":         "add parentheses",
		`main.addresses if ip ~ "10.*"`:       `"10.0.0.0/8"`,
		`main.addresses if ip == "localhost"`: "an address compares",
		`main.addresses if ip == ":80"`:       "an address compares",
	} {
		testprog.Contains(t, say(t, resolver, probe), want)
	}
}

func TestMessagesWithoutDebugInformation(t *testing.T) {
	resolver := resolve.New(open(t, newDir(t, "shapes.c").Build("prog", "gcc -O2 shapes.c")))
	testprog.Contains(t, say(t, resolver, "handle(r)"), `prog has no debug information`, `try 'handle($arg1:string)'`)
	testprog.Contains(t, say(t, resolver, "handle((struct req *)$arg1)"), "only types such as int and char are known")
	testprog.Contains(t, say(t, resolver, "handle%return"), "write $retval:s32")
}

// say returns the error or the notes that planning a probe gives.
func say(t *testing.T, resolver *resolve.Resolver, text string) string {
	t.Helper()
	probe, err := spec.Parse(text)
	testprog.Check(t, err)
	planned, err := resolver.Plan(probe, resolve.Options{Target: plantarget.Uprobe{}})
	if err != nil {
		return err.Error()
	}
	return strings.Join(planned.Notes, "\n")
}

func TestConditionsThatCannotBeReadAreCounted(t *testing.T) {
	testprog.NeedRoot(t)
	dir := newDir(t, "shapes.c")
	dir.Build("prog", "gcc -g shapes.c")
	r := dir.Run(testprog.Sonde(t), "trace", `text() if s != "edge"`, "--", "./prog")
	if !strings.Contains(r.Stderr, "2 events, 0 lost, 2 left out because their condition could not be read") {
		t.Errorf("the null string and the wild one are not counted:\n%s", r.Stderr)
	}
}

// clang does not describe a variable that another file defines.
func TestVariableOfUnknownSizeIsMissing(t *testing.T) {
	testprog.NeedRoot(t)
	dir := newDir(t, "threads.c", "linked.c", "loaded.c")
	dir.Build("liblinked.so", "clang-19 -shared -fPIC linked.c")
	dir.Build("libloaded.so", "clang-19 -shared -fPIC loaded.c")
	dir.Build("prog", "clang-19 -g -pthread threads.c -L. -llinked -Wl,-rpath,$ORIGIN")
	r := dir.Run(testprog.Sonde(t), "trace", "work(setting, theirs)", "--", "./prog")
	if want := "work(setting=<type not described>, theirs=<type not described>)"; !strings.Contains(r.Stdout, want) || !strings.Contains(r.Stderr, "such as :s32") {
		t.Errorf("want %s, and a note, in\n%s%s", want, r.Stdout, r.Stderr)
	}
}

func TestGlobalsWithoutDebugInformation(t *testing.T) {
	testprog.NeedRoot(t)
	dir := testprog.NewDir(t, testprog.Files{"prog.c": `char *pointer = "one", word[8] = "two", longer[] = "three more"; short n = -4; int main(void) {}`})
	dir.Build("prog", "gcc prog.c")
	sonde := testprog.Sonde(t)
	got := dir.Must(sonde, "trace", "main(a=(char *)pointer, b=(char *)&word, longer:string, n)", "--", "./prog")
	if want := `main(a="one", b="two", longer="three more", n=-4)`; !strings.Contains(got, want) {
		t.Errorf("want %s in\n%s", want, got)
	}
	if r := dir.Run(sonde, "trace", "main(pointer:string)", "--", "./prog"); !strings.Contains(r.Stderr, "may be a pointer or an array") {
		t.Errorf("a pointer's own bytes are taken for text:\n%s%s", r.Stdout, r.Stderr)
	}
}

func TestLeadingZeroIsDecimalInRust(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"prog.rs": `#[inline(never)] fn make(mode: u32) -> u32 { mode } fn main() { make(0644); }`})
	dir.Build("prog", "rustc -g prog.rs")
	plan := func(mode string) string {
		return dir.Must(testprog.Sonde(t), "trace", "--dry-run", "p=prog::make() if mode == "+mode, "--", "./prog")
	}
	if got, want := strings.ReplaceAll(plan("0644"), "== 0644", "== 644"), plan("644"); got != want {
		t.Errorf("0644 is planned as\n%s\nand 644 as\n%s", got, want)
	}
}
