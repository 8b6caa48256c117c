package inprocess

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// self is what decides whether a process can open sonde's descriptors through /proc.
type self struct {
	status     []byte
	namespaces string
	pid        string // as /proc shows it; empty if sonde's folder is closed to others
}

func newSelf() self {
	status, _ := os.ReadFile("/proc/self/status") // Without it, no process is like sonde.
	s := self{status: status, namespaces: namespacesOf("/proc/self")}
	if dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); dumpable == 1 {
		s.pid, _ = os.Readlink("/proc/self")
	}
	return s
}

func namespacesOf(folder string) string {
	mounts, _ := os.Readlink(folder + "/ns/mnt")
	users, _ := os.Readlink(folder + "/ns/user")
	return mounts + users
}

func (s *self) isNested(status []byte) bool {
	return strings.Count(proc.Field(status, "NSpid"), "\t") != strings.Count(proc.Field(s.status, "NSpid"), "\t")
}

func (s *self) isOpenTo(folder string, status []byte) bool {
	differs := func(name string) bool { return proc.Field(status, name) != proc.Field(s.status, name) }
	return s.pid != "" && !slices.ContainsFunc([]string{"Uid", "Gid", "CapPrm", "CapEff", "NoNewPrivs"}, differs) &&
		!s.isNested(status) && namespacesOf(folder) == s.namespaces
}

func (s *self) pathOf(f *os.File) string { return fmt.Sprintf("/proc/%s/fd/%d", s.pid, f.Fd()) }

// losesPrivileges fails for a program that is setuid or setgid or has
// capabilities, which the kernel ignores under a tracer that is not root.
func losesPrivileges(path string) error {
	if os.Geteuid() == 0 {
		return nil
	}
	path = loader.Executable(path)
	var stat unix.Stat_t
	var mount unix.Statfs_t
	if errors.Join(unix.Stat(path, &stat), unix.Statfs(path, &mount)) != nil || mount.Flags&unix.ST_NOSUID != 0 {
		return nil //nolint:nilerr // The exec will say what is wrong.
	}
	_, noCapabilities := unix.Getxattr(path, "security.capability", nil)
	if noCapabilities == nil || stat.Mode&unix.S_ISUID != 0 && int(stat.Uid) != os.Getuid() ||
		stat.Mode&unix.S_ISGID != 0 && stat.Mode&unix.S_IXGRP != 0 && int(stat.Gid) != os.Getgid() {
		return errors.New("it is setuid or setgid or has capabilities, and would lose them")
	}
	return nil
}

// Unsuited is why the engine cannot serve a host or a command, though the kernel's may.
type Unsuited struct {
	Cause, Advice string
}

func (u *Unsuited) Error() string { return u.Cause + "\n  " + u.Advice }

const useKernel = "or, as root, use --engine kernel"

// CheckProgram returns why the runtime cannot be put into the program at path.
func CheckProgram(path string) error {
	path = loader.Executable(path)
	if err := losesPrivileges(path); err != nil {
		return &Unsuited{fmt.Sprintf("%s cannot be traced: %v", path, err), "trace a plain copy of it, or run sonde as root"}
	}
	f, err := elffile.Open(path)
	if err != nil {
		return nil //nolint:nilerr // The kernel or the planner will say what is wrong.
	}
	defer f.Close()
	if f.Arch != addr.Host() || f.AddrSize != 8 {
		return &Unsuited{path + " is built for another architecture", fmt.Sprintf("build it for %s, or run sonde on a machine of its own kind", addr.Host())}
	}
	return nil
}

// CheckHost returns why the engine cannot work here. What only ptrace itself can
// tell comes out when a command is launched.
func CheckHost() error {
	const hwcap2, fsgsbase = 26, 2
	auxv, _ := unix.Auxv()
	if runtime.GOARCH == "amd64" && !slices.ContainsFunc(auxv, func(a [2]uintptr) bool { return a[0] == hwcap2 && a[1]&fsgsbase != 0 }) {
		return &Unsuited{"probes inside a process need the FSGSBASE instructions", "use Linux 5.9 or later without the boot option nofsgsbase; " + useKernel}
	}
	if scope := yamaScope(); scope == "3" || scope == "2" && os.Geteuid() != 0 {
		return &Unsuited{"Yama forbids the ptrace that loads sonde's runtime", "run: sudo sysctl kernel.yama.ptrace_scope=1; " + useKernel}
	}
	if !canWriteCode() {
		return &Unsuited{"the kernel does not let sonde write to a program's code", "boot with proc_mem.force_override=always; " + useKernel}
	}
	if status, _ := os.ReadFile("/proc/self/status"); proc.Field(status, "Seccomp") == "2" {
		if call := forbiddenCall(); call != "" {
			return &Unsuited{"sonde runs under a seccomp filter that forbids " + call, "allow that system call in the container's or the service's profile; " + useKernel}
		}
	}
	return nil
}

func yamaScope() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // Without Yama there is none.
	return strings.TrimSpace(string(scope))
}

// adoptOrphans keeps a daemon among sonde's descendants, if Yama lets it trace no
// others, and reports whether it does. Sonde must then reap them.
func adoptOrphans() bool {
	return yamaScope() == "1" && os.Geteuid() != 0 && unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil
}

func canWriteCode() bool {
	page, err := unix.Mmap(-1, 0, pageSize, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return false
	}
	defer unix.Munmap(page) //nolint:errcheck // It cannot fail.
	memory, err := os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
	if err != nil {
		return true // Capabilities on sonde's file close that, but not the program's.
	}
	defer memory.Close()
	_, err = memory.WriteAt([]byte{1}, int64(uintptr(unsafe.Pointer(&page[0]))))
	return err == nil
}

// forbiddenCall tries the less common system calls of sonde and its runtime in a
// child, since a filter may kill for one. Their arguments make them do nothing.
func forbiddenCall() string {
	for _, call := range []struct {
		name   string
		number uintptr
		needed bool
	}{
		{"ptrace", unix.SYS_PTRACE, true}, {"process_vm_readv", unix.SYS_PROCESS_VM_READV, true},
		{"membarrier", unix.SYS_MEMBARRIER, false}, {"rseq", unix.SYS_RSEQ, false},
	} {
		var status unix.WaitStatus
		if pid := tryInChild(call.number); pid > 0 {
			for _, err := unix.Wait4(pid, &status, 0, nil); errors.Is(err, unix.EINTR); {
				_, err = unix.Wait4(pid, &status, 0, nil)
			}
		}
		if errno := unix.Errno(status.ExitStatus()); status.Signaled() || call.needed && (errno == unix.EPERM || errno == unix.ENOSYS) {
			return call.name
		}
	}
	return ""
}

// tryInChild forks a child that exits with the error number of a system call.
// The child has no Go runtime, so it must call nothing else.
//
//go:nosplit
//go:norace
func tryInChild(number uintptr) int {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return int(pid)
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0, 0, 0) // It leaves no core.
	_, _, errno = syscall.RawSyscall6(number, 1<<20, 0, 0, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, uintptr(errno), 0, 0, 0, 0, 0)
	}
}
