package interp

import (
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
	case plan.Compare:
		return p.compare(c)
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
	case plan.Compare:
		s, s.Max = c.String, len(c.Text)+1
	case plan.Glob:
		s = c.String
	default:
		return 0, plan.Unreadable
	}
	_, _, reason := p.text(s)
	return 0, cmp.Or(reason, plan.TextCut)
}

func (p *Pass) compare(c plan.Compare) Truth {
	c.String.Max = len(c.Text) + 1
	got, cut, reason := p.text(c.String)
	if reason != "" || cut && strings.HasPrefix(c.Text, string(got)) {
		return Unknown
	}
	if c.Less {
		return truth(string(got) < c.Text)
	}
	return truth(string(got) == c.Text)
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
