// Package ctf reads the Common Trace Format 1.8 and 2, and writes 1.8, as LTTng uses it.
//
// A trace is a folder with a metadata file, which declares every layout, and a
// file of packets for each CPU. The reader takes all the traces below a folder
// and merges their streams by time, holding a small window of each.
package ctf

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// maxSlots bounds the integers that all streams together remember, and
// maxAllFields the fields that all traces together declare.
const maxSlots, maxAllFields = 1 << 24, 1 << 22

// Reader is an [event.Reader] for CTF traces. Its times count from 1970.
type Reader struct {
	info        event.Info
	backlog     interop.Backlog
	streams     interop.Merge[*stream]
	done, total int64

	loader loader
	calls  calls

	data, extra []byte
	callers     []addr.Runtime
}

// streamKey tells which files continue one another, after a rotation or a limit on size.
type streamKey struct {
	trace           string
	class, instance uint64
}

// Open reads the metadata of every trace in or below a folder.
func Open(path string) (*Reader, error) {
	r := &Reader{info: event.Info{Format: "ctf", Start: time.Unix(0, 0)}}
	r.loader.backlog, r.calls.backlog = &r.backlog, &r.backlog
	var files []*file
	traces, slots, fields := 0, 0, 0
	err := findTraces(path, func(folder string) error {
		found, err := r.listFiles(folder)
		if len(found) > 0 {
			fields += found[0].trace.fields
		}
		for _, f := range found {
			slots += f.trace.slots
		}
		if files, traces = append(files, found...), traces+1; slots > maxSlots || fields > maxAllFields {
			return errors.New("its streams and their fields are over the limit for one reading; name a folder further down")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if traces == 0 {
		return nil, errors.New("it holds no CTF trace: no folder there has a metadata file")
	}
	for _, group := range groupFiles(files) {
		s := &stream{reader: r, files: group}
		if s.advance(); s.next != stepEnd {
			r.streams.Add(s, s.time)
		}
	}
	if r.streams.Len() > 0 {
		_, r.backlog.Now = r.streams.First()
	}
	return r, nil
}

func (r *Reader) listFiles(folder string) (files []*file, err error) {
	t, err := loadTrace(folder)
	if err != nil {
		return nil, err
	}
	if t.cut {
		r.backlog.Note("%s is cut short, so some events may be unknown", filepath.Join(folder, metadataName))
	}
	r.info.Host, r.info.Kernel = cmp.Or(r.info.Host, t.env["hostname"]), cmp.Or(r.info.Kernel, t.env["kernel_release"])
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if entry.Name() == metadataName || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			continue
		}
		f := &file{trace: t, path: path, size: uint64(info.Size())}
		if f.size < f.indexedSize() {
			r.noteFile(f, errCutFile)
		}
		if f.size > 0 {
			files, r.total = append(files, f), r.total+info.Size()
		}
	}
	return files, err
}

// groupFiles puts the files of each stream together, the earliest first.
func groupFiles(files []*file) (groups [][]*file) {
	index := map[streamKey]int{}
	for _, f := range files {
		key, t := streamKey{trace: f.path}, f.trace
		if s := (stream{files: []*file{f}}); t.instanceID != 0 && t.uuid != "" && s.openPacket() == nil {
			key, f.begin = streamKey{t.uuid, s.slots[t.streamID], s.slots[t.instanceID]}, s.clock
		}
		if _, seen := index[key]; !seen {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], f)
	}
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b *file) int { return cmp.Compare(a.begin, b.begin) })
	}
	return groups
}

func (r *Reader) noteFile(f *file, err error) {
	if errors.Is(err, errCutFile) {
		r.backlog.Note("%s is cut short, and others may be; these are the events that are whole, and an unknown number are missing", f.path)
	} else {
		r.backlog.Note("part of %s was skipped, and others may be damaged too: %v", f.path, err)
	}
}

// Info implements [event.Reader].
func (r *Reader) Info() *event.Info { return &r.info }

// Progress returns how many bytes of packets have been read, and how many there are.
func (r *Reader) Progress() (done, total int64) { return r.done, r.total }

// Read implements [event.Reader].
func (r *Reader) Read(e *event.Event) error {
	for !r.backlog.Next(e) {
		if r.streams.Len() == 0 {
			if !r.loader.flushAll() {
				return io.EOF
			}
			continue
		}
		s, _ := r.streams.First()
		ready := r.take(e, s)
		if s.advance(); s.next == stepEnd {
			r.streams.Remove()
		} else {
			r.streams.Update(s.time)
		}
		if ready {
			return nil
		}
	}
	return nil
}

// take consumes what is next in s, and reports whether e is to be given out now.
func (r *Reader) take(e *event.Event, s *stream) bool {
	if s.next != stepEvent {
		r.calls.forget()
		if s.next == stepLoss {
			r.backlog.Add(event.Event{Kind: event.Lost, Time: s.time, Count: s.lost})
		}
		return false
	}
	class, start, t := s.class.events[s.eventID], s.pos, s.files[0].trace
	for again := true; again; again = s.retry(start) {
		*e = event.Event{Kind: event.Other, Time: s.time, PID: t.pid, Schema: class.schema}
		r.decode(e, s, class)
	}
	if s.pos == s.start {
		s.fail(errEndless)
	}
	if s.err != nil {
		s.abandonPacket()
		return false
	}
	r.backlog.Advance(e.Time)
	if e.Comm == "" {
		e.Comm = cmp.Or(r.loader.comm(e.PID), t.env["procname"])
	}
	if class.meaning == enters || class.meaning == exits {
		r.calls.pair(e, class)
	}
	return r.loader.follow(e, class, t)
}

func (r *Reader) decode(e *event.Event, s *stream, class *eventClass) {
	r.extra = r.extra[:0]
	for _, scope := range class.context {
		s.align(scope.Align)
		for _, f := range scope.members {
			r.decodeContext(e, s, f)
		}
	}
	s.align(class.payload.Align)
	data := r.data[:0]
	for _, f := range class.payload.members {
		if f.role != roleNone {
			r.decodeContext(e, s, f)
		} else if s.fits(data) {
			data = s.appendValue(data, f)
		}
	}
	r.data = append(data, r.extra...)
	e.Data = r.data
}

func (r *Reader) decodeContext(e *event.Event, s *stream, f *field) {
	switch f.role {
	case rolePID:
		e.PID = int32(s.integer(f))
	case roleTID:
		e.TID = int32(s.integer(f))
	case roleIP:
		e.Addr = addr.Runtime(s.integer(f))
	case roleLength:
		s.integer(f)
	case roleComm:
		if comm := s.text(f); string(comm) != s.comm {
			s.comm = string(comm)
		}
		e.Comm = s.comm
	case roleCallers:
		r.callers = r.callers[:0]
		s.align(f.Align)
		for n := s.length(f); n > 0 && s.err == nil; n-- {
			r.callers = append(r.callers, addr.Runtime(s.integer(f.members[0])))
		}
		e.Callers = r.callers
	default:
		if s.fits(r.extra) {
			r.extra = s.appendValue(r.extra, f)
		}
	}
}
