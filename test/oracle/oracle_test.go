// Package oracle compares the symbolizer's answers with llvm-symbolizer's.
//
// The number of frames, each cleaned path, line, column and discriminator, and
// the mangled name of each inlined frame must be equal. The outermost frame may
// be named by DWARF or by a symbol. Addresses in no function are counted apart.
package oracle

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

var sample = flag.Int("addresses", 3000, "how many addresses of each real program to compare")

// frame has the names of llvm-symbolizer's JSON.
type frame struct {
	FunctionName, FileName      string
	Line, Column, Discriminator int
}

func askLLVM(t *testing.T, file string, addresses []uint64) [][]frame {
	t.Helper()
	tool := testprog.Need(t, "llvm-symbolizer-19", "llvm-symbolizer")
	cmd := testprog.NewDir(t, nil).Command(tool, "--no-demangle", "--inlines", "--output-style=JSON", "--obj", file)
	cmd.Stdin = strings.NewReader(corpus.Lines(addresses))
	decoder := json.NewDecoder(strings.NewReader(testprog.Finish(t, cmd).Stdout))
	answers := make([][]frame, len(addresses))
	for i := range answers {
		var reply struct{ Symbol []frame }
		if err := decoder.Decode(&reply); err != nil || len(reply.Symbol) == 0 {
			t.Fatalf("llvm-symbolizer's answer %d: %v", i, err)
		}
		for j, f := range reply.Symbol {
			if f.FileName != "" {
				reply.Symbol[j].FileName = path.Clean(f.FileName)
			}
		}
		answers[i] = reply.Symbol
	}
	return answers
}

func askSonde(t *testing.T, m *module.Module, a uint64) []frame {
	found, err := m.FramesWith(nil, addr.Linked(a), 0)
	if err != nil && !errors.Is(err, module.ErrNotFound) {
		t.Fatal(err)
	}
	frames := make([]frame, max(len(found), 1))
	for i, f := range found {
		frames[i] = frame{f.Mangled, f.File, f.Line, f.Column, f.Discriminator}
	}
	return frames
}

// namesFunction reports whether name is DWARF's name for the function at a, or
// that of a symbol that starts where the covering one does.
func namesFunction(m *module.Module, a addr.Linked, name string) bool {
	s, _ := m.SymbolFor(a)
	for _, alias := range m.SymbolsAt(s.Addr) {
		if alias.Name == name || demangle.Name(alias.Name) == demangle.Name(name) {
			return true
		}
	}
	scopes := m.DWARF().Scopes(a)
	if len(scopes) == 0 {
		return false
	}
	function := scopes[len(scopes)-1]
	return function.Contains(a) && (name == function.Name() || name == function.LinkageName())
}

// listedUnder reports whether file is "", or the STT_FILE of a symbol at a.
func listedUnder(m *module.Module, a addr.Linked, file string) bool {
	return file == "" || slices.ContainsFunc(m.SymbolsAt(a), func(s elffile.Symbol) bool { return path.Clean(s.File) == file })
}

// compare checks m against the answers for the same code, and returns how many
// of the addresses were in inlined code.
func compare(t *testing.T, m *module.Module, addresses []uint64, answers [][]frame) (inlined int) {
	t.Helper()
	var wrong, noFunction, noLine int
	for i, a := range addresses {
		got, want := askSonde(t, m, a), slices.Clone(answers[i])
		outer, wantOuter := got[len(got)-1], &want[len(want)-1]
		symbol, covered := m.SymbolFor(addr.Linked(a))
		if !covered && outer.FunctionName == "" {
			noFunction++
			wantOuter.FunctionName = ""
		} else if namesFunction(m, addr.Linked(a), outer.FunctionName) {
			wantOuter.FunctionName = outer.FunctionName
		}
		if len(want) == 1 && want[0].Line == 0 && outer.FileName == "" && (!covered || listedUnder(m, symbol.Addr, want[0].FileName)) {
			noLine++ // LLVM takes a file name from the symbol table.
			want[0].FileName = ""
		}
		if !slices.Equal(got, want) {
			if wrong++; wrong <= 5 {
				t.Errorf("%#x:\n got %s\nwant %s", a, show(got), show(want))
			}
		}
		if len(got) > 1 {
			inlined++
		}
	}
	t.Logf("%d addresses: %d differ, %d are in inlined code, %d in no function, %d have no line",
		len(addresses), wrong, inlined, noFunction, noLine)
	if notes := m.Notes(); len(notes) > 0 {
		t.Errorf("unexpected notes: %q", notes)
	}
	return inlined
}

func show(frames []frame) string {
	var parts []string
	for _, f := range frames {
		parts = append(parts, fmt.Sprintf("%s %s:%d:%d(%d)", f.FunctionName, f.FileName, f.Line, f.Column, f.Discriminator))
	}
	return strings.Join(parts, " < ")
}

func TestRealPrograms(t *testing.T) {
	testprog.Long(t)
	for _, name := range corpus.Names() {
		t.Run(name, func(t *testing.T) {
			p := corpus.Get(t, name)
			addresses := p.Addresses(t, *sample)
			if compare(t, p.Open(t), addresses, askLLVM(t, p.DWARF, addresses)) == 0 {
				t.Error("no address was in inlined code")
			}
		})
	}
}

// The oracle is always the plain build, since LLVM loses names under dwz.
func TestVariants(t *testing.T) {
	testprog.Long(t)
	for _, v := range corpus.Variants {
		t.Run(v.Name, func(t *testing.T) {
			t.Parallel()
			variant, plain := v.Build(t)
			addresses := plain.Addresses(t, 0)
			if compare(t, variant.Open(t), addresses, askLLVM(t, plain.DWARF, addresses)) == 0 {
				t.Error("no address was in inlined code")
			}
			if variant == plain || strings.Contains(v.Compile, "--target") {
				return
			}
			if got, want := planProbes(t, variant), planProbes(t, plain); got != want || !strings.Contains(got, "this->count") {
				t.Errorf("probes are planned as\n%s\nand in the plain build as\n%s", got, want)
			}
		})
	}
}

// planProbes returns the sites of some probes, and how each value is read there.
func planProbes(t *testing.T, p corpus.Program) string {
	t.Helper()
	plan := testprog.NewDir(t, nil).Must(testprog.Sonde(t), "trace", "--dry-run", "-x", p.Binary,
		"shop::Cart::price(this->count, tax, shop::sold)", "clamp(value, high)", "shop.cc:20(each, i)", "checkout%return(*cart, $retval)")
	return strings.ReplaceAll(plan, p.Binary, "")
}
