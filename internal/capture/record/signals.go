package record

import (
	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// commandStatus reads the state of the command's process, if it is alive.
func (s *Session) commandStatus() (proc.Status, bool) {
	if s.child == nil {
		return proc.Status{}, false
	}
	return proc.StatusOf(s.child.PID)
}

// CommandStopped reports whether job control has stopped the command.
func (s *Session) CommandStopped() bool {
	status, ok := s.commandStatus()
	return ok && status.Stopped
}

// StopsFor reports whether a job-control signal stops the command, if there is
// one, outright. A command with a handler may stop itself later, or not.
func (s *Session) StopsFor(sig unix.Signal) bool {
	status, ok := s.commandStatus()
	return !ok || status.Stopped || !(status.Caught | status.Ignored).Has(sig)
}

// Command returns the command's process, or nil.
func (s *Session) Command() *launch.Child { return s.child }
