package debuginfo_test

import (
	"debug/dwarf"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

func TestVariants(t *testing.T) {
	for _, v := range corpus.Variants {
		t.Run(v.Name, func(t *testing.T) {
			t.Parallel()
			variant, plain := v.Build(t)
			d := variant.Open(t).DWARF()
			checkInstances(t, d)
			checkGlobalsAndTypes(t, d)
			checkRows(t, d)
			checkScopes(t, d, plain.Addresses(t, 0))
			if variant == plain {
				checkLocations(t, d, plain.DWARF)
			} else if diff := cmp.Diff(variables(plain.Open(t).DWARF()), variables(d)); diff != "" {
				t.Errorf("variables (-plain +variant):\n%s", diff)
			}
			if d.Err() != nil || d.Incomplete() {
				t.Errorf("Err() = %v, Incomplete() = %v", d.Err(), d.Incomplete())
			}
		})
	}
}

func at(p debuginfo.Position) string { return fmt.Sprintf("%s:%d", path.Base(p.File), p.Line) }

func checkInstances(t *testing.T, d *debuginfo.Data) {
	for name, want := range map[string][]string{
		"price":      {"shop::Cart::price"},
		"add":        {"shop::(anonymous namespace)::Ledger::add from shop.cc:20"},
		"twice":      {"shop::checkout::Local::twice"},
		"operator()": {"shop::checkout::{lambda}::operator()"},
		"clamp":      {"shop::clamp<int> from shop.cc:18", "shop::clamp<int> from sink.cc:9", "shop::clamp<long> from shop.cc:30"},
		"clam":       nil,
		"operator":   nil,
	} {
		var got []string
		for _, die := range d.Instances(name) {
			text := strings.Replace(die.QualifiedName(), "long int", "long", 1)
			if die.Tag() == dwarf.TagInlinedSubroutine {
				text += " from " + at(die.Call())
			}
			if pc, ok := die.EntryPC(); !ok || d.UnitAt(pc) != die.Unit() {
				t.Errorf("%s: entry %#x is not in its unit", text, pc)
			}
			got = append(got, text)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("Instances(%q) = %q, want %q", name, got, want)
		}
	}
	if got := d.Instances("smaller"); len(got) != 3 || at(got[0].Decl()) != "shop.h:14" {
		t.Errorf("Instances(smaller) gave %d copies, or the wrong declaration", len(got))
	}
	if !slices.Contains(slices.Collect(d.FunctionNames()), "checkout") {
		t.Error("FunctionNames lacks checkout")
	}
	inShop := d.UnitsWithFile(func(p string) bool { return strings.HasSuffix(p, "/shop.cc") })
	if len(inShop) == 0 || inShop[0].Language() != debuginfo.LangCPP || len(d.UnitsWithFile(func(string) bool { return false })) > 0 {
		t.Errorf("UnitsWithFile(shop.cc) gave %d units, or not C++", len(inShop))
	}
}

func checkGlobalsAndTypes(t *testing.T, d *debuginfo.Data) {
	seen := d.Globals("seen")
	if len(seen) != 1 || seen[0].Type().Type().Name() != "int" || at(seen[0].Decl()) != "sink.cc:3" {
		t.Errorf("Globals(seen) gave %d variables, or not the volatile int", len(seen))
	}
	carts := d.Types("Cart")
	if len(carts) == 0 {
		t.Fatal("Types(Cart) gave nothing")
	}
	var members []string
	for child := range carts[0].Children() {
		if child.Tag() == dwarf.TagMember {
			members = append(members, child.QualifiedName())
		}
	}
	if want := []string{"shop::Cart::items", "shop::Cart::count"}; !slices.Equal(members, want) {
		t.Errorf("members of Cart = %q, want %q", members, want)
	}
}

// checkRows checks that AppendRows gives the same rows as Rows, from any address.
func checkRows(t *testing.T, d *debuginfo.Data) {
	for u := range d.Units() {
		all := slices.DeleteFunc(slices.Collect(u.Rows()), func(r debuginfo.Row) bool { return r.EndSequence })
		slices.SortStableFunc(all, func(a, b debuginfo.Row) int { return int(a.Addr - b.Addr) })
		for _, from := range all {
			r := addr.Range{Start: from.Addr, End: from.Addr + 40}
			want := slices.DeleteFunc(slices.Clone(all), func(row debuginfo.Row) bool { return !r.Contains(row.Addr) })
			if got := u.AppendRows(nil, r); !slices.Equal(got, want) {
				t.Fatalf("AppendRows(%x) = %+v, want %+v", r, got, want)
			}
		}
	}
}

// checkScopes checks that Scopes and Frames, which work apart, agree.
func checkScopes(t *testing.T, d *debuginfo.Data, addresses []uint64) {
	for _, a := range addresses {
		var fromScopes, fromFrames []string
		for _, s := range d.Scopes(addr.Linked(a)) {
			if s.Tag() != dwarf.TagLexDwarfBlock {
				fromScopes = append(fromScopes, at(s.Decl()))
			}
		}
		frames, _ := d.Frames(nil, addr.Linked(a), debuginfo.AllDetail)
		for _, f := range frames {
			if f.Mangled != "" {
				fromFrames = append(fromFrames, at(debuginfo.Position{File: f.StartFile, Line: f.StartLine}))
			}
		}
		if !slices.Equal(fromScopes, fromFrames) {
			t.Fatalf("at %#x the scopes are %q, and the frames %q", a, fromScopes, fromFrames)
		}
	}
}

func visit(die debuginfo.DIE, f func(debuginfo.DIE)) {
	f(die)
	for child := range die.Children() {
		visit(child, f)
	}
}

// variables describes the parameters and variables of every function with code.
// It leaves out the expressions, which name addresses in differing ways.
func variables(d *debuginfo.Data) (lines []string) {
	for _, function := range d.InstancesFunc(func(string) bool { return true }) {
		visit(function, func(v debuginfo.DIE) {
			if !v.Has(dwarf.AttrLocation) {
				return
			}
			line := fmt.Sprintf("%s %s %s:", function.QualifiedName(), v.Name(), v.Type().QualifiedName())
			for _, loc := range v.Attr(dwarf.AttrLocation).Locations() {
				if v.Unit().Version() < 5 && strings.HasPrefix(v.Unit().Producer(), "GNU") {
					loc.End = 0 // In a split unit GCC 12 writes "end-label-1" for "end-(label-1)".
				}
				line += fmt.Sprintf(" %x.%d-%x.%d", loc.Start, loc.StartView, loc.End, loc.EndView)
			}
			lines = append(lines, line)
		})
	}
	slices.Sort(lines)
	return lines
}

// checkLocations compares the ranges of all location lists with llvm-dwarfdump's.
func checkLocations(t *testing.T, d *debuginfo.Data, file string) {
	var got, want []string
	dump := testprog.NewDir(t, nil).Must(testprog.Need(t, "llvm-dwarfdump-19", "llvm-dwarfdump"), "--debug-info", file)
	for _, m := range regexp.MustCompile(`\[0x0*(\w+), 0x0*(\w+)\): `).FindAllStringSubmatch(dump, -1) {
		want = append(want, m[1]+"-"+m[2])
	}
	for u := range d.Units() {
		visit(u.Root(), func(die debuginfo.DIE) {
			for _, v := range []debuginfo.Value{die.Attr(dwarf.AttrLocation), die.Attr(dwarf.AttrFrameBase)} {
				for _, loc := range v.Locations() {
					if !loc.Everywhere {
						got = append(got, fmt.Sprintf("%x-%x", loc.Start, loc.End))
					}
					if expr, ok := v.LocationAt(loc.Start); loc.Start < loc.End && (!ok || !slices.Equal(expr, loc.Expr)) {
						t.Errorf("LocationAt(%#x) = %x, want %x", loc.Start, expr, loc.Expr)
					}
				}
			}
		})
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("location lists (-llvm +ours):\n%s", diff)
	}
}

func TestDiscardedCodeIsNotReported(t *testing.T) {
	// The discarded function is long enough to cover the live code from address 0.
	dir := testprog.NewDir(t, testprog.Files{
		"dead.c": "volatile int v;\nstatic inline void step(void) { v++; }\nvoid unused(void) {" +
			strings.Repeat("step();", 1500) + "}\nint kept(int n) { return n * v; }\n",
		"main.c": "int kept(int);\nint main(int n, char **argv) { return kept(n); }\n",
	})
	for _, compiler := range []string{"gcc -gdwarf-4", "gcc -gdwarf-5", "clang-19 -gdwarf-5"} {
		dir.Build("dead.o", compiler+" -O1 -fPIE -ffunction-sections -c dead.c")
		for _, linker := range []string{"bfd", "gold", "lld", "mold"} {
			t.Run(compiler+" "+linker, func(t *testing.T) {
				testprog.Need(t, "ld."+linker)
				p := corpus.Program{Binary: dir.Build(linker, "gcc -g -pie -Wl,--gc-sections dead.o main.c -fuse-ld="+linker)}
				d := p.Open(t).DWARF()
				if dead, live := len(d.Instances("unused"))+len(d.Instances("step")), len(d.Instances("kept")); dead != 0 || live != 1 {
					t.Errorf("found %d discarded copies and %d of kept, want 0 and 1", dead, live)
				}
				for _, a := range p.Addresses(t, 0) {
					frames, _ := d.Frames(nil, addr.Linked(a), debuginfo.AllDetail)
					if len(frames) > 1 || len(frames) == 1 && path.Base(frames[0].File) == "dead.c" && (frames[0].Line != 4 || frames[0].Function != "kept") {
						t.Fatalf("%#x: %+v", a, frames)
					}
				}
			})
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	p := corpus.Get(t, "libc")
	addresses := p.Addresses(t, 2000)
	answers := func(d *debuginfo.Data) (frames []debuginfo.Frame) {
		for _, a := range addresses {
			frames, _ = d.Frames(frames, addr.Linked(a), debuginfo.AllDetail)
		}
		return frames
	}
	want, shared := answers(p.Open(t).DWARF()), p.Open(t).DWARF()
	var group sync.WaitGroup
	for i := range 4 {
		group.Go(func() {
			if i == 0 && len(shared.Instances("__libc_malloc")) == 0 {
				t.Error("no __libc_malloc")
			}
			if !slices.Equal(answers(shared), want) {
				t.Error("the answers differ from those of a single goroutine")
			}
		})
	}
	group.Wait()
}
