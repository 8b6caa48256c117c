package cli

import (
	"errors"

	"github.com/sonde-trace/sonde/internal/symbolizer"
)

func init() {
	commands["addr2line"] = standIn("Stand in for GNU addr2line.", symbolizer.Addr2line)
	commands["llvm-symbolizer"] = standIn("Stand in for llvm-symbolizer.", symbolizer.LLVMSymbolizer)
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
