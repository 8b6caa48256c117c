// Package debugger runs plans without root and without an engine: it stops a
// child at each site with ptrace, and has the reference interpreter read the
// registers and memory there. So a test of it tests the planning alone.
//
// It suits fixtures in which one thread at a time runs the probed code, since a
// breakpoint is lifted while a thread steps over it.
package debugger

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// session is one run of a program.
type session struct {
	t      testing.TB
	memory *os.File
	// unmapped are the files that have plans, and that the program has yet to load.
	unmapped    []*file
	breakpoints map[uint64]*breakpoint
	// repeating has the starts whose next pass does not count.
	repeating map[*event.Schema]bool
	events    []event.Event
}

type breakpoint struct {
	file     *file
	original []byte
}

// Trace runs the program "prog" of a folder to its end, and returns the events
// of the probes and what the program printed. A probe may be in any library of
// that folder which is loaded by the time that an earlier probe is hit.
func Trace(t testing.TB, dir *testprog.Dir, options resolve.Options, probes ...string) (events []event.Event, printed string) {
	t.Helper()
	s := &session{t: t, breakpoints: map[uint64]*breakpoint{}, repeating: map[*event.Schema]bool{}}
	libraries, _ := filepath.Glob(dir.Join("*.so"))
	for _, path := range append([]string{dir.Join("prog")}, libraries...) {
		m, err := module.Open(path, nil)
		testprog.Check(t, err)
		t.Cleanup(func() { m.Close() })
		s.unmapped = append(s.unmapped, &file{Module: m, actions: map[addr.Linked][]action{}})
	}
	s.plan(probes, options)

	out, err := os.Create(dir.Join("printed"))
	testprog.Check(t, err)
	defer out.Close()
	runtime.LockOSThread() // A tracer is a thread.
	defer runtime.UnlockOSThread()
	pid, err := syscall.ForkExec(dir.Join("prog"), []string{"./prog"}, &syscall.ProcAttr{
		Dir: dir.Path, Files: []uintptr{0, out.Fd(), 2}, Env: []string{"GODEBUG=asyncpreemptoff=1"}, Sys: &syscall.SysProcAttr{Ptrace: true},
	})
	testprog.Check(t, err)
	s.run(pid)
	text, err := os.ReadFile(out.Name())
	testprog.Check(t, err)
	return s.events, string(text)
}

func (s *session) wait(tid int) (int, unix.WaitStatus) {
	for {
		var status unix.WaitStatus
		if stopped, err := unix.Wait4(tid, &status, unix.WALL|unix.WNOTHREAD, nil); !errors.Is(err, unix.EINTR) {
			testprog.Check(s.t, err)
			return stopped, status
		}
	}
}

func (s *session) run(pid int) {
	s.wait(pid)
	testprog.Check(s.t, unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL))
	var err error
	s.memory, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), os.O_RDWR, 0)
	testprog.Check(s.t, err)
	defer s.memory.Close()
	s.insertBreakpoints(pid)
	testprog.Check(s.t, unix.PtraceCont(pid, 0))
	for {
		tid, status := s.wait(-1)
		signal := status.StopSignal()
		switch {
		case !status.Stopped() && tid == pid:
			if status.ExitStatus() != 0 {
				s.t.Fatalf("the program ended with wait status %#x", status)
			}
			return
		case !status.Stopped():
			continue
		case signal == unix.SIGSTOP, status.TrapCause() == unix.PTRACE_EVENT_CLONE: // A thread has started.
			signal = 0
		case signal == unix.SIGTRAP:
			s.hit(&thread{tid: tid, memory: s.memory})
			s.insertBreakpoints(pid)
			signal = 0
		}
		_ = unix.PtraceCont(tid, int(signal)) // It fails if another thread has just ended the process.
	}
}

// insertBreakpoints looks for files that have been loaded since it last ran.
func (s *session) insertBreakpoints(pid int) {
	if len(s.unmapped) == 0 {
		return
	}
	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	testprog.Check(s.t, err)
	s.unmapped = slices.DeleteFunc(s.unmapped, func(f *file) bool {
		before, _, found := strings.Cut(string(mappings), " "+f.Path()+"\n")
		if !found {
			return false
		}
		var start addr.Runtime
		_, err := fmt.Sscanf(before[strings.LastIndex(before, "\n")+1:], "%x-", &start)
		testprog.Check(s.t, err)
		f.bias, _ = f.ELF().Bias(start, 0, true) // The first mapping has the header.
		for at := range maps.Keys(f.actions) {
			s.breakpoints[uint64(at)+f.bias] = &breakpoint{f, f.ELF().At(at)[:len(host.breakpoint)]}
			s.write(uint64(at)+f.bias, host.breakpoint)
		}
		return true
	})
}

func (s *session) write(at uint64, code []byte) {
	_, err := s.memory.WriteAt(code, int64(at))
	testprog.Check(s.t, err)
}

// hit runs the actions of a breakpoint, and steps over it.
func (s *session) hit(t *thread) {
	pc := t.rewind()
	b := s.breakpoints[pc]
	t.bias = b.file.bias
	for _, act := range b.file.actions[addr.Linked(pc-t.bias)] {
		act(t)
	}
	s.write(pc, b.original)
	for signal := unix.Signal(0); signal != unix.SIGTRAP; {
		testprog.Check(s.t, unix.PtraceSingleStep(t.tid))
		_, status := s.wait(t.tid)
		if signal = status.StopSignal(); signal != unix.SIGTRAP && signal != unix.SIGURG { // Go sends itself that.
			s.t.Fatalf("stepping over %#x gave wait status %#x", pc, status)
		}
	}
	s.write(pc, host.breakpoint)
}
