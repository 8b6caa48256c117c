package uprobe

import (
	"fmt"
	"io"
	"math/bits"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Program is a plan that has been loaded. It lasts as long as its engine.
type Program struct {
	engine *Engine
	object string
	probes []lower.Probe
	env    bpfgen.Env
	meter  *meter // nil for watches
	// The two forms of the program are loaded when they are first needed.
	forLinks, forEvents func() (*ebpf.Program, error)

	// These are guarded by the engine's lock.
	owned     []io.Closer
	inherited *inherited    // nil until Follow
	attached  map[int]links // by process
	filtered  map[fileID]*filteredLinks
}

// Sites returns where the program has its breakpoints.
func (p *Program) Sites() (sites []addr.Offset) {
	for i := range p.probes {
		sites = append(sites, p.probes[i].At)
	}
	return sites
}

// Breakpoint returns what the kernel writes at a site: int3, or brk #5.
func Breakpoint() []byte {
	if addr.Host() == addr.ARM64 {
		return []byte{0xa0, 0x00, 0x20, 0xd4}
	}
	return []byte{0xcc}
}

// Load prepares the hits and calls of a plan, which must not change afterwards.
func (e *Engine) Load(p *plan.Plan) (engine.Program, error) {
	if p.Arch != addr.Host() {
		return nil, fmt.Errorf("%s is %s code, which cannot be traced on this %s machine", p.Object, p.Arch, addr.Host())
	}
	code, err := lower.Compile(p, lower.Options{Stacks: e.options.Stacks, Needs: e.options.Needs})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Object, err)
	}
	return e.load(p.Object, code, bpfgen.Env{Ring: e.events.fd(), WakeAt: e.events.mark()})
}

func (e *Engine) load(object string, code *lower.Code, env bpfgen.Env) (engine.Program, error) {
	p := e.newProgram(object, code.Probes)
	err := p.makeMaps(code, &env)
	if err == nil && env.Ring == e.events.fd() {
		err = p.addMeter(code, &env)
	}
	if err != nil {
		return nil, p.failed(err)
	}
	p.prepare(code, env)
	return p, nil
}

func (e *Engine) newProgram(object string, probes []lower.Probe) *Program {
	p := &Program{engine: e, object: object, probes: probes, attached: map[int]links{}, filtered: map[fileID]*filteredLinks{}}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.programs = append(e.programs, p)
	return p
}

// prepare ties a program to its maps.
func (p *Program) prepare(code *lower.Code, env bpfgen.Env) {
	e := p.engine
	p.env = env
	p.forLinks = sync.OnceValues(func() (*ebpf.Program, error) { return p.assemble(code, env, e.multiLinks) })
	p.forEvents = sync.OnceValues(func() (*ebpf.Program, error) {
		sites, err := newHash("sonde_sites", 8, 4, len(p.probes))
		if err != nil {
			return nil, p.failed(err)
		}
		defer sites.Close() // The program keeps it.
		for _, probe := range p.probes {
			if err := sites.Put(bpfgen.SiteKey(probe), uint32(probe.Cookie)); err != nil {
				return nil, p.failed(err)
			}
		}
		env := env
		env.Sites, env.ListedOnly = sites.FD(), e.options.NoChildren
		return p.assemble(code, env, false)
	})
}

func (p *Program) failed(err error) error {
	return explain(fmt.Errorf("loading the probes for %s: %w", p.object, err))
}

// own makes something last as long as the engine.
func (p *Program) own(c io.Closer) {
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	p.owned = append(p.owned, c)
}

// makeMaps completes env.
func (p *Program) makeMaps(code *lower.Code, env *bpfgen.Env) error {
	e := p.engine
	table, err := newArray("sonde_steps", len(code.Table), 1, 0)
	if err != nil {
		return err
	}
	p.own(table)
	if err := table.Put(uint32(0), code.Table); err != nil {
		return err
	}
	var state callState
	if size := code.StateSize(); size > 0 && env.State == 0 {
		if state.Map, err = newHash("sonde_calls", stateKeySize, size, engine.MaxCalls); err != nil {
			return err
		}
		p.own(state)
		env.State = state.FD()
	}
	scratch, err := e.scratchFor(bpfgen.ScratchSize(code))
	if err != nil {
		return err
	}
	env.Table, env.Control, env.Filter, env.Roots = table.FD(), e.control.FD(), e.filter.FD(), e.roots.FD()
	if e.options.Needs != nil {
		env.Totals, env.Ledgers = e.totals.FD(), e.ledgers.FD()
	}
	env.Scratch, env.Slots = scratch.FD(), int(scratch.MaxEntries())
	env.Self, env.Namespace, env.FirstSource = os.Getpid(), e.namespace, e.decoder.Register(code, state)
	return nil
}

const stateKeySize = int(unsafe.Sizeof(lower.StateKey{}))

func (p *Program) assemble(code *lower.Code, env bpfgen.Env, multiLinks bool) (*ebpf.Program, error) {
	if bpfgen.NeedsTask(code) || env.Sites != 0 || env.Namespace != (bpfgen.Namespace{}) {
		env.Task, _ = p.engine.taskLayout() // Programs can do without, and doctor says what that costs.
	}
	instructions, err := bpfgen.Assemble(code, env)
	if err != nil {
		return nil, p.failed(err)
	}
	loaded, err := ebpf.NewProgram(programSpec(instructions, multiLinks))
	if refusedByVerifier(err) {
		return nil, fmt.Errorf("the kernel refused the program for %s: %w\n  see `sonde doctor`", p.object, err)
	} else if err != nil {
		return nil, p.failed(err)
	}
	p.own(loaded)
	return loaded, nil
}

// scratchFor returns scratch space of at least a size for each of the hits that
// can be under way at once: one on each CPU, and those that were preempted or
// wait for a page.
func (e *Engine) scratchFor(size int) (*ebpf.Map, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, m := range e.scratch {
		if int(m.ValueSize()) >= size {
			return m, nil
		}
	}
	const granule = 2048
	slots := 1 << bits.Len(uint(max(256, 8*runtime.NumCPU())-1))
	m, err := newArray("sonde_scratch", (size+granule-1)/granule*granule, slots, 0)
	if err == nil {
		e.scratch = append(e.scratch, m)
	}
	return m, err
}

// callState is the hash map of a program's open calls.
type callState struct{ *ebpf.Map }

// Delete puts the state back in the unlikely case that a new call takes the key
// between its two looks.
func (m callState) Delete(key lower.StateKey, began int64) {
	state := make([]byte, m.ValueSize())
	if m.Lookup(&key, state) != nil || lower.StateBegan(state) != began {
		return
	}
	if m.LookupAndDelete(&key, state) == nil && lower.StateBegan(state) != began {
		_ = m.Update(&key, state, ebpf.UpdateNoExist) // A still newer call wins.
	}
}
