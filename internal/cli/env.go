package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// env is where a command reads and prints. Results go to stdout, and
// everything else to stderr through note.
type env struct {
	stdin          *os.File
	stdout, stderr stream
	out            results
	// status says that the last line of the terminal is one that the next output replaces.
	status atomic.Bool
	bars   atomic.Int32 // progress bars that have that line instead
}

func newEnv(stdout, stderr *os.File) *env {
	return &env{stdin: os.Stdin, stdout: stream{stdout}, stderr: stream{stderr}, out: results{line.NewBuffer(stream{stdout})}}
}

// stream is an output that other processes share. Its Write waits for room even
// after one of them has set O_NONBLOCK, as node does.
type stream struct{ file *os.File }

func (s stream) Write(p []byte) (done int, err error) {
	for {
		n, err := s.file.Write(p[done:])
		if done += n; !errors.Is(err, unix.EAGAIN) {
			return done, err
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.file.Fd()), Events: unix.POLLOUT}}, -1) // The next write tells of any failure.
	}
}

func (s stream) isTerminal() bool { return term.IsTerminal(int(s.file.Fd())) }

// note prints a message to stderr in one write, after "sonde: ". It may have
// several lines, and may quote a file or a traced program: it is escaped.
func (e *env) note(message string) {
	e.showStatus("")
	line := []byte("sonde: ")
	for i, part := range strings.Split(message, "\n") {
		if i > 0 && !strings.HasPrefix(part, " ") { // A name with a newline must not pass for another message.
			line = append(line, "  "...)
		}
		line = append(text.AppendSafe(line, part), '\n')
	}
	_, _ = e.stderr.Write(line) // There is nowhere left to report this failure.
}

// showStatus replaces the status line. An empty text erases it.
func (e *env) showStatus(text string) {
	if (e.status.Swap(text != "") || text != "") && e.bars.Load() == 0 {
		_, _ = e.stderr.Write([]byte("\r\x1b[K" + text)) // A status that cannot be drawn does not fail the job.
	}
}

// newDraft starts the file at path, which may mean standard output.
func (e *env) newDraft(path string) (*safefile.Draft, error) {
	info, err := os.Stat(path)
	if stdout, _ := e.stdout.file.Stat(); path == "-" || err == nil && os.SameFile(info, stdout) {
		return &safefile.Draft{File: e.stdout.file}, nil
	}
	return safefile.NewDraft(path)
}

// usageError marks an error as a wrong command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// exitStatus is an error that has nothing to say: it only sets the status.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// errInterrupted makes sonde die of SIGINT, as its command did. A shell ends a
// loop or a script only for that, and not for the status 130.
var errInterrupted = errors.New("interrupted")

// fail flushes the results, prints err if there is one, and returns the exit status for it.
func (e *env) fail(err error, failure, usage int) int {
	if err = cmp.Or(e.out.Flush(), err); err == nil {
		return 0
	}
	if errors.Is(err, errInterrupted) {
		launch.Raise(unix.SIGINT)
		return 128 + int(unix.SIGINT) // The first process of a pid namespace survives it.
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	e.note(err.Error())
	if _, ok := errors.AsType[usageError](err); ok {
		return usage
	}
	return failure
}
