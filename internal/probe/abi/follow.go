package abi

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// longestPrologue is how many instructions are followed.
const longestPrologue = 400

// held is what a register or some memory is known to hold.
type held struct {
	// size bytes are a copy of what was in from at the entry.
	size int64
	from Source
	// Otherwise it may be the address of offset at in the frame.
	isFrame bool
	at      int64
}

func (h held) skip(bytes int64) held {
	if bytes >= h.size {
		return held{}
	}
	h.size -= bytes
	h.from.At += bytes
	return h
}

func (h held) limit(size int64) held {
	h.size = min(h.size, size)
	h.isFrame = h.isFrame && size >= wordSize
	return h
}

// Registers says what each register holds.
type Registers []held

// Copy returns what a register is a copy of.
func (all Registers) Copy(r addr.Reg) (Part, bool) {
	if int(r) < 0 || int(r) >= len(all) || all[r].size <= 0 {
		return Part{}, false
	}
	return Part{Size: min(all[r].size, wordSize), Source: all[r].from}, true
}

// follower interprets just the instructions that copy data. Any other makes
// it forget what that instruction may have changed.
type follower struct {
	Prologue
	regs []held
	done int
	// settled says that the frame is set up.
	settled bool
	// The frame holds nothing at first below offset lowest from the register base.
	base   addr.Reg
	lowest int64
}

// begin makes each of the first count registers hold its own first value.
func (f *follower) begin(sp, count addr.Reg) {
	f.Frame, f.regs = map[addr.Reg]int64{sp: 0}, make([]held, count)
	for r := range count {
		f.regs[r] = untouched(r)
	}
	f.regs[sp] = held{isFrame: true, at: Realigned}
	f.regs[f.base] = held{isFrame: true}
}

func untouched(r addr.Reg) held { return held{size: wordSize, from: Source{Reg: r}} }

func (f *follower) finish() *Prologue {
	f.Holds = f.regs
	return &f.Prologue
}

// through returns what lies at an offset from an address.
func (f *follower) through(base held, offset, size int64) held {
	if base.isFrame {
		return f.load(base.at+offset, size)
	}
	if base.size == wordSize && !base.from.Memory && f.Called == 0 {
		return held{size: size, from: Source{Reg: base.from.Reg, Memory: true, At: offset}}
	}
	return held{}
}

func (f *follower) load(at, size int64) held {
	for _, s := range slices.Backward(f.Stores) {
		switch {
		case s.At <= at && at < s.At+s.Size:
			return held{size: s.Copied, from: s.From}.skip(at - s.At).limit(size)
		case at < s.At && s.At < at+size && s.Size > 0:
			size = s.At - at
		}
	}
	if at < f.lowest {
		return held{}
	}
	return held{size: size, from: Source{Reg: f.base, Memory: true, At: at}}
}

// storeAt notes a write at an offset from an address.
func (f *follower) storeAt(base held, offset, size int64, value held) {
	if base.isFrame {
		f.store(base.at+offset, size, value)
	} else if base.size == wordSize && base.from.Memory {
		f.Beyond = append(f.Beyond, Store{Done: f.done, At: offset, Size: size, From: base.from})
	}
}

func (f *follower) store(at, size int64, value held) {
	f.Stores = append(f.Stores, Store{Done: f.done, At: at, Size: size, Copied: min(size, value.size), From: value.from})
}

func (f *follower) noteRead(value held) {
	if value.size > 0 && !slices.Contains(f.Reads, value.from) {
		f.Reads = append(f.Reads, value.from)
	}
}
