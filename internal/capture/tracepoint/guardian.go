package tracepoint

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/launch"
)

// guardianName is the argv[0] that makes this program a guardian.
const guardianName = "uprobe-guardian"

// guardian is a process that waits for sonde to end, and then deletes its events.
// Left behind they would do nothing, but keep their file system from being unmounted.
type guardian struct {
	cmd   *exec.Cmd
	alive io.Closer // the guardian's standard input
}

func startGuardian(group *Group) (*guardian, error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{guardianName, group.name}, Env: []string{}, Dir: "/",
		ExtraFiles: []*os.File{group.root, group.list, group.seal},
	}
	alive, err := cmd.StdinPipe()
	if err == nil {
		err = launch.StartDetached(cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the process that cleans up tracefs: %w", err)
	}
	return &guardian{cmd, alive}, nil
}

// dismiss ends the guardian, unless there is something left for it to do.
func (g *guardian) dismiss(left bool) {
	if !left {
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
	g := &Group{name: os.Args[1], root: os.NewFile(3, "tracefs"), list: os.NewFile(4, definitions), seal: os.NewFile(5, "seal")}
	_ = g.seal.Truncate(0) // Sonde may have died with it open. An event that is not sealed is never deleted.
	// An event is in use until the kernel has closed the dead sonde's descriptors.
	for delay := 10 * time.Millisecond; g.sweep() && delay < time.Minute; delay += delay / 4 {
		time.Sleep(delay)
	}
	os.Exit(0) //nolint:forbidigo // This is all that a guardian does.
}
