package symbolizer

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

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

// valueUse says whether an option takes a value.
type valueUse int

const (
	noValue       valueUse = iota
	optionalValue          // only after "="
	needsValue
)

// option is one of a dialect's flags.
type option struct {
	names string // separated by spaces; a single letter is a short name
	use   valueUse
	help  string // empty for one that is accepted and has no effect
	set   func(value string) error
}

func flag(names, help string, p *bool, to bool) option {
	return option{names, noValue, help, func(string) error { *p = to; return nil }}
}

func stringOption(names, help string, p *string) option {
	return option{names, needsValue, help, func(v string) error { *p = v; return nil }}
}

func debugDirOption(names string, o *module.Options) option {
	return option{names, needsValue, "also look for debug files in this folder", func(dir string) error {
		o.DebugDirs = append(o.DebugDirs, dir)
		return nil
	}}
}

func ignored(names string, use valueUse) option {
	return option{names, use, "", func(string) error { return nil }}
}

const maxOptionFile = 64 << 20

// parseOptions applies the options in args and returns the rest. It takes what
// either getopt_long or LLVM's parser does: bundles (-aif, -fe FILE, -eFILE),
// long names after one dash or two, unique prefixes after two, and @FILE.
func parseOptions(options []option, args []string) (operands []string, err error) {
	p := optionParser{options: options}
	for _, arg := range args {
		if path, ok := strings.CutPrefix(arg, "@"); ok {
			if f, err := os.Open(path); err == nil {
				data, err := io.ReadAll(io.LimitReader(f, maxOptionFile+1))
				if f.Close(); err != nil || len(data) > maxOptionFile {
					return nil, UsageError{fmt.Errorf("%s is not a file of options of up to %d MiB", path, maxOptionFile>>20)}
				}
				p.args = append(p.args, strings.Fields(string(data))...)
				continue
			}
		}
		p.args = append(p.args, arg)
	}
	for len(p.args) > 0 && err == nil {
		arg := p.args[0]
		p.args = p.args[1:]
		switch {
		case arg == "--":
			return append(operands, p.args...), nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		default:
			err = p.parse(arg)
		}
	}
	if err != nil {
		return nil, UsageError{fmt.Errorf("%w; see --help", err)}
	}
	return operands, nil
}

type optionParser struct {
	options []option
	args    []string // not yet parsed
}

// find returns the only option that has a name for which match is true, or nil.
func (p *optionParser) find(match func(string) bool) (found *option) {
	for i := range p.options {
		if slices.ContainsFunc(strings.Fields(p.options[i].names), match) {
			if found != nil {
				return nil
			}
			found = &p.options[i]
		}
	}
	return found
}

func (p *optionParser) named(name string) *option {
	return p.find(func(n string) bool { return n == name })
}

func (p *optionParser) parse(arg string) error {
	body, long := strings.CutPrefix(arg[1:], "-")
	name, value, hasValue := strings.Cut(body, "=")
	o := p.named(name)
	if o == nil && long {
		o = p.find(func(n string) bool { return strings.HasPrefix(n, name) })
	}
	if o != nil {
		return p.apply(o, arg, value, hasValue)
	}
	for i := 0; !long && i < len(body); i++ {
		o, rest := p.named(body[i:i+1]), body[i+1:]
		if o == nil {
			break
		}
		if o.use == needsValue || rest == "" {
			return p.apply(o, arg, rest, rest != "")
		}
		if err := o.set(""); err != nil {
			return err
		}
	}
	return fmt.Errorf("unknown option %s", arg)
}

func (p *optionParser) apply(o *option, arg, value string, hasValue bool) error {
	switch {
	case o.use == noValue && hasValue:
		return fmt.Errorf("%s takes no value", arg)
	case o.use == needsValue && !hasValue:
		if len(p.args) == 0 {
			return fmt.Errorf("%s needs a value", arg)
		}
		value, p.args = p.args[0], p.args[1:]
	}
	if err := o.set(value); err != nil {
		return fmt.Errorf("%s: %w", arg, err)
	}
	return nil
}

// oneOf checks an option's value.
func oneOf(value string, choices ...string) error {
	if !slices.Contains(choices, value) {
		return fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
	}
	return nil
}

func printHelp(w io.Writer, usage string, options []option) error {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage: %s\nWith no address, it answers each line of standard input.\n\n", usage)
	for _, o := range options {
		if o.help == "" {
			continue
		}
		names := strings.Fields(o.names)
		for i, name := range names {
			names[i] = "--"[:min(len(name), 2)] + name
		}
		fmt.Fprintf(&b, "  %s%s\n        %s\n", strings.Join(names, ", "), [...]string{"", "[=VALUE]", "=VALUE"}[o.use], o.help)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
