package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/format/ctf"
	"github.com/sonde-trace/sonde/internal/format/detect"
	"github.com/sonde-trace/sonde/internal/format/perfdata"
	"github.com/sonde-trace/sonde/internal/format/tracedat"
	"github.com/sonde-trace/sonde/internal/format/tracefile"
	"github.com/sonde-trace/sonde/internal/output/export"
)

type convertCmd struct {
	Traces []string   `arg:"" name:"trace" help:"Files, CTF folders, or - for standard input. perfetto, pprof, folded and parquet take several."`
	To     string     `required:"" enum:"sonde,perf,trace-cmd,ctf,perfetto,pprof,folded,parquet" placeholder:"FORMAT" help:"sonde, perf, trace-cmd, ctf, perfetto, pprof, folded or parquet."`
	Output string     `short:"o" required:"" placeholder:"OUT" help:"The file to write, - for standard output, or for ctf a new folder."`
	Weight string     `enum:"count,time" default:"count" help:"The number on each line of folded stacks: count, or time (self time in nanoseconds)."`
	Debug  debugFlags `embed:""`
}

// exporter returns the writer of a format that is not a tracer's, or nil.
func (c *convertCmd) exporter() func(io.Writer) export.Writer {
	switch c.To {
	case "perfetto":
		return export.Perfetto
	case "pprof":
		return export.Pprof
	case "parquet":
		return export.Parquet
	case "folded":
		return func(w io.Writer) export.Writer { return export.Folded(w, c.Weight == "time") }
	}
	return nil
}

func (c *convertCmd) run(env *env) error {
	if err := c.check(env); err != nil {
		return err
	}
	out, err := c.draft(env)
	if err != nil {
		return err
	}
	boundHeap()
	convert := c.rewrite
	if c.exporter() != nil {
		convert = c.export
	}
	w, err := convert(env, out)
	if err := out.Finish(err); err != nil {
		return err
	}
	if lossy, ok := w.(interface{ Omitted() []string }); ok {
		for _, omission := range lossy.Omitted() {
			env.note("note: " + omission)
		}
	}
	return nil
}

func (c *convertCmd) check(env *env) error {
	switch {
	case c.exporter() == nil && len(c.Traces) > 1:
		return usageError{fmt.Errorf("a %s trace has one host and one clock, so it cannot hold %d recordings\n"+
			"  convert them one at a time, or together to parquet, perfetto, pprof or folded", c.To, len(c.Traces))}
	case c.Weight != "count" && c.To != "folded":
		return usageError{errors.New("--weight is only for --to folded")}
	case c.Output == "" || c.Output == "-" && c.To == "ctf":
		return usageError{errors.New("-o needs a name")}
	case c.Output == "-" && c.To != "folded" && env.stdout.isTerminal():
		return usageError{fmt.Errorf("%s is not text, and standard output is a terminal; name a file", c.To)}
	}
	for _, path := range c.Traces {
		input, err := os.Stat(path)
		if path == "-" {
			input, err = env.stdin.Stat()
		}
		if err != nil {
			return err
		}
		if c.Output != "-" && isWithin(c.Output, input) {
			return fmt.Errorf("writing %s would change the input %s\n  choose another name with -o", c.Output, path)
		}
	}
	if c.exporter() != nil {
		return refuseTrace(c.Output)
	}
	return nil
}

// boundHeap trades a little time for memory, in jobs whose caches and tables can
// reach 200 MB. GOGC overrides it.
func boundHeap() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(35)
	}
}

// isWithin reports whether path is this very file, or lies in this folder.
func isWithin(path string, outer os.FileInfo) bool {
	target, _ := filepath.EvalSymlinks(path)
	path, _ = filepath.Abs(cmp.Or(target, path))
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}

// refuseTrace catches an input that was taken for the output, as in `-o *.sonde`.
func refuseTrace(output string) error {
	if info, err := os.Stat(output); err == nil && info.Mode().IsRegular() && detect.Recognizes(output) {
		return fmt.Errorf("%s is a trace, and would be overwritten\n  name the file to write first, and then the trace", output)
	}
	return nil
}

func (c *convertCmd) draft(env *env) (*safefile.Draft, error) {
	if c.To == "ctf" {
		return safefile.NewFolderDraft(c.Output)
	}
	return env.newDraft(c.Output)
}

// export writes all the traces to one file.
func (c *convertCmd) export(env *env, out *safefile.Draft) (event.Writer, error) {
	w := c.exporter()(out.File)
	for _, path := range c.Traces {
		trace, err := openTrace(env, path, &c.Debug)
		if err != nil {
			return nil, err
		}
		trace.several = len(c.Traces) > 1
		w.Begin(trace.Info())
		if err := cmp.Or(event.Each(trace, w.Write), trace.Close()); err != nil {
			return nil, err
		}
	}
	return w, w.Close()
}

// rewrite writes the one trace in a tracer's format.
func (c *convertCmd) rewrite(env *env, out *safefile.Draft) (event.Writer, error) {
	trace, err := openTrace(env, c.Traces[0], &c.Debug)
	if err != nil {
		return nil, err
	}
	defer trace.Close()
	w, err := c.tracerWriter(out, trace)
	if err != nil {
		return nil, err
	}
	return w, cmp.Or(event.Each(trace, w.Write), w.Close())
}

func (c *convertCmd) tracerWriter(out *safefile.Draft, trace *namedTrace) (event.Writer, error) {
	switch c.To {
	case "sonde":
		return tracefile.NewWriter(out.File, trace.Info())
	case "ctf":
		w, err := ctf.NewWriter(out.Create, trace.Info())
		if err == nil {
			w.Describe = trace.names.Describe
		}
		return w, err
	}
	if at, err := out.File.Seek(0, io.SeekCurrent); err != nil || at != 0 {
		return nil, fmt.Errorf("a %s file cannot be written to a pipe; name a file with -o", c.To)
	}
	if c.To == "perf" {
		w := perfdata.NewWriter(out.File, trace.Info())
		w.Describe = trace.names.Describe
		return w, nil
	}
	w := tracedat.NewWriter(out.File, trace.Info())
	w.Describe = trace.names.Describe
	return w, nil
}
