package engine

import (
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Cost is what the sites of one hit or call have cost the program so far.
type Cost struct {
	Start *plan.Start
	// Hits counts the passes of its start, and First is their time. Time includes the other sites.
	Hits        uint64
	First, Time time.Duration
	// IsCall says that it has exits.
	IsCall bool
}

// Meter shares the cost of a program's instructions out among its hits and calls,
// and knows which of those have been taken off.
type Meter struct {
	code *lower.Code
	off  map[*plan.Start]bool
}

// NewMeter returns the meter of a program.
func NewMeter(code *lower.Code) *Meter { return &Meter{code, map[*plan.Start]bool{}} }

// AppendCosts appends those that are not zero. spent tells of an instruction by its index.
func (m *Meter) AppendCosts(all []Cost, spent func(probe int) (hits uint64, t time.Duration)) []Cost {
	index := map[*plan.Start]int{}
	for i := range m.code.Probes {
		hits, t := spent(i)
		if hits == 0 {
			continue
		}
		u := &m.code.Users[i]
		users := slices.DeleteFunc(slices.Concat(u.Starts, u.Others), func(s *plan.Start) bool { return m.off[s] })
		for _, s := range users {
			if _, ok := index[s]; !ok {
				index[s], all = len(all), append(all, Cost{Start: s})
			}
			c := &all[index[s]]
			if c.Time += t / time.Duration(len(users)); slices.Contains(u.Starts, s) {
				c.Hits, c.First = hits, t
			}
			c.IsCall = c.IsCall || u.Ends
		}
	}
	return all
}

// TakeOff returns those of the starts that are this program's, with all that share their
// instructions, and the indices of the instructions that nothing else needs any more.
func (m *Meter) TakeOff(starts map[*plan.Start]bool) (taken []*plan.Start, probes []int) {
	for _, u := range m.code.Users {
		if !slices.ContainsFunc(u.Starts, func(s *plan.Start) bool { return starts[s] }) {
			continue
		}
		for _, s := range u.Starts {
			if !m.off[s] && s.Schema != nil {
				m.off[s], taken = true, append(taken, s)
			}
		}
	}
	for i, u := range m.code.Users {
		users := slices.Concat(u.Starts, u.Others)
		if len(taken) > 0 && len(users) > 0 && !slices.ContainsFunc(users, func(s *plan.Start) bool { return !m.off[s] }) {
			probes = append(probes, i)
		}
	}
	return taken, probes
}
