package cli

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/sonde-trace/sonde/internal/object/debuginfod"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// debugFlags say where binaries and their debug files are. Every command that
// reads a binary embeds them.
type debugFlags struct {
	DebugDir []string `help:"Also look for debug files in this folder. May be repeated." placeholder:"DIR" sep:"none" type:"existingdir"`
	Sysroot  string   `help:"The root of the system that the binaries are from." placeholder:"DIR" type:"existingdir"`
}

// moduleOptions returns where to look, which includes the servers in DEBUGINFOD_URLS.
func (d *debugFlags) moduleOptions(env *env) *module.Options {
	options := &module.Options{DebugDirs: d.DebugDir, Root: d.Sysroot, Note: func(s string) { env.note("note: " + s) }}
	if client := debuginfodClient(env); client != nil {
		options.Fetch = client.Fetch
	}
	return options
}

// debuginfodClient returns nil unless DEBUGINFOD_URLS names servers.
func debuginfodClient(env *env) *debuginfod.Client {
	client := debuginfod.FromEnv()
	if client != nil {
		client.Note = func(s string) { env.note("note: " + s) }
		client.Progress = func(label string) (func(done, total int64), func()) {
			bar := env.newProgress(label)
			return bar.update, bar.finish
		}
	}
	return client
}

// openModule opens a binary that the user named. With --sysroot, an absolute
// path is first tried under that root.
func (d *debugFlags) openModule(env *env, path string) (*module.Module, error) {
	options := d.moduleOptions(env)
	if d.Sysroot != "" {
		rooted := path
		if abs, err := filepath.Abs(path); err == nil && strings.HasPrefix(abs, d.Sysroot+"/") {
			rooted = abs[len(d.Sysroot):]
		}
		if filepath.IsAbs(rooted) {
			if m, err := module.Open(rooted, options); !errors.Is(err, fs.ErrNotExist) {
				return m, err
			}
		}
	}
	bin, err := elffile.Open(path)
	if err != nil {
		return nil, err
	}
	return module.New(bin, options), nil
}
