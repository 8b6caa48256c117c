package oracle

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

func TestSecondUseOfLargeFileBuildsIndex(t *testing.T) {
	testprog.Long(t)
	// A long constant makes .debug_info large without making it slow to build.
	dir := testprog.NewDir(t, testprog.Files{
		"main.c": "int main(void) { return 0; }\n",
		"large.s": `.section .debug_abbrev,"",@progbits
abbrevs: .byte 1, 0x11, 0, 0x1c, 0x04, 0, 0, 0
.section .debug_info,"",@progbits
.long 2f - 1f
1: .short 4
.long abbrevs
.byte 8, 1
.long 17000000
.zero 17000000
2:
.section .note.GNU-stack,"",@progbits
`,
	})
	p := corpus.Program{Binary: dir.Build("prog", "gcc -g main.c large.s")}
	sonde, address := testprog.Sonde(t), fmt.Sprintf("%#x", p.Open(t).SymbolsNamed("main")[0].Addr)
	indexes := func() []string {
		found, _ := filepath.Glob(dir.Join(".cache/sonde/index/" + strings.Repeat("?", 32)))
		return found
	}
	want := dir.Must(sonde, "symbolize", "prog", address)
	if files, _ := os.ReadDir(dir.Join(".cache/sonde/index")); len(files) != 1 || len(indexes()) > 0 || !strings.Contains(want, "main.c:1") {
		t.Fatalf("the first use printed %q and left %v", want, files)
	}
	dir.Must(sonde, "addr2line", "-e", "prog", address)
	for deadline := time.Now().Add(2 * time.Minute); len(indexes()) == 0; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the second use built no index")
		}
	}
	if got := dir.Must(sonde, "symbolize", "prog", address); got != want {
		t.Errorf("with the index: %q, want %q", got, want)
	}
	if got := dir.Must(sonde, "symbolize", "--index", "prog"); got != indexes()[0]+"\n" {
		t.Errorf("--index printed %q, want %q", got, indexes())
	}
}

// Lines that are waiting are answered in another order than they are written in.
func TestAnswersKeepTheOrderOfRequests(t *testing.T) {
	testprog.Long(t)
	p, dir, sonde := corpus.Get(t, "libc"), testprog.NewDir(t, nil), testprog.Sonde(t)
	requests := corpus.Lines(p.Addresses(t, 5000))
	want := dir.Must(sonde, append([]string{"symbolize", p.Binary}, strings.Fields(requests)...)...)
	cmd := dir.Command(sonde, "symbolize", p.Binary)
	cmd.Stdin = strings.NewReader(strings.TrimSpace(strings.Repeat(requests, 30)))
	if got := testprog.Finish(t, cmd); got.Stdout != strings.Repeat(want, 30) {
		t.Errorf("standard input and arguments give different answers; stderr: %s", got.Stderr)
	}
}
