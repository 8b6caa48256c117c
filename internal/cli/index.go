package cli

import (
	"errors"
	"math"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// buildIndexes is `sonde symbolize --index`.
func (c *symbolizeCmd) buildIndexes(env *env) error {
	if len(c.Args) == 0 {
		return usageError{errors.New("name the files to index, as in `sonde symbolize --index ./server`")}
	}
	for _, file := range c.Args {
		m, err := c.Debug.openModule(env, file)
		if err != nil {
			return err
		}
		path, err := m.BuildIndex()
		if m.Close(); err != nil {
			return err
		}
		line := text.AppendSafe(nil, path)
		if c.JSON {
			line = append(text.AppendJSON([]byte(`{"index":`), path), '}')
		}
		if _, err := env.stdout.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return nil
}

// indexLater starts a process that builds the module's index, if one is due, and
// does not wait for it. A failure costs later look-ups only speed, so it is silent.
func indexLater(m *module.Module) {
	if !m.ClaimIndex() {
		return
	}
	// Whoever waits for a pipe that we inherited must not wait for the child.
	if unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) != nil {
		return
	}
	child := exec.Command("/proc/self/exe", "symbolize", "--index", m.DebugELF().Path)
	child.Args[0] = "sonde"
	child.Env = append(os.Environ(), "DEBUGINFOD_URLS=")
	if launch.StartDetached(child) == nil {
		const lowest = 19
		_ = unix.Setpriority(unix.PRIO_PGRP, child.Process.Pid, lowest)
	}
}
