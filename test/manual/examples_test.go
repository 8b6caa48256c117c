// Package manual checks the README and the pages under docs against the product.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// pages returns each page's text by its path from the top of the repository.
func pages(t *testing.T) map[string]string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(testprog.Root(), "docs", "*.md"))
	testprog.Check(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, filepath.Join(testprog.Root(), "README.md")) {
		text, err := os.ReadFile(path)
		testprog.Check(t, err)
		name, err := filepath.Rel(testprog.Root(), path)
		testprog.Check(t, err)
		texts[name] = string(text)
	}
	return texts
}

type example struct {
	command string
	output  []string
}

// examplesIn returns the commands of a page's console blocks. Those that need a
// reader's own programs or processes stand in other kinds of block.
func examplesIn(page string) (all []example) {
	for _, block := range regexp.MustCompile("(?ms)^```console\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				all = append(all, example{command: command})
			} else if len(all) > 0 {
				all[len(all)-1].output = append(all[len(all)-1].output, line)
			}
		}
	}
	return all
}

// varying is what differs between runs and folders.
var varying = regexp.MustCompile(strings.Join([]string{
	`^ *[\d.]+[num]?s\.\..*`,                  // a histogram's row of durations
	`^ *\d+ +[\d.]+% +[\d.]+%|\d+ samples`,    // shares of samples
	`/(src|tmp|home)/([\w.-]+/)*`,             // folders
	`(\w+ +\d+ +|-\d+ +\[\d+\] +)?\d+\.\d{6}`, // times, and ahead of them other tools' thread IDs
	`\b[\d.]+[num]?s\b`,                       // durations
	`(/| g|pid |id":|_ns":|_ns=)\d+\b`,        // IDs and nanoseconds
	`\b(0x)?[0-9a-f]{8,}\b`,                   // run-time addresses and build IDs
	`\s`,
}, "|"))

func steady(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(varying.ReplaceAllString(line, ""))
	}
	return b.String()
}

// Each page's commands run in order in one folder, and only those with sudo have
// capabilities. Every line that the page shows must be printed, apart from what
// varies and what "…" stands for.
func TestExamples(t *testing.T) {
	testprog.NeedRoot(t)
	testprog.NeedFile(t, "/usr/share/doc/libc6-dbg", "libc6-dbg")
	if version := testprog.NewDir(t, nil).Must("cc", "-dumpversion"); version != "12\n" {
		testprog.Skip(t, "the manual shows the addresses and registers that Debian 12's gcc chooses")
	}
	all, count := pages(t), 0
	for name, page := range all {
		examples := examplesIn(page)
		if strings.Contains(page, "recording in [views.md]") {
			examples = append(examplesIn(all["docs/views.md"])[:2], examples...)
		}
		if count += len(examples); len(examples) > 0 {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				runExamples(t, examples)
			})
		}
	}
	if count < 50 {
		t.Errorf("found only %d examples", count)
	}
}

func runExamples(t *testing.T, examples []example) {
	dir := testprog.NewDir(t, testprog.Files{".bin/sudo": "#!/bin/sh\nexec \"$@\"\n"})
	testprog.Check(t, os.Chmod(dir.Join(".bin/sudo"), 0o755))
	testprog.Check(t, os.Symlink(testprog.Sonde(t), dir.Join(".bin/sonde")))
	dir.Must("cp", "-r", filepath.Join(testprog.Root(), "examples"), ".")
	for _, e := range examples {
		// The mount namespace keeps perf from leaving tracefs mounted.
		shell := []string{"-m", "bash"}
		if !strings.HasPrefix(e.command, "sudo ") {
			shell = []string{"-m", "setpriv", "--bounding-set=-all", "--inh-caps=-all", "bash"}
		}
		r := dir.Run("unshare", append(shell, "-c", `exec 2>&1; PATH=$PWD/.bin:$PATH; export PERF_BUILDID_DIR=$PWD/.debug; `+e.command)...)
		if refused := len(e.output) > 0 && strings.HasPrefix(e.output[0], "sonde: "); r.Status != 0 && !refused {
			t.Fatalf("$ %sended with status %d:\n%s", e.command, r.Status, r.Stdout)
		}
		got := steady(r.Stdout)
		for _, line := range e.output {
			for part := range strings.SplitSeq(line, "…") {
				if !strings.Contains(got, steady(part)) {
					t.Errorf("$ %sprints no line like\n%sbut\n%s", e.command, line, r.Stdout)
				}
			}
		}
	}
}
