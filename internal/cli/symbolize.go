package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/symbolizer"
)

type symbolizeCmd struct {
	Target    string   `arg:"" optional:"" help:"An ELF file or a trace. With -p alone there is none."`
	Addresses []string `arg:"" optional:"" help:"In hexadecimal. With none, they are read from standard input."`
	// Args is both together. They are declared apart so that flags may come between.
	Args []string `kong:"-"`

	JSON    bool         `help:"Print a JSON object for each address."`
	Index   bool         `help:"Store an index of each file named, to make later look-ups quick, and print where."`
	Process processFlags `embed:""`
	Debug   debugFlags   `embed:""`
}

// addressSource gives addresses their meaning: a file, a process or a trace.
type addressSource interface {
	// frames returns the frames at an address, innermost first. They are valid
	// until the next call.
	frames(a uint64) ([]module.Frame, error)
	// appendMapping appends what was mapped at an address, if that applies.
	appendMapping(dst []byte, a uint64, json bool) []byte
	close()
}

// fileAddresses are the link-time addresses of one file.
type fileAddresses struct {
	env    *env
	module *module.Module
	buffer []module.Frame
	hinted bool
}

func (f *fileAddresses) frames(a uint64) (_ []module.Frame, err error) {
	f.buffer, err = f.module.FramesWith(f.buffer[:0], addr.Linked(a), debuginfo.WithFunction)
	if m := f.module; len(f.buffer) == 0 && !f.hinted && m.ELF().IsCode(addr.Linked(a)) {
		if f.hinted = true; m.DebugELF() == nil && m.GoTable() == nil && len(m.Notes()) == 0 {
			f.env.note(fmt.Sprintf("note: %s has no debug information (build ID %s); install its debug file, or try --debug-dir",
				m.Path(), cmp.Or(m.BuildID().Short(), "none")))
		}
	}
	return f.buffer, err
}

func (*fileAddresses) appendMapping(dst []byte, _ uint64, _ bool) []byte { return dst }

func (f *fileAddresses) close() {
	indexLater(f.module)
	f.module.Close()
}

func (c *symbolizeCmd) run(env *env) error {
	if c.Target != "" {
		c.Args = append([]string{c.Target}, c.Addresses...)
	}
	if c.Index {
		return c.buildIndexes(env)
	}
	source, addresses, err := c.open(env)
	if err != nil {
		return err
	}
	defer source.close()
	for _, a := range addresses {
		if _, ok := symbolizer.ParseHex([]byte(a)); !ok {
			return usageError{notAnAddress(a)}
		}
	}
	p := &framePrinter{env: env, source: source, json: c.JSON, failures: map[string]bool{}}
	p.server = symbolizer.NewServer(p, true)
	err = p.server.Serve(addresses, env.stdin, env.stdout)
	if err == nil && len(p.failures) > 0 {
		return exitStatus(statusFailure)
	}
	return err
}

func (c *symbolizeCmd) open(env *env) (_ addressSource, addresses []string, err error) {
	source, addresses, err := c.Process.open(env, &c.Debug, c.Args)
	if source != nil || err != nil {
		return source, addresses, err
	}
	if len(c.Args) == 0 {
		return nil, nil, usageError{errors.New("name a file, as in `sonde symbolize ./server 0x1280`, or a process with -p")}
	}
	m, err := c.Debug.openModule(env, c.Args[0])
	if err != nil {
		return nil, nil, err
	}
	return &fileAddresses{env: env, module: m}, c.Args[1:], nil
}

func notAnAddress(word string) error {
	return fmt.Errorf("%.40q is not an address; write one in hexadecimal, as in 0x1280", word)
}

// framePrinter is the dialect of `sonde symbolize`.
type framePrinter struct {
	env      *env
	source   addressSource
	json     bool
	server   *symbolizer.Server
	failures map[string]bool // those already reported
}

func (p *framePrinter) fail(err error) {
	const maxNotes = 10
	if len(p.failures) < maxNotes && grow.Add(&p.failures, err.Error()) {
		p.env.note(err.Error())
	}
}

func (p *framePrinter) RenderFile(path string) string { return p.RenderName(path) }

func (p *framePrinter) RenderName(name string) string {
	if p.json {
		return symbolizer.QuoteJSON(name)
	}
	return text.Safe(name)
}

// Find leaves a line with several addresses to Write.
func (p *framePrinter) Find(line []byte) []module.Frame {
	a, ok := symbolizer.ParseHex(line)
	if !ok {
		return nil
	}
	frames, err := p.source.frames(a)
	if err != nil && !errors.Is(err, module.ErrNotFound) {
		p.fail(err)
	}
	return frames
}

func (p *framePrinter) Write(dst, line []byte, frames []symbolizer.Frame) []byte {
	if a, ok := symbolizer.ParseHex(line); ok {
		return p.answer(dst, a, frames)
	}
	start := len(dst)
	for word := range bytes.FieldsSeq(line) {
		if a, ok := symbolizer.ParseHex(word); ok {
			dst = p.answer(dst, a, p.server.Render(p.Find(word)))
			continue
		}
		// A client that waits for an answer still gets one.
		p.fail(notAnAddress(string(line)))
		if p.json {
			return append(text.AppendJSON(append(dst[:start], `{"address":`...), line), `,"frames":[]}`+"\n"...)
		}
		return append(text.AppendSafe(dst[:start], line), " ??\n"...)
	}
	return dst
}

func (p *framePrinter) answer(dst []byte, a uint64, frames []symbolizer.Frame) []byte {
	if p.json {
		return append(p.source.appendMapping(p.appendJSON(dst, a, frames), a, true), "}\n"...)
	}
	return append(p.source.appendMapping(p.appendText(dst, a, frames), a, false), '\n')
}

func (p *framePrinter) appendText(dst []byte, a uint64, frames []symbolizer.Frame) []byte {
	dst = append(symbolizer.AppendHex(dst, a), ' ')
	if len(frames) == 0 {
		return append(dst, "??"...)
	}
	for i := range frames {
		f := &frames[i]
		if i > 0 {
			dst = append(dst, "\n  inlined into "...)
		}
		dst = symbolizer.AppendKnown(dst, f.Name)
		if f.File != "" {
			dst = append(append(dst, " at "...), f.File...)
		}
		if f.Line != 0 {
			dst = symbolizer.AppendInt(dst, ":", f.Line)
		}
		if f.Line != 0 && f.Column != 0 {
			dst = symbolizer.AppendInt(dst, ":", f.Column)
		}
	}
	return dst
}

// appendJSON leaves the object open. Keys for what is unknown are left out.
func (p *framePrinter) appendJSON(dst []byte, a uint64, frames []symbolizer.Frame) []byte {
	dst = append(symbolizer.AppendHex(append(dst, `{"address":"`...), a), `","frames":[`...)
	for i := range frames {
		f := &frames[i]
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, '{')
		if f.Name != "" {
			dst = append(append(append(dst, `"function":`...), f.Name...), ',')
		}
		if f.File != "" {
			dst = append(append(dst, `"file":`...), f.File...)
			dst = append(symbolizer.AppendInt(symbolizer.AppendInt(dst, `,"line":`, f.Line), `,"column":`, f.Column), ',')
		}
		dst = append(strconv.AppendBool(append(dst, `"inlined":`...), i < len(frames)-1), '}')
	}
	return append(dst, ']')
}
