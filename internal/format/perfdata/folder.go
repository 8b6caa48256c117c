package perfdata

import (
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/safefile"
)

// `perf record --threads` and `--kcore` write a folder. Its file "data" has the
// header, and "data.0" and so on have each recording thread's records.
const folderHeader = "data"

// maxFolderFiles is more than the CPUs that Linux supports.
const maxFolderFiles = 1 << 14

// closedFile is opened for each read, so that a Reader holds no descriptors.
type closedFile string

func (path closedFile) ReadAt(p []byte, offset int64) (int, error) {
	f, err := safefile.Open(string(path))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(p, offset)
}

// regularFile reports whether there is a regular file at path.
func regularFile(path string) (f closedFile, size int64, ok bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", 0, false
	}
	return closedFile(path), info.Size(), true
}

// IsFolder reports whether path is a folder that perf record wrote.
func IsFolder(path string) bool {
	head := make([]byte, pipeHeaderSize)
	if f, _, ok := regularFile(filepath.Join(path, folderHeader)); ok {
		_, _ = f.ReadAt(head, 0) // What is not read stays zero.
	}
	return Is(head) && !IsPipe(head)
}

// OpenFolder reads the header of a folder for which [IsFolder] is true.
func OpenFolder(path string) (*Reader, error) {
	f, size, _ := regularFile(filepath.Join(path, folderHeader))
	r, err := openFile(f, size)
	for i := 0; err == nil && i < maxFolderFiles; i++ {
		f, size, ok := regularFile(filepath.Join(path, folderHeader+"."+strconv.Itoa(i)))
		if !ok {
			break
		}
		r.addStream(io.NewSectionReader(f, 0, size), size)
		r.split = true
	}
	return r, err
}
