// Package plantarget describes each engine to the planner: which registers it can
// read, where it can probe, and at what cost.
package plantarget

import (
	"debug/elf"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// InProcess is the engine that patches jumps into a process. Every instruction
// costs the same. Whether a jump fits is known only once all sites are.
type InProcess struct{}

// CanRead allows the general and the vector registers.
func (InProcess) CanRead(arch addr.Arch, r addr.Reg) bool {
	_, _, vector := r.Vector()
	return vector || arch.IsGeneral(r)
}

// Cost refuses nothing.
func (InProcess) Cost(addr.Arch, isa.Inst) (plan.Cost, string) { return plan.Cost{Class: "jump"}, "" }

// HasReturnProbe is false: a return costs no more than an entry.
func (InProcess) HasReturnProbe() bool { return false }

// Uprobe is the kernel's engine.
type Uprobe struct {
	// ShadowStack says that the program has one.
	ShadowStack bool
	// Kernel is the major and minor number of the release. If it is zero, sites
	// are safe on every kernel.
	Kernel [2]int
}

// HostUprobe describes the running kernel. What a kernel makes of a nop cannot
// be tried without risk, so its release decides.
func HostUprobe(shadowStack bool) Uprobe {
	u := Uprobe{ShadowStack: shadowStack}
	var host unix.Utsname
	_ = unix.Uname(&host) // It cannot fail.
	if _, err := fmt.Sscanf(unix.ByteSliceToString(host.Release[:]), "%d.%d", &u.Kernel[0], &u.Kernel[1]); err != nil {
		u.Kernel = [2]int{}
	}
	return u
}

// Since reports whether the kernel is known to be of a release, or a later one.
func (u Uprobe) Since(major, minor int) bool {
	return slices.Compare(u.Kernel[:], []int{major, minor}) >= 0
}

// The kernel emulates a few instructions, at a quarter of the cost of stepping over one.
var (
	emulated = plan.Cost{Class: "emulated", Rank: plan.Cheap, Trap: true}
	stepped  = plan.Cost{Class: "stepped", Rank: plan.Costly, Trap: true}
)

// CanRead allows what the kernel saves at a trap, which leaves out the vector registers.
func (Uprobe) CanRead(arch addr.Arch, r addr.Reg) bool { return arch.IsGeneral(r) }

// Cost refuses what would make the kernel fail a whole attachment, and what would
// do something else when a copy of it is stepped over.
func (u Uprobe) Cost(arch addr.Arch, in isa.Inst) (plan.Cost, string) {
	classify := u.amd64
	if arch == addr.ARM64 {
		classify = arm64
	}
	switch emulates, refused := classify(in); {
	case in.Flow == isa.Call && u.ShadowStack:
		// Many kernels carry out a probed call on the ordinary stack alone, and the
		// processor then ends the program at the return.
		return stepped, "a probe on a call can crash a program that has a shadow stack"
	case emulates && refused == "":
		return emulated, ""
	default:
		return stepped, refused
	}
}

// HasReturnProbe is true, for the kernel's uretprobes.
func (Uprobe) HasReturnProbe() bool { return true }

const reasonSystem = "the kernel cannot probe a trap or system instruction"

// SemaphoreAdvice says what to do about an ambiguous semaphore.
const SemaphoreAdvice = "the kernel cannot tell which mapping has its semaphore; link with -Wl,-z,separate-loadable-segments"

// AmbiguousSemaphore reports whether an earlier writable segment has a USDT semaphore's
// page of the file too. While that stays writable, the kernel raises the wrong copy.
func AmbiguousSemaphore(bin *elffile.File, semaphore addr.Offset) bool {
	return semaphore != 0 && slices.ContainsFunc(bin.Segments, func(s elffile.Segment) bool {
		page, end := addr.Offset(max(s.Align, 1)), s.Offset+addr.Offset(s.FileSize)
		return s.Type == elf.PT_LOAD && s.Flags&elf.PF_W != 0 && end <= semaphore && (end-1)/page == semaphore/page
	})
}
