package getopt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// parse returns the options in the order applied, as NAME=VALUE, and the operands.
func parse(args ...string) (applied, operands []string, err error) {
	option := func(names, value string) Option {
		return Option{names, value, "", func(v string) error {
			if v == "bad" {
				return errors.New("it is bad")
			}
			applied = append(applied, names[:1]+"="+v)
			return nil
		}}
	}
	operands, err = Parse([]Option{
		option("a addresses", ""), option("f functions", ""), option("e exe", "FILE"), option("x exact", ""),
		option("C demangle", "[=STYLE]"), option("l list", "[GLOB]"),
	}, args)
	return applied, operands, err
}

func TestParse(t *testing.T) {
	for args, want := range map[string]string{
		"-af 1 -e p 2":            "[a= f= e=p] [1 2]",
		"-afep":                   "[a= f= e=p] []",
		"-fe p":                   "[f= e=p] []",
		"--exe=p -exe q --exe -a": "[e=p e=q e=-a] []",
		"--func --add":            "[f= a=] []",
		"-C gnu --demangle=gnu":   "[C= C=gnu] [gnu]",
		"-Cf":                     "[C= f=] []",
		"-l main -l -a --list":    "[l=main l= a= l=] []",
		"- -- -a --":              "[] [- -a --]",
		"--ex p":                  "unknown option --ex",
		"-func":                   "unknown option -func",
		"-az":                     "unknown option -az",
		"-e":                      "-e needs a value, FILE",
		"--addresses=1":           "--addresses takes no value",
		"--exe bad":               "--exe: it is bad",
	} {
		applied, operands, err := parse(strings.Fields(args)...)
		got := fmt.Sprint(applied, operands)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestSpellingsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := rapid.StringMatching(`[-./0-9A-Z ][-./=a-zé ]*`).Draw(t, "file")
		for _, args := range [][]string{{"-e", file}, {"-e" + file}, {"--exe", file}, {"--exe=" + file}, {"-exe=" + file}} {
			if applied, operands, err := parse(args...); !slices.Equal(applied, []string{"e=" + file}) || operands != nil || err != nil {
				t.Fatalf("%q gives %q, %q, %v", args, applied, operands, err)
			}
		}
	})
}

func TestHelp(t *testing.T) {
	got := Help([]Option{String("e exe", "FILE", "The binary.", nil), Ignored("z", ""), String("C demangle", "[=STYLE]", "Demangle.", nil)})
	if want := "  -e, --exe FILE             The binary.\n  -C, --demangle[=STYLE]     Demangle.\n"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("-afe\x00p\x00--demangle=\x00-l\x00--\x00-")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, "\x00")
		_, operands, _ := parse(args...)
		for _, operand := range operands {
			if !slices.Contains(args, operand) {
				t.Fatalf("%q is not among %q", operand, args)
			}
		}
	})
}
