package uprobe

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
)

// firstPIDNamespace is the kernel's PROC_PID_INIT_INO.
const firstPIDNamespace = 0xeffffffc

// ownNamespace returns sonde's pid namespace, or zero if it is the first.
func ownNamespace() (bpfgen.Namespace, error) {
	var st unix.Stat_t
	if err := unix.Stat("/proc/self/ns", &st); err != nil {
		return bpfgen.Namespace{}, fmt.Errorf("cannot read /proc/self/ns: %w\n  sonde needs /proc, mounted for its own pid namespace", err)
	}
	// A kernel without pid namespaces has no such file.
	if err := unix.Stat("/proc/self/ns/pid", &st); err != nil || st.Ino == firstPIDNamespace {
		return bpfgen.Namespace{}, nil
	}
	return bpfgen.Namespace{Device: uint64(unix.Major(st.Dev))<<20 | uint64(unix.Minor(st.Dev)), Inode: st.Ino}, nil
}
