package symbolicate

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

const (
	maxOpenBinaries = 1024
	maxNotes        = 12
)

// Process is a process at one moment.
type Process struct {
	PID    int32
	Layout addrspace.Layout
}

// Resolver names single addresses. It is not safe for concurrent use.
type Resolver struct {
	options Options
	format  string
	live    bool // the processes are running here, now
	kernel  addrspace.Layout

	binaries   map[identity]*binary
	regions    cache.Map[*event.Mapping, region]
	addresses  cache.Map[address, []module.Frame]
	jits       cache.Map[int32, *jitMap]
	jitLookups int

	notes []string
	said  map[string]bool
}

// address is a place in a binary, whichever process maps it.
type address struct {
	binary *binary
	linked addr.Linked
}

// NewResolver returns a Resolver for the mappings of a recording in a format, as
// [event.Info] names it, or of running processes if the format is empty.
func NewResolver(format string, o Options) *Resolver {
	return &Resolver{options: o, format: format, live: format == "", binaries: map[identity]*binary{}, said: map[string]bool{}}
}

// Close releases the binaries that were opened.
func (r *Resolver) Close() (err error) {
	for _, b := range r.binaries {
		if b.module != nil {
			err = errors.Join(err, b.module.Close())
		}
	}
	clear(r.binaries)
	r.regions.Clear()
	r.addresses.Clear()
	return err
}

// TakeNotes returns, once, the reasons why names are missing or unconfirmed.
func (r *Resolver) TakeNotes() []string {
	notes := r.notes
	r.notes = nil
	return notes
}

// note says something the first time that its topic comes up.
func (r *Resolver) note(topic, format string, args ...any) {
	if r.said[topic] || len(r.said) > maxNotes {
		return
	}
	if r.said[topic] = true; len(r.said) > maxNotes {
		format, args = "more files have such problems, which are not shown", nil
	}
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// Frames returns the frames at an address, innermost first, or none. Do not
// modify them.
func (r *Resolver) Frames(p Process, a addr.Runtime) []module.Frame {
	at := r.locate(p, a)
	if frames := r.framesAt(&at, true); len(frames) > 0 || at.binary != nil {
		return frames
	}
	if data := r.locateData(p, a); data.binary != nil {
		return r.framesAt(&data, true)
	}
	return nil
}

// place is an address together with what is mapped there, if anything.
type place struct {
	region
	pid    int32
	addr   addr.Runtime
	kernel bool
}

func (p *place) linked() addr.Linked { return addr.Linked(uint64(p.addr) - p.bias) }

func (r *Resolver) locate(p Process, a addr.Runtime) place {
	if m := p.Layout.At(a); m != nil {
		return place{region: r.regionOf(m), pid: p.PID, addr: a}
	}
	at := place{pid: p.PID, addr: a, kernel: r.inKernel(a)}
	if at.kernel {
		at.mapping = r.kernel.At(a)
	}
	return at
}

// inKernel is for an address that its process has not mapped. Old versions of
// perf let the kernel's mapping start at zero.
func (r *Resolver) inKernel(a addr.Runtime) bool {
	m := r.kernel.At(a)
	return a>>63 != 0 || m != nil && m.Start != 0
}

// locateData finds a variable. Recordings often hold only executable mappings,
// but an object's other segments lie next to its code, at the same bias.
func (r *Resolver) locateData(p Process, a addr.Runtime) place {
	below, above := p.Layout.Around(a)
	if m := p.Layout.At(a); m != nil && addrspace.IsAnonymous(m) {
		below, _ = p.Layout.Around(m.Start - 1) // The end of .bss has no file.
	}
	for _, m := range []*event.Mapping{below, above} {
		if m != nil {
			if at := (place{region: r.regionOf(m), pid: p.PID, addr: a}); at.binary != nil && at.binary.loads(at.linked()) {
				return at
			}
		}
	}
	return place{}
}

// framesAt names a place. For one that is seen for the first time, as opposed
// to one that a trace has tried to name already, it also asks the JIT's map.
func (r *Resolver) framesAt(at *place, fresh bool) []module.Frame {
	if at.binary != nil {
		return r.framesIn(address{at.binary, at.linked()})
	}
	if fresh && at.mayBeJIT() {
		if name := r.jitName(at); name != "" {
			return []module.Frame{{Function: name}}
		}
	}
	return nil
}

func (p *place) mayBeJIT() bool {
	return !p.kernel && p.binary == nil && (p.mapping == nil || addrspace.IsAnonymous(p.mapping))
}

func (r *Resolver) framesIn(a address) []module.Frame {
	frames, ok := r.addresses.Get(a)
	if !ok {
		var err error
		if frames, err = a.binary.module.Frames(nil, a.linked); err != nil && !errors.Is(err, module.ErrNotFound) {
			r.note(a.binary.module.Path(), "%v", err)
		}
		r.addresses.Put(a, frames, 0)
	}
	return frames
}

// Explain notes why a mapping's addresses have no names, if its file is the reason.
func (r *Resolver) Explain(m *event.Mapping) {
	if m == nil {
		return
	}
	if known, _ := r.regions.Get(m); known.missing != nil {
		cause := known.missing.Error()
		if !strings.Contains(cause, m.Path) {
			cause = m.Path + ": " + cause
		}
		r.note(m.Path+string(m.BuildID), "names are missing: %s", cause)
	}
}

// unnamed returns the frame for a place, with all but its names.
func (p *place) unnamed() event.Frame {
	f := event.Frame{Address: p.addr}
	m := p.mapping
	if m == nil || p.mayBeJIT() && m.Path == "" {
		return f
	}
	f.Object, f.BuildID = m.Path, m.BuildID
	// For a whole object whose file is gone, the distance from its start has to do.
	if f.Offset = addr.Offset(p.addr - m.Start); !m.WholeObject {
		f.Offset += m.Offset
	} else if p.binary != nil {
		if offset, ok := p.binary.module.ELF().Offset(p.linked()); ok {
			f.Offset = offset
		}
	}
	return f
}
