package attach

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// The kernel offers no place to wait between an exec and the new program. A dynamic
// program waits in its loader, if that is watched already. A static program, or a
// loader that is new, is armed while the thread waits in the C library's execve.

// watchLibc watches the C library of a process that is held. musl's is its loader.
func (a *Armer) watchLibc(p *process, objects []proc.Object) {
	for i := 0; a.options.Hold && i < len(objects); i++ {
		if f, err := a.planner.Open(&objects[i]); err == nil && (loader.IsNamed("libc", objects[i].Path, "") || objects[i].Loader) {
			a.attach(p, a.unitFor(unitKey{f, "libc"}, libcWatches), true)
		}
	}
}

func libcWatches(u *unit) error {
	const largestCopy = 256 << 20 // JIT compilers reserve more.
	args := map[addr.Arch][]addr.Reg{addr.AMD64: {addr.RDI, addr.RSI, addr.RDX}, addr.ARM64: {0, 1, 2}}[addr.Host()]
	site, ok := siteOf(u.file, "execve")
	if !ok {
		return nil
	}
	fetches := []plan.Shape{plan.Number{X: plan.Reg(args[0])}, plan.Number{X: plan.Reg(args[1])}}
	site.Fetches = fetches
	u.watches = []lower.Watch{{Site: site, Tag: execTag}}
	if site, ok = siteOf(u.file, "mprotect"); ok {
		site.Fetches, site.Guard = fetches, plan.Binary(plan.OpMul,
			plan.Reg(args[2]).And(plan.Const(unix.PROT_EXEC)), plan.Reg(args[1]).Below(plan.Const(largestCopy)))
		u.watches = append(u.watches, lower.Watch{Site: site, Tag: protectTag})
	}
	return nil
}

// siteOf returns the start of a function that a file defines.
func siteOf(f *planner.File, function string) (site plan.Site, ok bool) {
	elf := f.Module.ELF()
	if found := elf.Lookup(function); len(found) > 0 && elf.Arch == addr.Host() {
		site.Linked = found[0].Addr
		site.At, ok = elf.Offset(site.Linked)
	}
	return site, ok
}

// beforeExec arms the program whose path a thread has at an address.
func (a *Armer) beforeExec(p *process, tid int32, path addr.Runtime) {
	memory, err := proc.OpenMemory(p.pid, os.O_RDONLY)
	if err != nil {
		return
	}
	defer memory.Close()
	text := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(text, int64(path)) // It may end before the buffer does.
	text, _, _ = bytes.Cut(text, []byte{0})
	exe, f := a.objectIn(tid, string(text))
	if f == nil {
		return
	}
	exe.Main, p.changesUser = true, changesUser(exe.Handle)
	objects := []proc.Object{exe}
	if interp, found := a.objectIn(tid, f.Module.Dynamic().Interp); found != nil {
		interp.Loader = true
		objects = append(objects, interp)
	}
	if len(objects) == 1 || p.changesUser {
		for _, c := range a.planner.Choose(objects[:1]) {
			a.armChoice(p, c, false)
		}
	}
	if len(objects) > 1 {
		a.watchLoader(p, nil, objects)
	}
}

// objectIn opens a file for this processor, by a path as a thread would give it.
func (a *Armer) objectIn(tid int32, path string) (o proc.Object, f *planner.File) {
	fd, err := proc.OpenPath(tid, path)
	if err != nil {
		return o, nil
	}
	defer unix.Close(fd)
	link := fmt.Sprintf("/proc/self/fd/%d", fd)
	o.Path, _ = os.Readlink(link)
	if o.Handle, err = a.planner.Files.Open(link); err == nil && a.planner.IsNative(&o) {
		f, _ = a.planner.Open(&o)
	}
	return o, f
}

// changesUser reports whether a program is setuid or setgid to another than sonde's
// user. The kernel takes all perf events from a process that runs it.
func changesUser(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil &&
		(st.Mode&unix.S_ISUID != 0 && int(st.Uid) != os.Getuid() || st.Mode&unix.S_ISGID != 0 && int(st.Gid) != os.Getgid())
}

// willWait reports whether a process is sure to wait in its loader before it runs
// what it has mapped since the last look.
func (a *Armer) willWait(p *process) bool {
	if !a.options.Hold {
		return false
	}
	if len(p.code) == 1 && len(p.recent) == 1 { // The kernel maps the loader next, if there is one.
		f, err := a.planner.Open(&proc.Object{Mapping: *p.recent[0]})
		if err == nil && f.Module.Dynamic().Interp != "" {
			return true
		}
	}
	return slices.ContainsFunc(p.links, func(l *link) bool {
		_, mapped := p.code[l.file.Object.Handle]
		return l.plan == nil && l.watches[0].Tag == loaderTag && mapped && !l.file.Object.Main
	})
}
