package cli

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/format/detect"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/output/maps"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
	"github.com/sonde-trace/sonde/internal/symbolizer"
)

// processFlags choose a process, running or recorded, whose addresses are meant.
type processFlags struct {
	PID int32   `name:"pid" short:"p" placeholder:"PID" help:"A running process, or with a trace, one of its processes."`
	At  seconds `placeholder:"TIME" help:"The moment in a trace, in seconds as report prints it. Needed where an address was reused."`
}

// open returns nil if the flags and arguments name neither a process nor a trace.
func (f *processFlags) open(env *env, debug *debugFlags, args []string) (_ addressSource, addresses []string, _ error) {
	hasFile := len(args) > 0
	if hasFile && f.PID != 0 && f.At.first == nil {
		_, isAddress := symbolizer.ParseHex([]byte(args[0]))
		hasFile = !isAddress
	}
	options := symbolicate.Options{Module: debug.moduleOptions(env)}
	hasFlags := f.PID != 0 || f.At.first != nil
	switch {
	case hasFile && isTrace(args[0]) && (hasFlags || detect.Recognizes(args[0])):
		source, err := f.openRecorded(env, args[0], options)
		return source, args[1:], err
	case f.At.first != nil:
		return nil, nil, usageError{errors.New("--at needs a trace")}
	case hasFile && hasFlags:
		return nil, nil, usageError{fmt.Errorf("%s is an ELF file, which has no processes; give either it or -p", args[0])}
	case hasFlags:
		p := &runningProcess{env: env, pid: f.PID, names: symbolicate.NewResolver("", options)}
		return p, args, p.refresh()
	}
	return nil, nil, nil
}

func printNotes(env *env, r *symbolicate.Resolver) {
	for _, note := range r.TakeNotes() {
		env.note("note: " + note)
	}
}

// appendMappingOf appends the row that holds an address to the address's answer.
func appendMappingOf(dst []byte, a uint64, row *event.MappingSpan, origin maps.Origin, json bool) []byte {
	m := &row.Mapping
	switch {
	case json:
		return maps.AppendJSON(append(dst, `,"mapping":`...), row, origin)
	case m.Path == "":
		return dst
	case m.WholeObject:
		return text.AppendSafe(append(dst, "  "...), filepath.Base(m.Path))
	}
	dst = text.AppendSafe(append(dst, "  "...), filepath.Base(m.Path))
	return symbolizer.AppendHex(append(dst, '+'), uint64(m.Offset)+a-uint64(m.Start))
}

// runningProcess names addresses by a snapshot of a process. A client may keep
// asking while the process loads and unloads libraries, so the snapshot expires.
type runningProcess struct {
	env     *env
	pid     int32
	files   proc.Files
	layout  addrspace.Layout
	expires time.Time
	names   *symbolicate.Resolver
}

func (p *runningProcess) refresh() error {
	started := time.Now()
	pid, mappings, err := snapshot(p.env, p.pid, &p.files, true)
	// At most a tenth of the time goes to snapshots.
	p.expires = time.Now().Add(10 * time.Since(started))
	if err != nil {
		return err
	}
	p.pid, p.layout = pid, addrspace.Layout{}
	for i := range mappings {
		p.layout = p.layout.With(&mappings[i])
	}
	return nil
}

func (p *runningProcess) frames(a uint64) ([]module.Frame, error) {
	if time.Now().After(p.expires) {
		_ = p.refresh() // Once the process has ended, its last snapshot serves.
	}
	frames := p.names.Frames(symbolicate.Process{PID: p.pid, Layout: p.layout}, addr.Runtime(a))
	if m := p.layout.At(addr.Runtime(a)); len(frames) == 0 && m != nil && m.Perms&event.Executable != 0 {
		p.names.Explain(m)
	}
	printNotes(p.env, p.names)
	return frames, nil
}

func (p *runningProcess) appendMapping(dst []byte, a uint64, json bool) []byte {
	if m := p.layout.At(addr.Runtime(a)); m != nil {
		return appendMappingOf(dst, a, &event.MappingSpan{PID: p.pid, Mapping: *m}, maps.OfProcess, json)
	}
	return dst
}

func (p *runningProcess) close() {
	p.names.Close()
	p.files.Close()
}

// recordedProcess names addresses by the history in a trace.
type recordedProcess struct {
	env     *env
	trace   *namedTrace
	pid     int32
	at      seconds
	history addrspace.History
	spans   []event.MappingSpan // of the process, if no time was given
	stored  symbolicate.Stored
	names   *symbolicate.Resolver
}

func (f *processFlags) openRecorded(env *env, path string, options symbolicate.Options) (addressSource, error) {
	p := &recordedProcess{env: env, pid: f.PID, at: f.At}
	var err error
	if p.trace, err = readHistory(env, path, &p.history, p.stored.Add); err != nil {
		return nil, err
	}
	switch pids := p.history.PIDs(); {
	case p.pid == 0 && len(pids) == 1:
		p.pid = pids[0]
	case p.pid == 0:
		err = usageError{fmt.Errorf("choose a process of %s with --pid\n  %s", p.trace.file.Name, describePIDs(pids))}
	case !slices.Contains(pids, p.pid):
		err = noSuchProcess(p.trace.file.Name, p.pid, &p.history)
	}
	if err == nil && p.at.first == nil {
		if p.spans, err = p.history.Spans(addrspace.Query{PIDs: []int32{p.pid}}); err != nil {
			err = fmt.Errorf("%s: %w\n  choose a time with --at", p.trace.file.Name, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, p.trace.Close())
	}
	p.names = symbolicate.NewResolver(p.trace.Info().Format, options)
	return p, nil
}

// timeOf returns the moment at which to look an address up.
func (p *recordedProcess) timeOf(a addr.Runtime) (event.Time, error) {
	if p.at.first != nil {
		if p.history.Layout(p.pid, *p.at.last).At(a) == nil {
			return *p.at.first, nil
		}
		return *p.at.last, nil
	}
	var found *event.MappingSpan
	for i := range p.spans {
		switch s := &p.spans[i]; {
		case a < s.Start || a >= s.End || s.Ended && s.From == s.To:
		case found == nil:
			found = s
		case !sameContent(&found.Mapping, &s.Mapping):
			return 0, fmt.Errorf("%#x was in %s and later in %s; choose a time with --at", uint64(a), found.Path, s.Path)
		}
	}
	if found == nil {
		return math.MinInt64, nil
	}
	return found.From, nil
}

func sameContent(a, b *event.Mapping) bool {
	return a.Path == b.Path && a.BuildID == b.BuildID && (a.BuildID != "" || a.Inode == b.Inode) && a.Bias == b.Bias &&
		(a.WholeObject || uint64(a.Start)-uint64(a.Offset) == uint64(b.Start)-uint64(b.Offset))
}

func (p *recordedProcess) frames(address uint64) ([]module.Frame, error) {
	a := addr.Runtime(address)
	t, err := p.timeOf(a)
	if err != nil {
		return nil, err
	}
	layout := p.history.Layout(p.pid, t)
	frames := p.names.Frames(symbolicate.Process{PID: p.pid, Layout: layout}, a)
	if m := layout.At(a); m != nil && (len(frames) == 0 || frames[0].File == "") {
		if stored := p.stored.Frames(m, a); len(stored) > 0 {
			frames = stored
		} else if len(frames) == 0 {
			p.names.Explain(m)
		}
	}
	printNotes(p.env, p.names)
	return frames, nil
}

func (p *recordedProcess) appendMapping(dst []byte, a uint64, json bool) []byte {
	if t, err := p.timeOf(addr.Runtime(a)); err == nil {
		if span, ok := p.history.At(p.pid, t, addr.Runtime(a)); ok {
			return appendMappingOf(dst, a, &span, maps.OfTrace, json)
		}
	}
	return dst
}

func (p *recordedProcess) close() {
	p.names.Close()
	p.trace.Close()
}
