// Package view holds what `sonde trace` and `sonde report` print: lines, the
// call tree, the table of functions, histograms and counts, each as text and as
// JSON, and the selection of events in front of them.
//
// Every view is an [event.Writer] that passes over Notes.
package view

import (
	"errors"
	"io"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Options are common to the views.
type Options struct {
	JSON bool
	// Stacks shows stacks in text, and counts by stack. JSON lines always have them.
	Stacks bool
	// Slower, if positive, keeps only the calls that took longer.
	Slower time.Duration
	// Note takes what a reader should know that is not part of the output.
	Note func(string)
}

// Lines prints a line for each event.
func Lines(w io.Writer, o Options) event.Writer {
	var format line.Format = &line.Text{Stacks: o.Stacks}
	if o.JSON {
		format = &line.JSON{}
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

// summary is a view that prints when the events end.
type summary struct {
	nester calls.Nester
	gaps   calls.Gaps
	out    *line.Buffer
	note   func(string)
	print  func() error
	// check fails if there were events, but none that the view applies to.
	check  func() error
	warned bool
}

func newSummary(w io.Writer, o Options) *summary {
	return &summary{nester: calls.Nester{Slower: o.Slower}, out: line.NewBuffer(w), note: o.Note, check: func() error { return nil }}
}

func (s *summary) Write(e *event.Event) error {
	s.gaps.Add(e)
	s.nester.Add(e)
	// A live run should not have to end for its user to learn of a typo.
	if e.Kind == event.Tick && !s.warned && e.Time > event.Time(2*time.Second) {
		if err := s.check(); err != nil {
			s.note("warning: so far, " + err.Error())
			s.warned = true
		}
	}
	return nil
}

func (s *summary) WriteBatch(batch *event.Event) error {
	s.nester.AddBatch(batch)
	return nil
}

func (s *summary) Close() error {
	s.nester.Close()
	if err := s.check(); err != nil {
		return err
	}
	if err := s.print(); err != nil {
		return err
	}
	err := s.out.Flush()
	if warning := s.gaps.String(); warning != "" {
		s.note("warning: " + warning + ", so the counts are too low")
	}
	return err
}
