package attach_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sonde-trace/sonde/internal/capture/attach"
	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/procwatch"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// fake is an engine that only logs what is done to the programs of plans.
type fake struct {
	inherits bool
	first    int // the process that is attached to

	mu       sync.Mutex
	log      []string
	programs []*fakeProgram
}

type fakeProgram struct {
	*fake
	name      string // empty for watches
	plan      *plan.Plan
	followers map[int]bool
}

func (f *fake) add(p *fakeProgram) *fakeProgram {
	p.fake, p.followers, f.programs = f, map[int]bool{}, append(f.programs, p)
	return p
}

func (f *fake) Load(p *plan.Plan) (engine.Program, error) {
	program := f.add(&fakeProgram{name: filepath.Base(p.Object), plan: p})
	return program, program.say("load", 0)
}

func (f *fake) LoadWatches(addr.Arch, []lower.Watch) (engine.Program, error) {
	return f.add(new(fakeProgram)), nil
}

func (f *fake) Forked(parent, child int, _ event.Time) {
	for _, p := range f.programs {
		p.followers[child] = p.followers[parent]
	}
}

func (*fake) Notices() []engine.Notice  { return nil }
func (*fake) Resume(engine.Notice) bool { return false }
func (*fake) Exited(int)                {}
func (*fake) DetachAll()                {}
func (*fake) NeedsMainThread() bool     { return false }

func (p *fakeProgram) say(what string, pid int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if what += " " + p.name; pid != 0 && pid != p.first {
		what += " in a child"
	}
	if p.name != "" {
		p.log = append(p.log, what)
	}
	return nil
}

func (p *fakeProgram) Follow(_ string, pid int, _ bool) (had bool, err error) {
	switch {
	case !p.inherits:
		return false, errors.ErrUnsupported
	case p.followers[pid]:
		return true, nil
	}
	p.followers[pid] = true
	return false, p.say("follow", pid)
}

func (p *fakeProgram) Without(map[*plan.Start]bool) (engine.Program, []*plan.Start) {
	return p.add(&fakeProgram{name: "the rest"}), []*plan.Start{&p.plan.Hits[0].Start}
}

func (*fakeProgram) Sites() []addr.Offset                     { return nil }
func (*fakeProgram) Mute(int)                                 {}
func (p *fakeProgram) Attach(_ string, pid int) error         { return p.say("attach", pid) }
func (p *fakeProgram) AttachFiltered(_ string, pid int) error { return p.say("filter", pid) }
func (p *fakeProgram) Anchor(_ string, pid int) error         { return p.say("anchor", pid) }
func (p *fakeProgram) Detach(pid int)                         { _ = p.say("detach", pid) }
func (p *fakeProgram) TakeOver()                              { _ = p.say("switch to", 0) }

func (p *fakeProgram) Remove() {
	clear(p.followers)
	_ = p.say("remove", 0)
}

const source = `#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int work(int n) { return n; }
static void step(const char *say) { puts(say), fflush(stdout), getchar(); }
int main(void) {
	int alive[2];
	step("ready"), pipe(alive);
	if (!fork()) close(alive[1]), _exit(read(alive[0], alive, 1));
	step("forked"), dlopen("./liba.so", RTLD_NOW), step("loaded");
	return 0;
}`

type scene struct {
	*fake
	*testprog.Dir
	t      *testing.T
	target *testprog.Job
	armer  *attach.Armer
}

// newScene attaches to a real process, which needs no privileges with this engine.
func newScene(t *testing.T, inherits bool) *scene {
	d := testprog.NewDir(t, testprog.Files{"prog.c": source, "a.c": "int alpha(int n) { return n; }"})
	d.Build("prog", "gcc -g -w prog.c -ldl")
	d.Build("liba.so", "gcc -g -shared -fPIC a.c")
	target := d.Start("./prog")
	target.Await("ready")

	files := new(proc.Files)
	t.Cleanup(func() { files.Close() })
	pl := &planner.Planner{Modules: new(module.Options), Files: files, Note: func(string) {}}
	t.Cleanup(pl.Close)
	for i, text := range []string{"work()", "liba:alpha()"} {
		probe, err := spec.Parse(text)
		testprog.Check(t, err)
		probe.Index, pl.Probes = i, append(pl.Probes, probe)
	}
	pl.Resolve.Target = plantarget.HostUprobe(false)
	process, err := proc.Open(int32(target.PID))
	testprog.Check(t, err)
	t.Cleanup(func() { process.Close() })
	follower, err := procwatch.New(procwatch.Options{Epoch: clock.Now(), Children: true, Files: files})
	testprog.Check(t, err)
	t.Cleanup(follower.Close)
	mappings, err := follower.Attach(process)
	testprog.Check(t, err)
	objects, err := process.ObjectsIn(mappings)
	testprog.Check(t, err)
	images := []planner.Image{{PID: process.PID, Objects: objects}}
	testprog.Check(t, pl.Check(images))

	s := &scene{fake: &fake{inherits: inherits, first: target.PID}, Dir: d, t: t, target: target}
	s.armer = attach.New(attach.Options{Planner: pl, Engine: s.fake, Follower: follower})
	testprog.Check(t, s.armer.Start(images, true))
	t.Cleanup(s.armer.Stop)
	return s
}

// expect waits until the armer knows of some processes, and has done some things since the last call.
func (s *scene) expect(processes, late int, want ...string) {
	s.t.Helper()
	var got []string
	testprog.Eventually(s.t, fmt.Sprint(want), func() bool {
		s.armer.CatchUp()
		known := len(s.armer.PIDs())
		s.mu.Lock()
		defer s.mu.Unlock()
		got, s.log = append(got, s.log...), nil
		return len(got) >= len(want) && known == processes
	})
	if !slices.Equal(got, want) || s.armer.Late() != late {
		s.t.Fatalf("%d late after: %s\nwant %d after: %s", s.armer.Late(), strings.Join(got, ", "), late, strings.Join(want, ", "))
	}
}

func (s *scene) proceedTo(line string) {
	s.target.Proceed()
	s.target.Await(line)
}

func TestAChildInheritsAndANewLibraryIsLate(t *testing.T) {
	s := newScene(t, true)
	s.expect(1, 0, "load prog", "follow prog")
	s.proceedTo("forked")
	s.expect(2, 0)
	s.proceedTo("loaded")
	s.expect(2, 1, "load liba.so", "follow liba.so")

	// A writer waits until the probes are out, and they come back if it changes nothing.
	file, err := os.OpenFile(s.Join("liba.so"), os.O_WRONLY, 0)
	testprog.Check(t, err)
	s.expect(2, 1, "remove liba.so")
	testprog.Check(t, file.Close())
	s.expect(2, 2, "follow liba.so")
}

func TestWithoutInheritanceEachChildIsArmedLate(t *testing.T) {
	s := newScene(t, false)
	s.expect(1, 0, "load prog", "attach prog")
	s.proceedTo("forked")
	s.expect(2, 1, "attach prog in a child")
}

func TestTheRestAreArmedBeforeProbesComeOff(t *testing.T) {
	s := newScene(t, true)
	s.expect(1, 0, "load prog", "follow prog")
	s.armer.TakeOff(nil)
	s.expect(1, 0, "follow the rest", "switch to the rest", "remove prog")
	s.proceedTo("forked")
	s.expect(2, 0)
}
