package launch

import (
	"os/exec"
	"reflect"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/object/elffile"
)

const (
	signalCount = 65 // They count from 1.
	sigsetSize  = 8
	sigIgnore   = 1
)

// sigaction is the kernel's struct sigaction.
type sigaction struct{ handler, flags, restorer, mask uintptr }

// swapAction sets a signal's action, unless the new one is nil, and returns the old one.
func swapAction(sig unix.Signal, action *sigaction) (old sigaction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), sigsetSize, 0, 0)
	return old
}

// signalState is what a process passes on through an exec.
type signalState struct {
	handlers [signalCount]uintptr
	mask     uint64
}

// initial is the state that sonde was started with. The Go runtime replaces most
// of it before any other code runs, and only it remembers the original, so that
// is read through sonde's own symbol table. A stripped sonde has what is left.
var initial = sync.OnceValue(func() (s signalState) {
	var mask unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &mask) // Reading it cannot fail.
	s.mask = mask.Val[0]
	if self, err := elffile.Open("/proc/self/exe"); err == nil {
		defer self.Close()
		if known := self.Lookup(reflect.TypeFor[signalState]().PkgPath() + ".anchor"); len(known) == 1 {
			readVariable(self.Lookup("runtime.fwdSig"), known[0], &s.handlers)
			readVariable(self.Lookup("runtime.initSigmask"), known[0], &s.mask)
		}
	}
	for sig := range s.handlers { // It keeps no note of those that it leaves alone.
		if swapAction(unix.Signal(sig), nil).handler == sigIgnore {
			s.handlers[sig] = sigIgnore
		}
	}
	return s
})

// anchor is a variable whose address is known both at run time and by its symbol.
var anchor byte

// readVariable copies a variable of this program, if it was found once and has the right size.
func readVariable[T any](wanted []elffile.Symbol, known elffile.Symbol, into *T) {
	if len(wanted) == 1 && wanted[0].Size == uint64(unsafe.Sizeof(*into)) {
		*into = *(*T)(unsafe.Add(unsafe.Pointer(&anchor), int64(wanted[0].Addr-known.Addr)))
	}
}

// WasIgnored reports whether sonde was started with a signal ignored.
func WasIgnored(sig unix.Signal) bool { return initial().handlers[sig] == sigIgnore }

// Raise gives sonde a signal with its default action: sonde dies.
// Package signal has no way to give a signal that action back.
func Raise(sig unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	caught := swapAction(sig, &sigaction{})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig) // The thread exists.
	swapAction(sig, &caught)
}

// StopIf is [Raise] for a stop signal, if wanted agrees. The signal is pending
// while wanted runs, so that a SIGCONT from then on cancels it.
func StopIf(sig unix.Signal, wanted func() bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var only, before unix.Sigset_t
	only.Val[0] = 1 << (sig - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &only, &before) // None of these calls can fail.
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
	action := sigaction{handler: sigIgnore} // That discards it.
	if wanted() {
		action = sigaction{}
	}
	caught := swapAction(sig, &action)
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &only, nil)
	swapAction(sig, &caught)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

// StartDetached starts a helper of sonde's in a session of its own.
//
// Package os first tries the kernel with a vfork child of its own. Were Ctrl-Z to
// stop that child, sonde could neither go on nor stop, so signals are blocked.
func StartDetached(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	return withSignalsBlocked(cmd.Start)
}

// withSignalsBlocked runs f on a thread that blocks every signal, as do the processes that f makes.
func withSignalsBlocked(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	return f()
}
