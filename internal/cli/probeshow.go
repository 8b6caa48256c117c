package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/tracefs"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

// This file has sonde probe's listings, each in the layout that perf prints.

func (c *probeCmd) showFunctions() error {
	filter, err := c.filter("!_*")
	if err != nil {
		return err
	}
	m, err := c.open(c.file)
	if err != nil {
		return err
	}
	var names []string
	for _, s := range m.Symbols() {
		switch {
		case !s.IsFunc() || !m.ELF().IsCode(s.Addr):
		case c.mangled:
			names = append(names, s.Name)
		default:
			names = append(names, m.SymbolName(&s))
		}
	}
	if table := m.GoTable(); table != nil && !m.ELF().HasSymtab() {
		for fn := range table.Funcs() {
			names = append(names, fn.Name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		switch {
		case !filter(name):
		case c.json:
			printJSON(c.env.out, map[string]string{"function": name})
		default:
			c.println("%s", name)
		}
	}
	return nil
}

// targetOf gives a subject's file as the target of a search.
func (c *probeCmd) targetOf(s probeSubject) (*target, error) {
	m, err := c.open(s.file)
	return &target{modules: []*module.Module{m}, where: s.file}, err
}

func (c *probeCmd) showLines() error {
	// perf goes on for this many lines after the last one with code.
	const trailing = 2
	s := c.subjects[len(c.subjects)-1]
	parts := regexp.MustCompile(`(?s)^(.*?)(?::(\d{1,9})(?:([-+])(\d{1,9}))?)?$`).FindStringSubmatch(s.text)
	first, _ := strconv.Atoi(parts[2]) // Each is zero if it was left out.
	last, _ := strconv.Atoi(parts[4])
	if parts[3] == "+" {
		last += first - 1
	}
	if parts[3] != "" && last < first {
		return usageError{fmt.Errorf("%s ends before it starts", s.text)}
	}
	p, err := parseLocation(parts[1])
	if err != nil {
		return err
	}
	t, err := c.targetOf(s)
	if err != nil {
		return err
	}
	m, sources, err := findSources(t, p)
	for _, source := range sources {
		content := c.sourceText(m, source.File)
		from, to := max(1, source.Start+first), source.Start+last
		if parts[3] == "" {
			to = slices.Max(append(slices.Collect(maps.Keys(source.Lines)), from)) + trailing
		}
		switch {
		case c.json:
		case source.Function == "":
			c.println("<%s:%d>", source.File, from)
		default:
			c.println("<%s@%s:%d>", source.Function, source.File, first)
		}
		err = cmp.Or(err, c.printLines(source, content, from, to))
	}
	return err
}

func (c *probeCmd) printLines(source locspec.Source, content []string, from, to int) error {
	known := slices.Max(append(slices.Collect(maps.Keys(source.Lines)), len(content)))
	for n := from; n <= min(to, known); n++ {
		label, line := "", ""
		if len(source.Lines[n]) > 0 || n == source.Start {
			label = strconv.Itoa(n - source.Start)
		}
		if n <= len(content) {
			line = content[n-1]
		} else if label == "" {
			continue
		}
		if !c.json {
			c.println("%7s  %s", label, line)
		} else {
			printJSON(c.env.out, sourceLine{source.Function, source.File, n, label != "", line})
		}
	}
	return nil
}

// sourceText reads a source file, or the longest end of its path under --source.
func (c *probeCmd) sourceText(m *module.Module, file string) []string {
	for rest, more := file, c.source != ""; more; _, rest, more = strings.Cut(rest, "/") {
		if path := filepath.Join(c.source, rest); isRegular(path) {
			file = path
			break
		}
	}
	content, err := readSource(c.env, &c.debug, m, file)
	if err != nil {
		c.note(fmt.Sprintf("only line numbers are shown: %v; give the source's folder with -s", err))
	}
	return content
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func (c *probeCmd) showVariables() error {
	filter, err := c.filter("*")
	for _, s := range c.subjects {
		if err == nil {
			err = c.showVariablesAt(s, filter)
		}
	}
	return err
}

func (c *probeCmd) showVariablesAt(s probeSubject, filter tracefs.Filter) error {
	p, err := parseLocation(s.text)
	if err != nil {
		return err
	}
	t, err := c.targetOf(s)
	if err != nil {
		return err
	}
	m, places, err := askFirst(t, p, (*resolve.Resolver).Places)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(places, func(at locspec.Place) bool { return at.Function.Valid() || at.IsUSDT }) {
		return fmt.Errorf("%s has no debug information for %s\n  install its debug file, or fetch $arg1, $arg2... and $retval", s.file, s.text)
	}
	if !c.json {
		c.println("Available variables at %s", s.text)
	}
	planner := fetch.NewPlanner(p, m, eval.DefaultLimits, plantarget.Uprobe{})
	asPerfSpells := strings.NewReplacer("const ", "", "volatile ", "", " *const", "*", " *", "*")
	for _, at := range places {
		if c.noInlines && at.Schema.InlinedIn != "" {
			continue
		}
		var rows []string
		for _, v := range planner.Variables(at.Point) {
			switch {
			case v.Missing != "", !filter(v.Name), p.Return && v.Kind != "result":
			case !c.json:
				rows = append(rows, asPerfSpells.Replace(v.Type)+"\t"+v.Name)
			default:
				printJSON(c.env.out, variableJSON{newPlaceJSON(&at.Schema), v.Name, v.Type, v.Kind, v.Location, ""})
			}
		}
		if c.json {
			continue
		}
		if slices.Sort(rows); len(rows) == 0 {
			rows = []string{"(No matched variables)"}
		}
		function, offset := functionAndOffset(m, at.PC)
		c.println("\t@<%s+%d>", function, offset)
		for _, row := range rows {
			c.println("\t\t%s", row)
		}
	}
	return nil
}

// functionAndOffset says which function's code holds an address, and how far in.
func functionAndOffset(m *module.Module, pc addr.Linked) (string, addr.Linked) {
	if symbol, ok := m.SymbolFor(pc); ok {
		return m.SymbolName(&symbol), pc - symbol.Addr
	}
	if table := m.GoTable(); table != nil {
		if fn, ok := table.FuncAt(pc); ok {
			return fn.Name, pc - fn.Entry
		}
	}
	return "", pc
}

func (c *probeCmd) showEvents() error {
	kernel, err := tracefs.Open()
	if err != nil {
		return err
	}
	events, err := kernel.Events()
	if err = errors.Join(err, kernel.Close()); err != nil {
		return err
	}
	events, _, err = c.selectEvents(events)
	slices.SortFunc(events, func(a, b tracefs.Event) int { return cmp.Compare(a.String(), b.String()) })
	if c.json {
		return cmp.Or(err, c.printJSON("", events))
	}
	for _, e := range events {
		for i := range e.Sites {
			c.printEvent(&e, &e.Sites[i], c.describeSite(&e.Sites[i], e.Return))
		}
	}
	return err
}

// describeSite names a site from the file that is now at its path.
func (c *probeCmd) describeSite(s *tracefs.Site, isReturn bool) string {
	location, file := fmt.Sprintf("%#x", s.At), ""
	if m, err := c.open(s.Path); err == nil {
		pc, ok := m.ELF().Linked(s.At)
		if function, offset := functionAndOffset(m, pc); ok && function != "" {
			if location = function; offset != 0 {
				location += fmt.Sprintf("+%d", offset)
			}
			if frames, _ := m.Frames(nil, pc); len(frames) > 0 && frames[len(frames)-1].File != "" {
				file = "@" + frames[len(frames)-1].File
			}
		}
	}
	if isReturn {
		location += "%return"
	}
	return location + file
}
