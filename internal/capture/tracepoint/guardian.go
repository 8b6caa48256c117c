package tracepoint

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guardianName is the argv[0] that makes this program a guardian.
const guardianName = "uprobe-guardian"

// guardian is a process that waits for sonde to end, and then deletes its events.
// Left behind they would do nothing, but keep their file system from being unmounted.
type guardian struct {
	group *Group
	cmd   *exec.Cmd
	alive io.Closer // the guardian's standard input
}

func startGuardian(group *Group) (*guardian, error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{guardianName, group.name}, Env: []string{}, Dir: "/",
		ExtraFiles: []*os.File{group.root}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	alive, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the process that cleans up tracefs: %w", err)
	}
	return &guardian{group, cmd, alive}, nil
}

// dismiss ends the guardian, unless there is something left for it to do.
func (g *guardian) dismiss() {
	if !sweep(g.group.root, g.group.name) {
		_ = g.cmd.Process.Kill() // It may be dead already.
		_ = g.cmd.Wait()
	}
	g.alive.Close()
}

func init() {
	if len(os.Args) != 2 || os.Args[0] != guardianName {
		return
	}
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	_, _ = io.Copy(io.Discard, os.Stdin)
	// An event is busy until the kernel has closed the dead sonde's descriptors.
	root := os.NewFile(3, "tracefs")
	for delay := 10 * time.Millisecond; sweep(root, os.Args[1]) && delay < time.Minute; delay += delay / 4 {
		time.Sleep(delay)
	}
	os.Exit(0)
}

// sweep deletes the events of a group, and reports whether any is left. It also
// deletes those of a sonde that was killed with its guardian: the kernel refuses
// for any that is in use, and the lock keeps off those that are about to be.
func sweep(root *os.File, group string) (left bool) {
	list, err := openDefinitions(root)
	if err != nil {
		return false
	}
	defer unix.Close(list)
	alone := unix.Flock(list, unix.LOCK_EX|unix.LOCK_NB) == nil
	text, _ := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/%s", root.Fd(), definitions))
	tried := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		head, _, _ := strings.Cut(line, " ")
		_, name, _ := strings.Cut(head, ":")
		if own := strings.HasPrefix(name, group+"/"); !tried[name] && (own || alone && IsTransient(name)) {
			tried[name] = true
			left = remove(list, name) == unix.EBUSY && own || left
		}
	}
	return left
}
