package cli

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

// startPlanning prepares for the work of finding and arming probes, and shows on a
// terminal how far that is, once it has taken a second. planned may be nil.
func (e *env) startPlanning(planned *resolve.Progress) (finish func()) {
	restore := collectRarelyWhileSmall()
	if !e.stderr.isTerminal() {
		return restore
	}
	done, started := make(chan struct{}), time.Now()
	var drawer sync.WaitGroup
	drawer.Go(func() {
		for delay := time.Second; ; delay = 100 * time.Millisecond {
			select {
			case <-done:
				e.showStatus("")
				return
			case <-time.After(delay):
				e.showStatus(fmt.Sprintf("sonde: %s (%.0fs)", stage(planned), time.Since(started).Seconds()))
			}
		}
	})
	return func() {
		close(done)
		drawer.Wait()
		restore()
	}
}

func stage(planned *resolve.Progress) string {
	if planned == nil || planned.Total.Load() == 0 {
		return "reading names"
	}
	done, total := planned.Done.Load(), planned.Total.Load()
	if done < total {
		return fmt.Sprintf("planning %d of %d places", done, total)
	}
	return "preparing " + text.Counted(uint64(total), "place")
}

// collectRarelyWhileSmall lets the heap grow freely up to a size. Planning keeps
// much of what it allocates, so early collections would free little.
func collectRarelyWhileSmall() (restore func()) {
	const size, leastPercent, mostPercent = 160 << 20, 50, 1200
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	var mu sync.Mutex
	before, active := debug.SetGCPercent(mostPercent), true
	var adjust func(int)
	adjust = func(int) {
		mu.Lock()
		defer mu.Unlock()
		if live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}; active {
			metrics.Read(live)
			debug.SetGCPercent(min(max(int(100*size/max(1, live[0].Value.Uint64()))-100, leastPercent), mostPercent))
			runtime.AddCleanup(new(*int), adjust, 0) // It runs after the next collection.
		}
	}
	runtime.AddCleanup(new(*int), adjust, 0)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		active = false
		debug.SetGCPercent(before)
	}
}
