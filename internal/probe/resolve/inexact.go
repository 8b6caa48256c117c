package resolve

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// source is what all copies of a function or line have in common.
type source struct {
	function, file string
	line           int
}

func sourceOf(s *event.Schema) source { return source{s.Function, s.File, s.Line} }

// skippedCopy is why a count is too low if a copy has no site. That has a note of
// its own, and sorts before any other reason.
const skippedCopy = "a copy was skipped"

// markInexact marks all copies of what has one whose count cannot be trusted,
// since that very copy may give no event at all.
func (pl *planner) markInexact() {
	var example *event.Schema
	noted := map[source]bool{}
	for _, start := range pl.plan.Starts() {
		s := start.Schema
		why := pl.inexact[sourceOf(s)]
		if s.Inexact = why != ""; s.Inexact && why != skippedCopy {
			if noted[sourceOf(s)] = true; example == nil {
				example = s
			}
		}
	}
	if len(noted) > 1 {
		pl.note(fmt.Sprintf("the counts of %d of the matches, such as %s, may be off in optimized code; tables mark them", len(noted), example.Function))
	} else if l := &pl.probe.Location; example != nil {
		name := example.Function
		if !l.Glob {
			name = pl.probe.Text[l.Start:l.End]
		}
		pl.note(fmt.Sprintf("the count of %s may be off: %s", name, pl.inexact[sourceOf(example)]))
	}
}
