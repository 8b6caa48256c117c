// Package hold pauses processes at a fork, at an exec and on request, so that
// probes can be put in place before they run on.
//
// It uses PTRACE_SEIZE with no system-call stops. The kernel undoes that when
// the tracing thread ends, so no process stays paused if sonde dies. Signals and
// job control pass through.
package hold

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Handler is told of each pause, which lasts until it returns. Its methods are
// called one at a time. Unless keep is true, the thread is let go for good.
type Handler interface {
	// Started reports a new process, before its first instruction.
	Started(pid int32) (keep bool)
	// Execed reports a new program, before its first instruction. byMain says
	// that the main thread made the call.
	Execed(pid int32, byMain bool) (keep bool)
	// Paused reports a thread that got a hold signal or [Holder.Interrupt].
	// asked says that the pause was asked for; if not, the signal is delivered.
	Paused(tid int32) (asked, keep bool)
	// Trapped reports a thread that has met a breakpoint at an address. If that is
	// now mended, the thread runs the instruction there instead of getting SIGTRAP.
	Trapped(tid int32, at addr.Runtime) (mended bool)
	// Stopped reports that job control has stopped a thread, or let it go on.
	Stopped(tid int32, stopped bool)
	// Ended reports a thread's end, before the holder collects its status: for
	// sonde's own child, this is the last chance to do so.
	Ended(tid int32)
}

// Options says what pauses a process.
type Options struct {
	// Children holds new processes too.
	Children bool
	// Asks reports whether a signal asks for a pause when the kernel sends it.
	Asks func(unix.Signal) bool
}

// Holder is the thread that traces.
type Holder struct {
	handler Handler
	options Options
	tid     int

	requests chan func()
	done     chan struct{}
	release  sync.Once
	pending  atomic.Int32 // requests on their way
	threads  map[int32]bool
}

// Start returns a holder that holds nothing yet.
func Start(handler Handler, o Options) *Holder {
	h := &Holder{handler: handler, options: o, requests: make(chan func()), done: make(chan struct{}), threads: map[int32]bool{}}
	ready := make(chan struct{})
	goOnOwnThread(func() {
		defer close(h.done)
		h.tid = unix.Gettid()
		allowWake()
		close(ready)
		h.serve()
	})
	<-ready
	return h
}

// goOnOwnThread runs f on a thread that ends with it. Go never ends the main thread.
func goOnOwnThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			goOnOwnThread(f)
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		f()
	}()
	<-locked
}

// Seize begins to hold every thread of a process. It does not interrupt them.
// It must not be called from the handler, and neither must the other methods.
func (h *Holder) Seize(p *proc.Process) error {
	err := errors.New("the hold has ended")
	h.do(func() { err = h.seize(p) })
	return err
}

func (h *Holder) seize(p *proc.Process) error {
	flags := uintptr(unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEEXEC)
	if h.options.Children {
		flags |= unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK
	}
	// A thread that fails is dead, or is held already through its creator.
	failure, held := proc.ErrGone, false
	for again := true; again; {
		tids, err := p.Threads()
		if err != nil {
			return err
		}
		again = false
		for _, tid := range tids {
			if h.threads[tid] {
				held = true
			} else if failure = ptrace(unix.PTRACE_SEIZE, tid, flags); failure == nil {
				h.threads[tid], held, again = true, true, true
			}
		}
	}
	if held {
		return nil
	}
	switch status, _ := p.Status(); {
	case int(status.Tracer) == h.tid: // A new child's first stop may still be to come.
		return nil
	case !p.Alive(): // The kernel says of a zombie that it is not permitted.
		return proc.ErrGone
	}
	return fmt.Errorf("ptrace: %w", failure)
}

// Interrupt pauses a thread, if it is held.
func (h *Holder) Interrupt(tid int32) {
	h.do(func() { _ = ptrace(unix.PTRACE_INTERRUPT, tid, 0) })
}

// Release lets go of every process, and ends the holder.
func (h *Holder) Release() {
	h.release.Do(func() {
		h.do(nil)
		<-h.done
		// The kernel lets go late in the thread's exit.
		for unix.Tgkill(unix.Getpid(), h.tid, 0) == nil {
			time.Sleep(50 * time.Microsecond)
		}
	})
}

// do runs a request on the holder's thread. A nil one ends it.
func (h *Holder) do(request func()) {
	finished := make(chan struct{})
	wrapped := func() { request(); close(finished) }
	if request == nil {
		wrapped = nil
		close(finished)
	}
	h.pending.Add(1)
	for {
		// A signal that comes just before the thread's wait does not end it: repeat.
		_ = unix.Tgkill(unix.Getpid(), h.tid, wakeSignal)
		select {
		case h.requests <- wrapped:
			<-finished
			return
		case <-h.done:
			return
		case <-time.After(time.Millisecond):
		}
	}
}

func (h *Holder) serve() {
	for idle := true; ; {
		if idle || h.pending.Load() > 0 {
			request := <-h.requests
			if request == nil {
				return
			}
			h.pending.Add(-1)
			request()
		}
		idle = errors.Is(h.handleNext(), unix.ECHILD)
	}
}

// wakeSignal ends the holder's wait. The Go runtime catches it and, with no
// one asking for it, does nothing.
const wakeSignal = unix.Signal(63)

// allowWake makes wakeSignal interrupt this thread's system calls.
func allowWake() {
	const saRestart, sigsetSize = 0x10000000, 8
	var action struct{ handler, flags, restorer, mask uintptr }
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(wakeSignal), 0, uintptr(unsafe.Pointer(&action)), sigsetSize, 0, 0)
	action.flags &^= saRestart
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(wakeSignal), uintptr(unsafe.Pointer(&action)), 0, sigsetSize, 0, 0)
	var set unix.Sigset_t
	set.Val[0] = 1 << (wakeSignal - 1)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &set, nil)
}

func ptrace(request int, tid int32, data uintptr) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
