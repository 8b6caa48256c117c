package stream

import (
	"math"
	"math/bits"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// clock is the one that the runtime reads: the CPU's counter if the kernel trusts
// it, and otherwise CLOCK_MONOTONIC. Its ticks are scaled to about a nanosecond.
type clock struct {
	counter      bool
	origin, rate uint64 // as in layout.Settings
	epoch        int64
}

// reading is one moment on both clocks.
type reading struct {
	ticks uint64
	time  event.Time
}

func newClock(epoch int64) *clock {
	// The kernel takes a counter off this list if it drifts or differs between CPUs.
	trusted, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/available_clocksource")
	c := &clock{counter: slices.Contains(strings.Fields(string(trusted)), counterName), rate: 1 << 32, epoch: epoch}
	c.origin = c.ticks()
	if c.counter {
		first := c.read()
		time.Sleep(time.Millisecond)
		second := c.read()
		c.rate = uint64(float64(second.time-first.time) / float64(second.ticks-first.ticks) * (1 << 32))
	}
	return c
}

func monotonic() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail.
	return now.Nano()
}

func (c *clock) ticks() uint64 {
	if c.counter {
		high, low := bits.Mul64(readCounter()-c.origin, c.rate)
		return high<<32 | low>>32
	}
	return uint64(monotonic()) - c.origin
}

// latest bounds the times that can have been written by now, with a wide margin.
func (c *clock) latest() uint64 { return c.ticks() + 1<<30 }

// read takes the best of a few tries, since any one may be interrupted.
func (c *clock) read() (best reading) {
	if !c.counter {
		now := monotonic()
		return reading{uint64(now) - c.origin, event.Time(now - c.epoch)}
	}
	narrowest := uint64(math.MaxUint64)
	for range 4 {
		before, now, after := c.ticks(), monotonic(), c.ticks()
		if after-before < narrowest {
			narrowest, best = after-before, reading{before + (after-before)/2, event.Time(now - c.epoch)}
		}
	}
	return best
}

// timeline turns ticks into times by interpolating between readings. That
// makes up for a rough rate, and follows the kernel's clock as it is adjusted.
type timeline struct {
	from, to reading
	rate     uint64 // nanoseconds per tick, times 2^32
	later    []reading
}

func (l *timeline) add(r reading) { l.later = append(l.later, r) }

// reach moves on to the stretch that holds ticks, or to the last one.
func (l *timeline) reach(ticks uint64) {
	for ticks > l.to.ticks && len(l.later) > 0 {
		next := l.later[0]
		if l.later = l.later[1:]; next.ticks > l.to.ticks {
			l.from, l.to = l.to, next
			l.rate = uint64(float64(l.to.time-l.from.time) / float64(l.to.ticks-l.from.ticks) * (1 << 32))
		}
	}
}

// at converts ticks of the current stretch.
func (l *timeline) at(ticks uint64) event.Time {
	high, low := bits.Mul64(ticks-l.from.ticks, l.rate)
	return l.from.time + event.Time(high<<32|low>>32)
}
