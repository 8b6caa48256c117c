package perfdata

import (
	"fmt"
	"math/bits"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// RecordType is the number in a record's header.
type RecordType uint32

// The kernel's records that [Layout.Decode] understands.
const (
	RecordMmap        RecordType = 1
	RecordLost        RecordType = 2
	RecordComm        RecordType = 3
	RecordExit        RecordType = 4
	RecordFork        RecordType = 7
	RecordMmap2       RecordType = 10
	RecordLostSamples RecordType = 13
)

// The other records that matter. Those from recordAttr up are perf's own.
const (
	recordSample        RecordType = 9
	recordKsymbol       RecordType = 17
	recordDeferred      RecordType = 22
	recordAttr          RecordType = 64
	recordTracingData   RecordType = 66
	recordBuildID       RecordType = 67
	recordFinishedRound RecordType = 68
	recordAuxtrace      RecordType = 71
	recordEventUpdate   RecordType = 78
	recordFeature       RecordType = 80
	recordCompressed    RecordType = 81
	recordFinishedInit  RecordType = 82
	recordCompressed2   RecordType = 83
)

const recordHeaderSize = 8

// Bits of a record's misc field. The high ones mean something else in each type.
const (
	miscMode        = 7
	modeUnknown     = 0
	modeKernel      = 1
	modeUser        = 2
	miscCutSnapshot = 1 << 12
	miscMmapData    = 1 << 13
	miscCommExec    = 1 << 13
	miscForkFound   = 1 << 13 // the task was found in /proc, not seen to start
	miscBuildID     = 1 << 14
	miscBuildIDSize = 1 << 15
	miscFiltered    = 1 << 15 // the samples were dropped on purpose
)

// Bits of an attribute's sample_type.
const (
	sampleIP = 1 << iota
	sampleTID
	sampleTime
	sampleAddr
	sampleRead
	sampleCallchain
	sampleID
	sampleCPU
	samplePeriod
	sampleStreamID
	sampleRaw
	sampleBranches
	sampleUserRegs
	sampleUserStack
	sampleIdentifier = 1 << 16

	// trailerFields are those that sample_id_all appends to other records, eight bytes each.
	trailerFields = sampleTID | sampleTime | sampleID | sampleStreamID | sampleCPU | sampleIdentifier
)

const (
	maxBuildID    = 20
	mapShared     = 1
	anonymousPath = "//anon"
	deletedSuffix = " (deleted)"
)

// Record is a record about a process rather than a sample. Fields that do not
// apply to its type are zero.
type Record struct {
	Type     RecordType
	Misc     uint16
	PID, TID int32
	// ParentPID and ParentTID are set for a fork or an exit. A fork whose
	// ParentPID is its PID starts a thread.
	ParentPID, ParentTID int32
	// Time is on the clock that the event was opened with.
	Time uint64
	Comm string
	// Exec says that Comm changed because the process ran a new program.
	Exec    bool
	Lost    uint64
	Mapping *event.Mapping
}

// Layout holds the parts of a perf_event_attr that decide how its records read.
type Layout struct {
	SampleType  uint64
	SampleIDAll bool
	BigEndian   bool
}

// Decode reads one whole record, header included. It must not be a sample. The
// result does not alias the record.
func (l Layout) Decode(record []byte) (Record, error) {
	end := len(record) - l.trailerSize()
	if end < recordHeaderSize {
		return Record{}, fmt.Errorf("a perf record of %d bytes is too short", len(record))
	}
	c := wire.New(record[:end], l.BigEndian)
	r := Record{Type: RecordType(c.U32()), Misc: c.U16()}
	c.Skip(2)
	l.decodeTrailer(record[end:], &r)
	switch r.Type {
	case RecordMmap, RecordMmap2:
		r.PID, r.TID = int32(c.U32()), int32(c.U32())
		r.Mapping = decodeMapping(&c, r.Type, r.Misc)
	case RecordComm:
		r.PID, r.TID = int32(c.U32()), int32(c.U32())
		r.Comm, r.Exec = unix.ByteSliceToString(c.Rest()), r.Misc&miscCommExec != 0
	case RecordFork, RecordExit:
		r.PID, r.ParentPID, r.TID, r.ParentTID = int32(c.U32()), int32(c.U32()), int32(c.U32()), int32(c.U32())
		if own := c.U64(); r.Time == 0 {
			r.Time = own
		}
	case RecordLost:
		c.Skip(8)
		r.Lost = c.U64()
	case RecordLostSamples:
		r.Lost = c.U64()
	}
	if err := c.Err(); err != nil {
		return Record{}, fmt.Errorf("perf record of type %d: %w", r.Type, err)
	}
	return r, nil
}

func (l Layout) trailerSize() int {
	if !l.SampleIDAll {
		return 0
	}
	return 8 * bits.OnesCount64(l.SampleType&trailerFields)
}

func (l Layout) decodeTrailer(trailer []byte, r *Record) {
	if len(trailer) == 0 {
		return
	}
	c := wire.New(trailer, l.BigEndian)
	if l.SampleType&sampleTID != 0 {
		r.PID, r.TID = int32(c.U32()), int32(c.U32())
	}
	if l.SampleType&sampleTime != 0 {
		r.Time = c.U64()
	}
}

func decodeMapping(c *wire.Cursor, kind RecordType, misc uint16) *event.Mapping {
	start, length := c.U64(), c.U64()
	end, carry := bits.Add64(start, length, 0)
	if carry != 0 { // Old versions of perf let the kernel's mapping run off the top.
		end = 1<<64 - 1
	}
	m := &event.Mapping{Start: addr.Runtime(start), End: addr.Runtime(end), Offset: addr.Offset(c.U64())}
	switch {
	case kind == RecordMmap2:
		decodeIdentity(c, misc, m)
		// PROT_READ, PROT_WRITE and PROT_EXEC are the bits of event.Perms.
		m.Perms = event.Perms(c.U32()) & (event.Readable | event.Writable | event.Executable)
		if c.U32()&mapShared != 0 {
			m.Perms |= event.Shared
		}
	case misc&miscMmapData != 0:
		m.Perms = event.Readable
	default:
		m.Perms = event.Readable | event.Executable
	}
	m.Path, m.Deleted = strings.CutSuffix(unix.ByteSliceToString(c.Rest()), deletedSuffix)
	if m.Path == anonymousPath {
		m.Path, m.Offset = "", 0
	}
	return m
}

// decodeIdentity reads the 24 bytes that hold either a build ID or an inode.
func decodeIdentity(c *wire.Cursor, misc uint16, m *event.Mapping) {
	id := c.Sub(24)
	if misc&miscBuildID == 0 {
		m.Major, m.Minor, m.Inode = id.U32(), id.U32(), id.U64()
		return
	}
	size := min(id.U8(), maxBuildID)
	id.Skip(3)
	m.BuildID = addr.BuildID(id.Bytes(uint64(size)))
}
