// Package doctor finds what this host and these privileges allow, and how to
// get the rest. It touches no process but its own and a child that never runs.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess"
	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
)

// Status is the outcome of a check.
type Status string

// The outcomes.
const (
	OK      Status = "ok"
	Limited Status = "limited" // probes work, with the limit that Detail gives
	Failed  Status = "failed"  // no kernel probe can be set
	Skipped Status = "skipped" // an earlier check failed
)

// Finding is what one check found.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

const (
	newerKernel = "use Linux 6.1 or later, built with CONFIG_BPF_SYSCALL, CONFIG_BPF_EVENTS and CONFIG_UPROBE_EVENTS"
	withoutBPF  = "; a command can be traced as it is, with jumps"
)

// Diagnose tries each thing that tracing needs.
func Diagnose() []Finding {
	if err := proc.Mounted(); err != nil { // Every other check would fail for this one reason.
		return []Finding{{"proc", Failed, firstLine(err), "mount -t proc proc /proc"}}
	}
	var all []Finding
	trial := uprobe.Try()
	for _, c := range []struct {
		name     string
		needsBPF bool
		run      func(uprobe.Trial) (status Status, detail, remedy string)
	}{
		{"bpf", false, checkBPF},
		{"links", true, checkLinks},
		{"uprobes", true, checkUprobes},
		{"btf", false, checkTypes},
		{"proc", false, checkProc},
		{"mappings", false, checkMappings},
		{"children", true, checkChildren},
		{"ptrace", false, checkPtrace},
		{"jumps", false, checkJumps},
	} {
		f := Finding{Check: c.name, Status: Skipped, Detail: "it cannot be tried without the above"}
		if trial.Programs == nil || !c.needsBPF {
			f.Status, f.Detail, f.Remedy = c.run(trial)
		}
		all = append(all, f)
	}
	return all
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return strings.TrimSuffix(line, "; see `sonde doctor`")
}

func checkBPF(t uprobe.Trial) (status Status, detail, remedy string) {
	switch {
	case errors.Is(t.Programs, os.ErrPermission):
		cause, remedy := whyRefused("bpf", capBPF, capPerfmon)
		return Failed, "not permitted to load BPF programs: " + cause, remedy + withoutBPF
	case errors.Is(t.Programs, unix.ENOSYS) && filtered():
		return Failed, "a seccomp filter hides the bpf system call", allowCall("bpf") + withoutBPF
	case t.Programs != nil:
		return Failed, firstLine(t.Programs), newerKernel + withoutBPF
	}
	return OK, "sleepable uprobe programs load", ""
}

func checkLinks(t uprobe.Trial) (status Status, detail, remedy string) {
	if t.MultiLinks != nil {
		return Limited, fmt.Sprintf("%v; sonde uses perf events, for at most %d instructions in a file", t.MultiLinks, uprobe.MaxPerfEvents),
			"use Linux 6.10 or later to probe thousands of functions at once"
	}
	return OK, "multi-uprobe links: any number of probes is armed and removed at once", ""
}

func checkUprobes(t uprobe.Trial) (status Status, detail, remedy string) {
	switch {
	case errors.Is(t.Uprobes, os.ErrPermission):
		cause, remedy := whyRefused("perf_event_open", capSysAdmin)
		return Failed, "not permitted to create uprobes: " + cause, remedy
	case t.Uprobes == nil:
		return OK, "a generated program loads and attaches", ""
	}
	switch lockdown, err := os.ReadFile("/sys/kernel/security/lockdown"); {
	case err == nil && strings.Contains(string(lockdown), "[confidentiality]"):
		return Failed, "the kernel is locked down for confidentiality", "boot with lockdown=integrity"
	case t.MultiLinks != nil && unix.Access("/sys/bus", unix.F_OK) != nil:
		return Failed, "/sys is not mounted, and perf events are found through it", "mount -t sysfs sysfs /sys"
	}
	return Failed, firstLine(t.Uprobes), newerKernel
}

func checkTypes(t uprobe.Trial) (status Status, detail, remedy string) {
	if t.Types == nil {
		return OK, "the kernel's types can be read, for thread-local variables, stacks and nested pid namespaces", ""
	}
	detail = "the kernel's types cannot be read, so thread-local variables are missing and stacks are cut at 16 KiB"
	if t.Nested {
		detail += ", and events in nested pid namespaces count as lost"
	}
	return Limited, detail, "use a kernel built with CONFIG_DEBUG_INFO_BTF, and mount /sys"
}

func checkProc(t uprobe.Trial) (status Status, detail, remedy string) {
	needed := []capability{capSysPtrace}
	if !proc.HasCapability(capDACOverride.bit) {
		needed = append(needed, capDACReadSearch)
	}
	if missing := lacking(needed...); missing != "" {
		return Limited, "other users' processes cannot be read: this process lacks " + missing, grant(missing)
	}
	if t.Nested {
		return OK, "sonde is in a pid namespace, and sees only the processes in and below it", ""
	}
	return OK, "every process can be read", ""
}

func checkMappings(uprobe.Trial) (status Status, detail, remedy string) {
	fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER1,
		Bits: unix.PerfBitMmap | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err == nil {
		defer unix.Close(fd)
		return OK, "perf events report mappings and forks", ""
	}
	cause, remedy := err.Error(), "use a kernel built with CONFIG_PERF_EVENTS"
	switch {
	case errors.Is(err, unix.EACCES): // Debian's perf_event_paranoid=3 asks for more than CAP_PERFMON.
		cause, remedy = whyRefused("perf_event_open", capSysAdmin)
	case errors.Is(err, unix.EPERM) || filtered():
		cause, remedy = whyRefused("perf_event_open")
	}
	return Limited, "without perf events, short-lived mappings are missed and -a is refused: " + cause, remedy
}

func checkChildren(t uprobe.Trial) (status Status, detail, remedy string) {
	if t.Children == nil {
		return OK, "children inherit uprobes, so they are probed from their first call", ""
	}
	cause, remedy := t.Children.Error(), "use Linux 6.12 or later, with CONFIG_DEBUG_INFO_BTF"
	if errors.Is(t.Children, os.ErrPermission) {
		cause, remedy = whyRefused("perf_event_open", capSysAdmin, capDACOverride)
	}
	return Limited, "under uprobes, new children are armed late: " + cause, remedy
}

func checkJumps(uprobe.Trial) (status Status, detail, remedy string) {
	if unsuited, ok := errors.AsType[*inprocess.Unsuited](inprocess.CheckHost()); ok {
		return Limited, "only the kernel engine works: " + unsuited.Cause, unsuited.Advice
	}
	return OK, "a command gets its probes inside the process, with no privileges", ""
}

func checkPtrace(uprobe.Trial) (status Status, detail, remedy string) {
	child, err := launch.Start(launch.Command{Args: []string{"a command"}})
	if err != nil {
		return Limited, err.Error() + "; only -p and -a work", "use Linux 5.3 or later, and " + allowCall("pidfd_open")
	}
	defer child.Abort()
	if unix.PtraceSeize(int(child.PID)) == nil {
		return OK, "a thread can be seized across its exec, as the in-process engine needs", ""
	}
	cause, remedy := whyRefused("ptrace", capSysPtrace)
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) == "3" {
		cause, remedy = "Yama forbids it", "boot with kernel.yama.ptrace_scope below 3"
	}
	return Limited, "without ptrace, only the kernel engine works: " + cause, remedy
}
