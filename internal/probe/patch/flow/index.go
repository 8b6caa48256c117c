package flow

import (
	"debug/elf"
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// index holds whatever in a file may refer to its code. It is made without
// decoding, so a few of the references are chance patterns of bytes.
type index struct {
	span addr.Range
	// referred marks the code whose address is computed, stored or named, called the code that is called.
	referred, called bitset
	// stored marks the code whose address is in the file's data.
	stored bitset
	// jumps has a list for each bucket of targets; heads and next hold indexes plus one.
	heads []int32
	jumps []listedJump
	// tables holds, sorted, the addresses that code computes and at which a table of distances could start.
	tables []addr.Linked
	// critical holds the restartable sequences.
	critical []addr.Range
}

const bucketSize = 128

type jump struct{ from, to addr.Linked }

// listedJump has offsets from the start of the code.
type listedJump struct {
	from, to uint32
	next     int32
}

type bitset []uint64

func (b bitset) set(i addr.Linked)      { b[i/64] |= 1 << (i % 64) }
func (b bitset) has(i addr.Linked) bool { return b[i/64]>>(i%64)&1 != 0 }

func (x *index) mark(b bitset, a addr.Linked) {
	if x.span.Contains(a) {
		b.set(a - x.span.Start)
	}
}

// marked yields the addresses in r, which lies in the code, that b has.
func (x *index) marked(b bitset, r addr.Range) iter.Seq[addr.Linked] {
	return func(yield func(addr.Linked) bool) {
		for i := (r.Start - x.span.Start) / 64; i <= (r.End-x.span.Start)/64; i++ {
			for word := b[i]; word != 0; word &= word - 1 {
				if a := x.span.Start + i*64 + addr.Linked(bits.TrailingZeros64(word)); r.Contains(a) && !yield(a) {
					return
				}
			}
		}
	}
}

// addJump notes what may be a direct jump or call. Its source is kept so that
// those within a function, which decoding tells better, can be left out.
func (x *index) addJump(from, to addr.Linked) {
	if x.span.Contains(to) {
		head := &x.heads[(to-x.span.Start)/bucketSize]
		x.jumps = append(x.jumps, listedJump{uint32(from - x.span.Start), uint32(to - x.span.Start), *head})
		*head = int32(len(x.jumps))
	}
}

func (x *index) addCall(from, to addr.Linked) {
	const near = 4096
	if x.mark(x.called, to); to-from+near < 2*near {
		x.addJump(from, to)
	} else {
		x.mark(x.referred, to)
	}
}

// jumpsInto yields the targets in r of the jumps and near calls from outside it.
func (x *index) jumpsInto(r addr.Range) iter.Seq[addr.Linked] {
	return func(yield func(addr.Linked) bool) {
		base := x.span.Start
		for _, n := range x.heads[(r.Start-base)/bucketSize : (r.End-base)/bucketSize+1] {
			for ; n > 0; n = x.jumps[n-1].next {
				j := x.jumps[n-1]
				if to := base + addr.Linked(j.to); r.Contains(to) && !r.Contains(base+addr.Linked(j.from)) && !yield(to) {
					return
				}
			}
		}
	}
}

func (c *Code) buildIndex() *index {
	size := int(c.span.End - c.span.Start)
	words := size/64 + 1
	x := &index{
		span: c.span, referred: make(bitset, words), called: make(bitset, words), stored: make(bitset, words),
		heads: make([]int32, size/bucketSize+1), jumps: make([]listedJump, 0, min(size, len(c.ELF.Bytes()))/48),
	}
	x.mark(x.referred, c.ELF.Entry)
	for _, r := range c.ELF.Code() {
		c.arch.scan(c, x, c.bytes(r), r.Start)
		if c.ELF.Type == elf.ET_EXEC && c.Set.Arch == addr.AMD64 {
			c.scanImmediates(x, c.bytes(r))
		}
	}
	for s := range c.ELF.CodeSymbols() {
		x.mark(x.referred, s.Addr)
	}
	c.markTables(x)
	for _, r := range c.pointerData() {
		x.scanData(c, c.bytes(r), r.Start)
	}
	c.addDeclaredSequences(x)
	return x
}

// markTables marks the cases of position-independent switches. A table holds
// distances from its own start, and is taken to end where code refers to other data.
func (c *Code) markTables(x *index) {
	slices.Sort(x.tables)
	x.tables = slices.Compact(x.tables)
	for i, table := range x.tables {
		end := addr.Linked(1 << 63)
		if i+1 < len(x.tables) {
			end = x.tables[i+1]
		}
		for data := c.bytes(addr.Range{Start: table, End: end}); len(data) >= 4; data = data[4:] {
			target := table + addr.Linked(int32(binary.LittleEndian.Uint32(data)))
			if !x.span.Contains(target) {
				break
			}
			x.mark(x.referred, target)
		}
	}
}

// pointerData returns the loaded data that can hold an address. In a file that
// may be loaded anywhere, that is the writable data and the relocations.
func (c *Code) pointerData() (data []addr.Range) {
	const maxSegments = 64 // Forged headers may all name the same bytes.
	bin := c.ELF
	if at, _, ok := bin.DynamicTag(elf.DT_RELA); ok {
		size, _, _ := bin.DynamicTag(elf.DT_RELASZ)
		data = append(data, addr.Range{Start: addr.Linked(at), End: addr.Linked(at + size)})
	}
	for _, s := range bin.Segments[:min(len(bin.Segments), maxSegments)] {
		if s.Type != elf.PT_LOAD || s.Flags&elf.PF_W == 0 && bin.Type != elf.ET_EXEC && !bin.RelocatesCode() {
			continue
		}
		// Assembly may keep a table among its code, but then symbols or relocations give its entries away.
		rest := addr.Range{Start: s.Addr, End: s.Addr + addr.Linked(s.FileSize)}
		if rest.Start < c.span.End && c.span.Start < rest.End && len(bin.Sections) > 0 {
			data = append(data, addr.Range{Start: rest.Start, End: max(rest.Start, c.span.Start)})
			rest.Start = min(rest.End, c.span.End)
		}
		data = append(data, rest)
	}
	return data
}

func (x *index) scanData(c *Code, data []byte, at addr.Linked) {
	word := func(i int) addr.Linked { return addr.Linked(binary.LittleEndian.Uint64(data[i:])) }
	start, size := x.span.Start, x.span.End-x.span.Start
	for i := int(-at % 8); i+8 <= len(data); i += 8 {
		offset := word(i) - start
		if offset >= size {
			continue
		}
		x.stored.set(offset)
		if (at+addr.Linked(i))%sequenceSize == 8 && i >= 8 && i+24 <= len(data) && word(i-8)&^(7<<32) == 0 && c.isAbortHandler(word(i+16)) {
			x.addSequence(word(i), word(i+8), word(i+16))
		}
	}
}

// sequenceSize is the size and the alignment of a struct rseq_cs: a version and
// flags, the start, the length, and where to go on an abort.
const sequenceSize = 32

func (x *index) addSequence(start, length, abort addr.Linked) {
	const longest, most = 4096, 1 << 14
	r := addr.Range{Start: start, End: start + length}
	if 0 < length && length < longest && x.span.Contains(abort) && !r.Contains(abort) && len(x.critical) < most {
		x.critical = append(x.critical, r)
	}
}

// isAbortHandler looks for the signature that C libraries register, which the kernel demands before a handler.
func (c *Code) isAbortHandler(a addr.Linked) bool {
	signature := string(c.bytes(addr.Range{Start: a - 4, End: a}))
	return signature == "\x53\x30\x05\x53" || signature == "\x00\xbc\x28\xd4"
}

// addDeclaredSequences reads the customary section, whose addresses some linkers leave to relocations.
func (c *Code) addDeclaredSequences(x *index) {
	s := c.ELF.Section("__rseq_cs")
	data, _ := s.Data() // What cannot be read is not loaded either.
	for i := 0; i+sequenceSize <= len(data); i += sequenceSize {
		start, _ := c.ELF.Pointer(s.Addr + addr.Linked(i+8))
		abort, _ := c.ELF.Pointer(s.Addr + addr.Linked(i+24))
		x.addSequence(start, addr.Linked(binary.LittleEndian.Uint64(data[i+16:])), abort)
	}
}

// Called reports whether the file's code may call or jump to an address from another function.
func (c *Code) Called(a addr.Linked) bool {
	x := c.index()
	if !x.span.Contains(a) {
		return false
	}
	for range x.jumpsInto(addr.Range{Start: a, End: a + 1}) {
		return true
	}
	return x.called.has(a - x.span.Start)
}

// IsCallee reports whether the file's code seems to call an address.
func (c *Code) IsCallee(a addr.Linked) bool {
	x := c.index()
	return x.span.Contains(a) && x.called.has(a-x.span.Start)
}
