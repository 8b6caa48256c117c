package guest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

var processors = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// machine is one guest. Its jobs are prepared one by one, and all run in one boot.
type machine struct {
	*testprog.Dir
	arch     string
	settings []string // variables for guest-run
	jobs     []*job
}

func newMachine(t *testing.T, arch string, settings []string) *machine {
	for _, tool := range []string{"qemu-system-" + processors[arch], processors[arch] + "-linux-gnu-g++", "clang-19", "cpio", "apt-get"} {
		testprog.Need(t, tool)
	}
	m := &machine{Dir: testprog.NewDir(t, nil), arch: arch, settings: settings}
	m.Must("mkdir", "-p", "root/bin", "out")
	return m
}

// shell prepares a line for the host, where the compilers build for the guest.
// It keeps the user's caches, which hold the kernels and Go's packages.
func (m *machine) shell(t *testing.T, folder, line string) *exec.Cmd {
	triplet := processors[m.arch] + "-linux-gnu"
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", line)
	cmd.Dir = m.Join(folder)
	cmd.Env = append(append(cmd.Environ(), m.settings...), "CC="+triplet+"-gcc", "CXX="+triplet+"-g++", "TARGET=--target="+triplet,
		"GOARCH="+m.arch, "CGO_ENABLED=0", "TOP="+testprog.Root(), "SRC="+filepath.Join(testprog.Root(), "test/guest/testdata"))
	return cmd
}

// boot runs the jobs in several queues, since much of their time is spent waiting
// for the kernel to remove probes.
func (m *machine) boot(t *testing.T) {
	if len(m.jobs) == 0 {
		return
	}
	script := ". ./functions.sh\nqueue() {\n"
	for _, j := range m.jobs {
		script += fmt.Sprintf("job %s\n", j.name)
	}
	m.Write("root/all.sh", script+"}\nqueue & queue & queue; wait\n")
	r := testprog.Finish(t, m.shell(t, ".", `
		cp "$SRC/functions.sh" root
		go build -C "$TOP" -buildvcs=false -trimpath -ldflags=-w -o "$PWD/root/bin/sonde" ./cmd/sonde
		GUEST_ARCH=$GOARCH GUEST_OUT=out GUEST_MEM=2048 GUEST_TIMEOUT=600 exec "$TOP/scripts/guest-run" root sh all.sh`))
	if t.Log(r.Stdout); r.Status != 0 {
		t.Errorf("status %d\n%s", r.Status, r.Stderr)
	}
}

// job is a subtest's folder in the guest, and the commands that one shell runs there.
type job struct {
	t        *testing.T
	machine  *machine
	name     string
	commands []string
}

func (m *machine) newJob(t *testing.T, name string) *job {
	m.Must("mkdir", "root/"+name)
	return &job{t: t, machine: m, name: name}
}

func (j *job) write(file, text string) { j.machine.Write(filepath.Join("root", j.name, file), text) }

func (j *job) build(line string) {
	j.t.Helper()
	if r := testprog.Finish(j.t, j.machine.shell(j.t, "root/"+j.name, line)); r.Status != 0 {
		j.t.Fatalf("%s: status %d\n%s", line, r.Status, r.Stderr)
	}
}

func (j *job) add(command string) { j.commands = append(j.commands, command) }

// await returns each command's result. It pauses the subtest until its parent,
// which boots the guest, has returned.
func (j *job) await() (results []testprog.Result) {
	script := ""
	for i, command := range j.commands {
		script += fmt.Sprintf("{ %s\n} >$results/%d.out 2>$results/%[2]d.err; echo $? >$results/%[2]d.status\n", command, i)
	}
	j.write("job.sh", script)
	j.machine.jobs = append(j.machine.jobs, j)
	j.t.Parallel()
	for i := range j.commands {
		read := func(kind string) string {
			text, err := os.ReadFile(j.machine.Join(fmt.Sprintf("out/%s/%d.%s", j.name, i, kind)))
			if err != nil {
				j.t.Fatalf("command %d did not finish: %v", i+1, err)
			}
			return string(text)
		}
		status, _ := strconv.Atoi(strings.TrimSpace(read("status")))
		results = append(results, testprog.Result{Stdout: read("out"), Stderr: read("err"), Status: status})
	}
	return results
}
