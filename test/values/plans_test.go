package values_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var update = flag.Bool("update", false, "rewrite testdata/plans.txt")

func open(t *testing.T, path string) *module.Module {
	t.Helper()
	m, err := module.Open(path, nil)
	testprog.Check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

// describe prints how a probe reads its values at its first place, and what is in scope there.
func describe(t *testing.T, m *module.Module, target plan.Target, text string) string {
	t.Helper()
	probe, err := spec.Parse(text)
	testprog.Check(t, err)
	places, err := resolve.New(m).Places(probe)
	testprog.Check(t, err)
	planner, arch := fetch.NewPlanner(probe, m, eval.Limits{}, target), m.ELF().Arch
	call := new(fetch.Call)
	if probe.Return {
		call, err = planner.Return(places[0].Point, false)
		testprog.Check(t, err)
	} else {
		values, err := planner.Values(places[0].Point)
		testprog.Check(t, err)
		call.Values = *values
	}
	testprog.Check(t, planner.Unknown())
	out := "> " + text + "\n"
	for _, reading := range []fetch.Reading{call.Reading, call.Exit} {
		for i, shape := range reading.Fetches {
			if shape != nil {
				out += fmt.Sprintf("%s = %s\n", call.Fields[i].Name, plan.DescribeShape(shape, arch))
			}
		}
		if reading.Filter != nil {
			out += "if " + plan.DescribeCond(reading.Filter, arch) + "\n"
		}
	}
	for _, v := range planner.Variables(places[0].Point) {
		out += fmt.Sprintf("  %s %s, %s: %s%s\n", v.Kind, v.Name, v.Type, v.Location, v.Missing)
	}
	return out
}

// The probes read only what a calling convention fixes, so that another release
// of the compiler gives the same plans.
func TestPrintedPlans(t *testing.T) {
	var got strings.Builder
	for _, compiler := range []string{"gcc", "clang-19", "aarch64-linux-gnu-gcc"} {
		dir := newDir(t, "shapes.c", "operands.c")
		m := open(t, dir.Build("prog", compiler+" -g -O2 shapes.c operands.c"))
		fmt.Fprintf(&got, "# %s\n", compiler)
		for _, probe := range []string{
			"others", "by_value%return(p, w, m.n, last)", "in_memory%return", "usdt:fixture:operands",
			`handle%return(r->path, *r@exit) if r->m == POST && ($retval < 0 || r->path ~ "/a*")`,
		} {
			got.WriteString(describe(t, m, plantarget.Uprobe{}, probe))
		}
		m = open(t, newDir(t, "floats.c").Build("prog", compiler+" -g -O2 -idirafter /usr/include/x86_64-linux-gnu floats.c"))
		for _, probe := range []string{"blend%return", "flip%return", "twice%return"} {
			got.WriteString(describe(t, m, plantarget.InProcess{}, probe))
		}
	}
	if *update {
		testprog.Check(t, os.WriteFile(filepath.Join("testdata", "plans.txt"), []byte(got.String()), 0o644))
	}
	if diff := cmp.Diff(fixture(t, "plans.txt"), got.String()); diff != "" {
		t.Errorf("the plans have changed (-want +got); if rightly, run this test with -update:\n%s", diff)
	}
}
