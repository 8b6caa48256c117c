package tracedat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// processes collects the mappings for a Writer: each process's last ones for
// PROCMAPS, and all of them for sonde's own option.
type processes struct {
	omit    *interop.Omissions
	last    map[int32][]*event.Mapping // in the order they were made
	history []byte
	count   int
}

func (p *processes) apply(e *event.Event, describe interop.Describer) error {
	if p.count++; p.count > maxHistory || len(p.history) > interop.MaxBlock/2 {
		return errors.New("the trace has more changes to mappings than trace.dat can hold; convert it to perf or ctf instead")
	}
	p.history = appendHistory(p.history, e)
	switch e.Kind {
	case event.Fork:
		grow.Put(&p.last, e.PID, slices.Clone(p.last[e.Parent]))
	case event.Exec:
		delete(p.last, e.PID)
	case event.Map:
		// A line has no offset, and readers take a file's lowest line for its start.
		if m := e.Mapping; m.Path != "" && e.PID >= 0 {
			if whole, _ := describe.WholeObject(m); whole != nil {
				m = whole
			} else if strings.HasPrefix(m.Path, "/") {
				return nil
			}
			grow.Put(&p.last, e.PID, append(p.last[e.PID], m))
		}
	}
	return nil
}

func (p *processes) appendOptions(options []byte) []byte {
	for _, pid := range slices.Sorted(maps.Keys(p.last)) {
		if lines := snapshot(p.last[pid]); len(lines) > 0 {
			text := fmt.Appendf(nil, "%x %x %s\n", pid, len(lines), word(p.last[pid][0].Path))
			for _, m := range lines {
				text = fmt.Appendf(text, "%x %x %s\n", uint64(m.Start), uint64(m.End), word(m.Path))
			}
			options = appendOption(options, optionProcMaps, append(text, 0))
		}
	}
	if len(p.history) == 0 {
		return options
	}
	p.omit.Add("build IDs or the times of mappings in a way that trace-cmd reads: its process maps show each process at its end, and only sonde sees the rest")
	return appendOption(options, optionHistory, p.history)
}

// word spells a path as /proc does where a space would end it.
func word(path string) string { return strings.ReplaceAll(text.Safe(path), " ", `\040`) }

// snapshot returns, by address, the mappings that no later one overlaps.
func snapshot(made []*event.Mapping) []*event.Mapping {
	var lines []*event.Mapping
	for _, m := range slices.Backward(made) {
		i, _ := slices.BinarySearchFunc(lines, m.Start, func(line *event.Mapping, a addr.Runtime) int { return cmp.Compare(line.Start, a) })
		if (i == 0 || lines[i-1].End <= m.Start) && (i == len(lines) || m.End <= lines[i].Start) {
			lines = slices.Insert(lines, i, m)
		}
	}
	return lines
}
