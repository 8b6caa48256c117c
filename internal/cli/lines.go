package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/locate"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

type linesCmd struct {
	Where placeFlags `embed:""`
}

const (
	// linesAround is how many lines are shown on each side of a FILE:LINE.
	linesAround = 8
	// maxSourceSize is the most bytes of a source file that are read.
	maxSourceSize = 64 << 20
)

// sourceLine is one line of a listing.
type sourceLine struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	Probe    bool   `json:"probe"`
	Text     string `json:"text,omitempty"`
}

func (c *linesCmd) run(env *env) error {
	t, p, err := c.Where.openAt(env)
	if err != nil {
		return err
	}
	defer t.close()
	m, sources, err := findSources(t, p)
	if err != nil {
		return err
	}
	for _, s := range sources {
		if !c.Where.JSON {
			fmt.Fprintln(env.out, text.Safe(strings.TrimSpace(s.Function+" "+s.File)))
		}
		for _, line := range listSource(env, &c.Where.Debug, m, s, &p.Location) {
			if !c.Where.JSON {
				printSourceLine(env.out, line.Line, line)
			} else {
				printJSON(env.out, line)
			}
		}
	}
	return nil
}

func findSources(t *target, p *spec.Probe) (*module.Module, []locspec.Source, error) {
	asLine := *p // So that an error speaks of files and debug information.
	asLine.Location.Kind = spec.AtLine
	return askFirst(t, &asLine, (*resolve.Resolver).Sources)
}

// printSourceLine prints a line, with a number only if it can be probed.
func printSourceLine(w io.Writer, number int, line sourceLine) {
	label := ""
	if line.Probe {
		label = fmt.Sprint(number)
	}
	fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("%6s  %s", label, text.Safe(strings.ReplaceAll(line.Text, "\t", "    "))), " "))
}

// listSource returns the lines of a function, of a whole file, or around the
// line that a location names. Without the file, it gives those that have code.
func listSource(env *env, debug *debugFlags, m *module.Module, s locspec.Source, l *spec.Location) []sourceLine {
	numbers := slices.Sorted(maps.Keys(s.Lines))
	content, err := readSource(env, debug, m, s.File)
	if err != nil {
		env.note(fmt.Sprintf("note: only line numbers are shown: %v", err))
	}
	first, last := 1, max(len(content), slices.Max(append(numbers, 0)))
	switch {
	case l.Kind == spec.AtLine && s.Function == "":
		first, last = max(1, l.Line-linesAround), l.Line+linesAround
	case s.Function != "":
		first, last = s.Start, slices.Max(append(numbers, s.Start))
		if last < len(content) && strings.TrimSpace(content[last]) == "}" {
			last++
		}
	}
	for n := first; n <= min(last, len(content)); n++ {
		numbers = append(numbers, n)
	}
	slices.Sort(numbers)
	var lines []sourceLine
	for _, n := range slices.Compact(numbers) {
		if n < first || n > last {
			continue
		}
		line := sourceLine{Function: s.Function, File: s.File, Line: n, Probe: len(s.Lines[n]) > 0}
		if n <= len(content) {
			line.Text = content[n-1]
		}
		lines = append(lines, line)
	}
	return lines
}

// readSource asks debuginfod for a file that is not here.
func readSource(env *env, debug *debugFlags, m *module.Module, path string) ([]string, error) {
	var content []byte
	f, err := locate.OpenIn(debug.Sysroot, path)
	if err == nil {
		defer f.Close()
		content, err = io.ReadAll(io.LimitReader(f, maxSourceSize))
	} else if client := debuginfodClient(env); client != nil {
		var failed error
		if content, failed = client.Source(m.ELF().BuildID(), path, maxSourceSize); content != nil || failed != nil {
			err = failed
		}
	}
	if err != nil {
		return nil, err
	}
	return strings.Split(strings.TrimSuffix(strings.ReplaceAll(string(content), "\r\n", "\n"), "\n"), "\n"), nil
}
