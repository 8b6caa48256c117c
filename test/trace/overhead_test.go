package trace_test

import (
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// hotSource calls work all the time and rare now and then, also in a child, until its input ends.
const hotSource = `
int rare(int n) { return n; }
static volatile int done;
static void *listen(void *unused) { while (step(*(unsigned char *)work == 0xcc ? "probed" : "clean")) {} return done = 1, NULL; }
int main(void) {
	pthread_t t;
	int n = 0;
	for (pthread_create(&t, NULL, listen, NULL); !done; rare(++n)) for (int i = 0; i < 4000000; i++) work(i);
	if (!fork()) rare(++n), _exit(0);
	return wait(NULL), printf("rare %d\n", n + 1), 0;
}`

func TestHotProbesComeOffAndTheRestStay(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, hotSource)
		sonde := b.Start(b.sonde, "record", engine, "--max-overhead=2%", "work%return if n < 0", "rare%return", "--", "./prog")
		sonde.AwaitNote("--max-overhead took work off at")
		sonde.Await("")
		sonde.Proceed()
		sonde.Await("clean")
		sonde.Stdin.Close()
		calls := sonde.Await("rare ")
		sonde.Finish()
		report := b.Run(b.sonde, "report", "--count")
		if testprog.Contains(t, report.Stderr, "took work off"); report.Stdout != calls+"  rare\n" {
			t.Errorf("after %s calls of rare:\n%s%s", calls, report.Stdout, report.Stderr)
		}
	})
}

func TestRowsOfProbesThatCameOffAreMarked(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, hotSource)
		sonde := b.Start(b.sonde, "trace", engine, "--max-overhead=2%", "--top", "-o", "table", "work", "rare", "--", "./prog")
		sonde.AwaitNote("took work off")
		sonde.Stdin.Close()
		notes := sonde.Finish().Stderr
		table := b.Must("cat", "table")
		for line := range strings.Lines(table) {
			hot := strings.Contains(line, "work")
			off := hot || strings.Contains(line, "rare") && strings.Contains(notes, "took rare off") // It may pass the budget too.
			if off != strings.Contains(line, "<partial>") || hot && !strings.Contains(line, "<mostly the probes' own time>") {
				t.Errorf("wrong marks in\n%s%s", table, notes)
			}
		}
		testprog.Contains(t, table, "work")
	})
}

func TestAHotProbeGetsAWarning(t *testing.T) {
	forEachEngine(t, func(t *testing.T, engine string) {
		b := newBench(t, hotSource)
		sonde := b.Start(b.sonde, "trace", engine, "--count", "work", "--", "./prog")
		sonde.AwaitNote("of the program's time; work takes")
		sonde.Stdin.Close()
		testprog.Contains(t, sonde.Finish().Stderr, " 0 lost; prog exited 0")
	})
}
