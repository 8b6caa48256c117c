package manual

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md from the commands' help")

var (
	flagEntry    = regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )*(--[][\w-]+).*\n(?: {8}.*\n)*`)
	emptySection = regexp.MustCompile(`(?m)^[A-Z][\w ]+:?\n(\n|\z)`)
)

// withoutSeenFlags takes out the flags that an earlier command described in the same words, and names them.
func withoutSeenFlags(help string, seen map[string]bool) (rest string, repeated []string) {
	rest = flagEntry.ReplaceAllStringFunc(help, func(entry string) string {
		words, name := strings.Join(strings.Fields(entry), " "), flagEntry.FindStringSubmatch(entry)[1]
		switch {
		case name == "--help":
		case seen[words]:
			repeated = append(repeated, name)
		default:
			seen[words] = true
			return entry
		}
		return ""
	})
	return strings.TrimSpace(emptySection.ReplaceAllString(rest, "")), repeated
}

// The reference is the commands' own help, below an introduction.
func TestCommandReference(t *testing.T) {
	const name = "docs/commands.md"
	page, dir := pages(t)[name], testprog.NewDir(t, nil)
	want, _, _ := strings.Cut(page, "\n## sonde ")
	commands := []string{"trace", "record", "report"}
	for _, command := range testprog.Commands(t) {
		if !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	seen := map[string]bool{}
	for _, command := range commands {
		help, repeated := withoutSeenFlags(dir.Must(testprog.Sonde(t), command, "--help"), seen)
		want += fmt.Sprintf("\n## sonde %s\n\n```text\n%s\n```\n", command, help)
		if len(repeated) > 0 {
			want += fmt.Sprintf("\nAs above: `%s`.\n", strings.Join(repeated, "`, `"))
		}
	}
	if *update {
		testprog.Check(t, os.WriteFile(filepath.Join(testprog.Root(), name), []byte(want), 0o644))
	} else if diff := cmp.Diff(page, want); diff != "" {
		t.Errorf("%s is out of date; run go test ./test/manual -run Reference -update\n%s", name, diff)
	}
}
