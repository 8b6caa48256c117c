package tracepoint

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/grow"
)

// Deleting an event of several sites while it is in use corrupts the kernel's memory
// (seen on 6.12): it frees all sites but the last before it checks. And closing every
// descriptor is not enough, since a child that is exiting may still have its copy.
//
// So each event's first site lies in a file of sonde's own, the seal, which is emptied once
// the event is open. The kernel registers sites for an event's first user only, and refuses
// one past the end of its file. An event that is in use can then be opened again, and an
// idle one never can.

const (
	sealOffset = 16
	sealSize   = 4096
)

func (g *Group) sealSite() string {
	return fmt.Sprintf("/proc/self/fd/%d:%#x", g.seal.Fd(), sealOffset)
}

// unsealed runs a function that opens an event for the first time.
func (g *Group) unsealed(f func() error) error {
	if err := g.seal.Truncate(sealSize); err != nil {
		return err
	}
	return cmp.Or(f(), g.seal.Truncate(0))
}

// deleteIfIdle reports whether the event is gone.
func (g *Group) deleteIfIdle(name string) bool {
	id, err := g.idOf(name)
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	fd, err := open(unix.PERF_TYPE_TRACEPOINT, id, os.Getpid(), -1, 0)
	if err == nil {
		unix.Close(fd)
	}
	if !errors.Is(err, unix.EINVAL) {
		return false
	}
	_, err = g.list.WriteString("-:" + name + "\n")
	return err == nil
}

// sweep deletes the group's idle events, and reports whether any is left. If no other
// sonde is recording, it also deletes those of one that was killed with its guardian.
func (g *Group) sweep() (left bool) {
	alone := unix.Flock(int(g.list.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
	defer unix.Flock(int(g.list.Fd()), unix.LOCK_UN) //nolint:errcheck // Closing the file would unlock it too.
	text, _ := os.ReadFile(g.path(definitions))
	tried := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		head, _, _ := strings.Cut(line, " ")
		_, name, _ := strings.Cut(head, ":")
		if own := strings.HasPrefix(name, g.name+"/"); (own || alone && IsTransient(name)) && grow.Add(&tried, name) {
			left = !g.deleteIfIdle(name) && own || left
		}
	}
	return left
}
