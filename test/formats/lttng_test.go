package formats

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/formats/peers"
)

func preload(library string) string {
	return "LD_PRELOAD='liblttng-ust-fork.so.1 " + peers.PreloadDL + " " + library + "' "
}

func TestReadLTTng(t *testing.T) {
	d := buildProgram(t, "-finstrument-functions")
	want := []string{
		"main@host", "start@host", "in_thread@host", "in_child@host", "main@other", "after_exec@other",
		"use@host", "entry@alpha.so", "alpha_work@alpha.so", "use@host", "entry@beta.so", "beta_work@beta.so",
	}
	for _, tt := range []struct{ name, channel, contexts, library, provider string }{
		{"per-user", "", "", peers.PreloadCyg, "lttng_ust_cyg_profile"},
		{"per-process", "--buffers-pid", "-t vtid -t procname -t pthread_id", peers.PreloadFast, "lttng_ust_cyg_profile_fast"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			peers.Session{Output: tt.name, Channel: tt.channel, Contexts: tt.contexts, Script: preload(tt.library) + "./host"}.Record(t, d)
			lines, _, notes := report(t, d, tt.name)
			rows, _ := babeltrace(t, d, tt.name)
			same(t, rows, lttngRows(lines, tt.provider))
			if diff := cmp.Diff(want, calls(lines)); diff != "" || notes != "" {
				t.Errorf("calls, -want +got:\n%s%s", diff, notes)
			}
			checkPairs(t, lines)
		})
	}
}

var tracepoints = testprog.Files{
	"probes.h": `
#undef TRACEPOINT_PROVIDER
#define TRACEPOINT_PROVIDER app
#undef TRACEPOINT_INCLUDE
#define TRACEPOINT_INCLUDE "./probes.h"
#if !defined(PROBES_H) || defined(TRACEPOINT_HEADER_MULTI_READ)
#define PROBES_H
#include <lttng/tracepoint.h>
TRACEPOINT_ENUM(app, colour, TP_ENUM_VALUES(ctf_enum_value("red", -1) ctf_enum_range("warm", 1, 5)))
TRACEPOINT_EVENT(app, all, TP_ARGS(int, n, const short *, list), TP_FIELDS(
	ctf_integer(signed char, small, -n) ctf_integer_hex(int, mask, -n) ctf_integer_network(unsigned short, port, 0x5000)
	ctf_float(float, half, n / 2.0) ctf_float(double, quarter, n / 4.0) ctf_string(text, "a \"b\"")
	ctf_array(short, pair, list, 2) ctf_sequence(short, list, list, unsigned, n) ctf_sequence_text(char, part, "abcdef", unsigned, n)
	ctf_enum(app, colour, int, colour, n) ctf_enum(app, colour, int, other, -1) ctf_enum(app, colour, int, neither, 9)))
TRACEPOINT_EVENT(app, count, TP_ARGS(int, n), TP_FIELDS(ctf_integer(int, n, n)))
#endif
#include <lttng/tracepoint-event.h>
`,
	"main.c": `
#include <stdlib.h>
#define TRACEPOINT_CREATE_PROBES
#define TRACEPOINT_DEFINE
#include "probes.h"
int main(int argc, char **argv) {
	short list[] = {-1, 2, 3};
	tracepoint(app, all, 3, list);
	for (int n = 0, limit = atoi(argv[1]); n < limit; n++)
		tracepoint(app, count, n);
}`,
}

func buildTracepoints(t *testing.T) *testprog.Dir {
	testprog.Need(t, "lttng-gen-tp") // It comes with the headers, in liblttng-ust-dev.
	d := testprog.NewDir(t, tracepoints)
	d.Build("main", "gcc -g -I. main.c -llttng-ust -ldl")
	return d
}

func named(lines []line, name string) []line {
	return slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return l.Name != name })
}

// The stream is split over files, which must be read as one.
func TestLTTngTypesAndSplitFiles(t *testing.T) {
	d := buildTracepoints(t)
	peers.Session{Output: "trace", Channel: "--blocking-timeout=inf --subbuf-size=4096 --tracefile-size=8192", Script: "./main 3000"}.Record(t, d)
	lines, lost, notes := report(t, d, "trace")
	same(t, []row{{Name: "app:all", Comm: "main", Values: map[string]string{
		"small": "-3", "mask": "0xfffffffd", "port": "80", "half": "1.5", "quarter": "0.75", "text": `a \b\`, "pair": "[-1,2]",
		"_list_length": "3", "list": "[-1,2,3]", "_part_length": "3", "part": "abc", "colour": "warm", "other": "red", "neither": "9",
	}}}, rowsOf(named(lines, "app:all")), "Time", "TID")
	counted := named(lines, "app:count")
	for n, l := range counted {
		if atoi(string(l.Values["n"])) != n || l.Function != "main" {
			t.Fatalf("event %d is %+v", n, l)
		}
	}
	if len(counted) != 3000 || lost != 0 || notes != "" {
		t.Errorf("%d events and %d lost, want 3000 and 0\n%s", len(counted), lost, notes)
	}

	files, _ := filepath.Glob(d.Join("trace/ust/uid/*/*/ch_*_1"))
	slices.SortFunc(files, func(a, b string) int { return fileSize(b) - fileSize(a) })
	left := len(counted)
	for _, size := range []int64{4200, 4096} { // Inside the second packet, and just ahead of it.
		if len(files) == 0 || os.Truncate(files[0], size) != nil {
			t.Fatal("found no second file to cut")
		}
		lines, _, notes = report(t, d, "trace")
		wantText(t, notes, filepath.Base(files[0]), "cut short")
		before := left
		if left = len(named(lines, "app:count")); left > before || left == len(counted) || left < 2850 {
			t.Errorf("%d of %d events are left after a cut at %d", left, before, size)
		}
	}
}

func fileSize(path string) int {
	data, _ := os.ReadFile(path)
	return len(data)
}

func TestLTTngLosses(t *testing.T) {
	d := buildTracepoints(t)
	// The consumer looks for full buffers only now and then.
	peers.Session{Output: "trace", Channel: "--subbuf-size=4096 --num-subbuf=2 --read-timer=100000", Script: "./main 50000"}.Record(t, d)
	lines, lost, _ := report(t, d, "trace")
	rows, warnings := babeltrace(t, d, "trace")
	want := 0
	for _, m := range regexp.MustCompile(`discarded (\d+) event`).FindAllStringSubmatch(warnings, -1) {
		want += atoi(m[1])
	}
	if len(lines) != len(rows) || lost < want || lost < 10000 || len(lines)+lost < 50000 || len(lines)+lost > 50100 {
		t.Errorf("%d events and %d lost; babeltrace2 has %d and %d", len(lines), lost, len(rows), want)
	}
}

func TestCTF2Sample(t *testing.T) {
	text, err := os.ReadFile(testprog.Shared(t, "samples", "ctf2.babeltrace.txt"))
	testprog.Check(t, err)
	d, trace := testprog.NewDir(t, nil), testprog.Shared(t, "samples", "ctf2")
	lines, _, _ := report(t, d, trace)
	same(t, ctfRows(string(text)), lttngRows(lines, "lttng_ust_cyg_profile"), "Frames")
	checkPairs(t, lines)
	wantText(t, d.Must(testprog.Sonde(t), "maps", trace), "libnuma.so", "4e42dd16")
}
