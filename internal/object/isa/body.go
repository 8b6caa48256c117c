package isa

import (
	"cmp"
	"fmt"
	"slices"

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
	const usualLength = 4
	b.Insts = make([]Inst, 0, d.size/usualLength+4)
	d.follow(entry)
	if b.Err == nil && (allCode || slices.ContainsFunc(b.Insts, func(in Inst) bool { return in.Flow.Dispatches() })) {
		d.sweep()
	}
	d.sort()
	b.Insts = t.review(b.Insts)
	return b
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

// sort orders the instructions by address. They are large, so each is moved
// straight to its place.
func (d *decoder) sort() {
	type key struct {
		at   addr.Linked
		from int
	}
	insts := d.body.Insts
	keys := make([]key, len(insts))
	for i := range insts {
		keys[i] = key{insts[i].Addr, i}
	}
	slices.SortFunc(keys, func(x, y key) int { return cmp.Compare(x.at, y.at) })
	for start := range keys {
		displaced, i := insts[start], start
		for keys[i].from != start {
			from := keys[i].from
			insts[i], keys[i].from, i = insts[from], i, from
		}
		insts[i], keys[i].from = displaced, i
	}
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
	return slices.ContainsFunc(b.Ranges, func(r addr.Range) bool { return r.Contains(a) })
}

// Find returns the position in Insts of the instruction that starts at a, or
// else of the first one after a.
func (b *Body) Find(a addr.Linked) (int, bool) {
	return slices.BinarySearchFunc(b.Insts, a, func(in Inst, a addr.Linked) int { return cmp.Compare(in.Addr, a) })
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

// Walk carries a flag, true at first, along every path from the entry. It calls
// step once for each instruction and each value that the flag can have there;
// step returns the flag for what follows. Landing pads are on no path.
func (b *Body) Walk(step func(at addr.Linked, flag bool) bool) {
	type state struct {
		at   addr.Linked
		flag bool
	}
	bit := map[bool]uint8{false: 1, true: 2}
	seen := make([]uint8, len(b.Insts))
	var dispatched uint8
	for pending := []state{{b.Entry, true}}; len(pending) > 0; {
		s := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		i, ok := b.Find(s.at)
		if !ok || seen[i]&bit[s.flag] != 0 {
			continue
		}
		seen[i] |= bit[s.flag]
		in, flag := &b.Insts[i], step(s.at, s.flag)
		if in.Flow.IsDirect() {
			pending = append(pending, state{in.Target, flag})
		}
		if in.Flow.Continues() {
			pending = append(pending, state{in.Next(), flag})
		}
		if in.Flow.Dispatches() && dispatched&bit[flag] == 0 {
			dispatched |= bit[flag]
			for _, at := range b.withoutPadding(b.unreached) {
				pending = append(pending, state{at, flag})
			}
		}
	}
}

// FirstReached returns, sorted, the addresses for which wanted holds and that
// control can come to from the entry without passing another such address.
func (b *Body) FirstReached(wanted func(addr.Linked) bool) []addr.Linked {
	var reached []addr.Linked
	b.Walk(func(at addr.Linked, fresh bool) bool {
		if fresh && wanted(at) {
			reached = append(reached, at)
			return false
		}
		return fresh
	})
	slices.Sort(reached)
	return reached
}

// withoutPadding drops the runs that are only alignment ahead of code that
// direct jumps reach. They fall through to that code, but never run.
func (b *Body) withoutPadding(starts []addr.Linked) []addr.Linked {
	return slices.DeleteFunc(slices.Clone(starts), func(start addr.Linked) bool {
		i, _ := b.Find(start)
		for i < len(b.Insts) && b.Insts[i].Padding {
			i++
		}
		return i == len(b.Insts) || b.Insts[i].Addr != start && len(b.JumpsTo(b.Insts[i].Addr)) > 0
	})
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
