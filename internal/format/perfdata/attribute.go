package perfdata

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

// The values of perf_event_attr's type.
const (
	typeHardware   = 0
	typeSoftware   = 1
	typeTracepoint = 2
)

// Bits of perf_event_attr's flags, as a little-endian machine numbers them.
const (
	flagInherit     = 1 << 1
	flagUserOnly    = 1<<5 | 1<<6
	flagMmap        = 1 << 8
	flagComm        = 1 << 9
	flagFrequency   = 1 << 10
	flagTask        = 1 << 13
	flagSampleIDAll = 1 << 18
	flagMmap2       = 1 << 23
	flagCommExec    = 1 << 24
)

const (
	// The first attributes had 64 bytes. Each version adds to the end.
	minAttrSize = 64
	maxAttrSize = 4096
	// attrSize covers all that is read, and is what is written: every perf since 3.19 takes it.
	attrSize = 104

	maxAttributes = 1 << 17
	maxIDs        = 1 << 22
)

// attribute is one of the events that perf opened.
type attribute struct {
	Layout
	class      uint32
	config     uint64
	period     uint64 // 0 if the kernel varied it
	inherited  bool   // each thread has its own counter, and all share one ID
	readFormat uint64
	branchType uint64
	userRegs   uint64
	name       string

	// These are set at the first sample, when the name and the format are known.
	schema *event.Schema
	format *tracepoint.Format
}

// parseAttribute consumes a perf_event_attr of any version.
func parseAttribute(c *wire.Cursor, bigEndian bool) *attribute {
	head := *c
	head.Skip(4)
	size := cmp.Or(head.U32(), minAttrSize)
	if size < minAttrSize || size > maxAttrSize {
		c.Fail(fmt.Sprintf("an attribute claims %d bytes", size))
	}
	var known [attrSize]byte
	copy(known[:], c.Bytes(uint64(size)))

	in := wire.New(known[:], bigEndian)
	a := &attribute{class: in.U32()}
	in.Skip(4)
	a.config, a.period, a.SampleType, a.readFormat = in.U64(), in.U64(), in.U64(), in.U64()
	flags := in.U64()
	if bigEndian { // Bit fields are filled from the other end.
		flags = bits.Reverse64(flags)
	}
	if flags&flagFrequency != 0 {
		a.period = 0
	}
	a.SampleIDAll, a.BigEndian, a.inherited = flags&flagSampleIDAll != 0, bigEndian, flags&flagInherit != 0
	in.Seek(72)
	a.branchType, a.userRegs = in.U64(), in.U64()
	return a
}

var standardNames = map[uint32][]string{
	typeHardware: {
		"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
		"bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
	},
	typeSoftware: {
		"cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults",
		"major-faults", "alignment-faults", "emulation-faults", "dummy", "bpf-output",
	},
}

// title returns the name in the file, or else makes one.
func (a *attribute) title() string {
	switch names := standardNames[a.class]; {
	case a.name != "":
		return a.name
	case a.format != nil:
		return a.format.System + ":" + a.format.Name
	case a.class == typeTracepoint:
		return fmt.Sprintf("tracepoint_%d", a.config)
	case a.config < uint64(len(names)):
		return names[a.config]
	}
	return fmt.Sprintf("event_%d_%#x", a.class, a.config)
}

// attributes finds the attribute that a record belongs to.
type attributes struct {
	all  []*attribute
	byID map[uint64]*attribute
	ids  int // with repeats
}

// add takes an attribute and the IDs of its instances.
func (s *attributes) add(a *attribute, ids wire.Cursor) error {
	if s.ids += ids.Len() / 8; len(s.all) == maxAttributes || s.ids > maxIDs {
		return fmt.Errorf("the file has more than the limit of %d events or %d event IDs", maxAttributes, maxIDs)
	}
	s.all = append(s.all, a)
	for ids.Len() >= 8 {
		grow.Put(&s.byID, ids.U64(), a)
	}
	return nil
}

var errUnknownID = errors.New("it belongs to none of the file's events")

// of returns the attribute of a record from the kernel, and the record's time.
// All attributes of a file keep the ID in the same place.
func (s *attributes) of(kind RecordType, record []byte) (*attribute, uint64, error) {
	if len(s.all) == 0 {
		return nil, 0, errUnknownID
	}
	a := s.all[0]
	if len(s.all) > 1 {
		// Records that perf synthesizes have the ID 0.
		if id := a.id(kind, record); id != 0 {
			if a = s.byID[id]; a == nil {
				return nil, 0, errUnknownID
			}
		}
	}
	return a, a.field(kind, record, sampleTime, sampleIdentifier|sampleIP|sampleTID, trailerFields&^sampleTID), nil
}

func (a *attribute) id(kind RecordType, record []byte) uint64 {
	if a.SampleType&sampleIdentifier != 0 {
		return a.field(kind, record, sampleIdentifier, 0, sampleIdentifier)
	}
	return a.field(kind, record, sampleID, sampleIP|sampleTID|sampleTime|sampleAddr, sampleID|sampleStreamID|sampleCPU)
}

// field returns one field of a record, or 0 if it is not there. before has the
// fields that precede it in a sample, and fromEnd those from it to the end of a trailer.
func (a *attribute) field(kind RecordType, record []byte, field, before, fromEnd uint64) uint64 {
	offset := recordHeaderSize + 8*bits.OnesCount64(a.SampleType&before)
	if kind != recordSample {
		offset = len(record) - 8*bits.OnesCount64(a.SampleType&fromEnd)
	}
	if a.SampleType&field == 0 || kind != recordSample && !a.SampleIDAll || offset < recordHeaderSize || offset+8 > len(record) {
		return 0
	}
	c := wire.New(record[offset:], a.BigEndian)
	return c.U64()
}
