package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ThreadFolder returns the folder in /proc of a thread of process pid. Unlike the
// process's own, it is of use after the first thread has exited.
func ThreadFolder(pid, tid int32) (string, error) {
	if depth() == 0 {
		return "/proc/" + strconv.Itoa(int(tid)), nil
	}
	dir, err := openFolder(pid)
	if err != nil {
		return "", err
	}
	defer dir.Close()
	threads, err := os.ReadDir(dir.Name() + "/task")
	for _, thread := range threads {
		if ownID(thread.Name()) == tid {
			return "/proc/" + thread.Name(), nil
		}
	}
	return dir.Name(), err
}

// ThreadEnded reports whether a thread is known to be gone, or to have begun to exit.
func ThreadEnded(pid, tid int32) bool {
	folder, _ := ThreadFolder(pid, tid) // Without it the read fails.
	stat, err := os.ReadFile(folder + "/stat")
	return err == nil && flagsIn(stat)&pfExiting != 0 || unix.Tgkill(int(pid), int(tid), 0) == unix.ESRCH
}

// ThreadMemory opens the memory of a thread of process pid, for reading and writing by address.
func ThreadMemory(pid, tid int32) (*os.File, error) {
	folder, err := ThreadFolder(pid, tid)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(folder+"/mem", os.O_RDWR, 0)
}

// FindInner yields sonde's IDs of each process and thread that has these IDs in
// its own pid namespace, the highest first.
func FindInner(pid, tid int32, yield func(pid, tid int32) bool) {
	is := func(folder string, id int32) bool {
		status, _ := os.ReadFile(folder + "/status")
		ids := strings.Fields(Field(status, "NSpid"))
		return len(ids) > 0 && ids[len(ids)-1] == strconv.Itoa(int(id))
	}
	entries, _ := os.ReadDir("/proc") // Without it there is none.
	slices.SortStableFunc(entries, func(a, b os.DirEntry) int { return len(a.Name()) - len(b.Name()) })
	for _, process := range slices.Backward(entries) {
		folder := "/proc/" + process.Name()
		if c := process.Name()[0]; c < '1' || c > '9' || !is(folder, pid) {
			continue
		}
		threads, _ := os.ReadDir(folder + "/task")
		for _, thread := range threads {
			if is(folder+"/task/"+thread.Name(), tid) && !yield(ownID(process.Name()), ownID(thread.Name())) {
				return
			}
		}
	}
}
