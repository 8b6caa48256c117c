// Package agent records a program from inside, with no privileges: the loader's
// events, and the calls of code built with -finstrument-functions.
//
// The library in c/ is embedded here. It reaches the program through LD_AUDIT
// and LD_PRELOAD, and writes to memory that it shares with sonde, as package
// layout describes. Both are files that exist only as sonde's descriptors, so
// nothing outlives sonde. The program can write anything to that memory: each
// word is read once and checked, and at the first bad one the recording ends.
package agent

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/agent/layout"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/object/module"
)

//go:embed build/*.so
var builds embed.FS

// Request says what the agent records. The zero value is nothing.
type Request struct {
	Calls, Loader bool
	// Only and Skip are globs for the functions whose calls are recorded. Skip wins.
	Only, Skip []string
	// MaxDepth, if positive, keeps that many levels of the calls that remain.
	MaxDepth int
}

// Wanted reports whether there is anything to record.
func (r *Request) Wanted() bool { return r.Calls || r.Loader }

// String gives the request as its flags.
func (r *Request) String() string {
	var flags []string
	if r.Loader {
		flags = append(flags, "--loader")
	}
	if r.Calls {
		flags = append(flags, "--calls")
	}
	for _, glob := range r.Only {
		flags = append(flags, "--only="+glob)
	}
	for _, glob := range r.Skip {
		flags = append(flags, "--skip="+glob)
	}
	if r.MaxDepth > 0 {
		flags = append(flags, fmt.Sprint("--max-depth=", r.MaxDepth))
	}
	return strings.Join(flags, " ")
}

// Options says how to record.
type Options struct {
	Request
	// Program is the file of the command.
	Program string
	// Env is the command's environment, without the agent.
	Env []string
	// Epoch is CLOCK_MONOTONIC at event time 0, as sonde's time namespace shows it.
	Epoch int64
	// Children records the processes that the command starts, too.
	Children bool
	// Stacks gives each call its Callers.
	Stacks bool
	// History gives Map, Fork, Exec and Exit events, for want of the kernel's.
	History bool
	// Batches allows events of the kind [event.Batch].
	Batches bool
	Files   *proc.Files
	Modules *module.Options
}

// Agent is sonde's end of one recording. It is safe for concurrent use, except
// that Poll and Next belong to one goroutine.
type Agent struct {
	options Options
	library *os.File
	memory  *memory
	// folder is where the program finds sonde's descriptors.
	folder string

	keeper *keeper
	kept   sync.WaitGroup
	reader
}

// Open prepares a recording. It fails if the agent could not work in the program.
func Open(o Options) (*Agent, error) {
	if err := Check(o.Request, o.Program, o.Env); err != nil {
		return nil, err
	}
	a := &Agent{options: o, folder: descriptorFolder()}
	var err error
	if a.memory, err = newMemory(); err != nil {
		return nil, fmt.Errorf("making the agent's buffers: %w", err)
	}
	clock := newClock(o.Epoch)
	if a.library, err = a.newLibrary(clock); err != nil {
		a.memory.close()
		return nil, fmt.Errorf("preparing the agent: %w", err)
	}
	a.keeper = newKeeper(&a.options, a.memory, clock)
	a.init(&a.options, a.keeper)
	a.kept.Go(a.keeper.run)
	return a, nil
}

const ownFolder = "/proc/self/fd"

// descriptorFolder gives sonde's folder, unless capabilities on sonde's file
// close it to the program, which then has to inherit the descriptors.
func descriptorFolder() string {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // It cannot fail.
	privileged := os.Geteuid() != 0 && sets[0].Permitted|sets[1].Permitted != 0
	dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	pid, err := os.Readlink("/proc/self")
	if err != nil || privileged || dumpable != 1 {
		return ownFolder
	}
	return "/proc/" + pid + "/fd"
}

func (a *Agent) pathOf(f *os.File) string { return fmt.Sprintf("%s/%d", a.folder, f.Fd()) }

// newLibrary returns a sealed copy of the agent, with this recording's settings.
func (a *Agent) newLibrary(clock *clock) (*os.File, error) {
	image, err := builds.ReadFile("build/" + runtime.GOARCH + ".so")
	if err != nil {
		return nil, errors.New("there is none for " + runtime.GOARCH)
	}
	var memory, namespace unix.Stat_t
	if err := unix.Stat(a.pathOf(a.memory.file), &memory); err != nil {
		return nil, fmt.Errorf("it needs /proc: %w", err)
	}
	_ = unix.Stat("/proc/self/ns/pid", &namespace) // Without pid namespaces, the agent finds none either.
	file, err := newMemoryFile(proc.AgentName)
	if err != nil {
		return nil, err
	}
	o := &a.options
	s := layout.Settings{
		Device: memory.Dev, Inode: memory.Ino, PIDNamespace: namespace.Ino, Origin: clock.origin,
		Depth: uint32(min(cmp.Or(o.MaxDepth, layout.MaxDepth), layout.MaxDepth)),
		Calls: flag(o.Calls), Loader: flag(o.Loader), Filter: flag(len(o.Only)+len(o.Skip) > 0),
		Sites: flag(o.Stacks), Counter: flag(clock.counter),
	}
	if !o.Children {
		s.OnlyChildOf = uint32(os.Getpid())
	}
	copy(s.Magic[:], "sonde's settings")
	copy(s.Library[:], a.pathOf(file))
	copy(s.Memory[:], a.pathOf(a.memory.file))
	_, err = binary.Encode(image[bytes.Index(image, s.Magic[:]):], binary.LittleEndian, &s)
	if err == nil {
		_, err = file.Write(image)
	}
	if err = cmp.Or(err, seal(file, unix.F_SEAL_WRITE)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

// Launch returns the environment and the extra descriptors that give the
// command the agent.
func (a *Agent) Launch() (env []string, inherit []*os.File) {
	library := a.pathOf(a.library)
	env = extend(slices.Clone(a.options.Env), "LD_AUDIT", library)
	// The program's own preloads stay ahead, unless they would get the hooks. The
	// agent passes each call on to them.
	own := lookUp(env, "LD_PRELOAD")
	definesHooks := func(path string) bool { return traitsAt(path).definesHooks }
	if slices.ContainsFunc(strings.FieldsFunc(own, func(c rune) bool { return c == ':' || c == ' ' }), definesHooks) {
		env[slices.Index(env, "LD_PRELOAD="+own)] = "LD_PRELOAD=" + library + ":" + own
	} else {
		env = extend(env, "LD_PRELOAD", library)
	}
	if size := inspect(a.options.Program).staticTLS(a.options.Env); size > 0 {
		env = extend(env, "GLIBC_TUNABLES", fmt.Sprint("glibc.rtld.optional_static_tls=", size))
	}
	if a.folder == ownFolder {
		inherit = []*os.File{a.library, a.memory.file}
	}
	return env, inherit
}

// extend adds an item to the list in a variable.
func extend(env []string, name, item string) []string {
	for i, variable := range slices.Backward(env) {
		if strings.HasPrefix(variable, name+"=") {
			env[i] += ":" + item
			return env
		}
	}
	return append(env, name+"="+item)
}

// Stop ends the recording. The program runs on, and what it has written so far
// can still be read.
func (a *Agent) Stop() { a.keeper.stop() }

// Outcome returns how many recorded processes still run. The error says
// why nothing could be recorded, if that is so.
func (a *Agent) Outcome() (running int, err error) { return a.keeper.outcome() }

// Close frees everything. No Poll or Next may be in progress.
func (a *Agent) Close() {
	a.Stop()
	a.kept.Wait()
	a.keeper.close()
	a.library.Close()
	a.memory.close()
}
