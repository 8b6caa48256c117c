package perfdata

import (
	"cmp"
	"encoding/binary"
	"io"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

const (
	// dataOffset leaves room for the attributes of most files. They are known
	// last, but a reader that cannot seek wants them first.
	dataOffset = 8 << 10
	// roundSize is how much perf has to hold before it can deliver records.
	roundSize = 1 << 20
	maxPath   = 4096

	commonSample = sampleIdentifier | sampleIP | sampleTID | sampleTime | samplePeriod
)

var le = binary.LittleEndian

// source is one of the events of a written file. Its ID is its index plus one.
type source struct {
	name     string
	format   uint64 // the tracepoint's ID, or 0 for samples
	hasStack bool
}

// Writer is an [event.Writer] for perf.data. Samples stay samples, and
// everything else that has values becomes a tracepoint.
type Writer struct {
	interop.Omissions
	// Describe, if set, finds the file offsets of an object that a loader reported whole.
	Describe interop.Describer

	out     *interop.Output
	info    *event.Info
	encoder *tracepoint.Encoder

	sources   []source
	ids       map[source]uint64
	comms     map[int32]string
	buildIDs  map[string]addr.BuildID // empty for a path that had several
	sawKernel bool
	round     uint64 // where the current one began

	record, payload []byte
	callers         []addr.Runtime
}

// NewWriter starts a perf.data in an empty file.
func NewWriter(file io.WriteSeeker, info *event.Info) *Writer {
	w := &Writer{
		Omissions: interop.Omissions{Format: "perf.data"}, out: interop.NewOutput(file), info: info,
		ids: map[source]uint64{}, comms: map[int32]string{}, buildIDs: map[string]addr.BuildID{},
	}
	w.encoder = tracepoint.NewEncoder(&w.Omissions)
	w.out.Append(make([]byte, dataOffset))
	return w
}

// Write implements [event.Writer].
func (w *Writer) Write(e *event.Event) error {
	switch e.Kind {
	case event.Map:
		for _, m := range w.segments(e.Mapping) {
			w.writeMapping(e, m)
		}
	case event.Unmap:
		w.Add("the end of a mapping, which lasts until another replaces it")
	case event.Fork:
		w.writeTask(RecordFork, e, e.Parent)
		delete(w.comms, e.PID)
	case event.Exit:
		w.writeTask(RecordExit, e, e.PID)
	case event.Exec:
		w.writeComm(e, e.PID, miscCommExec)
	case event.Lost:
		w.finish(le.AppendUint64(le.AppendUint64(w.begin(RecordLost, 0), 1), e.Count), e)
	case event.Note:
		w.Add("the trace's notes")
	default:
		if e.Kind.HasSchema() && e.Flags&event.Hidden == 0 {
			if err := w.writeSample(e); err != nil {
				return err
			}
		}
	}
	if w.out.Pos()-w.round > roundSize {
		w.emit(w.begin(recordFinishedRound, 0))
		w.round = w.out.Pos()
	}
	return w.out.Err()
}

func (w *Writer) begin(kind RecordType, misc uint16) []byte {
	return le.AppendUint32(le.AppendUint32(w.record[:0], uint32(kind)), uint32(misc))
}

func (w *Writer) emit(record []byte) {
	le.PutUint16(record[6:], uint16(len(record)))
	w.out.Append(record)
	w.record = record
}

// finish adds the trailer that sample_id_all asks for.
func (w *Writer) finish(record []byte, e *event.Event) {
	w.emit(le.AppendUint64(le.AppendUint64(appendPair(record, e.PID, e.TID), uint64(e.Time)), 1))
}

func appendPair(dst []byte, first, second int32) []byte {
	return le.AppendUint32(le.AppendUint32(dst, uint32(first)), uint32(second))
}

// appendPadded appends s and NULs up to a multiple of eight bytes.
func appendPadded(dst []byte, s string) []byte {
	s = s[:min(len(s), maxPath-1)]
	return append(append(dst, s...), make([]byte, 8-len(s)%8)...)
}

func (w *Writer) writeTask(kind RecordType, e *event.Event, parent int32) {
	w.finish(le.AppendUint64(appendPair(appendPair(w.begin(kind, 0), e.PID, parent), e.PID, parent), uint64(e.Time)), e)
}

func (w *Writer) writeComm(e *event.Event, tid int32, misc uint16) {
	const maxComm = 15
	w.comms[tid] = e.Comm
	w.finish(appendPadded(appendPair(w.begin(RecordComm, misc), e.PID, tid), e.Comm[:min(len(e.Comm), maxComm)]), e)
}

// segments returns m as the kernel would have reported it.
func (w *Writer) segments(m *event.Mapping) []event.Mapping {
	if !m.WholeObject {
		return []event.Mapping{*m}
	}
	if w.Describe != nil {
		if _, code := w.Describe(m); len(code) > 0 {
			return code
		}
	}
	w.Add("a loaded object without its file offsets; where the file was not found, they are taken to follow its addresses")
	guess := *m
	guess.Offset, guess.Perms = 0, event.Readable|event.Executable
	return []event.Mapping{guess}
}

func (w *Writer) writeMapping(e *event.Event, m event.Mapping) {
	misc := uint16(modeUser)
	if len(m.BuildID) > maxBuildID {
		w.Add("build IDs of more than 20 bytes")
		m.BuildID = ""
	}
	if e.PID == event.KernelPID {
		misc = modeKernel
	} else if known, seen := w.buildIDs[m.Path]; !seen {
		w.buildIDs[m.Path] = m.BuildID
	} else if known != m.BuildID {
		w.buildIDs[m.Path] = ""
	}
	if m.Perms&event.Executable == 0 {
		misc |= miscMmapData
	}
	var identity [24]byte
	if m.BuildID != "" {
		misc, identity[0] = misc|miscBuildID, byte(len(m.BuildID))
		copy(identity[4:], m.BuildID)
	} else {
		le.AppendUint64(le.AppendUint32(le.AppendUint32(identity[:0], m.Major), m.Minor), m.Inode)
	}
	const mapPrivate = 2
	sharing := int32(mapPrivate)
	if m.Perms&event.Shared != 0 {
		sharing = mapShared
	}
	record := appendPair(w.begin(RecordMmap2, misc), e.PID, e.PID)
	record = le.AppendUint64(le.AppendUint64(le.AppendUint64(record, uint64(m.Start)), uint64(m.End-m.Start)), uint64(m.Offset))
	record = appendPair(append(record, identity[:]...), int32(m.Perms&^event.Shared), sharing)
	w.finish(appendPadded(record, cmp.Or(m.Path, anonymousPath)), e)
}

func (w *Writer) writeSample(e *event.Event) error {
	if e.Comm != "" && w.comms[e.TID] != e.Comm {
		w.writeComm(e, e.TID, 0)
	}
	w.callers = w.encoder.AppendAddresses(w.callers[:0], e)
	from, period := source{name: e.Schema.Name, hasStack: len(w.callers) > 0}, e.Count
	if e.Kind != event.Sample {
		payload, table, err := w.encoder.Encode(w.payload, e)
		if err != nil {
			return err
		}
		w.payload, from.name, from.format, period = payload, table.Name, tracepoint.ID(table), 1
		if w.ids[from] == 0 {
			system, name := tracepoint.SplitName(table)
			w.add(from, system+":"+name)
		}
	} else if len(e.Data) > 0 {
		w.Add("the data addresses of converted samples")
	}
	if w.ids[from] == 0 {
		w.add(from, from.name)
	}

	mode := uint16(modeUser)
	if inKernel(e.Addr) {
		mode, w.sawKernel = modeKernel, true
	}
	record := le.AppendUint64(le.AppendUint64(w.begin(recordSample, mode), w.ids[from]), uint64(e.Addr))
	record = le.AppendUint64(le.AppendUint64(appendPair(record, e.PID, e.TID), uint64(e.Time)), period)
	if from.hasStack {
		record = appendCallchain(record, w.callers)
	}
	if from.format != 0 {
		padding := -(len(w.payload) + 4) & 7
		record = append(append(le.AppendUint32(record, uint32(len(w.payload)+padding)), w.payload...), make([]byte, padding)...)
	}
	w.emit(record)
	return nil
}

func (w *Writer) add(s source, title string) {
	w.ids[s] = uint64(len(w.sources) + 1)
	s.name = title
	w.sources = append(w.sources, s)
}

func inKernel(a addr.Runtime) bool { return a>>63 != 0 }

func appendCallchain(record []byte, callers []addr.Runtime) []byte {
	record = le.AppendUint64(record, 0)
	start, context := len(record), uint64(0)
	for _, a := range callers {
		if context == 0 && inKernel(a) {
			context, record = contextKernel, le.AppendUint64(record, contextKernel)
		} else if context != contextUser && !inKernel(a) {
			context, record = contextUser, le.AppendUint64(record, contextUser)
		}
		record = le.AppendUint64(record, uint64(a))
	}
	le.PutUint64(record[start-8:], uint64(len(record)-start)/8)
	return record
}
