package everywhere_test

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func source(name string) string {
	return filepath.Join(testprog.Root(), "test/everywhere/testdata", name)
}

func TestExceptionsAndThreads(t *testing.T) {
	testprog.Long(t)
	for i, compiler := range []string{
		"g++ -O2", "g++ -O0", "g++ -Os -static", "g++ -O3 -no-pie -fcf-protection -fnon-call-exceptions",
		"clang++-19 -O2", "clang++-19 -O2 -stdlib=libc++", "clang++-19 -Oz -fuse-ld=lld",
	} {
		t.Run(compiler, func(t *testing.T) {
			if i > 0 {
				needFull(t)
			}
			dir := testprog.NewDir(t, nil)
			program := dir.Build("program", compiler+" -g -std=c++17 -pthread "+source("unwinding.cc"))
			expectSame(t, dir, slices.Concat(allCalls, statements(t, dir, program, "", "")), program)
		})
	}
}

// A sanitizer must find the bug that is planted for it, and nothing else.
func TestSanitizers(t *testing.T) {
	testprog.Long(t)
	for _, compiler := range []string{"gcc", "clang-19"} {
		for sanitizer, report := range map[string]string{
			"address": "heap-use-after-free", "thread": "data race", "memory": "use-of-uninitialized-value", "leak": "42 byte(s) leaked",
		} {
			if compiler == "gcc" && sanitizer == "memory" {
				continue
			}
			t.Run(compiler+"/"+sanitizer, func(t *testing.T) {
				if compiler != "gcc" || sanitizer != "address" {
					needFull(t)
				}
				dir := testprog.NewDir(t, nil)
				program := dir.Build("program", compiler+" -g -O1 -pthread -fsanitize="+sanitizer+" "+source("bugs.c"))
				probes := slices.Concat(outerCalls, statements(t, dir, program, "", never), []string{"length%return(name)"})
				expectSame(t, dir, probes, program, "none")
				args := slices.Concat([]string{"record", "--engine", "process"}, probes, []string{"--", program, sanitizer})
				if r := dir.Run(testprog.Sonde(t), args...); !strings.Contains(r.Stderr, report) {
					t.Errorf("no %q in\n%s", report, tail(r.Stderr))
				}
			})
		}
	}
}

var goPackages = flag.String("packages", "container/heap context encoding/json fmt math/big os os/exec os/signal reflect regexp "+
	"runtime/debug sort strconv sync sync/atomic text/template time", "the tests of Go's library to run with -full")

func TestGoLibrary(t *testing.T) {
	needFull(t)
	for _, name := range strings.Fields(*goPackages) {
		t.Run(name, func(t *testing.T) {
			dir := testprog.NewDir(t, nil)
			dir.Must("go", "test", "-c", "-o", "test", name)
			folder := strings.TrimSpace(dir.Must("go", "list", "-f", "{{.Dir}}", name))
			// The statements of all its packages would not fit the runtime's tables. TestGoRuntime has the runtime's.
			probes := append(statements(t, dir, dir.Join("test"), name, never), dir.Join("test")+":"+name+".*%return()"+never, dir.Join("test")+":testing.(*common).runCleanup%return()", "*:testing.tRunner", "*:testing.(*T).Run")
			expectSame(t, dir, probes, "env", "-C", folder, "PWD="+folder, dir.Join("test"), "-test.short")
		})
	}
}

func TestGoRuntime(t *testing.T) {
	testprog.Long(t)
	dir := testprog.NewDir(t, nil)
	program := dir.Build("program", "go build "+source("goroutines.go"))
	units := "main"
	if *full {
		units = ""
	}
	expectSame(t, dir, append(statements(t, dir, program, units, never), "*%return()"+never, "main.recovered%return"), program)
}

var pythonTests = flag.String("python", "test_bisect test_class test_contextlib test_coroutines test_ctypes test_exceptions test_faulthandler "+
	"test_fork1 test_generators test_json test_mmap test_re test_struct test_thread test_wait4", "the tests of Python to run with -full")

func TestPython(t *testing.T) {
	needFull(t)
	testprog.NeedFile(t, "/usr/lib/python3.11/test/test_re.py", "libpython3.11-testsuite")
	dir := testprog.NewDir(t, nil)
	python := testprog.NeedFile(t, "/usr/bin/python3.11", "python3.11")
	probes := slices.Concat(outerCalls, statements(t, dir, python, "", never))
	expectSame(t, dir, probes, append([]string{python, "-m", "test"}, strings.Fields(*pythonTests)...)...)
}

func TestNode(t *testing.T) {
	needFull(t)
	expectSame(t, testprog.NewDir(t, nil), outerCalls, "node", source("workers.js"))
}

func TestJava(t *testing.T) {
	needFull(t)
	dir := testprog.NewDir(t, nil)
	dir.Must("javac", "-d", ".", source("Faults.java"))
	expectSame(t, dir, outerCalls, "java", "Faults")
}
