// Package symbolicate gives the addresses in a stream of events their functions, lines
// and stacks, by what was mapped in that process at that time.
//
// A file is used only if it is the one that was mapped: through a live handle,
// or by its build ID. Where a recording has neither, the path is trusted and a
// Note says so. Names that an event already has are kept, and gain lines if a
// debug file has turned up since.
package symbolicate

import (
	"bytes"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/replay/unwind"
)

// Options says where names come from. The zero value gives the defaults.
type Options struct {
	Module *module.Options
	// DropStacks and DropValues save the work for a consumer that never looks at those.
	DropStacks, DropValues bool
}

// Reader passes on a source's events with names, and adds Notes about the names
// that are missing or unconfirmed. What events point to outlives it.
type Reader struct {
	*Resolver
	source event.Reader
	spaces addrspace.Current
	// process is that of the latest event, with its present layout.
	process Process

	unwinder *unwind.Unwinder
	steps    []unwind.Step
	stacks   cache.Map[stackKey, *stackEntry] // so that equal raw stacks come out as one Stack
	frames   []event.Frame
	schemas  schemaCache
	data     []byte
	time     event.Time
}

// NewReader returns a Reader of source. Closing it leaves source open.
func NewReader(source event.Reader, o Options) *Reader {
	r := &Reader{Resolver: NewResolver(source.Info().Format, o), source: source}
	r.resetUnwinder()
	return r
}

func (r *Reader) resetUnwinder() {
	r.unwinder = unwind.New(r.source.Info().Arch, func(m *event.Mapping) (*unwind.Binary, uint64) {
		if region := r.regionOf(m); region.binary != nil {
			return region.binary.rules, region.bias
		}
		return nil, 0
	})
}

// Info describes the recording.
func (r *Reader) Info() *event.Info { return r.source.Info() }

// Read gives the next event.
func (r *Reader) Read(e *event.Event) error {
	if len(r.notes) > 0 {
		*e = event.Event{Kind: event.Note, Time: r.time, Text: r.notes[0]}
		r.notes = r.notes[1:]
		return nil
	}
	if err := r.source.Read(e); err != nil {
		return err
	}
	if e.Kind == event.Batch {
		r.nameBatch(e)
		return nil
	}
	if !e.Kind.HasSchema() {
		if len(e.Callers) > 0 {
			r.nameOpenCalls(e)
		}
		return r.follow(e)
	}
	if r.time = e.Time; r.process.PID != e.PID {
		r.process = Process{e.PID, r.spaces.Of(e.PID)}
	}
	given := e.Schema
	if wantsName(e) {
		e.Schema = r.schemaOf(e)
	}
	if e.Thread != nil || len(e.Callers) > 0 || e.Stack != nil {
		e.Stack = r.stackOf(e, !given.ByAddress && e.Kind <= event.USDT)
		e.Thread, e.Callers = nil, nil
	}
	if r.options.DropValues {
		e.Data = nil
	} else if len(e.Data) > 0 && bytes.IndexByte(e.Data, byte(value.Symbol)) >= 0 {
		e.Data = r.nameValues(e)
	}
	return nil
}

func wantsName(e *event.Event) bool {
	return e.Addr != 0 && (e.Schema.ByAddress || e.Schema.File == "" && e.Schema.BuildID != "")
}

func (r *Reader) nameBatch(batch *event.Event) {
	r.time = batch.Time
	e := event.Event{Kind: event.Call}
	for i := range batch.Calls.Sites {
		p := &batch.Calls.Sites[i]
		if e.PID, e.Addr, e.Schema = p.PID, p.Addr, p.Schema; r.process.PID != e.PID {
			r.process = Process{e.PID, r.spaces.Of(e.PID)}
		}
		if wantsName(&e) {
			p.Schema = r.schemaOf(&e)
		}
	}
}

func (r *Reader) follow(e *event.Event) error {
	err := r.spaces.Apply(e)
	r.live = r.live || e.Mapping != nil && e.Mapping.Handle != ""
	r.process.Layout, r.kernel = r.spaces.Of(r.process.PID), r.spaces.Of(event.KernelPID)
	if e.Kind == event.Exit || e.Kind == event.Exec {
		r.jits.Delete(e.PID)
	}
	if len(r.binaries) > maxOpenBinaries {
		_ = r.Close() // Unmapping a file that was only read loses nothing.
		r.resetUnwinder()
	}
	return err
}
