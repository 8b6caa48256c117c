package patch

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// watchedCalls are the system calls that change memory, threads or the program, with their numbers.
var watchedCalls = map[addr.Arch][]uint32{
	addr.AMD64: {
		9, 11, 10, 329, 25, 12, // mmap, munmap, mprotect, pkey_mprotect, mremap, brk
		28, 440, 30, 67, 216, 151, // madvise, process_madvise, shmat, shmdt, remap_file_pages, mlockall
		56, 435, 57, 58, 60, 231, 59, 322, // clone, clone3, fork, vfork, exit, exit_group, execve, execveat
		334, 158, 157, 317, 323, 425, 272, 308, // rseq, arch_prctl, prctl, seccomp, userfaultfd, io_uring_setup, unshare, setns
		97, 160, 302, // getrlimit, setrlimit, prlimit64
		13, // rt_sigaction
	},
	addr.ARM64: { // The same, without fork, vfork, arch_prctl and rt_sigaction.
		222, 215, 226, 288, 216, 214,
		233, 440, 196, 197, 234, 230,
		220, 435, 93, 94, 221, 281,
		293, 167, 277, 282, 425, 97, 268,
		163, 164, 261,
	},
}

// Syscalls returns a site for each instruction that makes a watched system
// call, or one whose number is not a constant. With an error, the sites are
// right but there may be others.
func (f *File) Syscalls() (sites []Site, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	watched := watchedCalls[f.code.Set.Arch]
	found, err := f.code.Syscalls(func(number uint32) bool { return slices.Contains(watched, number) })
	for _, a := range found {
		fn := f.code.FuncAt(a)
		switch i, _ := fn.Find(a); {
		case fn.Err != nil: // Only a restorer is found in such a function.
			sites = append(sites, Site{At: a + 2, Hook: Syscall, Cookie: SyscallResumes})
		case fn.Go != nil && fn.Go.Name == "runtime.exitThread": // It first lets other threads free its stack.
			sites = append(sites, Site{At: fn.Start, Hook: Syscall, Cookie: SyscallWillExit})
		case fn.UnmapsOwnStack(i):
			sites = append(sites, Site{At: a, Hook: Syscall, Cookie: SyscallUnmapsStack})
		default:
			sites = append(sites, Site{At: a, Hook: Syscall, Cookie: SyscallPlain})
		}
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", f.module.Path(), err)
	}
	return sites, err
}
