package bpfgen

import (
	"errors"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// Env is what a program is tied to when it is assembled. Maps are given as
// descriptors.
type Env struct {
	// Table is an array whose one value is Code.Table.
	Table int
	// Scratch is an array of Slots values, a power of two, each of at least
	// ScratchSize bytes. Programs may share it.
	Scratch, Slots int
	// Control is an array with one value of ControlSize bytes.
	Control int
	// State is a hash from StateKey to Code.StateSize bytes, unless that is zero.
	State int
	// Roots is a hash from StateKey to a word, which all programs share.
	Roots int
	// Totals is an array with one value of TotalsSize bytes, and Ledgers a hash from
	// a word to a word. Only the steps for totals use them.
	Totals, Ledgers int
	// Hits, unless zero, is an array with one value of HitsSize bytes. It has a count
	// for each probe, at HitsAt. A probe does nothing if its count has the bit HitsOff,
	// and the program does nothing unless the first word is its Generation.
	Hits, Generation int
	// Filter is a hash whose keys are FilterKey.
	Filter int
	// Sites, unless zero, is a hash from SiteKey to a probe's 32-bit cookie. It makes
	// the program one for tracefs events, which have one cookie for all their sites.
	Sites int
	// ListedOnly makes such a program keep the hits of the processes in Filter, rather than drop them.
	ListedOnly bool
	// Ring takes the records. Its reader is woken when it fills to WakeAt bytes,
	// or by every record if that is zero.
	Ring, WakeAt int

	FirstSource int
	// Self is a process whose hits are ignored.
	Self int
	// Namespace is the pid namespace of the IDs in records. Hits in processes
	// outside it are ignored. The zero value is the first namespace.
	Namespace Namespace
	// Task is nil if the kernel's types are not known. The thread pointer is then
	// unknown, stack copies may be longer or shorter than they need be, a held
	// thread does not yield, reads do not avoid devices and userfaultfd, and hits in a namespace below Namespace count as lost.
	Task *TaskLayout
}

// Namespace is the device, in the kernel's encoding, and the inode of a file in
// /proc/PID/ns.
type Namespace struct{ Device, Inode uint64 }

// TaskLayout holds the offsets of members of the kernel's structures.
type TaskLayout struct {
	threadPointer, mm, leader, pid int32 // task_struct
	utask, dispatch, siteOffset    int32 // task_struct, uprobe_task, trace_uprobe; zero if unknown
	startStack                     int32 // mm_struct
	vmStart, vmEnd, vmFlags        int32 // vm_area_struct
	level, numbers                 int32 // pid
	upidNumber, upidNamespace      int32 // upid
	inode                          int32 // pid_namespace
}

// upidSize is that of a number and a pointer.
const upidSize = 16

// NewTaskLayout asks offsetOf for each member that a program may use.
func NewTaskLayout(arch addr.Arch, offsetOf func(structure string, path ...string) (int32, error)) (*TaskLayout, error) {
	t := new(TaskLayout)
	for _, m := range []struct {
		into      *int32
		structure string
		path      []string
	}{
		{&t.threadPointer, "task_struct", architectures[arch].threadPointer},
		{&t.mm, "task_struct", []string{"mm"}},
		{&t.leader, "task_struct", []string{"group_leader"}},
		{&t.pid, "task_struct", []string{"thread_pid"}},
		{&t.startStack, "mm_struct", []string{"start_stack"}},
		{&t.vmStart, "vm_area_struct", []string{"vm_start"}},
		{&t.vmEnd, "vm_area_struct", []string{"vm_end"}},
		{&t.vmFlags, "vm_area_struct", []string{"vm_flags"}},
		{&t.level, "pid", []string{"level"}},
		{&t.numbers, "pid", []string{"numbers"}},
		{&t.upidNumber, "upid", []string{"nr"}},
		{&t.upidNamespace, "upid", []string{"ns"}},
		{&t.inode, "pid_namespace", []string{"ns", "inum"}},
	} {
		var err error
		if *m.into, err = offsetOf(m.structure, m.path...); err != nil {
			return nil, err
		}
	}
	var errs [3]error
	t.utask, errs[0] = offsetOf("task_struct", "utask")
	t.dispatch, errs[1] = offsetOf("uprobe_task", "vaddr")
	if t.siteOffset, errs[2] = offsetOf("trace_uprobe", "offset"); errors.Join(errs[:]...) != nil {
		t.utask = 0
	}
	return t, nil
}

// HasEvents reports whether a program can have [Env.Sites].
func (t *TaskLayout) HasEvents() bool { return t.utask != 0 }

// SiteKey is a probe's key in [Env.Sites].
func SiteKey(p lower.Probe) uint64 { return uint64(p.At)<<1 | EventCookie(p.Return, 0) }

// EventCookie returns the cookie for a tracefs event. See [Env.ListedOnly] for its filter.
func EventCookie(isReturn bool, filter uint32) uint64 {
	if isReturn {
		return FilterCookie(1, filter)
	}
	return FilterCookie(0, filter)
}

// FilterKey lets the hits of one process through the attachments that have a
// filter's number in their cookies.
type FilterKey struct{ Filter, PID uint32 }

// FilterCookie returns the cookie with a filter's number, which is not zero.
func FilterCookie(cookie uint64, filter uint32) uint64 { return cookie | uint64(filter)<<32 }

// processMark tells a process's ID in a cookie from a filter's number.
const processMark = 1 << 30

// ProcessCookie returns a cookie that lets one process's hits through. A perf
// event also fires in any other that shares its memory, as the child of a vfork does.
func ProcessCookie(cookie uint64, pid int) uint64 {
	return FilterCookie(cookie, processMark|uint32(pid))
}

// HitsOff switches a probe off. See [Env.Hits].
const HitsOff = 1 << 63

// HitsAt returns where a probe's count lies.
func HitsAt(p lower.Probe) int { return 8 + 8*int(p.Cookie/lower.StepSize) }

// HitsSize has room for the count of any probe.
func HitsSize(c *lower.Code) int { return 16 + 8*(len(c.Table)/lower.StepSize) }

// ScratchSize is the space that one hit needs. The verifier cannot tell that
// the reads of a site add up to no more than a record, so it has room for the
// longest read after the longest body.
func ScratchSize(c *lower.Code) int { return plainRangeAt(c) + 16 }

// plainRangeAt is where the scratch space has the last range that was found to be no device.
func plainRangeAt(c *lower.Code) int {
	return (c.BodyAt() + lower.PieceHeader + max(c.MaxBody+max(c.MaxRead, c.MaxStack), c.LongestBody()+pageSize) + 15) &^ 7
}

// NeedsTask reports whether the program can make use of [Env.Task].
func NeedsTask(c *lower.Code) bool {
	return c.Layout.ThreadPointer != 0 || c.Used[lower.StepRead] || c.Used[lower.StepPages] || c.Used[lower.StepWait]
}
