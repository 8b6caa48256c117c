// Package launch starts a command in two steps, so that probes can be put in
// place for its process ID before its first instruction.
//
// The command inherits what sonde itself was given, not what the Go runtime made
// of it: the same descriptors, signal mask, ignored signals and resource limits.
// If sonde dies before the second step, the command never runs.
package launch

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Error says that a command cannot run.
type Error struct {
	Name string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("cannot run %s: %v", e.Name, e.Err) }

// Status is the shell's exit status for this failure.
func (e *Error) Status() int {
	if errors.Is(e.Err, fs.ErrNotExist) || errors.Is(e.Err, errNotOnPath) {
		return 127
	}
	return 126
}

var errNotOnPath = errors.New("command not found")

// Find returns the file that a shell would run for a command's name, or an [*Error].
func Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		if err := executable(name); err != nil {
			return "", &Error{name, err}
		}
		return name, nil
	}
	search, ok := os.LookupEnv("PATH")
	if !ok {
		search = "/bin:/usr/bin"
	}
	failure := errNotOnPath
	for dir := range strings.SplitSeq(search, ":") {
		path := filepath.Join(dir, name)
		if !strings.Contains(path, "/") {
			path = "./" + path
		}
		switch err := executable(path); {
		case err == nil:
			return path, nil
		case errors.Is(err, fs.ErrPermission):
			if _, statErr := os.Stat(path); statErr == nil {
				failure = err
			}
		}
	}
	if _, err := exec.LookPath("./" + name); err == nil {
		failure = fmt.Errorf("%w; did you mean ./%s?", failure, name)
	}
	return "", &Error{name, failure}
}

func executable(path string) error {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EISDIR
	}
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

// Command is what to run.
type Command struct {
	// Path is the file, as [Find] gives it.
	Path string
	// Args starts with the command's name.
	Args []string
	Env  []string
}

// Child is a process that will become the command.
type Child struct {
	PID int32

	name string
	// socket has the child at its other end, which execs on reading a byte and exits
	// at end of file. A failed exec sends its error number back.
	socket *os.File
	pidfd  *os.File
	reaped func() Status
}

// Start makes the process, which waits for [Child.Release] or [Child.Abort].
// Until then it shares every descriptor that sonde has now, so start it early.
func Start(c Command) (*Child, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", c.Args[0], err)
	}
	defer unix.Close(ends[1])
	child := &Child{name: c.Args[0], socket: os.NewFile(uintptr(ends[0]), "socket")}
	if child.PID, err = fork(c, ends[0], ends[1]); err != nil {
		child.socket.Close()
		return nil, fmt.Errorf("starting %s: %w", c.Args[0], err)
	}
	child.reaped = sync.OnceValue(child.reap)
	pidfd, err := unix.PidfdOpen(int(child.PID), 0)
	if err != nil {
		child.socket.Close()
		child.reaped()
		return nil, fmt.Errorf("starting %s: pidfd_open, of Linux 5.3: %w", c.Args[0], err)
	}
	child.pidfd = os.NewFile(uintptr(pidfd), "pidfd")
	return child, nil
}

// Release lets the child run the command, and returns once it does. If it
// cannot, the error is an [*Error] and the child ends.
func (c *Child) Release() error {
	defer c.socket.Close()
	if _, err := c.socket.Write([]byte{1}); err != nil {
		return nil // It was killed, as Wait will tell.
	}
	if reply, _ := io.ReadAll(c.socket); len(reply) > 0 {
		return &Error{c.name, syscall.Errno(reply[0])}
	}
	return nil
}

// Abort ends a child that was not released.
func (c *Child) Abort() {
	if c.socket.Close() == nil {
		c.Signal(unix.SIGKILL)
		c.Wait()
	}
}

// Signal sends a signal to the child, unless it has ended.
func (c *Child) Signal(sig syscall.Signal) {
	_ = unix.PidfdSendSignal(int(c.pidfd.Fd()), sig, nil, 0) // It fails only after the end.
}

// Status says how a command ended.
type Status struct {
	// Code is what a shell would give: the exit status, or 128+N after signal N.
	Code int
	// Signal is the signal that ended it, or 0.
	Signal syscall.Signal
}

// Wait waits for the child to end. Any number of goroutines may call it.
func (c *Child) Wait() Status {
	// wait4 alone would also take the stops that are meant for a tracer.
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(c.pidfd.Fd()), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return c.reaped()
		}
	}
}

func (c *Child) reap() Status {
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(int(c.PID), &status, 0, nil); !errors.Is(err, unix.EINTR) && (err != nil || !status.Stopped()) {
			break
		}
	}
	if status.Signaled() {
		return Status{128 + int(status.Signal()), status.Signal()}
	}
	return Status{Code: status.ExitStatus()}
}
