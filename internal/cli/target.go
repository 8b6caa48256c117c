package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// target is what a command that only reads is pointed at: a file or a process.
type target struct {
	// modules has the file, or the process's objects in load order.
	modules []*module.Module
	// where names the target in a message.
	where string
	files proc.Files
}

// openTarget opens process pid, or the ELF file if pid is 0.
func openTarget(env *env, debug *debugFlags, file string, pid int32) (*target, error) {
	t := &target{where: file}
	if pid == 0 {
		m, err := debug.openModule(env, file)
		if err != nil {
			return nil, err
		}
		t.modules = []*module.Module{m}
	} else if err := t.openProcess(env, pid, debug.moduleOptions(env)); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *target) openProcess(env *env, pid int32, options *module.Options) error {
	p, err := proc.Open(pid)
	if err != nil {
		return err
	}
	defer p.Close()
	t.where = p.String()
	objects, err := p.Objects(&t.files)
	if err != nil {
		return err
	}
	for _, warning := range t.files.Warnings() {
		env.note("warning: " + warning)
	}
	if len(objects) == 0 {
		return fmt.Errorf("%s has no ELF file mapped that can be opened", t.where)
	}
	for i, o := range objects {
		if slices.ContainsFunc(objects[:i], func(earlier proc.Object) bool { return earlier.Handle == o.Handle }) {
			continue
		}
		m, err := o.Module(options)
		if err != nil {
			return err
		}
		t.modules = append(t.modules, m)
	}
	return nil
}

// named returns the modules that a probe's OBJECT means.
func (t *target) named(object string) []*module.Module {
	return slices.DeleteFunc(slices.Clone(t.modules), func(m *module.Module) bool {
		switch {
		case object == "" || object == "*":
			return false
		case strings.Contains(object, "/"):
			info, err := os.Stat(object)
			return loader.RealPath(object) != m.Path() && (err != nil || !os.SameFile(info, m.ELF().Info))
		}
		return !loader.IsNamed(object, m.Path(), m.Dynamic().SOName)
	})
}

func (t *target) close() {
	for _, m := range t.modules {
		m.Close()
	}
	t.files.Close()
}
