package debuginfo

import (
	"debug/dwarf"
	"math"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/wire"
)

// lineTable is the header of a line program (DWARF 5, section 6.2.4). A nil one
// has no files.
type lineTable struct {
	encoding
	u       *Unit
	data    []byte // from after the length to the end of the program
	program int    // position in data

	lineTuning
	special       *specialSteps
	defaultIsStmt bool
	operandCounts []byte

	dirs, files []pathEntry // indexed by the numbers that the program uses
	paths       []atomic.Pointer[string]

	indexOnce sync.Once
	index     sequenceIndex
}

// pathEntry is a file or a folder whose name has not been fetched yet.
type pathEntry struct {
	raw  uint64
	dir  uint32
	form form
}

func (u *Unit) lineTable() *lineTable {
	u = u.linked()
	return u.lines.Get(u.readLineTable)
}

func (u *Unit) readLineTable() *lineTable {
	list := u.root.Attr(dwarf.AttrStmtList)
	if !list.Valid() {
		return nil
	}
	s := &u.file.line
	c := s.cursor(u.base.line+list.raw, 12)
	length, offsetSize := readLength(&c)
	if length > math.MaxInt32 {
		c.Fail("line table is longer than the limit of 2 GiB")
	}
	if !s.check(&c) {
		return nil
	}
	c = s.cursor(uint64(c.Pos()), length)
	t := &lineTable{encoding: u.encoding, u: u, data: c.Bytes(length)}
	if !s.check(&c) {
		return nil
	}
	t.offsetSize = offsetSize
	c = wire.New(t.data, u.bigEndian)
	if t.readHeader(&c); c.Err() != nil {
		u.file.fail("%s: the table at offset %#x: %w", s.name, list.raw, c.Err())
		return nil
	}
	t.special = u.file.specialSteps(t.lineTuning)
	t.paths = make([]atomic.Pointer[string], len(t.files))
	return t
}

func (t *lineTable) readHeader(c *wire.Cursor) {
	if t.version = c.U16(); t.version < 2 || t.version > 5 {
		c.Fail("unknown version")
	}
	if t.version >= 5 {
		c.Skip(2) // sizes of an address and of a segment selector
	}
	length := readSized(c, t.offsetSize)
	if length > uint64(c.Len()) {
		c.Fail("header is longer than the table")
	}
	t.program = c.Pos() + int(length)
	t.minInstLength = c.U8()
	if t.version >= 4 {
		c.Skip(1) // operations per instruction, for VLIW machines
	}
	t.defaultIsStmt, t.lineBase, t.lineRange, t.opcodeBase = c.U8() != 0, int8(c.U8()), c.U8(), c.U8()
	if t.lineRange == 0 || t.opcodeBase == 0 {
		c.Fail("line range or opcode base is 0")
	}
	t.operandCounts = c.Bytes(uint64(t.opcodeBase) - 1)
	if t.version >= 5 {
		t.dirs, t.files = t.readEntries(c), t.readEntries(c)
	} else {
		t.dirs, t.files = t.readOldEntries(c, false), t.readOldEntries(c, true)
	}
}

// readOldEntries reads a list from before DWARF 5, which counts from 1.
func (t *lineTable) readOldEntries(c *wire.Cursor, files bool) []pathEntry {
	entries := make([]pathEntry, 1, 16)
	for {
		pos, name := c.Pos(), c.CString()
		if len(name) == 0 {
			return entries
		}
		e := pathEntry{form: formString, raw: uint64(pos)<<32 | uint64(len(name))}
		if files {
			e.dir = uint32(c.ULEB())
			c.ULEB() // time
			c.ULEB() // size
		}
		entries = append(entries, e)
	}
}

func (t *lineTable) readEntries(c *wire.Cursor) []pathEntry {
	const contentPath, contentDir = 1, 2
	type field struct {
		content uint64
		form    form
	}
	fields := make([]field, 0, 8)
	for range c.U8() {
		f := field{c.ULEB(), formOf(c.ULEB())}
		if t.sizeOf(f.form) == 0 {
			c.Fail("file entry has a field of no size")
		}
		fields = append(fields, f)
	}
	count := c.ULEB()
	if count > uint64(c.Len()/max(len(fields), 1)) {
		c.Fail("too many files")
		return nil
	}
	entries, pos := make([]pathEntry, count), c.Pos()
	for i := range entries {
		for _, f := range fields {
			var e pathEntry
			switch e.form, e.raw, pos = t.read(t.data, pos, f.form); f.content {
			case contentPath:
				entries[i].form, entries[i].raw = e.form, e.raw
			case contentDir:
				entries[i].dir = uint32(e.raw)
			}
		}
	}
	c.Seek(uint64(pos))
	return entries
}

func (t *lineTable) name(e pathEntry) string {
	if e.form == formString {
		return alias(unpack(t.data, e.raw))
	}
	return Value{u: t.u, form: e.form, raw: e.raw}.Str()
}

// path returns the path of a file by its number, or "".
func (t *lineTable) path(number uint64) string {
	if t == nil || number >= uint64(len(t.paths)) {
		return ""
	}
	if p := t.paths[number].Load(); p != nil {
		return *p
	}
	p := t.join(t.files[number])
	t.paths[number].Store(&p)
	return p
}

func (t *lineTable) join(file pathEntry) string {
	name := t.name(file)
	switch {
	case name == "":
		return ""
	case path.IsAbs(name):
		return strings.Clone(path.Clean(name))
	}
	var dir, compDir string
	if int(file.dir) < len(t.dirs) {
		dir = t.name(t.dirs[file.dir])
	}
	// In DWARF 5, folder 0 is the compiler's own.
	if !path.IsAbs(dir) && (t.version < 5 || file.dir != 0) {
		if compDir = t.u.CompDir(); compDir == "" && len(t.dirs) > 0 {
			compDir = t.name(t.dirs[0])
		}
	}
	return path.Join(compDir, dir, name)
}

// Files returns the paths in the unit's line table, by file number. A number
// that is not in use has "".
func (u *Unit) Files() []string {
	t := u.lineTable()
	if t == nil {
		return nil
	}
	paths := make([]string, len(t.files))
	for i := range paths {
		paths[i] = t.path(uint64(i))
	}
	return paths
}

// UnitsWithFile returns the compile units whose line table lists a path that
// match accepts. It runs no line program.
func (d *Data) UnitsWithFile(match func(path string) bool) []*Unit {
	var units []*Unit
	for u := range d.main.units() {
		if !u.isCompileUnit() {
			continue
		}
		for _, p := range u.Files() {
			if p != "" && match(p) {
				units = append(units, u.full())
				break
			}
		}
	}
	return units
}
