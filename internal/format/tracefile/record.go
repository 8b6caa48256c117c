package tracefile

import (
	"encoding/binary"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// The kinds of record. Within a chunk, those of each kind are numbered from 0.
const (
	recordThread = iota + 1
	recordSchema
	recordFrame
	recordStack
	recordSite
)

// The bits that say what a site's events have.
const (
	hasDuration = 1 << iota
	hasCount
	hasValues
	hasText
)

// The bits that this version knows. Others are dropped, since whatever goes
// with them would not survive a conversion.
const (
	knownContent = hasText<<1 - 1
	knownFlags   = event.Warning<<1 - 1 | event.Bound | event.Unfinished
	knownPerms   = event.Shared<<1 - 1
)

// readChoice reads a number that a later version may extend. It gives 0 for one above last.
func readChoice[T ~uint8](c *wire.Cursor, last T) T {
	if n := c.ULEB(); n <= uint64(last) {
		return T(n)
	}
	return 0
}

// thread is what consecutive events usually share.
type thread struct {
	pid, tid  int32
	goroutine uint64
	comm      string
}

// site is what events at one place share.
type site struct {
	kind    event.Kind
	flags   event.Flags
	has     uint8
	parent  int32
	addr    addr.Runtime
	schema  *event.Schema
	stack   *event.Stack
	mapping *event.Mapping
}

// openCall is a Paired call that has not ended, as far as its chunk shows.
type openCall struct {
	site uint32
	time event.Time
}

// encoder appends the format's primitive types.
type encoder []byte

func (e encoder) uint(v uint64) encoder { return binary.AppendUvarint(e, v) }
func (e encoder) int(v int64) encoder   { return binary.AppendVarint(e, v) }
func (e encoder) text(s string) encoder { return append(e.uint(uint64(len(s))), s...) }

func (e encoder) texts(list []string) encoder {
	e = e.uint(uint64(len(list)))
	for _, s := range list {
		e = e.text(s)
	}
	return e
}

func (e encoder) bits(flags ...bool) encoder {
	var v uint64
	for i, set := range flags {
		if set {
			v |= 1 << i
		}
	}
	return e.uint(v)
}

func readText(c *wire.Cursor) string { return string(c.Bytes(c.ULEB())) }

// readCount reads the length of a list, which may not exceed limit.
func readCount(c *wire.Cursor, limit int) int {
	n := c.ULEB()
	if n > uint64(min(limit, c.Len())) {
		c.Fail("list is too long")
		return 0
	}
	return int(n)
}

func readTexts(c *wire.Cursor) (list []string) {
	for range readCount(c, 1<<20) {
		list = append(list, readText(c))
	}
	return list
}

func (e encoder) info(i *event.Info) encoder {
	var start int64
	if !i.Start.IsZero() {
		start = i.Start.UnixNano()
	}
	return e.text(i.Host).text(i.Kernel).uint(uint64(i.Arch)).int(start).texts(i.Command).texts(i.Probes)
}

func readInfo(c *wire.Cursor) event.Info {
	i := event.Info{Format: formatName, Host: readText(c), Kernel: readText(c), Arch: addr.Arch(c.ULEB())}
	if start := c.Varint(); start != 0 {
		i.Start = time.Unix(0, start)
	}
	i.Command, i.Probes = readTexts(c), readTexts(c)
	return i
}

func (e encoder) thread(t thread) encoder {
	return e.int(int64(t.pid)).int(int64(t.tid)).uint(t.goroutine).text(t.comm)
}

func readThread(c *wire.Cursor) thread {
	return thread{pid: int32(c.Varint()), tid: int32(c.Varint()), goroutine: c.ULEB(), comm: readText(c)}
}

func (e encoder) schema(s *event.Schema) encoder {
	e = e.text(s.Name).text(s.Function).text(s.File).int(int64(s.Line)).
		text(s.InlinedIn).text(s.CallFile).int(int64(s.CallLine)).
		text(s.Object).text(string(s.BuildID)).uint(uint64(s.Offset)).
		bits(s.ByAddress, s.Span == event.ThreadSpan, s.Span == event.KeyedSpan, s.Inexact).uint(uint64(len(s.Fields)))
	for _, f := range s.Fields {
		e = e.text(f.Name).text(f.Type).uint(uint64(f.Class)).bits(f.Result, f.Unverified)
	}
	return e
}

func readSchema(c *wire.Cursor, maxFields int) *event.Schema {
	s := &event.Schema{
		Name: readText(c), Function: readText(c), File: readText(c), Line: int(c.Varint()),
		InlinedIn: readText(c), CallFile: readText(c), CallLine: int(c.Varint()),
		Object: readText(c), BuildID: addr.BuildID(readText(c)), Offset: addr.Offset(c.ULEB()),
	}
	bits := c.ULEB()
	s.ByAddress, s.Inexact, s.Span = bits&1 != 0, bits&8 != 0, min(event.SpanKind(bits>>1&3), event.KeyedSpan)
	for range readCount(c, maxFields) {
		f := event.Field{Name: readText(c), Type: readText(c), Class: readChoice(c, event.String)}
		bits = c.ULEB()
		f.Result, f.Unverified = bits&1 != 0, bits&2 != 0
		s.Fields = append(s.Fields, f)
	}
	return s
}

func (e encoder) frame(f *event.Frame) encoder {
	return e.text(f.Object).text(string(f.BuildID)).text(f.File).text(f.Function).text(f.Mangled).
		int(int64(f.Line)).int(int64(f.Column)).bits(f.Inlined, f.IsReturn).
		uint(uint64(f.Offset)).uint(uint64(f.Address) - uint64(f.Offset))
}

func textOf(f *event.Frame) int {
	return len(f.Object) + len(f.BuildID) + len(f.File) + len(f.Function) + len(f.Mangled)
}

func readFrame(c *wire.Cursor) event.Frame {
	f := event.Frame{
		Object: readText(c), BuildID: addr.BuildID(readText(c)), File: readText(c), Function: readText(c), Mangled: readText(c),
		Line: int(c.Varint()), Column: int(c.Varint()),
	}
	bits := c.ULEB()
	f.Inlined, f.IsReturn = bits&1 != 0, bits&2 != 0
	f.Offset = addr.Offset(c.ULEB())
	f.Address = addr.Runtime(uint64(f.Offset) + c.ULEB())
	return f
}

func (e encoder) mapping(m *event.Mapping) encoder {
	return e.uint(uint64(m.Start)).uint(uint64(m.End-m.Start)).uint(uint64(m.Offset)).uint(uint64(m.Perms)).
		text(m.Path).text(string(m.BuildID)).uint(uint64(m.Major)).uint(uint64(m.Minor)).uint(m.Inode).
		bits(m.Deleted, m.WholeObject).uint(uint64(m.Bias)).text(m.DebugLink).uint(uint64(m.DebugCRC))
}

func readMapping(c *wire.Cursor) *event.Mapping {
	m := &event.Mapping{
		Start: addr.Runtime(c.ULEB()), End: addr.Runtime(c.ULEB()), Offset: addr.Offset(c.ULEB()), Perms: event.Perms(c.ULEB()) & knownPerms,
		Path: readText(c), BuildID: addr.BuildID(readText(c)), Major: uint32(c.ULEB()), Minor: uint32(c.ULEB()), Inode: c.ULEB(),
	}
	m.End += m.Start
	bits := c.ULEB()
	m.Deleted, m.WholeObject = bits&1 != 0, bits&2 != 0
	m.Bias, m.DebugLink, m.DebugCRC = addr.Runtime(c.ULEB()), readText(c), uint32(c.ULEB())
	return m
}
