package attach

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// window holds any instruction.
const window = 16

// findSite returns a site whose code in a process passes a test, if there is one.
func (a *Armer) findSite(p *process, f *planner.File, sites []addr.Offset, test func(at addr.Linked, now []byte) bool) (at addr.Linked, found bool) {
	m, mapped := p.code[f.Object.Handle]
	bias, known := f.Module.ELF().Bias(m.Start, m.Offset, true)
	if !mapped || !known {
		return 0, false
	}
	a.withMemory(p.pid, os.O_RDONLY, func(target *proc.Process, memory *os.File) {
		now := make([]byte, window)
		passes := func(site addr.Offset) bool {
			at, _ = f.Module.ELF().Linked(site)
			n, _ := memory.ReadAt(now, int64(bias+uint64(at)))
			return n > 0 && test(at, now[:n])
		}
		i := slices.IndexFunc(sites, passes)
		if i < 0 {
			return
		}
		// The process may be loading one library after another at this address.
		const looks = 8
		site, here := sites[i], addr.Runtime(bias+uint64(at))
		for range looks {
			if m := a.codeOf(target).at(here); m == nil || m.Handle != f.Object.Handle || !passes(site) || m.Start+addr.Runtime(site-m.Offset) != here {
				return
			}
		}
		found = true
	})
	return at, found
}

// lacksBreakpoint reports whether the code at one of a link's sites is just as in
// the file. It looks at no more than most of them.
func (a *Armer) lacksBreakpoint(p *process, l *link, most int) bool {
	var sample []addr.Offset
	sites := l.sites()
	for i := 0; l.mapped && i < len(sites); i += 1 + len(sites)/most {
		sample = append(sample, sites[i])
	}
	_, found := a.findSite(p, l.file, sample, func(at addr.Linked, now []byte) bool { return bytes.HasPrefix(l.file.Module.ELF().At(at), now) })
	return found
}

const sampleSites = 64

// verify warns of probes that are linked to a process but are not in its code,
// which the kernel does not report.
func (a *Armer) verify(p *process, l *link) {
	if l.verified = true; l.hasProbes() && a.lacksBreakpoint(p, l, sampleSites) {
		a.planner.Say(fmt.Sprintf("warning: not all probes in %s are in the memory of pid %d, so events may be missing\n"+
			"  its code may be writable or discarded, or the file was changed in its container after it was loaded",
			l.file.Object.Path, p.pid))
	}
}

// verifyRunning does the same for the processes that -a finds running.
func (a *Armer) verifyRunning() {
	for _, l := range a.everyone.links {
		for _, p := range a.running {
			a.verify(p, l)
		}
	}
}

// isPatched reports, and sees that the user learns, that a running process has
// changed the code at one of a unit's sites, as hooks and live patches do. The
// kernel would run the file's instruction there, and go on inside the patch.
func (a *Armer) isPatched(p *process, u *unit) bool {
	text, sites := u.file.Module.Text(), sitesOf(u.program)
	for _, w := range u.watches {
		sites = append(sites, w.Site.At)
	}
	// For another tracer's probe, the kernel itself turns a long nop into a call.
	const longNop = 10
	usdt := map[addr.Linked]bool{}
	for i := 0; u.plan != nil && i < len(u.plan.Hits); i++ {
		usdt[u.plan.Hits[i].Linked] = u.plan.Hits[i].Kind == event.USDT
	}
	differs := func(at addr.Linked, now []byte) bool {
		in := text.At(at)
		rest := bytes.TrimPrefix(now, uprobe.Breakpoint())
		return !bytes.HasPrefix(rest, in.Bytes[min(len(now)-len(rest), len(in.Bytes)):]) && !usdt[at] && (!in.Padding || len(in.Bytes) != longNop)
	}
	targets := []*process{p}
	if p == a.everyone {
		targets = a.running
	}
	for _, target := range targets {
		at, found := a.findSite(target, u.file, sites, differs)
		if !found {
			continue
		}
		where := fmt.Sprintf("%#x", at)
		if frames, _ := u.file.Module.Frames(nil, at); len(frames) > 0 {
			where = frames[len(frames)-1].Function
		}
		err := fmt.Errorf("pid %d has patched its code in %s of %s, and a probe there could crash it", target.pid, where, u.file.Object.Path)
		if u.hasProbes() {
			return a.fail(fmt.Errorf("%w\n  leave that function out, or probe the code that replaces it", err))
		}
		a.planner.Say("warning: " + err.Error() + "; later libraries or exceptions may be noticed late")
		return true
	}
	return false
}

// allRunning returns every process with the files that it has mapped.
func (a *Armer) allRunning() (all []*process) {
	for target := range proc.Each {
		p := &process{pid: target.PID, code: map[string]event.Mapping{}}
		objects, _ := target.Objects(a.planner.Files) // One that cannot be read is passed over.
		p.noteCode(objects)
		all = append(all, p)
	}
	return all
}
