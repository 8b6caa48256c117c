package launch

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childSetup is all that the child needs, made ahead since it cannot allocate.
type childSetup struct {
	path                *byte
	args, env           []*byte
	parentEnd, childEnd uintptr
	actions             [signalCount]sigaction
	mask                uint64
	openFiles           unix.Rlimit
	message             byte
}

// fork starts a copy of sonde that waits on childEnd and then runs the command.
// os/exec cannot: it offers no pause before the exec other than PTRACE_TRACEME,
// which kills the child if its tracer dies, and it resets ignored signals.
func fork(c Command, parentEnd, childEnd int) (int32, error) {
	r := &childSetup{parentEnd: uintptr(parentEnd), childEnd: uintptr(childEnd), mask: initial().mask}
	var errs [4]error
	r.path, errs[0] = syscall.BytePtrFromString(c.Path)
	r.args, errs[1] = syscall.SlicePtrFromStrings(c.Args)
	r.env, errs[2] = syscall.SlicePtrFromStrings(c.Env)
	r.openFiles, errs[3] = initialFileLimit()
	if err := errors.Join(errs[:]...); err != nil {
		return 0, err
	}
	for sig, handler := range initial().handlers {
		if handler == sigIgnore {
			r.actions[sig].handler = sigIgnore
		}
	}

	// Capabilities on sonde's file would close the child to sonde's own ptrace. They
	// still close it to anyone who lacks them.
	if was, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); was != 1 && unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) == nil {
		defer unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) //nolint:errcheck // It has just worked.
	}
	var pid uintptr
	err := withSignalsBlocked(func() error { // No Go signal handler may run in the child.
		var errno syscall.Errno
		if pid, errno = r.run(); errno != 0 {
			return errno
		}
		return nil
	})
	return int32(pid), err
}

// initialFileLimit returns RLIMIT_NOFILE as it was before package syscall raised
// it. That package puts it back ahead of an exec, even one that then fails.
func initialFileLimit() (initial unix.Rlimit, err error) {
	var raised unix.Rlimit
	if err := unix.Prlimit(0, unix.RLIMIT_NOFILE, nil, &raised); err != nil {
		return initial, err
	}
	_ = syscall.Exec("", nil, nil)
	err = unix.Prlimit(0, unix.RLIMIT_NOFILE, &raised, &initial)
	return initial, err
}

// run forks, and returns only in the parent. The child has no Go runtime: it
// must not allocate, grow its stack or call anything that could.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (r *childSetup) run() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	call(unix.SYS_CLOSE, r.parentEnd, 0, 0, 0)
	for sig := range uintptr(signalCount) {
		call(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&r.actions[sig])), 0, sigsetSize)
	}
	call(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&r.openFiles)), 0)
	call(unix.SYS_READ, r.childEnd, uintptr(unsafe.Pointer(&r.message)), 1, 0)
	if r.message != 0 {
		call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&r.mask)), 0, sigsetSize)
		_, _, errno = syscall.RawSyscall6(unix.SYS_EXECVE,
			uintptr(unsafe.Pointer(r.path)), uintptr(unsafe.Pointer(&r.args[0])), uintptr(unsafe.Pointer(&r.env[0])), 0, 0, 0)
		r.message = byte(errno)
		call(unix.SYS_WRITE, r.childEnd, uintptr(unsafe.Pointer(&r.message)), 1, 0)
	}
	for {
		call(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
}

// call makes a system call whose failure the child can do nothing about.
//
//go:nosplit
//go:norace
func call(trap, a, b, c, d uintptr) { _, _, _ = syscall.RawSyscall6(trap, a, b, c, d, 0, 0) }
