package frameindex

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestClaim(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	light, heavy := Entry{name: "light"}, Entry{name: "heavy"}
	got := fmt.Sprint(light.Claim(false), light.Claim(false), light.Claim(true), heavy.Claim(true), heavy.Claim(true))
	if want := "false true false true false"; got != want {
		t.Errorf("claims = %s, want %s", got, want)
	}
	t.Setenv("XDG_CACHE_HOME", "/dev/null")
	if (Entry{name: "other"}).Claim(true) {
		t.Error("claimed an index that cannot be stored")
	}
}

func TestNothingIsMadeInAnothersFolder(t *testing.T) {
	testprog.NeedRoot(t)
	home := t.TempDir()
	if err := os.Chown(home, 65534, -1); err != nil {
		t.Fatal(err)
	}
	t.Setenv("XDG_CACHE_HOME", home+"/.cache")
	claimed := Entry{name: "x"}.Claim(true)
	if made, _ := os.ReadDir(home); claimed || len(made) > 0 {
		t.Errorf("claimed = %v, and made %v", claimed, made)
	}
}

func TestPruneDropsWhatWasUsedLongestAgo(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"0": "", "1": "", "2": ""})
	for age := range 3 {
		path, used := dir.Join(fmt.Sprint(age)), time.Now().Add(-time.Duration(age)*time.Hour)
		if os.Truncate(path, maxBytes/2) != nil || os.Chtimes(path, used, used) != nil {
			t.Fatal("cannot prepare", path)
		}
	}
	root, err := os.OpenRoot(dir.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	prune(root)
	if got := dir.Must("ls"); got != "0\n1\n" {
		t.Errorf("kept %q", got)
	}
}

// FuzzRecords gives the reader any records behind checksums that are right.
func FuzzRecords(f *testing.F) {
	seed := &writer{chunk: []byte{0}, strings: map[string]ref{"": 0}, functions: map[function]ref{}, calls: map[callKey]ref{}}
	frames := []debuginfo.Frame{{Function: "inner", File: "a.c", Line: 1}, {Function: "outer", File: "a.c", Line: 2}}
	seed.rows = []row{{start: 16, call: seed.stack(frames, false), position: positionOf(&frames[0])}, {start: 32}}
	seed.endGroup()
	f.Add(seed.chunk, seed.groups, uint64(20))
	f.Fuzz(func(t *testing.T, chunk, groups []byte, a uint64) {
		var file bytes.Buffer
		w := &writer{out: &file, chunk: chunk, groups: groups}
		w.endChunk()
		if err := w.finish("key"); err != nil {
			t.Fatal(err)
		}
		r := newReader(bytes.NewReader(file.Bytes()), int64(file.Len()), "key")
		if got, _ := r.frames(nil, addr.Linked(a), debuginfo.AllDetail); len(got) > maxFrames && !r.damaged.Load() {
			t.Errorf("%d frames, and no damage noticed", len(got))
		}
	})
}
