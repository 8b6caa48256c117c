package symbolizer

import (
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// CollectRarely tunes the garbage collector for a command that only reads debug
// information, and so keeps nearly all that it allocates.
func CollectRarely() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(800)
	}
}

// useHugePages asks for huge pages under the heap's next allocations, which saves
// thousands of page faults. The runtime has no setting for that, but it reuses a
// freed block first, and the advice stays with the addresses.
func useHugePages() {
	_ = unix.Madvise(make([]byte, 30<<20), unix.MADV_HUGEPAGE) // Only advice.
	runtime.GC()
}
