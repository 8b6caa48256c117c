// Package safefile opens and creates files whose paths other users may control.
// It reads only regular files, and refuses others without opening them, since
// opening a FIFO blocks and opening a device acts. It writes through no symbolic
// link of another user's, since sonde often runs as root.
package safefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Open opens a regular file for reading.
func Open(path string) (*os.File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	if err := Check(path, info.Mode()); err != nil {
		return nil, err
	}
	// The flags limit the harm if the file is swapped after the check.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	file := os.NewFile(uintptr(fd), path)
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s was replaced while it was being opened", path)
	}
	return file, nil
}

// Read returns up to limit bytes from the start of a regular file.
func Read(path string, limit int64) ([]byte, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

// Check returns an error that says what path is, unless it is a regular file.
func Check(path string, mode fs.FileMode) error {
	kind := "a device"
	switch {
	case mode.IsRegular():
		return nil
	case mode.IsDir():
		kind = "a folder"
	case mode&fs.ModeNamedPipe != 0:
		kind = "a FIFO"
	case mode&fs.ModeSocket != 0:
		kind = "a socket"
	}
	return fmt.Errorf("%s is %s, not a regular file", path, kind)
}
