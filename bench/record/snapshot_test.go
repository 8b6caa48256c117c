package record_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/bench/measure"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// mapperSource makes mappings that cannot merge: of its own file, executable or not.
const mapperSource = `
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int work(void) { return getchar(); }
int main(int argc, char **argv) {
	int fd = open(argv[0], O_RDONLY);
	for (int i = atoi(argv[1]); i > 0; i--)
		if (mmap(NULL, 4096, atoi(argv[2]), MAP_PRIVATE, fd, 0) == MAP_FAILED) return 1;
	puts("ready"), fflush(stdout);
	return work(), 0;
}`

// BenchmarkSnapshot attaches to a process with 60,000 mappings and detaches at
// once. A snapshot's cost is the CPU time beyond that for a process with few.
func BenchmarkSnapshot(b *testing.B) {
	testprog.NeedRoot(b)
	sonde, perf := testprog.Sonde(b), testprog.Need(b, "perf")
	d := testprog.NewDir(b, testprog.Files{"mapper.c": mapperSource})
	d.Build("mapper", "gcc -g mapper.c")
	for name, protection := range map[string]string{"code": "5", "data": "1"} {
		b.Run(name, func(b *testing.B) {
			costs := func(mappings string) (ours, theirs time.Duration) {
				mapper := d.Start("./mapper", mappings, protection)
				mapper.Await("ready")
				pid := fmt.Sprint(mapper.PID)
				return leastCPU(b, d, sonde, "record", "-o", "snapshot.sonde", "-d", "1ms", "-p", pid, "work"),
					leastCPU(b, d, perf, "record", "-o", "snapshot.data", "-e", "dummy:u", "--no-buildid", "--no-bpf-event",
						"--proc-map-timeout", "60000", "-p", pid, "--", "true")
			}
			oursFew, theirsFew := costs("0")
			ours, theirs := costs("60000")
			b.ReportMetric(float64(ours-oursFew)/1e6, "sonde-ms")
			b.ReportMetric(float64(theirs-theirsFew)/1e6, "perf-ms")
			b.ReportMetric(float64(ours-oursFew)/float64(theirs-theirsFew), "sonde/perf")
			b.ReportMetric(float64(ours)/float64(theirs), "sonde/perf-whole-run")
		})
	}
}

func leastCPU(b *testing.B, d *testprog.Dir, program string, args ...string) time.Duration {
	return measure.Least(5, func() time.Duration { return measure.Run(b, d.Command(program, args...)).CPU })[0]
}
