package proc

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"os"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// RuntimeName is the name of the memfd that holds sonde's in-process runtime.
const RuntimeName = "sonde-runtime"

// IsObject reports whether a mapping is of a file that probes can be put in.
func IsObject(m *event.Mapping) bool {
	return m.Handle != "" && m.Path != VDSO && m.Path != "/memfd:"+RuntimeName
}

// Object is an ELF file whose code a process has mapped.
type Object struct {
	// Mapping is its first executable mapping.
	event.Mapping
	// Main marks the executable, and Loader its dynamic loader.
	Main, Loader bool
	// Foreign marks one that the program mapped without the loader.
	Foreign bool
}

// Module opens the object, with its debug files looked for in its process's root.
func (o *Object) Module(options *module.Options) (*module.Module, error) {
	bin, err := elffile.OpenAs(o.Handle, o.Path)
	if err != nil {
		return nil, err
	}
	var rooted module.Options
	if options != nil {
		rooted = *options
	}
	rooted.Root = cmp.Or(rooted.Root, o.Root)
	return module.New(bin, &rooted), nil
}

// Objects returns the executable, then the libraries in load order, then the
// loader, whose private copies of libc's functions must not win a look-up.
// An object that is loaded twice is there twice. The vDSO is not among them,
// nor is sonde's runtime or a file that cannot be opened.
func (p *Process) Objects(files *Files) ([]Object, error) {
	maps, _, err := p.Snapshot(files, Options{})
	if err != nil {
		return nil, err
	}
	return p.ObjectsIn(maps)
}

// ObjectsIn is Objects for a snapshot that has been taken already.
func (p *Process) ObjectsIn(maps []event.Mapping) ([]Object, error) {
	const maxCopies = 16 // glibc has as many namespaces.
	var objects []Object
	copies := map[string]int{}
	for i := range maps {
		m := &maps[i]
		if !IsObject(m) {
			continue
		}
		if n := len(objects) - 1; n >= 0 && objects[n].Handle == m.Handle && objects[n].Offset < m.Offset {
			continue
		}
		if copies[m.Handle]++; copies[m.Handle] <= maxCopies {
			objects = append(objects, Object{Mapping: *m})
		}
	}
	err := p.withLiveThread(func(thread *os.File) error {
		raw, err := readAt(thread, "auxv")
		if err == nil {
			sortByLoad(objects, thread, parseAuxv(raw), maps)
		}
		return err
	})
	return objects, err
}

// auxv is what the kernel told a 64-bit program about its own image.
type auxv struct {
	headers, headerCount, vdso uint64
	loader, entry              addr.Runtime
}

func parseAuxv(raw []byte) (a auxv) {
	const atPHDR, atPHNUM, atBase, atEntry, atSysinfoEHDR = 3, 5, 7, 9, 33
	for ; len(raw) >= 16; raw = raw[16:] {
		value := binary.NativeEndian.Uint64(raw[8:])
		switch binary.NativeEndian.Uint64(raw) {
		case atPHDR:
			a.headers = value
		case atPHNUM:
			a.headerCount = value
		case atBase:
			a.loader = addr.Runtime(value)
		case atSysinfoEHDR:
			a.vdso = value
		case atEntry:
			a.entry = addr.Runtime(value)
		}
	}
	return a
}

// sortByLoad marks and reorders objects, which are in address order.
func sortByLoad(objects []Object, thread *os.File, a auxv, maps []event.Mapping) {
	// from gives the index of the first object that starts at or after an address.
	from := func(at addr.Runtime) int {
		i, _ := slices.BinarySearchFunc(objects, at, func(o Object, at addr.Runtime) int { return cmp.Compare(o.Start, at) })
		return i
	}
	if i := from(a.entry+1) - 1; i >= 0 {
		objects[i].Main = slices.ContainsFunc(maps, func(m event.Mapping) bool {
			return m.Start <= a.entry && a.entry < m.End && m.Handle == objects[i].Handle
		})
	}
	if i := from(a.loader); a.loader != 0 && i < len(objects) {
		objects[i].Loader = true
	}
	// An object's dynamic section follows the start of its code.
	rank := map[addr.Runtime]int{}
	for n, dynamic := range loadedDynamicSections(thread, a) {
		if i := from(dynamic) - 1; i >= 0 && rank[objects[i].Start] == 0 {
			rank[objects[i].Start] = n + 1
		}
	}
	for i := range objects {
		o := &objects[i]
		o.Foreign = len(rank) > 0 && rank[o.Start] == 0 && !o.Main && !o.Loader
	}
	place := func(o Object) int {
		switch {
		case o.Main:
			return 0
		case o.Loader:
			return maxLoaded + 2
		}
		return cmp.Or(rank[o.Start], maxLoaded+1)
	}
	// Where the loader's list does not say, later objects lie at lower addresses.
	slices.SortFunc(objects, func(a, b Object) int {
		return cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(b.Start, a.Start))
	})
}

// maxLoaded bounds the walk of a list that the process controls.
const maxLoaded = 1 << 16

// loadedDynamicSections walks the list that the loader keeps for debuggers
// (r_debug and link_map in <link.h>), and returns the address of each
// library's dynamic section.
func loadedDynamicSections(thread *os.File, a auxv) []addr.Runtime {
	mem, err := openAt(thread, "mem", 0)
	if err != nil {
		return nil
	}
	defer mem.Close()
	debug := findDebug(mem, a)
	if debug == 0 {
		return nil
	}
	var sections []addr.Runtime
	var next uint64
	for n := 0; (next != 0 || debug != 0) && n < maxLoaded; n++ {
		if next == 0 { // From version 2 on, r_next leads to the namespaces of dlmopen.
			list := words(mem, debug, 6)
			if next, debug = list[1], list[5]; uint32(list[0]) < 2 {
				debug = 0
			}
			continue
		}
		entry := words(mem, next, 4) // l_addr, l_name, l_ld, l_next
		// The vDSO is on the list, but not among the objects.
		if entry[0] != a.vdso {
			sections = append(sections, addr.Runtime(entry[2]))
		}
		next = entry[3]
	}
	return sections
}

// findDebug returns the value of the executable's DT_DEBUG, or 0.
func findDebug(mem *os.File, a auxv) uint64 {
	const headerWords, maxHeaders, maxTags = 7, 256, 256
	var bias, dynamic, size uint64
	for h := range slices.Chunk(words(mem, a.headers, headerWords*min(a.headerCount, maxHeaders)), headerWords) {
		switch elf.ProgType(uint32(h[0])) {
		case elf.PT_PHDR:
			bias = a.headers - h[2]
		case elf.PT_DYNAMIC:
			dynamic, size = h[2], h[5]
		}
	}
	for tag := range slices.Chunk(words(mem, bias+dynamic, 2*min(size/16, maxTags)), 2) {
		if elf.DynTag(tag[0]) == elf.DT_DEBUG {
			return tag[1]
		}
	}
	return 0
}

// words reads n 64-bit words. Those that cannot be read are zero.
func words(mem *os.File, at, n uint64) []uint64 {
	raw := make([]byte, 8*n)
	_, _ = mem.ReadAt(raw, int64(at))
	out := make([]uint64, n)
	for i := range out {
		out[i] = binary.NativeEndian.Uint64(raw[8*i:])
	}
	return out
}
