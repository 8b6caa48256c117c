// Package values_test reads every kind of value from programs that each compiler
// builds. The expected values are those in the programs' sources.
//
// A script in testdata has a probe on each line that starts with "> ", and
// under it the events that it gives, less their time, name and duration. A line
// that starts with "flags" gives the flags of the probes after it. "FILE:@text"
// stands for the line of FILE that has that comment.
package values_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/debugger"
)

// check is a probe and the events that it must give.
type check struct {
	probe string
	want  []string
}

// run is the checks that share their flags.
type run struct {
	flags  []string
	checks []check
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	testprog.Check(t, err)
	return string(text)
}

func newDir(t *testing.T, names ...string) *testprog.Dir {
	t.Helper()
	files := testprog.Files{}
	for _, name := range names {
		files[name] = fixture(t, name)
	}
	return testprog.NewDir(t, files)
}

var markedLine = regexp.MustCompile(`([\w.]+):@(\w+)`)

func parseScript(t *testing.T, name string) []*run {
	t.Helper()
	runs := []*run{{}}
	for line := range strings.Lines(fixture(t, name)) {
		line, last := strings.TrimSpace(line), runs[len(runs)-1]
		switch probe, isProbe := strings.CutPrefix(line, "> "); {
		case line == "" || line[0] == '#':
		case strings.HasPrefix(line, "flags "):
			runs = append(runs, &run{flags: strings.Fields(line)[1:]})
		case isProbe:
			if m := markedLine.FindStringSubmatch(probe); m != nil {
				before, _, _ := strings.Cut(fixture(t, m[1]), "// "+m[2])
				probe = strings.Replace(probe, m[0], fmt.Sprint(m[1], ":", strings.Count(before, "\n")+1), 1)
			}
			last.checks = append(last.checks, check{probe: probe})
		default:
			c := &last.checks[len(last.checks)-1]
			c.want = append(c.want, line)
		}
	}
	return runs
}

var (
	textEvent = regexp.MustCompile(`^\S+ \S+ (?:g\d+ )?check(\d+)(.*?)(?:  [\d.]+[num]?s)?(?:  (?:in|at) .*|  <unverified.*)?\n$`)
	jsonEvent = regexp.MustCompile(`"name":"check(\d+)".*?,("values".*)}\n$`)
	address   = regexp.MustCompile(`0x[1-9a-e][0-9a-f]{9,11}\b`)
)

// tracer runs ./prog with some flags and probes, and returns a line for each event.
type tracer func(t *testing.T, dir *testprog.Dir, flags, probes []string) string

func byEngine(engine string) tracer {
	return func(t *testing.T, dir *testprog.Dir, flags, probes []string) string {
		return dir.Must(testprog.Sonde(t), slices.Concat([]string{"trace", "--engine", engine}, flags, probes, []string{"--", "./prog"})...)
	}
}

func byInterpreter(target plan.Target) tracer {
	return func(t *testing.T, dir *testprog.Dir, flags, probes []string) string {
		return interpret(t, target, dir, flags, probes)
	}
}

func interpret(t *testing.T, target plan.Target, dir *testprog.Dir, flags, probes []string) string {
	limits, set := eval.DefaultLimits, flag.NewFlagSet("script", flag.PanicOnError)
	set.IntVar(&limits.Str, "str", limits.Str, "")
	set.IntVar(&limits.Elems, "elems", limits.Elems, "")
	set.IntVar(&limits.Depth, "depth", limits.Depth, "")
	asJSON := set.Bool("json", false, "")
	testprog.Check(t, set.Parse(flags))
	render := new(line.Text).Append
	if *asJSON {
		render = new(line.JSON).Append
	}
	var lines []byte
	events, _ := debugger.Trace(t, dir, resolve.Options{Target: target, Limits: limits}, probes...)
	for i := range events {
		lines = render(lines, &events[i])
	}
	return string(lines)
}

// runScript checks the plans in the reference interpreter and then, unless the
// tests are to be short, both engines.
func runScript(t *testing.T, dir *testprog.Dir, name string) {
	t.Helper()
	t.Run("interpreter", func(t *testing.T) { runScriptWith(t, byInterpreter(plantarget.Uprobe{}), dir, name) })
	if !testing.Short() {
		t.Run("process", func(t *testing.T) { runScriptWith(t, byEngine("process"), dir, name) })
		t.Run("kernel", func(t *testing.T) {
			testprog.NeedRoot(t)
			runScriptWith(t, byEngine("kernel"), dir, name)
		})
	}
}

// runScriptWith traces ./prog once for each set of flags.
func runScriptWith(t *testing.T, trace tracer, dir *testprog.Dir, name string) {
	t.Helper()
	for _, r := range parseScript(t, name) {
		event := textEvent
		if slices.Contains(r.flags, "--json") {
			event = jsonEvent
		}
		var probes []string
		for i, c := range r.checks {
			probes = append(probes, fmt.Sprint("check", i, "=", c.probe))
		}
		got := make([][]string, len(r.checks))
		for line := range strings.Lines(trace(t, dir, r.flags, probes)) {
			m := event.FindStringSubmatch(line)
			if m == nil {
				t.Fatalf("not an event: %q", line)
			}
			i, _ := strconv.Atoi(m[1])
			got[i] = append(got[i], address.ReplaceAllString(m[2], "ADDRESS"))
		}
		for i, c := range r.checks {
			if !cmp.Equal(c.want, got[i]) {
				t.Errorf("%s\n> %s\ngot:\n%s\nwant:\n%s", r.flags, c.probe, strings.Join(got[i], "\n"), strings.Join(c.want, "\n"))
			}
		}
	}
}

var oldRust = regexp.MustCompile(`rustc 1\.(5\d|6[0-4])\.`)

func TestShapes(t *testing.T) {
	commands := []string{
		"gcc -g -O0 shapes.c", "gcc -g -O2 shapes.c", "gcc -gdwarf-2 -O1 -falign-functions -no-pie shapes.c", "clang-19 -g -O0 shapes.c", "clang-19 -g -O2 shapes.c",
		"g++ -std=c++20 -g -O2 shapes.cc", "clang++-19 -std=c++20 -stdlib=libc++ -g -O2 shapes.cc",
		"go build shapes.go", "rustc --edition=2021 -g shapes.rs", "rustc --edition=2021 -g -O shapes.rs",
	}
	if !testing.Short() {
		commands = append(commands, "clang++-19 -std=c++20 -g -O0 shapes.cc", "go build -gcflags=-N -buildmode=pie shapes.go", testprog.NewestGo+" build shapes.go")
	}
	for _, command := range commands {
		t.Run(command, func(t *testing.T) {
			source := command[strings.LastIndex(command, " ")+1:]
			dir := newDir(t, source)
			dir.Build("prog", command)
			runScript(t, dir, source+".txt")
			if source == "shapes.rs" && (!strings.Contains(command, " -O ") || !oldRust.MatchString(dir.Must("rustc", "--version"))) {
				runScript(t, dir, "results.rs.txt")
			}
		})
	}
}

func TestExpressions(t *testing.T) {
	for _, command := range []string{"gcc -g -O2 counted.c", "g++ -std=c++17 -g everyday.cc", "clang++-19 -std=c++17 -stdlib=libc++ -g everyday.cc", "go build everyday.go", "rustc -g everyday.rs"} {
		t.Run(command, func(t *testing.T) {
			source := command[strings.LastIndex(command, " ")+1:]
			dir := newDir(t, source)
			dir.Build("prog", command)
			runScript(t, dir, source+".txt")
		})
	}
}

func TestThreadLocals(t *testing.T) {
	for _, compiler := range []string{"gcc -O2", "gcc -O2 -ftls-model=initial-exec", "clang-19 -O0", "musl-gcc -O2"} {
		t.Run(compiler, func(t *testing.T) {
			dir := newDir(t, "threads.c", "linked.c", "loaded.c")
			dir.Build("liblinked.so", compiler+" -g -shared -fPIC linked.c")
			dir.Build("libloaded.so", strings.Fields(compiler)[0]+" -g -shared -fPIC loaded.c")
			dir.Build("prog", compiler+" -g -pthread threads.c -L. -llinked -Wl,-rpath,$ORIGIN")
			runScript(t, dir, "threads.c.txt")
		})
	}
}

func TestVectorRegisters(t *testing.T) {
	for _, command := range []string{"gcc -g -O0 floats.c", "gcc -g -O2 floats.c", "clang-19 -g -O0 floats.c", "clang-19 -g -O2 floats.c"} {
		t.Run(command, func(t *testing.T) {
			dir := newDir(t, "floats.c")
			dir.Build("prog", command+" -w")
			runScriptWith(t, byInterpreter(plantarget.InProcess{}), dir, "floats.c.txt")
			if !testing.Short() {
				runScriptWith(t, byEngine("process"), dir, "floats.c.txt")
			}
		})
	}
}
