package tracepoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/probe/lower"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestAnEventInUseKeepsAllItsSites(t *testing.T) {
	testprog.NeedRoot(t)
	g, err := NewGroup()
	testprog.Check(t, err)
	defer g.Close()
	file := filepath.Join(t.TempDir(), "code")
	testprog.Check(t, os.WriteFile(file, make([]byte, 4096), 0o600))
	e, err := g.Define(file, []lower.Probe{{At: 16}, {At: 32}})
	testprog.Check(t, err)
	sites := func() int {
		text, err := os.ReadFile(g.path(definitions))
		testprog.Check(t, err)
		return strings.Count(string(text), e.name+" "+file)
	}
	user, err := e.PlaceOnce(os.Getpid())
	testprog.Check(t, err)
	if e.Close(); !g.sweep() || sites() != 2 {
		t.Errorf("an event in use has %d of its 2 sites left", sites())
	}
	unix.Close(user)
	if g.sweep(); sites() != 0 {
		t.Errorf("an idle event still has %d sites", sites())
	}
}
