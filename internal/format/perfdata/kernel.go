package perfdata

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/wire"
	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

// maxKernelRanges bounds the modules and BPF programs that are remembered.
const maxKernelRanges = 1 << 14

// kernelRange is the kernel, a module, or a function such as a BPF program.
type kernelRange struct {
	start, end       addr.Runtime
	function, object string
	buildID          addr.BuildID
	// anchor is the symbol that was at anchorAt, in the kernel itself.
	anchor   string
	anchorAt addr.Runtime

	// These say whether the running kernel has the same code, and where.
	checked, running bool
	shift            addr.Runtime
}

func (r *Reader) addKernelRange(added kernelRange) {
	if r.kernelRanges = append(r.kernelRanges, added); len(r.kernelRanges) > maxKernelRanges {
		r.kernelRanges = slices.Delete(r.kernelRanges, maxKernelRanges/2, maxKernelRanges*3/4)
	}
	r.kernel.Forget()
}

func (r *Reader) readKernelSymbol(record []byte) {
	const unregistered = 1
	c := wire.New(record[recordHeaderSize:], r.bigEndian)
	start, size, _, flags := addr.Runtime(c.U64()), addr.Runtime(c.U32()), c.U16(), c.U16()
	added := kernelRange{start: start, end: start + size, object: interop.KernelObject, checked: true}
	if flags&unregistered == 0 {
		added.function = unix.ByteSliceToString(c.Rest())
	}
	r.addKernelRange(added)
}

func (r *Reader) locateInKernel(a addr.Runtime) (function, object string) {
	k := &kernelRange{checked: true}
	for i := range slices.Backward(r.kernelRanges) {
		if found := &r.kernelRanges[i]; found.start <= a && a < found.end {
			k = found
			break
		}
	}
	if function = k.function; function == "" && r.catalog != nil {
		function, _ = r.catalog.Locate(a)
	}
	if function != "" {
		return function, k.object
	}
	if len(r.kernelRanges) == 0 {
		r.backlog.Note("addresses in the kernel have no names: perf was not allowed to see where the kernel is; record as root")
	}
	if !k.checked {
		err := r.findRunning(k)
		if k.checked, k.running = true, err == nil; err != nil && k.module() == "" {
			r.backlog.Note("addresses in the kernel have no names: %v", err)
		} else if err != nil {
			r.backlog.Note("addresses in the module %s, and perhaps others, have no names: %v", k.module(), err)
		}
	}
	if k.running {
		if name, module := r.symbols.Find(a + k.shift); strings.Trim(module, "[]") == k.module() {
			function = name
		}
	}
	return function, k.object
}

// module returns the name of a module as the kernel lists it, or "" for the kernel itself.
func (k *kernelRange) module() string {
	if k.object == interop.KernelObject {
		return ""
	}
	name, _, _ := strings.Cut(strings.Trim(path.Base(k.object), "[]"), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// host has /proc and /sys.
var host = os.DirFS("/")

// findRunning checks that k is what runs here, and finds how far it has moved since another boot.
func (r *Reader) findRunning(k *kernelRange) error {
	notes := "sys/kernel/notes"
	if k.module() != "" {
		notes = "sys/module/" + k.module() + "/notes/.note.gnu.build-id"
	}
	id := cmp.Or(k.buildID, r.buildIDs[k.object])
	if id != "" && id != buildIDIn(notes) {
		return fmt.Errorf("the recorded build %s, of Linux %s, is not running here; report on that machine, or under that kernel", id.Short(), r.info.Kernel)
	}
	if id == "" && (hostText("proc/sys/kernel/osrelease") != r.info.Kernel || hostText("proc/sys/kernel/hostname") != r.info.Host) {
		return errors.New("it was recorded on another machine, or under another kernel")
	}
	if r.symbols == nil {
		r.symbols = tracepoint.ParseSymbols(strings.Lines(hostText("proc/kallsyms")))
	}
	now, then := r.symbols.Address(k.anchor), k.anchorAt
	if k.module() != "" {
		now, then = moduleAddress(k.module()), k.start
	}
	switch k.shift = now - then; {
	case then == 0:
		return errors.New("perf was not allowed to see where it is; record as root")
	case now == 0:
		return errors.New("/proc/kallsyms does not give this user its addresses; run sonde as root")
	case id == "" && k.shift != 0:
		return errors.New("it has moved since, and the recording has no build ID to check it by")
	case id == "":
		r.backlog.Note("the recording has no build ID for the kernel, so names from it are right only if it has not been rebuilt under the same release")
	}
	return nil
}

// hostText returns "" for a file that cannot be read, which then matches nothing.
func hostText(name string) string {
	data, _ := fs.ReadFile(host, name)
	return string(bytes.TrimSuffix(data, []byte("\n")))
}

// buildIDIn reads a file of ELF notes.
func buildIDIn(name string) addr.BuildID {
	const ntGNUBuildID = 3
	data, _ := fs.ReadFile(host, name)
	for c := wire.New(data, binary.NativeEndian.Uint16([]byte{0, 1}) == 1); c.Len() > 0 && c.Err() == nil; {
		nameSize, size, kind := uint64(c.U32()), uint64(c.U32()), c.U32()
		owner, content := c.Bytes((nameSize+3)&^3), c.Bytes(size)
		if c.Skip(-size & 3); kind == ntGNUBuildID && string(owner) == "GNU\x00" {
			return addr.BuildID(content)
		}
	}
	return ""
}

func moduleAddress(name string) addr.Runtime {
	for line := range strings.Lines(hostText("proc/modules")) {
		if words := strings.Fields(line); len(words) > 5 && words[0] == name {
			n, _ := strconv.ParseUint(words[5], 0, 64)
			return addr.Runtime(n)
		}
	}
	return 0
}
