package inprocess

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/inprocess/stream"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/probe/patch"
)

var pageSize = os.Getpagesize()

// loading is an executable mapping whose thread waits until it is patched.
type loading struct {
	life   *stream.Life
	object *stream.Object
	unit   *unit // nil if nothing is done to it
	bias   addr.Runtime
	end    addr.Runtime // of all its segments
	// starting says that the kernel has mapped it, with its data. more says that another follows.
	starting, more bool
	tries          int
}

// semaphores are those of a loaded file whose data is not mapped yet.
type semaphores struct {
	life *stream.Life
	base addr.Runtime
}

// describe turns the mapping of a request into an object.
func (e *Engine) describe(life *stream.Life, m *layout.Message) (*stream.Object, error) {
	folder, err := proc.ThreadFolder(life.PID, int32(m.TID))
	if err != nil {
		return nil, err
	}
	link := fmt.Sprintf("%s/fd/%d", folder, int32(m.Args[3]))
	path, err := os.Readlink(link)
	if err != nil {
		return nil, err
	}
	o := new(stream.Object)
	o.Mapping = event.Mapping{
		Start: addr.Runtime(m.Args[0]), End: addr.Runtime(m.Args[0] + roundUp(m.Args[1])), Offset: addr.Offset(m.Args[2]),
		Perms: event.Perms(m.Args[4] & 7), Path: path, Root: life.Root,
	}
	if m.Args[4]>>32 != 0 {
		o.Perms |= event.Shared
	}
	var stat unix.Stat_t
	if unix.Stat(link, &stat) == nil && stat.Nlink == 0 {
		o.Path, o.Deleted = strings.CutSuffix(path, " (deleted)")
	}
	o.Major, o.Minor, o.Inode = unix.Major(stat.Dev), unix.Minor(stat.Dev), stat.Ino
	o.Handle, _ = e.options.Planner.Files.Open(link) // A file that is not ELF has no probes or names.
	return o, nil
}

func roundUp(n uint64) uint64 { return addr.AlignUp(n, uint64(pageSize)) }

// locate finds the segment that an object is a mapping of, and reports whether there is one.
func (l *loading) locate(bin *elffile.File) bool {
	o, mask := l.object, uint64(pageSize-1)
	code := slices.DeleteFunc(slices.Clone(bin.Segments), func(s elffile.Segment) bool { return s.Type != elf.PT_LOAD || s.Flags&elf.PF_X == 0 })
	i := slices.IndexFunc(code, func(s elffile.Segment) bool {
		return uint64(s.Offset)&^mask == uint64(o.Offset) && uint64(s.Offset)&mask+s.FileSize <= uint64(o.End-o.Start)
	})
	if i < 0 || o.Perms&event.Shared != 0 {
		return false
	}
	start, end := extent(bin)
	l.bias = o.Start - addr.Runtime(uint64(code[i].Addr)&^mask)
	// A loader may map the whole file with the first segment's protection, and the others over that.
	o.End = min(o.End, l.bias+addr.Runtime(roundUp(uint64(code[i].Addr)+code[i].MemSize)))
	o.Base, l.end, o.First, o.BuildID = l.bias+addr.Runtime(start), l.bias+addr.Runtime(end), i == 0, bin.BuildID()
	if info, err := os.Stat(o.Handle); err == nil && o.Inode != 0 {
		o.Size, o.Modified = uint64(info.Size()), uint64(info.ModTime().Unix())
	}
	return true
}

// load begins to deal with a mapping. objects are those of its process, in load order.
func (e *Engine) load(r *request, l *loading, objects []proc.Object) {
	o := &l.object.Object
	if o.Handle == "" {
		e.finish(r, l, 0)
		return
	}
	f, err := e.options.Planner.Open(o)
	if err != nil || !l.locate(f.Module.ELF()) || !proc.IsObject(&o.Mapping) {
		e.finish(r, l, 0)
		return
	}
	if l.unit, err = e.unitFor(o, objects); err == nil {
		err = l.unit.err
	}
	switch {
	case err != nil:
		e.fail(r, l, err)
	case l.unit.layout.Size() <= patch.HeaderSize:
		e.finish(r, l, 0)
	default:
		// The kernel puts a new mapping next to the libraries, but far from the executable.
		size, hint := roundUp(uint64(l.unit.layout.Size())), uint64(0)
		if o.Main && uint64(l.object.Base) > size {
			hint = uint64(l.object.Base) - size
		}
		e.askForArea(r, l, hint)
	}
}

func (e *Engine) askForArea(r *request, l *loading, hint uint64) {
	e.loading[r.index] = l
	r.slot.Args[0], r.slot.Args[1] = uint64(l.object.Start), uint64(l.object.End-l.object.Start)
	r.slot.Object = layout.Object{Area: hint, AreaSize: roundUp(uint64(l.unit.layout.Size()))}
	r.answer(layout.AnswerArea)
}

// area goes on with a mapping, now that the process has mapped room for the trampolines.
func (e *Engine) area(r *request, l *loading) {
	const maxTries = 4
	area := addr.Runtime(r.Object.Area)
	code, writes, err := l.unit.link(addr.Linked(area - l.bias))
	if l.tries++; err != nil && area != 0 && l.tries < maxTries {
		if hint, ok := e.findGap(l); ok {
			e.askForArea(r, l, hint)
			return
		}
	}
	if area == 0 || err != nil {
		e.fail(r, l, errors.New("there is no room for trampolines near it"))
		return
	}
	for i, hook := range e.image.header.Hooks {
		le.PutUint64(code[8*i:], uint64(l.life.Region)+uint64(hook))
	}
	memory, err := e.memoryOf(l.life, r)
	if err == nil {
		err = l.write(memory, area, code, writes)
	}
	if err != nil {
		e.fail(r, l, err)
		return
	}
	if u, bias := l.unit, l.bias; len(u.probes) > 0 || u.functions > 0 {
		l.object.Jumps = func() (jumps []stream.Jump) {
			_, writes, _ := u.layout.Link(addr.Linked(area - bias)) // It has just worked.
			for _, w := range writes {
				jumps = append(jumps, stream.Jump{At: bias + addr.Runtime(w.At), Old: w.Old, New: w.New})
			}
			return jumps
		}
	}
	e.finish(r, l, area)
}

// findGap returns the free addresses that are nearest to a mapping and in its
// reach. A heap grows from the start of its gap, and a stack from the end.
func (e *Engine) findGap(l *loading) (at uint64, found bool) {
	p, err := proc.Open(l.life.PID)
	if err != nil {
		return 0, false
	}
	defer p.Close()
	maps, _, _ := p.Snapshot(e.options.Planner.Files, proc.Options{Data: true}) // Without them there is no gap.
	lowest, highest := l.unit.layout.Reach()
	page, size, near := int64(pageSize), int64(roundUp(uint64(l.unit.layout.Size()))), int64(l.object.Start)
	distance := func(a int64) int64 { return max(a-near, near-a) }
	from := int64(1 << 16)
	for _, m := range maps {
		low, high := max(from, lowest+int64(l.bias)+page)&-page, min(int64(m.Start)-size, highest+int64(l.bias))&-page
		if from = int64(m.End); low <= high && m.Path != "[stack]" && (!found || distance(high) < distance(int64(at))) {
			at, found = uint64(high), true
		}
	}
	return at, found
}

// write puts the trampolines and the jumps into the process. It changes no code
// unless all of it is as in the file.
func (l *loading) write(memory *os.File, area addr.Runtime, code []byte, writes []patch.Write) error {
	type run struct {
		at    addr.Runtime
		bytes []byte
	}
	runs, page := []run{{area, code}}, addr.Runtime(pageSize)
	index := func(at addr.Runtime) int {
		return sort.Search(len(writes), func(i int) bool { return l.bias+addr.Runtime(writes[i].At) >= at })
	}
	writes = writes[index(l.object.Start):index(l.object.End)]
	for len(writes) > 0 {
		n, start := 0, l.bias+addr.Runtime(writes[0].At)
		end := start
		for ; n < len(writes) && (l.bias+addr.Runtime(writes[n].At))/page <= end/page+1; n++ {
			end = l.bias + addr.Runtime(writes[n].At) + addr.Runtime(len(writes[n].Old))
		}
		found := make([]byte, end-start)
		if _, err := memory.ReadAt(found, int64(start)); err != nil {
			return err
		}
		for _, w := range writes[:n] {
			there := found[w.At-writes[0].At:][:len(w.Old)]
			if !bytes.Equal(there, w.Old) {
				return fmt.Errorf("its code at %#x is not as in the file, perhaps for another tracer's probe", uint64(w.At))
			}
			copy(there, w.New)
		}
		runs, writes = append(runs, run{start, found}), writes[n:]
	}
	for i, r := range runs {
		if _, err := memory.WriteAt(r.bytes, int64(r.at)); err != nil {
			return halfWritten{err, i > 0}
		}
	}
	return nil
}

// halfWritten is the failure of a write, after which the code may have been changed.
type halfWritten struct {
	error
	changed bool
}

// fail leaves a mapping as it is.
func (e *Engine) fail(r *request, l *loading, err error) {
	var half halfWritten
	if u := l.unit; u == nil || len(u.probes) > 0 || u.functions > 0 || errors.As(err, &half) || u.err == nil {
		e.missed(r, fmt.Sprintf("%s runs untraced: %v", l.object.Path, err))
	}
	l.unit = nil
	r.extra = layout.AnswerUnwatched
	if errors.As(err, &half) && half.changed {
		r.extra |= layout.AnswerRestore
	}
	e.finish(r, l, addr.Runtime(r.Object.Area))
}

// finish gives the last answer about a mapping.
func (e *Engine) finish(r *request, l *loading, area addr.Runtime) {
	delete(e.loading, r.index)
	answer, o := r.extra, layout.Object{Start: uint64(l.object.Base), End: uint64(l.end)}
	if r.Kind == layout.RequestArea {
		o.Area, o.AreaSize = uint64(area), r.Object.AreaSize
	}
	if l.object.Base != 0 {
		answer |= layout.AnswerObject
	}
	if l.more {
		answer |= layout.AnswerMore
	}
	if isTrusted(l.object.Path) {
		answer |= layout.AnswerTrusted
	}
	if u := l.unit; u != nil {
		e.announce(u)
		e.armKernel(r, l)
		o.Faults, o.FaultCount = u.layout.FaultsAt, u.layout.Faults
		if o.Verdicts, o.VerdictCount = u.verdicts, u.verdictCount; u.unwatched {
			answer |= layout.AnswerUnwatched
		}
		if len(u.semaphores) > 0 && l.object.First && l.starting {
			e.raise(r, l)
		} else if len(u.semaphores) > 0 && l.object.First {
			o.Data, e.unraised[semaphores{l.life, l.object.Base}] = uint64(l.bias)+uint64(u.semaphores[0]), l
		}
	}
	e.Loaded(l.life, l.object, &r.Message)
	r.slot.Object = o
	r.answer(answer)
}

// raise adds one to each semaphore of a file. None of its code has run yet.
func (e *Engine) raise(r *request, l *loading) {
	memory, err := e.memoryOf(l.life, r)
	for _, at := range l.unit.semaphores {
		var count [2]byte
		if err == nil {
			_, err = memory.ReadAt(count[:], int64(l.bias)+int64(at))
		}
		if le.PutUint16(count[:], le.Uint16(count[:])+1); err == nil {
			_, err = memory.WriteAt(count[:], int64(l.bias)+int64(at))
		}
	}
	if err != nil {
		e.missed(r, fmt.Sprintf("the USDT probes of %s stay switched off: %v", l.object.Path, err))
	}
}

// inLoadOrder returns a process's files, with the loader last, as the planner wants them.
func inLoadOrder(all []*stream.Object) (objects []proc.Object) {
	for _, o := range all {
		if proc.IsObject(&o.Mapping) && !slices.ContainsFunc(objects, func(seen proc.Object) bool { return seen.Handle == o.Handle }) {
			objects = append(objects, o.Object)
		}
	}
	if i := slices.IndexFunc(objects, func(o proc.Object) bool { return o.Loader }); i >= 0 {
		loader := objects[i]
		objects = append(slices.Delete(objects, i, i+1), loader)
	}
	return objects
}
