// Package tracepoint makes uprobes that threads and child processes inherit, and
// that no other process has. It needs Linux 6.12 and tracefs.
//
// All sites in a file are defined in tracefs as one event. One perf event of it,
// on sonde itself, carries the BPF program, which then runs at every hit. Others,
// inherited ones on the traced threads, make the kernel place the breakpoints.
// They cannot be the same event: the first child to exit would detach the program.
//
// A definition belongs to no descriptor, so a guardian process deletes those
// that a killed sonde leaves. See delete.go for why that takes care.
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
	list     *os.File // the definitions, with a shared lock for as long as the group may be in use
	seal     *os.File // see delete.go
	guardian *guardian

	mu     sync.Mutex // held while the seal is open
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
func NewGroup() (_ *Group, err error) {
	g := &Group{name: groupPrefix + rand.Text()[:10]}
	defer func() {
		if err != nil {
			g.closeFiles()
		}
	}()
	if g.root, err = openRoot(); err != nil {
		return nil, err
	}
	// Truncation would delete everyone's events.
	if g.list, err = os.OpenFile(g.path(definitions), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return nil, err
	}
	_ = unix.Flock(int(g.list.Fd()), unix.LOCK_SH) // It only spares others the trouble of trying these events.
	seal, err := unix.MemfdCreate("sonde-seal", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	g.seal = os.NewFile(uintptr(seal), "seal")
	if g.guardian, err = startGuardian(g); err != nil {
		return nil, err
	}
	return g, nil
}

// Close must follow that of every event.
func (g *Group) Close() {
	g.guardian.dismiss(g.sweep())
	g.closeFiles()
}

func (g *Group) closeFiles() {
	g.root.Close()
	g.list.Close()
	g.seal.Close()
}

// path names a file in tracefs.
func (g *Group) path(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", g.root.Fd(), name)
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

// Define makes an event of probes that all have the same Return. The path must have no spaces.
func (g *Group) Define(path string, probes []lower.Probe) (*Event, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.events++
	e := &Event{FD: -1, group: g, name: fmt.Sprintf("%s/e%d", g.name, g.events)}
	err := g.unsealed(func() error { return e.define(path, probes) })
	if err != nil {
		unix.Close(e.FD)
		g.deleteIfIdle(e.name)
		return nil, err
	}
	return e, nil
}

func (e *Event) define(path string, probes []lower.Probe) (err error) {
	g, kind := e.group, 'p'
	if probes[0].Return {
		kind = 'r'
	}
	sites := []string{g.sealSite()}
	for _, p := range probes {
		site := fmt.Sprintf("%s:%#x", path, uint64(p.At))
		if p.Semaphore != 0 {
			site += fmt.Sprintf("(%#x)", uint64(p.Semaphore))
		}
		sites = append(sites, site)
	}
	for _, site := range sites {
		if _, err := fmt.Fprintf(g.list, "%c:%s %s\n", kind, e.name, site); err != nil {
			return fmt.Errorf("defining a uprobe event: %w", errors.Unwrap(err))
		}
	}
	if e.id, err = g.idOf(e.name); err == nil {
		e.FD, err = open(unix.PERF_TYPE_TRACEPOINT, e.id, os.Getpid(), -1, 0)
	}
	return err
}

func (g *Group) idOf(name string) (uint64, error) {
	id, err := os.ReadFile(g.path("events/" + name + "/id"))
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(id)), 10, 64)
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

// Close deletes the event, unless it is still in use. Then the group's guardian will.
func (e *Event) Close() {
	unix.Close(e.FD)
	e.group.mu.Lock()
	defer e.group.mu.Unlock()
	e.group.deleteIfIdle(e.name)
}
