package inprocess

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestEmbeddedBuildsComeFromTheSource(t *testing.T) {
	testprog.Long(t)
	for _, tool := range []string{"clang-19", "ld.lld-19", "llvm-objcopy-19"} {
		testprog.Need(t, tool)
	}
	d := testprog.NewDir(t, nil)
	d.Must(filepath.Join(testprog.Root(), "scripts", "build-runtime"), d.Path)
	for _, name := range []string{"amd64.bin", "arm64.bin"} {
		rebuilt, err := os.ReadFile(d.Join(name))
		testprog.Check(t, err)
		if embedded, _ := builds.ReadFile("build/" + name); !bytes.Equal(embedded, rebuilt) {
			t.Errorf("build/%s is not what c/ gives; run scripts/build-runtime", name)
		}
	}
}
