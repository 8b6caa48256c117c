package inprocess_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	uftraceStep = regexp.MustCompile(`(?m)^ *[0-9.]+ +(\d+): \[(entry|exit) ?\] (.*)\([0-9a-f]+\) depth`)
	templated   = regexp.MustCompile(`<[^<>]*>`)
)

// uftrace returns the shapes and the counts that uftrace finds.
func (l lab) uftrace(program string) (all []string, counts map[string]int) {
	if r := testprog.Finish(l.t, l.user("uftrace", "record", "--no-libcall", "--no-event", program)); r.Status != 0 {
		l.t.Fatalf("uftrace: %+v", r)
	}
	threads, counts := map[string]string{}, map[string]int{}
	for _, m := range uftraceStep.FindAllStringSubmatch(l.Must("uftrace", "dump", "--no-pager"), -1) {
		if m[2] == "exit" {
			threads[m[1]] += ") "
		} else {
			threads[m[1]] += m[3] + "("
			counts[m[3]]++
		}
	}
	for _, shape := range threads {
		all = append(all, tidy(shape))
	}
	slices.Sort(all)
	return all, counts
}

func TestCountsAndNestingEqualUftraces(t *testing.T) {
	t.Parallel()
	l := newLab(t, nil)
	l.Build("libwork.so", gcc+"-O2 -shared -fPIC work_library.c")
	const c, flags = " work.c -L. -lwork -Wl,-rpath,$ORIGIN", " -g -pthread -finstrument-functions"
	for _, build := range []string{
		"gcc -O0" + c, "gcc -O2" + c, "gcc -O3 -fno-plt -Wl,-z,now" + c, "clang-19 -O0" + c, "clang-19 -O2" + c,
		"g++ -O0 work.cc", "g++ -O2 work.cc",
	} {
		t.Run(strings.Split(build, " work")[0], func(t *testing.T) {
			l := l.in(t)
			l.Build("work", build+flags)
			wantShapes, wantCounts := l.uftrace("./work")
			if len(wantShapes) < 4 {
				t.Fatalf("uftrace saw %d threads", len(wantShapes))
			}
			l.record("--calls", "./work")
			// uftrace leaves out a template's arguments.
			tree, counts := l.rows("report --tree"), map[string]int{}
			for i := range tree {
				tree[i].Name = templated.ReplaceAllString(tree[i].Name, "")
			}
			for function, n := range l.counts() {
				counts[templated.ReplaceAllString(function, "")] += n
			}
			equal(t, "the counts", counts, wantCounts)
			equal(t, "the nesting", shapes(tree), wantShapes)
		})
	}
}
