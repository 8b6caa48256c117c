// Package everywhere_test runs real programs and their own tests with a jump at
// every function's entry, exit and statement, and expects the results they give
// untraced. With -full, as scripts/probe-everywhere runs it, it takes much longer.
package everywhere_test

import (
	"debug/dwarf"
	"debug/elf"
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	full = flag.Bool("full", false, "also run the large programs and test suites")
	part = flag.Int("part", 0, "which part of its statements to probe, in a program with too many for one run")
)

// partSize is a number of statements that the runtime's tables hold, beside every call.
const partSize = 25_000

func needFull(t *testing.T) {
	if !*full {
		t.Skip("only with -full")
	}
}

// never is a condition that each hit evaluates, so that it runs but records nothing.
const never = " if $tid == 0"

// allCalls records every call in every file, and outerCalls follows them all but records few.
var (
	allCalls   = []string{"--calls", "-x", "*"}
	outerCalls = []string{"--calls", "-x", "*", "--max-depth", "4"}
)

var (
	summary = regexp.MustCompile(`(?m)^sonde: (\d+) events, (\d+) lost`)
	times   = regexp.MustCompile(`\(?\d+\.\d+s\)?|(?m)^(Total duration|\d+:\d\d:\d\d).*$`)
)

// expectSame runs a command untraced and traced. Its output may differ only in times.
func expectSame(t *testing.T, dir *testprog.Dir, probes []string, command ...string) {
	t.Helper()
	want := dir.Run(command[0], command[1:]...)
	if want.Stdout == "" {
		t.Fatalf("untraced, it says nothing: %+v", want)
	}
	got := dir.Run(testprog.Sonde(t), slices.Concat([]string{"record", "--engine", "process", "-o", "trace"}, probes, []string{"--"}, command)...)
	if got.Status != want.Status || times.ReplaceAllString(got.Stdout, "") != times.ReplaceAllString(want.Stdout, "") {
		t.Fatalf("traced: status %d\n%s%s\nuntraced: status %d\n%s%s", got.Status, tail(got.Stdout), tail(got.Stderr), want.Status, tail(want.Stdout), tail(want.Stderr))
	}
	match := summary.FindStringSubmatch(got.Stderr)
	if match == nil || strings.Contains(got.Stderr, "runs untraced") {
		t.Fatalf("not all of it was traced:\n%s", tail(got.Stderr))
	}
	if events, _ := strconv.Atoi(match[1]); events < 20 {
		t.Errorf("next to nothing was recorded:\n%s", tail(got.Stderr))
	}
	t.Logf("status %d, %s events, %s lost; it ends with\n%s", got.Status, match[1], match[2], got.Stdout[max(0, len(got.Stdout)-100):])
}

func tail(text string) string { return text[max(0, len(text)-3000):] }

// statements returns the flags that probe each statement of a file that can take
// a jump, in the compilation units whose names have a prefix.
func statements(t *testing.T, dir *testprog.Dir, path, units, condition string) []string {
	t.Helper()
	m, err := module.Open(path, nil)
	testprog.Check(t, err)
	defer m.Close()
	f, err := patch.Open(m)
	testprog.Check(t, err)
	sites, err := f.Syscalls()
	testprog.Check(t, err)
	all, refused, resolver := statementsOf(t, m, units), map[addr.Linked]bool{}, resolve.New(m)
	parts := slices.Collect(slices.Chunk(all, partSize))
	all = parts[*part%len(parts)]
	for _, at := range all {
		offset, _ := m.ELF().Offset(at)
		probe, err := spec.Parse(fmt.Sprintf("%#x()", uint64(offset)))
		testprog.Check(t, err)
		if _, err := resolver.Plan(probe, resolve.Options{Target: plantarget.InProcess{}}); err != nil {
			refused[at] = true
		} else {
			sites = append(sites, patch.Site{At: at})
		}
	}
	for _, r := range f.Place(sites, nil).Refused {
		refused[r.At] = true
	}
	share, least := 100-100*float64(len(refused))/float64(len(all)), 90.0
	if units == "" && len(m.ELF().Lookup("runtime.main")) > 0 {
		least = 80 // Parts of Go's runtime take no probe.
	}
	if t.Logf("%s: a jump fits %.1f%% of %d statements", path, share, len(all)); share < least {
		t.Error("that is too few")
	}
	var probes strings.Builder
	for _, at := range all {
		if offset, _ := m.ELF().Offset(at); !refused[at] {
			fmt.Fprintf(&probes, "%s:%#x()%s\n", path, uint64(offset), condition)
		}
	}
	dir.Write("statements", probes.String())
	return []string{"--probes", "statements"}
}

func statementsOf(t *testing.T, m *module.Module, prefix string) (all []addr.Linked) {
	f, err := elf.Open(m.DebugELF().Path)
	testprog.Check(t, err)
	defer f.Close()
	data, err := f.DWARF()
	testprog.Check(t, err)
	for units := data.Reader(); ; units.SkipChildren() {
		unit, err := units.Next()
		if testprog.Check(t, err); unit == nil {
			break
		}
		if name, _ := unit.Val(dwarf.AttrName).(string); !strings.HasPrefix(name, prefix) {
			continue
		}
		lines, err := data.LineReader(unit)
		testprog.Check(t, err)
		for row := new(dwarf.LineEntry); lines != nil; {
			if err = lines.Next(row); errors.Is(err, io.EOF) {
				break
			}
			testprog.Check(t, err)
			if at := addr.Linked(row.Address); row.IsStmt && !row.EndSequence && m.ELF().IsCode(at) {
				all = append(all, at)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}
