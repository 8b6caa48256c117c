package symbolizer

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/getopt"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// Env is what a dialect runs with.
type Env struct {
	In     io.Reader
	Out    io.Writer
	Note   func(string) // prints to stderr
	Module *module.Options
	Done   func(*module.Module) // is shown each module before it is closed
}

// UsageError is a wrong command line.
type UsageError struct{ error }

const maxOptionFile = 64 << 20

// parseOptions applies the options in args, or in a file given as @FILE, and returns the rest.
// done says that they asked only for the help or the version, which has been printed.
func (e Env) parseOptions(options []getopt.Option, args []string, usage, version string) (operands []string, done bool, err error) {
	var expanded []string
	for _, arg := range args {
		words := []string{arg}
		if path, ok := strings.CutPrefix(arg, "@"); ok {
			if f, err := os.Open(path); err == nil {
				data, err := io.ReadAll(io.LimitReader(f, maxOptionFile+1))
				if f.Close(); err != nil || len(data) > maxOptionFile {
					return nil, true, UsageError{fmt.Errorf("%s is not a file of options of up to %d MiB", path, maxOptionFile>>20)}
				}
				words = strings.Fields(string(data))
			}
		}
		expanded = append(expanded, words...)
	}
	var wantsHelp, wantsVersion bool
	options = append(options, getopt.Switch("h H help", "print this text", &wantsHelp, true),
		getopt.Switch("v V version", "say which program this is", &wantsVersion, true))
	switch operands, err = getopt.Parse(options, expanded); {
	case err != nil:
		err = UsageError{fmt.Errorf("%w; see --help", err)}
	case wantsHelp:
		_, err = fmt.Fprintf(e.Out, "Usage: %s\nWith no address, it answers each line of standard input.\n\n%s", usage, getopt.Help(options))
	case wantsVersion:
		_, err = fmt.Fprintln(e.Out, version)
	}
	return operands, wantsHelp || wantsVersion || err != nil, err
}

// choice returns an option whose value is one of some words. An optional one that is left out is the first.
func choice(names, value, help string, p *string, words ...string) getopt.Option {
	return getopt.Option{Names: names, Value: value, Help: help, Set: func(v string) error {
		if v == "" && value[0] == '[' {
			v = words[0]
		}
		if *p = v; !slices.Contains(words, *p) {
			return fmt.Errorf("%q is not one of %s", v, strings.Join(words, ", "))
		}
		return nil
	}}
}
