package symbolizer

import (
	"bytes"
	"fmt"
	"math/bits"
	"strconv"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/getopt"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// addr2line is the dialect of GNU addr2line.
type addr2line struct {
	addresses, functions, inlines, pretty, basenames, demangle bool

	binary  binary
	section *addr.Range // that addresses count from, with -j
}

// Addr2line runs with the command line of GNU addr2line.
func Addr2line(env Env, args []string) error {
	var a addr2line
	path, section, style := "a.out", "", "none"
	requests, done, err := env.parseOptions([]getopt.Option{
		getopt.String("e exe", "FILE", "the binary (a.out by default)", &path),
		getopt.Switch("a addresses", "print each address before its answer", &a.addresses, true),
		getopt.Switch("f functions", "print function names", &a.functions, true),
		getopt.Switch("i inlines", "also print the functions that the code was inlined into", &a.inlines, true),
		getopt.String("C demangle", "[=STYLE]", "demangle C++ and Rust names", &style),
		getopt.Switch("p pretty-print", "print each frame on one line", &a.pretty, true),
		getopt.Switch("s basenames", "leave the folders out of paths", &a.basenames, true),
		getopt.String("j section", "NAME", "addresses are offsets in this section", &section),
		getopt.List("debug-dir", "DIR", "also look for debug files in this folder", &env.Module.DebugDirs),
		getopt.Ignored("b target", "NAME"),
		getopt.Ignored("r R recurse-limit no-recurse-limit recursion-limit no-recursion-limit", ""),
	}, args, "addr2line [OPTION]... [ADDRESS | SYMBOL+OFFSET]...", "sonde addr2line, compatible with GNU addr2line 2.40")
	if a.demangle = style != "none"; done {
		return err
	}
	m, err := module.Open(path, env.Module)
	if err != nil {
		return err
	}
	defer m.Close()
	defer env.Done(m)
	a.binary = binary{Module: m, note: env.Note}
	if section != "" {
		for _, s := range m.ELF().Sections {
			if s.Name == section {
				a.section = &addr.Range{Start: s.Addr, End: s.Addr + addr.Linked(s.Size)}
			}
		}
		if a.section == nil {
			return fmt.Errorf("%s has no section %s", path, section)
		}
	}
	return NewServer(&a, false).Serve(requests, env.In, env.Out)
}

func (a *addr2line) RenderName(name string) string {
	if a.demangle {
		name = demangle.Full(name, demangle.GNU)
	}
	return text.Safe(name)
}

func (a *addr2line) RenderFile(path string) string {
	if a.basenames {
		path = baseName(path)
	}
	return text.Safe(path)
}

// address reads a request as addr2line does, for which nothing is an error:
// perf's "," is address 0. A word that could be either is a number.
func (a *addr2line) address(request []byte) uint64 {
	value, rest, _ := hexPrefix(request)
	if len(rest) == 0 || request[0] >= '0' && request[0] <= '9' || request[0] == ',' {
		return value
	}
	if places := a.binary.addressesOf(request); len(places) > 0 {
		return places[0]
	}
	if bytes.ContainsRune(request, '+') || rest[0] != ' ' {
		return 0
	}
	return value
}

func (a *addr2line) Find(request []byte) []module.Frame {
	at := a.address(request)
	if a.section != nil {
		if at >= uint64(a.section.End-a.section.Start) {
			return nil
		}
		at += uint64(a.section.Start)
	}
	frames := a.binary.frames(at)
	if len(frames) == 1 && frames[0].File == "" {
		frames[0].File = a.binary.sourceOfSymbol(at)
	}
	return frames
}

func (a *addr2line) Write(dst, request []byte, frames []Frame) []byte {
	if a.addresses {
		dst = a.appendAddress(dst, a.address(request))
	}
	if len(frames) == 0 {
		if a.functions {
			dst = separate(append(dst, "??"...), a.pretty, " ")
		}
		return append(dst, "??:0\n"...)
	}
	dst = a.appendFrame(dst, &frames[0])
	for i := 1; a.inlines && i < len(frames); i++ {
		if a.pretty {
			dst = append(dst, " (inlined by) "...)
		}
		dst = a.appendFrame(dst, &frames[i])
	}
	return dst
}

// separate ends a part of an answer, which has a line of its own unless -p is given.
func separate(dst []byte, pretty bool, separator string) []byte {
	if pretty {
		return append(dst, separator...)
	}
	return append(dst, '\n')
}

func (a *addr2line) appendAddress(dst []byte, at uint64) []byte {
	width := 2 * a.binary.ELF().AddrSize
	at &= 1<<(4*width) - 1
	dst = append(dst, "0x0000000000000000"[:2+width-(bits.Len64(at|1)+3)/4]...)
	return separate(strconv.AppendUint(dst, at, 16), a.pretty, ": ")
}

func (a *addr2line) appendFrame(dst []byte, f *Frame) []byte {
	if a.functions {
		dst = separate(AppendKnown(dst, f.Name), a.pretty, " at ")
	}
	dst = AppendKnown(dst, f.File)
	if f.Line == 0 {
		return append(dst, ":?\n"...)
	}
	return append(appendDiscriminator(AppendInt(dst, ":", f.Line), f), '\n')
}

func appendDiscriminator(dst []byte, f *Frame) []byte {
	if f.Discriminator == 0 {
		return dst
	}
	return append(AppendInt(dst, " (discriminator ", f.Discriminator), ')')
}
