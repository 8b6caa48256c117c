package perfdata

import (
	"math/bits"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Markers in a call chain, which say whose addresses follow.
const (
	contextKernel = 1<<64 - 128
	contextUser   = 1<<64 - 512
	// contextDeferred is followed by a cookie that stands for the user's addresses.
	contextDeferred = 1<<64 - 640
	contextFirst    = 1<<64 - 4095
)

// Bits of read_format.
const (
	readEnabled = 1 << iota
	readRunning
	readID
	readGroup
	readLost
)

// Bits of branch_sample_type that change the layout.
const (
	branchIndex    = 1 << 17
	branchCounters = 1 << 19
)

// sample holds the parts of a sample record, in memory that the next one reuses.
type sample struct {
	ip, dataAddress uint64
	counters        []counter
	kernel, user    []addr.Runtime
	cookie          uint64 // or 0 if the user's part of the chain is not deferred
	raw             []byte
	thread          event.Thread
	values          []byte
}

// counter is the value of one event of a group, read when its leader was sampled.
type counter struct{ id, value uint64 }

// readSample fills e from a sample record. It returns false if e is not to be given out.
func (r *Reader) readSample(e *event.Event, in *entry) bool {
	a, s := in.attr, &r.sample
	c := wire.New(in.record, a.BigEndian)
	c.Skip(4)
	mode := c.U16() & miscMode
	c.Skip(2)

	*e = event.Event{Kind: event.Sample, Time: event.Time(in.time), Count: a.period}
	s.readFixed(&c, a, e)
	s.readVariable(&c, a)
	if a.SampleType&sampleUserRegs != 0 {
		r.readThread(&c, a, e)
	}
	if err := c.Err(); err != nil {
		r.noteDamage(err)
		return false
	}
	if s.cookie != 0 && !r.joinDeferred() {
		return false
	}

	e.Comm, e.Addr, e.Schema = r.tasks.comm(e.TID), addr.Runtime(s.ip), r.schemaOf(a)
	if e.Stack = r.kernel.Stack(s.kernel); e.Thread == nil && len(s.user) > 0 {
		e.Callers = s.user
	}
	inKernel := mode != modeUser && mode != modeUnknown
	if a.class == typeTracepoint {
		e.Kind, e.Count = event.Other, 0
	}
	if a.format != nil && a.SampleType&sampleRaw != 0 {
		s.values = a.format.AppendValues(s.values[:0], s.raw, e.Callers != nil || e.Thread != nil)
		if e.Data = s.values; a.format.Address(s.raw) != 0 {
			e.Addr = a.format.Address(s.raw)
			inKernel = r.catalog.InKernel(e.Addr)
		}
	} else if a.SampleType&sampleAddr != 0 && a.class != typeTracepoint && s.dataAddress != 0 {
		s.values = value.AppendNumber(s.values[:0], value.Hex, s.dataAddress)
		e.Data = s.values
	}
	if inKernel {
		e.Schema = r.kernel.Schema(e.Schema, e.Addr)
	}
	r.backlog.Advance(e.Time)
	if len(s.counters) > 0 {
		r.splitGroup(*e, a, inKernel)
	}
	return len(s.counters) == 0
}

// splitGroup queues a sample for each counter that has moved, as perf script
// does. Its period is the distance moved.
func (r *Reader) splitGroup(leader event.Event, leaderAttr *attribute, inKernel bool) {
	const anyThread = -1
	thread := int32(anyThread)
	if leaderAttr.inherited {
		thread = leader.TID
	}
	last := grow.Entry(&r.readings, thread, func() map[uint64]uint64 { return map[uint64]uint64{} })
	for _, counter := range r.sample.counters {
		a, e := r.attributes.byID[counter.id], leader
		if a == nil || counter.value == last[counter.id] {
			continue
		}
		// A counter that went back has started again from zero.
		if e.Count = counter.value; counter.value > last[counter.id] {
			e.Count -= last[counter.id]
		}
		last[counter.id] = counter.value
		if a != leaderAttr {
			if e.Kind, e.Schema, e.Data = event.Sample, r.schemaOf(a), nil; inKernel {
				e.Schema = r.kernel.Schema(e.Schema, e.Addr)
			}
		}
		r.backlog.Add(e)
	}
}

func (r *Reader) schemaOf(a *attribute) *event.Schema {
	if a.schema != nil {
		return a.schema
	}
	if a.class == typeTracepoint && r.catalog != nil {
		a.format = r.catalog.Format(a.config)
	}
	a.schema = &event.Schema{Name: a.title(), ByAddress: true}
	switch {
	case a.format != nil:
		a.schema.Fields = a.format.Fields
	case a.class == typeTracepoint:
		r.backlog.Note("the file does not describe %s, so its values are not shown", a.schema.Name)
	case a.SampleType&sampleAddr != 0:
		a.schema.Fields = []event.Field{{Name: "addr", Class: event.Pointer}}
	}
	return a.schema
}

// readFixed reads the fields that have eight bytes each. Their order is not that of their bits.
func (s *sample) readFixed(c *wire.Cursor, a *attribute, e *event.Event) {
	skip := func(fields uint64) { c.Skip(8 * uint64(bits.OnesCount64(a.SampleType&fields))) }
	s.ip = 0
	skip(sampleIdentifier)
	if a.SampleType&sampleIP != 0 {
		s.ip = c.U64()
	}
	if a.SampleType&sampleTID != 0 {
		e.PID, e.TID = int32(c.U32()), int32(c.U32())
	}
	skip(sampleTime)
	if a.SampleType&sampleAddr != 0 {
		s.dataAddress = c.U64()
	}
	skip(sampleID | sampleStreamID | sampleCPU)
	if a.SampleType&samplePeriod != 0 {
		e.Count = c.U64()
	}
}

// readVariable reads up to the registers.
func (s *sample) readVariable(c *wire.Cursor, a *attribute) {
	s.counters, s.kernel, s.user, s.raw = s.counters[:0], s.kernel[:0], s.user[:0], nil
	s.cookie = 0
	if a.SampleType&sampleRead != 0 {
		s.readCounters(c, a.readFormat)
	}
	if a.SampleType&sampleCallchain != 0 {
		s.readCallchain(c.Sub(8 * readCount(c)))
	}
	if a.SampleType&sampleRaw != 0 {
		s.raw = c.Bytes(uint64(c.U32()))
	}
	if a.SampleType&sampleBranches != 0 {
		n := readCount(c)
		if a.branchType&branchIndex != 0 {
			c.Skip(8)
		}
		if c.Skip(24 * n); a.branchType&branchCounters != 0 {
			c.Skip(8 * n)
		}
	}
}

// readCount reads a count, and keeps it small enough to multiply. A record cannot hold that many.
func readCount(c *wire.Cursor) uint64 { return min(c.U64(), 1<<16) }

func (s *sample) readCounters(c *wire.Cursor, format uint64) {
	times := 8 * uint64(bits.OnesCount64(format&(readEnabled|readRunning)))
	n := uint64(1)
	if format&readGroup != 0 {
		n = readCount(c)
		c.Skip(times)
		times = 0
	}
	for ; n > 0 && c.Err() == nil; n-- {
		reading := c.U64()
		if c.Skip(times); format&readID != 0 {
			s.counters = append(s.counters, counter{c.U64(), reading})
		}
		if format&readLost != 0 {
			c.Skip(8)
		}
	}
}

// readCallchain leaves out the frames of guests and hypervisors.
func (s *sample) readCallchain(chain wire.Cursor) {
	for context := uint64(contextUser); chain.Len() > 0; {
		switch a := chain.U64(); {
		case a >= contextFirst:
			context = a
		case context == contextUser && a != 0:
			s.user = append(s.user, addr.Runtime(a))
		case context == contextDeferred:
			s.cookie = a
		case context == contextKernel:
			s.kernel = append(s.kernel, addr.Runtime(a))
		}
	}
}

// amd64Registers has the registers in the order of enum perf_event_x86_regs.
var amd64Registers = [...]addr.Reg{
	addr.RAX, addr.RBX, addr.RCX, addr.RDX, addr.RSI, addr.RDI, addr.RBP, addr.RSP, addr.RIP,
	unused, unused, unused, unused, unused, unused, unused,
	addr.R8, addr.R9, addr.R10, addr.R11, addr.R12, addr.R13, addr.R14, addr.R15,
}

const unused = addr.MaxRegs

// guessArch goes by the registers that perf record asks for, in a file that has lost its features.
func (h *header) guessArch() {
	const amd64Mask, arm64Mask = 0xff0fff, 1<<33 - 1
	for _, a := range h.attributes.all {
		switch {
		case h.info.Arch != 0:
		case a.userRegs == amd64Mask:
			h.info.Arch = addr.AMD64
		case a.userRegs&arm64Mask == arm64Mask:
			h.info.Arch = addr.ARM64
		}
	}
}

// readThread gives e the user's registers and stack, if the sample has both.
func (r *Reader) readThread(c *wire.Cursor, a *attribute, e *event.Event) {
	const abiNone, abi64 = 0, 2
	t, arch, abi := &r.sample.thread, r.info.Arch, c.U64()
	t.Valid = 0
	for mask := a.userRegs; mask != 0 && abi != abiNone; mask &= mask - 1 {
		reg, content := addr.Reg(bits.TrailingZeros64(mask)), c.U64()
		if arch == addr.AMD64 && int(reg) < len(amd64Registers) {
			reg = amd64Registers[reg]
		} else if arch != addr.ARM64 {
			reg = unused
		}
		if reg < unused {
			t.Regs[reg], t.Valid = content, t.Valid|1<<reg
		}
	}
	if a.SampleType&sampleUserStack == 0 || abi == abiNone {
		return
	}
	if t.Memory = c.Bytes(c.U64()); len(t.Memory) > 0 {
		t.Memory = t.Memory[:min(c.U64(), uint64(len(t.Memory)))]
	}
	if needed := uint64(1)<<arch.PC() | 1<<arch.SP(); abi != abi64 || t.Valid&needed != needed {
		r.backlog.Note("copies of the stack are unwound only for 64-bit x86 and Arm programs; record others with --call-graph fp")
		return
	}
	e.Thread = t
}
