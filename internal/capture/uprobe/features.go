package uprobe

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// permissionError is the refusal that any step may meet first.
type permissionError struct{ cause error }

func (e permissionError) Unwrap() error { return e.cause }

func (permissionError) Error() string {
	if os.Geteuid() == 0 {
		return "not permitted to create uprobes, even as root; see `sonde doctor`"
	}
	return "not permitted to create uprobes; run with sudo, or see `sonde doctor`"
}

// refusedByVerifier tells the verifier's EACCES from that of a security module.
func refusedByVerifier(err error) bool {
	v, ok := errors.AsType[*ebpf.VerifierError](err)
	return ok && len(v.Log) > 0
}

// explain turns the kernel's errors that a user can act on into advice.
func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrPermission) && !refusedByVerifier(err):
		return permissionError{err}
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w\n  raise the limit on open files (ulimit -n)", err)
	}
	return err
}

// The things that a kernel may lack.
var (
	errArch        = errors.New("sonde can trace only on amd64 and arm64")
	errNoBPF       = fmt.Errorf("this kernel has no bpf system call, or a seccomp filter hides it: %w", unix.ENOSYS)
	errNoUprobes   = errors.New("this kernel cannot attach BPF programs to uprobes")
	errNoSleepable = errors.New("this kernel has no sleepable uprobe programs, which came with Linux 6.0")
	errNoMulti     = errors.New("this kernel has no multi-uprobe links, which came with Linux 6.6")
	errThreadMulti = errors.New("this kernel's multi-uprobe links miss all threads but the first, which Linux 6.10 fixed")
)

// probeKernel fails unless programs can be loaded and attached in some way. If
// multi-uprobe links cannot be used, noMulti says why.
func probeKernel() (noMulti, err error) {
	p, err := loadTrivial()
	if err == nil {
		defer p.Close()
		if noMulti = probeMultiLinks(p); noMulti != nil {
			_, err = uprobePMU()
		}
	}
	if err = explain(err); err != nil && !errors.Is(err, os.ErrPermission) {
		err = fmt.Errorf("%w; see `sonde doctor`", err)
	}
	return noMulti, err
}

// loadTrivial loads a program of the kind that sonde generates.
func loadTrivial() (*ebpf.Program, error) {
	if addr.Host() == 0 {
		return nil, errArch
	}
	code := asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}
	p, err := ebpf.NewProgram(programSpec(code, true))
	// Before Linux 5.11, EPERM can also mean that the user has locked too much memory.
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unlimited) == nil {
		p, err = ebpf.NewProgram(programSpec(code, true))
	}
	if err == nil || errors.Is(err, os.ErrPermission) {
		return p, err
	}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, math.MaxInt32, 0, 0); errno == unix.ENOSYS {
		return nil, errNoBPF
	}
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, ebpf.ErrNotSupported) {
		return nil, err
	}
	plain := programSpec(code, false)
	plain.Flags = 0
	if p, err = ebpf.NewProgram(plain); err != nil {
		return nil, errNoUprobes
	}
	return nil, errors.Join(errNoSleepable, p.Close())
}

func programSpec(code asm.Instructions, multiLinks bool) *ebpf.ProgramSpec {
	spec := &ebpf.ProgramSpec{
		Name: "sonde", Type: ebpf.Kprobe, Instructions: code, Flags: unix.BPF_F_SLEEPABLE,
		// The helpers that read memory are only for programs that allow the GPL.
		License: "Dual MIT/GPL",
		// No kernel since 5.0 looks at this, and the library would search for it.
		KernelVersion: 1,
	}
	if multiLinks {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	return spec
}

// probeMultiLinks tries a link on a folder, which a kernel that has such links
// refuses with EBADF. The commit that fixed their pid filter (46ba0e49b642)
// also made it refuse a negative pid before it looks at the path.
func probeMultiLinks(p *ebpf.Program) error {
	for _, try := range []struct {
		pid  int
		want error
		lack error
	}{{0, unix.EBADF, errNoMulti}, {-1, unix.EINVAL, errThreadMulti}} {
		if _, err := multiLink(p, "/", try.pid, []lower.Probe{{}}); !errors.Is(err, try.want) {
			return try.lack
		}
	}
	return nil
}
