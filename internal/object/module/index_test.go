package module_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/frameindex"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

func ownCache(t *testing.T) { t.Setenv("XDG_CACHE_HOME", t.TempDir()) }

func entryOf(m *module.Module) frameindex.Entry {
	return frameindex.For(m.DebugELF().BuildID(), m.DebugELF().Info)
}

func hasIndex(m *module.Module) bool {
	x := entryOf(m).Open()
	defer x.Close()
	return x != nil
}

func mustIndex(t *testing.T, m *module.Module) string {
	t.Helper()
	path, err := m.BuildIndex()
	if err != nil || !hasIndex(m) {
		t.Fatalf("no index was stored: %v", err)
	}
	return path
}

func TestIndexIsLossless(t *testing.T) {
	for _, name := range []string{"libc", "libstdc++"} {
		t.Run(name, func(t *testing.T) {
			ownCache(t)
			p := corpus.Get(t, name)
			m := p.Open(t)
			mustIndex(t, m)
			x := entryOf(m).Open()
			defer x.Close()
			var got, want []module.Frame
			var gotFlag, wantFlag, ok bool
			for i, a := range p.Addresses(t, 0) {
				want, wantFlag = m.DWARF().Frames(want[:0], addr.Linked(a), debuginfo.Detail(i%4))
				if got, gotFlag, ok = x.Frames(got[:0], addr.Linked(a), debuginfo.Detail(i%4)); !ok || gotFlag != wantFlag || !slices.Equal(got, want) {
					t.Fatalf("%#x: the index gives %+v, and DWARF %+v", a, got, want)
				}
			}
		})
	}
}

func TestDamagedIndexChangesNoAnswer(t *testing.T) {
	ownCache(t)
	dir := build(t)
	a, path := inlinedCall(t, dir), mustIndex(t, open(t, dir.Join("prog")))
	good, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	r := rand.New(rand.NewPCG(1, 1))
	for i := range 2 * len(good) {
		bad := slices.Clone(good)
		if bad[i/2] ^= 1 << r.IntN(8); i%2 == 0 {
			bad = good[:i/2]
		}
		if err := os.WriteFile(path, bad, 0o600); err != nil {
			t.Fatal(err)
		}
		m := open(t, dir.Join("prog"))
		if got := describe(m, a); got != bothFrames {
			t.Fatalf("damage at byte %d gave %q", i/2, got)
		}
		if m.Close(); hasIndex(m) {
			t.Fatalf("the index with damage at byte %d was kept for use", i/2)
		}
	}
}

func TestRebuiltFileIsNotAnsweredFromOldIndex(t *testing.T) {
	ownCache(t)
	dir := build(t)
	// The same build ID, size, inode and modification time; only a line moves.
	const compile = "gcc -g -O1 -rdynamic -Wl,--build-id=0x1234 main.c -o new && cat new >prog && touch -d 2020-01-01 prog"
	dir.Must("sh", "-c", compile)
	mustIndex(t, open(t, dir.Join("prog")))
	dir.Write("main.c", "\n"+source)
	dir.Must("sh", "-c", compile)
	if got, want := describe(open(t, dir.Join("prog")), inlinedCall(t, dir)), "inner main.c:4 < hidden main.c:6"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestIncompleteDWARFIsNotIndexed(t *testing.T) {
	ownCache(t)
	m := open(t, build(t, "gcc -g -gsplit-dwarf main.c -o prog && rm *.dwo").Join("prog"))
	if _, err := m.BuildIndex(); err == nil || hasIndex(m) {
		t.Errorf("a program without its .dwo file was indexed (%v)", err)
	}
	if notes := m.Notes(); len(notes) != 1 || !strings.Contains(notes[0], "main.dwo, which was not found") {
		t.Errorf("the notes do not name the file: %q", notes)
	}
}

func TestIndexThatOthersCouldPlantIsIgnored(t *testing.T) {
	const nobody = 65534
	for name, tamper := range map[string]func(t *testing.T, path string) error{
		"writable file":   func(_ *testing.T, path string) error { return os.Chmod(path, 0o660) },
		"writable folder": func(_ *testing.T, path string) error { return os.Chmod(filepath.Dir(path), 0o707) },
		"another's file":  func(t *testing.T, path string) error { testprog.NeedRoot(t); return os.Chown(path, nobody, -1) },
		"another's folder": func(t *testing.T, path string) error {
			testprog.NeedRoot(t)
			return os.Chown(filepath.Dir(path), nobody, -1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			ownCache(t)
			m := open(t, build(t).Join("prog"))
			if err := tamper(t, mustIndex(t, m)); err != nil || hasIndex(m) {
				t.Errorf("the index is still trusted (%v)", err)
			}
		})
	}
}

func TestConcurrentBuildsLeaveOneIndex(t *testing.T) {
	ownCache(t)
	dir := build(t)
	var group sync.WaitGroup
	for range 8 {
		m := open(t, dir.Join("prog"))
		group.Go(func() {
			if _, err := m.BuildIndex(); err != nil || !hasIndex(m) {
				t.Errorf("no index: %v", err)
			}
		})
	}
	group.Wait()
	if files, _ := filepath.Glob(os.Getenv("XDG_CACHE_HOME") + "/sonde/index/*"); len(files) != 1 {
		t.Errorf("the folder holds %q", files)
	}
}
