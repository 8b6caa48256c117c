package inprocess_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// newPlugins builds host, whose RUNPATH leads to libplugin.so, which needs libbase.so.
func newPlugins(t *testing.T, body string) lab {
	t.Parallel()
	l := newLab(t, testprog.Files{
		"lib/base.c":   `__attribute__((constructor)) void base_start(void) {} __attribute__((destructor)) void base_end(void) {} int base(void) { return 1; }`,
		"lib/plugin.c": `int base(void); int plugin(void) { return base(); }`,
		"host.c": `#include "common.h"
			UNSEEN void *use(void *h) { if (!h || !((int (*)(void))dlsym(h, "plugin"))()) abort(); return h; }
			void instrumented(void) {}
			UNSEEN int main(void) {` + body + "}",
	})
	l.Build("lib/libbase.so", gcc+"-shared -fPIC lib/base.c")
	l.Build("lib/libplugin.so", gcc+"-shared -fPIC lib/plugin.c -Llib -lbase -Wl,-rpath,$ORIGIN")
	l.Build("host", gcc+"host.c -Wl,--enable-new-dtags,-rpath,$ORIGIN/lib")
	return l
}

// story tells the events after those of the start, with no returns.
func story(rows []row) string {
	var words []string
	for _, r := range rows {
		switch r.Kind {
		case "dlopen", "dlclose":
			words = append(words, map[string]string{"dlopen": "+", "dlclose": "-"}[r.Kind]+filepath.Base(r.Values.Path))
		case "dlsym":
			words = append(words, "?"+r.Values.Symbol)
		case "call":
			words = append(words, r.Function)
		}
	}
	return strings.Join(words[slices.Index(words, "+libc.so.6")+1:], " ")
}

func TestLoaderTellsTheWholeStory(t *testing.T) {
	const load, use, unload = "+libplugin.so +libbase.so base_start", " ?plugin plugin base", " base_end -libplugin.so -libbase.so"
	for name, c := range map[string]struct{ body, want string }{
		"dependencies come before constructors": {`dlclose(use(dlopen("libplugin.so", RTLD_NOW)));`, load + use + unload},
		"only the last dlclose unloads": {
			`void *h = dlopen("libplugin.so", RTLD_LAZY); dlclose(dlopen("libplugin.so", RTLD_LAZY)); dlclose(use(h));`, load + use + unload,
		},
		"exit unloads nothing": {`dlclose(dlopen("libplugin.so", RTLD_NOW | RTLD_NODELETE));`, load + " base_end"},
		"deep binding":         {`dlclose(use(dlopen("libplugin.so", RTLD_NOW | RTLD_DEEPBIND)));`, load + use + unload},
		"failures":             {`if (dlopen("libnone.so", RTLD_NOW) || dlsym(RTLD_NEXT, "none") || !dlerror()) abort(); dlsym(RTLD_NEXT, "puts");`, "?puts"},
		"a namespace": {
			`dlclose(use(dlmopen(LM_ID_NEWLM, "libplugin.so", RTLD_NOW)));`,
			"+libplugin.so +libbase.so +libc.so.6 base_start" + use + " -libplugin.so base_end -libbase.so -libc.so.6",
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newPlugins(t, c.body)
			l.record("--calls --loader", "./host")
			// The order of unloads and destructors is the loader's choice.
			sorted := func(story string) []string {
				words := strings.Fields(story)
				if i := slices.IndexFunc(words, func(w string) bool { return w[0] == '-' || w == "base_end" }); i >= 0 {
					slices.Sort(words[i:])
				}
				return words
			}
			equal(t, "the events", sorted(story(l.rows("report"))), sorted(c.want))
		})
	}
}

func TestObjectsAreDescribedAsOtherToolsSeeThem(t *testing.T) {
	l := newPlugins(t, `Dl_info i; void *f = dlsym(dlopen("libplugin.so", RTLD_NOW), "plugin"); dladdr(f, &i); printf("%p %p", i.dli_fbase, f);`)
	r := l.sonde("trace --loader --json -o events -- ./host")
	base, address, _ := strings.Cut(r.Stdout, " ")
	var paths []string
	for _, e := range l.parse(l.Must("cat", "events")) {
		v := e.Values
		if e.Kind == "dlsym" {
			equal(t, "the symbol", v.Symbol+" "+v.Address, "plugin "+address)
			continue
		}
		if paths = append(paths, v.Path); v.Path == "[vdso]" {
			continue
		}
		info, err := os.Stat(v.Path)
		testprog.Check(t, err)
		id := regexp.MustCompile(`Build ID: (\w+)`).FindStringSubmatch(l.Must("readelf", "-n", v.Path))[1]
		equal(t, v.Path, fmt.Sprint(v.Size, v.Mtime, " ", v.BuildID), fmt.Sprint(info.Size(), info.ModTime().Unix(), " ", id))
		if strings.HasSuffix(v.Path, "libplugin.so") {
			equal(t, "the base", v.Base, base)
		}
	}
	if len(paths) != 6 || paths[0] != l.Join("host") {
		t.Errorf("the objects are %q", paths)
	}
}

func TestFilesThatDoNotLast(t *testing.T) {
	l := newPlugins(t, `
		system("cp lib/libplugin.so gone.so");
		dlopen("libbase.so", RTLD_NOW);
		void *h = dlopen("./gone.so", RTLD_NOW);
		unlink("gone.so");
		dlclose(use(h));
		char path[64], image[1 << 16];
		int fd = memfd_create("plugin", 0);
		write(fd, image, read(open("lib/libplugin.so", O_RDONLY), image, sizeof image));
		sprintf(path, "/proc/self/fd/%d", fd);
		h = dlopen(path, RTLD_NOW);
		close(fd);
		use(h);`)
	l.record("--calls", "./host")
	l.Must("rm", "-r", "lib")
	l.expect("base_start plugin(base) plugin(base) base_end")
}

// The child has what the parent had at the fork, whatever the parent does next.
func TestChildKeepsWhatItInherited(t *testing.T) {
	l := newPlugins(t, `
		int ends[2];
		pipe(ends);
		void *h = dlopen("libplugin.so", RTLD_NOW);
		if (!fork()) { read(ends[0], ends, 1); use(h); _exit(0); }
		dlclose(h);
		write(ends[1], "", 1);
		wait(NULL);`)
	l.record("--calls", "./host")
	l.expect("base_start base_end", "plugin(base)")
	l.record("--calls --no-follow", "./host")
	l.expect("base_start base_end")
}

func TestOneAddressHasTwoNamesInTurn(t *testing.T) {
	t.Parallel()
	l, samples := newLab(t, nil), testprog.Shared(t, "samples", "src")
	l.Build("host", gcc+samples+"/host.c")
	for _, name := range []string{"alpha", "beta"} {
		l.Build(name+".so", gcc+"-shared -fPIC "+samples+"/"+name+".c")
	}
	l.sonde("record --calls --loader -- ./host 1 ./alpha.so ./beta.so")
	rows := slices.DeleteFunc(l.rows("report"), func(r row) bool { return r.Kind != "call" || !strings.HasSuffix(r.Function, "_work") })
	equal(t, "the calls", story(rows), strings.TrimSpace(strings.Repeat("alpha_work ", 3)+strings.Repeat("beta_work ", 3)))
	opened := slices.DeleteFunc(l.rows("report"), func(r row) bool { return r.Kind != "dlopen" || !strings.HasSuffix(r.Values.Path, "alpha.so") })
	var base, offset uint64
	_, err := fmt.Sscanf(opened[0].Values.Base+" "+l.Must("sh", "-c", "nm alpha.so | grep alpha_work"), "0x%x %x", &base, &offset)
	testprog.Check(t, err)
	for _, r := range []row{rows[0], rows[3]} {
		at := fmt.Sprintf("--at %dns trace.sonde", r.Time)
		equal(t, "the name "+at, l.rows(fmt.Sprintf("symbolize %s %#x", at, base+offset))[0].Frames[0].Function, r.Function)
		if !slices.ContainsFunc(l.rows("maps "+at), func(m row) bool { return m.Path == r.Object }) {
			t.Errorf("maps %s lacks %s", at, r.Object)
		}
	}
}

func TestPythonImportsSSL(t *testing.T) {
	t.Parallel()
	l := newLab(t, nil)
	l.record("--loader", testprog.NeedFile(t, "/usr/bin/python3.11", "python3.11"), "-c", "import ssl; print(ssl.OPENSSL_VERSION)")
	l.contains(story(l.rows("report")), "+_ssl.", "+libssl.so", "+libcrypto.so", "?PyInit__ssl")
}
