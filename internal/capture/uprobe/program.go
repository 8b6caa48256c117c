package uprobe

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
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
	loaded *ebpf.Program // nil if there are no probes
	state  *ebpf.Map

	// These are guarded by the engine's lock.
	attached map[int]links // by process
	filtered map[fileID]*filteredLinks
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
	code, err := lower.Compile(p, e.options.Stacks)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Object, err)
	}
	return e.load(p.Object, code, bpfgen.Env{Ring: e.events.fd(), WakeAt: e.events.mark()})
}

func (e *Engine) load(object string, code *lower.Code, env bpfgen.Env) (engine.Program, error) {
	p := &Program{
		engine: e, object: object, probes: code.Probes,
		attached: map[int]links{}, filtered: map[fileID]*filteredLinks{},
	}
	if len(code.Probes) == 0 {
		return p, nil
	}
	if err := p.load(code, env); err != nil {
		return nil, errors.Join(err, p.close())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.programs = append(e.programs, p)
	return p, nil
}

func (p *Program) load(code *lower.Code, env bpfgen.Env) error {
	e := p.engine
	failed := func(err error) error { return explain(fmt.Errorf("loading the probes for %s: %w", p.object, err)) }
	table, err := newArray("sonde_steps", len(code.Table), 1, 0)
	if err != nil {
		return failed(err)
	}
	defer table.Close() // The program keeps it.
	if err := table.Put(uint32(0), code.Table); err != nil {
		return failed(err)
	}
	if size := code.StateSize(); size > 0 {
		if p.state, err = newHash("sonde_calls", int(unsafe.Sizeof(lower.StateKey{})), size, engine.MaxCalls); err != nil {
			return failed(err)
		}
		env.State = p.state.FD()
	}
	scratch, err := e.scratchFor(bpfgen.ScratchSize(code))
	if err != nil {
		return failed(err)
	}
	env.Table, env.Control, env.Filter = table.FD(), e.control.FD(), e.filter.FD()
	env.Scratch, env.Slots = scratch.FD(), int(scratch.MaxEntries())
	env.Self, env.Namespace, env.FirstSource = os.Getpid(), e.namespace, e.decoder.Register(code, callState{p.state})
	if bpfgen.NeedsTask(code) || e.namespace != (bpfgen.Namespace{}) {
		env.Task, _ = e.taskLayout() // Programs can do without, and doctor says what that costs.
	}
	instructions, err := bpfgen.Assemble(code, env)
	if err != nil {
		return failed(err)
	}
	if p.loaded, err = ebpf.NewProgram(programSpec(instructions, e.multiLinks)); refusedByVerifier(err) {
		return fmt.Errorf("the kernel refused the program for %s: %w\n  see `sonde doctor`", p.object, err)
	} else if err != nil {
		return failed(err)
	}
	return nil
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

func (p *Program) close() error { return errors.Join(p.loaded.Close(), p.state.Close()) }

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
