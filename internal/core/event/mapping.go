package event

import "github.com/sonde-trace/sonde/internal/core/addr"

// Mapping is a range of a process's addresses and what lies behind it.
type Mapping struct {
	Start, End addr.Runtime
	Offset     addr.Offset
	Perms      Perms
	// Path is the file as the process saw it, without the kernel's " (deleted)";
	// a name in brackets such as "[vdso]"; or empty for anonymous memory.
	Path    string
	Deleted bool
	BuildID addr.BuildID

	Major, Minor uint32 // the device
	Inode        uint64

	// WholeObject says that the range covers all of a loaded object, as a loader
	// reports it: an address minus Bias is a link-time address, and Offset is unused.
	WholeObject bool
	Bias        addr.Runtime

	// DebugLink and DebugCRC repeat the file's .gnu_debuglink, where a tracer stored it.
	DebugLink string
	DebugCRC  uint32

	// Handle and Root are paths that open, for as long as a live recording
	// lasts, the very file that is mapped and the process's root folder. They
	// are empty if there is none, and are never stored.
	Handle, Root string
}

// Perms is a mapping's protection.
type Perms uint8

// The bits of Perms. Trace files store them.
const (
	Readable Perms = 1 << iota
	Writable
	Executable
	Shared
)

// String gives the four letters that /proc/PID/maps shows.
func (p Perms) String() string {
	letters := []byte("---p")
	for i, set := range []byte("rwxs") {
		if p&(1<<i) != 0 {
			letters[i] = set
		}
	}
	return string(letters)
}

// MappingSpan is a range of addresses over the time that it had one meaning. A mapping
// whose parts ended at different times has a span for each part.
type MappingSpan struct {
	PID     int32
	Mapping // trimmed to the part
	From    Time
	To      Time // the first moment without it, if Ended
	Ended   bool
}

// KernelPID owns the mappings of the kernel and its modules.
const KernelPID = -1
