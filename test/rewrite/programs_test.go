package rewrite_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// rewrite puts a copy of a file in dir, with all calls and a share of the instructions patched.
func rewrite(t *testing.T, dir *testprog.Dir, path string, share float64) string {
	t.Helper()
	testprog.Check(t, os.MkdirAll(dir.Join("patched"), 0o700))
	f, out := open(t, path), dir.Join("patched/"+filepath.Base(path))
	layout := f.everything(share, 1)
	if layout.Size() < 1000 {
		t.Fatalf("%s: next to nothing was patched; refused: %v", path, layout.Refused)
	}
	f.write(out, layout, scribbler(f.module.ELF().Arch))
	return out
}

func TestShellWithItsLibraryAndLoader(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the paths are those of amd64")
	}
	dir := testprog.NewDir(t, nil)
	loader := rewrite(t, dir, testprog.NeedFile(t, "/lib64/ld-linux-x86-64.so.2", "libc6"), 0.3)
	rewrite(t, dir, testprog.NeedFile(t, "/lib/x86_64-linux-gnu/libc.so.6", "libc6"), 0.1)
	bash := rewrite(t, dir, testprog.Need(t, "bash"), 0.1)
	got := dir.Must(loader, "--library-path", dir.Join("patched"), bash, "-c", `
		trap 'echo signal' USR1; kill -USR1 $$
		f() { (( $1 < 2 )) && echo $1 || echo $(( $(f $(($1-1))) + $(f $(($1-2))) )); }; f 7
		printf '%.3e %q\n' 1234.5 'a b'; [[ abc123 =~ ([0-9]+)$ ]] && echo ${BASH_REMATCH[1]}
		[[ $(</proc/$$/maps) == */patched/libc.so.6* ]] && echo patched`)
	if want := "signal\n13\n1.234e+03 a\\ b\n123\npatched\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
