// Package trace_test runs sonde trace and sonde record on real programs.
package trace_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// prelude starts every C fixture. step lets a test and a program take turns.
const prelude = `
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>
extern char **environ;
int work(int n) { return n + 1; }
static int step(const char *say) { puts(say); fflush(stdout); return getchar() != EOF; }
static void *load(const char *path) {
	void *handle = dlopen(path, RTLD_NOW);
	if (!handle) puts(dlerror()), exit(9);
	return handle;
}
static void call(void *handle, const char *name, int n) { ((int (*)(int))dlsym(handle, name))(n); }
`

// bench is a folder with a C program, ./prog, and the sonde binary.
type bench struct {
	*testprog.Dir
	t     *testing.T
	sonde string
}

func newBench(t *testing.T, source string, flags ...string) *bench {
	t.Helper()
	testprog.NeedRoot(t)
	b := &bench{Dir: testprog.NewDir(t, testprog.Files{"main.c": prelude + source}), t: t, sonde: testprog.Sonde(t)}
	b.Build("prog", "gcc -g -pthread main.c -ldl "+strings.Join(flags, " "))
	return b
}

// plugin builds a library whose constructor calls its function with 0.
func (b *bench) plugin(file, function string) {
	b.Write(function+".c", fmt.Sprintf(
		"int %s(int n) { return n; }\n__attribute__((constructor)) static void init(void) { %[1]s(0); }", function))
	b.Build(file, "gcc -g -fPIC -shared "+function+".c")
}

// line is one line of JSON output: an event or a mapping.
type line struct {
	Kind, Function, Object, Comm, Path string
	PID, TID                           int
	Time                               int64  `json:"time_ns"`
	To                                 *int64 `json:"to_ns"`
	Values                             map[string]any
	Stack                              []struct{ Function string }
}

// events reads what a run wrote with -o events.
func (b *bench) events() []line {
	b.t.Helper()
	text, _ := os.ReadFile(b.Join("events"))
	return testprog.JSONLines[line](b.t, string(text))
}

// calls spells events as "work(1) work(2)", by their value n.
func calls(events []line) string {
	var words []string
	for _, e := range events {
		words = append(words, fmt.Sprintf("%s(%v)", e.Function, e.Values["n"]))
	}
	return strings.Join(words, " ")
}

var engineFlag = flag.String("engine", "auto", "the engine for commands, where a test names none")

func traceArgs(args []string) []string {
	engine := []string{"--engine", *engineFlag}
	if !slices.Contains(args, "--") || slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--engine") || arg == "--calls" }) {
		engine = nil
	}
	return slices.Concat([]string{"trace", "--json", "-o", "events"}, engine, args)
}

// trace runs sonde trace to its end.
func (b *bench) trace(args ...string) testprog.Result {
	b.t.Helper()
	return b.Run(b.sonde, traceArgs(args)...)
}

// expect checks the calls of a run that must succeed.
func (b *bench) expect(r testprog.Result, want string) {
	b.t.Helper()
	if got := calls(b.events()); got != want || r.Status != 0 {
		b.t.Errorf("status %d with calls %q, want %q\n%s%s", r.Status, got, want, r.Stdout, r.Stderr)
	}
}

// attach starts sonde trace on a job, and waits until it is tracing.
func (b *bench) attach(target *testprog.Job, args ...string) *testprog.Job {
	b.t.Helper()
	sonde := b.Start(b.sonde, append(traceArgs(args), "-p", fmt.Sprint(target.PID))...)
	sonde.AwaitNote("sonde: tracing")
	return sonde
}
