// Package module joins one binary with its debug files, and names its addresses.
//
// Opening a module reads only the binary's headers. Debug files are looked for,
// and their sections inflated, when a question first needs them. A [Module] is
// safe for concurrent use, until it is closed.
//
// Files are mapped, so one that shrinks makes reads fault. The methods here turn
// that into an error or a note. Code that reads on through [Module.DWARF] or
// [Module.ELF] guards itself with [elffile.CatchFault].
package module

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/cfi"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/frameindex"
	"github.com/sonde-trace/sonde/internal/object/gotab"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/locate"
)

// Options says where a binary's debug files are. Nil means the defaults. Its
// Note is told each of [Module.Notes] as it arises.
type Options = locate.Options

// Module is a program or a library, or the debug file of one.
type Module struct {
	bin    *elffile.File
	locate locate.Options
	tell   func(string) // may be nil

	separate    func() *elffile.File // nil if bin has DWARF or there is none
	dwarf       func() *debuginfo.Data
	index       func() *frameindex.Index
	goTable     func() *gotab.Table
	callFrames  func() *cfi.Table
	text        func() *isa.Text
	dynamic     func() elffile.Dynamic
	symbolFiles func() []*elffile.File
	symbols     func() []elffile.Symbol
	names       sync.Map     // symbol -> source name
	unindexed   atomic.Int32 // look-ups that DWARF answered, up to heavyUse
	scans       atomic.Int64 // of the symbol tables
	fault       atomic.Pointer[error]

	mu          sync.Mutex
	opened      []*elffile.File // besides bin
	openedIndex *frameindex.Index
	notes       []string
}

// Open opens the ELF file at path, which lies under Options.Root if that is set.
// Nil options are the defaults.
func Open(path string, options *Options) (*Module, error) {
	bin, err := cmp.Or(options, new(Options)).Open(path)
	if err != nil {
		return nil, err
	}
	return New(bin, options), nil
}

// New makes a module of a binary, which it closes with itself.
func New(bin *elffile.File, options *Options) *Module {
	m := &Module{bin: bin}
	if options != nil {
		m.locate = *options
	}
	m.tell, m.locate.Note = m.locate.Note, m.note
	m.separate = once(m, m.findSeparate)
	m.dwarf = once(m, m.openDWARF)
	m.index = once(m, m.openIndex)
	m.goTable = once(m, m.openGoTable)
	m.callFrames = sync.OnceValue(func() *cfi.Table { return cfi.New(bin, m.DebugELF()) })
	m.text = sync.OnceValue(func() *isa.Text {
		set, _ := isa.For(bin.Arch)
		return set.NewText(bin.Code(), bin.At)
	})
	m.dynamic = once(m, bin.Dynamic)
	m.symbolFiles = once(m, m.findSymbolFiles)
	m.symbols = once(m, m.mergeSymbols)
	m.noteError(bin.Damage())
	return m
}

// once is like [sync.OnceValue], but a fault gives a note and the zero value.
func once[T any](m *Module, compute func() T) func() T {
	return sync.OnceValue(func() (value T) {
		m.guard(func() { value = compute() })
		return value
	})
}

// guard runs read, and turns a fault in a mapped file into a note. A fault can
// leave tables half built, so nothing is read after one.
func (m *Module) guard(read func()) {
	if m.fault.Load() != nil {
		return
	}
	var err error
	defer func() {
		if err != nil {
			m.noteError(m.faulted(err))
		}
	}()
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	read()
}

func (m *Module) faulted(cause error) error {
	err := fmt.Errorf("%s: %w", m.Path(), cause)
	m.fault.Store(&err)
	return err
}

// Close releases the files. Frames and symbols stay valid; DWARF does not.
func (m *Module) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.bin.Close()
	for _, f := range m.opened {
		err = errors.Join(err, f.Close())
	}
	m.openedIndex.Close()
	m.opened, m.openedIndex = nil, nil
	return err
}

// keep has f, which may be nil, closed with the module.
func (m *Module) keep(f *elffile.File) *elffile.File {
	if f != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.opened = append(m.opened, f)
	}
	return f
}

// Path returns the path that the module was opened by.
func (m *Module) Path() string { return m.bin.Path }

// BuildID returns the binary's build ID, which is empty if it has none.
func (m *Module) BuildID() addr.BuildID { return m.bin.BuildID() }

// ELF returns the binary.
func (m *Module) ELF() *elffile.File { return m.bin }

// GoTable returns the Go runtime's table of functions, or nil.
func (m *Module) GoTable() *gotab.Table { return m.goTable() }

// Dynamic is [elffile.File.Dynamic], and empty after a fault. Do not modify the result.
func (m *Module) Dynamic() elffile.Dynamic { return m.dynamic() }

// PLT is [elffile.File.PLT], and empty after a fault.
func (m *Module) PLT() (entries []elffile.PLTEntry) {
	m.guard(func() { entries = m.bin.PLT() })
	return entries
}

// Relocs is [elffile.File.Relocs], and empty after a fault.
func (m *Module) Relocs() (all []elffile.Reloc) {
	m.guard(func() { all = m.bin.Relocs() })
	return all
}

// Fault returns an error once a read has found that a file has shrunk.
func (m *Module) Fault() error {
	if err := m.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// CallFrames returns the call frame information.
func (m *Module) CallFrames() *cfi.Table { return m.callFrames() }

// Text returns the code of a module whose architecture [isa.For] knows.
func (m *Module) Text() *isa.Text { return m.text() }

// GoFunc returns the Go function that holds an address. The table of an
// internally linked program lists its C functions too, but with no source file.
func (m *Module) GoFunc(a addr.Linked) (gotab.Func, bool) {
	if t := m.GoTable(); t != nil {
		if fn, ok := t.FuncAt(a); ok && a < fn.End && fn.File != "" {
			return fn, true
		}
	}
	return gotab.Func{}, false
}

func (m *Module) openGoTable() *gotab.Table {
	t, err := gotab.Open(m.bin)
	m.noteError(err)
	return t
}

// maxNotes bounds the notes, since every unit of a program can lack its .dwo.
const maxNotes = 8

// Notes returns the reasons found so far why names may be missing, such as a
// stale debug file or damage.
func (m *Module) Notes() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.notes)
}

func (m *Module) noteError(err error) {
	if err != nil {
		m.note(err.Error())
	}
}

func (m *Module) note(text string) {
	m.mu.Lock()
	if len(m.notes) == maxNotes {
		text = m.Path() + " has more such problems, which are not shown"
	}
	fresh := len(m.notes) <= maxNotes && !slices.Contains(m.notes, text)
	if fresh {
		m.notes = append(m.notes, text)
	}
	m.mu.Unlock()
	if fresh && m.tell != nil {
		m.tell(text)
	}
}
