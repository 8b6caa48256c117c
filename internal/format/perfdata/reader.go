package perfdata

import (
	"errors"
	"fmt"
	"io"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

// Reader is an [event.Reader] for a recording by perf.
type Reader struct {
	header
	// streams has one, except for a folder.
	streams     interop.Merge[*stream]
	done, total int64
	live        bool // the source is a pipe, whose writer may pause
	tickDue     bool
	// A pipe states no length. But a perf that marks rounds ends with such a mark.
	pipe, marksRounds, inRound bool
	endErr                     error // why the records end early
	sorter                     sorter
	backlog                    interop.Backlog

	tasks        tasks
	kernel       interop.Kernel
	kernelRanges []kernelRange
	symbols      *tracepoint.Symbols         // of the running kernel, once needed
	readings     map[int32]map[uint64]uint64 // each counter's last value, by thread and ID
	deferred     map[uint64][]byte           // the call chains that came as records of their own, by cookie
	reportedLost uint64
	sample       sample
}

func newReader(head []byte) *Reader {
	r := &Reader{
		header:   header{bigEndian: isBigEndian(head), info: event.Info{Format: "perf"}, buildIDs: map[string]addr.BuildID{}},
		tasks:    tasks{comms: map[int32]string{0: "swapper"}, threads: map[int32]map[int32]bool{}},
		readings: map[int32]map[uint64]uint64{}, deferred: map[uint64][]byte{},
	}
	r.kernel.Locate = r.locateInKernel
	return r
}

// addStream adds records, of which there are size bytes if that is known.
func (r *Reader) addStream(src io.Reader, size int64) {
	r.streams.Add(&stream{outer: framer{src: src, bigEndian: r.bigEndian, read: &r.done}}, 0)
	r.total += size
}

// Open reads the header of a file in either mode.
func Open(file io.ReaderAt, size int64) (*Reader, error) {
	r, err := openFile(file, size)
	if err == nil && r.split {
		return nil, errors.New("it is part of a folder written by `perf record --threads`; name the folder")
	}
	return r, err
}

func openFile(file io.ReaderAt, size int64) (*Reader, error) {
	in := interop.NewInput(file, size)
	head := in.At(0).Bytes(pipeHeaderSize)
	if IsPipe(head) {
		r, err := OpenPipe(io.NewSectionReader(file, 0, size))
		if err == nil {
			r.total, r.live, r.tickDue = size-pipeHeaderSize, false, false
		}
		return r, err
	}
	if !Is(head) {
		return nil, errors.New("it does not start with a whole perf.data header")
	}
	r := newReader(head)
	in.BigEndian = r.bigEndian
	offset, length, err := r.readFileHeader(in)
	if err != nil {
		return nil, err
	}
	r.addStream(io.NewSectionReader(file, int64(offset), int64(length)), int64(length))
	r.guessArch()
	return r, nil
}

// OpenPipe reads the header of what `perf record -o -` writes.
func OpenPipe(pipe io.Reader) (*Reader, error) {
	head := make([]byte, pipeHeaderSize)
	if _, err := io.ReadFull(pipe, head); err != nil {
		return nil, fmt.Errorf("reading the perf.data header: %w", err)
	}
	if !IsPipe(head) {
		return nil, errors.New("it is not perf's pipe format; give the file's name instead")
	}
	r := newReader(head)
	r.addStream(pipe, 0)
	r.pipe, r.live = true, true
	// The description comes as records, ahead of any from the kernel.
	for kind := recordAttr; kind >= recordAttr; {
		kind = r.readRecord()
	}
	if len(r.attributes.all) == 0 {
		return nil, fmt.Errorf("%w: it describes no events", interop.ErrCut)
	}
	r.guessArch()
	return r, nil
}

// Info implements [event.Reader].
func (r *Reader) Info() *event.Info { return &r.info }

// Progress returns how many bytes of records have been read, and how many there
// are, which is 0 for a pipe.
func (r *Reader) Progress() (done, total int64) { return r.done, r.total }

// Read implements [event.Reader].
func (r *Reader) Read(e *event.Event) error {
	for !r.backlog.Next(e) {
		switch in := r.sorter.pop(); {
		case in != nil && r.typeOf(in.record) == recordSample:
			if r.readSample(e, in) {
				return nil
			}
		case in != nil:
			r.readSideband(in)
		case r.tickDue:
			r.tickDue = false
			r.backlog.Add(event.Event{Kind: event.Tick})
		case r.streams.Len() > 0:
			r.readRecord()
		case r.endErr != nil:
			r.backlog.Note("the file is cut short or damaged after the events shown, and an unknown number are missing: %v", r.endErr)
			r.endErr = nil
		default:
			return io.EOF
		}
	}
	return nil
}

// typeOf reads the low byte of a record's type, which is all of it for the kernel's.
func (r *Reader) typeOf(record []byte) RecordType {
	if r.bigEndian {
		return RecordType(record[3])
	}
	return RecordType(record[0])
}

// readRecord takes the next record in the file and returns its type, or 0 at the end.
func (r *Reader) readRecord() RecordType {
	s, _ := r.streams.First()
	kind, record, err := s.next()
	switch {
	case err != nil:
		if !errors.Is(err, io.EOF) {
			r.endErr = err
		} else if r.pipe && r.marksRounds && r.inRound {
			r.endErr = errors.New("it ends without perf's closing mark")
		}
		if r.streams.Remove(); r.streams.Len() == 0 {
			r.sorter.end()
		}
		return 0
	case kind == recordFinishedRound && !r.split:
		r.sorter.endRound()
		r.marksRounds, r.inRound = true, false
		r.tickDue = r.live && len(s.outer.buf) == 0
	case kind == recordFinishedInit:
		r.marksRounds = true
	case kind == recordAuxtrace:
		r.backlog.Note("the file has a hardware trace, which is not decoded; `perf inject --itrace` turns it into samples")
	case kind >= recordAttr:
		if err := r.readOwnRecord(kind, record); err != nil {
			r.noteFeature(err)
		}
	default:
		a, time, err := r.attributes.of(kind, record)
		if err != nil {
			r.noteDamage(err)
			break
		}
		r.inRound = time != 0
		// Synthesized records have no time. Mappings then hold from the start, but totals come last.
		if time == 0 && kind == RecordLostSamples {
			time = r.sorter.newest
		}
		if kind == recordDeferred {
			r.keepDeferred(record)
		}
		r.sorter.add(entry{time, a, record})
		r.streams.Update(event.Time(time)) // The file that is furthest behind is read next.
	}
	return kind
}

// noteDamage counts a record that had to be skipped as a lost event.
func (r *Reader) noteDamage(err error) {
	r.backlog.Note("damaged records are skipped and counted as lost; the first: %v", err)
	r.backlog.Add(event.Event{Kind: event.Lost, Count: 1})
}
