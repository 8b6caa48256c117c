package interp

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Truth is the outcome of a condition. In this order, "and" is the lesser of
// two outcomes and "or" the greater.
type Truth uint8

// The outcomes.
const (
	False Truth = iota
	Unknown
	True
)

func truth(b bool) Truth {
	if b {
		return True
	}
	return False
}

// Test evaluates a condition. A nil one is true.
func (p *Pass) Test(c plan.Cond) Truth {
	switch c := c.(type) {
	case plan.NonZero:
		n, reason := p.Eval(c.X)
		if reason != "" {
			return Unknown
		}
		return truth(n != 0)
	case plan.Equal:
		return p.compare(c.String, c.Text, 0)
	case plan.Less:
		return p.compare(c.String, c.Text, -1)
	case plan.Glob:
		return p.glob(c)
	case plan.And:
		return min(p.Test(c.A), p.Test(c.B))
	case plan.Or:
		return max(p.Test(c.A), p.Test(c.B))
	case plan.Not:
		return True - p.Test(c.A)
	case plan.Earlier:
		if p.Entry == nil {
			return Unknown
		}
		return p.Entry.Test(c.A)
	}
	return True
}

// outcome gives a test of a string as a number.
func (p *Pass) outcome(c plan.Cond) (uint64, plan.Reason) {
	if t := p.Test(c); t != Unknown {
		return uint64(t / True), ""
	}
	var s plan.String
	switch c := c.(type) {
	case plan.Equal:
		s, s.Max = c.String, len(c.Text)+1
	case plan.Less:
		s, s.Max = c.String, len(c.Text)+1
	case plan.Glob:
		s = c.String
	default:
		return 0, plan.Unreadable
	}
	_, _, reason := p.text(s)
	return 0, cmp.Or(reason, plan.TextCut)
}

// compare tests whether bytes.Compare of s and other would give order.
func (p *Pass) compare(s plan.String, other string, order int) Truth {
	s.Max = len(other) + 1
	got, cut, reason := p.text(s)
	if reason != "" || cut && strings.HasPrefix(other, string(got)) {
		return Unknown
	}
	return truth(bytes.Compare(got, []byte(other)) == order)
}

func (p *Pass) glob(c plan.Glob) Truth {
	got, cut, reason := p.text(c.String)
	head, _, starred := strings.Cut(c.Pattern, "*")
	common := min(len(head), len(got))
	switch {
	case reason != "":
		return Unknown
	case !cut:
		return truth(text.Match(c.Pattern, got))
	case strings.HasSuffix(c.Pattern, "*") && text.Match(c.Pattern, got):
		return True
	case !text.Match(head[:common], got[:common]), !starred && len(got) > len(head):
		return False
	}
	return Unknown
}
