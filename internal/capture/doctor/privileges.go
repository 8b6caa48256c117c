package doctor

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/proc"
)

type capability struct {
	bit  int
	name string
}

var (
	capBPF           = capability{unix.CAP_BPF, "CAP_BPF"}
	capDACOverride   = capability{unix.CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE"}
	capDACReadSearch = capability{unix.CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"}
	capPerfmon       = capability{unix.CAP_PERFMON, "CAP_PERFMON"}
	capSysAdmin      = capability{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"}
	capSysPtrace     = capability{unix.CAP_SYS_PTRACE, "CAP_SYS_PTRACE"}
)

// lacking names those of the capabilities that this process does not have.
func lacking(needed ...capability) string {
	var missing []string
	for _, c := range needed {
		if !proc.HasCapability(c.bit) {
			missing = append(missing, c.name)
		}
	}
	return strings.Join(missing, " and ")
}

// whyRefused finds the likeliest reason why a system call was not permitted.
func whyRefused(call string, needed ...capability) (cause, remedy string) {
	switch missing := lacking(needed...); {
	case inUserNamespace() && call != "ptrace":
		return "sonde is in a user namespace, whose capabilities do not count", "run sonde on the host, or in a container that is not rootless"
	case missing != "":
		return "this process lacks " + missing, grant(missing)
	case filtered():
		return "a seccomp filter may forbid " + call, allowCall(call)
	}
	return "a security module may forbid " + call, "look for the denial in the kernel's log, and allow it in the AppArmor or SELinux policy"
}

func grant(capabilities string) string {
	if unix.Geteuid() == 0 {
		return "give the container or service " + capabilities
	}
	return "run with sudo, or with " + capabilities
}

func allowCall(call string) string { return "allow " + call + " in the seccomp profile" }

func filtered() bool {
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return mode == unix.SECCOMP_MODE_FILTER
}

func inUserNamespace() bool {
	const first = 0xeffffffd // the kernel's PROC_USER_INIT_INO
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &st) == nil && st.Ino != first
}
