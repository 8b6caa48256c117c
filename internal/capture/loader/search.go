// Package loader predicts what the dynamic loader will load for a program,
// without running either. It follows ld.so(8) for glibc, and musl's own rules.
//
// A prediction lets probes be checked and armed before a command starts. What
// the process then really maps has the last word.
package loader

import (
	"cmp"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/object/elffile"
)

// Image is the files of a program at its start, by their real paths.
type Image struct {
	Executable string
	// Libraries are in load order, without the loader.
	Libraries []string
	// Loader is empty for a static program.
	Loader string
	// Missing are the needed libraries that were not found.
	Missing []string
}

// maxLibraries bounds the work that a crafted file can cause.
const maxLibraries = 4096

// object is a file that the loader would have loaded.
type object struct {
	elffile.Dynamic
	path     string
	origin   string
	names    []string // that it was asked for by
	neededBy *object
}

type search struct {
	arch     addr.Arch
	addrSize int
	getenv   func(string) string
	loader   *object
	musl     bool
	loaded   []*object
	missing  []string
}

// Predict returns the image of the ELF program at path, if it ran with the
// environment that getenv reads.
func Predict(path string, getenv func(string) string) (_ Image, err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	f, err := elffile.Open(path)
	if err != nil {
		return Image{}, err
	}
	defer f.Close()
	main := &object{Dynamic: f.Dynamic(), path: RealPath(path)}
	main.origin = filepath.Dir(main.path)
	image := Image{Executable: main.path}
	s := search{arch: f.Arch, addrSize: f.AddrSize, getenv: getenv, loaded: []*object{main}}
	if main.Interp == "" {
		return image, nil
	}
	if s.loader = s.open(main.Interp); s.loader == nil {
		image.Missing = []string{main.Interp}
		return image, nil
	}
	s.musl = strings.HasPrefix(filepath.Base(main.Interp), "ld-musl-")
	for _, name := range s.preloads() {
		s.load(name, main)
	}
	s.missing = nil // The loader carries on without a preload.
	for i := 0; i < len(s.loaded); i++ {
		for _, name := range s.loaded[i].Needed[:min(len(s.loaded[i].Needed), maxLibraries)] {
			s.load(name, s.loaded[i])
		}
	}
	for _, o := range s.loaded[1:] {
		image.Libraries = append(image.Libraries, o.path)
	}
	image.Loader, image.Missing = s.loader.path, s.missing
	return image, nil
}

func (s *search) preloads() []string {
	list := s.getenv("LD_PRELOAD")
	if !s.musl {
		system, _ := os.ReadFile("/etc/ld.so.preload")
		list += " " + string(system)
	}
	return split(list, ": \t\n")
}

// load adds the library that by asks for, unless it is loaded already.
func (s *search) load(name string, by *object) {
	answers := func(o *object) bool { return o.SOName == name || slices.Contains(o.names, name) }
	if len(s.loaded)+len(s.missing) > maxLibraries || slices.Contains(s.missing, name) ||
		answers(s.loader) || slices.ContainsFunc(s.loaded, answers) || s.musl && isPartOfMusl(name) {
		return
	}
	for _, path := range s.candidates(name, by) {
		found := s.open(path)
		if found == nil {
			continue
		}
		if i := slices.IndexFunc(s.loaded, func(o *object) bool { return o.path == found.path }); i >= 0 {
			found = s.loaded[i]
		} else if found.path != s.loader.path {
			found.neededBy = by
			s.loaded = append(s.loaded, found)
		}
		found.names = append(found.names, name)
		return
	}
	s.missing = append(s.missing, name)
}

// open reads a library, or returns nil where the loader would pass it over.
func (s *search) open(path string) *object {
	f, err := elffile.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	if f.Arch != s.arch || f.AddrSize != s.addrSize {
		return nil
	}
	return &object{Dynamic: f.Dynamic(), path: RealPath(path), origin: filepath.Dir(path)}
}

// candidates lists the paths that the loader tries for a name, in order.
func (s *search) candidates(name string, by *object) []string {
	switch {
	case strings.Contains(name, "/"):
		return s.expand([]string{name}, by)
	case s.musl:
		return under(s.muslFolders(by), []string{""}, name)
	}
	var folders []string
	for o := by; o != nil && len(by.RunPath) == 0; o = o.neededBy {
		if len(o.RunPath) == 0 {
			folders = append(folders, s.expand(o.RPath, o)...)
		}
	}
	if list := s.getenv("LD_LIBRARY_PATH"); list != "" {
		folders = append(folders, s.expand(strings.Split(strings.ReplaceAll(list, ";", ":"), ":"), s.loaded[0])...)
	}
	folders = append(folders, s.expand(by.RunPath, by)...)
	subfolders := append(hwcaps(), "")
	paths := under(folders, subfolders, name)
	if by.Flags1&elf.DF_1_NODEFLIB != 0 {
		return paths
	}
	system := []string{
		filepath.Dir(s.loader.path), "/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu",
		"/lib/aarch64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib",
	}
	return slices.Concat(paths, cached(systemCache(), name, subfolders), under(system, subfolders, name))
}

func (s *search) muslFolders(by *object) []string {
	folders := split(s.getenv("LD_LIBRARY_PATH"), ":\n")
	for o := by; o != nil; o = o.neededBy {
		folders = append(folders, s.expand(slices.Concat(o.RunPath, o.RPath), o)...)
	}
	interp := s.loaded[0].Interp
	config := strings.TrimSuffix(filepath.Base(interp), ".so.1") + ".path"
	list, err := safefile.Read(filepath.Join(filepath.Dir(interp), "..", "etc", config), 1<<20)
	if err != nil {
		list = []byte("/lib:/usr/local/lib:/usr/lib")
	}
	return append(folders, split(string(list), ":\n")...)
}

// isPartOfMusl reports whether musl's loader answers to this name itself.
func isPartOfMusl(name string) bool {
	stem, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"libc", "libpthread", "librt", "libm", "libdl", "libutil", "libxnet"}, stem)
}

// expand fills in the loader's variables.
func (s *search) expand(paths []string, by *object) []string {
	platform := map[addr.Arch]string{addr.AMD64: "x86_64", addr.ARM64: "aarch64"}[s.arch]
	lib := strings.TrimPrefix(strings.TrimPrefix(filepath.Dir(s.loader.path), "/usr"), "/")
	expanded := slices.Clone(paths)
	for i := range expanded {
		for name, value := range map[string]string{"ORIGIN": by.origin, "LIB": lib, "PLATFORM": platform} {
			expanded[i] = strings.ReplaceAll(strings.ReplaceAll(expanded[i], "${"+name+"}", value), "$"+name, value)
		}
	}
	return expanded
}

func under(folders, subfolders []string, name string) []string {
	var paths []string
	for _, folder := range folders {
		folder = cmp.Or(folder, ".")
		for _, sub := range subfolders {
			paths = append(paths, folder+"/"+sub+name)
		}
	}
	return paths
}

// hwcaps lists the subfolders of optimized libraries that this processor can
// run, best first (x86-64 psABI, "Micro-architecture levels").
func hwcaps() []string {
	x := &cpu.X86
	var folders []string
	for i, supported := range []bool{
		x.HasCX16 && x.HasPOPCNT && x.HasSSSE3 && x.HasSSE42,
		x.HasAVX2 && x.HasBMI1 && x.HasBMI2 && x.HasFMA,
		x.HasAVX512F && x.HasAVX512BW && x.HasAVX512CD && x.HasAVX512DQ && x.HasAVX512VL,
	} {
		if !supported {
			break
		}
		folders = slices.Insert(folders, 0, "glibc-hwcaps/x86-64-v"+"234"[i:i+1]+"/")
	}
	return folders
}

func split(list, separators string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(separators, r) })
}
