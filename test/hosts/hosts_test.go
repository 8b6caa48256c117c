// Package hosts_test takes things away from this host, one at a time, and checks
// that sonde doctor names each lack and that tracing does as doctor says.
package hosts_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/testprog"
)

const program = `#include <stdio.h>
__thread int own = 5;
int work(int n) { return n; }
int main(void) { puts("ready"), fflush(stdout), getchar(); return work(1) - 1; }
`

type host struct{ *testprog.Dir }

func newHost(t *testing.T) host {
	testprog.NeedRoot(t)
	testprog.Need(t, "setpriv")
	d := testprog.NewDir(t, testprog.Files{"prog.c": program})
	d.Build("prog", "gcc -g prog.c")
	d.Build("deny", "gcc "+filepath.Join(testprog.Root(), "test/hosts/testdata/deny.c"))
	d.Must("cp", testprog.Sonde(t), "sonde")
	for _, folder := range []string{d.Path, filepath.Dir(d.Path)} {
		testprog.Check(t, os.Chmod(folder, 0o755))
	}
	return host{d}
}

// A setting is a shell line that runs "$@" with something taken away.
func (h host) sonde(setting string, args ...string) testprog.Result {
	return h.Run("sh", append([]string{"-c", setting, "sh", "./sonde"}, args...)...)
}

func userWith(capabilities string) string {
	return fmt.Sprintf(`setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=%s --ambient-caps=%[1]s "$@"`, capabilities)
}

func denying(call int, errno unix.Errno) string { return fmt.Sprintf(`./deny %d %d "$@"`, call, errno) }

func hiding(folder string) string {
	return fmt.Sprintf(`unshare --mount sh -c 'mount -t tmpfs none %s && exec "$@"' sh "$@"`, folder)
}

func TestLacks(t *testing.T) {
	const traced = "work(n=1, own=5)"
	h := newHost(t)
	for _, tt := range []struct {
		name, setting         string
		check, status         string
		detail, remedy, trace string
	}{
		{"nothing", `"$@"`, "uprobes", "ok", "attaches", "", traced},
		{"a plain user", userWith("-all"), "bpf", "failed", "lacks CAP_BPF and CAP_PERFMON", "sudo", "run with sudo"},
		{"one capability", userWith("+bpf"), "bpf", "failed", "lacks CAP_PERFMON", "CAP_PERFMON", "run with sudo"},
		{"capabilities", userWith("+bpf,+perfmon,+sys_admin"), "proc", "limited", "other users", "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH", traced},
		{"a container's root", `setpriv --bounding-set=-bpf,-sys_admin "$@"`, "bpf", "failed", "lacks CAP_BPF", "container", "even as root"},
		{"a rootless container", `unshare --map-root-user "$@"`, "bpf", "failed", "user namespace", "on the host", "even as root"},
		{"a pid namespace", `unshare --pid --fork --mount-proc "$@"`, "proc", "ok", "pid namespace", "", traced},
		{"the host's /proc", `unshare --pid --fork "$@"`, "proc", "ok", "pid namespace", "", traced},
		{"no /proc", hiding("/proc"), "proc", "failed", "not mounted", "mount -t proc", "mount -t proc"},
		{"no BTF", hiding("/sys/kernel/btf"), "btf", "limited", "thread-local", "CONFIG_DEBUG_INFO_BTF", "work(n=1, own=<the thread pointer is not known"},
		{"bpf forbidden", denying(unix.SYS_BPF, unix.EPERM), "bpf", "failed", "seccomp", "allow bpf", "even as root"},
		{"bpf hidden", denying(unix.SYS_BPF, unix.ENOSYS), "bpf", "failed", "seccomp", "allow bpf", "seccomp"},
		{"no perf events", denying(unix.SYS_PERF_EVENT_OPEN, unix.EPERM), "mappings", "limited", "seccomp", "allow perf_event_open", "no mapping records"},
		{"no ptrace", denying(unix.SYS_PTRACE, unix.EPERM), "ptrace", "limited", "kernel engine", "allow ptrace", traced},
		{"no tracefs", userWith("+bpf,+perfmon"), "children", "limited", "armed late", "CAP_SYS_ADMIN", traced},
		{"no pidfd", denying(unix.SYS_PIDFD_OPEN, unix.ENOSYS), "ptrace", "limited", "only -p", "allow pidfd_open", "pidfd_open"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			r := h.sonde(tt.setting, "doctor", "--json")
			var f struct{ Check, Status, Detail, Remedy string }
			for lines := json.NewDecoder(strings.NewReader(r.Stdout)); f.Check != tt.check; {
				f.Remedy = ""
				testprog.Check(t, lines.Decode(&f))
			}
			failed := tt.status == "failed"
			if f.Status != tt.status || !strings.Contains(f.Detail, tt.detail) || !strings.Contains(f.Remedy, tt.remedy) || failed != (r.Status == 1) {
				t.Errorf("doctor: status %d with %+v\nwant %+v", r.Status, f, tt)
			}
			if r = h.sonde(tt.setting, "trace", "work(n, own)", "--", "./prog"); strings.Contains(r.Stdout, traced) == (tt.name == "no /proc" || tt.name == "no pidfd") {
				t.Errorf("trace with the default engine: %+v", r)
			}
			r = h.sonde(tt.setting, "trace", "--engine=kernel", "work(n, own)", "--", "./prog")
			if !strings.Contains(r.Stdout+r.Stderr, tt.trace) || failed && (r.Status != 125 || r.Stdout != "") {
				t.Errorf("trace: status %d, want %q in\n%s%s", r.Status, tt.trace, r.Stdout, r.Stderr)
			}
		})
	}
}

func TestAnotherUsersProcess(t *testing.T) {
	const enough = "+bpf,+perfmon,+sys_admin"
	h := newHost(t)
	target := h.Start("./prog")
	target.Await("ready")
	args := []string{"trace", "work(n, own)", "-p", fmt.Sprint(target.PID)}
	if r := h.sonde(userWith(enough), args...); r.Status != 125 || !strings.Contains(r.Stderr, "sonde doctor") {
		t.Errorf("with too little: status %d\n%s", r.Status, r.Stderr)
	}
	tracer := h.Start("sh", append([]string{"-c", userWith(enough + ",+sys_ptrace,+dac_read_search"), "sh", "./sonde"}, args...)...)
	tracer.AwaitNote("sonde: tracing")
	target.Proceed()
	if line := tracer.Await(""); !strings.HasSuffix(line, "work(n=1, own=5)") || tracer.Finish().Status != 0 {
		t.Errorf("with the capabilities that doctor names: %q\n%s", line, tracer.Stderr())
	}
}
