// Package inject makes a new program run a stub before its first instruction. It
// seizes one thread with ptrace for the length of that thread's exec. If sonde dies
// at any moment, the kernel lets the thread go, and it runs with the stub or without.
//
// All calls must come from one locked operating-system thread.
package inject

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Tracee is a thread that is about to call exec.
type Tracee struct {
	PID, TID int32
	// Child says that the process is sonde's own child, whose status others wait for.
	Child bool

	leaving bool
	// files are to be passed to the stub, which is being watched for its socket pair.
	files []*os.File
	pair  func() (int, error)
	calls int // the stops at system calls so far
}

// State is what Poll has found.
type State int

// The states.
const (
	Running State = iota
	AtExec        // the new program waits for Start or Detach
	Done          // the thread is no longer traced
)

// Seize starts to trace a thread, without stopping it.
func Seize(pid, tid int32) (*Tracee, error) {
	t := &Tracee{PID: pid, TID: tid}
	return t, t.ptrace(unix.PTRACE_SEIZE, 0, unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_TRACESYSGOOD)
}

func (t *Tracee) ptrace(request int, address, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t.TID), address, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// The codes of waitid for a tracee's stop, and its status.
const (
	trapped     = 4
	execStop    = int32(unix.SIGTRAP) | unix.PTRACE_EVENT_EXEC<<8
	syscallStop = int32(unix.SIGTRAP) | 0x80
)

// childInfo is siginfo_t as waitid fills it in.
type childInfo struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

func wait(id int32, flags int) (info childInfo, err error) {
	flags |= unix.WSTOPPED | unix.WNOHANG | unix.WALL | unix.WNOTHREAD
	return info, unix.Waitid(unix.P_PID, int(id), (*unix.Siginfo)(unsafe.Pointer(&info)), flags, nil)
}

// Poll deals with the thread's next stop, if it has one. It only peeks at a stop:
// once that was waited for, the thread would lose its signal if sonde died.
func (t *Tracee) Poll() (State, error) {
	info, err := wait(t.TID, unix.WEXITED|unix.WNOWAIT)
	if err != nil && t.TID != t.PID { // An exec gives it the process's ID.
		t.TID = t.PID
		info, err = wait(t.TID, unix.WEXITED|unix.WNOWAIT)
	}
	switch {
	case errors.Is(err, unix.EINTR), err == nil && info.pid == 0:
		return Running, nil
	case err != nil:
		return Done, nil
	case info.code != trapped:
		if !t.Child || t.TID != t.PID {
			_, _ = wait(t.TID, unix.WEXITED) // Its parent learns of its end only after this.
		}
		return Done, nil
	}
	signal := uintptr(info.status)
	if info.status>>8 != 0 || info.status == syscallStop {
		signal = 0
	}
	switch {
	case info.status == execStop:
		_, _ = wait(t.TID, 0) // Until then, ptrace refuses a thread whose ID has changed.
		return AtExec, nil
	case info.status == syscallStop && t.calls == 2: // After the end of the exec and the start of socketpair.
		err = t.pass()
	case t.leaving:
	case info.status>>8 == unix.PTRACE_EVENT_STOP && info.status&0xff != int32(unix.SIGTRAP): // Job control has stopped it.
		_ = t.ptrace(unix.PTRACE_LISTEN, 0, 0) // This and the others fail only if it was killed, as the next Poll finds.
		return Running, nil
	case t.files != nil:
		if info.status == syscallStop {
			t.calls++
		}
		_ = t.ptrace(unix.PTRACE_SYSCALL, 0, signal)
		return Running, nil
	default:
		_ = t.ptrace(unix.PTRACE_CONT, 0, signal)
		return Running, nil
	}
	return t.detach(signal), err
}

// Leave has Poll let go of a thread that is running.
func (t *Tracee) Leave() {
	if !t.leaving {
		t.leaving = true
		_ = t.ptrace(unix.PTRACE_INTERRUPT, 0, 0) // It fails only if the thread is gone.
	}
}

// Detach lets a new program run as it is.
func (t *Tracee) Detach() State { return t.detach(0) }

func (t *Tracee) detach(signal uintptr) State {
	if t.ptrace(unix.PTRACE_DETACH, 0, signal) != nil {
		return Running // It was killed, and has to be waited for.
	}
	return Done
}

// pass puts the files into the stub's socket pair.
func (t *Tracee) pass() error {
	fd, err := t.pair()
	if err != nil {
		return err
	}
	process, err := unix.PidfdOpen(int(t.PID), 0)
	if err != nil {
		return fmt.Errorf("pidfd_open: %w", err)
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return fmt.Errorf("pidfd_getfd: %w", err)
	}
	defer unix.Close(socket)
	return unix.Sendmsg(socket, nil, unix.UnixRights(int(t.files[0].Fd()), int(t.files[1].Fd())), nil, unix.MSG_DONTWAIT)
}
