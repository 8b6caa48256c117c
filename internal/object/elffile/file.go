// Package elffile reads ELF files of either class and byte order, lazily and
// from a memory mapping. It follows the System V gABI and the GNU extensions.
//
// Files are untrusted. Only a bad file header or program header table makes
// opening fail; any other damage gives an error or fewer answers when the part
// is asked for. A [File] is safe for concurrent use. The byte slices that it
// returns die with [File.Close]; its strings do not.
package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// ErrNotELF is wrapped by the error for a file that is of another kind.
var ErrNotELF = errors.New("not an ELF file")

// File is an open ELF file.
type File struct {
	Path      string
	Info      fs.FileInfo // nil for a file made from bytes
	Arch      addr.Arch
	Type      elf.Type
	BigEndian bool
	AddrSize  int // 4 or 8
	Entry     addr.Linked
	Segments  []Segment
	Sections  []*Section // by ELF index; empty without section headers

	data    []byte
	damage  error
	buildID addr.BuildID
	code    []addr.Range

	pltSections []elf.SectionIndex

	dynamic        cache.Lazy[[]dynamicEntry]
	symtab, dynsym cache.Lazy[*symbolTable]
	relocs         cache.Lazy[[]Reloc]
	plt            cache.Lazy[[]PLTEntry]
	finder         symbolFinder

	mu       sync.Mutex
	mappings [][]byte // the file's own, and those of inflated sections
	mini     *File
}

// Open maps the file at path. It refuses all but regular files.
func Open(path string) (*File, error) { return OpenAs(path, path) }

// OpenAs is [Open] for a file that goes by another name, which becomes [File.Path].
func OpenAs(path, name string) (*File, error) {
	file, err := safefile.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return OpenFile(file, name)
}

// OpenFile maps an open file, which it neither keeps nor closes. The name
// becomes [File.Path].
func OpenFile(file *os.File, name string) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if err := safefile.Check(name, info.Mode()); err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("%s is %w: it is empty", name, ErrNotELF)
	}
	if info.Size() > math.MaxInt {
		return nil, fmt.Errorf("%s is too large to map", name)
	}
	data, err := mapFile(file, int(info.Size()))
	if err != nil {
		return nil, fmt.Errorf("cannot map %s: %w", name, err)
	}
	f, err := FromBytes(data, name)
	if err != nil {
		_ = unix.Munmap(data) // The first error matters more.
		return nil, err
	}
	f.Info, f.mappings = info, append(f.mappings, data)
	return f, nil
}

// mapFile avoids a mapping that is private and read-only: into such a one the
// kernel writes the breakpoints of any tracer that probes the file in every process.
func mapFile(file *os.File, size int) ([]byte, error) {
	if data, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED); err == nil {
		return data, nil
	}
	// Some file systems, such as FUSE with direct I/O, have no shared mappings.
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_NORESERVE)
}

// FromBytes reads an ELF image that is already in memory, such as the vDSO.
func FromBytes(data []byte, name string) (_ *File, err error) {
	defer CatchFault(debug.SetPanicOnFault(true), &err)
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, notELF(data, name)
	}
	f := &File{Path: name, data: data}
	if err := f.readHeaders(); err != nil {
		return nil, err
	}
	f.code, f.pltSections = f.findCode(), f.findPLTSections()
	if f.isUnlinked() {
		f.damage = fmt.Errorf("%s is an object file, whose code has no addresses yet; name the program that it is linked into", name)
	}
	f.buildID = addr.BuildID(f.findNote("GNU", noteBuildID))
	return f, nil
}

// isUnlinked reports whether f is a compiler's output. Its sections all start at
// 0 and its DWARF awaits relocation, so either would give wrong names. The files
// of dwz and split DWARF have the same type, but no code.
func (f *File) isUnlinked() bool { return f.Type == elf.ET_REL && len(f.code) > 0 }

func notELF(data []byte, name string) error {
	if rest, ok := bytes.CutPrefix(data[:min(len(data), 128)], []byte("#!")); ok {
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		return fmt.Errorf("%s is %w: it is a script run by %s; name that interpreter, or the program that the script starts",
			name, ErrNotELF, bytes.TrimSpace(line))
	}
	if bytes.HasPrefix(data, []byte("!<arch>\n")) {
		return fmt.Errorf("%s is %w: it is an archive; name the program that it is linked into", name, ErrNotELF)
	}
	return fmt.Errorf("%s is %w", name, ErrNotELF)
}

// Close releases the file's memory. No other call may be in progress.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var errs []error
	if f.mini != nil {
		errs = append(errs, f.mini.Close())
	}
	for _, s := range f.Sections {
		s.release()
	}
	for _, m := range f.mappings {
		errs = append(errs, unix.Munmap(m))
	}
	f.data, f.mappings, f.mini = nil, nil, nil
	return errors.Join(errs...)
}

// Bytes returns the whole file.
func (f *File) Bytes() []byte { return f.data }

// Cursor reads data in the file's byte order.
func (f *File) Cursor(data []byte) wire.Cursor { return wire.New(data, f.BigEndian) }

// Damage returns a fault that did not stop the file from opening, or nil.
func (f *File) Damage() error { return f.damage }

// BuildID returns the GNU build ID, which is empty if there is none.
func (f *File) BuildID() addr.BuildID { return f.buildID }

// slice returns as much of a span of the file as exists.
func (f *File) slice(at addr.Offset, size uint64) []byte {
	if uint64(at) > uint64(len(f.data)) {
		return nil
	}
	rest := f.data[at:]
	n := min(size, uint64(len(rest)))
	return rest[:n:n]
}

func (f *File) damaged(format string, args ...any) error {
	return fmt.Errorf("%s is damaged: %w", f.Path, fmt.Errorf(format, args...))
}

func (f *File) cut(what string) error {
	return fmt.Errorf("%s is cut short or damaged: its %d bytes do not hold %s; copy or build it again", f.Path, len(f.data), what)
}

// CatchFault turns the fault that follows when a mapped file shrinks into an
// error. Code that reads a file's bytes guards each goroutine with
//
//	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
//
// Every other panic goes on, a nil dereference included.
func CatchFault(old bool, err *error) {
	debug.SetPanicOnFault(old)
	r := recover()
	if r == nil {
		return
	}
	if _, ok := r.(interface{ Addr() uintptr }); !ok {
		panic(r)
	}
	*err = errors.New("a file was cut short or became unreadable while it was being read; try again once it has stopped changing")
}
