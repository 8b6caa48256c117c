package cli

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/output/maps"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// snapshotLimit is how long the mappings of one process may take to read.
const snapshotLimit = 10 * time.Second

type mapsCmd struct {
	Target string  `arg:"" optional:"" help:"An ELF file or a trace."`
	PID    []int32 `name:"pid" short:"p" placeholder:"PID,..." help:"These running processes, or with a trace, these of its processes."`
	All    bool    `short:"a" help:"Every running process."`
	At     seconds `placeholder:"TIME" help:"In a trace, only what was mapped at this time, in seconds as report prints it."`
	Data   bool    `help:"Add the mappings that are not executable."`
	JSON   bool    `name:"json" help:"Print one JSON object a line."`
}

func (c *mapsCmd) run(env *env) error {
	inTrace := c.Target != "" && isTrace(c.Target)
	switch {
	case c.Target == "" && len(c.PID) == 0 && !c.All:
		return usageError{errors.New("name an ELF file or a trace, or a process with -p, or all with -a")}
	case c.All && (c.Target != "" || len(c.PID) > 0):
		return usageError{errors.New("-a means every running process, and goes with no file and no -p")}
	case inTrace:
		return c.ofTrace(env)
	case c.At.first != nil:
		return usageError{errors.New("--at needs a trace")}
	case c.Target == "":
		return c.ofProcesses(env)
	case len(c.PID) > 0:
		return usageError{fmt.Errorf("%s is an ELF file, which has no processes; give either it or -p", c.Target)}
	}
	return c.ofFile(env)
}

// isTrace tells a trace from an ELF file. It reads only a regular file, since
// the first bytes of a pipe cannot be put back.
func isTrace(path string) bool {
	f, err := safefile.Open(path)
	if err != nil {
		return true
	}
	defer f.Close()
	var head [len(elf.ELFMAG)]byte
	_, err = f.ReadAt(head[:], 0)
	return err != nil || string(head[:]) != elf.ELFMAG
}

// ofFile lists the segments that a loader would map, at their link-time addresses.
func (c *mapsCmd) ofFile(env *env) error {
	f, err := elffile.Open(c.Target)
	if err != nil {
		return err
	}
	defer f.Close()
	out := maps.NewPrinter(env.stdout, maps.OfFile, c.JSON)
	for _, s := range f.Segments {
		m := event.Mapping{
			Start: addr.Runtime(s.Addr), End: addr.Runtime(uint64(s.Addr) + s.MemSize), Offset: s.Offset,
			Path: c.Target, BuildID: f.BuildID(),
		}
		for flag, perm := range map[elf.ProgFlag]event.Perms{elf.PF_R: event.Readable, elf.PF_W: event.Writable, elf.PF_X: event.Executable} {
			if s.Flags&flag != 0 {
				m.Perms |= perm
			}
		}
		if s.Type == elf.PT_LOAD && (c.Data || addrspace.HoldsCode(&m)) {
			out.Print(&event.MappingSpan{Mapping: m})
		}
	}
	return out.Close()
}

func (c *mapsCmd) ofProcesses(env *env) (err error) {
	pids := c.PID
	if c.All {
		if pids, err = proc.List(); err != nil {
			return err
		}
	}
	var files proc.Files
	defer files.Close()
	out := maps.NewPrinter(env.stdout, maps.OfProcess, c.JSON)
	refused := 0
	for _, pid := range pids {
		pid, mappings, err := snapshot(env, pid, &files, c.Data)
		switch {
		case c.All && errors.Is(err, fs.ErrPermission):
			refused++
		case c.All && (errors.Is(err, proc.ErrGone) || int(pid) == os.Getpid()):
			continue
		case err != nil:
			return errors.Join(err, out.Close())
		}
		for i := range mappings {
			out.Print(&event.MappingSpan{PID: pid, Mapping: mappings[i]})
		}
	}
	err = out.Close()
	if refused > 0 {
		env.note(fmt.Sprintf("note: %d of %d processes could not be read; run with sudo to see them", refused, len(pids)))
	}
	return err
}

// snapshot returns the mappings of the process that has this ID or such a thread.
func snapshot(env *env, id int32, files *proc.Files, data bool) (pid int32, _ []event.Mapping, _ error) {
	p, err := proc.Open(id)
	if err != nil {
		return 0, nil, err
	}
	defer p.Close()
	mappings, cut, err := p.Snapshot(files, proc.Options{Data: data, Limit: snapshotLimit})
	if cut {
		env.note(fmt.Sprintf("warning: reading the mappings of %v took over %v; those at higher addresses are missing", p, snapshotLimit))
	}
	return p.PID, mappings, err
}

func (c *mapsCmd) ofTrace(env *env) error {
	var history addrspace.History
	trace, err := readHistory(env, c.Target, &history, func(*event.Event) {})
	if err != nil {
		return err
	}
	defer trace.Close()
	for _, pid := range c.PID {
		if !slices.Contains(history.PIDs(), pid) {
			return noSuchProcess(trace.file.Name, pid, &history)
		}
	}
	// A time in microseconds stands for its last nanosecond, so that a row's
	// own FROM selects it, and its TO does not.
	spans, err := history.Spans(addrspace.Query{PIDs: c.PID, At: c.At.last, Code: !c.Data})
	if err != nil {
		return fmt.Errorf("%s: %w\n  select some with --pid or --at", trace.file.Name, err)
	}
	out := maps.NewPrinter(env.stdout, maps.OfTrace, c.JSON)
	for i := range spans {
		out.Print(&spans[i])
	}
	err = out.Close()
	switch {
	case len(history.PIDs()) == 0:
		env.note("note: " + trace.file.Name + " has no mappings")
	case len(spans) == 0 && c.At.last != nil:
		env.note("note: nothing was mapped at that time; without --at, the whole history is listed")
	case c.Data && !slices.ContainsFunc(spans, func(s event.MappingSpan) bool { return !addrspace.HoldsCode(&s.Mapping) }):
		env.note("note: only mappings of code were recorded, so --data adds none")
	}
	return err
}

// readHistory reads a whole trace into a history, printing its notes, and also
// shows each event to visit. The caller closes the trace.
func readHistory(env *env, path string, history *addrspace.History, visit func(*event.Event)) (*namedTrace, error) {
	trace, err := openRawTrace(env, path)
	if err != nil {
		return nil, err
	}
	err = event.Each(trace, func(e *event.Event) error {
		if err := history.Apply(e); err != nil {
			return fmt.Errorf("%s: %w", trace.file.Name, err)
		}
		visit(e)
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, trace.Close())
	}
	return trace, nil
}

func noSuchProcess(trace string, pid int32, history *addrspace.History) error {
	return fmt.Errorf("%s has no mappings of pid %d\n  %s", trace, pid, describePIDs(history.PIDs()))
}

func describePIDs(pids []int32) string {
	const shown = 8
	if len(pids) > shown {
		return fmt.Sprintf("it has pids %v and %d more, which `sonde maps` lists", pids[:shown], len(pids)-shown)
	}
	return fmt.Sprintf("it has pids %v", pids)
}
