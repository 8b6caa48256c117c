package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sonde-trace/sonde/internal/capture/tracefs"
	"github.com/sonde-trace/sonde/internal/core/getopt"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

// probeCmd is one run of sonde probe.
type probeCmd struct {
	*probeFlags
	env     *env
	modules map[string]*module.Module
}

func runProbe(env *env, args []string) error {
	flags, err := parseProbeFlags(args)
	if err != nil {
		return usageError{fmt.Errorf("%w\n  see `sonde probe --help`", err)}
	}
	c := &probeCmd{flags, env, map[string]*module.Module{}}
	if c.helping {
		fmt.Fprintf(c.env.out, "Usage: sonde probe -x FILE [flags] [PROBE]\n\n%s\n\nFlags:\n%s", commands["probe"].summary, getopt.Help(c.options()))
		printExamples(c.env.out, "probe")
	} else {
		err = map[byte]func() error{
			'F': c.showFunctions, 'L': c.showLines, 'V': c.showVariables, 'l': c.showEvents,
			'D': c.showDefinitions, 'a': c.change, 'd': c.change,
		}[c.actions[0]]()
	}
	for _, m := range c.modules {
		m.Close()
	}
	return err
}

// println prints a line that may have text from a file.
func (c *probeCmd) println(format string, args ...any) {
	for i, column := range strings.Split(fmt.Sprintf(format, args...), "\t") {
		fmt.Fprint(c.env.out, strings.Repeat("\t", min(i, 1)), text.Safe(column))
	}
	fmt.Fprintln(c.env.out)
}

// eventJSON is one site of a kernel event.
type eventJSON struct {
	// Change is "added" or "removed", for --add and --del.
	Change     string   `json:"change,omitempty"`
	Event      string   `json:"event"`
	Object     string   `json:"object"`
	Offset     string   `json:"offset"`
	Args       []string `json:"args,omitempty"`
	Definition string   `json:"definition"`
}

func (c *probeCmd) printJSON(change string, events []tracefs.Event) error {
	for _, e := range events {
		for _, s := range e.Sites {
			row := eventJSON{change, e.String(), s.Path, fmt.Sprintf("%#x", s.At), s.ArgNames(), e.Definition(&s)}
			printJSON(c.env.out, row)
		}
	}
	return nil
}

func (c *probeCmd) note(message string) {
	if !c.quiet {
		c.env.note("note: " + message)
	}
}

func (c *probeCmd) open(file string) (*module.Module, error) {
	if file == "" {
		return nil, usageError{errors.New("name an executable or library with -x; sonde does not probe the kernel")}
	}
	if c.modules[file] == nil {
		m, err := module.Open(file, c.debug.moduleOptions(c.env))
		if err != nil {
			return nil, err
		}
		c.modules[file] = m
	}
	return c.modules[file], nil
}

// filter joins the patterns that were given, or else uses the default.
func (c *probeCmd) filter(byDefault string) (tracefs.Filter, error) {
	if len(c.patterns) > 0 {
		byDefault = strings.Join(c.patterns, " | ")
	}
	filter, err := tracefs.ParseFilter(byDefault)
	if err != nil {
		return nil, usageError{err}
	}
	return filter, nil
}

// define returns the events of every probe, and for each the probe's text.
func (c *probeCmd) define() (events []tracefs.Event, texts []string, err error) {
	options := tracefs.Options{NoInlines: c.noInlines, FastReturns: c.fastReturns, MaxSites: c.maxSites, Note: c.note}
	for _, s := range c.subjects {
		request, err := tracefs.ParseRequest(s.text)
		if err != nil {
			return nil, nil, usageError{err}
		}
		p := request.Probe()
		p.Object = cmp.Or(p.Object, s.file)
		m, err := c.open(p.Object)
		if err != nil {
			return nil, nil, err
		}
		more, err := tracefs.Define(request, m, options)
		if errors.Is(err, resolve.ErrNotFound) {
			err = resolve.NotFound(p, p.Object, []*module.Module{m})
		}
		if err != nil {
			return nil, nil, err
		}
		events, texts = append(events, more...), append(texts, slices.Repeat([]string{p.Text[p.Location.Start:p.Location.End]}, len(more))...)
	}
	return events, texts, nil
}

func (c *probeCmd) showDefinitions() error {
	events, _, err := c.define()
	tracefs.MakeNamesUnique(events, nil)
	if c.json {
		return cmp.Or(err, c.printJSON("", events))
	}
	for _, e := range events {
		for i := range e.Sites {
			c.println("%s", e.Definition(&e.Sites[i]))
		}
	}
	return err
}

// change carries out --del and then --add.
func (c *probeCmd) change() error {
	added, locations, err := c.define()
	if err != nil {
		return err
	}
	kernel, err := tracefs.Open()
	if err != nil {
		return err
	}
	defer kernel.Close()
	kept, err := kernel.Events()
	if err != nil {
		return err
	}
	var removed []tracefs.Event
	if slices.Contains(c.actions, 'd') {
		if removed, kept, err = c.selectEvents(kept); err != nil {
			return err
		}
		if len(removed) == 0 && len(added) == 0 {
			return fmt.Errorf("no event matches %q\n  `sonde probe --list` shows them", strings.Join(c.patterns, " | "))
		}
	}
	for _, e := range added {
		if !c.force && slices.ContainsFunc(kept, func(other tracefs.Event) bool { return other.String() == e.String() }) {
			return fmt.Errorf("event %s already exists\n  remove it with `sonde probe --del %[1]s`, name the new one as in NAME=..., or give --force", &e)
		}
	}
	tracefs.MakeNamesUnique(added, kept)
	if !c.dryRun {
		// A signal must not leave half of the change behind.
		held := make(chan os.Signal, 1)
		signal.Notify(held, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		defer signal.Stop(held)
		if err := kernel.Change(removed, added); err != nil {
			return err
		}
	}
	if c.json {
		return cmp.Or(c.printJSON("removed", removed), c.printJSON("added", added))
	}
	if !c.quiet {
		c.confirm(removed, added, locations)
	}
	return nil
}

// selectEvents divides events into those that the patterns match and the others.
func (c *probeCmd) selectEvents(all []tracefs.Event) (matching, others []tracefs.Event, err error) {
	filter, err := c.filter("*")
	if err != nil {
		return nil, nil, err
	}
	// A pattern may leave the group out. To exclude an event, it must then be
	// tried on one form of the name only.
	patterns := strings.Join(c.patterns, " ")
	negates, grouped := strings.Contains(patterns, "!"), strings.Contains(patterns, ":")
	for _, e := range all {
		if (!negates || !grouped) && filter(e.Name) || (!negates || grouped) && filter(e.String()) {
			matching = append(matching, e)
		} else {
			others = append(others, e)
		}
	}
	return matching, others, nil
}

func (c *probeCmd) confirm(removed, added []tracefs.Event, locations []string) {
	didRemove, didAdd := "Removed", "Added"
	if c.dryRun {
		didRemove, didAdd = "Would remove", "Would add"
	}
	for i := range removed {
		c.println("%s event: %s", didRemove, &removed[i])
	}
	if len(added) == 0 {
		return
	}
	c.println("%s new event%s:", didAdd, strings.Repeat("s", min(1, len(added)-1)))
	var names []string
	for i := range added {
		e := &added[i]
		if sites := len(e.Sites); sites > 1 {
			locations[i] += fmt.Sprintf(", %d sites,", sites)
		}
		c.printEvent(e, &e.Sites[0], locations[i])
		names = append(names, e.String())
	}
	if !c.dryRun {
		c.println("")
		c.println("Record with:  perf record -e %s -- COMMAND", strings.Join(names, ","))
		c.println("Remove with:  sonde probe --del %s", strings.Join(names, " --del "))
	}
}

func (c *probeCmd) printEvent(e *tracefs.Event, s *tracefs.Site, location string) {
	with := ""
	if len(s.Args) > 0 {
		with = " with " + strings.Join(s.ArgNames(), " ")
	}
	c.println("  %-20s (on %s in %s%s)", e, location, s.Path, with)
}
