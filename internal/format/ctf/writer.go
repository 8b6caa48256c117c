package ctf

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

const (
	streamName = "stream_0"
	// packetSize is where a packet is closed. Its last event goes past that.
	packetSize       = 256 << 10
	packetHeaderSize = 4 + 6*8
)

var le = binary.LittleEndian

// Writer is an [event.Writer] for a CTF 1.8 trace with one stream. Its contexts
// and its events about loaded objects are those of LTTng-UST.
type Writer struct {
	interop.Omissions
	// Describe, if set, finds the base address of the object behind a mapping.
	Describe interop.Describer

	create func(name string) (io.WriteCloser, error)
	info   *event.Info
	stream io.WriteCloser
	err    error

	tables interop.Tables
	// ids has the ID of each layout that was used. They leave no gaps, on which babeltrace2 2.0 aborts.
	ids       map[layout]uint32
	processes map[int32]*writtenProcess

	packet             []byte
	begin, now         event.Time
	packets, discarded uint64
	callers            []addr.Runtime
}

// NewWriter starts a trace in an empty folder, to which create adds a file.
func NewWriter(create func(name string) (io.WriteCloser, error), info *event.Info) (*Writer, error) {
	stream, err := create(streamName)
	if err != nil {
		return nil, err
	}
	w := &Writer{
		Omissions: interop.Omissions{Format: "CTF"}, create: create, info: info, stream: stream,
		ids: map[layout]uint32{}, processes: map[int32]*writtenProcess{}, packet: make([]byte, packetHeaderSize),
	}
	w.tables = interop.Tables{Rich: true, Omit: &w.Omissions}
	return w, nil
}

// Write implements [event.Writer].
func (w *Writer) Write(e *event.Event) error {
	switch {
	case e.Kind == event.Lost:
		w.writeLoss(e)
	case e.Kind == event.Note:
		w.Add("the trace's notes")
	case !e.Kind.HasSchema():
		w.writeHistory(e)
	case e.Flags&event.Hidden == 0 && w.err == nil:
		w.writeHit(e)
	}
	return w.err
}

// writeLoss closes the packet, as LTTng does, with a higher count of discarded events.
func (w *Writer) writeLoss(e *event.Event) {
	if w.advance(e.Time); w.packets == 0 { // Readers take the first packet's count as the starting point.
		w.flush()
	}
	if e.Count == 0 { // A missing packet stands for an unknown number.
		w.flush()
		w.packets++
	}
	w.discarded += e.Count
	w.flush()
}

func (w *Writer) advance(t event.Time) {
	if w.packets == 0 && len(w.packet) == packetHeaderSize {
		w.begin = max(t, 0)
	}
	if t < w.now {
		w.Add("times that go backwards; such events have the time of the one before")
	}
	w.now = max(w.now, t)
}

// start appends an event's header and the stream's contexts.
func (w *Writer) start(l layout, e *event.Event, ip addr.Runtime) {
	if len(w.packet) >= packetSize {
		w.flush()
	}
	w.advance(e.Time)
	id := grow.Entry(&w.ids, l, func() uint32 { return uint32(len(w.ids)) })
	w.packet = le.AppendUint64(le.AppendUint64(le.AppendUint32(w.packet, id), uint64(w.now)), uint64(ip))
	w.packet = appendString(le.AppendUint32(le.AppendUint32(w.packet, uint32(e.PID)), uint32(e.TID)), e.Comm)
}

func appendString(dst []byte, s string) []byte {
	s, _, _ = strings.Cut(s, "\x00")
	return append(append(dst, s...), 0)
}

// tableLayout gives each table two layouts: the odd one is for events with a stack.
func tableLayout(t *interop.Table, hasStack bool) layout {
	l := firstTable + layout(2*t.Index)
	if hasStack {
		l++
	}
	return l
}

func (w *Writer) writeHit(e *event.Event) {
	table, cells, err := w.tables.Row(e)
	if w.err = err; err != nil {
		return
	}
	w.beforeHit(e, meanings[table.Name] > exits)
	w.callers = interop.AppendAddresses(w.callers[:0], e)
	w.start(tableLayout(table, len(w.callers) > 0), e, e.Addr)
	for i, cell := range cells {
		switch kind := table.Columns[i].Type; {
		case kind == interop.String, kind == interop.Text:
			w.packet = append(append(w.packet, cell.Text...), 0)
		case !isLengthOfNext(table.Columns, i):
			w.packet = append(le.AppendUint64(w.packet, cell.Num), cell.Text...)
		}
	}
	if len(w.callers) > 0 {
		w.packet = le.AppendUint32(w.packet, uint32(len(w.callers)))
		for _, a := range w.callers {
			w.packet = le.AppendUint64(w.packet, uint64(a))
		}
	}
}

func (w *Writer) flush() {
	bits := 8 * uint64(len(w.packet))
	header := le.AppendUint32(w.packet[:0], packetMagic)
	for _, n := range []uint64{uint64(w.begin), uint64(w.now), bits, bits, w.packets, w.discarded} {
		header = le.AppendUint64(header, n)
	}
	if w.err == nil {
		_, w.err = w.stream.Write(w.packet)
	}
	w.packet, w.begin, w.packets = header, w.now, w.packets+1
}

// Close implements [event.Writer].
func (w *Writer) Close() error {
	w.flush()
	if err := errors.Join(w.err, w.stream.Close()); err != nil {
		return err
	}
	metadata, err := w.create(metadataName)
	if err != nil {
		return err
	}
	_, err = io.WriteString(metadata, w.metadata())
	return errors.Join(err, metadata.Close())
}
