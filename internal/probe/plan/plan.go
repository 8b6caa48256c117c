// Package plan says, as plain data, where to stop in one file and what to read
// there. Every name, type and location is already resolved, so a hit does no
// look-up. The same probes, file and [Target] give the same plan on every host.
package plan

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// Plan holds the probes of one file.
//
// Several sites may share an instruction. Their events then come in this order:
// hits and entries by Probe, then exits, the call that began last first.
type Plan struct {
	Object  string
	BuildID addr.BuildID
	Arch    addr.Arch

	Hits     []Hit
	Calls    []Call
	Indirect []Indirect
	Catches  []Catch

	Skipped []Skip   // every match that is not probed, and why
	Notes   []string // what the user should know before the run
}

// Site is an instruction to stop at, and what to read before it runs.
type Site struct {
	At     addr.Offset
	Linked addr.Linked
	Cost   Cost
	// Guard, unless nil, gives zero when this pass does not count, as when an
	// indirect jump stays inside the function. If it is unavailable the pass
	// does not count either.
	Guard *Expr
	// Task, unless nil, gives the ID of the running goroutine, which then takes
	// the thread's place in telling calls apart.
	Task *Expr
	// Fetches has one shape for each field of the schema. In a Call each field is
	// read at the entry or at the exits, and is nil at the other.
	Fetches []Shape
	// Filter, unless nil, must hold for there to be an event.
	Filter Cond
}

// Start is the site where a hit happens or a call begins.
type Start struct {
	Site
	// Probe is the position of the probe among those that the user gave.
	Probe  int
	Role   Role
	Schema *event.Schema
	// Origin is the address that the site stands for: the function's entry, when
	// the site was moved to a cheaper instruction. It is the event's Addr.
	Origin addr.Linked
	// Repeats are instructions that loop back to this site within one call or one
	// execution of a line. When one is passed, with its Guard true, the next
	// pass of this site by that thread or goroutine does not count. They have
	// no Fetches or Filter.
	Repeats []Site
	// Restart, unless nil, keeps a faulting instruction from counting twice.
	Restart *Restart
}

// Restart tells a second attempt at a Start's instruction from a new pass. A pass
// does not count if the thread's last one with that Frame had the same State, and
// it has not come to Passed since.
type Restart struct {
	Frame, State *Expr
	Passed       Site
	PassedFrame  *Expr // what Frame was
}

// Role is the part that a start plays under --under.
type Role uint8

// The roles.
const (
	Free Role = iota
	Root      // a Call, during which its thread or goroutine is under a root
	// UnderRoot lets an engine pass over the start when its thread or goroutine is under no root.
	UnderRoot
)

// Hit gives one event each time its site is passed.
type Hit struct {
	Start
	Kind event.Kind // Call, Line or USDT
	// Semaphore, unless zero, is a USDT counter to raise while the site is armed.
	Semaphore addr.Offset
}

// Call gives a Return event each time a function that was entered finishes.
//
// An exit belongs to an entry if the process, the Task and the Position are the
// same. An exit with no such entry is silent: functions share exits through
// tail calls, and a call may have begun before it was probed. An entry whose
// Filter fails leaves no state. A call whose frame is gone with no exit was
// unwound.
//
// If no exit has a Filter, the entry also gives a Hidden and Paired Call event.
type Call struct {
	Start
	Position Position
	Exits    []Exit
	Marks    []Mark
	// ReturnProbe asks for the target's return probe. The stack pointer at Start
	// is then as at the function's entry, and the one exit has Start's address and
	// is read just after the return, with a Position that allows for that.
	ReturnProbe bool
	// OwnExits says that every pass of an exit follows one of the Start, and that no
	// other call ends there, so that the Frame is enough to pair them.
	OwnExits bool
	// Reenters says that tail calls can lead to the function again. An entry at the
	// Position of an open call then nests in it, and one exit ends them all.
	Reenters bool
	// UnwindsUnseen says that no Catch will tell when the call is unwound. Otherwise a
	// frame that is gone without one may belong to a coroutine whose stack was copied away.
	UnwindsUnseen bool
}

// Exit is a site where a call ends: a return instruction, the instruction at
// which the caller resumes, or a jump to code that cannot be followed.
type Exit struct {
	Site
	Position Position
	// Early says that the site is the last instruction of an epilogue, because the
	// return after it cannot be probed. The function may still have its frame.
	Early bool
	// Resumed says that the site lies in the caller, just after the call.
	Resumed bool
	// Jump says that the call goes on unseen, so that its duration is a lower bound.
	Jump bool
}

// Mark is a site inside a call, with no event, Fetches or Filter. The Line of the last
// one that the call passed is OpLine at its exit.
type Mark struct {
	Site
	Frame *Expr // as in the call's [Position]
	Line  int
}

// LineKey is the key under which a record notes OpLine, as it does what a [Scan] gave.
const LineKey = 1<<63 + 1

// Position identifies one call among those that a thread or goroutine has open.
type Position struct {
	// Frame is the same at a call's entry and exit, and lower (as a signed
	// number) in its callees: the stack pointer at entry, or in Go its distance
	// from the top of the stack, which survives a move.
	Frame *Expr
	// Caller is the return address. It tells a call from an earlier one, at the
	// same depth, that never returned.
	Caller *Expr
}

// Catch is a site that a thread or goroutine passes when it has caught an
// exception or a panic, or ends a longjmp. Its calls at Frame and below, as a [Position] counts, were
// unwound. The site has no event, Fetches or Filter of its own.
type Catch struct {
	Site
	Frame *Expr
	// Deepest, in Go, is the lowest Frame that one of those calls can have.
	Deepest *Expr
}

// Indirect is a GNU indirect function. Only the process knows which
// implementation its resolver picks, so that has to be observed and then
// planned for.
type Indirect struct {
	Probe    int
	Name     string
	Resolver addr.Linked
	// Returns are the resolver's exits. Each has one fetch: the run-time
	// address of the implementation, as a Number.
	Returns []Site
}

// Skip is a match that has no site.
type Skip struct {
	Probe    int
	Function string
	Reason   string
}

// Empty reports whether the plan has no probe to arm.
func (p *Plan) Empty() bool { return len(p.Hits)+len(p.Calls)+len(p.Indirect) == 0 }

// Starts returns those of the hits, and then those of the calls.
func (p *Plan) Starts() (all []*Start) {
	for i := range p.Hits {
		all = append(all, &p.Hits[i].Start)
	}
	for i := range p.Calls {
		all = append(all, &p.Calls[i].Start)
	}
	return all
}

// WithoutRoles returns a copy of the plan in which every start is Free.
func (p *Plan) WithoutRoles() *Plan {
	free := *p
	free.Hits, free.Calls = slices.Clone(p.Hits), slices.Clone(p.Calls)
	for _, s := range free.Starts() {
		s.Role = Free
	}
	return &free
}

// Add appends everything in another plan for the same file.
func (p *Plan) Add(other *Plan) {
	p.Hits = append(p.Hits, other.Hits...)
	p.Calls = append(p.Calls, other.Calls...)
	p.Indirect = append(p.Indirect, other.Indirect...)
	p.Catches = append(p.Catches, other.Catches...)
	p.Skipped = append(p.Skipped, other.Skipped...)
	p.Notes = append(p.Notes, other.Notes...)
}
