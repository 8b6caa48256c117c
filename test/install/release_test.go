// Package install tests the ways in which sonde gets onto a machine.
package install

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

// cloneOfRepository returns a folder whose "repo" has the committed source.
func cloneOfRepository(t *testing.T) *testprog.Dir {
	t.Helper()
	testprog.NeedFile(t, filepath.Join(testprog.Root(), ".git"), "a git checkout")
	dir := testprog.NewDir(t, nil)
	dir.Must("git", "-c", "safe.directory=*", "clone", "-q", filepath.Clean(testprog.Root()), "repo")
	return dir
}

// goEnv keeps Go's caches where they are: a test's commands get a cache folder of their own.
func goEnv(dir *testprog.Dir, name string) string {
	return strings.TrimSpace(dir.Must("go", "env", name))
}

func TestRelease(t *testing.T) {
	testprog.Long(t)
	testprog.Need(t, "dpkg-deb")
	dir, other := cloneOfRepository(t), cloneOfRepository(t)
	cache := "GOCACHE=" + goEnv(dir, "GOCACHE")
	sums := dir.Must("env", cache, "VERSION=v1.2.3", "repo/scripts/release")
	again := other.Must("sh", "-c", "umask 077; TZ=Asia/Tokyo VERSION=v1.2.3 "+cache+" repo/scripts/release amd64")
	if strings.Count(sums, "\n") != 4 || strings.Count(again, "\n") != 2 || !strings.Contains(sums, again) {
		t.Errorf("one folder gave\n%sand another\n%s", sums, again)
	}

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := "sonde_1.2.3_" + arch
		dir.Must("tar", "xf", "repo/dist/"+name+".tar.gz")
		dir.Must("dpkg-deb", "-x", "repo/dist/"+name+".deb", arch)
		dir.Must("diff", "-r", name, arch+"/usr")
		if got := dir.Must("dpkg-deb", "-f", "repo/dist/"+name+".deb", "Architecture"); got != arch+"\n" {
			t.Errorf("%s.deb is for %s", name, got)
		}
		binary, err := os.ReadFile(dir.Join(name + "/bin/sonde"))
		if err != nil {
			t.Fatal(err)
		}
		f, err := elf.NewFile(bytes.NewReader(binary))
		if err != nil {
			t.Fatal(err)
		}
		if f.Machine != machine || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is for %s, or is not static", name, f.Machine)
		}
	}

	usr := dir.Join(goEnv(dir, "GOHOSTARCH") + "/usr")
	if got := dir.Must(usr+"/bin/sonde", "--version"); !strings.HasPrefix(got, "sonde 1.2.3 (go") {
		t.Errorf("the version is %q", got)
	}
	pages := map[string]string{"sonde": `PROBE    = [NAME=] [OBJECT:] LOCATION`}
	for _, command := range testprog.Commands(t) {
		pages["sonde-"+command] = "--help"
	}
	pages["sonde-trace"] = `sudo sonde trace 'handle(r->id, r->path)' -- ./srv`
	for page, want := range pages {
		r := dir.Run("man", "--warnings", "-M", usr+"/share/man", page)
		if r.Status != 0 || r.Stderr != "" || !strings.Contains(r.Stdout, want) {
			t.Errorf("man %s: status %d, want %q in\n%s%s", page, r.Status, want, r.Stdout, r.Stderr)
		}
	}
}

// The binary that go install makes is linked with the C library, unlike the others.
func TestGoInstallFromAGitURL(t *testing.T) {
	testprog.Long(t)
	const module = "github.com/sonde-trace/sonde"
	dir := cloneOfRepository(t)
	dir.Must("git", "-C", "repo", "tag", "-f", "v0.99.0")
	dir.Must("env", "GOCACHE="+goEnv(dir, "GOCACHE"), "GOBIN="+dir.Join("bin"), "GOMODCACHE="+dir.Join("modules"),
		"GOPROXY=file://"+goEnv(dir, "GOMODCACHE")+"/cache/download", "GOSUMDB=off", "GOPRIVATE="+module, "GOFLAGS=-modcacherw -trimpath",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+dir.Join("repo")+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"go", "install", module+"/cmd/sonde@v0.99.0")
	if got := dir.Must("bin/sonde", "version", "--json"); !strings.HasPrefix(got, `{"version":"0.99.0","go":"go`) {
		t.Errorf("the version is %s", got)
	}
	testprog.NeedRoot(t)
	srv := dir.Build("srv", "gcc -g -O2 repo/examples/srv.c")
	if got := dir.Must("bin/sonde", "trace", "handle(r->path)", "--", srv); !strings.Contains(got, `handle(r->path="/health")`) {
		t.Errorf("traced:\n%s", got)
	}
}
