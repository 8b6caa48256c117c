package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// depth says how many pid namespaces lie between the one that /proc shows and
// sonde's own. It is not zero after "unshare --pid" without --mount-proc, where
// the names in /proc are not the IDs that system calls take.
var depth = sync.OnceValue(func() int {
	status, _ := os.ReadFile("/proc/self/status")
	return max(0, len(strings.Fields(Field(status, "NSpid")))-1)
})

// openFolder opens the folder in /proc of a process or thread.
func openFolder(pid int32) (*os.File, error) {
	if pid <= 0 {
		return nil, unix.ESRCH
	}
	if depth() == 0 {
		return os.Open("/proc/" + strconv.Itoa(int(pid)))
	}
	fd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", fd))
	if err != nil {
		return nil, err
	}
	return os.Open("/proc/" + Field(info, "Pid"))
}

// ownID turns an ID as /proc shows it into sonde's ID for that thread. It
// gives 0 for what is not an ID, and for a thread that sonde cannot see.
func ownID(name string) int32 {
	id, err := strconv.ParseInt(name, 10, 32)
	if err != nil {
		return 0
	}
	if depth() == 0 {
		return int32(id)
	}
	status, _ := os.ReadFile("/proc/" + name + "/status")
	ids := strings.Fields(Field(status, "NStgid"))
	tids := strings.Fields(Field(status, "NSpid"))
	if min(len(ids), len(tids)) <= depth() {
		return 0
	}
	// A process in a neighbouring namespace has an ID at this depth too.
	pid, _ := strconv.ParseInt(ids[depth()], 10, 32)
	dir, err := openFolder(int32(pid))
	if err != nil {
		return 0
	}
	defer dir.Close()
	if dir.Name() != "/proc/"+ids[0] {
		return 0
	}
	id, _ = strconv.ParseInt(tids[depth()], 10, 32)
	return int32(id)
}
