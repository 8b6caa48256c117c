package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var sources = testprog.Files{
	"main.c": `#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>
__thread int local = 1;
unsigned short demo_step_semaphore __attribute__((section(".probes")));
static int hidden(int n) { return n + local; }
int (*pointer)(int) = hidden;
static void *choose(void) { return hidden; }
int picked(int) __attribute__((ifunc("choose")));
int __inner(int n) { return pointer(n); }
int outer(int) __attribute__((weak, alias("__inner")));
__asm__(".text\n.globl bare\n.type bare,@function\nbare: nop; nop; ret");
int main(int argc, char **argv) { STAP_PROBE1(demo, step, argc); puts(getenv(argv[0])); return picked(outer(argc)); }`,
	"lib.c": `int old(void) { return 1; } int new(void) { return 2; }
__asm__(".symver old,get@V1\n.symver new,get@@V2");
extern int puts(const char *), putchar(int);
extern __thread int shared;
int use(void) { return puts("x") + putchar(shared); }`,
	"lib.map": "V1 { global: get; use; local: *; }; V2 { global: get; } V1;",
}

const (
	buildMain = "gcc -g -D_SDT_HAS_SEMAPHORES main.c"
	buildLib  = "gcc -g -shared -fPIC -Wl,--version-script=lib.map,-soname,libdemo.so.1,-rpath,$ORIGIN/a:/b lib.c"
)

func open(t testing.TB, path string) *File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func fromBytes(t testing.TB, data []byte) *File {
	t.Helper()
	f, err := FromBytes(data, "test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func lookup(t testing.TB, f *File, name string) Symbol {
	t.Helper()
	found := f.Lookup(name)
	if len(found) != 1 {
		t.Fatalf("Lookup(%s) = %+v, want one symbol", name, found)
	}
	return found[0]
}

func TestOpenRefuses(t *testing.T) {
	d := testprog.NewDir(t, testprog.Files{"script": "#!/usr/bin/env python3\n", "empty": "", "text": "hello", "cut": elf.ELFMAG + "\x02\x01\x01"})
	if err := syscall.Mkfifo(d.Join("fifo"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"script": "a script run by /usr/bin/env python3", "empty": "it is empty", "text": "not an ELF file",
		"cut": "cut short", "fifo": "a FIFO", ".": "a folder", "absent": "no such file",
	} {
		_, err := Open(d.Join(name))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), d.Join(name)) {
			t.Errorf("Open(%s) = %v, want the path and %q", name, err, want)
		}
		if got, want := errors.Is(err, ErrNotELF), name == "script" || name == "empty" || name == "text"; got != want {
			t.Errorf("Open(%s) is ErrNotELF: %v", name, got)
		}
	}
	if _, err := Open(os.DevNull); err == nil || !strings.Contains(err.Error(), "a device") {
		t.Errorf("Open(%s) = %v", os.DevNull, err)
	}
}

func TestClassesAndByteOrders(t *testing.T) {
	d := testprog.NewDir(t, sources)
	for _, target := range []string{"x86_64", "i386", "aarch64", "aarch64_be", "powerpc"} {
		t.Run(target, func(t *testing.T) {
			path := d.Build(target, "clang-19 --target="+target+"-linux-gnu -fuse-ld=lld -nostdlib -g -gz -shared -fPIC "+
				"-Wl,--version-script=lib.map,--build-id=0x0102030405 lib.c")
			f := open(t, path)
			compareWithStd(t, f, path)
			if got := f.BuildID().String(); got != "0102030405" {
				t.Errorf("build ID = %s", got)
			}
			if target != "powerpc" {
				checkPLT(t, f, "puts", "putchar")
				if !slices.ContainsFunc(f.Relocs(), func(r Reloc) bool {
					return r.Symbol == "shared" && (r.Kind == RelocTLSOffset || r.Kind == RelocTLSDesc)
				}) {
					t.Errorf("no relocation for the thread-local in %+v", f.Relocs())
				}
			}
		})
	}
}

func compareWithStd(t *testing.T, f *File, path string) {
	std, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer std.Close()
	for i, want := range std.Sections {
		data, _ := want.Data()
		if got, err := f.Sections[i].Data(); f.Sections[i].Name != want.Name || err != nil || !bytes.Equal(got, data) {
			t.Errorf("section %s differs (%v)", want.Name, err)
		}
	}
	for i, p := range std.Progs {
		if want := (Segment{p.Type, p.Flags, addr.Offset(p.Off), addr.Linked(p.Vaddr), p.Filesz, p.Memsz, p.Align}); f.Segments[i] != want {
			t.Errorf("segment %d = %+v, want %+v", i, f.Segments[i], want)
		}
	}
	symbols, _ := std.DynamicSymbols()
	for i, want := range symbols {
		s := f.DynamicSymbols()[i]
		if s.Name != want.Name || s.Version != want.Version || uint64(s.Addr) != want.Value || s.Size != want.Size || s.Hidden != want.VersionIndex.IsHidden() {
			t.Errorf("symbol %d = %+v, want %+v", i, s, want)
		}
	}
}

func checkPLT(t *testing.T, f *File, names ...string) {
	t.Helper()
	for _, name := range names {
		i := slices.IndexFunc(f.PLT(), func(e PLTEntry) bool { return e.Symbol == name })
		if i < 0 {
			t.Errorf("no entry for %s in %+v", name, f.PLT())
		} else if s, _ := f.SymbolAt(f.PLT()[i].End - 1); s.Name != name+"@plt" {
			t.Errorf("the end of %s's entry is named %q", name, s.Name)
		}
	}
}

func TestLinkers(t *testing.T) {
	d := testprog.NewDir(t, sources)
	for _, flags := range []string{
		"-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold", "-no-pie", "-static",
		"-fcf-protection -Wl,-z,ibtplt,-z,now", "-Wl,-z,max-page-size=0x10000",
	} {
		t.Run(flags, func(t *testing.T) {
			path := d.Build("prog", buildMain+" "+flags)
			f := open(t, path)
			compareWithStd(t, f, path)

			main, text := lookup(t, f, "main"), f.Section(".text")
			offset, _ := f.Offset(main.Addr)
			if back, _ := f.Linked(offset); back != main.Addr || offset != text.Offset+addr.Offset(main.Addr-text.Addr) || !f.IsCode(main.Addr) {
				t.Errorf("main at %#x has offset %#x, which is at %#x", main.Addr, offset, back)
			}
			if bias, _ := f.Bias(0x7000_0000+addr.Runtime(main.Addr&^0xfff), offset&^0xfff, true); bias != 0x7000_0000 {
				t.Errorf("Bias = %#x", bias)
			}
			if first, _ := f.Segment(elf.PT_LOAD); first.Offset == 0 {
				if bias, _ := f.Bias(0x7000_0000+addr.Runtime(first.Addr), 0, true); bias != 0x7000_0000 && offset >= 0x1000 {
					t.Errorf("with an executable header, Bias = %#x", bias)
				}
			}
			if got, _ := f.Pointer(lookup(t, f, "pointer").Addr); got != lookup(t, f, "hidden").Addr {
				t.Errorf("pointer = %#x, want hidden", got)
			}
			sites, err := f.USDT()
			sites = slices.DeleteFunc(sites, func(s USDT) bool { return s.Provider != "demo" })
			if err != nil || len(sites) != 1 || sites[0].Semaphore != lookup(t, f, "demo_step_semaphore").Addr || f.At(sites[0].Addr)[0] != 0x90 {
				t.Errorf("USDT = %+v, %v", sites, err)
			}
			if flags != "-static" {
				checkPLT(t, f, "puts", "getenv")
				checkCallsToPLT(t, d, f, main)
			}
		})
	}
}

// checkCallsToPLT compares the entries that main calls, in order, with its source.
func checkCallsToPLT(t *testing.T, d *testprog.Dir, f *File, main Symbol) {
	var called []string
	for line := range strings.Lines(d.Must("objdump", "--disassemble=main", "--no-show-raw-insn", f.Path)) {
		if words := strings.Fields(line); len(words) > 2 && words[1] == "call" {
			to, _ := strconv.ParseUint(words[2], 16, 64)
			s, _ := f.SymbolAt(addr.Linked(to))
			called = append(called, s.Name)
		}
	}
	if want := []string{"getenv@plt", "puts@plt", "outer"}; len(called) != 4 || !slices.Equal(called[:3], want) {
		t.Errorf("%s calls %q, want %q and the IFUNC", main.Name, called, want)
	}
}

func TestSymbolAt(t *testing.T) {
	path := testprog.NewDir(t, sources).Build("prog", buildMain)
	f := open(t, path)
	for name, want := range map[string]string{"__inner": "outer", "bare": "bare", "hidden": "hidden", "pointer": "pointer"} {
		if s, _ := f.SymbolAt(lookup(t, f, name).Addr + 2); s.Name != want {
			t.Errorf("%s+2 is in %q, want %s", name, s.Name, want)
		}
	}
	if s := lookup(t, f, "hidden"); s.File != "main.c" {
		t.Errorf("hidden is listed under %q", s.File)
	}
	for _, a := range []addr.Linked{0, lookup(t, f, "_end").Addr + 8, 1<<64 - 1} {
		if s, ok := f.SymbolAt(a); ok {
			t.Errorf("%#x is in %+v", a, s)
		}
	}
	scanning := open(t, path)
	for a := range lookup(t, f, "_end").Addr {
		scanning.finder.scans.Store(0)
		scanned, _ := scanning.SymbolAt(a)
		if indexed, _ := f.SymbolAt(a); scanned != indexed {
			t.Fatalf("at %#x a scan finds %+v, and the index %+v", a, scanned, indexed)
		}
	}
}

func TestWithoutSectionHeaders(t *testing.T) {
	d := testprog.NewDir(t, sources)
	for _, hash := range []string{"gnu", "sysv"} {
		data := read(t, d.Build("lib", buildLib+" -Wl,--hash-style="+hash))
		whole := fromBytes(t, data)
		stripped := slices.Clone(data)
		clear(stripped[0x28:0x30]) // e_shoff
		for name, f := range map[string]*File{"stripped": fromBytes(t, stripped), "cut": fromBytes(t, data[:len(data)-100])} {
			if !slices.Equal(f.DynamicSymbols(), whole.DynamicSymbols()) || !slices.Equal(f.Relocs(), whole.Relocs()) || f.BuildID() != whole.BuildID() {
				t.Errorf("%s, %s: the symbols, relocations or build ID differ", name, hash)
			}
			if got := f.Lookup("get"); len(got) != 2 || got[0].Hidden == got[1].Hidden {
				t.Errorf("%s: get = %+v", name, got)
			}
			if got := f.Dynamic(); got.SOName != "libdemo.so.1" || !slices.Equal(got.RunPath, []string{"$ORIGIN/a", "/b"}) || !slices.Contains(got.Needed, "libc.so.6") {
				t.Errorf("%s: Dynamic = %+v", name, got)
			}
			if (f.Damage() != nil) != (name == "cut") {
				t.Errorf("%s: Damage = %v", name, f.Damage())
			}
		}
	}
}

func TestExtendedNumbering(t *testing.T) {
	data, le := read(t, testprog.NewDir(t, sources).Build("lib", buildLib)), binary.LittleEndian
	plain := fromBytes(t, slices.Clone(data))
	first := data[le.Uint64(data[0x28:]):]
	copy(first[0x2c:], data[0x38:0x3a]) // sh_info = e_phnum
	copy(first[0x20:], data[0x3c:0x3e]) // sh_size = e_shnum
	copy(first[0x28:], data[0x3e:0x40]) // sh_link = e_shstrndx
	copy(data[0x38:], "\xff\xff\x40\x00\x00\x00\xff\xff")
	if f := fromBytes(t, data); !slices.Equal(f.Segments, plain.Segments) || len(f.Sections) != len(plain.Sections) || !f.HasDWARF() {
		t.Errorf("got %d segments and %d sections", len(f.Segments), len(f.Sections))
	}
}

func TestPrelinkedUSDT(t *testing.T) {
	data := read(t, testprog.NewDir(t, sources).Build("prog", buildMain))
	f := fromBytes(t, data)
	want, _ := f.USDT()
	words := data[f.Section(".note.stapsdt").Offset+20:]
	for at := 0; at < 24; at += 8 {
		binary.LittleEndian.PutUint64(words[at:], binary.LittleEndian.Uint64(words[at:])+0x1000)
	}
	if got, _ := f.USDT(); len(got) != 1 || got[0] != want[0] {
		t.Errorf("USDT = %+v, want %+v", got, want)
	}
}

func TestCompressedSections(t *testing.T) {
	var contents strings.Builder
	for i := range 300_000 {
		contents.WriteString(strconv.Itoa(i * i))
	}
	d := testprog.NewDir(t, sources)
	d.Write("contents", contents.String())
	d.Must("objcopy", "--add-section", ".debug_test=contents", d.Build("lib", buildLib))
	for _, format := range []string{"zlib-gabi", "zlib-gnu", "zstd"} {
		d.Must("objcopy", "--compress-debug-sections="+format, "lib", format)
		s := open(t, d.Join(format)).Section(".debug_test")
		start, err := s.Prefix(1000)
		if err != nil || s.packed == nil || len(start) < 1000 || len(start) > contents.Len()/2 {
			t.Fatalf("%s: Prefix gave %d bytes, %v", format, len(start), err)
		}
		if all, err := s.Data(); err != nil || string(all) != contents.String() || &all[0] != &start[0] {
			t.Errorf("%s: Data gave %d bytes, %v", format, len(all), err)
		}
	}

	data := read(t, d.Join("zlib-gabi"))
	size := data[fromBytes(t, data).Section(".debug_test").Offset+8:]
	for claim, want := range map[uint64]string{1 << 50: "claims to inflate", 8 << 30: "claims to inflate", 500 << 20: "claims to inflate", uint64(contents.Len()) + 1: "cannot inflate"} {
		binary.LittleEndian.PutUint64(size, claim)
		if _, err := fromBytes(t, data).Section(".debug_test").Data(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a claim of %d bytes gave %v, want %q", claim, err, want)
		}
	}
}

func TestMiniDebugInfo(t *testing.T) {
	d := testprog.NewDir(t, sources)
	d.Must("objcopy", "--only-keep-debug", d.Build("full", buildMain), "mini")
	d.Must("xz", "-T1", "--block-size=3000", "mini")
	d.Must("objcopy", "-S", "--add-section", ".gnu_debugdata=mini.xz", "full", "prog")
	mini, err := open(t, d.Join("prog")).MiniDebugInfo()
	if err != nil {
		t.Fatal(err)
	}
	if s := lookup(t, mini, "hidden"); !mini.IsCode(s.Addr) {
		t.Errorf("hidden = %+v", s)
	}

	data := read(t, d.Join("prog"))
	data[fromBytes(t, data).Section(".gnu_debugdata").Offset+16] = 39 // a dictionary of 3 GiB
	if _, err := fromBytes(t, data).MiniDebugInfo(); err == nil || !strings.Contains(err.Error(), "limits") {
		t.Errorf("an absurd dictionary gave %v", err)
	}
}

func TestObjectFileHasNoAddresses(t *testing.T) {
	f := open(t, testprog.NewDir(t, sources).Build("lib.o", "gcc -g -c lib.c"))
	if s, ok := f.SymbolAt(4); ok || f.HasDWARF() || f.Damage() == nil {
		t.Errorf("SymbolAt = %+v, HasDWARF = %v, Damage = %v", s, f.HasDWARF(), f.Damage())
	}
}

func TestShrinkingFile(t *testing.T) {
	path := testprog.NewDir(t, sources).Build("prog", buildMain)
	f := open(t, path)
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	err := func() (err error) {
		defer CatchFault(debug.SetPanicOnFault(true), &err)
		f.Symbols()
		return nil
	}()
	if err == nil {
		t.Error("reading a file that shrank gave no error")
	}
}

func FuzzFile(f *testing.F) {
	d := testprog.NewDir(f, sources)
	f.Add(read(f, d.Build("prog", buildMain+" -gz -Wl,-z,noseparate-code,-z,norelro")))
	f.Add(read(f, d.Build("lib", buildLib+" -fuse-ld=lld -nostdlib")))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := FromBytes(data, "fuzz")
		if err != nil {
			return
		}
		defer file.Close()
		for _, s := range file.Sections {
			if got, err := s.Data(); err == nil && s.Type != elf.SHT_NOBITS && uint64(len(got)) != s.Size {
				t.Errorf("section %q has %d bytes, want %d", s.Name, len(got), s.Size)
			}
		}
		for _, s := range append(file.Symbols(), file.DynamicSymbols()...) {
			file.SymbolAt(s.Addr)
			file.Pointer(s.Addr)
		}
		file.Lookup("get")
		file.Containing("et")
		file.Dynamic()
		file.PLT()
		file.DebugLink()
		file.AltLink()
		_, _ = file.USDT()
		_, _ = file.MiniDebugInfo()
	})
}
