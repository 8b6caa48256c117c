package record

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sonde-trace/sonde/internal/capture/inprocess"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// scripted is a source whose clock moves on by step at each Poll.
type scripted struct {
	events          []event.Event
	watermark, step event.Time
}

func (s *scripted) Poll(time.Duration) (event.Time, error) {
	s.watermark += s.step
	return s.watermark, nil
}

func (s *scripted) Next(e *event.Event, upTo event.Time) bool {
	if len(s.events) == 0 || s.events[0].Time > min(upTo, s.watermark) {
		return false
	}
	*e, s.events = s.events[0], s.events[1:]
	return true
}

func TestMergeIsAStableSort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type key struct {
			time   event.Time
			source int32
		}
		var want, got []key
		var all Source
		for id := range int32(3) {
			s := &scripted{step: event.Time(rapid.IntRange(1, 9).Draw(t, "step"))}
			for _, at := range slices.Sorted(slices.Values(rapid.SliceOf(rapid.IntRange(1, 30)).Draw(t, "times"))) {
				s.events = append(s.events, event.Event{Time: event.Time(at), PID: id})
				want = append(want, key{event.Time(at), id})
			}
			if all == nil {
				all = s
			} else {
				all = &merged{busy: s, quiet: all}
			}
		}
		slices.SortStableFunc(want, func(a, b key) int { return int(a.time - b.time) })
		for range 30 {
			var e event.Event
			for watermark, _ := all.Poll(0); all.Next(&e, watermark); {
				got = append(got, key{e.Time, e.PID})
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestRecordingWithNoProbesNeedsNoPrivileges(t *testing.T) {
	s, err := Open(Config{
		Command: []string{testprog.Need(t, "sh"), "-c", `/bin/sleep 0.3; exit $STATUS`}, Env: []string{"STATUS=5"},
		Inside: inprocess.Request{Loader: true},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	seen := map[event.Kind]bool{}
	var e event.Event
	for err = s.Read(&e); err == nil; err = s.Read(&e) {
		seen[e.Kind] = true
	}
	for _, kind := range []event.Kind{event.Map, event.Dlopen, event.Tick, event.Exit} {
		if !seen[kind] {
			t.Errorf("there was no %v event", kind)
		}
	}
	if s.Wait().Code != 5 || !errors.Is(err, io.EOF) {
		t.Errorf("the command exited %d; the events ended with %v", s.Wait(), err)
	}
}
