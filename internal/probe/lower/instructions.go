package lower

import (
	"cmp"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// instruction is a probed instruction with all its sites.
type instruction struct {
	instructionKey
	semaphore     addr.Offset
	starts, exits []compiledSite
	repeats       []fragment
	repeated      []*plan.Start
}

func (p *instruction) users() Users {
	u := Users{Others: p.repeated, Ends: len(p.exits) > 0}
	for _, s := range p.starts {
		u.Starts, u.Rank = append(u.Starts, s.start), s.start.Cost.Rank
	}
	for _, e := range p.exits {
		if u.Others = append(u.Others, e.start); e.exit != nil && !p.afterReturn {
			u.Rank = e.exit.Cost.Rank
		}
	}
	return u
}

type instructionKey struct {
	at          addr.Offset
	afterReturn bool
}

// compiledSite is a compiled site with what decides its turn.
type compiledSite struct {
	fragment
	start *plan.Start
	// for an exit:
	call  *plan.Call
	exit  *plan.Exit
	entry uint32
}

func (c *compiler) instruction(at addr.Offset, afterReturn bool) *instruction {
	key := instructionKey{at, afterReturn}
	p := c.instructions[key]
	if p == nil {
		p = &instruction{instructionKey: key}
		c.instructions[key], c.inOrder = p, append(c.inOrder, p)
	}
	return p
}

// linkInstructions puts the instructions in the order in which to arm them, chains the
// sites of each, and returns where each chain starts.
func (c *compiler) linkInstructions() []label {
	rank := func(p *instruction) int { return min(len(p.starts), 1) - min(len(p.exits)+len(p.repeats), 1) }
	slices.SortStableFunc(c.inOrder, func(a, b *instruction) int { return cmp.Compare(rank(a), rank(b)) })
	starts, spare := make([]label, len(c.inOrder)), Cell(c.code.Cells)
	for i, p := range c.inOrder {
		starts[i] = c.label()
		c.bind(starts[i])
		c.link(p, spare)
		c.jump(stop)
	}
	return starts
}

// link chains the sites of an instruction. No site uses the cells from spare on.
func (c *compiler) link(p *instruction, spare Cell) {
	byProbe := func(a, b compiledSite) int { return cmp.Compare(a.start.Probe, b.start.Probe) }
	slices.SortStableFunc(p.starts, byProbe)
	slices.SortStableFunc(p.exits, byProbe)
	slices.Reverse(p.exits)
	dirty := false
	run := func(f fragment) { c.run(f, dirty); dirty = f.reads }
	for _, s := range p.starts {
		run(s.fragment)
	}
	for _, f := range p.repeats {
		run(f)
	}
	if slices.ContainsFunc(p.exits, func(e compiledSite) bool { return e.start.At != p.exits[0].start.At }) {
		c.latestFirst(p.exits, spare)
		return
	}
	for _, e := range p.exits {
		run(e.fragment)
	}
}

// run goes through a site's steps, with an empty record.
func (c *compiler) run(f fragment, dirty bool) {
	if dirty {
		c.emit(step{kind: StepSet, dst: CellEnd})
	}
	c.jump(f.start)
	c.bind(f.done)
}

// latestFirst runs the exits of several functions, which tail calls make share
// an instruction. It looks up when each began, and then keeps taking the latest.
func (c *compiler) latestFirst(exits []compiledSite, spare Cell) {
	latest, began := spare, spare+1
	c.code.Cells = max(c.code.Cells, int(began)+len(exits))
	for i, e := range exits {
		peek := c.fragment(&e.exit.Site, nil, func(done label) {
			none := c.label()
			c.exitKey(e.call, e.exit, e.entry, none)
			c.emit(step{kind: StepPeek, dst: began + Cell(i)})
			c.jump(done)
			c.bind(none)
			c.emit(step{kind: StepSet, dst: began + Cell(i)})
		})
		c.run(peek, peek.reads)
	}
	again := c.label()
	c.bind(again)
	c.emit(step{kind: StepSet, dst: latest})
	for i := range exits {
		c.emit(step{kind: StepMax, dst: latest, a: latest.operand(), b: (began + Cell(i)).operand()})
	}
	c.when(latest.operand(), 0, stop)
	for i, e := range exits {
		next := c.label()
		c.emit(step{kind: StepIf, a: (began + Cell(i)).operand(), b: latest.operand(), other: next})
		c.emit(step{kind: StepSet, dst: began + Cell(i)})
		c.run(e.fragment, true)
		c.jump(again)
		c.bind(next)
	}
}
