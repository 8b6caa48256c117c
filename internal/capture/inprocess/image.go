package inprocess

import (
	"cmp"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/layout"
	"github.com/sonde-trace/sonde/internal/capture/proc"
)

//go:embed build/*.bin
var builds embed.FS

// memoryFile is a file that exists only as sonde's descriptor and as mappings, so
// that nothing outlives the processes.
type memoryFile struct {
	*os.File
	bytes []byte
}

// newMemoryFile seals the size, so that no one can make a mapping of it fault.
func newMemoryFile(name string, size, seals int) (*memoryFile, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	f := &memoryFile{File: os.NewFile(uintptr(fd), name)}
	if err = f.Truncate(int64(size)); err == nil {
		f.bytes, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL|seals)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *memoryFile) close() {
	if f != nil {
		_ = unix.Munmap(f.bytes) // It fails only if there is no mapping.
		f.Close()
	}
}

// image is the runtime's code, settings and tables, which only sonde can write,
// and the memory that all processes share.
type image struct {
	own, common *memoryFile
	header      layout.Header
	settings    *layout.Settings
	shared      *layout.Shared
	tablesUsed  int
	programs    []*program
	sites       int // how many have been installed
}

func newImage() (*image, error) {
	code, err := builds.ReadFile("build/" + runtime.GOARCH + ".bin")
	if err != nil {
		return nil, errors.New("sonde has no runtime for " + runtime.GOARCH)
	}
	im := &image{tablesUsed: 8} // No site or step lies at zero.
	var errs [3]error
	_, errs[0] = binary.Decode(code, binary.LittleEndian, &im.header)
	im.own, errs[1] = newMemoryFile(proc.RuntimeName, layout.KeptAt, unix.F_SEAL_FUTURE_WRITE)
	im.common, errs[2] = newMemoryFile("sonde-buffers", layout.RegionSize-layout.SharedAt, 0)
	if err := cmp.Or(errs[:]...); err != nil {
		im.close()
		return nil, fmt.Errorf("making the memory that sonde shares with the program: %w", err)
	}
	copy(im.own.bytes, code)
	im.settings = (*layout.Settings)(unsafe.Pointer(&im.own.bytes[layout.SettingsAt]))
	im.shared = (*layout.Shared)(unsafe.Pointer(&im.common.bytes[0]))
	return im, nil
}

func (im *image) close() {
	im.own.close()
	im.common.close()
}

func (im *image) stub() []byte { return im.own.bytes[im.header.Stub:im.header.StubEnd] }

func (im *image) tables() []byte { return im.own.bytes[layout.TablesAt:] }

// reserve returns the offset of new room in the tables.
func (im *image) reserve(size int) (uint32, error) {
	at := im.tablesUsed
	if at+size > len(im.tables()) {
		return 0, fmt.Errorf("the probes need over %d MB of tables\n  name fewer functions, or fewer values", len(im.tables())>>20)
	}
	im.tablesUsed += (size + 7) &^ 7
	return uint32(at), nil
}

// add puts data into the tables.
func (im *image) add(data []byte) (uint32, error) {
	at, err := im.reserve(len(data))
	if err == nil {
		copy(im.tables()[at:], data)
	}
	return at, err
}
