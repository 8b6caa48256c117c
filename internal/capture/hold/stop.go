package hold

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// siginfo is the kernel's siginfo_t, with the fields of SIGCHLD.
type siginfo struct {
	_, _, code, _  int32
	pid, _, status int32
	_              [100]byte
}

// Values of siginfo.code.
const (
	codeBreakpoint = 1    // TRAP_BRKPT
	codeTrapped    = 4    // CLD_TRAPPED
	codeStopped    = 5    // CLD_STOPPED
	codeKernel     = 0x80 // SI_KERNEL
)

func wait(idType int, tid int32, flags int) (info siginfo, err error) {
	flags |= unix.WEXITED | unix.WALL | unix.WNOTHREAD
	return info, unix.Waitid(idType, int(tid), (*unix.Siginfo)(unsafe.Pointer(&info)), flags, nil)
}

// handleNext waits for a thread to stop or end, and sends it on its way.
func (h *Holder) handleNext() error {
	// Collecting a stop takes its signal from the thread, which would lose it
	// if sonde died before handing it back. So only look.
	info, err := wait(unix.P_ALL, 0, unix.WNOWAIT)
	if err != nil {
		return err
	}
	tid, sig, cause := info.pid, unix.Signal(info.status&0xff), info.status>>8
	switch {
	case info.code != codeTrapped && info.code != codeStopped:
		h.handler.Ended(tid)
		delete(h.threads, tid)
		_, _ = wait(unix.P_PID, tid, unix.WNOHANG)
	case cause == 0:
		h.deliver(tid, sig)
	case cause == unix.PTRACE_EVENT_EXEC:
		h.execed(tid)
	case cause == unix.PTRACE_EVENT_STOP:
		h.trapped(tid, sig)
	default: // The parent's side of a fork or clone. The child has a stop of its own.
		h.resume(tid, true)
	}
	return nil
}

func (h *Holder) deliver(tid int32, sig unix.Signal) {
	if sig == unix.SIGTRAP && h.backsOverBreakpoint(tid) {
		h.resume(tid, true)
		return
	}
	if h.options.Asks(sig) {
		info := pendingSignal(tid)
		if info.code == codeKernel {
			// Here collecting is right: a request to pause must not outlive sonde.
			_, _ = wait(unix.P_PID, tid, unix.WNOHANG|unix.WSTOPPED)
		}
		// A request merges with the program's own signal, if one is pending.
		if asked, keep := h.handler.Paused(tid); asked && info.code == codeKernel {
			h.resume(tid, keep)
			return
		}
	}
	restartEndlessWait(tid)
	_ = ptrace(unix.PTRACE_CONT, tid, uintptr(sig))
}

// pendingSignal describes the signal for which a thread has stopped.
func pendingSignal(tid int32) (info siginfo) {
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	return info
}

// backsOverBreakpoint puts a thread back on its breakpoint, if the handler mends that.
func (h *Holder) backsOverBreakpoint(tid int32) bool {
	var regs unix.PtraceRegs
	code := pendingSignal(tid).code
	if unix.PtraceGetRegs(int(tid), &regs) != nil {
		return false
	}
	switch {
	case addr.Host() == addr.AMD64 && code == codeKernel:
		regs.SetPC(regs.PC() - 1)
	case addr.Host() != addr.ARM64 || code != codeKernel && code != codeBreakpoint:
		return false
	}
	return h.handler.Trapped(tid, addr.Runtime(regs.PC())) && unix.PtraceSetRegs(int(tid), &regs) == nil
}

func (h *Holder) execed(pid int32) {
	// After an exec by another thread, ptrace refuses until the stop is collected.
	if info, err := wait(unix.P_PID, pid, unix.WNOHANG|unix.WSTOPPED); err != nil || info.code != codeTrapped {
		return
	}
	former, err := unix.PtraceGetEventMsg(int(pid))
	if err != nil {
		return
	}
	delete(h.threads, int32(former))
	h.threads[pid] = true
	h.resume(pid, h.handler.Execed(pid, int32(former) == pid))
}

// trapped handles a thread's first stop, an interrupt, and the start and end of
// a job-control stop, for which sig is not SIGTRAP.
func (h *Holder) trapped(tid int32, sig unix.Signal) {
	keep := true
	if !h.threads[tid] {
		h.threads[tid] = true
		if isProcess := unix.Tgkill(int(tid), int(tid), 0) != unix.ESRCH; isProcess {
			keep = h.handler.Started(tid)
		}
	} else if sig == unix.SIGTRAP {
		_, keep = h.handler.Paused(tid)
	}
	h.handler.Stopped(tid, sig != unix.SIGTRAP)
	if keep && sig != unix.SIGTRAP {
		_ = ptrace(unix.PTRACE_LISTEN, tid, 0)
		return
	}
	h.resume(tid, keep)
}

// resume fails only for a thread that was killed meanwhile, whose end comes next.
func (h *Holder) resume(tid int32, keep bool) {
	if keep {
		_ = ptrace(unix.PTRACE_CONT, tid, 0)
	} else if ptrace(unix.PTRACE_DETACH, tid, 0) == nil {
		delete(h.threads, tid)
	}
}
