package launch

import (
	"os"
	"sync"
	"syscall"

	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// witnessProgram only waits for the end of its input. A copy of sonde would do
// the same, but `kill $(pidof sonde)` would find it too.
const witnessProgram = "/bin/cat"

// Witness tells a signal that was sent to sonde's process group or cgroup from
// one sent to sonde alone, which siginfo does not. It is an idle process beside
// sonde that blocks every signal, so that those it is sent stay pending. It ends
// with sonde. The zero value is ready.
type Witness struct {
	mu      sync.Mutex
	process *os.Process
	input   *os.File
}

// Take returns the signals that the group was sent since the last call. ok is
// false the first time, and on a host that lacks the program.
func (w *Witness) Take() (pending proc.Signals, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A signal that comes while there are two is pending in both, and must not count again next time.
	for again, rounds := true, 0; again && rounds < 8; rounds++ {
		old, oldInput := w.process, w.input
		w.process, w.input = startWitness() // First, so that no signal falls between the two.
		if old == nil {
			return pending, ok
		}
		more, read := pendingIn(old)
		endWitness(old, oldInput)
		pending, ok = pending|more, ok || read
		more, _ = pendingIn(w.process)
		again = more&pending != 0
	}
	return pending, ok
}

func pendingIn(process *os.Process) (proc.Signals, bool) {
	if process == nil {
		return 0, false
	}
	status, ok := proc.StatusOf(int32(process.Pid))
	return status.Pending, ok
}

// Close ends the process.
func (w *Witness) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.process != nil {
		endWitness(w.process, w.input)
		w.process = nil
	}
}

func startWitness() (process *os.Process, input *os.File) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return nil, nil
	}
	defer null.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return nil, nil
	}
	defer output.Close()
	if withSignalsBlocked(func() error {
		process, err = os.StartProcess(witnessProgram, []string{"cat"}, &os.ProcAttr{Dir: "/", Env: []string{}, Files: []*os.File{output, null, null}})
		return err
	}) != nil {
		input.Close()
	}
	return process, input
}

func endWitness(process *os.Process, input *os.File) {
	_ = process.Signal(syscall.SIGKILL)
	_, _ = process.Wait()
	input.Close()
}
