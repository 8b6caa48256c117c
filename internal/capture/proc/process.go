// Package proc reads running processes through /proc: their threads, their
// mappings, and the very files behind those mappings.
//
// A path in a mapping is never trusted. The file may have been replaced or
// deleted, or may lie in another mount namespace, so it is opened through the
// process and kept open in [Files].
//
// Process and thread IDs are those of sonde's own pid namespace.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/grow"
)

// ErrGone says that a process has ended, or never existed.
var ErrGone = errors.New("no such process")

// Process is one process. Its methods fail with [ErrGone] once it has ended,
// even if another process has taken its ID.
type Process struct {
	PID int32
	dir *os.File // /proc/PID
}

// Mounted fails unless /proc shows sonde's own process, as all else here needs.
func Mounted() error {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return errors.New("/proc is not mounted, or belongs to a pid namespace that sonde is not in\n  run: mount -t proc proc /proc")
	}
	return nil
}

// List returns the ID of every process, in ascending order.
func List() ([]int32, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return ownIDs(dir)
}

// Open finds the process that has this ID, or a thread with this ID.
func Open(pid int32) (*Process, error) {
	p := &Process{PID: pid}
	var err error
	if p.dir, err = openFolder(pid); err != nil {
		return nil, p.explain(err)
	}
	status, err := p.Status()
	if err == nil && status.process == pid {
		return p, nil
	}
	p.Close()
	if err != nil {
		return nil, err
	}
	return Open(status.process)
}

// Each yields every process that can be opened, other than sonde's own. Each is closed after its turn.
func Each(yield func(*Process) bool) {
	pids, _ := List() // Mounted reports that /proc cannot be read.
	for _, pid := range slices.DeleteFunc(pids, func(pid int32) bool { return int(pid) == os.Getpid() }) {
		if p, err := Open(pid); err == nil {
			more := yield(p)
			if p.Close(); !more {
				return
			}
		}
	}
}

// Close releases the handle. It has no effect on the process.
func (p *Process) Close() error { return p.dir.Close() }

// Comm returns the name of the main thread, or "" if the process is gone.
func (p *Process) Comm() string {
	name, _ := readAt(p.dir, "comm")
	return string(bytes.TrimSuffix(name, []byte("\n")))
}

// String names the process in a message.
func (p *Process) String() string { return fmt.Sprintf("pid %d (%s)", p.PID, p.Comm()) }

// Threads returns the IDs of the threads, a dead main thread included.
func (p *Process) Threads() ([]int32, error) {
	dir, err := openAt(p.dir, "task", unix.O_DIRECTORY)
	if err != nil {
		return nil, p.explain(err)
	}
	defer dir.Close()
	tids, err := ownIDs(dir)
	return tids, p.explain(err)
}

// NewThreads yields the threads, and then a few times those that have started meanwhile.
func (p *Process) NewThreads(yield func(tids []int32) bool) {
	const maxRounds = 8
	seen := map[int32]bool{}
	for range maxRounds {
		tids, _ := p.Threads() // A process that is gone has none.
		if tids = slices.DeleteFunc(tids, func(tid int32) bool { return !grow.Add(&seen, tid) }); len(tids) == 0 || !yield(tids) {
			return
		}
	}
}

// Alive reports whether any thread has not yet begun to exit.
func (p *Process) Alive() bool {
	return p.withLiveThread(func(*os.File) error { return nil }) == nil
}

// MainThreadExited reports whether the main thread has exited, or begun to.
func (p *Process) MainThreadExited() bool { return exiting(p.dir) }

// OutlivesMainThread reports whether the main thread has left of its own accord,
// and another runs on.
func (p *Process) OutlivesMainThread() bool {
	const pfSignaled = 0x400
	if threadFlags(p.dir)&(pfExiting|pfSignaled) != pfExiting {
		return false
	}
	killed := true
	_ = p.withLiveThread(func(thread *os.File) error { // With none, killed stays true.
		status, err := readAt(thread, "status")
		killed = err != nil || signalsIn(status, "SigPnd").Has(unix.SIGKILL) || threadFlags(thread)&(pfExiting|pfSignaled) != 0
		return nil
	})
	return !killed
}

// Memory opens the process's memory, by address, with os.O_RDONLY or os.O_RDWR.
func (p *Process) Memory(flag int) (mem *os.File, err error) {
	err = p.withLiveThread(func(thread *os.File) error {
		mem, err = openAt(thread, "mem", flag)
		return err
	})
	return mem, err
}

// OpenMemory is [Process.Memory] for a caller that needs nothing else of the process.
func OpenMemory(pid int32, flag int) (*os.File, error) {
	p, err := Open(pid)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	return p.Memory(flag)
}

// withLiveThread calls use with the /proc folder of a thread that still has
// the address space. After the main thread's exit, the process's own folder
// shows no mappings, executable or root.
func (p *Process) withLiveThread(use func(thread *os.File) error) error {
	if !exiting(p.dir) {
		return p.explain(use(p.dir))
	}
	names, err := p.threadNames()
	if err != nil {
		return p.explain(err)
	}
	for _, name := range names {
		// /proc/TID, unlike /proc/PID/task/TID, has map_files.
		thread, err := os.Open("/proc/" + name)
		if err != nil {
			continue
		}
		if !exiting(thread) {
			defer thread.Close()
			return p.explain(use(thread))
		}
		thread.Close()
	}
	return p.explain(unix.ESRCH)
}

// threadNames returns the names of the threads' folders, which need not be sonde's IDs.
func (p *Process) threadNames() ([]string, error) {
	tasks, err := openAt(p.dir, "task", unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer tasks.Close()
	names, _ := tasks.Readdirnames(-1) // A process that is gone has none.
	return names, nil
}

const pfExiting = 4

// exiting reports whether a thread is gone or has begun to exit.
func exiting(thread *os.File) bool { return threadFlags(thread)&pfExiting != 0 }

// threadFlags returns the kernel's PF_ flags, the ninth field of the stat file.
// A thread that is gone counts as exiting.
func threadFlags(thread *os.File) uint64 {
	stat, _ := readAt(thread, "stat")
	return flagsIn(stat)
}

func flagsIn(stat []byte) uint64 {
	afterName := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(afterName) < 7 {
		return pfExiting
	}
	flags, _ := strconv.ParseUint(string(afterName[6]), 10, 64)
	return flags
}

// explain turns the error of a /proc operation into one for the user.
func (p *Process) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ESRCH):
		return fmt.Errorf("pid %d: %w", p.PID, ErrGone)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("pid %d: %w; run with sudo, or see `sonde doctor`", p.PID, fs.ErrPermission)
	}
	return fmt.Errorf("pid %d: %w", p.PID, err)
}

// Status is part of /proc/PID/status.
type Status struct {
	// Parent is the parent's ID, or 0 if that is outside sonde's pid namespace.
	Parent int32
	// Stopped says that job control has stopped the main thread.
	Stopped                  bool
	Pending, Ignored, Caught Signals
	// ShadowStack says that the processor checks the main thread's returns.
	ShadowStack bool

	process int32
}

// Signals is a set of signals.
type Signals uint64

// Has reports whether sig is in the set.
func (s Signals) Has(sig unix.Signal) bool { return s>>(sig-1)&1 != 0 }

// signalsIn returns a set of signals from a status file.
func signalsIn(status []byte, key string) Signals {
	set, _ := strconv.ParseUint(Field(status, key), 16, 64)
	return Signals(set)
}

// Status reads the process's current state.
func (p *Process) Status() (Status, error) {
	content, err := readAt(p.dir, "status")
	if err != nil {
		return Status{}, p.explain(err)
	}
	return Status{
		Parent: ownID(Field(content, "PPid")), Stopped: strings.HasPrefix(Field(content, "State"), "T"),
		Pending: signalsIn(content, "ShdPnd"), Ignored: signalsIn(content, "SigIgn"), Caught: signalsIn(content, "SigCgt"),
		ShadowStack: strings.Contains(Field(content, "x86_Thread_features"), "shstk"),
		process:     ownID(Field(content, "Tgid")),
	}, nil
}

// StatusOf is [Process.Status] for a caller that needs nothing else. It fails for a process that has ended.
func StatusOf(pid int32) (Status, bool) {
	p, err := Open(pid)
	if err != nil {
		return Status{}, false
	}
	defer p.Close()
	status, err := p.Status()
	return status, err == nil && p.Alive()
}

// HasCapability reports whether sonde has a capability. The kernel takes CAP_SYS_ADMIN for the two that were split from it.
func HasCapability(c int) bool {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // After a failure it has none.
	return sets[c/32].Effective&(1<<(c%32)) != 0 || (c == unix.CAP_BPF || c == unix.CAP_PERFMON) && HasCapability(unix.CAP_SYS_ADMIN)
}

// Field returns the value of a key in a status or fdinfo file.
func Field(content []byte, key string) string {
	_, rest, _ := bytes.Cut(content, []byte("\n"+key+":"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSpace(line))
}

// ownIDs lists the numbered entries of a folder of /proc.
func ownIDs(dir *os.File) ([]int32, error) {
	names, err := dir.Readdirnames(-1)
	var ids []int32
	for _, name := range names {
		if id := ownID(name); id != 0 {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

func openAt(dir *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir.Name() + "/" + name, Err: err}
	}
	return os.NewFile(uintptr(fd), dir.Name()+"/"+name), nil
}

func readAt(dir *os.File, name string) ([]byte, error) {
	f, err := openAt(dir, name, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content := bytes.NewBuffer(make([]byte, 0, 2048))
	_, err = io.Copy(content, f)
	return content.Bytes(), err
}

// OpenPath returns an O_PATH descriptor of what a path means to a thread.
func OpenPath(tid int32, path string) (int, error) {
	dir, err := openFolder(tid)
	if err != nil {
		return -1, err
	}
	defer dir.Close()
	start, how := "cwd", unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if strings.HasPrefix(path, "/") {
		start, how.Resolve = "root", how.Resolve|unix.RESOLVE_IN_ROOT
	}
	from, err := openAt(dir, start, unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer from.Close()
	return unix.Openat2(int(from.Fd()), path, &how)
}
