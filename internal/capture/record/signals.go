package record

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// Suspend lets go of every process, calls stop, which stops sonde until it is
// continued, and takes hold again. The probes stay armed meanwhile.
func (s *Session) Suspend(stop func()) {
	g := &s.grip
	g.mu.Lock()
	defer g.mu.Unlock()
	held := g.letGo()
	if held {
		s.armer.Released()
	}
	stop()
	if held {
		if err := g.seizeAll(); err != nil {
			s.config.Note(fmt.Sprintf("note: %v; its children and later libraries are armed late", err))
		}
	}
}

// commandStatus reads the state of the command's process, if it is alive.
func (s *Session) commandStatus() (status proc.Status, ok bool) {
	if s.child == nil {
		return status, false
	}
	target, err := proc.Open(s.child.PID)
	if err != nil {
		return status, false
	}
	defer target.Close()
	status, err = target.Status()
	status.Stopped = status.Stopped || s.grip.commandStopped.Load()
	return status, err == nil && target.Alive()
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
