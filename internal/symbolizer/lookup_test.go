package symbolizer

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// library builds a file with code at 0x1000, and returns the folder that it is /lib.so in.
func library(t testing.TB) string {
	d := testprog.NewDir(t, testprog.Files{"lib.cc": "int twice(int n) { return 2 * n; }"})
	d.Build("lib.so", "g++ -g -shared -nostdlib -Wl,-Ttext=0x1000 lib.cc")
	t.Setenv("XDG_CACHE_HOME", d.Join("cache"))
	return d.Path
}

func newEnv(root, input string, out io.Writer) Env {
	return Env{In: strings.NewReader(input), Out: out, Note: func(string) {}, Done: func(*module.Module) {}, Module: &module.Options{Root: root}}
}

func TestAnswersDoNotAllocate(t *testing.T) {
	const requests = 20_000
	root := library(t)
	input := strings.Repeat("0x1004\n", requests)
	for flags, run := range map[string]func(Env, []string) error{"-afiC": Addr2line, "-a": LLVMSymbolizer, "--output-style=JSON": LLVMSymbolizer} {
		var out strings.Builder
		allocations := testing.AllocsPerRun(1, func() {
			out.Reset()
			if err := run(newEnv(root, input, &out), []string{flags, "-e", "/lib.so"}); err != nil {
				t.Fatal(err)
			}
		})
		if n := strings.Count(out.String(), "twice(int)"); n != requests || allocations > requests/10 {
			t.Errorf("%s: %d answers took %v allocations", flags, n, allocations)
		}
	}
}

// FuzzRequests checks that each line gets exactly one answer, on which clients rely.
func FuzzRequests(f *testing.F) {
	root := library(f)
	for _, line := range []string{"", ",", "0x1004", `CODE "/lib.so" 0x1004`, "DATA lib.so 4096", "FRAME 'lib.so", "lib.so _Z5twicei+4", "BUILDID:00ff 0x1"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		line, _, _ = strings.Cut(line, "\n")
		var gnu, llvm strings.Builder
		if err := Addr2line(newEnv(root, line+"\n", &gnu), []string{"-e", "/lib.so"}); err != nil || strings.Count(gnu.String(), "\n") != 1 {
			t.Errorf("addr2line answered %q, %v", gnu.String(), err)
		}
		err := LLVMSymbolizer(newEnv(root, line+"\n", &llvm), []string{"--output-style=JSON"})
		if err != nil || strings.Count(llvm.String(), "\n") != 1 || !json.Valid([]byte(llvm.String())) {
			t.Errorf("llvm-symbolizer answered %q, %v", llvm.String(), err)
		}
	})
}

func TestNumbersAreWrittenAsStrconvDoes(t *testing.T) {
	for n := -1; n < 20_000; n++ {
		wide := uint64(n) << (n & 63)
		got, want := AppendHex(AppendInt([]byte("x"), ":", n), wide), fmt.Sprintf("x:%d%#x", n, wide)
		if string(got) != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

// Requests are looked up out of order, and in more than one batch.
func TestBatchesAnswerAsSingleRequestsDo(t *testing.T) {
	root := library(t)
	requests := []string{"", ",", " 0x1004 ", "0X100A", "0x", "0x0000000000001007", "0x10000000001004", "_Z5twicei+4", "4100", "DATA 0x1004"}
	for a := 0xffe; a < 0x1012; a++ {
		requests = append(requests, fmt.Sprintf("%#x", a))
	}
	for flags, run := range map[string]func(Env, []string) error{"-afiC": Addr2line, "--verbose": LLVMSymbolizer, "--output-style=JSON": LLVMSymbolizer} {
		ask := func(input string) string {
			var out strings.Builder
			if err := run(newEnv(root, input, &out), []string{flags, "-e", "/lib.so"}); err != nil {
				t.Fatal(err)
			}
			return out.String()
		}
		var answers []string
		for _, request := range requests {
			answers = append(answers, ask(request+"\n"))
		}
		var input, want strings.Builder
		r := rand.New(rand.NewPCG(1, 1))
		for range maxBatch + sortFrom {
			i := r.IntN(len(requests))
			input.WriteString(requests[i] + "\n")
			want.WriteString(answers[i])
		}
		if ask(input.String()) != want.String() {
			t.Errorf("%s: the answers differ", flags)
		}
	}
}
