package cli

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

//go:embed shells
var shells embed.FS

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCmd) run(env *env) error {
	script, err := shells.ReadFile("shells/" + c.Shell)
	if err == nil {
		_, err = env.stdout.Write(script)
	}
	return err
}

// complete answers the scripts, which are its only callers. Its arguments are
// the line before and after the cursor, and from bash, which also breaks words
// at : and =, the part that it will replace. With no answer, shells offer files.
func complete(env *env, args []string) error {
	if len(args) < 2 {
		return usageError{errors.New("this command serves the scripts of `sonde completion`")}
	}
	os.Unsetenv("DEBUGINFOD_URLS") // A key press must not wait for a download.
	before := shellWords(args[0])
	at := len(before) - 1
	typed, kept := before[at], 0
	if len(args) > 2 {
		kept = max(0, len(typed)-len(strings.ReplaceAll(args[2], `\`, "")))
	}
	var out strings.Builder
	for _, word := range candidates(env, shellWords(args[0]+args[1]), at, typed) {
		// A name comes from a file, and must not be able to leave its quotes.
		if strings.HasPrefix(word, typed) && word == text.Safe(word) && !strings.ContainsAny(word, "'\"$`\\!") {
			fmt.Fprintln(&out, word[kept:])
		}
	}
	_, err := io.WriteString(env.stdout, out.String())
	return err
}

// shellWords splits a line and removes its quoting. The last word may be empty.
func shellWords(line string) []string {
	var words []string
	var word []byte
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote != '\'' && c == '\\' && i+1 < len(line):
			i++
			word = append(word, line[i])
		case quote != 0 || c != ' ' && c != '\t':
			word = append(word, c)
		case len(word) > 0:
			words, word = append(words, string(word)), nil
		}
	}
	return append(words, string(word))
}

// candidates lists what words[at] could become, among other things.
func candidates(env *env, words []string, at int, typed string) []string {
	switch {
	case at == 0 || at >= len(words):
		return nil
	case at == 1 || at == 2 && words[1] == "help":
		return commandNames()
	}
	name := words[1]
	cmd := commands[name]
	switch {
	case cmd.summary == "" || slices.Contains(words[:at], "--"):
		return nil
	case cmd.dialect != nil && strings.HasPrefix(typed, "-"):
		help, _ := dialectHelp(name)
		return regexp.MustCompile(`--[a-z][a-z-]*`).FindAllString(help, -1)
	case cmd.dialect != nil:
		return nil
	}
	parser, err := kong.New(cmd.flags())
	if err != nil {
		return nil
	}
	model := parser.Model
	if flag := flagTakingValue(model.Flags, words[at-1]); flag != nil {
		return flag.EnumSlice()
	}
	switch {
	case strings.HasPrefix(typed, "-"):
		return flagNames(model.Flags)
	case len(model.Positional) > 0 && model.Positional[0].Enum != "":
		return model.Positional[0].EnumSlice()
	}
	if file, pid := completionTarget(model.Flags, words, at); file != "" || pid != 0 {
		return functionNames(env, file, pid, typed)
	}
	return nil
}

func flagNames(flags []*kong.Flag) []string {
	var names []string
	for _, f := range flags {
		if names = append(names, "--"+f.Name); f.Tag.Negatable != "" {
			names = append(names, "--no-"+f.Name)
		}
	}
	return names
}

// completionTarget finds the file or process whose functions words[at] may name.
func completionTarget(flags []*kong.Flag, words []string, at int) (file string, pid int32) {
	takesFile := slices.Contains([]string{"list", "lines", "vars"}, words[1])
	if !takesFile && words[1] != "trace" && words[1] != "record" {
		return "", 0
	}
	for i := 2; i < len(words); i++ {
		flag := flagTakingValue(flags, words[i-1])
		switch {
		case i == at:
		case words[i-1] == "--":
			if file == "" {
				file, _ = exec.LookPath(words[i])
			}
			return file, 0
		case flag != nil && flag.Name == "pid":
			first, _, _ := strings.Cut(words[i], ",")
			n, _ := strconv.ParseInt(first, 10, 32)
			pid = int32(n)
		case flag != nil && flag.Name == "object", flag == nil && takesFile && i < at && !strings.HasPrefix(words[i], "-"):
			file = words[i]
		}
	}
	return file, pid
}

// functionNames lists the target's functions and USDT probes that may start with typed.
func functionNames(env *env, file string, pid int32, typed string) []string {
	t, err := openTarget(env, &debugFlags{}, file, pid)
	if err != nil {
		return nil
	}
	defer t.close()
	stem := regexp.MustCompile(`^\w*`).FindString(typed)
	if strings.HasPrefix(typed, "usdt:") {
		stem = ""
	}
	p, err := spec.Parse(stem + "*")
	if err != nil {
		return nil
	}
	modules := t.modules
	if stem == "" { // Every function of every library is too many to offer.
		modules = modules[:1]
	}
	var names []string
	for _, m := range modules {
		rows, _ := listModule(m, p) // What cannot be listed is not offered.
		for _, row := range rows {
			names = append(names, row.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
