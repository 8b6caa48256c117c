// Package debuginfo reads DWARF 2 to 5, including type units, dwz files and
// split units.
//
// Everything is lazy and safe for concurrent use. A section is read only as far
// as a question needs, so a compressed one is inflated no further than that.
//
// Damage never panics. It gives zero values and shorter iterations, and
// [Data.Err] keeps the first cause.
//
// Linkers leave the description of code that they discard in place, at address
// 0 or at a tombstone, where it can cover real code. Nothing here reports such
// code: see [Config.Code].
//
// Strings and byte slices alias the sections, and live only as long as those
// do. File paths and the strings in a [Frame] are copies.
package debuginfo

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// Config says where a module's DWARF is. Only Main is required.
type Config struct {
	Main      Source
	BigEndian bool

	// Code holds the addresses of real code. A range or a line sequence that
	// starts elsewhere was discarded by the linker. If Code is empty, only
	// address 0 and the tombstones count as discarded.
	Code []addr.Range

	// Alt opens the dwz or supplementary file, and Package the .dwp file. Each
	// is called at most once, and returns nil if there is no such file.
	Alt, Package func() Source

	// DWO opens a split unit's file. It offers each candidate to accept until
	// one is accepted.
	DWO func(compDir, name string, accept func(Source) bool)

	// IsFragment, unless nil, reports whether a piece that was split off a function
	// starts at an address.
	IsFragment func(addr.Linked) bool

	// Damaged is told the first damage that is found.
	Damaged func(error)
}

// Data is all the DWARF of one module. A nil one has nothing at any address, and no globals or types.
type Data struct {
	config Config
	main   *file
	alt    func() *file
	dwp    func() *dwarfPackage
	err    atomic.Pointer[error]

	incomplete atomic.Bool

	listed   func() *unitCover // from .debug_aranges
	unlisted func() *unitCover // the units that it leaves out

	names    func() *nameIndex
	searches sync.Map // query -> []DIE
	searched atomic.Int32
	globals  func() []global // by hash

	lastSteps atomic.Pointer[tunedSteps]

	symbolsMu sync.Mutex
	symbols   map[*byte]*mangledName
}

// New prepares to read DWARF. It reads nothing yet.
func New(config Config) *Data {
	d := &Data{config: config, symbols: map[*byte]*mangledName{}}
	d.main = d.newFile(config.Main, false)
	d.alt = sync.OnceValue(func() *file {
		alt := d.optionalFile(config.Alt, false)
		if alt == nil {
			d.incomplete.Store(true)
		}
		return alt
	})
	d.dwp = sync.OnceValue(func() *dwarfPackage { return readPackage(d.optionalFile(config.Package, true)) })
	d.listed = sync.OnceValue(d.readAranges)
	d.unlisted = sync.OnceValue(d.coverUnlisted)
	d.names, d.globals = sync.OnceValue(d.indexNames), sync.OnceValue(d.indexGlobals)
	return d
}

func (d *Data) optionalFile(open func() Source, split bool) *file {
	if open == nil {
		return nil
	}
	source := open()
	if source == nil {
		return nil
	}
	return d.newFile(source, split)
}

// Err returns the first damage that any question has run into.
func (d *Data) Err() error {
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Incomplete reports whether any question has needed a dwz or split DWARF file
// that was not found.
func (d *Data) Incomplete() bool { return d.incomplete.Load() }

func (d *Data) fail(format string, args ...any) {
	if d.err.Load() == nil {
		err := fmt.Errorf(format, args...)
		if d.err.CompareAndSwap(nil, &err) && d.config.Damaged != nil {
			d.config.Damaged(err)
		}
	}
}

// live reports whether code that is said to start at a was kept by the linker.
func (d *Data) live(a uint64) bool {
	return addr.Covers(d.config.Code, addr.Linked(a)) || len(d.config.Code) == 0 && a != 0 && !tombstone(a, 4) && !tombstone(a, 8)
}

// tombstone reports whether a is -1 or -2, which lld writes for discarded code.
func tombstone(a uint64, addrSize uint8) bool {
	return a|1 == allOnes(addrSize)
}

func allOnes(size uint8) uint64 { return ^uint64(0) >> (64 - 8*size) }
