package view

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/cache"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/calls"
)

// Selection says which events a view sees. To the view, the others were never
// recorded. The zero value selects everything.
type Selection struct {
	PIDs []int32
	// From and Until bound the time, both inclusive.
	From, Until *event.Time
	// Only and Skip are globs for an event's function or name. Skip wins.
	Only, Skip []string
	// MaxDepth, if positive, keeps that many levels of the calls that remain.
	MaxDepth int
}

// Select puts a selection in front of a writer.
func Select(next event.Writer, s Selection) event.Writer {
	if len(s.PIDs)+len(s.Only)+len(s.Skip) == 0 && s.From == nil && s.Until == nil && s.MaxDepth <= 0 {
		return next
	}
	return &selector{Writer: next, Selection: s}
}

type selector struct {
	event.Writer
	Selection
	names cache.ByPointer[event.Schema, bool]
	depth calls.Nester
}

func (s *selector) Write(e *event.Event) error {
	if !s.keeps(e) {
		return nil
	}
	return s.Writer.Write(e)
}

func (s *selector) keeps(e *event.Event) bool {
	if e.Kind == event.Note || e.Kind == event.Tick {
		return true
	}
	if s.Until != nil && e.Time > *s.Until {
		return false
	}
	hit := e.Kind.HasSchema()
	// History stays, since a process inherits what others mapped before.
	if hit || e.Kind == event.Lost {
		anyProcess := e.Kind == event.Lost && e.TID == 0
		if len(s.PIDs) > 0 && !anyProcess && !slices.Contains(s.PIDs, e.PID) {
			return false
		}
		if hit && !s.keepsName(e.Schema) {
			return false
		}
	}
	if s.MaxDepth > 0 && s.depth.Add(e) >= s.MaxDepth {
		return false
	}
	return s.From == nil || e.Time >= *s.From || !hit && e.Kind != event.Lost
}

func (s *selector) keepsName(schema *event.Schema) bool {
	if len(s.Only)+len(s.Skip) == 0 {
		return true
	}
	if keep, ok := s.names.Get(schema); ok {
		return keep
	}
	matches := func(glob string) bool { return text.Match(glob, schema.Function) || text.Match(glob, schema.Name) }
	keep := (len(s.Only) == 0 || slices.ContainsFunc(s.Only, matches)) && !slices.ContainsFunc(s.Skip, matches)
	return s.names.Put(schema, keep, 0)
}
