package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// commandNames lists the commands that people type.
func commandNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(commands)), func(name string) bool { return commands[name].summary == "" })
}

func printUsage(w io.Writer) {
	fmt.Fprint(w, "sonde traces Linux programs by the names in their source.\n\n"+
		"  sudo sonde trace 'handle(r->id, r->path)' -- ./server\n\nCommands:\n")
	for _, name := range commandNames() {
		fmt.Fprintf(w, "  %-16s %s\n", name, commands[name].summary)
	}
	fmt.Fprint(w, "\nRun `sonde COMMAND --help` for a command's flags.\n")
}

// helpPrinter puts a command's usage and examples around kong's list of its flags.
func helpPrinter(name string) kong.HelpPrinter {
	return func(options kong.HelpOptions, ctx *kong.Context) error {
		cmd, lead := commands[name], "Usage:"
		for _, usage := range cmd.usage {
			fmt.Fprintf(ctx.Stdout, "%6s sonde %s %s\n", lead, name, usage)
			lead = "or:"
		}
		options.NoAppSummary = len(cmd.usage) > 0
		if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
			return err
		}
		printExamples(ctx.Stdout, name)
		return nil
	}
}

func printExamples(w io.Writer, name string) {
	for i, e := range commands[name].examples {
		if i == 0 {
			fmt.Fprint(w, "\nExamples:\n")
		}
		fmt.Fprintf(w, "  # %s\n  %s\n", e.purpose, e.command)
	}
}

// dialectHelp returns what a command with its own parser prints for --help.
func dialectHelp(name string) (string, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer r.Close()
	go func() {
		defer w.Close()
		env := newEnv(w, w)
		_ = commands[name].dialect(env, []string{"--help"}) // Only its text is wanted.
		_ = env.out.Flush()
	}()
	help, err := io.ReadAll(r)
	return strings.TrimSpace(string(help)), err
}
