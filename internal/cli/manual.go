package cli

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

// ManualPages returns the manual pages in roff, by file name. They are made
// from the commands' own flags and help, so they cannot drift from them.
func ManualPages(date string) (map[string]string, error) {
	pages := map[string]string{"sonde.1": overviewPage(date)}
	for _, name := range commandNames() {
		page, err := commandPage(name, date)
		if err != nil {
			return nil, fmt.Errorf("the page for %s: %w", name, err)
		}
		pages["sonde-"+name+".1"] = page
	}
	return pages, nil
}

// roff builds a page.
type roff struct{ strings.Builder }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

func newPage(title, summary, date string) *roff {
	r := &roff{}
	fmt.Fprintf(r, ".TH %s 1 %s sonde \"Sonde manual\"\n.nh\n.ad l\n", strings.ToUpper(title), date)
	r.add(".SH NAME", title+" - "+strings.ToLower(summary[:1])+strings.TrimSuffix(summary[1:], "."))
	return r
}

// add writes a request, and then text that stays text.
func (r *roff) add(request, text string) {
	r.WriteString(request + roffEscapes.Replace("\n"+text) + "\n")
}

func (r *roff) term(term, text string) {
	r.add(".TP\n.B", term)
	r.add(`\&\c`, text)
}

func (r *roff) verbatim(text string) {
	r.add(".PP\n.EX", text)
	r.WriteString(".EE\n")
}

func (r *roff) section(title string) { r.WriteString(".SH " + title + "\n") }

func commandPage(name, date string) (string, error) {
	cmd := commands[name]
	r := newPage("sonde-"+name, cmd.summary, date)
	if cmd.dialect != nil {
		help, err := dialectHelp(name)
		if err != nil {
			return "", err
		}
		r.section("USAGE")
		r.verbatim(help)
		cmd.examples = nil // The help has them.
	} else {
		parser, err := kong.New(cmd.flags())
		if err != nil {
			return "", err
		}
		r.section("SYNOPSIS")
		for _, usage := range cmd.usage {
			r.add(".PP", "sonde "+name+" "+usage)
		}
		for _, arg := range parser.Model.Positional {
			r.add(".PP", strings.ToUpper(arg.Name)+": "+arg.Help)
		}
		r.section("OPTIONS")
		for _, flag := range parser.Model.Flags {
			r.term(flag.String(), flag.Help)
		}
	}
	if len(cmd.examples) > 0 {
		r.section("EXAMPLES")
	}
	for _, e := range cmd.examples {
		r.add(".PP", e.purpose+":")
		r.verbatim("    " + e.command)
	}
	r.add(".SH SEE ALSO", "sonde(1) has the probe syntax, the exit statuses and the environment.")
	return r.String(), nil
}

func overviewPage(date string) string {
	r := newPage("sonde", "Trace Linux programs by the names in their source.", date)
	r.add(".SH SYNOPSIS", "sonde COMMAND [ARG...]")
	r.add(".SH DESCRIPTION", "sonde shows calls, returns and lines of C, C++, Go and Rust programs with their typed values, "+
		"with no recompiling, and turns addresses back into functions and lines. "+
		"Kernel probes need privileges, which sonde doctor checks. Reading files, --calls and --loader need none.")
	r.section("COMMANDS")
	for _, name := range commandNames() {
		r.term("sonde-"+name+"(1)", commands[name].summary)
	}
	r.section("PROBES")
	r.verbatim(`PROBE    = [NAME=] [OBJECT:] LOCATION [%return] ["(" VALUE, ... ")"]
           ["if" COND]
LOCATION = FUNC[@FILE] [+OFFSET | :RELLINE] | FILE:LINE | 0xOFFSET
         | usdt:PROVIDER:NAME
VALUE    = [NAME=] EXPR [:FORMAT] [@exit]
EXPR     = variable | EXPR->m | EXPR.m | EXPR[i] | *EXPR | (TYPE *)EXPR
         | len(EXPR) | $params | $vars | $retval | $duration | $tid
         | $arg1... | %reg | +OFF(EXPR)
FORMAT   = string | x | s8...s64 | u8...u64 | x8...x64 | symbol
COND     = EXPR (== != < <= > >= ~) LITERAL, joined by && || ! ( )`)
	r.add(".PP", "A name may be a glob, and ~ matches one. With no list of values, a function shows its parameters and a line its variables. "+
		"A value that cannot be read is shown as missing, with the reason.")
	r.add(".SH EXIT STATUS", "trace and record exit with the traced command's status (128+N for signal N), 125 if sonde fails, "+
		"and 126 or 127 if the command cannot run. Other commands exit 0, 1 for a failure, and 2 for bad usage.")
	r.section("ENVIRONMENT")
	r.term("DEBUGINFOD_URLS", "Servers to fetch debug files from. Without it, sonde uses no network.")
	r.term("XDG_CACHE_HOME", "Where indexes and fetched debug files are kept (~/.cache).")
	r.add(".SH SEE ALSO", "The full manual, in /usr/share/doc/sonde or the docs folder of the source.")
	return r.String()
}
