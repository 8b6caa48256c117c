package trace_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestSpansAndSubtreesLiveAndStored(t *testing.T) {
	b := newBench(t, `
struct job { int n, state; };
void enqueue(struct job *j) { j->state = 1; }
void finish(struct job *j) {}
int handle(int n) { return work(10 * n); }
static void *worker(void *j) { return ((struct job *)j)->state = 2, finish(j), NULL; }
int main(void) {
	struct job jobs[3] = {{1}, {2}, {3}};
	pthread_t t;
	for (int i = 0; i < 3; i++) enqueue(&jobs[i]), handle(i), work(i);
	for (int i = 0; i < 2; i++) pthread_create(&t, NULL, worker, &jobs[i]), pthread_join(t, NULL);
}`)
	probes := []string{"enqueue(key=j, n=j->n) .. finish(key=j)", "handle%return(n)", "work(n)", "--", "./prog"}
	b.Must(b.sonde, append([]string{"record"}, probes...)...)
	for _, tt := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--only", "enqueue"}, "enqueue(1) enqueue(2)"},
		{[]string{"--unfinished"}, "enqueue(3)"},
		{[]string{"--under", "handle if n & 1 && !(n + 1 > 2)"}, "work(10) handle(1)"},
		{[]string{"--under", "handle if n == 2"}, "work(20) handle(2)"},
	} {
		b.expect(b.trace(slices.Concat(tt.flags, probes)...), tt.want)
		if got := calls(testprog.JSONLines[line](t, b.Must(b.sonde, append([]string{"report", "--json"}, tt.flags...)...))); got != tt.want {
			t.Errorf("report %s: %s, want %s", tt.flags, got, tt.want)
		}
	}
	for _, format := range []string{"perfetto", "pprof", "folded", "parquet", "ctf", "perf", "trace-cmd"} {
		b.Must(b.sonde, "convert", "--to", format, "-o", format, "trace.sonde")
	}
	testprog.Contains(t, b.Must("cat", "folded"), "enqueue (span) 2")
	for args, says := range map[string]string{
		"report --under work": "no call of work", "report --by n": "apply to tables", "report --diff trace.sonde": "two with --diff",
		"report --top --by m": `"m"`, "report --unfinished --until 1": "--until",
	} {
		if r := b.Run(b.sonde, strings.Fields(args)...); r.Status == 0 || !strings.Contains(r.Stderr, says) {
			t.Errorf("%s: status %d\n%s", args, r.Status, r.Stderr)
		}
	}
}
