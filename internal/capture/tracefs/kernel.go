package tracefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/tracepoint"
)

// Kernel is the running kernel's list of uprobe events.
type Kernel struct {
	dir  *os.File
	root string
}

// Open finds tracefs, and waits for any other sonde that has it open. If it is
// not mounted, it gets a mount that nobody else sees and that ends with Close.
func Open() (*Kernel, error) {
	dir, err := tracepoint.Mount()
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("not permitted to use the kernel's events; run with sudo\n  -D, -F, -L and -V need no privileges")
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach tracefs: %w", err)
	}
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_EX) // Others, such as perf, take no lock anyway.
	return &Kernel{dir, fmt.Sprintf("/proc/self/fd/%d", dir.Fd())}, nil
}

// Close lets go of tracefs. The events stay.
func (k *Kernel) Close() error { return k.dir.Close() }

// Events returns the uprobe events that exist, whoever made them, but for those of recordings.
func (k *Kernel) Events() ([]Event, error) {
	listing, err := os.ReadFile(k.root + "/uprobe_events")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("this kernel was built without CONFIG_UPROBE_EVENTS")
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the kernel's uprobe_events: %w", errors.Unwrap(err))
	}
	return slices.DeleteFunc(parseEvents(string(listing)), func(e Event) bool { return tracepoint.IsTransient(e.Group) }), nil
}

// write makes one system call, since os.File would retry EINTR, which tracefs
// uses as an answer. Truncating uprobe_events would remove everyone's events.
func (k *Kernel) write(file, text string) error {
	fd, err := unix.Openat(int(k.dir.Fd()), file, unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(text+"\n"))
	return err
}

// Change removes some events and adds others: all of that, or none. The names
// of the new ones must be free.
func (k *Kernel) Change(remove, add []Event) error {
	for i := range remove {
		if err := k.checkIdle(&remove[i]); err != nil {
			return err
		}
	}
	var undo []func() error
	err := func() error {
		for i := range remove {
			e := &remove[i]
			if err := k.remove(e); err != nil {
				return err
			}
			undo = append(undo, func() error { _, err := k.add(e); return err })
		}
		for i := range add {
			exists, err := k.add(&add[i])
			if exists {
				undo = append(undo, func() error { return k.remove(&add[i]) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	}()
	if err == nil {
		return nil
	}
	var failures []error
	for _, step := range slices.Backward(undo) {
		failures = append(failures, step())
	}
	if failed := errors.Join(failures...); failed != nil {
		return fmt.Errorf("%w\nand the earlier changes could not be undone: %w", err, failed)
	}
	return fmt.Errorf("%w\n  nothing was changed", err)
}

// add defines an event's sites, and reports whether there is one, even after an error.
func (k *Kernel) add(e *Event) (exists bool, err error) {
	for i := range e.Sites {
		line := e.Definition(&e.Sites[i])
		if err := k.write("uprobe_events", line); err != nil {
			return i > 0, fmt.Errorf("the kernel refuses %s: %s\n  %s", e, k.explain(line, err), line)
		}
	}
	return true, nil
}

// explain finds the kernel's own words for why it refused a line.
func (k *Kernel) explain(line string, err error) string {
	log, _ := os.ReadFile(k.root + "/error_log") // Without it there is still the errno.
	lines := strings.Split(string(log), "\n")
	for i := len(lines) - 1; i > 0; i-- {
		_, reason, ok := strings.Cut(lines[i-1], "error: ")
		if ok && strings.TrimSpace(lines[i]) == "Command: "+line {
			return reason
		}
	}
	return err.Error()
}

func (k *Kernel) remove(e *Event) error {
	switch err := k.write("uprobe_events", "-:"+e.Group+"/"+e.Name); {
	case errors.Is(err, unix.EBUSY):
		return inUse(e)
	case err != nil:
		return fmt.Errorf("cannot remove %s: %w", e, err)
	}
	return nil
}

func inUse(e *Event) error {
	return fmt.Errorf("%s is in use, so it cannot be removed; stop the perf or ftrace that records it", e)
}

// checkIdle fails if something records an event of several sites. The kernel
// checks that only for an event's last site, and frees the others while armed.
//
// It does not say whether perf has an event, but then refuses it to ftrace.
func (k *Kernel) checkIdle(e *Event) error {
	if len(e.Sites) == 1 {
		return nil
	}
	enable := filepath.Join("events", e.Group, e.Name, "enable")
	instances, _ := filepath.Glob(k.root + "/instances/*") // The pattern is valid.
	for _, instance := range append(instances, k.root) {
		if state, err := os.ReadFile(filepath.Join(instance, enable)); err == nil && string(state) != "0\n" {
			return inUse(e)
		}
	}
	switch err := k.write(enable, "1"); {
	case errors.Is(err, unix.EINTR):
		return inUse(e)
	case err == nil:
		return k.write(enable, "0")
	}
	return nil // An event that cannot be armed is armed by nobody.
}
