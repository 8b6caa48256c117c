package uprobe

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/tracepoint"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/bpfgen"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Trial holds, for each thing that the engine uses, why it is lacking, or nil.
// An error that more privileges could cure is [os.ErrPermission].
type Trial struct {
	// Programs is about loading BPF. If it fails, MultiLinks and Uprobes are not tried.
	Programs   error
	MultiLinks error
	Uprobes    error
	// Children is about probes that they inherit.
	Children error
	// Types is about the kernel's BTF.
	Types error
	// Nested says that sonde is not in the first pid namespace.
	Nested bool
}

// Try uses each feature once, on this process alone.
func Try() (t Trial) {
	namespace, _ := ownNamespace()
	t.Nested = namespace != bpfgen.Namespace{}
	task, err := taskLayout()
	if t.Types, t.Children = err, errNoEventTypes; err == nil && task.HasEvents() {
		t.Children = tracepoint.Available()
	}
	p, err := loadTrivial()
	if t.Programs = err; err != nil {
		return t
	}
	defer p.Close()
	t.MultiLinks = probeMultiLinks(p)
	if t.Uprobes = tryUprobe(); refusedByVerifier(t.Uprobes) {
		t.Uprobes = errors.New(t.Uprobes.Error()) // Its EACCES is not about privileges.
	}
	return t
}

// tryUprobe attaches a program that reads a string to an empty file that nothing maps.
func tryUprobe() error {
	e, err := Open(Options{RingBytes: noticeRing})
	if err != nil {
		return err
	}
	defer e.Close()
	site := plan.Site{Fetches: []plan.Shape{plan.String{Addr: plan.Reg(0), Max: 8, Terminated: true}}}
	p, err := e.Load(&plan.Plan{Object: "a trial", Arch: addr.Host(), Hits: []plan.Hit{{Start: plan.Start{Site: site}}}})
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("sonde-doctor", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Ftruncate(fd, int64(os.Getpagesize())); err != nil {
		return err
	}
	return p.Attach(fmt.Sprint("/proc/self/fd/", fd), os.Getpid())
}
