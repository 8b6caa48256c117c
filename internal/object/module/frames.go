package module

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/gotab"
)

// ErrNotFound means that nothing in the module covers an address.
var ErrNotFound = errors.New("no function or variable covers the address")

// Frame is one level of the calls in progress at an address. It outlives the module.
type Frame = debuginfo.Frame

// Frames appends the frames at a, innermost first. It draws on DWARF, then Go's
// own table, then symbols, so a variable's address gives its name.
//
// If nothing covers a, the error is [ErrNotFound], unless damage may be the cause.
func (m *Module) Frames(dst []Frame, a addr.Linked) ([]Frame, error) {
	return m.FramesWith(dst, a, debuginfo.AllDetail)
}

// FramesWith is like [Module.Frames], but saves the work for the parts that are not wanted.
func (m *Module) FramesWith(dst []Frame, a addr.Linked, detail debuginfo.Detail) (out []Frame, err error) {
	if err := m.Fault(); err != nil {
		return dst, err
	}
	var fault error
	defer func() {
		if fault != nil {
			out, err = dst, m.faulted(fault)
		} else if inGuard := m.Fault(); inGuard != nil {
			out, err = dst, inGuard
		}
	}()
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &fault)
	return m.findFrames(dst, a, detail)
}

func (m *Module) findFrames(dst []Frame, a addr.Linked, detail debuginfo.Detail) ([]Frame, error) {
	frames, preferSymbol, indexed := m.index().Frames(dst, a, detail)
	if !indexed && m.DWARF() != nil {
		if m.unindexed.Load() < heavyUse {
			m.unindexed.Add(1)
		}
		frames, preferSymbol = m.DWARF().Frames(dst, a, detail)
	}
	described := len(frames) > len(dst)
	if !described {
		frames = append(dst, Frame{})
	}
	outer := &frames[len(frames)-1]
	if outer.Mangled == "" || preferSymbol {
		m.nameBySymbol(outer, a, detail&debuginfo.WithFunction != 0)
	}
	// Where there are symbols, Go's table has nothing for the gaps between them.
	if !described && (outer.Mangled != "" || !m.bin.HasSymtab()) {
		var buf [8]Frame
		// The table lists C functions too, with no file and no exact end.
		if fromGo := m.goFrames(buf[:0], a); len(fromGo) > 0 && (fromGo[0].File != "" || outer.Mangled == "") {
			return append(dst, fromGo...), nil
		}
	}
	if len(frames) > len(dst)+1 || outer.Mangled != "" || outer.File != "" {
		return frames, nil
	}
	if d := m.DWARF(); !indexed && d != nil && d.Err() != nil && m.bin.IsCode(a) {
		return dst, fmt.Errorf("the debug information in %s is damaged: %w", m.DebugELF().Path, d.Err())
	}
	return dst, ErrNotFound
}

func (m *Module) goFrames(dst []Frame, a addr.Linked) []Frame {
	t := m.GoTable()
	if t == nil {
		return dst
	}
	var buf [8]gotab.Frame
	found := t.Frames(buf[:0], a)
	for i, f := range found {
		dst = append(dst, Frame{
			Function: f.Func, Mangled: f.Func, File: f.File, Line: f.Line,
			StartFile: f.StartFile, StartLine: f.StartLine, Start: f.Entry, Inlined: i < len(found)-1,
		})
	}
	return dst
}

func (m *Module) nameBySymbol(frame *Frame, a addr.Linked, named bool) {
	s, ok := m.symbolFor(a)
	if !ok {
		return
	}
	if frame.Mangled, frame.Start = s.Name, s.Addr; named {
		frame.Function = m.sourceName(&s)
	}
}

// sourceName is [Module.SymbolName] with a cache.
func (m *Module) sourceName(s *elffile.Symbol) string {
	if name, ok := m.names.Load(s.Name); ok {
		return name.(string)
	}
	name := m.SymbolName(s)
	m.names.Store(s.Name, name)
	return name
}

// SymbolName returns a symbol's name as its source has it.
func (m *Module) SymbolName(s *elffile.Symbol) string {
	if _, suffix := demangle.SplitClone(s.Name); suffix != "" && m.isGo(s) {
		return s.Name
	}
	return demangle.Name(s.Name)
}

// CloneSuffix returns what a compiler appended to name a function's copy or part.
// In Go, main.cold and maps.clone are whole names.
func (m *Module) CloneSuffix(s *elffile.Symbol) string {
	if _, suffix := demangle.SplitClone(s.Name); suffix != "" && !m.isGo(s) {
		return suffix
	}
	return ""
}

// isGo takes all the variables of a Go program for Go's. One of C's keeps its suffix.
func (m *Module) isGo(s *elffile.Symbol) bool {
	if !m.bin.IsCode(s.Addr) {
		return m.GoTable() != nil
	}
	_, ok := m.GoFunc(s.Addr)
	return ok
}
