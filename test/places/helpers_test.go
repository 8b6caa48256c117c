// Package places tests that a location means the right spots: one event for each
// call of a function, or each execution of a line, whatever the compiler did.
package places

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// row is a line of sonde's JSON output, from any command.
type row struct {
	Kind, Name, Function, Cost, Offset, Bound string
	Line, Moved                               int
	Values                                    map[string]json.RawMessage
}

// trace runs a program under sonde, and checks that it prints what it does alone.
func trace(t *testing.T, dir *testprog.Dir, program string, args ...string) ([]row, testprog.Result) {
	t.Helper()
	testprog.NeedRoot(t)
	r := dir.Run(testprog.Sonde(t), append(append([]string{"trace", "--json", "-o", "events.json"}, args...), "--", program)...)
	if r.Status != 0 {
		t.Fatalf("sonde trace %.200q: status %d\n%s", args, r.Status, r.Stderr)
	}
	if alone := dir.Must(program); r.Stdout != alone {
		t.Errorf("traced, the program printed\n%s\nand alone\n%s", r.Stdout, alone)
	}
	events, err := os.ReadFile(dir.Join("events.json"))
	if err != nil {
		t.Fatal(err)
	}
	return testprog.JSONLines[row](t, string(events)), r
}

// expect traces a program and compares its events, each written as its function
// followed by the value under key, if it has one.
func expect(t *testing.T, dir *testprog.Dir, program, probe, key string, want ...string) string {
	t.Helper()
	rows, result := trace(t, dir, program, probe)
	var got []string
	for _, r := range rows {
		got = append(got, strings.TrimSpace(r.Function+" "+string(r.Values[key])))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s%s", probe, diff, result.Stderr)
	}
	return result.Stderr
}

// refuse checks that sonde turns a probe down, with each of the words.
func refuse(t *testing.T, dir *testprog.Dir, program, probe string, words ...string) {
	t.Helper()
	r := dir.Run(testprog.Sonde(t), "trace", "--dry-run", probe, "--", program)
	for _, word := range words {
		if r.Status != 125 || !strings.Contains(r.Stderr, word) {
			t.Errorf("%s: status %d, want 125 and %q in:\n%s", probe, r.Status, word, r.Stderr)
		}
	}
}
