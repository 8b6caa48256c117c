// Package getopt parses the command lines of the tools that sonde stands in for.
// Unlike kong, it has optional values and applies options in their order.
package getopt

import (
	"fmt"
	"slices"
	"strings"
)

// Option is one flag.
type Option struct {
	// Names are separated by spaces. A single letter is a short name.
	Names string
	// Value names the value, if there is one. "[=X]" may be left out, and "[X]" too
	// at the end or ahead of another option.
	Value string
	// Help is empty for an option that is not listed.
	Help string
	Set  func(value string) error
}

// Switch returns an option without a value, which sets *p.
func Switch(names, help string, p *bool, to bool) Option {
	return Option{names, "", help, func(string) error { *p = to; return nil }}
}

// String returns an option whose value goes to *p.
func String(names, value, help string, p *string) Option {
	return Option{names, value, help, func(v string) error { *p = v; return nil }}
}

// List returns an option that may be repeated, and whose values are appended to *p.
func List(names, value, help string, p *[]string) Option {
	return Option{names, value, help, func(v string) error { *p = append(*p, v); return nil }}
}

// Ignored returns an option that is accepted and has no effect.
func Ignored(names, value string) Option { return String(names, value, "", new(string)) }

// takesWord reports whether the value can come without "=": attached to a short name, or as the next argument.
func (o *Option) takesWord() bool { return o.Value != "" && !strings.HasPrefix(o.Value, "[=") }

// Parse applies the options in args and returns the rest. It takes what either
// getopt_long or LLVM's parser does: bundles (-aif, -fe FILE, -eFILE), long names
// after one dash or two, and unique prefixes after two.
func Parse(options []Option, args []string) (operands []string, err error) {
	for p := (parser{options, args}); len(p.args) > 0 && err == nil; {
		arg := p.args[0]
		switch p.args = p.args[1:]; {
		case arg == "--":
			return append(operands, p.args...), nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		default:
			err = p.parse(arg)
		}
	}
	return operands, err
}

type parser struct {
	options []Option
	args    []string // not yet parsed
}

// find returns the only option that has a name for which match is true, or nil.
func (p *parser) find(match func(string) bool) (found *Option) {
	for i := range p.options {
		if slices.ContainsFunc(strings.Fields(p.options[i].Names), match) {
			if found != nil {
				return nil
			}
			found = &p.options[i]
		}
	}
	return found
}

func (p *parser) named(name string) *Option {
	return p.find(func(n string) bool { return n == name })
}

func (p *parser) parse(arg string) error {
	body, long := strings.CutPrefix(arg[1:], "-")
	name, value, hasValue := strings.Cut(body, "=")
	o := p.named(name)
	if o == nil && long {
		o = p.find(func(n string) bool { return strings.HasPrefix(n, name) })
	}
	if o != nil {
		return p.apply(o, strings.TrimSuffix(arg, body)+name, value, hasValue)
	}
	for i := 0; !long && i < len(body); i++ {
		o, rest := p.named(body[i:i+1]), body[i+1:]
		if o == nil {
			break
		}
		if o.takesWord() || rest == "" {
			return p.apply(o, "-"+body[i:i+1], rest, rest != "")
		}
		if err := p.apply(o, "-"+body[i:i+1], "", false); err != nil {
			return err
		}
	}
	return fmt.Errorf("unknown option %s", arg)
}

func (p *parser) apply(o *Option, name, value string, hasValue bool) error {
	switch {
	case hasValue && o.Value == "":
		return fmt.Errorf("%s takes no value", name)
	case hasValue, !o.takesWord(), o.Value[0] == '[' && (len(p.args) == 0 || strings.HasPrefix(p.args[0], "-")):
	case len(p.args) == 0:
		return fmt.Errorf("%s needs a value, %s", name, o.Value)
	default:
		value, p.args = p.args[0], p.args[1:]
	}
	if err := o.Set(value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Help lists the options.
func Help(options []Option) string {
	const width = 26
	var b strings.Builder
	for _, o := range options {
		names := strings.Fields(o.Names)
		for i, name := range names {
			names[i] = "--"[:min(len(name), 2)] + name
		}
		head := strings.Replace(strings.Join(names, ", ")+" "+o.Value, " [=", "[=", 1)
		if len(head) > width {
			head += "\n  " + strings.Repeat(" ", width)
		}
		if o.Help != "" {
			fmt.Fprintf(&b, "  %-*s %s\n", width, head, o.Help)
		}
	}
	return b.String()
}
