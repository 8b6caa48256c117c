// Package symbolizer answers requests for the source position of addresses, in the
// dialects of GNU addr2line and llvm-symbolizer, and has the parts that
// `sonde symbolize` shares with them.
//
// Clients keep these tools alive and wait for each answer. So output is flushed
// before every wait for input, each request gets exactly one answer, and a bad
// request never ends the run. Answering allocates only for a name not yet seen.
package symbolizer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
)

const (
	// maxRequest limits a line of input; a longer one is answered as a bad request.
	maxRequest = 64 << 10
	tooLong    = "<a line that is too long>"

	readAhead = 1 << 20
)

// Dialect is a way to ask and to answer. Requests come without the white space
// around them.
type Dialect interface {
	// Find returns the frames that a request is about, innermost first. They need
	// last only until the next call. Requests come in any order.
	Find(request []byte) []module.Frame
	// Write appends the answer, given those frames. Requests come in their order.
	Write(dst, request []byte, frames []Frame) []byte
	// RenderName and RenderFile give a string as it is written. They are called
	// only as often as is worthwhile.
	RenderName(name string) string
	RenderFile(path string) string
}

// Server answers requests in a dialect.
type Server struct {
	dialect Dialect
	stacks  stackTable
	frames  []Frame
}

// NewServer returns a server whose frames are named as in the source or, if
// sourceNames is false, as the linker knows them.
func NewServer(d Dialect, sourceNames bool) *Server {
	s := &Server{dialect: d}
	s.stacks.sourceNames, s.stacks.names.render, s.stacks.files.render = sourceNames, d.RenderName, d.RenderFile
	return s
}

// Render makes frames ready to be written. They last until the next call.
func (s *Server) Render(frames []module.Frame) []Frame {
	s.frames = s.stacks.append(s.frames[:0], s.stacks.add(frames))
	return s.frames
}

// Serve answers each argument or, if there are none, each line of input.
func (s *Server) Serve(args []string, in io.Reader, out io.Writer) (err error) {
	defer elffile.CatchFault(debug.SetPanicOnFault(true), &err)
	CollectRarely()
	if len(args) > 0 {
		var answers []byte
		s.stacks.reset(len(args))
		for _, arg := range args {
			request := bytes.TrimSpace([]byte(arg))
			answers = s.dialect.Write(answers, request, s.Render(s.dialect.Find(request)))
		}
		_, err := out.Write(answers)
		return err
	}
	b, bulk := &batch{Server: s, out: out}, false
	buffer, held := make([]byte, readAhead), 0 // held bytes are a line that has not ended
	for {
		n, err := in.Read(buffer[held:])
		if errors.Is(err, io.EOF) {
			return b.serve(buffer[:held+n])
		} else if err != nil {
			return err
		}
		if n >= maxRequest/2 && !bulk {
			bulk = true
			widenPipe(in)
			useHugePages()
		}
		whole := bytes.LastIndexByte(buffer[:held+n], '\n') + 1
		if err := b.serve(buffer[:whole]); err != nil {
			return err
		}
		// Of a line that is too long, keep only enough to tell that it is.
		held = min(copy(buffer, buffer[whole:held+n]), maxRequest+1)
	}
}

// widenPipe lets a client that writes much get further ahead, for larger batches.
func widenPipe(in io.Reader) {
	if f, ok := in.(*os.File); ok {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETPIPE_SZ, readAhead) // Most often it is no pipe.
	}
}
