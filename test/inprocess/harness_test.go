// Package inprocess_test runs the in-process engine on real programs, as a user
// with no privileges.
package inprocess_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const (
	nobody = 65534
	gcc    = "gcc -g -pthread -finstrument-functions "
)

// lab is a folder with sonde and the sources of testdata, open to every user.
type lab struct {
	*testprog.Dir
	t *testing.T
}

func newLab(t *testing.T, files testprog.Files) lab {
	t.Helper()
	l := lab{testprog.NewDir(t, files), t}
	testprog.Check(t, os.CopyFS(l.Path, os.DirFS("testdata")))
	l.Must("install", "-m755", testprog.Sonde(t), "sonde")
	l.Must("chmod", "777", l.Path, filepath.Dir(l.Path))
	return l
}

// in returns the lab for a subtest.
func (l lab) in(t *testing.T) lab { return lab{l.Dir, t} }

// user prepares a command that has no privileges.
func (l lab) user(program string, args ...string) *exec.Cmd {
	cmd := l.Command(program, args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// sonde runs a command line, which is split at spaces up to the words in rest.
func (l lab) sonde(line string, rest ...string) testprog.Result {
	l.t.Helper()
	return testprog.Finish(l.t, l.user("./sonde", append(strings.Fields(line), rest...)...))
}

// start is like sonde, but does not wait.
func (l lab) start(line string, rest ...string) *testprog.Job {
	args := append(strings.Fields("./sonde "+line), rest...)
	if os.Geteuid() == 0 {
		args = append(strings.Fields("setpriv --reuid=65534 --regid=65534 --clear-groups"), args...)
	}
	return l.Start(args[0], args[1:]...)
}

// record makes trace.sonde. The command must print and end as it does without
// sonde, and nothing may be lost. It returns sonde's notes.
func (l lab) record(flags string, command ...string) (notes string) {
	l.t.Helper()
	plain := testprog.Finish(l.t, l.user(command[0], command[1:]...))
	traced := l.sonde("record "+flags+" --", command...)
	var own string
	for line := range strings.Lines(traced.Stderr) {
		if strings.HasPrefix(line, "sonde: ") || strings.HasPrefix(line, "  ") {
			notes += line
		} else {
			own += line
		}
	}
	if traced.Stderr = own; traced != plain {
		l.t.Fatalf("%q behaves differently (-plain +traced):\n%s%s", command, cmp.Diff(plain, traced), notes)
	}
	l.contains(notes, " 0 lost")
	return notes
}

func (l lab) contains(text string, parts ...string) {
	l.t.Helper()
	testprog.Contains(l.t, text, parts...)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.3000s", what, diff)
	}
}

// row has what the tests need of any line of JSON.
type row struct {
	Kind, Name, Function, Object, Comm, Path string
	PID, TID, Depth, Calls                   int
	Time                                     int64 `json:"time_ns"`
	Duration                                 int64 `json:"duration_ns"`
	Values                                   struct {
		Path, Base, Symbol, Address string
		BuildID                     string `json:"build_id"`
		Size, Mtime, Count, N       int64
	}
	Stack, Frames []struct {
		Function string
		Line     int
	}
}

func (l lab) parse(text string) []row {
	l.t.Helper()
	return testprog.JSONLines[row](l.t, text)
}

// rows runs a command of sonde's that has to succeed, with --json.
func (l lab) rows(line string) []row {
	l.t.Helper()
	verb, rest, _ := strings.Cut(line, " ")
	return l.parse(l.Must("./sonde", strings.Fields(verb+" --json "+rest)...))
}

// counts returns the calls of each function in trace.sonde.
func (l lab) counts() map[string]int {
	counts := map[string]int{}
	for _, r := range l.rows("report --top") {
		counts[r.Function] += r.Calls
	}
	return counts
}

// shapes returns each thread's calls, sorted, as in "main(a b(c))". A call that
// did not return has a mark: ! if unwound, ~ if unfinished, ? if its end is lost.
func shapes(tree []row) (all []string) {
	threads := map[int]*strings.Builder{}
	for _, r := range tree {
		if threads[r.TID] == nil {
			threads[r.TID] = &strings.Builder{}
		}
		if mark, ok := map[string]string{"return": "", "unwound": "!", "unfinished": "~", "end_lost": "?"}[r.Kind]; ok {
			threads[r.TID].WriteString(")" + mark + " ")
		} else if r.Kind == "call" {
			threads[r.TID].WriteString(r.Name + "(")
		}
	}
	for _, b := range threads {
		all = append(all, tidy(b.String()))
	}
	slices.Sort(all)
	return all
}

func tidy(shape string) string {
	return strings.TrimSpace(strings.NewReplacer("()", "", " )", ")").Replace(shape))
}

// expect checks the shapes of trace.sonde.
func (l lab) expect(want ...string) {
	l.t.Helper()
	equal(l.t, "the calls", shapes(l.rows("report --tree")), slices.Sorted(slices.Values(want)))
}
