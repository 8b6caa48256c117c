// Package view holds what `sonde trace` and `sonde report` print: lines, the
// call tree, the table of functions, histograms, counts and sums, each as text and as
// JSON, and the selection of events in front of them.
//
// Every view is an [event.Writer] that passes over Notes.
package view

import (
	"errors"
	"io"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Options are common to the views.
type Options struct {
	JSON bool
	// Stacks shows stacks in text, and splits tables by stack. JSON lines always have them.
	Stacks bool
	// Slower, if positive, keeps only the calls that took longer.
	Slower time.Duration
	// By names the values that split the rows of tables.
	By []string
	// Interval, if positive, prints the tables anew for each such stretch of time.
	Interval time.Duration
	Clock    line.Clock
	// Note takes what a reader should know that is not part of the output.
	Note func(string)
}

// Lines prints a line for each event.
func Lines(w io.Writer, o Options) event.Writer {
	var format line.Format = &line.Text{Stacks: o.Stacks, Clock: o.Clock}
	if o.JSON {
		format = &line.JSON{Clock: o.Clock}
	}
	if o.Slower > 0 {
		return &slowReturns{Writer: line.NewWriter(w, format), Options: o}
	}
	return line.NewWriter(w, format)
}

var errNoDurations = errors.New("no event has a duration\n  probe 'FUNCTION%return' to time calls")

type slowReturns struct {
	event.Writer
	Options
	events, timed bool
}

func (s *slowReturns) Write(e *event.Event) error {
	if e.Kind.HasSchema() {
		s.events, s.timed = true, s.timed || e.Flags&event.Paired != 0 || e.Kind == event.Return && e.Flags&event.Untimed == 0
		if e.Kind != event.Return || e.Duration <= s.Slower {
			return nil
		}
	}
	return s.Writer.Write(e)
}

func (s *slowReturns) Close() error {
	if s.events && !s.timed {
		s.Note("note: " + errNoDurations.Error())
	}
	return s.Writer.Close()
}
