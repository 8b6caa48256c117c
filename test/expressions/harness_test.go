// Package expressions_test compares what sonde makes of an expression or a container
// with what the compiled program does. For each hit that it expects, a program
// prints a line with the JSON of the values, and every engine has to give the same.
package expressions_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/debugger"
)

// elems is more than any container has that is listed.
const elems = 2000

var engines = []string{"kernel", "process"}

// hit is a line of sonde's JSON output.
type hit struct {
	Function string
	Values   json.RawMessage
}

func build(t *testing.T, command string) *testprog.Dir {
	t.Helper()
	name := command[strings.LastIndex(command, " ")+1:]
	source, err := os.ReadFile(filepath.Join("testdata", name))
	testprog.Check(t, err)
	dir := testprog.NewDir(t, testprog.Files{name: string(source)})
	dir.Build("prog", command)
	return dir
}

// agree traces ./prog with the reference interpreter, and with each engine.
func agree(t *testing.T, dir *testprog.Dir, probes ...string) {
	t.Helper()
	t.Run("interpreter", func(t *testing.T) {
		limits := eval.DefaultLimits
		limits.Elems = elems
		events, printed := debugger.Trace(t, dir, resolve.Options{Target: plantarget.Uprobe{}, Limits: limits}, probes...)
		var lines []byte
		for i := range events {
			lines = new(line.JSON).Append(lines, &events[i])
		}
		compare(t, string(lines), printed)
	})
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			if engine == "kernel" {
				testprog.NeedRoot(t)
			}
			flags := []string{"trace", "--engine", engine, "--json", "-o", "events", "--elems", strconv.Itoa(elems)}
			printed := dir.Must(testprog.Sonde(t), slices.Concat(flags, probes, []string{"--", "./prog"})...)
			lines, err := os.ReadFile(dir.Join("events"))
			testprog.Check(t, err)
			compare(t, string(lines), printed)
		})
	}
}

func compare(t *testing.T, lines, printed string) {
	t.Helper()
	hits, wanted := testprog.JSONLines[hit](t, lines), slices.Collect(strings.Lines(printed))
	if len(hits) != len(wanted) || len(hits) == 0 {
		t.Fatalf("got %d hits, want %d", len(hits), len(wanted))
	}
	const mostReported = 5
	failures := 0
	for i, h := range hits {
		got, want := flatten(t, string(h.Values)), flatten(t, wanted[i])
		if diff := cmp.Diff(want, got); diff != "" && failures < mostReported {
			t.Errorf("hit %d, of %.150s (-want +got):\n%.900s", i, h.Function, diff)
			failures++
		}
	}
}

// flatten gives each member of an object as text, in which equal numbers are spelled alike.
func flatten(t *testing.T, object string) map[string]string {
	t.Helper()
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(object), &members); err != nil {
		t.Fatalf("%v in %.300s", err, object)
	}
	delete(members, "$retval") // It is there unasked.
	texts := map[string]string{}
	for name, raw := range members {
		text := strings.ReplaceAll(string(raw), " ", "")
		if f, err := strconv.ParseFloat(strings.Trim(text, `"`), 64); err == nil && strings.HasPrefix(name, "float") {
			text = fmt.Sprint(f)
		}
		texts[name] = text
	}
	return texts
}
