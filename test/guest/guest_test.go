// Package guest_test runs sonde under Debian's kernel in QEMU, for amd64 and arm64.
//
// Each testdata/*.txt is a transcript. A line that starts with "% " runs on the
// host, to build from the sources in testdata, and one with "$ " in the guest. The
// lines after that are its output, in which "..." stands for anything within a line.
// A name that ends in an architecture or a guest, as in _arm64, is for that alone; in
// _old or _new, for kernels before Linux 6.12 or since.
package guest_test

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var kernel = flag.String("kernel", "", "run all transcripts in the backports guest, under this version of Linux")

func TestGuest(t *testing.T) {
	testprog.Long(t)
	for _, guest := range []struct {
		name, arch, age string
		settings        []string // for guest-run
		only            []string // transcripts; none means all
	}{
		{name: "arm64", arch: "arm64", age: "old"},
		{name: "bookworm", arch: "amd64", age: "old"},
		// Each kernel's verifier has its own blind spots.
		{name: "trixie", arch: "amd64", age: "new", settings: []string{"GUEST_SUITE=trixie"}, only: []string{"children", "conditions", "stacks", "threads"}},
		// Linux 7.1 is the last to turn five-byte nops into calls, and the first whose verifier counts the CPUs.
		{name: "backports", arch: "amd64", age: "new", only: []string{"nops", "totals", "waits"}, settings: []string{
			"GUEST_SUITE=trixie-backports", "GUEST_FLAVOR=cloud-amd64", "GUEST_CPUS=1", "GUEST_KERNEL=" + cmp.Or(*kernel, "7.1"),
		}},
	} {
		t.Run(guest.name, func(t *testing.T) {
			t.Parallel()
			arch := guest.arch
			m := newMachine(t, arch, guest.settings)
			files, _ := filepath.Glob("testdata/*.txt")
			for _, file := range files {
				name, only, _ := strings.Cut(strings.TrimSuffix(filepath.Base(file), ".txt"), "_")
				if slices.Contains([]string{"", arch, guest.name, guest.age}, only) && (guest.only == nil || *kernel != "" || slices.Contains(guest.only, name)) {
					t.Run(name, func(t *testing.T) { runTranscript(t, m, name, file) })
				}
			}
			if arch == "arm64" { // The host runs these for its own architecture.
				addRandomPrograms(t, m)
			}
			m.boot(t)
		})
	}
}

// step is a command for the guest, and what it must print.
type step struct {
	line          int
	command, want string
}

func runTranscript(t *testing.T, m *machine, name, file string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var steps []step
	job := m.newJob(t, name)
	for i, line := range strings.Split(string(text), "\n") {
		if command, ok := strings.CutPrefix(line, "% "); ok {
			job.build(command)
		} else if command, ok := strings.CutPrefix(line, "$ "); ok {
			steps = append(steps, step{line: i + 1, command: command})
			job.add(command)
		} else if line != "" && line[0] != '#' {
			steps[len(steps)-1].want += line + "\n"
		}
	}
	for i, r := range job.await() {
		s, got := steps[i], timeless(r.Stdout)
		pattern := strings.ReplaceAll(regexp.QuoteMeta(s.want), `\.\.\.`, ".*")
		if !regexp.MustCompile(`\A`+pattern+`\z`).MatchString(got) || r.Status != 0 {
			t.Errorf("%s:%d: %s\nstatus %d with\n%swant\n%sstderr\n%s", file, s.line, s.command, r.Status, got, s.want, r.Stderr)
		}
	}
}

var varying = regexp.MustCompile(`(?m)^ *\d+\.\d{6} \S+/\d+ (g\d+ )?|  [\d.]+[mun]?s$`)

// timeless drops the time, the thread and the duration from each event.
func timeless(output string) string { return varying.ReplaceAllString(output, "") }
