// Package lower turns a plan into a table of steps, which an engine interprets
// at each hit. It makes no system call.
//
// The steps decide conditions and pair exits with entries, but they do not
// encode values. They write a [Record] of registers and pieces of memory, from
// which package interp works out the values.
//
// At a hit, an interpreter fills in the record's header and registers (see
// [Layout]) and the fixed cells, clears CellEnd and CellProgress, and runs from
// the step at the probe's Cookie until a step's successor is zero.
package lower

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Code is a compiled plan.
type Code struct {
	// Table holds the steps. They are [StepSize] bytes each, after the texts of conditions.
	Table []byte
	// Probes are the instructions to attach to, in the order in which to arm
	// them: a call must not be seen to begin before its end can be.
	Probes []Probe
	// Users says, for each of Probes, whom it serves.
	Users []Users
	// Sources says, by a record's Source, what wrote it.
	Sources []Source
	Layout  *Layout

	// Used has the kinds of step that are in the table.
	Used [StepKinds]bool
	// Cells counts the cells that the steps use, and Saved the most values that
	// one call keeps for its exits.
	Cells, Saved int
	// These are the most bytes of one read, of all reads of one site, and of the
	// copy of the stack, which the other two leave out.
	MaxRead, MaxBody, MaxStack int
}

// Probe is an instruction to attach the program to.
type Probe struct {
	At, Semaphore addr.Offset
	// Return asks for the kernel's return probe.
	Return bool
	// OnlyExits says that nothing starts at the instruction.
	OnlyExits bool
	// Cookie is where the instruction's steps start.
	Cookie uint64
}

// Users are the hits and calls that need an instruction.
type Users struct {
	// Starts begin there. Others end or repeat there, and Ends says that some do end.
	Starts, Others []*plan.Start
	Ends           bool
	Rank           plan.Rank
}

// Source is a site that writes records: a Hit, the entry of a Call, an Exit of
// a Call, or a Watch.
type Source struct {
	Hit   *plan.Hit
	Call  *plan.Call
	Exit  *plan.Exit
	Catch *plan.Catch
	Watch *Watch
	// Stateless says that the call leaves no state under a key, and that its
	// exit's record has no Began. The exit belongs to the last entry with the
	// same task and frame, unless Missed has changed since.
	Stateless bool
	// Totals is nil unless the site keeps them. Its Fetches are then only those that are needed.
	Totals *Totals
}

// Options says what the records are for.
type Options struct {
	// Stacks gives each record of a visible event all general registers and a copy of the stack.
	Stacks bool
	// Needs, unless nil, lets sites keep totals instead of writing every record. It does not go with Stacks.
	Needs *event.Needs
}

// Watch is a site that serves the tracer itself rather than its user.
type Watch struct {
	Site plan.Site
	Tag  int
	// Hold keeps the thread waiting until the tracer deletes its [StateKey], whose
	// Frame is the record's time. The record is Marked if the thread does wait.
	Hold bool
}

// Compile compiles the hits and calls of a plan.
func Compile(p *plan.Plan, o Options) (*Code, error) {
	c, err := newCompiler(p.Arch, o.Stacks)
	if err != nil {
		return nil, err
	}
	c.needs = o.Needs
	for i := range p.Hits {
		c.hit(&p.Hits[i])
	}
	for i := range p.Calls {
		c.call(&p.Calls[i])
	}
	for i := range p.Catches {
		c.catch(&p.Catches[i])
	}
	return c.finish()
}

// CompileWatches compiles sites of the tracer's own.
func CompileWatches(arch addr.Arch, watches []Watch) (*Code, error) {
	c, err := newCompiler(arch, false)
	if err != nil {
		return nil, err
	}
	for i := range watches {
		c.watch(&watches[i])
	}
	return c.finish()
}

// compiler builds the steps of one plan.
type compiler struct {
	flow
	code   *Code
	arch   addr.Arch
	stacks bool
	needs  *event.Needs
	err    error

	registers     map[addr.Reg]bool // those that records carry, and whether a step reads each
	threadPointer bool              // whether they carry the thread pointer
	calls         bool
	texts         []byte
	textAt        map[string]int

	instructions map[instructionKey]*instruction
	inOrder      []*instruction
	site         site
}

func newCompiler(arch addr.Arch, stacks bool) (*compiler, error) {
	if arch != addr.AMD64 && arch != addr.ARM64 {
		return nil, fmt.Errorf("cannot probe %s code", arch)
	}
	c := &compiler{
		flow: newFlow(), code: &Code{Cells: int(FirstFreeCell)}, arch: arch, stacks: stacks,
		registers: map[addr.Reg]bool{arch.PC(): false}, textAt: map[string]int{}, instructions: map[instructionKey]*instruction{}, site: newSite(),
	}
	if stacks {
		c.code.MaxStack = MaxStack
		for r := range arch.PC() {
			c.record(r)
		}
	}
	return c, nil
}

func (c *compiler) finish() (*Code, error) {
	starts := c.linkInstructions()
	if c.err != nil {
		return nil, c.err
	}
	offsetOf := c.encode(c.code, c.texts)
	for i, p := range c.inOrder {
		probe := Probe{At: p.at, Semaphore: p.semaphore, Return: p.afterReturn, OnlyExits: len(p.starts) == 0, Cookie: uint64(offsetOf(starts[i]))}
		c.code.Probes, c.code.Users = append(c.code.Probes, probe), append(c.code.Users, p.users())
	}
	c.code.Layout = newLayout(c.arch, c.registers, c.calls, c.threadPointer)
	return c.code, nil
}

// source registers a site that writes records, and returns its number.
func (c *compiler) source(s Source) uint32 {
	c.code.Sources = append(c.code.Sources, s)
	return uint32(len(c.code.Sources) - 1)
}

// text returns where s lies in the table.
func (c *compiler) text(s string) uint32 {
	at, ok := c.textAt[s]
	if !ok {
		at = len(c.texts)
		c.texts, c.textAt[s] = append(c.texts, s...), at
	}
	return uint32(at)
}
