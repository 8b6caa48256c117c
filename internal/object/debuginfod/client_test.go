package debuginfod

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/locate"
	"github.com/sonde-trace/sonde/internal/testprog"
)

const buildID = addr.BuildID("\xab\xcd\xef\x01")

func program(t *testing.T, id addr.BuildID) []byte {
	d := testprog.NewDir(t, testprog.Files{"main.c": "int main(void) { return 0; }"})
	data, err := os.ReadFile(d.Build("prog", "gcc -g main.c -Wl,--build-id=0x"+id.String()))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// serve starts servers on loopback, points the environment at them and at an
// empty cache, and returns the cache and a count of requests.
func serve(t *testing.T, handlers ...http.HandlerFunc) (cache string, requests *atomic.Int32) {
	cache, requests = filepath.Join(t.TempDir(), "cache"), new(atomic.Int32)
	var urls []string
	for _, handler := range handlers {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			handler(w, r)
		}))
		t.Cleanup(s.Close)
		urls = append(urls, s.URL+"/")
	}
	t.Setenv("DEBUGINFOD_URLS", strings.Join(urls, " "))
	t.Setenv("DEBUGINFOD_CACHE_PATH", cache)
	return cache, requests
}

func send(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/buildid/abcdef01/debuginfo" {
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(data)
	}
}

func TestOffWithoutURLs(t *testing.T) {
	if t.Setenv("DEBUGINFOD_URLS", " "); FromEnv() != nil {
		t.Error("got a client")
	}
}

func TestFetchesOnceFromTheServerThatHasIt(t *testing.T) {
	data := program(t, buildID)
	cache, requests := serve(t, http.NotFound, send(data))
	var shown int64
	for range 2 {
		c := FromEnv()
		c.Progress = func(string) (func(done, total int64), func()) {
			return func(done, _ int64) { shown = done }, func() {}
		}
		f, err := c.Fetch(buildID, locate.DebugInfo)
		if err != nil || f == nil || f.Path != cache+"/abcdef01/debuginfo" || !f.HasDWARF() {
			t.Fatalf("Fetch = %v, %v", f, err)
		}
		f.Close()
	}
	if requests.Load() > 2 || shown != int64(len(data)) {
		t.Errorf("%d requests, and progress up to %d of %d", requests.Load(), shown, len(data))
	}
}

func TestMissIsRememberedForAWhile(t *testing.T) {
	cache, requests := serve(t, http.NotFound)
	for i, want := range []int32{1, 1, 2} {
		if i == 2 {
			_ = os.Chtimes(cache+"/abcdef01/debuginfo", time.Time{}, time.Now().Add(-time.Hour))
		}
		if f, err := FromEnv().Fetch(buildID, locate.DebugInfo); f != nil || err != nil || requests.Load() != want {
			t.Errorf("try %d: %v, %v after %d requests", i, f, err, requests.Load())
		}
	}
}

func TestBadServers(t *testing.T) {
	testprog.Long(t)
	data := program(t, buildID)
	half := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:len(data)/2])
		w.(http.Flusher).Flush()
	}
	for name, tt := range map[string]struct {
		handler       http.HandlerFunc
		setting, want string
	}{
		"silent":        {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "DEBUGINFOD_TIMEOUT", "stalled"},
		"stalls":        {func(w http.ResponseWriter, r *http.Request) { half(w, r); <-r.Context().Done() }, "DEBUGINFOD_MAXTIME", "took over"},
		"cuts the body": {half, "", "cut short"},
		"half a file":   {send(data[:len(data)/2]), "", "cut short"},
		"another build": {send(program(t, "\x01\x02\x03\x04")), "", "another build ID"},
		"a web page":    {send([]byte("<html>")), "", "not an ELF file"},
		"too large":     {send(data), "DEBUGINFOD_MAXSIZE", "over 1 bytes"},
		"fails":         {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "", "502"},
	} {
		t.Run(name, func(t *testing.T) {
			cache, _ := serve(t, tt.handler)
			if tt.setting != "" {
				t.Setenv(tt.setting, "1")
			}
			if f, err := FromEnv().Fetch(buildID, locate.DebugInfo); f != nil || err == nil || !strings.Contains(err.Error(), tt.want) {
				t.Errorf("Fetch = %v, %v, want %q", f, err, tt.want)
			}
			if left, _ := filepath.Glob(cache + "/*/*"); left != nil {
				t.Errorf("left in the cache: %q", left)
			}
		})
	}
}

func TestCacheThatOthersCanWriteIsRefused(t *testing.T) {
	cache, requests := serve(t, http.NotFound)
	_ = os.Mkdir(cache, 0o700)
	_ = os.Chmod(cache, 0o777)
	if _, err := FromEnv().Fetch(buildID, locate.DebugInfo); err == nil || requests.Load() != 0 {
		t.Errorf("Fetch = %v", err)
	}
}

func TestRootDoesNotUseAnotherUsersHome(t *testing.T) {
	testprog.NeedRoot(t)
	home := t.TempDir()
	_ = os.Chown(home, 1234, 1234)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("DEBUGINFOD_CACHE_PATH", "")
	if dir, err := cacheDir(false); dir != systemCache {
		t.Errorf("cacheDir = %q, %v", dir, err)
	}
}

func TestUnusedFilesAreCleaned(t *testing.T) {
	serve(t, http.NotFound)
	d := testprog.NewDir(t, testprog.Files{"cache_clean_interval_s": "0", "01/debuginfo": "old", "03/source-a.c": "old", "02/debuginfo": "new"})
	t.Setenv("DEBUGINFOD_CACHE_PATH", d.Path)
	for _, name := range []string{"01/debuginfo", "03/source-a.c"} {
		_ = os.Chtimes(d.Join(name), time.Now().AddDate(0, -1, 0), time.Time{})
	}
	_, _ = FromEnv().Fetch(buildID, locate.DebugInfo)
	if left, _ := filepath.Glob(d.Join("0?")); len(left) != 1 || left[0] != d.Join("02") {
		t.Errorf("left: %q", left)
	}
}

func TestServersAreAskedAtOnce(t *testing.T) {
	data, badSent := program(t, buildID), make(chan bool)
	serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		func(w http.ResponseWriter, r *http.Request) { <-badSent; send(data)(w, r) },
		func(w http.ResponseWriter, r *http.Request) { send(data[:99])(w, r); close(badSent) })
	t.Setenv("DEBUGINFOD_TIMEOUT", "0") // So that asking in turn would never end.
	if f, err := FromEnv().Fetch(buildID, locate.DebugInfo); f == nil || err != nil {
		t.Errorf("Fetch = %v, %v", f, err)
	}
}

func TestUncheckedFilesStayOutOfTheSharedCache(t *testing.T) {
	cache, requests := serve(t, send(program(t, buildID)))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	urls := os.Getenv("DEBUGINFOD_URLS")
	for i, policy := range []string{"ima:enforcing ", "ima:enforcing ", "ima:enforcing ima:ignore "} {
		t.Setenv("DEBUGINFOD_URLS", policy+urls)
		f, err := FromEnv().Fetch(buildID, locate.DebugInfo)
		if shared, _ := filepath.Glob(cache + "/*/*"); f == nil || len(shared) != i/2 || int(requests.Load()) != 1+i/2 {
			t.Errorf("%s: %v, %v after %d requests, with %q shared", policy, f, err, requests.Load(), shared)
		}
	}
}

func TestSource(t *testing.T) {
	_, requests := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.EscapedPath()) })
	for range 2 {
		got, err := FromEnv().Source(buildID, "/src/x/../c++/a b#.c", 99)
		if string(got) != "/buildid/abcdef01/source/src/c%2B%2B/a%20b%23.c" || err != nil || requests.Load() != 1 {
			t.Errorf("Source = %q, %v after %d requests", got, err, requests.Load())
		}
	}
}
