// Package stress_test uses sonde hard. The traced program's output must equal
// that of a run without sonde, the events seen and lost must add up to the calls
// made, and nothing may be left behind.
//
// The defaults suit CI. For a long run:
//
//	go test ./test/stress -scale 25 -seed 2
package stress_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var (
	scale = flag.Int("scale", 1, "multiplies the rounds; 125 makes 1,000 attach and detach cycles, and needs -patience 20m")
	seed  = flag.Uint64("seed", 1, "chooses the random moments")
)

// exitStatus is what the programs exit with.
const exitStatus = 7

// rig is a program of testdata, which answers each line of input alike.
type rig struct {
	*testprog.Dir
	t       *testing.T
	sonde   string
	command []string
	answer  string // as it is without sonde
	calls   int    // that one answer takes
	random  *rand.Rand
}

func newRig(t *testing.T, program string, args ...string) *rig {
	t.Helper()
	testprog.NeedRoot(t)
	r := &rig{
		Dir: testprog.NewDir(t, nil), t: t, sonde: testprog.Sonde(t),
		command: append([]string{"./" + program}, args...), random: rand.New(rand.NewPCG(*seed, 0)),
	}
	testprog.Check(t, os.CopyFS(r.Path, os.DirFS("testdata")))
	r.Build(program, "gcc -g -pthread "+program+".c -ldl")
	if program == "storm" {
		r.Build("liba.so", "gcc -g -fPIC -shared -DBIAS=1 plugin.c")
		r.Build("libb.so", "gcc -g -fPIC -shared -DBIAS=2 plugin.c")
	}
	alone := r.alone()
	alone.Proceed()
	r.answer = alone.Await("")
	r.calls = number(t, `(\d+) calls`, r.answer)
	r.finish(alone, exitStatus)
	return r
}

func (r *rig) alone() *testprog.Job { return r.Start(r.command[0], r.command[1:]...) }

var engine = flag.String("engine", "kernel", "the engine for commands")

func (r *rig) launch(args ...string) *testprog.Job {
	return r.Start(r.sonde, slices.Concat(args, []string{"--engine", *engine, "--"}, r.command)...)
}

func (r *rig) attach(target *testprog.Job, args ...string) *testprog.Job {
	return r.Start(r.sonde, append(args, "-p", strconv.Itoa(target.PID))...)
}

// serving starts the program, and waits until it is past its start.
func (r *rig) serving() *testprog.Job {
	target := r.alone()
	r.ask(target)
	return target
}

func (r *rig) ask(j *testprog.Job) {
	r.t.Helper()
	j.Proceed()
	r.hear(j)
}

func (r *rig) hear(j *testprog.Job) {
	r.t.Helper()
	if got := j.Await(""); got != r.answer {
		r.t.Fatalf("the program says %q, and without sonde %q\n%s", got, r.answer, j.Stderr())
	}
}

// finish ends a job's input, and returns its stderr once its whole group is gone.
func (r *rig) finish(j *testprog.Job, status int) string {
	r.t.Helper()
	j.Stdin.Close()
	testprog.Eventually(r.t, "the end of the job", func() bool { return len(members(j)) == 0 })
	rest, _ := io.ReadAll(j.Stdout)
	result := j.Finish()
	if result.Status != status || len(rest) > 0 {
		r.t.Fatalf("status %d, want %d; more output: %.200q\n%s", result.Status, status, rest, result.Stderr)
	}
	return result.Stderr
}

// pause sleeps for a random time up to a limit.
func (r *rig) pause(limit time.Duration) { time.Sleep(time.Duration(r.random.Int64N(int64(limit)))) }

func number(t *testing.T, pattern, text string) int {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in:\n%s", pattern, text)
	}
	n, _ := strconv.Atoi(match[1])
	return n
}

type event struct {
	Kind   string
	Time   int64 `json:"time_ns"`
	TID    int
	Values struct {
		N, Levels, Count int
		Result           int `json:"$retval"`
	}
	Stack []struct{ Function string }
}

// tally is what a run's output adds up to.
type tally struct{ seen, lost int }

// count reads JSON events, which must be in order, and shows each to visit.
func (r *rig) count(from io.Reader, visit func(*event)) (n tally) {
	r.t.Helper()
	for decoder, last := json.NewDecoder(bufio.NewReader(from)), int64(0); decoder.More(); {
		var e event
		testprog.Check(r.t, decoder.Decode(&e))
		if e.Time < last {
			r.t.Fatalf("after time %d comes %+v", last, e)
		}
		if last = e.Time; e.Kind == "lost" {
			n.lost += e.Values.Count
			continue
		}
		if n.seen++; visit != nil {
			visit(&e)
		}
	}
	return n
}

func (r *rig) countFile(name string, visit func(*event)) tally {
	r.t.Helper()
	f, err := os.Open(r.Join(name))
	testprog.Check(r.t, err)
	defer f.Close()
	return r.count(f, visit)
}

// balance checks that the output and the summary both account for every call.
func (r *rig) balance(n tally, notes string, answers int) {
	r.t.Helper()
	if summary := (tally{number(r.t, `(\d+) events?,`, notes), number(r.t, `(\d+) lost`, notes)}); summary != n || n.seen+n.lost != answers*r.calls {
		r.t.Errorf("%d calls gave %+v\n%s", answers*r.calls, n, notes)
	}
}

// members returns the live processes of a job's group.
func members(j *testprog.Job) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if group, err := unix.Getpgid(pid); pid != 0 && err == nil && group == j.PID &&
			(testprog.State(pid) != "Z" || testprog.Status(pid, "Threads") != "1") {
			pids = append(pids, pid)
		}
	}
	return pids
}

// untouched checks that a process at rest has its files' code, and that none of
// its threads is traced or stopped.
func (r *rig) untouched(pid int) {
	r.t.Helper()
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks {
		tid, _ := strconv.Atoi(task.Name())
		if state, tracer := testprog.State(tid), testprog.Status(tid, "TracerPid"); strings.EqualFold(state, "t") || tracer > "0" {
			r.t.Fatalf("thread %d is in state %s, with tracer %s", tid, state, tracer)
		}
	}
	if path := r.probedFile(pid); path != "" {
		r.t.Fatalf("a breakpoint is left in %s", path)
	}
}

// probedFile returns a file whose code differs in a process, if there is one.
func (r *rig) probedFile(pid int) string {
	r.t.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	testprog.Check(r.t, err)
	code := regexp.MustCompile(`(?m)^(\w+)-(\w+) r-xp (\w+) .*? (/.*)$`).FindAllStringSubmatch(string(maps), -1)
	if len(code) == 0 {
		r.t.Fatalf("no code in:\n%s", maps)
	}
	for _, m := range code {
		var start, end, offset int64
		_, _ = fmt.Sscanf(strings.Join(m[1:4], " "), "%x %x %x", &start, &end, &offset)
		if !bytes.Equal(r.read(fmt.Sprintf("/proc/%d/mem", pid), start, end-start), r.read(m[4], offset, end-start)) {
			return m[4]
		}
	}
	return ""
}

func (r *rig) read(path string, offset, size int64) []byte {
	f, err := os.Open(path)
	testprog.Check(r.t, err)
	defer f.Close()
	content := make([]byte, size)
	_, _ = f.ReadAt(content, offset) // Past a file's end, a page has zeros too.
	return content
}

// object is a BPF program, map or link: the command that lists its kind, and its ID.
type object struct {
	next uintptr
	id   uint32
}

// objects returns those that a process has open.
func objects(pid int) (all []object) {
	next := map[string]uintptr{"prog": unix.BPF_PROG_GET_NEXT_ID, "map": unix.BPF_MAP_GET_NEXT_ID, "link": unix.BPF_LINK_GET_NEXT_ID}
	ids := regexp.MustCompile(`(prog|map|link)_id:\s*(\d+)`)
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, path := range paths {
		info, _ := os.ReadFile(path)
		for _, m := range ids.FindAllStringSubmatch(string(info), -1) {
			id, _ := strconv.Atoi(m[2])
			all = append(all, object{next[m[1]], uint32(id)})
		}
	}
	return all
}

func (o object) exists() bool {
	attr := [2]uint32{o.id - 1}
	_, _, errno := unix.Syscall(unix.SYS_BPF, o.next, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	return errno == 0 && attr[1] == o.id
}

// freed waits until the kernel has none of the objects.
func (r *rig) freed(all []object) {
	r.t.Helper()
	if len(all) == 0 {
		r.t.Fatal("sonde was never seen with a BPF object")
	}
	testprog.Eventually(r.t, "the kernel to free sonde's objects", func() bool {
		all = slices.DeleteFunc(all, func(o object) bool { return !o.exists() })
		return len(all) == 0
	})
}
