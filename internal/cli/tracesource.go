package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/term"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/detect"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
)

// namedTrace is a trace of any format, with a progress bar on long reads.
type namedTrace struct {
	file     *detect.Trace
	source   event.Reader
	names    *symbolicate.Reader // nil until addNames
	progress *progress
	reads    uint
	env      *env
	several  bool // it is one of several, so its notes name it
}

// openTrace opens a trace whose events come with names.
func openTrace(env *env, path string, debug *debugFlags) (*namedTrace, error) {
	t, err := openRawTrace(env, path)
	if err == nil {
		t.addNames(symbolicate.Options{Module: debug.moduleOptions(env)})
	}
	return t, err
}

// openRawTrace opens a trace whose events come as they are stored.
func openRawTrace(env *env, path string) (*namedTrace, error) {
	if path == "-" && term.IsTerminal(int(env.stdin.Fd())) {
		return nil, usageError{errors.New("standard input is a terminal; pipe a trace in, or name a file")}
	}
	file, err := detect.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w\n  traces are private to the user who recorded them; use chown or chmod to share one", err)
	}
	if err != nil {
		return nil, err
	}
	return &namedTrace{env: env, file: file, source: file.Source, progress: env.newProgress("reading " + file.Name)}, nil
}

func (t *namedTrace) addNames(o symbolicate.Options) {
	t.names = symbolicate.NewReader(t.source, o)
	t.source = t.names
}

func (t *namedTrace) Info() *event.Info { return t.source.Info() }

// Read also prints the notes.
func (t *namedTrace) Read(e *event.Event) error {
	const readsPerUpdate = 1 << 12
	if t.reads++; t.reads%readsPerUpdate == 0 || e.Kind == event.Batch {
		t.progress.update(t.file.Progress())
	}
	err := t.source.Read(e)
	if err == nil {
		if shown := e.Kind == event.Note && e.Flags&event.Hidden == 0; shown && t.several {
			t.env.note(severity(e) + t.file.Name + ": " + e.Text)
		} else if shown {
			t.env.note(severity(e) + e.Text)
		}
		return nil
	}
	if t.progress.finish(); errors.Is(err, io.EOF) {
		return io.EOF
	}
	return fmt.Errorf("%s: %w", t.file.Name, err)
}

func (t *namedTrace) Close() error {
	t.progress.finish()
	if t.names != nil {
		return errors.Join(t.names.Close(), t.file.Close())
	}
	return t.file.Close()
}
