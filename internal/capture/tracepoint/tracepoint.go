// Package tracepoint makes uprobes that threads and child processes inherit, and
// that no other process has. It needs Linux 6.12 and tracefs.
//
// All sites in a file are defined in tracefs as one event. One perf event of it,
// on sonde itself, carries the BPF program, which then runs at every hit. Others,
// inherited ones on the traced threads, make the kernel place the breakpoints.
// They cannot be the same event: the first child to exit would detach the program.
//
// A definition belongs to no descriptor, so a guardian process deletes those
// that a killed sonde leaves.
package tracepoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/lower"
)

// MaxSites bounds one event. The kernel compares each new site with all before
// it, which takes seconds at this size.
const MaxSites = 16384

// groupPrefix starts the name of every group that this package defines.
const groupPrefix = "sonde_session_"

// Group is the events of one recording.
type Group struct {
	name     string
	root     *os.File
	guardian *guardian

	mu     sync.Mutex
	events int
}

// Available returns why uprobes cannot be inherited, or nil.
func Available() error {
	root, err := openRoot()
	if err == nil {
		root.Close()
	}
	return err
}

// NewGroup fails unless uprobes can be inherited.
func NewGroup() (*Group, error) {
	root, err := openRoot()
	if err != nil {
		return nil, err
	}
	g := &Group{name: groupPrefix + rand.Text()[:10], root: root}
	if g.guardian, err = startGuardian(g); err != nil {
		root.Close()
		return nil, err
	}
	return g, nil
}

// Close must follow that of every event.
func (g *Group) Close() {
	g.guardian.dismiss()
	g.root.Close()
}

// openRoot returns a mount of tracefs that nobody else sees.
func openRoot() (*os.File, error) {
	root, err := Mount()
	if err != nil {
		return nil, fmt.Errorf("cannot reach tracefs: %w", err)
	}
	if err := unix.Faccessat(int(root.Fd()), definitions, unix.W_OK, unix.AT_EACCESS); err != nil {
		root.Close()
		return nil, fmt.Errorf("cannot write to %s in tracefs: %w", definitions, err)
	}
	fd, err := open(unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY, os.Getpid(), -1, unix.PerfBitInherit)
	if errors.Is(err, unix.EINVAL) {
		err = errors.New("this kernel cannot pass uprobes on to children, which came with Linux 6.12")
	}
	if err != nil {
		root.Close()
		return nil, err
	}
	unix.Close(fd)
	return root, nil
}

// Mount opens the top folder of tracefs. If that is not mounted, it gets a mount
// that nobody else sees and that ends with the file.
func Mount() (*os.File, error) {
	var info unix.Statfs_t
	if path := "/sys/kernel/tracing"; unix.Statfs(path, &info) == nil && info.Type == unix.TRACEFS_MAGIC {
		return os.Open(path)
	}
	config, err := unix.Fsopen("tracefs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(mount)
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", mount))
}

// IsTransient reports whether a group in tracefs is that of a recording.
func IsTransient(group string) bool { return strings.HasPrefix(group, groupPrefix) }

func open(kind uint32, config uint64, tid, cpu int, inherit uint64) (int, error) {
	attr := unix.PerfEventAttr{Type: kind, Config: config, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})), Bits: unix.PerfBitDisabled}
	if inherit != 0 {
		// PERF_SAMPLE_READ keeps parent and child from swapping their perf contexts,
		// after which the exit of one would take the other's breakpoints.
		attr.Bits |= inherit
		attr.Sample_type = unix.PERF_SAMPLE_READ | unix.PERF_SAMPLE_TID
	}
	fd, err := unix.PerfEventOpen(&attr, tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	return fd, os.NewSyscallError("perf_event_open", err)
}

// Event is a set of sites in one file.
type Event struct {
	// FD is the perf event to attach the program to.
	FD int

	group *Group
	name  string
	id    uint64
}

const definitions = "uprobe_events"

// openDefinitions opens for appending: truncation would delete everyone's events.
func openDefinitions(root *os.File) (int, error) {
	return unix.Openat(int(root.Fd()), definitions, unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0)
}

// Define makes an event of probes that all have the same Return. The path must have no spaces.
func (g *Group) Define(path string, probes []lower.Probe) (_ *Event, err error) {
	g.mu.Lock()
	g.events++
	e := &Event{FD: -1, group: g, name: fmt.Sprintf("%s/e%d", g.name, g.events)}
	g.mu.Unlock()
	list, err := openDefinitions(g.root)
	if err != nil {
		return nil, err
	}
	defer unix.Close(list)
	defer func() {
		if err != nil {
			e.Close()
		}
	}()
	_ = unix.Flock(list, unix.LOCK_SH) // Until it is open, the event looks abandoned. See sweep.
	for _, p := range probes {
		line := fmt.Appendf(nil, "p:%s %s:%#x", e.name, path, uint64(p.At))
		if p.Return {
			line[0] = 'r'
		}
		if p.Semaphore != 0 {
			line = fmt.Appendf(line, "(%#x)", uint64(p.Semaphore))
		}
		if _, err := unix.Write(list, append(line, '\n')); err != nil {
			return nil, fmt.Errorf("defining a uprobe event: %w", err)
		}
	}
	id, err := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/events/%s/id", g.root.Fd(), e.name))
	if err != nil {
		return nil, err
	}
	if e.id, err = strconv.ParseUint(strings.TrimSpace(string(id)), 10, 64); err != nil {
		return nil, err
	}
	e.FD, err = open(unix.PERF_TYPE_TRACEPOINT, e.id, os.Getpid(), -1, 0)
	return e, err
}

// Place returns a descriptor that keeps the breakpoints in a thread's process,
// and in the threads, or also the children, that the thread starts from now on.
func (e *Event) Place(tid int, children bool) (int, error) {
	const threadsOnly = 1 << 35 // inherit_thread
	inherit := uint64(unix.PerfBitInherit)
	if !children {
		inherit |= threadsOnly
	}
	return open(unix.PERF_TYPE_TRACEPOINT, e.id, tid, -1, inherit)
}

// PlaceOnce is Place with no inheritance.
func (e *Event) PlaceOnce(tid int) (int, error) {
	return open(unix.PERF_TYPE_TRACEPOINT, e.id, tid, -1, 0)
}

// PlaceEverywhere returns a descriptor that keeps the breakpoints in every process.
func (e *Event) PlaceEverywhere() (int, error) {
	return open(unix.PERF_TYPE_TRACEPOINT, e.id, -1, 0, 0)
}

// Close deletes the event, whose other descriptors must be closed.
func (e *Event) Close() {
	unix.Close(e.FD)
	if list, err := openDefinitions(e.group.root); err == nil {
		_ = remove(list, e.name) // The guardian tries again.
		unix.Close(list)
	}
}

func remove(list int, name string) error {
	_, err := unix.Write(list, []byte("-:"+name+"\n"))
	return err
}
