package uprobe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// meter counts the hits of one plan's instructions. See [bpfgen.Env.Hits].
type meter struct {
	*engine.Meter
	code  *lower.Code
	words []byte
}

func (m *meter) Close() error { return unix.Munmap(m.words) }

func (m *meter) hits(probe int) *atomic.Uint64 {
	return sharedWord(m.words, bpfgen.HitsAt(m.code.Probes[probe]))
}

func (p *Program) addMeter(code *lower.Code, env *bpfgen.Env) error {
	array, words, err := newShared("sonde_hits", bpfgen.HitsSize(code))
	if err != nil {
		return err
	}
	p.own(array)
	p.meter, env.Hits = &meter{engine.NewMeter(code), code, words}, array.FD()
	p.own(p.meter)
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	p.engine.meters = append(p.engine.meters, p.meter)
	return nil
}

// Costs estimates what each hit and call has cost so far, from the time that a hit
// takes on this host. It returns nothing while there have been few hits. It and
// Program.Without belong to one goroutine.
func (e *Engine) Costs() (all []engine.Cost) {
	const few = 200
	e.mu.Lock()
	meters := slices.Clone(e.meters)
	e.mu.Unlock()
	var hits uint64
	for _, m := range meters {
		for i := 0; hits < few && i < len(m.code.Probes); i++ {
			hits += m.hits(i).Load() &^ bpfgen.HitsOff
		}
	}
	if hits < few {
		return nil
	}
	each := e.hitTimes()
	for _, m := range meters {
		all = m.AppendCosts(all, func(i int) (uint64, time.Duration) {
			hits := m.hits(i).Load() &^ bpfgen.HitsOff
			return hits, time.Duration(hits) * each[m.code.Users[i].Rank]
		})
	}
	return all
}

// Without drops the hits of some starts at once, and returns a program for the rest, which
// may be nil. That does nothing until its TakeOver. It shares the open calls of this one.
func (p *Program) Without(starts map[*plan.Start]bool) (rest engine.Program, taken []*plan.Start) {
	taken, off := p.meter.TakeOff(starts)
	if len(taken) == 0 {
		return p, nil
	}
	p.engine.decoder.TakeOff(taken)
	for _, i := range off {
		p.meter.hits(i).Or(bpfgen.HitsOff)
	}
	var probes []lower.Probe
	for i, probe := range p.meter.code.Probes {
		if p.meter.hits(i).Load()&bpfgen.HitsOff == 0 {
			probes = append(probes, probe)
		}
	}
	if len(probes) == 0 {
		return nil, taken
	}
	next, env := p.engine.newProgram(p.object, probes), p.env
	next.meter = p.meter
	env.Generation++
	next.prepare(p.meter.code, env)
	return next, taken
}

// TakeOver makes this program handle the hits, in place of the one that it came from.
func (p *Program) TakeOver() { sharedWord(p.meter.words, 0).Store(uint64(p.env.Generation)) }

// sampleCode has two functions of 16 bytes, which start with an emulated and a stepped instruction.
func sampleCode() []byte {
	code := make([]byte, 32)
	if addr.Host() == addr.ARM64 {
		const skip, move, ret = 0x14000001, 0xaa0003e0, 0xd65f03c0
		_, _ = binary.Encode(code, binary.LittleEndian, [...]uint32{skip, ret, 0, 0, move, ret}) // It fits.
	} else {
		copy(code, "\x55\x5d\xc3")          // push %rbp; pop %rbp; ret
		copy(code[16:], "\x48\x89\xc0\xc3") // mov %rax, %rax; ret
	}
	return code
}

// measureHits times a hit of each rank, on code of sonde's own. The probes stay until
// DetachAll, since a removal has to wait for held threads.
func (e *Engine) measureHits() [2]time.Duration {
	times := [...]time.Duration{plan.Cheap: time.Microsecond, plan.Costly: 4 * time.Microsecond} // for a host that forbids it
	code, err := e.probeSample()
	if err != nil {
		return times
	}
	defer unix.Munmap(code) //nolint:errcheck // It is mapped.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	threadTime := func() time.Duration {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // It cannot fail.
		return time.Duration(now.Nano())
	}
	const rounds, calls = 5, 50
	for rank := range times {
		closure := new(unsafe.Pointer(&code[16*rank]))
		call := *(*func())(unsafe.Pointer(&closure))
		var each []time.Duration
		for range rounds {
			start := threadTime()
			for range calls {
				call()
			}
			each = append(each, (threadTime()-start)/calls)
		}
		slices.Sort(each)
		times[rank] = each[rounds/2]
	}
	return times
}

// probeSample maps the sample code, with probes that write no record.
func (e *Engine) probeSample() ([]byte, error) {
	fd, err := unix.MemfdCreate("sonde-sample", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	sample := &plan.Plan{Object: "a sample", Arch: addr.Host()}
	for _, at := range []addr.Offset{0, 16} {
		sample.Hits = append(sample.Hits, plan.Hit{Start: plan.Start{Site: plan.Site{At: at, Guard: plan.Const(0)}}})
	}
	_, written := unix.Write(fd, sampleCode())
	code, err := lower.Compile(sample, lower.Options{})
	if err := errors.Join(written, err); err != nil {
		return nil, err
	}
	p, env := e.newProgram(sample.Object, code.Probes), bpfgen.Env{Ring: e.events.fd(), WakeAt: e.events.mark()}
	if err := p.makeMaps(code, &env); err != nil {
		return nil, err
	}
	env.Self = 0
	p.prepare(code, env)
	if err := p.Attach(fmt.Sprint("/proc/self/fd/", fd), os.Getpid()); err != nil {
		return nil, err
	}
	return unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
}
