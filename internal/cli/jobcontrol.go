package cli

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/record"
)

// openSession opens a recording. With no command, job control has its default effect on sonde.
func openSession(config record.Config) (*signalRelay, error) {
	session, err := record.Open(config)
	if err != nil {
		return nil, err
	}
	r := &signalRelay{session: session, command: session.Command()}
	if r.command != nil {
		signals := make(chan os.Signal, 4)
		catch(signals, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT)
		go r.stopWithCommand(signals)
	}
	return r, nil
}

// stopWithCommand stops sonde when its job stops, since it is sonde that the
// shell watches. A command may also stop in its own time, after it has tidied
// the terminal or with no signal to its group.
func (r *signalRelay) stopWithCommand(signals <-chan os.Signal) {
	const interval, handlerTime = 100 * time.Millisecond, 2 * time.Second
	const together = time.Millisecond // Package signal does not keep the order of two that come at once.
	terminal, _ := os.Open("/dev/tty")
	var signaled, continued time.Time
	followed := false // sonde has stopped for the command's present stop
	for {
		var check <-chan time.Time
		if terminal != nil || time.Since(signaled) < handlerTime {
			check = time.After(interval)
		}
		stop, asked := syscall.SIGTSTP, false
		select {
		case sig := <-signals:
			// SIGTTOU may be for sonde's own output, which cannot go on otherwise.
			stop, signaled, followed = sig.(syscall.Signal), time.Now(), false
			if stop == syscall.SIGCONT {
				continued = signaled
				continue
			}
			if stop != syscall.SIGTTOU && !r.session.StopsFor(stop) {
				continue
			}
			asked = signaled.Sub(continued) > together
		case <-check:
			inFront := func(pid int) bool {
				group, err := unix.Getpgid(pid)
				return err == nil && group == foreground(terminal)
			}
			stopped := (time.Since(signaled) < handlerTime || inFront(0) || inFront(int(r.command.PID))) && r.session.CommandStopped()
			if !stopped || followed {
				followed = stopped
				continue
			}
		}
		r.session.AwaitStop(stop)
		launch.StopIf(stop, func() bool {
			if followed = r.shouldStop(asked, signals); followed {
				signaled = time.Time{}
			}
			return followed
		})
		// These may be from before the stop or after it. The command's state will tell.
		for ; len(signals) > 0; <-signals {
			signaled, followed = time.Now(), false
		}
	}
}

// shouldStop reports whether the stop still stands. asked says that sonde itself got the signal.
func (r *signalRelay) shouldStop(asked bool, signals <-chan os.Signal) bool {
	if r.session.CommandStopped() {
		return !r.groupResumed()
	}
	return asked && !r.groupResumed() && !continuesSoon(signals)
}

// continuesSoon reports whether a SIGCONT is on its way through package signal.
func continuesSoon(signals <-chan os.Signal) bool {
	for limit := time.After(20 * time.Millisecond); ; {
		select {
		case sig := <-signals:
			if sig == syscall.SIGCONT {
				return true
			}
		case <-limit:
			return false
		}
	}
}

// foreground returns the terminal's foreground process group, or 0.
func foreground(terminal *os.File) int {
	group, _ := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return int(group)
}

// passTerminal gives the terminal to a process group, if sonde's has it.
func passTerminal(group int) {
	if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		if foreground(terminal) == unix.Getpgrp() {
			_ = unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPGRP, group) // A group that is refused stops at its next read.
		}
	}
}
