// Package testprog is for tests only. It builds fixtures from source, runs
// reference tools, and skips a test whose needs this machine does not meet.
//
// Under CI=true nothing skips: an unmet need fails the test. Under -short, a
// test that needs root, outside data, a download or the sonde binary is left out.
package testprog

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Skip skips the test for the reason given, or fails it under CI=true.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip under CI=true: %s", reason)
	}
	t.Skip(reason)
}

// Long leaves the test out under -short, even in CI.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too long for -short")
	}
}

// NeedRoot skips the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	Long(t)
	if os.Geteuid() != 0 {
		Skip(t, "needs root")
	}
}

// Need returns the path of the first of the programs that is installed, and
// skips the test if none is.
func Need(t testing.TB, program string, alternatives ...string) string {
	t.Helper()
	for _, name := range append([]string{program}, alternatives...) {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Skip(t, "needs "+program+" on PATH")
	return ""
}

// NewestGo is the latest release of Go whose programs the tests trace.
const NewestGo = "go1.27.3"

// NeedGo has the go command fetch a release of itself from the module proxy,
// and skips the test if it cannot.
func NeedGo(t testing.TB, release string) {
	t.Helper()
	Long(t)
	cmd := exec.CommandContext(t.Context(), Need(t, "go"), "version")
	cmd.Env = append(cmd.Environ(), "GOTOOLCHAIN="+release)
	if said, err := cmd.CombinedOutput(); err != nil {
		Skip(t, "needs "+release+": "+string(said))
	}
}

// NeedFile returns path, and skips the test if it does not exist. from says
// where the file comes from, usually a Debian package.
func NeedFile(t testing.TB, path, from string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		Skip(t, "needs "+path+" from "+from)
	}
	return path
}

// Root returns the top folder of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Shared returns the path of outside test data, which lies in a folder named
// "shared" beside the repository, and skips the test if it is not there.
func Shared(t testing.TB, elem ...string) string {
	t.Helper()
	Long(t)
	return NeedFile(t, filepath.Join(Root(), "..", "shared", filepath.Join(elem...)), "the outside test data")
}
