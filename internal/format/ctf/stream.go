package ctf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

const (
	packetMagic = 0xc1fc1fc1
	// A window starts small, because a session can have thousands of idle streams.
	minWindow = 512
	maxWindow = 128 << 10
)

var errCutFile = errors.New("it is cut short")

// file is a file of packets. It is opened for each read, so that there is no
// limit to their number.
type file struct {
	trace *trace
	path  string
	size  uint64
	begin uint64 // the clock at its first packet
}

// indexedSize returns how long the file is according to LTTng's index, or 0.
// Nothing else shows that a file was cut between two packets.
func (f *file) indexedSize() uint64 {
	const indexMagic, maxIndex = 0xc1f1dcc1, 16 << 20
	folder, name := filepath.Split(f.path)
	data, _ := safefile.Read(filepath.Join(folder, "index", name+".idx"), maxIndex) // An index is optional.
	c := wire.New(data, true)
	magic, _, entrySize := c.U32(), c.U64(), uint64(c.U32())
	if magic != indexMagic || entrySize < 16 || uint64(c.Len()) < entrySize {
		return 0
	}
	c.Skip((uint64(c.Len())/entrySize - 1) * entrySize)
	offset, bits := c.U64(), c.U64()
	return offset + bits/8
}

// step is what comes next in a stream.
type step uint8

const (
	stepEvent step = iota // its header has been read
	stepLoss
	stepResume // the events after a loss start here
	stepEnd
)

// stream reads the packets of one CPU of one channel, which may span several files.
type stream struct {
	decoder
	reader *Reader
	files  []*file // the first is being read
	class  *streamClass

	window uint64 // the file offset of data
	// packet and nextPacket are file offsets, and content counts bits.
	packet, nextPacket, content uint64

	next step
	time event.Time
	lost uint64 // for stepLoss, or 0 if unknown

	packets             int
	sequence, discarded uint64
	// What the current packet has yet to report.
	lossAtEnd, resumeDue bool
	lossCount            uint64

	comm string // that of the last event
}

// load makes the window start at the current position, with at least size bytes if the file has them.
func (s *stream) load(size uint64) error {
	f := s.files[0]
	s.window = min(s.packet+s.pos/8, f.size)
	size = min(max(size, minWindow, min(4*uint64(len(s.data)), maxWindow)), f.size-s.window)
	if uint64(cap(s.data)) < size {
		s.data = make([]byte, size)
	}
	s.data = s.data[:size]
	s.setBounds()
	opened, err := safefile.Open(f.path)
	if err != nil {
		return err
	}
	defer opened.Close()
	if n, err := opened.ReadAt(s.data, int64(s.window)); n < len(s.data) {
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return nil
}

func (s *stream) setBounds() {
	s.origin, s.end = 8*(s.window-s.packet), 0
	if windowEnd := s.window + uint64(len(s.data)); windowEnd > s.packet {
		s.end = min(s.content, 8*(windowEnd-s.packet))
	}
}

// retry is called after decoding from the position start. If the window was too
// small, it loads a larger one, goes back and returns true. Decoding a field
// twice changes nothing, not even the clock.
func (s *stream) retry(start uint64) bool {
	if s.err == nil && s.pos > s.content {
		s.err = errShort
	}
	if s.err == nil || !errors.Is(s.err, errShort) || s.end == s.content {
		return false
	}
	had := (max(s.end, start) - start) / 8
	switch {
	case s.packet+s.end/8 >= s.files[0].size:
		s.err = errCutFile
	case had >= maxEvent:
		s.err = errTooLarge
	default:
		s.pos = start
		s.err = s.load(2 * had)
	}
	return s.err == nil
}

// openPacket reads the header and the context of the packet at nextPacket.
func (s *stream) openPacket() error {
	f := s.files[0]
	t := f.trace
	if len(s.slots) < t.slots {
		s.slots = make([]uint64, t.slots)
	}
	s.packet, s.start, s.pos, s.content, s.err = s.nextPacket, 0, 0, 1<<63, nil
	s.setBounds()
	for again := true; again; again = s.retry(0) {
		if s.header(t.header); s.err != nil {
			continue
		}
		if t.magic != 0 && uint32(s.slots[t.magic]) != packetMagic {
			return fmt.Errorf("no packet starts at offset %#x", s.packet)
		}
		if s.class = t.streamClass(s.slots[t.streamID]); s.class == nil {
			return fmt.Errorf("the packet at offset %#x is of stream %d, which the metadata lacks", s.packet, s.slots[t.streamID])
		}
		s.header(s.class.packetContext)
	}
	if s.err != nil {
		return s.err
	}
	content, size := s.slots[s.class.contentSize], s.slots[s.class.packetSize]
	if s.class.packetSize == 0 {
		size = cmp.Or((content+7)&^7, 8*(f.size-s.packet))
	}
	if s.class.contentSize == 0 {
		content = size
	}
	if content < s.pos || size < content || size%8 != 0 || size == 0 || size >= 1<<48 {
		return fmt.Errorf("the packet at offset %#x has impossible sizes", s.packet)
	}
	s.content, s.nextPacket = content, s.packet+size/8
	s.setBounds()
	return nil
}

func (t *trace) streamClass(id uint64) *streamClass {
	if t.streamID == 0 && len(t.streams) == 1 {
		for _, only := range t.streams {
			return only
		}
	}
	return t.streams[id]
}

// advance finds what comes next.
func (s *stream) advance() {
	for s.next = stepEvent; ; {
		switch {
		case s.pos < s.content && s.resumeDue:
			s.next, s.resumeDue = stepResume, false
			return
		case s.pos < s.content:
			if s.readEventHeader() {
				return
			}
		case s.lossAtEnd:
			s.next, s.lost, s.lossAtEnd, s.resumeDue = stepLoss, s.lossCount, false, true
			return
		case len(s.files) == 0:
			s.next, s.data = stepEnd, nil
			return
		case s.nextPacket >= s.files[0].size:
			s.closeFile()
		case s.beginPacket():
			return
		}
	}
}

func (s *stream) closeFile() {
	f := s.files[0]
	if s.nextPacket > f.size {
		s.reader.noteFile(f, errCutFile)
	}
	s.reader.done += int64(f.size - min(s.packet, f.size))
	s.files, s.data, s.window = s.files[1:], s.data[:0], 0
	s.packet, s.nextPacket, s.pos, s.content = 0, 0, 0, 0
}

// beginPacket returns true if packets are missing ahead of the new one.
func (s *stream) beginPacket() bool {
	s.reader.done += int64(s.nextPacket - s.packet)
	if err := s.openPacket(); err != nil {
		s.reader.noteFile(s.files[0], err)
		s.closeFile()
		return false
	}
	sequence, discarded := s.slots[s.class.sequence], s.slots[s.class.discarded]
	numbered, first := s.class.sequence != 0, s.packets == 0
	if numbered && !first && sequence <= s.sequence && sequence > 0 { // Two snapshots can hold the same packet.
		s.pos = s.content
		return false
	}
	gap := numbered && !first && sequence > s.sequence+1
	s.time = max(s.time, s.class.clock.time(s.clock))
	// LTTng closes a packet only once there is room for the next, so the events
	// that it counts as discarded came after the packet's last.
	s.lossCount = (discarded - s.discarded) & s.class.discardedMask // A 32-bit program's count wraps.
	if s.lossAtEnd = int64(s.lossCount) > 0; first && sequence > 0 {
		s.lossAtEnd = false // Those events were discarded before this trace began.
	}
	s.sequence, s.discarded, s.packets = sequence, discarded, s.packets+1
	if gap {
		s.next, s.lost = stepLoss, 0
	}
	return gap
}

func (s *stream) readEventHeader() bool {
	s.start = s.pos
	for again := true; again; again = s.retry(s.start) {
		s.eventID = 0
		s.header(s.class.eventHeader)
	}
	if s.err == nil && s.class.events[s.eventID] == nil {
		s.err = fmt.Errorf("an event has the ID %d, which the metadata lacks", s.eventID)
	}
	if s.err != nil {
		s.abandonPacket()
		return false
	}
	s.time = s.class.clock.time(s.clock)
	return true
}

// abandonPacket skips what follows a failure. Events do not state their sizes.
func (s *stream) abandonPacket() {
	if !errors.Is(s.err, errCutFile) {
		s.lossAtEnd, s.lossCount = true, 0
	}
	s.reader.noteFile(s.files[0], s.err)
	s.pos, s.err = s.content, nil
}
