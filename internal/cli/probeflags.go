package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/getopt"
)

// probeFlags are perf probe's.
type probeFlags struct {
	// actions has the short name of each action that was given.
	actions []byte
	// subjects are the probes of -a and -D, and the locations of -L and -V.
	subjects []probeSubject
	// patterns select functions, variables or events, and any of them may match.
	patterns []string
	file     string
	source   string
	debug    debugFlags

	maxSites                                                             int
	force, dryRun, quiet, noInlines, mangled, fastReturns, json, helping bool
}

type probeSubject struct{ file, text string }

func (f *probeFlags) options() []getopt.Option {
	action := func(names, value, help string) getopt.Option {
		return getopt.Option{Names: names, Value: value, Help: help, Set: func(v string) error { f.addAction(names[0], v); return nil }}
	}
	refused := func(names, why string) getopt.Option {
		return getopt.Option{Names: names, Value: "[VALUE]", Set: func(string) error { return errors.New(why) }}
	}
	return []getopt.Option{
		getopt.String("x exec", "FILE", "The executable or library for the probes that follow.", &f.file),
		action("F funcs", "[FILTER]", "List the functions."),
		action("L line", "LINES", "Show the lines that can be probed: FUNC[:N[-M|+COUNT]] or FILE:N[-M|+COUNT]."),
		action("V vars", "LOCATION", "Show the variables that can be read there."),
		action("D definition", "PROBE", "Print the kernel's definition of an event, and change nothing."),
		action("a add", "PROBE", "Define an event: [[GROUP:]EVENT=]LOCATION [[NAME=]ARG[:TYPE]]... It stays until --del."),
		action("d del", "FILTER", "Remove the user-space events that match [GROUP:]EVENT."),
		action("l list", "[FILTER]", "List the user-space events."),
		getopt.List("filter", "FILTER", "Globs joined by ! & | ( ), for -F and -V.", &f.patterns),
		getopt.Switch("f force", "Number an event whose name is taken.", &f.force, true),
		getopt.Switch("n dry-run", "Say what --add and --del would do.", &f.dryRun, true),
		getopt.Switch("q quiet", "Print no notes or confirmations.", &f.quiet, true),
		getopt.Switch("v verbose", "", &f.quiet, false),
		getopt.Switch("no-inlines", "Leave inlined copies out.", &f.noInlines, true),
		getopt.Switch("demangle", "", &f.mangled, false),
		getopt.Switch("no-demangle", "List symbols as the linker has them.", &f.mangled, true),
		getopt.Switch("fast-returns", "Use the kernel's return probe in C++ and Rust too, although an exception then crashes the program.", &f.fastReturns, true),
		{Names: "max-probes", Value: "N", Help: "The most sites of one probe (128).", Set: func(v string) (err error) {
			if f.maxSites, err = strconv.Atoi(v); err != nil || f.maxSites < 1 {
				return fmt.Errorf("it takes a number above zero, not %q", v)
			}
			return nil
		}},
		getopt.String("s source", "DIR", "Also look for source files in this folder.", &f.source),
		getopt.List("debug-dir", "DIR", "Also look for debug files in this folder.", &f.debug.DebugDir),
		getopt.String("symfs", "DIR", "Look for debug files and sources under this root.", &f.debug.Sysroot),
		getopt.Switch("json", "Print a JSON object on each line.", &f.json, true),
		getopt.Switch("h help", "Show this help.", &f.helping, true),
		refused("k vmlinux m module", "that is for the kernel's own code; sonde probes only user space"),
		refused("externs range cache bootconfig target-ns", "sonde probe does not have this option of perf's"),
	}
}

func (f *probeFlags) addAction(action byte, value string) {
	if !slices.Contains(f.actions, action) {
		f.actions = append(f.actions, action)
	}
	switch {
	case !strings.ContainsRune("Fdl", rune(action)):
		f.subjects = append(f.subjects, probeSubject{f.file, value})
	case value != "" || action == 'd':
		f.patterns = append(f.patterns, value)
	}
}

func parseProbeFlags(args []string) (*probeFlags, error) {
	f := &probeFlags{maxSites: 128}
	words, err := getopt.Parse(f.options(), args)
	if err != nil {
		return nil, err
	}
	// As in perf, the other words are one probe, perhaps after its file.
	if len(words) > 0 && f.file == "" && strings.Contains(words[0], "/") && !strings.Contains(words[0], ":") {
		f.file, words = words[0], words[1:]
	}
	if len(words) > 0 {
		f.addAction('a', strings.Join(words, " "))
	}
	for i := range f.subjects {
		f.subjects[i].file = cmp.Or(f.subjects[i].file, f.file)
	}
	slices.Sort(f.actions)
	switch {
	case f.helping:
	case len(f.actions) == 0:
		return nil, errors.New("give a probe to add, or one of -F, -L, -V, -D, --del and --list")
	case len(f.actions) > 1 && string(f.actions) != "ad":
		return nil, fmt.Errorf("-%c does not go with -%c; put a probe and its values in one pair of quotes", f.actions[0], f.actions[1])
	}
	return f, nil
}
