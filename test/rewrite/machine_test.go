package rewrite_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// machine builds and runs programs for an architecture, with an emulator if it is not the host's.
type machine struct {
	name, triple string
}

var machines = []machine{{"amd64", "x86_64"}, {"arm64", "aarch64"}}

func eachMachine(t *testing.T, test func(*testing.T, machine)) {
	t.Parallel()
	for _, m := range machines {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			test(t, m)
		})
	}
}

// build is like [testprog.Dir.Build] for a command line that starts with gcc or g++.
func (m machine) build(dir *testprog.Dir, name, commandLine string) string {
	return dir.Build(name, m.triple+"-linux-gnu-"+commandLine)
}

func (m machine) run(dir *testprog.Dir, program string, args ...string) testprog.Result {
	if m.name == runtime.GOARCH {
		return dir.Run(program, args...)
	}
	return dir.Run("qemu-"+m.triple, append([]string{"-L", "/usr/" + m.triple + "-linux-gnu", program}, args...)...)
}

// expectSame runs a program and its patched copy.
func (m machine) expectSame(t *testing.T, dir *testprog.Dir, original, patched string) {
	t.Helper()
	want, got := m.run(dir, original), m.run(dir, patched)
	if want.Status != 0 || strings.TrimSpace(want.Stdout) == "" {
		t.Fatalf("the original does not work: %+v", want)
	}
	if got != want {
		t.Errorf("the patched program gave\n%#v\nand the original\n%#v", got, want)
	}
}
