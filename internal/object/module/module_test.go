package module_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
)

const source = `#include <stdio.h>
int counter[4];
static inline __attribute__((always_inline)) int inner(int n) { return printf("%d", n); }
static __attribute__((noinline)) int hidden(int n) {
	return inner(n) + 1;
}
__asm__(".text\n.globl bare\nbare: nop; nop; nop; ret\n");
int main(int n, char **argv) { return hidden(n) + counter[n]; }
`

func build(t *testing.T, after ...string) *testprog.Dir {
	dir := testprog.NewDir(t, testprog.Files{"main.c": source})
	dir.Build("prog", "gcc -g -O1 -rdynamic -Wl,--build-id main.c")
	dir.Must("cp", "prog", "whole")
	for _, command := range after {
		dir.Must("sh", "-c", command)
	}
	return dir
}

func open(t *testing.T, path string) *module.Module {
	t.Helper()
	m, err := module.Open(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

// inlinedCall returns an address in the copy of inner.
func inlinedCall(t *testing.T, dir *testprog.Dir) addr.Linked {
	return open(t, dir.Join("whole")).DWARF().Instances("inner")[0].Ranges()[0].End - 1
}

func describe(m *module.Module, a addr.Linked) string {
	frames, err := m.Frames(nil, a)
	if err != nil {
		return err.Error()
	}
	return show(frames)
}

func show(frames []module.Frame) string {
	var parts []string
	for _, f := range frames {
		text := f.Function
		if f.File != "" {
			text += fmt.Sprintf(" %s:%d", path.Base(f.File), f.Line)
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, " < ")
}

const (
	bothFrames = "inner main.c:3 < hidden main.c:5"
	separate   = "objcopy --only-keep-debug prog debug && objcopy --strip-all --add-gnu-debuglink=debug prog"
)

func TestWhereNamesComeFrom(t *testing.T) {
	for _, test := range []struct{ name, prepare, file, want, note string }{
		{"the binary's DWARF", "true", "prog", bothFrames, ""},
		{"a debug link", separate, "prog", bothFrames, ""},
		{"a debug file alone", separate, "debug", bothFrames, ""},
		{"symbols alone", "strip -g prog", "prog", "hidden", ""},
		{"MiniDebugInfo", "objcopy --only-keep-debug prog mini && strip -g mini && xz mini && " +
			"objcopy --strip-all --add-section .gnu_debugdata=mini.xz prog", "prog", "hidden", ""},
		{"nowhere", "strip prog", "prog", module.ErrNotFound.Error(), ""},
		{"not a stale debug file", separate + " && gcc -g -O0 -Wl,--build-id main.c -o debug", "prog", module.ErrNotFound.Error(), "debug"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := build(t, test.prepare)
			m := open(t, dir.Join(test.file))
			if got := describe(m, inlinedCall(t, dir)); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if notes := strings.Join(m.Notes(), "\n"); (notes == "") != (test.note == "") || !strings.Contains(notes, test.note) {
				t.Errorf("notes = %q, want one about %q", notes, test.note)
			}
		})
	}
}

func TestSymbols(t *testing.T) {
	m := open(t, build(t, separate).Join("prog"))
	for name, plus := range map[string]addr.Linked{"counter": 9, "bare": 2, "main": 0, "hidden": 0} {
		named := m.SymbolsNamed(name)
		if len(named) != 1 {
			t.Fatalf("SymbolsNamed(%s) = %v, want one symbol", name, named)
		}
		if !slices.Contains(m.SymbolsAt(named[0].Addr), named[0]) {
			t.Errorf("SymbolsAt(%#x) lacks %v", named[0].Addr, named[0])
		}
		for range 10 { // first by scanning, and then from the merged table
			if part := m.SymbolsContaining(name[1:]); !slices.Contains(part, named[0]) || len(part) > 4 {
				t.Errorf("SymbolsContaining(%s) = %v", name[1:], part)
			}
		}
		if frames, err := m.Frames(nil, named[0].Addr+plus); err != nil || frames[len(frames)-1].Function != name {
			t.Errorf("%s+%d: got %v, %v", name, plus, frames, err)
		}
	}
	if got := describe(m, m.ELF().PLT()[0].Start+1); got != "printf@plt" {
		t.Errorf("the first PLT entry is %q", got)
	}
	for _, a := range []addr.Linked{0, 1<<64 - 1} {
		if frames, err := m.Frames(nil, a); !errors.Is(err, module.ErrNotFound) || len(frames) > 0 {
			t.Errorf("%#x: got %v, %v", a, frames, err)
		}
	}
}

func TestGoWithoutDWARF(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"main.go": "package main\n\nfunc main() { println(1) }\n"})
	start := open(t, dir.Build("whole", "go build main.go")).SymbolsNamed("main.main")[0].Addr
	for _, flag := range []string{"--strip-debug", "--strip-all"} {
		dir.Must("objcopy", flag, "whole", flag[2:])
		if got := describe(open(t, dir.Join(flag[2:])), start); got != "main.main main.go:3" {
			t.Errorf("%s: got %q", flag, got)
		}
	}
}

func TestFramesOutliveTheModule(t *testing.T) {
	dir := build(t)
	m := open(t, dir.Join("prog"))
	frames, _ := m.Frames(nil, inlinedCall(t, dir))
	m.Close()
	if got := show(frames); got != bothFrames || frames[0].Mangled != "inner" || frames[0].StartFile != frames[0].File {
		t.Errorf("got %+v", frames)
	}
}

func TestFileShrinks(t *testing.T) {
	dir := build(t)
	a := inlinedCall(t, dir)
	for _, before := range []func(*module.Module){func(*module.Module) {}, func(m *module.Module) { m.DWARF().UnitAt(a) }} {
		dir.Must("cp", "whole", "prog")
		m := open(t, dir.Join("prog"))
		before(m)
		if err := os.Truncate(dir.Join("prog"), 0); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if got := describe(m, a); !strings.Contains(got, "cut short") {
				t.Errorf("got %q, want an error", got)
			}
		}
		if _, err := m.BuildIndex(); err == nil || len(m.Symbols())+len(m.SymbolsNamed("main")) > 0 {
			t.Errorf("an empty file gave symbols or an index (%v)", err)
		}
	}
}

func TestDynamicTablesOfAFileThatShrinks(t *testing.T) {
	dir := build(t)
	for name, count := range map[string]func(*module.Module) int{
		"Dynamic": func(m *module.Module) int { return len(m.Dynamic().Needed) },
		"PLT":     func(m *module.Module) int { return len(m.PLT()) },
		"Relocs":  func(m *module.Module) int { return len(m.Relocs()) },
	} {
		dir.Must("cp", "whole", "prog")
		whole, cut := open(t, dir.Join("whole")), open(t, dir.Join("prog"))
		testprog.Check(t, os.Truncate(dir.Join("prog"), 0))
		if count(whole) == 0 || whole.Fault() != nil || count(cut) != 0 || cut.Fault() == nil {
			t.Errorf("%s: %d entries (%v) in the whole file, and %d (%v) in the cut one", name, count(whole), whole.Fault(), count(cut), cut.Fault())
		}
	}
}

func TestDamagedFileGivesErrorsOrFewerNames(t *testing.T) {
	dir := build(t, "objcopy --compress-debug-sections=zlib whole packed")
	a, r := inlinedCall(t, dir), rand.New(rand.NewPCG(1, 1))
	for _, name := range []string{"whole", "packed"} {
		good, err := os.ReadFile(dir.Join(name))
		if err != nil {
			t.Fatal(err)
		}
		debugStart, outcomes := int(open(t, dir.Join(name)).ELF().Section(".debug_aranges").Offset), map[bool]int{}
		for i := range 600 {
			bad := slices.Clone(good)
			for range 3 {
				bad[debugStart+r.IntN(len(bad)-debugStart)] = byte(r.Uint32())
			}
			if i%10 == 0 {
				bad = bad[:r.IntN(len(bad))]
			}
			dir.Write("bad", string(bad))
			if m, err := module.Open(dir.Join("bad"), nil); err == nil {
				outcomes[describe(m, a) == bothFrames]++
				m.Symbols()
				m.Close()
			}
		}
		if outcomes[true] == 0 || outcomes[false] == 0 {
			t.Errorf("%s: the damage mattered always or never: %v", name, outcomes)
		}
	}
}
