package record

import (
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// These methods are for a session with a command, except [Session.Command].

// commandStatus reads the state of the command's process, if it is alive.
func (s *Session) commandStatus() (proc.Status, bool) {
	return proc.StatusOf(s.child.PID)
}

// CommandStopped reports whether job control has stopped the command.
func (s *Session) CommandStopped() bool {
	status, ok := s.commandStatus()
	return ok && status.Stopped
}

// StopsFor reports whether a job-control signal stops the command outright, or
// it has ended. A command with a handler may stop itself later, or not.
func (s *Session) StopsFor(sig unix.Signal) bool {
	status, ok := s.commandStatus()
	return !ok || status.Stopped || !(status.Caught | status.Ignored).Has(sig)
}

// AwaitStop lets a stop signal take effect in the command's process group.
//
// The shell must not resume the group before that. The kernel gives a child the
// stop signal that came during its fork, but drops a SIGCONT that also comes during
// it, so the child would stay stopped for good.
func (s *Session) AwaitStop(sig unix.Signal) {
	if group, err := unix.Getpgid(int(s.child.PID)); err == nil {
		proc.AwaitGroupStop(group, sig)
	}
}

// Command returns the command's process, or nil.
func (s *Session) Command() *launch.Child { return s.child }
