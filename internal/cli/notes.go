package cli

import (
	"fmt"
	"strings"
	"sync"

	"github.com/sonde-trace/sonde/internal/core/event"
)

// maxNotes bounds the notes that wait to be printed, and those that wait to be stored.
const maxNotes = 1 << 14

// noteQueue prints notes on a goroutine of its own. They come from code that
// has a process paused, which a blocked terminal must not keep waiting.
type noteQueue struct {
	env      *env
	printing sync.Mutex

	mu                  sync.Mutex
	unprinted, unstored noteList
}

// noteList keeps the first notes, and counts the rest.
type noteList struct {
	notes   []string
	dropped int
}

func (l *noteList) add(note string) {
	if len(l.notes) < maxNotes {
		l.notes = append(l.notes, note)
	} else {
		l.dropped++
	}
}

func (q *noteQueue) take(l *noteList) []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	notes := l.notes
	if l.dropped > 0 {
		notes = append(notes, fmt.Sprintf("warning: %d more notes came too fast to be kept", l.dropped))
	}
	*l = noteList{}
	return notes
}

// add prints a note soon.
func (q *noteQueue) add(note string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.unprinted.add(note); len(q.unprinted.notes) == 1 {
		go q.flush()
	}
}

// store keeps a note for the trace, whose reader must learn what the recording missed.
func (q *noteQueue) store(note string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unstored.add(note)
}

func (q *noteQueue) addAndStore(note string) {
	q.add(note)
	q.store(note)
}

// flush returns once the notes so far are printed.
func (q *noteQueue) flush() {
	q.printing.Lock()
	defer q.printing.Unlock()
	for _, note := range q.take(&q.unprinted) {
		q.env.note(note)
	}
}

// writeStored gives w the notes that were stored since the last call.
func (q *noteQueue) writeStored(w event.Writer, now event.Time) error {
	for _, note := range q.take(&q.unstored) {
		e := event.Event{Kind: event.Note, Time: now, Text: strings.TrimPrefix(note, "note: ")}
		if text, ok := strings.CutPrefix(note, "warning: "); ok {
			e.Text, e.Flags = text, event.Warning
		}
		if err := w.Write(&e); err != nil {
			return err
		}
	}
	return nil
}

// severity returns the words that go before a Note's text.
func severity(note *event.Event) string {
	if note.Flags&event.Warning != 0 {
		return "warning: "
	}
	return "note: "
}
