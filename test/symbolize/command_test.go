// Package symbolize_test runs `sonde symbolize` and the stand-ins for addr2line
// and llvm-symbolizer, beside the originals and under their real clients.
package symbolize_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// In store.cc, the first instruction of db::put is from line 4, inlined at line 7.
var store = testprog.Files{"store.cc": `int table[10];
namespace db {
__attribute__((always_inline)) inline int load(int n) {
	return *(volatile int *)&table[0] + n;
}
__attribute__((noinline)) int put(int n) {
	return load(n) * 3;
}
}
int main(int argc, char **) {
	int sum = 0;
	for (int i = 0; i < argc; i++) sum += db::put(i);
	return sum;
}
`}

const buildStore = "g++ -g -O2 -fcf-protection=none store.cc"

// extent returns a symbol's address and size, as nm has them.
func extent(t *testing.T, d *testprog.Dir, file, name string) (start, size uint64) {
	t.Helper()
	m := regexp.MustCompile(`(?m)^(\w+) (\w+ )?\w ` + name + `$`).FindStringSubmatch(d.Must("nm", "-S", file))
	if m == nil {
		t.Fatalf("no %s in %s", name, file)
	}
	start, _ = strconv.ParseUint(m[1], 16, 64)
	size, _ = strconv.ParseUint(strings.TrimSpace(m[2]), 16, 64)
	return start, size
}

func addressOf(t *testing.T, d *testprog.Dir, file, name string) string {
	t.Helper()
	start, _ := extent(t, d, file, name)
	return fmt.Sprintf("%#x", start)
}

func runWithInput(t *testing.T, d *testprog.Dir, input, program string, args ...string) testprog.Result {
	t.Helper()
	cmd := d.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	return testprog.Finish(t, cmd)
}

func TestTextAndJSON(t *testing.T) {
	d, sonde := testprog.NewDir(t, store), testprog.Sonde(t)
	d.Build("prog", buildStore+" -gno-column-info -fdebug-prefix-map="+d.Path+"=/src")
	put, start := addressOf(t, d, "prog", "_ZN2db3putEi"), addressOf(t, d, "prog", "_start")

	want := put + " db::load at /src/store.cc:4\n  inlined into db::put at /src/store.cc:7\n" + start + " _start\n0xffffff ??\n"
	if got := d.Must(sonde, "symbolize", "prog", put, start[2:], "0xffffff"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	want = `{"address":"` + put + `","frames":[{"function":"db::load","file":"/src/store.cc","line":4,"column":0,"inlined":true},` +
		`{"function":"db::put","file":"/src/store.cc","line":7,"column":0,"inlined":false}]}` + "\n" +
		`{"address":"oops","frames":[]}` + "\n" + `{"address":"0xffffff","frames":[]}` + "\n"
	r := runWithInput(t, d, put+"\r\n\noops\nffffff", sonde, "symbolize", "--json", "prog")
	if r.Stdout != want || r.Status != 1 || !strings.Contains(r.Stderr, `"oops" is not an address`) {
		t.Errorf("got %+v, want\n%s", r, want)
	}
}

func TestBadCommandLines(t *testing.T) {
	d, sonde := testprog.NewDir(t, store), testprog.Sonde(t)
	d.Build("prog", buildStore)
	for line, want := range map[string]struct {
		status int
		says   string
	}{
		"symbolize":                           {2, "name a file"},
		"symbolize prog main":                 {2, "not an address"},
		"symbolize store.cc 0x1":              {1, "store.cc is not an ELF file"},
		"symbolize --debug-dir absent prog 1": {2, "absent"},
		"addr2line 1":                         {1, "a.out"},
		"addr2line -e":                        {2, "needs a value"},
		"addr2line -e prog -j .none 1":        {1, "no section .none"},
		"llvm-symbolizer -e absent 1":         {1, "absent"},
		"llvm-symbolizer --output-style=XML":  {2, "LLVM, GNU, JSON"},
		"llvm-symbolizer --output-style=":     {2, "LLVM, GNU, JSON"},
		"llvm-symbolizer --nonsense":          {2, "unknown option"},
	} {
		if r := d.Run(sonde, strings.Fields(line)...); r.Status != want.status || !strings.Contains(r.Stderr, want.says) || r.Stdout != "" {
			t.Errorf("sonde %s: %+v, want %+v", line, r, want)
		}
	}
}

func TestNamesCannotControlTheTerminal(t *testing.T) {
	d, sonde := testprog.NewDir(t, store), testprog.Sonde(t)
	main := addressOf(t, d, d.Build("prog", "g++ store.cc"), "main")
	d.Must("objcopy", "--redefine-sym", "main=a\x1b[2J\nb", "prog")
	for _, line := range []string{"symbolize prog", "addr2line -fe prog", "llvm-symbolizer -e prog"} {
		if got := d.Must(sonde, append(strings.Fields(line), main)...); !strings.Contains(got, `a\x1b[2J\nb`) {
			t.Errorf("sonde %s printed %q", line, got)
		}
	}
}

func TestEachAnswerComesBeforeTheNextRequest(t *testing.T) {
	d, sonde := testprog.NewDir(t, store), testprog.Sonde(t)
	put := addressOf(t, d, d.Build("prog", buildStore), "_ZN2db3putEi")
	for _, line := range []string{"symbolize --json prog", "addr2line -e prog", "llvm-symbolizer --output-style=JSON -e prog"} {
		cmd := d.Command(sonde, strings.Fields(line)...)
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		answers := bufio.NewReader(out)
		for i, request := range []string{put, "-\x00\xff", strings.Repeat("z", 200_000), put} {
			fmt.Fprintln(in, request)
			got, err := answers.ReadString('\n')
			if err != nil || strings.Contains(got, "store.cc") != (request == put) || strings.Contains(line, "JSON") && !json.Valid([]byte(got)) {
				t.Errorf("sonde %s: request %d got %.200q, %v", line, i, got, err)
			}
		}
		in.Close()
		_ = cmd.Wait() // The status after a bad request is tested elsewhere.
	}
}

// stripStore builds full, and from it the stripped usr/bin/prog and prog.debug.
func stripStore(t *testing.T, d *testprog.Dir) (put string) {
	d.Build("full", buildStore+" -Wl,--build-id=0xabcdef0123456789")
	d.Must("mkdir", "-p", "root/usr/bin", "root/usr/lib/debug/usr/bin", "debug")
	d.Must("objcopy", "--only-keep-debug", "full", "debug/prog.debug")
	d.Must("objcopy", "-S", "--add-gnu-debuglink=debug/prog.debug", "full", "root/usr/bin/prog")
	return addressOf(t, d, "full", "_ZN2db3putEi")
}

func TestSeparateDebugFiles(t *testing.T) {
	d, sonde := testprog.NewDir(t, store), testprog.Sonde(t)
	put := stripStore(t, d)
	d.Must("cp", "debug/prog.debug", "root/usr/lib/debug/usr/bin")
	for line, found := range map[string]bool{
		"symbolize root/usr/bin/prog":                                       false,
		"symbolize --debug-dir debug root/usr/bin/prog":                     true,
		"symbolize --sysroot root /usr/bin/prog":                            true,
		"symbolize --sysroot root root/usr/bin/prog":                        true,
		"addr2line --debug-dir debug -e root/usr/bin/prog":                  true,
		"llvm-symbolizer --debug-file-directory=debug -e root/usr/bin/prog": true,
	} {
		if got := d.Must(sonde, append(strings.Fields(line), put)...); strings.Contains(got, "store.cc:4") != found {
			t.Errorf("sonde %s printed %q", line, got)
		}
	}

	for _, line := range []string{
		"trace --dry-run --debug-dir debug -x root/usr/bin/prog db::put(n)",
		"trace --dry-run --sysroot root -x root/usr/bin/prog db::put(n)",
		"list --sysroot root root/usr/bin/prog db::put",
		"list --sysroot root /usr/bin/prog db::put",
	} {
		if got := d.Must(sonde, strings.Fields(line)...); !strings.Contains(got, "store.cc:6") {
			t.Errorf("sonde %s printed %q", line, got)
		}
	}

	if r := d.Run(sonde, "symbolize", "root/usr/bin/prog", put, put); strings.Count(r.Stderr, "no debug information (build ID abcdef01)") != 1 {
		t.Errorf("with no debug file: %+v", r)
	}
	d.Build("root/usr/bin/prog.debug", "g++ -g store.cc")
	if r := d.Run(sonde, "symbolize", "root/usr/bin/prog", put); r.Stdout != put+" ??\n" || !strings.Contains(r.Stderr, "stale "+d.Join("root/usr/bin/prog.debug")) {
		t.Errorf("with a stale debug file: %+v", r)
	}
}

// startDebuginfod runs the real server on the files in a folder, and returns its
// URL. It cannot be bound to one address, so the caller has a network of its own.
func startDebuginfod(t *testing.T, d *testprog.Dir, folder, probe string) string {
	const url = "http://127.0.0.1:8002"
	server := d.Command("debuginfod", "-p", "8002", "-d", ":memory:", "-F", folder)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if response, err := http.Get(url + probe); err == nil {
			if response.Body.Close(); response.StatusCode == http.StatusOK {
				return url
			}
		}
	}
	t.Fatal("debuginfod did not index its folder")
	return ""
}

func TestRealDebuginfod(t *testing.T) {
	testprog.NeedRoot(t)
	d := testprog.NewDir(t, store)
	testprog.Need(t, "debuginfod")
	testprog.Need(t, "ip")
	sonde := os.Getenv("SONDE_IN_OWN_NETWORK")
	if sonde == "" {
		self, _ := filepath.Abs(os.Args[0])
		d.Must("unshare", "-n", "env", "SONDE_IN_OWN_NETWORK="+testprog.Sonde(t), self, "-test.run=^TestRealDebuginfod$")
		return
	}
	d.Must("ip", "link", "set", "lo", "up")
	put := stripStore(t, d)
	url := startDebuginfod(t, d, "debug", "/buildid/abcdef0123456789/debuginfo")
	run := func(url, program string, args ...string) testprog.Result {
		cmd := d.Command(program, args...)
		cmd.Env = append(cmd.Env, "DEBUGINFOD_URLS="+url, "DEBUGINFOD_CACHE_PATH="+d.Join("cache"))
		return testprog.Finish(t, cmd)
	}
	const closed = "http://127.0.0.1:8003"
	if r := run(closed, sonde, "symbolize", "root/usr/bin/prog", put); r.Status != 0 || !strings.Contains(r.Stderr, "refused") {
		t.Errorf("with no server: %+v", r)
	}
	if r := run(url, sonde, "symbolize", "root/usr/bin/prog", put); !strings.Contains(r.Stdout, "store.cc:4") || r.Stderr != "" {
		t.Errorf("with the server: %+v", r)
	}
	if r := run(closed, "debuginfod-find", "debuginfo", "abcdef0123456789"); r.Stdout != d.Join("cache/abcdef0123456789/debuginfo\n") {
		t.Errorf("elfutils does not find the file in the cache: %+v", r)
	}
	// The sysroot has no sources.
	if r := run(url, sonde, "lines", "--sysroot", "root", "/usr/bin/prog", "db::put"); !strings.Contains(r.Stdout, "put(int") || r.Stderr != "" {
		t.Errorf("the source: %+v", r)
	}
	if r := run(url, sonde, "llvm-symbolizer", "--build-id=abcdef0123456789", put); !strings.Contains(r.Stdout, "store.cc:4") {
		t.Errorf("by build ID alone: %+v", r)
	}
}
