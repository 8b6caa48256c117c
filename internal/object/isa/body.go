package isa

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/addr"
)

// maxBodySize is the most bytes of code in one function that are decoded.
const maxBodySize = 16 << 20

// Body is the decoded code of one function. It is not safe for concurrent use.
type Body struct {
	Entry  addr.Linked
	Ranges []addr.Range
	Insts  []Inst // by address
	// Err says why Insts may not be all of the function's instructions. Those
	// that direct jumps reach from the entry are right even so.
	Err error
	// unreached holds where each run starts that no direct jump reaches.
	unreached   []addr.Linked
	jumps       map[addr.Linked][]Inst // by target; made on first use
	next        [][2]int32             // for successors; made on first use
	order       *order                 // made on first use
	landingPads bool                   // the unwinder may come to code that no jump reaches
}

// Decode finds a function's instructions by following its jumps from the entry,
// so that data among the code is never taken for instructions. The bytes left
// over are decoded too if something else can reach them: an indirect jump, or
// the unwinder, as the caller says with allCode.
func (t *Text) Decode(entry addr.Linked, ranges []addr.Range, allCode bool) *Body {
	b := &Body{Entry: entry, Ranges: ranges, landingPads: allCode}
	d := decoder{text: t, body: b}
	for _, r := range ranges {
		code := t.bytes(r)
		if d.size += len(code); d.size > maxBodySize {
			b.Err = fmt.Errorf("it has over %d MiB of code", maxBodySize>>20)
			return b
		}
		d.parts = append(d.parts, part{r.Start, code, make([]mark, len(code))})
	}
	scratch := scratches.Get().(*[]Inst)
	defer scratches.Put(scratch)
	b.Insts = (*scratch)[:0]
	d.follow(entry)
	if b.Err == nil && (allCode || slices.ContainsFunc(b.Insts, func(in Inst) bool { return in.Flow.Dispatches() })) {
		d.sweep()
	}
	*scratch, b.Insts = b.Insts, t.review(sorted(b.Insts))
	return b
}

var scratches = sync.Pool{New: func() any { return new([]Inst) }}

// sorted returns a copy of instructions by address. They come in runs that are in order.
func sorted(insts []Inst) []Inst {
	var runs [][]Inst
	for start, i := 0, 1; i <= len(insts); i++ {
		if i == len(insts) || insts[i].Addr != insts[i-1].Next() {
			runs, start = append(runs, insts[start:i]), i
		}
	}
	slices.SortFunc(runs, func(x, y []Inst) int { return cmp.Compare(x[0].Addr, y[0].Addr) })
	return slices.Concat(runs...)
}

type mark uint8

const (
	unseen mark = iota
	first       // an instruction starts here
	inside
)

type part struct {
	start addr.Linked
	code  []byte
	marks []mark
}

type decoder struct {
	text  *Text
	body  *Body
	parts []part
	size  int
}

// sweep decodes what follow did not reach, and takes it all back on any doubt.
func (d *decoder) sweep() {
	certain := len(d.body.Insts)
	for _, p := range d.parts {
		for i := range p.marks {
			if p.marks[i] == unseen && d.body.Err == nil {
				d.body.unreached = append(d.body.unreached, p.start+addr.Linked(i))
				d.follow(p.start + addr.Linked(i))
			}
		}
	}
	if d.body.Err != nil {
		d.body.Insts, d.body.unreached = d.body.Insts[:certain], nil
	}
}

func (d *decoder) follow(start addr.Linked) {
	for pending := []addr.Linked{start}; len(pending) > 0; {
		at := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		in, fresh := d.claim(at)
		if !fresh {
			continue
		}
		d.body.Insts = append(d.body.Insts, in)
		if in.Flow.IsDirect() || in.Flow == Call && d.text.isThunkCall(in) {
			pending = append(pending, in.Target)
		}
		if in.Flow.Continues() {
			pending = append(pending, in.Next())
		}
	}
}

// claim decodes the instruction at an address, if that is in the function and new.
func (d *decoder) claim(at addr.Linked) (Inst, bool) {
	for _, p := range d.parts {
		i := uint64(at - p.start)
		if i >= uint64(len(p.code)) {
			continue
		}
		if p.marks[i] == first {
			break
		}
		in := d.text.DecodeInst(p.code[i:], at)
		marks := p.marks[i:][:len(in.Bytes)]
		switch {
		case in.Flow == Undecodable:
			d.body.Err = cmp.Or(d.body.Err, fmt.Errorf("the instruction at %#x cannot be decoded", at))
		case slices.ContainsFunc(marks, func(m mark) bool { return m != unseen }):
			d.body.Err = cmp.Or(d.body.Err, fmt.Errorf("its instructions overlap at %#x", at))
		default:
			for j := range marks {
				marks[j] = inside
			}
			marks[0] = first
			return in, true
		}
		break
	}
	return Inst{}, false
}

// Contains reports whether an address lies in the function.
func (b *Body) Contains(a addr.Linked) bool {
	return addr.Covers(b.Ranges, a)
}

// Find returns the position in Insts of the instruction that starts at a, or
// else of the first one after a.
func (b *Body) Find(a addr.Linked) (int, bool) {
	i := sort.Search(len(b.Insts), func(i int) bool { return b.Insts[i].Addr >= a })
	return i, i < len(b.Insts) && b.Insts[i].Addr == a
}

// RunEnd returns where the first jump, call or return from an instruction on is, or else the last instruction.
func (b *Body) RunEnd(a addr.Linked) addr.Linked {
	i, _ := b.Find(a)
	for i < len(b.Insts)-1 && b.Insts[i].Flow == Onward {
		i++
	}
	return b.Insts[i].Addr
}

// FindPrefixed is like [Body.Find] for what [Text.References] gives, which may
// follow one prefix, as in the linker's "addr32 call".
func (b *Body) FindPrefixed(a addr.Linked) (int, bool) {
	i, ok := b.Find(a)
	if !ok && i > 0 && b.Insts[i-1].Addr == a-1 && b.Insts[i-1].Target != 0 && len(SplitPrefixes(b.Insts[i-1].Bytes).Prefixes) == 1 {
		return i - 1, true
	}
	return i, ok
}

// JumpsTo returns the function's direct jumps and branches to an address.
func (b *Body) JumpsTo(a addr.Linked) []Inst {
	if b.jumps == nil {
		b.jumps = map[addr.Linked][]Inst{}
		for _, in := range b.Insts {
			if in.Flow.IsDirect() {
				b.jumps[in.Target] = append(b.jumps[in.Target], in)
			}
		}
	}
	return b.jumps[a]
}

// AfterStackCheck returns where a Go function's own code starts. The check
// ahead of that may grow the stack and then run again from the entry. It leaves
// the arguments and the stack pointer as they were.
func (b *Body) AfterStackCheck() addr.Linked {
	const longestCheck = 8 // instructions, for the largest frames
	start := b.Entry
	i, ok := b.Find(b.Entry)
	if !ok {
		return start
	}
	for _, in := range b.Insts[i:min(i+longestCheck, len(b.Insts))] {
		if in.Flow == Branch && b.callsAndRestarts(in.Target) {
			start = in.Next()
		} else if in.Flow != Onward {
			break
		}
	}
	return start
}

// callsAndRestarts reports whether the code at a runs straight through one call
// and back to the entry.
func (b *Body) callsAndRestarts(a addr.Linked) bool {
	i, _ := b.Find(a)
	calls := 0
	for _, in := range b.Insts[i:] {
		if in.Flow == Call {
			calls++
		} else if in.Flow != Onward {
			return in.Flow == Jump && in.Target == b.Entry && calls == 1
		}
	}
	return false
}
