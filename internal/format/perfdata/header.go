package perfdata

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

const (
	magic        = "PERFILE2"
	swappedMagic = "2ELIFREP"

	pipeHeaderSize = 16
	fileHeaderSize = 104
	// sectionSize is that of an offset and a size.
	sectionSize = 16
	maxBuildIDs = 1 << 20
)

// The features that matter, by their bit in the header.
const (
	featureTracingData = 1
	featureBuildIDs    = 2
	featureHost        = 3
	featureRelease     = 4
	featureArch        = 6
	featureCPUs        = 7
	featureCommand     = 11
	featureNames       = 12
	featureFolder      = 24
	featureClock       = 29
	featureCount       = 256
)

// Is reports whether head is the start of a perf.data file, in either mode.
func Is(head []byte) bool {
	return len(head) >= len(magic) && (string(head[:len(magic)]) == magic || string(head[:len(magic)]) == swappedMagic)
}

// IsPipe reports whether head, of at least 16 bytes, is the start of what perf
// writes to a pipe.
func IsPipe(head []byte) bool {
	if !Is(head) {
		return false
	}
	c := wire.New(head[len(magic):], isBigEndian(head))
	return c.U64() == pipeHeaderSize
}

func isBigEndian(head []byte) bool { return head[0] == swappedMagic[0] }

// header is what a recording says about itself.
type header struct {
	bigEndian  bool
	info       event.Info
	attributes attributes
	catalog    *tracepoint.Catalog // nil without tracing data
	buildIDs   map[string]addr.BuildID
	// split says that the records are in other files, beside this one.
	split bool
}

// readFileHeader reads all but the records of a file that is not in pipe mode.
// It returns where they are.
func (r *Reader) readFileHeader(in *interop.Input) (offset, size uint64, err error) {
	c := in.Cursor(fileHeaderSize)
	c.Skip(pipeHeaderSize)
	entrySize, entries, entriesSize := c.U64(), in.At(c.U64()), c.U64()
	offset, size = c.U64(), c.U64()
	c.Skip(sectionSize)
	data := in.At(offset)
	if err := cmp.Or(in.Err(), r.readAttributes(entries, entriesSize, entrySize), data.Err()); err != nil {
		return 0, 0, err
	}

	const without = "; these are the records that are whole, without the event names, tracepoint formats and build IDs that perf writes last"
	switch {
	case size == 0 && data.Len() > 0 && !hasFeatures(in, offset):
		r.backlog.Note("perf did not finish this file, and may have been killed" + without)
		return offset, data.Len(), nil
	case size > data.Len():
		r.backlog.Note("the file is cut short" + without)
		return offset, data.Len(), nil
	}
	data.Skip(size)
	r.readFeatures(c, data)
	return offset, size, nil
}

// hasFeatures tells a finished file with no records from an unfinished one. The
// first has a table of offsets where the second has a record's header.
func hasFeatures(in *interop.Input, offset uint64) bool {
	table := in.At(offset)
	first := table.Uint(8)
	return first > offset && in.At(first).Err() == nil
}

func (h *header) readAttributes(in *interop.Input, size, entrySize uint64) error {
	if entrySize < minAttrSize+sectionSize || entrySize > maxAttrSize || size == 0 || size/entrySize > maxAttributes {
		return fmt.Errorf("the header is damaged: it announces %d bytes of attributes, of %d each", size, entrySize)
	}
	for entries := in.Cursor(size); entries.Len() > 0; {
		entry := entries.Sub(entrySize)
		a := parseAttribute(&entry, h.bigEndian)
		if err := entry.Err(); err != nil {
			return fmt.Errorf("the table of attributes is damaged: %w", err)
		}
		entry.Skip(uint64(entry.Len() - sectionSize))
		list := in.At(entry.U64())
		ids := list.Cursor(entry.U64())
		if list.Fail(h.attributes.add(a, ids)); list.Err() != nil {
			return list.Err()
		}
	}
	return in.Err()
}

// readFeatures reads the sections that table lists, one for each bit set in mask.
func (r *Reader) readFeatures(mask wire.Cursor, table *interop.Input) {
	var word uint64
	for feature := range uint64(featureCount) {
		if feature%64 == 0 {
			word = mask.U64()
		}
		if word>>(feature%64)&1 == 0 {
			continue
		}
		section := table.At(table.Uint(8))
		size := table.Uint(8)
		section.Fail(table.Err())
		if feature <= featureNames || feature == featureFolder || feature == featureClock {
			if data := section.Bytes(size); section.Err() == nil {
				section.Fail(r.readFeature(feature, data))
			}
		} else {
			section.Skip(size)
		}
		if err := section.Err(); err != nil {
			r.noteFeature(err)
		}
	}
}

func (r *Reader) noteFeature(err error) {
	r.backlog.Note("part of the file's description cannot be read, so event names, values or build IDs may be missing: %v", err)
}

func (h *header) readFeature(feature uint64, data []byte) error {
	c := wire.New(data, h.bigEndian)
	switch feature {
	case featureTracingData:
		return h.readTracingData(data)
	case featureBuildIDs:
		for c.Len() > 0 {
			peek := c
			peek.Skip(6)
			h.readBuildID(c.Bytes(uint64(max(peek.U16(), recordHeaderSize))))
		}
	case featureHost:
		h.info.Host = readString(&c)
	case featureRelease:
		h.info.Kernel = readString(&c)
	case featureArch:
		h.info.Arch = interop.ParseMachine(readString(&c))
	case featureCommand:
		const maxWords = 1 << 16
		h.info.Command = nil
		for n := min(c.U32(), maxWords); n > 0 && c.Len() > 0; n-- {
			h.info.Command = append(h.info.Command, readString(&c))
		}
	case featureNames:
		h.readNames(&c)
	case featureFolder:
		h.split = c.U64() != 0
	case featureClock:
		c.Skip(8) // A version, and which clock it is.
		wall, own := c.U64(), c.U64()
		h.info.Start = time.Unix(0, int64(wall-own))
	}
	return c.Err()
}

func readString(c *wire.Cursor) string { return unix.ByteSliceToString(c.Bytes(uint64(c.U32()))) }

func (h *header) readTracingData(data []byte) error {
	in := interop.NewInput(bytes.NewReader(data), int64(len(data)))
	catalog, err := tracepoint.NewCatalog(in)
	if err == nil {
		err = catalog.ReadBlocks(in, tracepoint.Printk)
	}
	if err == nil {
		h.catalog = catalog
	}
	return err
}

func (h *header) readNames(c *wire.Cursor) {
	count, size := int(c.U32()), uint64(c.U32())
	for i := 0; i < count && c.Len() > 0; i++ {
		c.Skip(size)
		idCount, name := uint64(c.U32()), readString(c)
		ids := c.Sub(8 * idCount)
		if a := h.attributes.byID[ids.U64()]; a != nil {
			a.name = name
		} else if count == len(h.attributes.all) {
			h.attributes.all[i].name = name
		}
	}
}

// readBuildID reads an entry of the build-ID table, which looks like a record.
func (h *header) readBuildID(entry []byte) {
	c := wire.New(entry, h.bigEndian)
	c.Skip(4)
	misc := c.U16()
	c.Skip(6) // The size, and a guest's process ID.
	id := c.Bytes(24)
	if mode := misc & miscMode; id == nil || mode > modeUser || len(h.buildIDs) == maxBuildIDs {
		return
	}
	size := min(id[maxBuildID], maxBuildID)
	if misc&miscBuildIDSize == 0 { // Shorter IDs were padded with zeros.
		for size = maxBuildID; size > 0 && string(id[size-4:size]) == "\x00\x00\x00\x00"; {
			size -= 4
		}
	}
	h.buildIDs[strings.TrimSuffix(unix.ByteSliceToString(c.Rest()), deletedSuffix)] = addr.BuildID(id[:size])
}

// readOwnRecord takes one of perf's own records, which in pipe mode stand in for the header.
func (h *header) readOwnRecord(kind RecordType, record []byte) error {
	const updateName = 2
	c := wire.New(record[recordHeaderSize:], h.bigEndian)
	switch kind {
	case recordAttr:
		if a := parseAttribute(&c, h.bigEndian); c.Err() == nil {
			return h.attributes.add(a, c)
		}
	case recordTracingData:
		return h.readTracingData(c.Rest())
	case recordBuildID:
		h.readBuildID(record)
	case recordFeature:
		feature := c.U64()
		return h.readFeature(feature, c.Rest())
	case recordEventUpdate:
		if what, a := c.U64(), h.attributes.byID[c.U64()]; what == updateName && a != nil {
			a.name = unix.ByteSliceToString(c.Rest())
		}
	}
	return c.Err()
}
