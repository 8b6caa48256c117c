package safefile

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/sonde-trace/sonde/internal/testprog"
)

func TestRead(t *testing.T) {
	dir := testprog.NewDir(t, testprog.Files{"plain": "some text"})
	testprog.Check(t, syscall.Mkfifo(dir.Join("fifo"), 0o600))
	if got, err := Read(dir.Join("plain"), 4); string(got) != "some" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
	if _, err := Read(dir.Join("absent"), 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file gave %v", err)
	}
	for path, kind := range map[string]string{dir.Join("fifo"): "a FIFO", dir.Path: "a folder", "/dev/zero": "a device"} {
		if _, err := Read(path, 4); err == nil || !strings.Contains(err.Error(), path+" is "+kind) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}
