package testprog

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// patience bounds any one command, so that a hang fails with its output.
var patience = flag.Duration("patience", 5*time.Minute, "how long any one command may run")

// Dir is a folder that holds one test's sources and the programs built there.
type Dir struct {
	Path string
	t    testing.TB
}

// Files maps file names, which may include folders, to their text.
type Files map[string]string

// NewDir writes the files to a folder that is removed when the test ends.
func NewDir(t testing.TB, files Files) *Dir {
	t.Helper()
	d := &Dir{Path: t.TempDir(), t: t}
	for name, text := range files {
		d.Write(name, text)
	}
	return d
}

// Join returns the full path of a file in the folder.
func (d *Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// Write creates or replaces a file in the folder.
func (d *Dir) Write(name, text string) {
	d.t.Helper()
	path := d.Join(name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		d.t.Fatal(err)
	}
}

// Command prepares a command in the folder, with no debuginfod server and a
// cache of its own. It is killed if it outlasts the test. A program named
// without a slash is a tool: the test skips if it is not installed. One named
// as [NewestGo] is, is that release of the go command.
func (d *Dir) Command(program string, args ...string) *exec.Cmd {
	d.t.Helper()
	var release []string
	if strings.HasPrefix(program, "go1.") {
		NeedGo(d.t, program)
		program, release = "go", []string{"GOTOOLCHAIN=" + program}
	}
	if !strings.Contains(program, "/") {
		Need(d.t, program)
	}
	ctx, cancel := context.WithTimeout(d.t.Context(), *patience)
	d.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = d.Path
	cmd.WaitDelay = 5 * time.Second
	cmd.Env = slices.Concat(cmd.Environ(), release, []string{"DEBUGINFOD_URLS=", "LC_ALL=C", "GOROOT="})
	cmd.Env = append(cmd.Env, "XDG_CACHE_HOME="+d.Join(".cache"))
	if cache, err := os.UserCacheDir(); err == nil && os.Getenv("GOCACHE") == "" { // Or Go would build its library anew.
		cmd.Env = append(cmd.Env, "GOCACHE="+filepath.Join(cache, "go-build"))
	}
	return cmd
}

// Result is what a command printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	Status         int // 128+N after signal N
}

// Run runs a command to its end. Only a failure to start it fails the test.
func (d *Dir) Run(program string, args ...string) Result {
	d.t.Helper()
	return Finish(d.t, d.Command(program, args...))
}

// Must runs a command that has to succeed, and returns its standard output.
func (d *Dir) Must(program string, args ...string) string {
	d.t.Helper()
	r := d.Run(program, args...)
	if r.Status != 0 {
		d.t.Fatalf("%s %q: status %d\n%s%s", program, args, r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Build runs a compiler command line such as "gcc -g -O2 main.c", adding
// "-o name", and returns the full path of the result.
func (d *Dir) Build(name, commandLine string) string {
	d.t.Helper()
	words := strings.Fields(commandLine)
	if filepath.Base(words[0]) == "go" || strings.HasPrefix(words[0], "go1.") { // Go wants its flags ahead of the files.
		d.Must(words[0], append([]string{words[1], "-o", name}, words[2:]...)...)
	} else {
		d.Must(words[0], append(words[1:], "-o", name)...)
	}
	return d.Join(name)
}

// Finish runs a prepared command to its end and collects its output.
func Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	r := Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	return r
}

// Sonde returns the path of the sonde binary, built from the current source.
func Sonde(t testing.TB) string {
	t.Helper()
	Long(t)
	path, err := buildSonde()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Commands returns the commands that sonde's help lists.
func Commands(t testing.TB) (names []string) {
	t.Helper()
	_, listing, _ := strings.Cut(NewDir(t, nil).Must(Sonde(t), "help"), "Commands:\n")
	listing, _, _ = strings.Cut(listing, "\n\n")
	for line := range strings.Lines(listing) {
		names = append(names, strings.Fields(line)[0])
	}
	return names
}

// buildSonde builds to one place for all test packages, which take turns. The
// go command does not link again when the binary is up to date.
var buildSonde = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(Root(), ".build")
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(folder)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(folder, "sonde")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/sonde")
	cmd.Dir = Root()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building sonde: %w\n%s", err, out)
	}
	return path, nil
})
