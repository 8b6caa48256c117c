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

// guide is what --help and the manual page say of a command besides its flags.
type guide struct {
	usage    []string
	examples []example
}

type example struct{ purpose, command string }

const liveUsage = "[FLAG...] PROBE... (-- COMMAND [ARG...] | -p PID | -a)"

var guides = map[string]guide{
	"trace": {[]string{liveUsage}, []example{
		{"Each call of a function, with two members of its parameter", "sudo sonde trace 'handle(r->id, r->path)' -- ./srv"},
		{"Failed calls in a running process, with results and durations", "sudo sonde trace 'handle%return if $retval < 0' -p 4121"},
		{"Local variables at a line", "sudo sonde trace 'srv.c:25(sum, delay)' -- ./srv"},
		{"Who calls malloc", "sudo sonde trace -s --count 'libc:malloc()' -- ./srv"},
		{"Every call in a program built with -finstrument-functions, without root", "sonde trace --calls --tree -- ./srv"},
	}},
	"record": {[]string{liveUsage}, []example{
		{"Ten seconds of a running process's calls, with stacks", "sudo sonde record -s -d 10s 'handle%return' -p 4121"},
		{"What led up to a slow request", "sudo sonde record --last 10s --stop-on 'handle%return if $duration > 50ms' '*@srv.c%return' -p srv"},
	}},
	"report": {[]string{"[FLAG...] [TRACE]"}, []example{
		{"Where the time went", "sonde report --top"},
		{"A page with a timeline and a flame graph", "sonde report --html report.html trace.sonde"},
		{"Another tool's recording", "sonde report -s perf.data"},
	}},
	"convert": {[]string{"--to FORMAT -o OUT [FLAG...] TRACE..."}, []example{
		{"A timeline for Perfetto", "sonde convert --to perfetto -o run.pftrace trace.sonde"},
		{"One table of many hosts' traces", "sonde convert --to parquet -o fleet.parquet hosts/*.sonde"},
	}},
	"list": {[]string{"[FLAG...] (FILE | -p PID) [PATTERN]"}, []example{
		{"The functions of one source file", "sonde list ./srv '*@srv.c'"},
	}},
	"lines": {[]string{"[FLAG...] (FILE | -p PID) LOCATION"}, []example{
		{"Which of a function's lines can be probed", "sonde lines ./srv handle"},
	}},
	"vars": {[]string{"[FLAG...] (FILE | -p PID) LOCATION"}, []example{
		{"What can be read at a line", "sonde vars ./srv srv.c:25"},
	}},
	"symbolize": {[]string{"[FLAG...] (FILE | -p PID) [ADDRESS...]", "[FLAG...] TRACE --pid PID [--at TIME] [ADDRESS...]"}, []example{
		{"An address in a file", "sonde symbolize ./srv 0x1280"},
		{"An address as a traced process saw it", "sonde symbolize trace.sonde --pid 4121 --at 0.2 0x7f18dccf7109"},
	}},
	"maps": {[]string{"[FLAG...] (FILE | TRACE | -p PID | -a)"}, []example{
		{"Which library held which range, and when", "sonde maps trace.sonde"},
	}},
	"probe": {examples: []example{
		{"What can be fetched at a line", "sonde probe -x ./srv -V handle:4"},
		{"An event for perf record -e probe_srv:handle", "sudo sonde probe -x ./srv --add 'handle r->id r->path:string'"},
		{"Remove it", "sudo sonde probe --del probe_srv:handle"},
	}},
	"completion": {[]string{"(bash | zsh | fish)"}, []example{
		{"In ~/.bashrc, or after compinit in ~/.zshrc with zsh for bash", `eval "$(sonde completion bash)"`},
		{"In fish's config.fish", "sonde completion fish | source"},
	}},
	"doctor":  {usage: []string{"[--json]"}},
	"version": {usage: []string{"[--json]"}},
}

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

// helpPrinter puts a command's guide around kong's list of its flags.
func helpPrinter(name string) kong.HelpPrinter {
	return func(options kong.HelpOptions, ctx *kong.Context) error {
		g, lead := guides[name], "Usage:"
		for _, usage := range g.usage {
			fmt.Fprintf(ctx.Stdout, "%6s sonde %s %s\n", lead, name, usage)
			lead = "or:"
		}
		options.NoAppSummary = len(g.usage) > 0
		if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
			return err
		}
		printExamples(ctx.Stdout, name)
		return nil
	}
}

func printExamples(w io.Writer, name string) {
	for i, e := range guides[name].examples {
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
