package trace_test

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const totalsSource = `
enum color { RED, GREEN, BLUE };
struct job { long size; const char *name; enum color color; char tag[4]; struct job *next; double load; };
long handle(struct job *j, int rare, unsigned long big) { return j > (struct job *)9000 ? j->size % 5 - 2 : 9; }
int pick(long i) {
	if (i % 5) return work(1), 1;
	return work(2), 2;
}
static void *run(void *first) {
	char name[40];
	for (long i = (long)first; i < 6000; i += 3) {
		sprintf(name, "job number %ld of many", i % 7); // One buffer has each text in turn.
		struct job j = {(i - 900) * i * 977, i % 11 ? name : NULL, i % 3, {'a' + i % 2}, i % 4 ? &j : NULL, i % 3 / 4.0};
		handle(i % 50 == 1 ? NULL : i % 50 == 2 ? (void *)5000 : &j, i % 60 == 0, -1ul - i), pick(i);
	}
	return NULL;
}
int main(void) {
	pthread_t t;
	pthread_create(&t, NULL, run, (void *)1);
	if (!fork()) run((void *)2), _exit(0);
	return run(0), wait(NULL), pthread_join(t, NULL);
}`

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func forEachEngine(t *testing.T, test func(t *testing.T, engine string)) {
	for _, engine := range []string{"--engine=kernel", "--engine=process"} {
		t.Run(engine, func(t *testing.T) { test(t, engine) })
	}
}

func TestTotalsAtTheProbeEqualThoseOfARecording(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, totalsSource)
		for probe, views := range map[string][]string{
			"handle": {"--count", "--count=j.name,j.color --sum=big", "--hist=j.size --sum=j.load --by rare"},
			"handle(size=j->size, j->name, j->tag, next=j->next->color, rare, big) if big % 9": {
				"--hist=size --sum=size --sum=big --hist=big", "--hist=size --by rare,j->tag", "--sum=size --by j->name,next,$comm",
			},
			"pick%return($line)": {"--count=$line", "--sum=$line"},
			"handle%return(j->name, rare, big) if $retval != 1": {"--count=$retval,rare --sum=$retval", "--hist=$retval --sum=big --by j->name"},
		} {
			b.Must(b.sonde, "record", engine, probe, "--", "./prog")
			for _, view := range views {
				flags := append(strings.Fields(view), "--json")
				live := b.Run(b.sonde, slices.Concat([]string{"trace", engine, probe}, flags, []string{"--", "./prog"})...)
				want := b.Must(b.sonde, append([]string{"report"}, flags...)...)
				if diff := cmp.Diff(sortedLines(want), sortedLines(live.Stdout)); diff != "" || want == "" {
					t.Errorf("%s %s:\n%s%s", probe, view, diff, live.Stderr)
				}
			}
		}
	})
}

type tableRow struct {
	Function                      string
	Count, Calls, Sum, Unfinished int64
	Total                         int64 `json:"total_ns"`
	Self                          int64 `json:"self_ns"`
	Max                           int64 `json:"max_ns"`
	Others                        bool
}

const nestedSource = `
void leaf(long n, char *text) {}
void nest(int depth) { if (depth) nest(depth - 1); else leaf(1, ""); }
void all(int rounds) { while (rounds--) nest(3); }
void last(void) { exit(0); }
int main(int argc, char **argv) {
	static char text[30000];
	memset(text, 'x', sizeof text - 1), leaf(0, text), printf("pid %d\n", getpid()), step("ready");
	for (long i = 1; i < atol(argv[1]); i++) leaf(i, text);
	step("done"), all(atoi(argv[2])), last();
}`

func TestTotalsNeedNoReader(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, nestedSource)
		// As events, these would be 150 MB.
		sonde, _ := b.launch(engine, "--str=30000", "--sum=n", "--by=text", "leaf", "--", "./prog", "5000", "0")
		sonde.Await("ready")
		sonde.Signal(syscall.SIGSTOP)
		sonde.Proceed()
		sonde.Await("done")
		sonde.Signal(syscall.SIGCONT)
		sonde.Stdin.Close()
		testprog.Contains(t, sonde.Finish().Stderr, "5000 events, 0 lost")
		if rows := testprog.JSONLines[tableRow](t, b.Must("cat", "events")); len(rows) != 1 || rows[0].Count != 5000 || rows[0].Sum != 5000*4999/2 {
			t.Errorf("rows %+v", rows)
		}
	})
}

func TestSelfAndTotalTimeAtTheProbeAddUp(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, nestedSource)
		r := b.trace(engine, "--top", "all", "nest", "leaf", "last", "--", "./prog", "1", "3000")
		rows := map[string]tableRow{}
		for _, row := range testprog.JSONLines[tableRow](t, b.Must("cat", "events")) {
			rows[row.Function] = row
		}
		all, nest, leaf := rows["all"], rows["nest"], rows["leaf"]
		if all.Calls != 1 || nest.Calls != 12000 || leaf.Calls != 3001 || rows["last"].Unfinished != 1 || nest.Unfinished != 0 {
			t.Fatalf("rows %+v\n%s", rows, r.Stderr)
		}
		// One call of leaf lies outside the rest.
		outside := leaf.Total - (nest.Total - nest.Self)
		if slack := all.Total / 500; max(all.Total-all.Self-nest.Total, nest.Total+all.Self-all.Total) > slack || outside < -slack || outside > leaf.Max+slack {
			t.Errorf("rows %+v", rows)
		}
	})
}

func TestKeysPastTheLimitShareARow(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes half a million rows")
	}
	b := newBench(t, `int main(void) {
		for (int i = 0; i < 501000; i++) if (work(i), i % 100000 == 0) work(i), usleep(200000);
		return work(0), 0;
	}`)
	r := b.Run(b.sonde, "trace", "--engine=process", "--count=n", "work", "--", "./prog")
	testprog.Contains(t, r.Stderr, "the table is full")
	if !strings.Contains(r.Stderr, " 0 lost") {
		t.Skipf("this machine is too busy to take each key's first event:\n%s", r.Stderr)
	}
	if !regexp.MustCompile(`(?m)^1001  work\(<all others>\)\n +3  work\(n=0\)\n +2  work\(n=100000\)$`).MatchString(r.Stdout) {
		t.Errorf("%.300s", r.Stdout)
	}
}

func TestCountsAtTheProbeKeepToTheirIntervals(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, `int main(void) { for (int i = 0; i < 2000; i++) if (work(i / 1000), i == 999) usleep(700000); }`)
		b.trace(engine, "--count=n", "--interval=200ms", "work", "--", "./prog")
		sums, last := map[float64]int{}, map[float64]int64{}
		for _, row := range testprog.JSONLines[struct {
			Count  int
			From   int64 `json:"from_ns"`
			Values struct{ N float64 }
		}](t, b.Must("cat", "events")) {
			sums[row.Values.N] += row.Count
			last[row.Values.N] = row.From
		}
		if sums[0] != 1000 || sums[1] != 1000 || last[0] >= last[1] {
			t.Errorf("counts %v, last seen at %v", sums, last)
		}
	})
}
