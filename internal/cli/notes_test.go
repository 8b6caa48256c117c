package cli

import (
	"strings"
	"testing"
)

func TestNotesPastTheLimitAreCounted(t *testing.T) {
	var q noteQueue
	for range maxNotes + 5 {
		q.store("note: one")
	}
	notes := q.take(&q.unstored)
	if last := notes[len(notes)-1]; len(notes) != maxNotes+1 || !strings.Contains(last, "5 more notes") {
		t.Errorf("%d notes, ending with %q", len(notes), last)
	}
}
