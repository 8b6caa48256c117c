// Package trace reads recordings of Linux programs: those of sonde, perf.data,
// trace-cmd's trace.dat and LTTng's CTF, told apart by their content.
//
// Events come in time order, with functions, lines and stacks already named by
// what was mapped in that process at that time. A trace of sonde's needs nothing
// else. For the other formats the binaries are looked up by build ID, and one
// that has been rebuilt since is never used. Nothing is fetched from the network.
//
// Reading streams: memory does not grow with the number of events.
package trace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/detect"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
)

// ErrNotMapped means that the trace knows of nothing at an address at that time.
var ErrNotMapped = errors.New("nothing is mapped at the address")

// Options says where to find binaries. Write it with field names.
type Options struct {
	// DebugDirs are searched for binaries and debug files before /usr/lib/debug.
	DebugDirs []string
	// Sysroot is the folder that the trace's paths start from, if not "/".
	Sysroot string

	_ struct{}
}

// Info describes a recording. What the file does not say is left zero.
type Info struct {
	Format  string // "sonde", "perf", "trace-cmd" or "ctf"
	Host    string
	Command []string
	Probes  []string
	Start   time.Time // the wall-clock time at which [Event.Time] is 0

	_ struct{}
}

// Mapping is a range of a process's addresses and the file behind it.
type Mapping struct {
	Start, End uint64 // End is the first address past it
	Offset     uint64 // of Start in the file; 0 if the range is a whole loaded object
	Path       string // empty for anonymous memory
	BuildID    string // in hexadecimal; empty if unknown

	_ struct{}
}

// Reader is an open trace. It is not safe for concurrent use.
type Reader struct {
	path   string
	file   *detect.Trace
	named  *symbolicate.Reader
	closed bool
	notes  []string

	// history is filled by a pass of its own when it is first needed or, for a
	// pipe, as events go by.
	history    addrspace.History
	hasHistory bool
}

// Open opens a trace file or a CTF folder. The path "-" means standard input.
func Open(path string) (*Reader, error) { return OpenWith(path, nil) }

// OpenWith is like [Open]. A nil opts means the defaults.
func OpenWith(path string, opts *Options) (*Reader, error) {
	file, err := detect.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{path: path, file: file, hasHistory: !file.Rereadable}
	where := &module.Options{Note: r.addNote}
	if opts != nil {
		where.DebugDirs, where.Root = slices.Clone(opts.DebugDirs), opts.Sysroot
	}
	r.named = symbolicate.NewReader(file.Source, symbolicate.Options{Module: where})
	return r, nil
}

// Info describes the recording.
func (r *Reader) Info() Info {
	i := r.named.Info()
	return Info{Format: i.Format, Host: i.Host, Command: slices.Clone(i.Command), Probes: slices.Clone(i.Probes), Start: i.Start}
}

// Events yields the events that `sonde report` prints, in time order. An error
// is the last thing that it yields. After a break, another loop goes on where
// that one stopped.
//
// An event's fields are valid only until the next event; see [Event.Clone].
// A file that is cut or damaged gives what is whole, and [Reader.Notes] says so.
func (r *Reader) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		e := new(event.Event)
		for {
			err := fs.ErrClosed
			if !r.closed {
				err = r.named.Read(e)
			}
			if err == nil && !r.file.Rereadable {
				err = r.history.Apply(e)
			}
			switch {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				yield(Event{}, fmt.Errorf("%s: %w", r.file.Name, err))
				return
			case e.Kind == event.Lost || e.Kind.Visible(e.Flags):
				if !yield(newEvent(e), nil) {
					return
				}
			case e.Kind == event.Note && e.Flags&event.Hidden == 0:
				r.addNote(e.Text)
			}
		}
	}
}

// Notes returns the warnings met so far: a cut, damage, a binary that is missing
// or was rebuilt. Check them after the last event. At most 100 are kept.
func (r *Reader) Notes() []string { return slices.Clone(r.notes) }

func (r *Reader) addNote(text string) {
	if len(r.notes) < 100 {
		r.notes = append(r.notes, text)
	}
}

// MappingAt returns the mapping that held an address of a process at a time, or
// an error that wraps [ErrNotMapped].
//
// It may be called before, during or after [Reader.Events]: the first call reads
// the file once more. A pipe cannot be read twice, so there it knows only the
// times that Events has reached.
func (r *Reader) MappingAt(pid int, t time.Duration, address uint64) (Mapping, error) {
	if r.closed {
		return Mapping{}, fmt.Errorf("%s: %w", r.file.Name, fs.ErrClosed)
	}
	if !r.hasHistory {
		if err := r.readHistory(); err != nil {
			return Mapping{}, err
		}
	}
	m := r.history.Layout(int32(pid), event.Time(t)).At(addr.Runtime(address))
	if m == nil || int(int32(pid)) != pid {
		return Mapping{}, fmt.Errorf("pid %d, %#x, at %v: %w", pid, address, t, ErrNotMapped)
	}
	return Mapping{Start: uint64(m.Start), End: uint64(m.End), Offset: uint64(m.Offset), Path: m.Path, BuildID: m.BuildID.String()}, nil
}

func (r *Reader) readHistory() error {
	file, err := detect.Open(r.path)
	if err != nil {
		return err
	}
	defer file.Close()
	var history addrspace.History
	for e := new(event.Event); err == nil; {
		if err = file.Source.Read(e); err == nil {
			err = history.Apply(e)
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	r.history, r.hasHistory = history, true
	return nil
}

// Close releases the trace and the binaries. Cloned events stay valid.
func (r *Reader) Close() error {
	if r.closed {
		return fmt.Errorf("%s: %w", r.file.Name, fs.ErrClosed)
	}
	r.closed = true
	return errors.Join(r.named.Close(), r.file.Close())
}
