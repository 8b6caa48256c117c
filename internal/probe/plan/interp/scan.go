package interp

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Recording is a Machine that holds what its scans gave, instead of the memory
// that they went through. [plan.Scan.Key] says under which keys.
type Recording interface {
	Noted(key uint64) (words [2]uint64, ok bool)
}

// item is what the Item of an Each stands for at present.
type item struct {
	of *plan.Expr
	n  uint64
}

func (p *Pass) item(x *plan.Expr) (uint64, plan.Reason) {
	if i := slices.IndexFunc(p.items, func(it item) bool { return it.of == x }); i >= 0 {
		return p.items[i].n, ""
	}
	return 0, plan.Inconsistent
}

// first returns the first word that a scan yields.
func (p *Pass) first(s *plan.Scan) (uint64, plan.Reason) {
	key, reason := p.key(s, nil)
	if reason != "" {
		return 0, reason
	}
	var end [2]uint64
	if recording, ok := p.Machine.(Recording); !ok {
		yielded, outcome := p.run(s, 1)
		if end[0] = uint64(outcome); len(yielded) > 0 {
			end[1] = yielded[0][0]
		}
	} else if end, ok = recording.Noted(key); !ok {
		return 0, plan.Unreadable
	}
	if outcome := plan.Outcome(end[0]); outcome != plan.Enough {
		return 0, outcome.Reason()
	}
	return end[1], ""
}

// key is [plan.Scan.Key] without the expression.
func (p *Pass) key(s *plan.Scan, length *plan.Expr) (uint64, plan.Reason) {
	key := s.Seed()
	for i := 0; i < len(s.Inputs) || i == len(s.Inputs) && length != nil; i++ {
		x := length
		if i < len(s.Inputs) {
			x = s.Inputs[i]
		}
		n, reason := p.eval(x)
		if reason != "" {
			return 0, reason
		}
		key = (key ^ n) * plan.ScanMultiplier
	}
	return key, ""
}

func (p *Pass) appendEach(dst []byte, s plan.Each) []byte {
	n, reason := p.Eval(s.Len)
	var key uint64
	if reason == "" && n > 0 {
		key, reason = p.key(s.Scan, s.Len)
	}
	if reason != "" {
		return value.AppendMissing(dst, string(reason))
	}
	wanted := min(n, uint64(s.Max))
	recording, recorded := p.Machine.(Recording)
	if !recorded && wanted > 0 {
		yielded, outcome := p.run(s.Scan, int(wanted))
		recording = scanResult{key, yielded, outcome}
	}
	dst, mark := value.Begin(dst, value.List, n > wanted)
	for i := range wanted {
		words, ok := recording.Noted(key + 1 + i)
		if !ok {
			end, _ := recording.Noted(key)
			if outcome := plan.Outcome(end[0]); outcome != plan.Enough {
				return value.End(value.AppendMissing(dst, string(outcome.Reason())), mark)
			}
			value.CutAt(dst, mark)
			break
		}
		items, copies := len(p.items), len(p.copies)
		p.items = append(p.items, item{s.Item[0], words[0]}, item{s.Item[1], words[1]})
		dst = p.Append(dst, s.Elem)
		p.items, p.copies = p.items[:items], p.copies[:copies]
		clear(p.known)
	}
	if s.Sorted && wanted > 1 {
		sortByKey(dst[mark:])
	}
	return value.End(dst, mark)
}

// sortByKey sorts encoded values in place by their numbers or texts, and structures by their first members.
func sortByKey(data []byte) {
	type entry struct {
		key     value.Value
		encoded []byte
	}
	var entries []entry
	for rest := bytes.Clone(data); len(rest) > 0; {
		whole, after := value.Next(rest)
		key := whole
		if whole.Kind == value.Struct {
			key = whole.Member(0)
		}
		if key.Kind == value.Int || key.Kind == value.Char {
			key.Num ^= 1 << 63
		} else if key.Kind >= value.Struct {
			key.Text = key.AppendText(nil)
		}
		entries, rest = append(entries, entry{key, rest[:len(rest)-len(after)]}), after
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.key.Num, b.key.Num), bytes.Compare(a.key.Text, b.key.Text))
	})
	for _, e := range entries {
		data = data[copy(data, e.encoded):]
	}
}

// scanResult is the Recording of one run.
type scanResult struct {
	key     uint64
	yielded [][2]uint64
	outcome plan.Outcome
}

func (r scanResult) Noted(key uint64) ([2]uint64, bool) {
	if i := key - r.key - 1; i < uint64(len(r.yielded)) {
		return r.yielded[i], true
	}
	return [2]uint64{uint64(r.outcome)}, key == r.key
}

// scanner runs a scan on a machine that has all of the memory.
type scanner struct {
	pass           Pass
	rounds, wanted int
	yielded        [][2]uint64
	outcome        plan.Outcome
}

// run runs a scan, whose inputs are available, until it has yielded as much as is wanted.
func (p *Pass) run(s *plan.Scan, wanted int) ([][2]uint64, plan.Outcome) {
	r := scanner{pass: Pass{Machine: p.Machine, vars: make([]result, s.Vars)}, rounds: s.Rounds, wanted: wanted}
	for i, x := range s.Inputs {
		r.pass.vars[i].n, _ = p.eval(x)
	}
	r.block(s.Body)
	return r.yielded, r.outcome
}

// block runs statements, and reports whether it came to their end.
func (r *scanner) block(body []plan.Statement) bool {
	for _, s := range body {
		if r.pass.Reset(r.pass.Machine); !r.statement(s) || r.outcome != plan.Finished {
			return false
		}
	}
	return true
}

func (r *scanner) statement(s plan.Statement) bool {
	switch s := s.(type) {
	case plan.Assign:
		results := make([]result, len(s.Values))
		for i, x := range s.Values {
			results[i].n, results[i].reason = r.pass.Eval(x)
		}
		for i, v := range s.Vars {
			r.pass.vars[v.K] = results[i]
		}
	case plan.If:
		if r.need(s.X) != 0 {
			return r.block(s.Then)
		}
		return r.outcome == plan.Finished && r.block(s.Else)
	case plan.Loop:
		for more := true; more; more = r.block(s.Body) {
			if r.rounds--; r.rounds < 0 {
				r.outcome = plan.GaveUp
				break
			}
		}
	case plan.Break:
		return false
	case plan.Yield:
		if words := [2]uint64{r.need(s.Words[0]), r.need(s.Words[1])}; r.outcome == plan.Finished {
			if r.yielded = append(r.yielded, words); len(r.yielded) == r.wanted {
				r.outcome = plan.Enough
			}
		}
	case plan.Stop:
		r.outcome = s.Outcome
	}
	return true
}

// need evaluates x, and ends the scan if it is unavailable.
func (r *scanner) need(x *plan.Expr) uint64 {
	n, reason := r.pass.Eval(x)
	if reason != "" {
		r.outcome = plan.Broken
	}
	return n
}
