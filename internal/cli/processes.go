package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/record"
)

// processList is the IDs and names given to -p.
type processList struct {
	ids   []int32
	names []string
}

func (l *processList) given() bool { return len(l.ids)+len(l.names) > 0 }

func (l *processList) Decode(ctx *kong.DecodeContext) error {
	var text string
	if err := ctx.Scan.PopValueInto("process", &text); err != nil {
		return err
	}
	if strings.Trim(text, ", \t\n") == "" {
		return errors.New("it is empty; give a process's ID or name")
	}
	for item := range strings.SplitSeq(text, ",") {
		words := strings.Fields(item)
		if slices.ContainsFunc(words, func(word string) bool { return !isDigits(word) }) {
			l.names = append(l.names, strings.TrimSpace(item))
			continue
		}
		for _, word := range words {
			id, err := strconv.ParseInt(word, 10, 32)
			if err != nil {
				return fmt.Errorf("%s is too large for a process's ID", word)
			}
			l.ids = append(l.ids, int32(id))
		}
	}
	return nil
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// findProcesses turns -p and --children into the processes of a recording.
func (f *liveFlags) findProcesses(c *record.Config) error {
	if !f.Processes.given() {
		return nil
	}
	running, err := proc.Survey()
	if err != nil {
		return err
	}
	c.Descendants = f.Children
	for _, name := range f.Processes.names {
		named := running.Named(name)
		if len(named) == 0 {
			return fmt.Errorf("no process is named %q\n  %s", name, suggestProcess(running, name))
		}
		c.Found = append(c.Found, named...)
	}
	switch children := running.Descendants(slices.Concat(f.Processes.ids, c.Found)); {
	case f.Children:
		c.Found = append(c.Found, children...)
	case len(children) == 1 && !f.NoFollow:
		c.Note("note: 1 child process that runs already is left out; --children includes it")
	case len(children) > 1 && !f.NoFollow:
		c.Note(fmt.Sprintf("note: %d child processes that run already are left out; --children includes them", len(children)))
	}
	c.Found = slices.DeleteFunc(c.Found, func(pid int32) bool { return slices.Contains(f.Processes.ids, pid) })
	c.PIDs = slices.Concat(f.Processes.ids, c.Found)
	return nil
}

func suggestProcess(running proc.Running, name string) string {
	for _, p := range running {
		if strings.Contains(p.Name, name) {
			return "did you mean: " + p.Name
		}
	}
	return "give a name as `ps -e` shows it, or a process's ID"
}
