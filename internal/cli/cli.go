// Package cli is sonde's command line, and the only code that prints or
// chooses an exit status. Each command has a file of its own.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// Exit statuses. Commands that run a program leave the low ones to it.
const (
	statusFailure     = 1
	statusUsage       = 2
	statusTraceFailed = 125
)

// runner is a command whose flags have been parsed.
type runner interface{ run(env *env) error }

// launcher is a runner that takes "-- COMMAND ARG..." and exits with that
// command's status, so that its own failures all give statusTraceFailed.
type launcher interface{ setCommand(argv []string) }

// Main runs the command line in args, which starts with the program's name,
// and returns the exit status.
func Main(args []string) int {
	env := newEnv(os.Stdout, os.Stderr)
	name, args := chooseCommand(args)
	cmd, ok := commands[name]
	switch {
	case name == "help":
		printUsage(env.stdout)
		return 0
	case name == "":
		printUsage(env.stderr)
		return statusUsage
	case !ok:
		return env.fail(unknownCommand(name), statusFailure, statusUsage)
	case cmd.dialect != nil:
		return env.fail(guarded(func() error { return cmd.dialect(env, args) }), statusFailure, statusUsage)
	}
	flags := cmd.flags()
	failure, usage := statusFailure, statusUsage
	if l, ok := flags.(launcher); ok {
		failure, usage = statusTraceFailed, statusTraceFailed
		if i := slices.Index(args, "--"); i >= 0 {
			l.setCommand(args[i+1:])
			args = args[:i]
		}
	}
	err := parseFlags(env, name, flags, args)
	if err == nil {
		err = guarded(func() error { return flags.run(env) })
	}
	return env.fail(err, failure, usage)
}

// guarded runs a command, which fails if a file shrinks under a read that has no guard of its own.
func guarded(run func() error) (err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	return run()
}

// chooseCommand splits a command line into the command's name and its arguments.
func chooseCommand(args []string) (string, []string) {
	if len(args) == 0 {
		return "", nil
	}
	for name, cmd := range commands {
		if cmd.standsIn && strings.Contains(filepath.Base(args[0]), name) {
			return name, args[1:]
		}
	}
	switch {
	case len(args) == 1:
		return "", nil
	case args[1] == "help" && len(args) > 2:
		return args[2], []string{"--help"}
	case args[1] == "-h" || args[1] == "--help":
		return "help", nil
	case args[1] == "--version":
		return "version", nil
	}
	return args[1], args[2:]
}

func parseFlags(env *env, name string, flags runner, args []string) error {
	helped := false
	parser, err := kong.New(flags,
		kong.Name("sonde "+name),
		kong.Description(commands[name].summary),
		kong.Help(helpPrinter(name)),
		kong.Writers(env.stdout, env.stderr),
		kong.Exit(func(int) { helped = true }),
		kong.WithHyphenPrefixedParameters(true))
	if err != nil {
		return err
	}
	_, err = parser.Parse(flagsFirst(parser.Model.Flags, args))
	if helped {
		return exitStatus(0)
	}
	if _, ok := errors.AsType[*kong.ParseError](err); ok {
		return usageError{fmt.Errorf("%w\n  see `sonde %s --help`", err, name)}
	}
	return err
}

// flagsFirst moves the flags ahead of the other arguments, so that they can be
// given anywhere: kong ends a list of arguments at the first flag.
func flagsFirst(known []*kong.Flag, args []string) []string {
	takesValue := func(arg string) bool { return flagTakingValue(known, arg) != nil }
	var flags, others []string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			return slices.Concat(flags, args[i:i+1], others, args[i+1:])
		case len(arg) < 2 || arg[0] != '-':
			others = append(others, arg)
		case takesValue(arg) && i+1 == len(args):
			return append(flags, arg) // Let kong say that its value is missing.
		case takesValue(arg):
			flags = append(flags, arg, args[i+1])
			i++
			// The shell splits -p $(pgrep nginx) into words.
			f := flagTakingValue(known, arg)
			for ; f.Name == "pid" && strings.HasSuffix(f.PlaceHolder, "...") && isDigits(args[i]) && i+1 < len(args) && isDigits(args[i+1]); i++ {
				flags[len(flags)-1] += "," + args[i+1]
			}
		default:
			flags = append(flags, arg)
		}
	}
	return append(flags, others...)
}

// flagTakingValue returns the flag that arg ends with, if the next argument is its value.
func flagTakingValue(known []*kong.Flag, arg string) *kong.Flag {
	if len(arg) < 2 || arg[0] != '-' {
		return nil
	}
	for _, f := range known {
		named := arg == "--"+f.Name || arg[1] != '-' && f.Short != 0 && strings.IndexRune(arg, f.Short) == len(arg)-1 && onlySwitches(known, arg[1:len(arg)-1])
		if named && !f.IsBool() {
			return f
		}
	}
	return nil
}

// onlySwitches reports whether each letter is a short flag that takes no value.
func onlySwitches(known []*kong.Flag, letters string) bool {
	return !strings.ContainsFunc(letters, func(letter rune) bool {
		return !slices.ContainsFunc(known, func(f *kong.Flag) bool { return f.Short == letter && f.IsBool() })
	})
}

func unknownCommand(name string) error {
	hint := "see `sonde help`"
	if near := text.Nearest(name, slices.Values(commandNames()), 1); len(near) > 0 {
		hint = "did you mean: sonde " + near[0]
	}
	return usageError{fmt.Errorf("no command %q\n  %s", name, hint)}
}
