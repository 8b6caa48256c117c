package perfdata

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

func TestKernelNames(t *testing.T) {
	defer func(old fs.FS) { host = old }(host)
	const symbols = "9000 T _text\n9100 T schedule\n9200 T _etext\nb000 t xfs_read\t[xfs]\nb100 t xfs_end\t[xfs]\n"
	kernel := kernelRange{start: 0x1000, end: 0x1200, object: interop.KernelObject, anchor: "_text", anchorAt: 0x1000}
	module := kernelRange{start: 0x1100, end: 0x1200, object: "/lib/modules/xfs.ko.xz"}
	for _, tt := range []struct {
		name           string
		mapped         kernelRange
		id             addr.BuildID
		symbols        string
		function, note string
	}{
		{"after another boot", kernel, "same", symbols, "schedule", ""},
		{"in a module", module, "same", symbols, "xfs_read", ""},
		{"another build", kernel, "other", symbols, "", "is not running here"},
		{"hidden addresses", kernel, "same", "0000 T _text\n0000 T schedule\n", "", "run sonde as root"},
		{"moved, with no build ID", kernel, "", symbols, "", "no build ID to check"},
	} {
		note := &fstest.MapFile{Data: []byte("\x04\x00\x00\x00\x04\x00\x00\x00\x03\x00\x00\x00GNU\x00same")}
		host = fstest.MapFS{
			"proc/kallsyms": {Data: []byte(tt.symbols)}, "proc/modules": {Data: []byte("xfs 512 0 - Live 0xb000\n")},
			"sys/kernel/notes": note, "sys/module/xfs/notes/.note.gnu.build-id": note,
		}
		var r Reader
		var said event.Event
		tt.mapped.buildID = tt.id
		r.addKernelRange(tt.mapped)
		function, _ := r.locateInKernel(0x1110)
		if r.backlog.Next(&said); function != tt.function || !strings.Contains(said.Text, tt.note) || tt.note == "" && said.Text != "" {
			t.Errorf("%s: got %q and the note %q", tt.name, function, said.Text)
		}
	}
}
