package cli

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/record"
)

// lastChance is how long sonde has to finish after a signal that finds the
// recording over. The one that ended the command may reach sonde only then.
const lastChance = 5 * time.Second

// endingSignals end a program that does not handle them.
var endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP}

// signalRelay keeps sonde alive through the signals that end a program, so that
// it can finish its output. A command gets each signal once, as it would in
// sonde's place. With no command, those signals stop the recording.
type signalRelay struct {
	session *record.Session
	command *launch.Child // or nil
	over    atomic.Bool   // only the output is left

	witness launch.Witness
	mu      sync.Mutex
	toGroup proc.Signals // sent to the whole group, and yet to be served
}

func (r *signalRelay) start() {
	// A write to a closed pipe then fails, instead of killing sonde.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	catch(signals, syscall.SIGHUP)
	if r.command != nil {
		signal.Notify(signals, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGCONT)
		r.witness.Take()
		go func() {
			r.command.Wait()
			r.over.Store(true)
		}()
	}
	go r.serve(signals)
}

// catch leaves alone the signals that sonde was told to ignore, as by nohup.
func catch(to chan<- os.Signal, signals ...syscall.Signal) {
	for _, sig := range signals {
		if !launch.WasIgnored(sig) {
			signal.Notify(to, sig)
		}
	}
}

func (r *signalRelay) serve(signals <-chan os.Signal) {
	// timeout(1) and systemd signal sonde first, and the others a moment later.
	const moment = 30 * time.Millisecond
	var lastToGroup [64]time.Time
	for received := range signals {
		sig := received.(syscall.Signal)
		switch {
		case r.over.Load():
			if slices.Contains(endingSignals, received) { // The output may be blocked for good.
				time.AfterFunc(lastChance, func() { os.Exit(128 + int(sig)) })
			}
		case r.command == nil:
			r.over.Store(true)
			go r.session.Stop()
		default:
			// Signals of one kind merge in the witness, so one sighting covers a burst.
			toGroup := time.Since(lastToGroup[sig]) < moment
			if !toGroup {
				time.Sleep(moment)
			}
			if r.sentToGroup(sig) {
				toGroup, lastToGroup[sig] = true, time.Now()
			}
			r.pass(sig, toGroup)
		}
	}
}

// sentToGroup reports whether sonde's process group got a signal since this was last asked.
func (r *signalRelay) sentToGroup(sig syscall.Signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, ok := r.witness.Take()
	if !ok { // Assume that only the terminal and the shell signal the group.
		return sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGWINCH || sig == syscall.SIGCONT
	}
	if pending.Has(syscall.SIGTSTP) || pending.Has(syscall.SIGTTIN) || pending.Has(syscall.SIGTTOU) {
		pending |= 1 << (syscall.SIGCONT - 1) // A stop discards a pending SIGCONT.
	}
	pending |= r.toGroup
	r.toGroup = pending &^ (1 << (sig - 1))
	return pending.Has(sig)
}

// groupResumed reports whether the group has been sent SIGCONT since its last stop
// signal. Sonde is about to stop, so an earlier SIGCONT no longer counts as the group's.
func (r *signalRelay) groupResumed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, _ := r.witness.Take()
	r.toGroup = r.toGroup&^(1<<(syscall.SIGCONT-1)) | pending
	return pending.Has(syscall.SIGCONT)
}

// pass gives the command a signal that sonde got, unless it got it too.
func (r *signalRelay) pass(sig syscall.Signal, toGroup bool) {
	group, err := unix.Getpgid(int(r.command.PID))
	switch own := unix.Getpgrp(); {
	case err != nil:
	case !toGroup:
		r.command.Signal(sig)
	case group == int(r.command.PID) && own == os.Getpid():
		// The command has made a group of its own, as a shell does. In sonde's
		// place it would have led this one, and so have stayed in it.
		if sig == syscall.SIGCONT {
			passTerminal(group)
		}
		_ = unix.Kill(-group, sig) // It fails only after the end.
	}
}
