// Package gotab reads the table by which the Go runtime names its own code,
// known as pclntab. Stripping leaves it in place, so it gives functions, lines,
// inlined calls and frame sizes for any program built by Go 1.18 or later.
//
// The layouts are those of runtime/symtab.go in the Go source. Damage gives an
// error from [Open], or fewer answers later. A [Table] is safe for concurrent use.
package gotab

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// The first word of the table, by the release that introduced the layout.
const (
	magicGo118 = 0xfffffff0
	magicGo120 = 0xfffffff1
)

// Positions, in words, of fields of runtime.moduledata that no release has moved.
const (
	moduleFuncNames = 1
	moduleMaxPC     = 21
	moduleText      = 22
)

// maxName limits a function or file name; a longer one reads as empty.
const maxName = 256 << 10

// Table is the function table of one Go program. It is valid until its file is
// closed; the strings that it returns stay valid.
type Table struct {
	file    *elffile.File
	go118   bool
	quantum uint64 // the unit of pc steps
	count   int
	module  addr.Linked // of runtime.moduledata
	text    addr.Linked // runtime.text, from which entries count

	unitFiles, pcTables, funcs []byte
	names                      []byte // of functions
	funcNames, fileNames       func() string
	namesRead                  atomic.Int32
	last                       atomic.Pointer[Func] // from FuncAt
	funcData                   func() []byte
	wrapperID                  func() uint8
	goroutineID                func() (int64, bool)
}

// Open finds the table in f. It returns nil and no error if f is not a Go program.
func Open(f *elffile.File) (*Table, error) {
	if !IsGo(f) {
		return nil, nil
	}
	var t *Table
	var err error
	if s := tableSection(f); s != nil {
		t, err = openAt(f, s.Addr)
	} else {
		t, err = search(f)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the Go function table of %s: %w", f.Path, err)
	}
	return t, nil
}

// search finds a table that an external linker has merged into another section.
func search(f *elffile.File) (*Table, error) {
	const maxTries = 16 // each scans the data segment
	pattern, skew := []byte{0xff, 0xff, 0xff, 0, 0}, addr.Linked(1)
	if f.BigEndian {
		pattern, skew = []byte{0xff, 0xff, 0xff}, 0
	}
	tries := 0
	for at := range occurrences(f, pattern, 0) {
		if at -= skew; !isHeader(f, f.At(at)) {
			continue
		}
		if t, err := openAt(f, at); err == nil {
			return t, nil
		}
		if tries++; tries == maxTries {
			break
		}
	}
	return nil, errors.New("it was not found")
}

func isHeader(f *elffile.File, data []byte) bool {
	c := f.Cursor(data)
	magic, padding, quantum, ptrSize := c.U32(), c.U16(), c.U8(), c.U8()
	return (magic == magicGo118 || magic == magicGo120) && padding == 0 && quantum >= 1 && quantum <= 4 && int(ptrSize) == f.AddrSize
}

func openAt(f *elffile.File, at addr.Linked) (*Table, error) {
	data := f.At(at)
	if !isHeader(f, data) {
		return nil, errors.New("it is damaged, or from a Go older than 1.18 or newer than sonde knows")
	}
	c := f.Cursor(data)
	t := &Table{file: f, go118: c.U32() == magicGo118, quantum: uint64(data[6])}
	c.Skip(4)
	count := c.Uint(f.AddrSize)
	c.Skip(2 * uint64(f.AddrSize)) // the number of files; runtime.text, until Go 1.26
	var parts [5]uint64            // function names, files by unit, file names, pc tables, functions
	for i := range parts {
		if parts[i] = c.Uint(f.AddrSize); parts[i] > uint64(len(data)) || i > 0 && parts[i] < parts[i-1] {
			c.Fail("a part is out of place")
		}
	}
	if c.Err() != nil {
		return nil, c.Err()
	}
	t.names = data[parts[0]:parts[1]]
	t.funcNames = sync.OnceValue(func() string { return string(t.names) })
	t.fileNames = sync.OnceValue(func() string { return string(data[parts[2]:parts[3]]) })
	t.unitFiles, t.pcTables, t.funcs = data[parts[1]:parts[2]], data[parts[3]:parts[4]], data[parts[4]:]
	t.funcData, t.wrapperID = sync.OnceValue(t.findFuncData), sync.OnceValue(t.findWrapperID)
	t.goroutineID = sync.OnceValues(t.findGoroutineID)
	if count >= uint64(len(t.funcs)/8) {
		return nil, fmt.Errorf("it claims %d functions", count)
	}
	t.count = int(count)

	var ok bool
	if t.module, ok = findModule(f, at, at+addr.Linked(parts[0])); !ok {
		return nil, errors.New("runtime.moduledata was not found")
	}
	t.text = t.moduleField(moduleText)
	// The two differ if an external linker put trampolines between pieces of a huge text.
	if t.entry(t.count) != t.moduleField(moduleMaxPC) {
		return nil, errors.New("its code is not in one piece")
	}
	return t, nil
}

// findModule finds runtime.moduledata, which starts with pointers to the table
// and to its first part. Nothing else says where runtime.text is, as an
// external linker may put C code ahead of it.
func findModule(f *elffile.File, table, funcNames addr.Linked) (addr.Linked, bool) {
	size := addr.Linked(f.AddrSize)
	isModule := func(at addr.Linked) bool {
		first, _ := f.Pointer(at)
		second, _ := f.Pointer(at + moduleFuncNames*size)
		return first == table && second == funcNames
	}
	if s := f.Section(".go.module"); s != nil && isModule(s.Addr) {
		return s.Addr, true
	}
	for at := range pointersTo(f, table, elf.PF_W) {
		if isModule(at) {
			return at, true
		}
	}
	return 0, false
}

// moduleField returns a word of runtime.moduledata, or 0.
func (t *Table) moduleField(index int) addr.Linked {
	value, _ := t.file.Pointer(t.module + addr.Linked(index*t.file.AddrSize))
	return value
}

// u32 returns the word at an offset, or 0 if there is none.
func (t *Table) u32(data []byte, at uint64) uint32 {
	switch {
	case at+4 > uint64(len(data)):
		return 0
	case t.file.BigEndian:
		return binary.BigEndian.Uint32(data[at:])
	}
	return binary.LittleEndian.Uint32(data[at:])
}

// funcName returns a function's name. Once many are wanted, all are copied at once.
func (t *Table) funcName(at uint32) string {
	const few = 16 << 10
	if t.namesRead.Load() > few || t.namesRead.Add(1) > few {
		return nameAt(t.funcNames(), at)
	}
	return string(elffile.CString(t.names, uint64(at), maxName))
}

// nameAt returns the string at an offset in a table of names.
func nameAt(names string, at uint32) string {
	if uint64(at) >= uint64(len(names)) {
		return ""
	}
	rest := names[at:]
	return rest[:max(0, strings.IndexByte(rest[:min(len(rest), maxName)], 0))]
}
