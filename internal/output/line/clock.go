package line

import (
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// Clock prints times. The zero Clock gives seconds from the recording's start.
type Clock struct {
	// Start, unless zero, is the wall-clock time of time 0, and asks for wall-clock times.
	Start time.Time
}

// Append appends a time for people, in the local time zone.
func (c *Clock) Append(dst []byte, t event.Time) []byte {
	if c.Start.IsZero() {
		return AppendTime(dst, t)
	}
	return c.Start.Add(time.Duration(t)).Local().AppendFormat(dst, "2006-01-02T15:04:05.000000")
}

// AppendMember appends a comma and a JSON member with the wall-clock time, if that is asked for.
func (c *Clock) AppendMember(dst []byte, key string, t event.Time) []byte {
	if c.Start.IsZero() {
		return dst
	}
	dst = append(AppendKey(dst, key), '"')
	return append(c.Start.Add(time.Duration(t)).Local().AppendFormat(dst, "2006-01-02T15:04:05.000000000Z07:00"), '"')
}
