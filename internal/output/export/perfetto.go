package export

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Field numbers and constants of Perfetto's perfetto_trace.proto.
const (
	tracePacket = 1

	packetTime       = 8
	packetSequence   = 10 // without it a packet is dropped
	packetEvent      = 11
	packetInterned   = 12
	packetFlags      = 13
	packetDescriptor = 60
	flagStateCleared = 1

	trackUUID, trackName, trackProcess, trackThread, trackParent = 1, 2, 3, 4, 5
	descriptorPID, threadTID, threadName, processName            = 1, 2, 5, 6

	eventAnnotation, eventType, eventNameID, eventTrack, eventName = 4, 9, 10, 11, 23
	sliceBegin, sliceEnd, sliceInstant                             = 1, 2, 3

	internedNames, internedStrings, internedID, internedText = 2, 29, 1, 2

	annotationBool, annotationUint, annotationInt, annotationDouble = 2, 3, 4, 5
	annotationText, annotationPointer, annotationName, annotationID = 6, 7, 10, 17
)

// maxTracks bounds the tracks that are remembered. One that comes back after
// that many others is described again.
const maxTracks = 1 << 18

// Perfetto knows a thread by its ID alone, so each trace gets a range of its own.
const (
	idsPerTrace = 10_000_000
	maxTraces   = 200
)

type perfetto struct {
	nester calls.Nester
	out    *line.Buffer
	text   line.Text

	tracks  map[calls.Key]*track   // and processes
	strays  map[int32][]strayTrack // by PID
	uuids   uint64
	last    *calls.Thread
	track   *track // of last
	named   []bool // by function ID
	stacks  cache.ByPointer[event.Stack, uint64]
	strings uint64
	traces  int
}

type track struct {
	uuid uint64
	name string
}

// Perfetto writes a track for each thread or goroutine, with a slice for each
// call and an instant for every other event.
func Perfetto(w io.Writer) Writer {
	p := &perfetto{out: line.NewBuffer(w), tracks: map[calls.Key]*track{}, strays: map[int32][]strayTrack{}}
	p.nester.Visitor = p
	p.packet(message{}.number(packetFlags, flagStateCleared))
	return p
}

func (p *perfetto) Begin(*event.Info) {
	p.nester.Close()
	clear(p.tracks)
	clear(p.strays)
	p.traces++
}

func (p *perfetto) Omitted() []string {
	if p.traces > 1 {
		return []string{"each trace keeps its own times; to tell them apart, process and thread IDs rise by 10,000,000 with each trace"}
	}
	return nil
}

func (p *perfetto) Write(e *event.Event) error {
	if p.traces > maxTraces {
		return fmt.Errorf("a Perfetto file holds at most %d traces; convert fewer, or to parquet", maxTraces)
	}
	p.nester.Add(e)
	if e.Kind == event.Lost || e.Flags&event.Warning != 0 {
		p.lost(e)
	}
	return p.out.Spill()
}

func (p *perfetto) Close() error {
	p.nester.Close()
	return p.out.Flush()
}

func (p *perfetto) packet(fields message) {
	p.out.Bytes = message(p.out.Bytes).bytes(tracePacket, fields.number(packetSequence, 1))
}

func (p *perfetto) intern(table int, id uint64, s string) {
	p.packet(message{}.bytes(packetInterned, message{}.bytes(table, message{}.number(internedID, id).text(internedText, s))))
}

// describe returns a track, and describes it if it is new or has another name.
func (p *perfetto) describe(key calls.Key, name string, fields func() message) *track {
	t := p.tracks[key]
	if t != nil && t.name == name {
		return t
	}
	if t == nil {
		p.uuids++
		t = &track{uuid: p.uuids}
		p.tracks[key] = t
	}
	t.name = name
	p.packet(message{}.bytes(packetDescriptor, fields().number(trackUUID, t.uuid)))
	return t
}

// trackOf returns the ID of a thread's track. The thread keeps it, since a call
// must end on the track where it began.
func (p *perfetto) trackOf(t *calls.Thread) uint64 {
	if t.Slot == 0 || t.Goroutine == 0 && (t != p.last || t.Comm != p.track.name) {
		p.last, p.track = t, p.tracks[t.Key()]
		if p.track == nil || p.track.name != t.Comm {
			p.track = p.describeThread(t)
		}
		t.Slot = cmp.Or(t.Slot, int(p.track.uuid))
	}
	return uint64(t.Slot)
}

func (p *perfetto) describeThread(t *calls.Thread) *track {
	if len(p.tracks) > maxTracks {
		clear(p.tracks)
	}
	shift := uint64(max(0, p.traces-1)) * idsPerTrace
	pid := message{}.number(descriptorPID, uint64(t.PID)+shift)
	process := p.tracks[processKey(t)]
	if process == nil || t.TID == t.PID {
		process = p.describe(processKey(t), t.Comm, func() message {
			return message{}.bytes(trackProcess, pid.text(processName, t.Comm))
		})
	}
	return p.describe(t.Key(), t.Comm, func() message {
		if t.Goroutine != 0 {
			return message{}.number(trackParent, process.uuid).text(trackName, "goroutine "+strconv.FormatUint(t.Goroutine, 10))
		}
		return message{}.bytes(trackThread, pid.number(threadTID, uint64(t.TID)+shift).text(threadName, t.Comm))
	})
}

type strayTrack struct {
	uuid uint64
	end  event.Time
}

// strayTrackOf finds a track that is free for the whole of a call. On its
// thread's track, a call that does not nest would swap ends with another.
func (p *perfetto) strayTrackOf(c *calls.Call) uint64 {
	const mostReused = 1024
	pool := p.strays[c.Thread.PID]
	for i := range pool {
		if pool[i].end < c.Start {
			pool[i].end = c.End
			return pool[i].uuid
		}
	}
	p.describeThread(c.Thread)
	p.uuids++
	p.packet(message{}.bytes(packetDescriptor, message{}.number(trackUUID, p.uuids).
		number(trackParent, p.tracks[processKey(c.Thread)].uuid).text(trackName, "calls out of order")))
	if len(pool) < mostReused {
		p.strays[c.Thread.PID] = append(pool, strayTrack{p.uuids, c.End})
	}
	return p.uuids
}

func processKey(t *calls.Thread) calls.Key { return calls.Key{PID: t.PID, TID: -1} }

func (p *perfetto) nameOf(f *calls.Function) uint64 {
	if named := grow.At(&p.named, f.ID); !*named {
		*named = true
		p.intern(internedNames, uint64(f.ID+1), f.Label)
	}
	return uint64(f.ID + 1)
}

func (p *perfetto) stackOf(s *event.Stack) uint64 {
	if s == nil {
		return 0
	}
	if id, ok := p.stacks.Get(s); ok {
		return id
	}
	p.strings++
	p.intern(internedStrings, p.strings, strings.TrimSpace(strings.ReplaceAll(string(p.text.Stack(s)), "\n    ", "\n")))
	return p.stacks.Put(s, p.strings, s.Size())
}

// begin starts a packet with a track event. Append the event's other fields,
// then call end.
func (p *perfetto) begin(at event.Time, kind byte, track uint64) (m message, packet, inner int) {
	m = append(p.out.Bytes, tracePacket<<3|2, 0, packetSequence<<3, 1, packetTime<<3)
	packet = len(m) - 3
	m = append(binary.AppendUvarint(m, uint64(max(0, at))), packetEvent<<3|2, 0, eventType<<3, kind, eventTrack<<3)
	return binary.AppendUvarint(m, track), packet, len(m) - 3
}

func (p *perfetto) end(m message, packet, inner int) { p.out.Bytes = m.end(inner).end(packet) }

func (p *perfetto) Open(c *calls.Call) { p.open(c, p.nameOf(c.Function), p.trackOf(c.Thread)) }

func (p *perfetto) open(c *calls.Call, name, track uint64) {
	m, packet, inner := p.begin(c.Start, sliceBegin, track)
	p.end(m.number(eventNameID, name), packet, inner)
}

func (p *perfetto) Finish(c *calls.Call) {
	name, track, stack := p.nameOf(c.Function), p.trackOf(c.Thread), p.stackOf(c.Stack)
	if c.Stray {
		track = p.strayTrackOf(c)
	}
	var m message
	var packet, inner int
	if !c.Opened && !c.Ending.HasDuration() {
		m, packet, inner = p.begin(c.Start, sliceInstant, track)
		m = m.number(eventNameID, name)
	} else {
		if !c.Opened {
			p.open(c, name, track)
		}
		m, packet, inner = p.begin(c.End, sliceEnd, track)
	}
	data := c.Data
	for i := range c.Schema.Fields {
		var v value.Value
		if v, data = value.Next(data); v.Kind != value.Absent {
			m = m.annotate(c.Schema.Fields[i].Name, v)
		}
	}
	if c.Kind == event.Sample && c.Period > 0 {
		m = m.annotate("$period", value.Value{Kind: value.Uint, Num: c.Period})
	}
	if c.Bound != 0 {
		m = m.annotate("$bound", value.Value{Kind: value.Word, Text: []byte(c.Bound.BoundName())})
	}
	if c.Ending > calls.Returned {
		m = m.annotate("$ending", value.Value{Kind: value.Word, Text: []byte(c.Ending.String())})
	}
	if stack != 0 {
		var start int
		m, start = m.begin(eventAnnotation)
		m = m.text(annotationName, "$stack").number(annotationID, stack).end(start)
	}
	p.end(m, packet, inner)
}

func (m message) annotate(name string, v value.Value) message {
	m, start := m.begin(eventAnnotation)
	m = m.text(annotationName, name)
	switch {
	case v.Kind == value.Int || v.Kind == value.Char:
		m = m.number(annotationInt, v.Num)
	case v.Kind == value.Uint && v.Num <= math.MaxInt64: // Perfetto's SQL has only signed integers.
		m = m.number(annotationUint, v.Num)
	case v.Kind == value.Hex:
		m = m.number(annotationPointer, v.Num)
	case v.Kind == value.Bool:
		m = m.number(annotationBool, v.Num)
	case v.Kind == value.Float32 || v.Kind == value.Float64:
		m = m.fixed(annotationDouble, math.Float64bits(v.Float()))
	default:
		var text int
		if m, text = m.begin(annotationText); v.Kind == value.String && !v.Cut {
			m = appendValidUTF8(m, v.Text)
		} else {
			m = v.AppendText(m)
		}
		m = m.end(text)
	}
	return m.end(start)
}

func (p *perfetto) lost(e *event.Event) {
	const name = "lost events"
	t := p.describe(calls.Key{PID: -1, TID: -2}, name, func() message { return message{}.text(trackName, name) })
	m, packet, inner := p.begin(e.Time, sliceInstant, t.uuid)
	m = m.text(eventName, name)
	if e.Text != "" {
		m = m.annotate("warning", value.Value{Kind: value.String, Text: []byte(e.Text)})
	}
	if e.Count > 0 {
		m = m.annotate("count", value.Value{Kind: value.Uint, Num: e.Count})
	}
	if e.TID != 0 {
		m = m.annotate("tid", value.Value{Kind: value.Int, Num: uint64(e.TID)})
	}
	p.end(m, packet, inner)
}
