// Package places tests that a location means the right spots: one event for each
// call of a function, or each execution of a line, whatever the compiler did.
package places

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// row is a line of sonde's JSON output, from any command.
type row struct {
	Kind, Name, Function, Cost, Offset, Bound string
	Inexact                                   bool
	Count                                     int
	Line, Moved                               int
	Values                                    map[string]json.RawMessage
}

// trace runs a program under each engine, and checks that they agree. The kernel
// takes the sites where no jump fits.
func trace(t *testing.T, dir *testprog.Dir, program string, args ...string) ([]row, testprog.Result) {
	t.Helper()
	testprog.NeedRoot(t)
	rows, r := traceWith(t, dir, "kernel", program, args)
	again, other := traceWith(t, dir, "process", program, args)
	withoutAddresses := cmp.Transformer("", func(v json.RawMessage) string { return address.ReplaceAllString(string(v), "0x") })
	if diff := cmp.Diff(rows, again, withoutAddresses); diff != "" {
		t.Errorf("%.200q (-kernel +process):\n%.2000s%s", args, diff, other.Stderr)
	}
	return rows, r
}

var address = regexp.MustCompile(`0x[0-9a-f]{8,}|\d{14,}`)

// traceWith checks that the program prints what it does alone.
func traceWith(t *testing.T, dir *testprog.Dir, engine, program string, args []string) ([]row, testprog.Result) {
	t.Helper()
	r := dir.Run(testprog.Sonde(t), append(append([]string{"trace", "--engine", engine, "--json", "-o", "events.json"}, args...), "--", program)...)
	if engine == "process" && strings.Contains(r.Stderr, "no jump fits") {
		return traceWith(t, dir, "auto", program, args)
	}
	if r.Status != 0 {
		t.Fatalf("sonde trace --engine %s %.200q: status %d\n%s", engine, args, r.Status, r.Stderr)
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
