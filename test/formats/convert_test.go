package formats

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/formats/peers"
)

func convert(t *testing.T, d *testprog.Dir, format, output, input string) (notes string) {
	t.Helper()
	return peers.Run(t, d, testprog.Sonde(t), "convert", "--to", format, "-o", output, input).Stderr
}

func traceCmdReport(t *testing.T, d *testprog.Dir, file string) []row {
	t.Helper()
	return traceRows(peers.Run(t, d, "trace-cmd", "report", "-t", file).Stdout)
}

func withoutLoading(rows []row) []row {
	return slices.DeleteFunc(rows, func(r row) bool { return strings.HasPrefix(r.Name, "lttng_ust_") })
}

// places lists the tests' own functions among the innermost frames, without repeats.
func places(rows []row) (found []string) {
	for _, r := range rows {
		if len(r.Frames) > 0 && slices.Contains(workers, r.Frames[0]) {
			found = append(found, r.Frames[0])
		}
	}
	return slices.Compact(found)
}

// Samples with stacks, over fork, exec and a reused address, survive every format.
func TestConvertSamples(t *testing.T) {
	d := buildProgram(t, "")
	shell(t, d, perfRecord+"-g --buildid-mmap ./host")
	lines, _, _ := report(t, d, "perf.data")
	want := rowsOf(lines)

	for _, format := range []string{"perf", "trace-cmd", "ctf"} {
		notes, ignore := convert(t, d, format, format, "perf.data"), []string{"Name", "Values"}
		if format == "trace-cmd" {
			wantText(t, notes, "a change of a thread's name")
			ignore = append(ignore, "Comm")
		}
		back, _, _ := report(t, d, format)
		same(t, want, withoutLoading(rowsOf(back)), ignore...)
	}
	same(t, want, perfScript(t, d, "perf"))
	wantText(t, peers.Run(t, d, "perf", "report", "--stdio", "--no-children", "--header", "-i", "perf").Stdout, "alpha_work", "beta_work", "after_exec", "nrcpus")

	rows := traceCmdReport(t, d, "trace-cmd")
	same(t, want, rows, "Name", "Values", "Frames", "Comm")
	for i, r := range rows {
		if len(r.Frames) != len(want[i].Frames) {
			t.Fatalf("trace-cmd has the frames %q for %q", r.Frames, want[i].Frames)
		}
		// The plugins' addresses have two names, so they must get neither.
		function, object, _ := strings.Cut(want[i].Frames[0], "@")
		if object == "host" && r.Frames[0] != function || strings.HasSuffix(function, "_work") && !strings.HasPrefix(r.Frames[0], "0x") {
			t.Errorf("trace-cmd calls %s %s", want[i].Frames[0], r.Frames[0])
		}
	}
	wantText(t, peers.Run(t, d, "trace-cmd", "dump", "--options", "-i", "trace-cmd").Stdout, "PROCMAPS", d.Join("host"), d.Join("beta.so"))

	rows, _ = babeltrace(t, d, "--debug-info", "ctf")
	same(t, want, withoutLoading(rows), "Values", "Frames")
	// babeltrace2 keeps the names of an unloaded library, so it never gets to the last.
	if got := places(rows); len(got) < 4 || !slices.Equal(got[:4], workers[:4]) {
		t.Errorf("babeltrace2 names %q, want %q", got, workers[:4])
	}
}

// LTTng reports whole objects, where perf wants their segments.
func TestConvertLTTng(t *testing.T) {
	d := buildProgram(t, "-finstrument-functions")
	peers.Session{Output: "trace", Script: preload(peers.PreloadCyg) + "./host"}.Record(t, d)
	lines, _, _ := report(t, d, "trace")

	convert(t, d, "perf", "perf.data", "trace")
	out := peers.Run(t, d, "perf", "script", "-F", "trace:event,ip,sym", "-i", "perf.data").Stdout
	for _, worker := range workers {
		function, _, _ := strings.Cut(worker, "@")
		if !slices.ContainsFunc(strings.Split(out, "\n"), func(l string) bool {
			return strings.Contains(l, "sonde:"+function+"__return:") && strings.HasSuffix(l, " "+function)
		}) {
			t.Errorf("perf does not name %s:\n%.2000s", function, out)
		}
	}

	convert(t, d, "ctf", "again", "trace")
	rows, _ := babeltrace(t, d, "--debug-info", "again")
	same(t, rowsOf(lines), rows, "Name", "Values", "Frames")
	back, _, _ := report(t, d, "again")
	checkWorkers(t, back)
}

func TestConvertProbes(t *testing.T) {
	testprog.NeedRoot(t)
	d := testprog.NewDir(t, testprog.Files{"srv.c": `
enum method { GET, POST };
struct size { int w, h; };
struct req { int id; enum method m; const char *path; unsigned long big; struct size size; };
__attribute__((noinline)) int handle(struct req *r) { return -r->id; }
int main(void) {
	struct req requests[] = {{1000, POST, "/api", -1UL, {3, 4}}, {-7, GET, 0, 10, {5, 6}}};
	for (int i = 0; i < 2; i++)
		handle(&requests[i]);
	return 0;
}`})
	d.Build("srv", "gcc -g -O0 -Wl,--build-id srv.c")
	peers.Run(t, d, testprog.Sonde(t), "record", "-s", "-o", "own.sonde",
		"handle(r->id, r->m, path=r->path, r->big, r->size)", "done=handle%return()", "--", "./srv")
	lines, _, _ := report(t, d, "own.sonde")
	want := rowsOf(lines)
	if len(want) != 4 {
		t.Fatalf("recorded %+v", want)
	}
	// Columns are typed, so a structure and a missing value are as the text report prints them.
	want[0].Values = map[string]string{"r->id": "1000", "r->m": "POST", "path": "/api", "r->big": "18446744073709551615", "r->size": "{w=3, h=4}"}
	want[2].Values = map[string]string{"r->id": "-7", "r->m": "GET", "path": "<null pointer>", "r->big": "10", "r->size": "{w=5, h=6}"}
	want[1].Values = map[string]string{"$retval": "-1000", "duration_ns": strconv.FormatInt(lines[1].Duration, 10)}
	want[3].Values = map[string]string{"$retval": "7", "duration_ns": strconv.FormatInt(lines[3].Duration, 10)}
	for _, format := range []string{"perf", "trace-cmd", "ctf"} {
		wantText(t, convert(t, d, format, format, "own.sonde"), "cannot hold missing values", "cannot hold compound values")
	}

	rows := perfScript(t, d, "perf")
	for i := range rows {
		rows[i].Name = strings.TrimPrefix(rows[i].Name, "sonde:")
	}
	same(t, want, rows)
	id := strings.Fields(peers.Run(t, d, "perf", "buildid-list", "-i", "srv").Stdout)[0]
	wantText(t, peers.Run(t, d, "perf", "script", "--show-mmap-events", "-i", "perf").Stdout, "<"+id+">")

	rows = traceCmdReport(t, d, "trace-cmd")
	same(t, want, rows, "Frames")
	if len(rows) == 0 || !slices.Equal(rows[0].Frames[:2], []string{"handle", "main"}) {
		t.Errorf("trace-cmd has the stacks %+v", rows)
	}
	back, _, _ := report(t, d, "trace-cmd")
	same(t, want, rowsOf(back))

	rows, _ = babeltrace(t, d, "--debug-info", "ctf")
	identifier := strings.NewReplacer("->", "_", "$", "")
	for i, r := range want {
		want[i].Values, want[i].Frames = map[string]string{}, []string{"handle@srv"}
		for name, content := range r.Values {
			want[i].Values[identifier.Replace(name)] = content
		}
	}
	same(t, want, withoutLoading(rows), "Time") // Those are wall-clock times.
}

func TestConvertLosses(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"main.c": faulter})
	d.Build("main", "gcc -g main.c")
	shell(t, d, perfRecord+"-m 8 ./main stop")
	_, want, _ := report(t, d, "perf.data")
	for _, format := range []string{"perf", "trace-cmd", "ctf"} {
		convert(t, d, format, format, "perf.data")
		if _, lost, _ := report(t, d, format); lost != want || lost == 0 {
			t.Errorf("%s has %d lost events, want %d", format, lost, want)
		}
	}
	wantText(t, peers.Run(t, d, "perf", "script", "--show-lost-events", "-i", "perf").Stdout, "PERF_RECORD_LOST lost ")
	wantText(t, peers.Run(t, d, "trace-cmd", "report", "trace-cmd").Stdout, " EVENTS DROPPED]")
	_, warnings := babeltrace(t, d, "ctf")
	wantText(t, warnings, "Tracer discarded ")
}
