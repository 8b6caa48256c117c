package inprocess

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/inject"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/stream"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
)

// execution is a thread that sonde has seized for its exec.
type execution struct {
	*inject.Tracee
	request *request // nil for the command's own, and once it has been dealt with
	failed  bool
	program string
}

func (e *Engine) seize(pid, tid int32, r *request) error {
	t, err := inject.Seize(pid, tid)
	if err != nil {
		return fmt.Errorf("ptrace: %w", err)
	}
	t.Child = pid == e.command
	e.execs = append(e.execs, &execution{Tracee: t, request: r})
	return nil
}

// exec seizes a thread that is about to run another program, unless that would change the program.
func (e *Engine) exec(r *request, life *stream.Life) {
	folder, err := proc.ThreadFolder(life.PID, int32(r.TID))
	file := fmt.Sprintf("%s/fd/%d", folder, int32(r.Args[0]))
	switch {
	case err != nil:
	case r.Args[1] != 0:
		err = errors.New("it inherits a seccomp filter, which may forbid what sonde's runtime does")
	case int32(r.Args[0]) < 0:
		err = fmt.Errorf("it cannot be opened: %w", unix.Errno(-int32(r.Args[0])))
	case unix.Tgkill(int(life.PID), int(r.TID), 0) == unix.ESRCH:
		err = errors.New("its process is gone")
	default:
		if err = losesPrivileges(file); err == nil {
			_, err = e.memoryOf(life, r)
		}
		if err == nil {
			err = e.seize(life.PID, int32(r.TID), r)
		}
	}
	if err == nil {
		r.answer(layout.AnswerSeized)
		return
	}
	if info, statErr := os.Stat(file); statErr != nil || info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
		program, _ := os.Readlink(file)
		e.missed(r, fmt.Sprintf("%s runs untraced: %v; as root, use --engine kernel", cmp.Or(program, "a program"), err))
	}
	r.answer(0)
}

// execFailed lets go of a thread that has come back from its exec.
func (e *Engine) execFailed(r *request) {
	i := slices.IndexFunc(e.execs, func(x *execution) bool { return x.request != nil && x.request.index == r.index })
	if i < 0 {
		r.answer(0)
		return
	}
	e.execs[i].failed = true
	e.execs[i].Leave()
}

// pollExecs moves the tracees on, and reports whether one has changed.
func (e *Engine) pollExecs() (moved bool) {
	e.execs = slices.DeleteFunc(e.execs, func(x *execution) bool {
		state, err := x.Poll()
		if state == inject.AtExec {
			moved = true
			state, err = e.enter(x)
		}
		if state != inject.Done { // With an error, it has been killed before it could run.
			return false
		}
		if err != nil {
			e.Untraced(fmt.Sprintf("%s runs untraced: %v; as root, use --engine kernel", cmp.Or(x.program, "a program"), err))
		}
		if moved = true; x.failed {
			x.request.answer(0)
		} else if x.request != nil {
			e.Free(x.request.index)
		}
		return true
	})
	return moved
}

// enter puts the stub into a program that has yet to run its first instruction.
func (e *Engine) enter(x *execution) (inject.State, error) {
	folder, err := proc.ThreadFolder(x.PID, x.PID)
	if err != nil {
		return x.Detach(), err
	}
	x.program, _ = os.Readlink(folder + "/exe")
	status, _ := os.ReadFile(folder + "/status") // Without it, the process counts as unlike sonde.
	comm, _ := os.ReadFile(folder + "/comm")
	name := strings.TrimSuffix(string(comm), "\n")
	registers, err := x.Registers()
	var maps []event.Mapping
	var memory *os.File
	if err == nil {
		maps, err = codeOf(x.PID, e.options.Planner.Files)
	}
	if err == nil {
		memory, err = proc.ThreadMemory(x.PID, x.PID)
	}
	if err != nil || len(maps) == 0 {
		e.Exec(x.PID, name, x.program, "", nil)
		return x.Detach(), err
	}
	life, serial := e.Exec(x.PID, name, x.program, maps[0].Root, memory)
	e.starting[life] = startingObjects(maps, registers.PC())

	stub := inject.Stub{Code: e.image.stub(), Startup: layout.Startup{Life: serial}}
	if e.self.isNested(status) {
		stub.Startup.Nested = 1
	}
	if maps[0].Root == "" && e.self.isOpenTo(folder, status) {
		copy(stub.Startup.Image[:], e.self.pathOf(e.image.own.File))
		copy(stub.Startup.Shared[:], e.self.pathOf(e.image.common.File))
	} else {
		stub.Files = []*os.File{e.image.own.File, e.image.common.File}
	}
	for _, o := range slices.Backward(e.starting[life]) {
		stub.Rooms = append(stub.Rooms, e.roomIn(o))
	}
	state, err := x.Start(registers, memory, &stub)
	if err != nil {
		delete(e.starting, life)
		e.Started(life, 0)
	}
	return state, err
}

// roomIn returns the part of a mapping that lies after the end of its code.
func (e *Engine) roomIn(o *stream.Object) [2]addr.Runtime {
	room := [2]addr.Runtime{o.End, o.End}
	if f, err := e.options.Planner.Open(&o.Object); err == nil && o.Path == proc.VDSO {
		room[0] = o.Start // Its section headers come last, and are not all zeros.
	} else if l := (loading{object: new(*o)}); err == nil && l.locate(f.Module.ELF()) {
		room[0] = o.Start
		for _, s := range f.Module.ELF().Segments {
			if end := l.bias + addr.Runtime(s.Addr) + addr.Runtime(s.MemSize); end-addr.Runtime(s.MemSize) < o.End {
				room[0] = max(room[0], min(end, o.End))
			}
		}
	}
	return room
}

func codeOf(pid int32, files *proc.Files) ([]event.Mapping, error) {
	p, err := proc.Open(pid)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	maps, _, err := p.Snapshot(files, proc.Options{})
	return slices.DeleteFunc(maps, func(m event.Mapping) bool { return m.Inode == 0 && m.Path != proc.VDSO }), err
}

// startingObjects returns the executable, the loader and the vDSO, in that order.
func startingObjects(maps []event.Mapping, pc addr.Runtime) (objects []*stream.Object) {
	var entered event.Mapping
	if i := slices.IndexFunc(maps, func(m event.Mapping) bool { return m.Start <= pc && pc < m.End }); i >= 0 {
		entered = maps[i]
	}
	isOther := func(m event.Mapping) bool {
		return m.Inode != 0 && (m.Inode != entered.Inode || m.Path != entered.Path)
	}
	dynamic := slices.ContainsFunc(maps, isOther)
	for _, m := range maps {
		main := m.Inode != 0 && isOther(m) == dynamic
		objects = append(objects, &stream.Object{Object: proc.Object{Mapping: m, Main: main, Loader: m.Inode != 0 && !main}})
	}
	rank := func(o *stream.Object) int { return slices.Index([]bool{o.Main, o.Loader, true}, true) }
	slices.SortStableFunc(objects, func(a, b *stream.Object) int { return rank(a) - rank(b) })
	return objects
}

// start deals with the next object that the kernel has mapped for a new program.
func (e *Engine) start(r *request, life *stream.Life) {
	all, n := e.starting[life], r.Args[1]
	if n >= uint64(len(all)) {
		r.answer(layout.AnswerUnwatched)
		return
	}
	if n == 0 {
		e.Started(life, addr.Runtime(r.Args[0]))
	}
	l := &loading{life: life, object: all[n], starting: true, more: int(n) < len(all)-1}
	if !l.more {
		delete(e.starting, life)
	}
	objects := inLoadOrder(all)
	if l.object.Loader {
		objects = e.withLibraries(objects)
	}
	e.load(r, l, objects)
}

// withLibraries adds those that the loader is going to load. It is patched before
// them, but a name means the loader's function only if none of them has it.
func (e *Engine) withLibraries(objects []proc.Object) []proc.Object {
	pl, main := e.options.Planner, &objects[0]
	if len(pl.Probes) == 0 || main.Root != "" {
		return objects
	}
	libraries := grow.Entry(&e.predicted, main.Handle, func() []proc.Object {
		image, _ := pl.Predict(main.Path, main.Path) // The loader will say what is wrong.
		return slices.DeleteFunc(image.Objects, func(o proc.Object) bool { return o.Main || o.Loader })
	})
	return slices.Insert(objects, len(objects)-1, libraries...)
}
