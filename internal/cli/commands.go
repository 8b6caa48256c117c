package cli

import (
	"errors"

	"github.com/sonde-trace/sonde/internal/symbolizer"
)

// command is one word after "sonde". It has either flags or dialect.
type command struct {
	// summary is a sentence. A command with none is not for people, and is not listed.
	summary string
	// flags returns an empty struct for kong to fill from the arguments.
	flags func() runner
	// dialect runs a command that parses its arguments as another tool does.
	dialect func(env *env, args []string) error
	// standsIn says that a program name containing the command's name, as in
	// llvm-symbolizer-19, chooses it too.
	standsIn bool
	// usage and examples are for --help and the manual page.
	usage    []string
	examples []example
}

type example struct{ purpose, command string }

const liveUsage = "[FLAG...] PROBE... (-- COMMAND [ARG...] | -p PID | -a)"

// commands is filled by init, since help and completion read it in turn.
var commands map[string]command

func init() {
	commands = map[string]command{
		"trace": {
			summary: "Print events as they happen.",
			flags:   func() runner { return new(traceCmd) },
			usage:   []string{liveUsage},
			examples: []example{
				{"Each call of a function, with two members of its parameter", "sudo sonde trace 'handle(r->id, r->path)' -- ./srv"},
				{"Failed calls in a running process, with results and durations", "sudo sonde trace 'handle%return if $retval < 0' -p 4121"},
				{"Local variables at a line", "sudo sonde trace 'srv.c:25(sum, delay)' -- ./srv"},
				{"Who calls malloc", "sudo sonde trace -s --count 'libc:malloc()' -- ./srv"},
				{"Every call in a program built with -finstrument-functions, without root", "sonde trace --calls --tree -- ./srv"},
			},
		},
		"record": {
			summary: "Write events to one self-contained trace.",
			flags:   func() runner { return new(recordCmd) },
			usage:   []string{liveUsage},
			examples: []example{
				{"Ten seconds of a running process's calls, with stacks", "sudo sonde record -s -d 10s 'handle%return' -p 4121"},
				{"What led up to a slow request", "sudo sonde record --last 10s --stop-on 'handle%return if $duration > 50ms' '*@srv.c%return' -p srv"},
			},
		},
		"report": {
			summary: "Print or summarize a trace of sonde, perf, trace-cmd or LTTng.",
			flags:   func() runner { return new(reportCmd) },
			usage:   []string{"[FLAG...] [TRACE]"},
			examples: []example{
				{"Where the time went", "sonde report --top"},
				{"A page with a timeline and a flame graph", "sonde report --html report.html trace.sonde"},
				{"Another tool's recording", "sonde report -s perf.data"},
			},
		},
		"convert": {
			summary: "Write traces in the format of another tracer, a viewer or a query engine.",
			flags:   func() runner { return new(convertCmd) },
			usage:   []string{"--to FORMAT -o OUT [FLAG...] TRACE..."},
			examples: []example{
				{"A timeline for Perfetto", "sonde convert --to perfetto -o run.pftrace trace.sonde"},
				{"One table of many hosts' traces", "sonde convert --to parquet -o fleet.parquet hosts/*.sonde"},
			},
		},
		"list": {
			summary: "List the functions, inlined copies and USDT probes of a file or process.",
			flags:   func() runner { return new(listCmd) },
			usage:   []string{"[FLAG...] (FILE | -p PID) [PATTERN]"},
			examples: []example{
				{"The functions of one source file", "sonde list ./srv '*@srv.c'"},
			},
		},
		"lines": {
			summary: "Show the source of a function or file, with the lines that can be probed.",
			flags:   func() runner { return new(linesCmd) },
			usage:   []string{"[FLAG...] (FILE | -p PID) LOCATION"},
			examples: []example{
				{"Which of a function's lines can be probed", "sonde lines ./srv handle"},
			},
		},
		"vars": {
			summary: "Show what can be read at a function or a line, with types.",
			flags:   func() runner { return new(varsCmd) },
			usage:   []string{"[FLAG...] (FILE | -p PID) LOCATION"},
			examples: []example{
				{"What can be read at a line", "sonde vars ./srv srv.c:25"},
			},
		},
		"symbolize": {
			summary: "Turn addresses into functions, lines and inlined frames.",
			flags:   func() runner { return new(symbolizeCmd) },
			usage:   []string{"[FLAG...] (FILE | -p PID) [ADDRESS...]", "[FLAG...] TRACE --pid PID [--at TIME] [ADDRESS...]"},
			examples: []example{
				{"An address in a file", "sonde symbolize ./srv 0x1280"},
				{"An address as a traced process saw it", "sonde symbolize trace.sonde --pid 4121 --at 0.2 0x7f18dccf7109"},
			},
		},
		"maps": {
			summary: "List the mappings of a file or a process, or their history in a trace.",
			flags:   func() runner { return new(mapsCmd) },
			usage:   []string{"[FLAG...] (FILE | TRACE | -p PID | -a)"},
			examples: []example{
				{"Which library held which range, and when", "sonde maps trace.sonde"},
			},
		},
		"probe": {
			summary: "Define named kernel events for perf and ftrace, with the flags of perf probe.",
			dialect: runProbe,
			examples: []example{
				{"What can be fetched at a line", "sonde probe -x ./srv -V handle:4"},
				{"An event for perf record -e probe_srv:handle", "sudo sonde probe -x ./srv --add 'handle r->id r->path:string'"},
				{"Remove it", "sudo sonde probe --del probe_srv:handle"},
			},
		},
		"completion": {
			summary: "Print the script that completes commands, flags and function names in a shell.",
			flags:   func() runner { return new(completionCmd) },
			usage:   []string{"(bash | zsh | fish)"},
			examples: []example{
				{"In ~/.bashrc, or after compinit in ~/.zshrc with zsh for bash", `eval "$(sonde completion bash)"`},
				{"In fish's config.fish", "sonde completion fish | source"},
			},
		},
		"doctor": {
			summary: "Check what this kernel and these privileges allow, and say how to get the rest.",
			flags:   func() runner { return new(doctorCmd) },
			usage:   []string{"[--json]"},
		},
		"version": {
			summary: "Print which build of sonde this is.",
			flags:   func() runner { return new(versionCmd) },
			usage:   []string{"[--json]"},
		},
		"addr2line":       standIn("Stand in for GNU addr2line.", symbolizer.Addr2line),
		"llvm-symbolizer": standIn("Stand in for llvm-symbolizer.", symbolizer.LLVMSymbolizer),
		"__complete":      {dialect: complete},
	}
}

// standIn makes the command for another tool's dialect.
func standIn(summary string, run func(symbolizer.Env, []string) error) command {
	return command{summary: summary, standsIn: true, dialect: func(env *env, args []string) error {
		err := run(symbolizer.Env{Done: indexLater, In: env.stdin, Out: env.stdout, Note: env.note, Module: new(debugFlags).moduleOptions(env)}, args)
		if _, ok := errors.AsType[symbolizer.UsageError](err); ok {
			return usageError{err}
		}
		if errors.Is(err, symbolizer.ErrReported) {
			return exitStatus(statusFailure)
		}
		return err
	}}
}
