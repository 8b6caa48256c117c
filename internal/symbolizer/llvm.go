package symbolizer

import (
	"bytes"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/getopt"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/dwarfop"
	"github.com/sonde-trace/sonde/internal/object/module"
)

// llvm is the dialect of llvm-symbolizer.
type llvm struct {
	addresses, inlines, pretty, verbose, demangle bool
	basenames, relativeNames                      bool
	functions, style                              string
	object                                        string // from the command line; otherwise each request has one
	adjust                                        uint64

	env            Env
	opened         map[string]*llvmObject
	only           *llvmObject // the one on the command line
	args, argsLeft int         // requests on the command line, which JSON puts in one array
}

// llvmObject is a file that requests have named.
type llvmObject struct {
	binary
	label string // its name as a JSON string
	err   error  // why it could not be opened
}

// buildIDPrefix marks an object that is named by its build ID.
const buildIDPrefix = "BUILDID:"

// LLVMSymbolizer runs with the command line of llvm-symbolizer.
func LLVMSymbolizer(env Env, args []string) error {
	l := &llvm{inlines: true, demangle: true, functions: "linkage", style: "LLVM", env: env, opened: map[string]*llvmObject{}}
	requests, done, err := env.parseOptions(l.options(), append(strings.Fields(os.Getenv("LLVM_SYMBOLIZER_OPTS")), args...),
		"llvm-symbolizer [OPTION]... ['[CODE|DATA] [FILE] ADDRESS']...", "sonde llvm-symbolizer, compatible with LLVM version 19")
	if done {
		return err
	}
	defer func() {
		for _, o := range l.opened {
			if o.err == nil {
				env.Done(o.Module)
				o.Close()
			}
		}
	}()
	if l.object != "" {
		if l.only = l.open([]byte(l.object)); l.only.err != nil && l.style != "JSON" {
			return ErrReported
		}
	}
	l.args, l.argsLeft = len(requests), len(requests)
	server := NewServer(l, false)
	server.stacks.withStarts = l.printsStarts()
	return server.Serve(requests, env.In, env.Out)
}

func (l *llvm) printsStarts() bool { return l.style == "JSON" || l.verbose }

// ErrReported is a failure that has already been printed.
var ErrReported = errors.New("failed")

func (l *llvm) options() []getopt.Option {
	boolean := func(names, help string, p *bool) getopt.Option {
		return getopt.Option{Names: names, Value: "[=BOOL]", Help: help, Set: func(v string) (err error) {
			*p, err = strconv.ParseBool(cmp.Or(v, "true"))
			return errors.Unwrap(err)
		}}
	}
	return []getopt.Option{
		getopt.String("e obj exe", "FILE", "the binary; without this, each request names one", &l.object),
		{Names: "build-id", Value: "ID", Help: "the binary, by its build ID", Set: func(id string) error { l.object = buildIDPrefix + id; return nil }},
		getopt.Switch("a addresses print-address", "print each address before its answer", &l.addresses, true),
		choice("f functions", "[=KIND]", "how to name functions: linkage (the default), short or none", &l.functions, "linkage", "short", "none"),
		boolean("i inlines inlining", "print inlined frames (the default)", &l.inlines),
		getopt.Switch("no-inlines", "print one frame for each address", &l.inlines, false),
		boolean("C demangle", "demangle C++ and Rust names (the default)", &l.demangle),
		getopt.Switch("no-demangle", "print names as the linker knows them", &l.demangle, false),
		choice("output-style", "STYLE", "LLVM (the default), GNU or JSON", &l.style, "LLVM", "GNU", "JSON"),
		getopt.Switch("p pretty-print", "print each frame on one line, or indent JSON", &l.pretty, true),
		getopt.Switch("verbose", "print each fact on a line of its own", &l.verbose, true),
		getopt.Switch("s basenames", "leave the folders out of paths", &l.basenames, true),
		getopt.Switch("relativenames", "leave the compiler's working folder out of paths", &l.relativeNames, true),
		{Names: "adjust-vma", Value: "N", Help: "subtract this from each address", Set: func(v string) (err error) {
			l.adjust, err = strconv.ParseUint(v, 0, 64)
			return errors.Unwrap(err)
		}},
		getopt.List("debug-file-directory fallback-debug-path debug-dir", "DIR", "also look for debug files in this folder", &l.env.Module.DebugDirs),
		{Names: "no-debuginfod", Help: "ignore DEBUGINFOD_URLS", Set: func(string) error { l.env.Module.Fetch = nil; return nil }},
		// These concern other file formats, or ask for what sonde does anyway.
		getopt.Ignored("default-arch dsym-hint cache-size", "VALUE"),
		getopt.Ignored("debuginfod dia relative-address untag-addresses no-untag-addresses", ""),
		getopt.Ignored("color use-symbol-table", "[=VALUE]"),
	}
}

// open returns an object by path or build ID, and reports a failure once.
func (l *llvm) open(name []byte) *llvmObject {
	if o := l.opened[string(name)]; o != nil {
		return o
	}
	path := string(name)
	o := &llvmObject{binary: binary{note: l.env.Note}, label: QuoteJSON(path)}
	if l.opened[path] = o; l.printsStarts() {
		o.detail = debuginfo.WithStartFile
	}
	if hex, ok := strings.CutPrefix(path, buildIDPrefix); ok {
		o.Module, o.err = l.openByID(hex)
	} else {
		o.Module, o.err = module.Open(path, l.env.Module)
	}
	if o.err != nil && l.style != "JSON" && path != "" {
		l.env.Note(o.err.Error())
	}
	return o
}

func (l *llvm) openByID(hex string) (*module.Module, error) {
	id, err := addr.ParseBuildID(hex)
	if err != nil {
		return nil, err
	}
	f, err := l.env.Module.Binary(buildIDPrefix+hex, id)
	if err != nil {
		return nil, err
	}
	return module.New(f, l.env.Module), nil
}

// llvmRequest is "[CODE|DATA|FRAME] [OBJECT] ADDRESS", or has a symbol for the address.
type llvmRequest struct {
	kind    string
	object  *llvmObject
	address uint64
	symbol  []byte // not nil if there is no address
}

func (l *llvm) parse(line []byte) llvmRequest {
	r := llvmRequest{kind: "CODE"}
	if len(line) > 2 && l.only != nil && line[0] == '0' && line[1] == 'x' {
		if a, ok := ParseHex(line); ok {
			return llvmRequest{kind: "CODE", object: l.only, address: a}
		}
	}
	for _, kind := range [...]string{"CODE ", "DATA ", "FRAME "} {
		if len(line) >= len(kind) && string(line[:len(kind)]) == kind {
			r.kind, line = kind[:len(kind)-1], bytes.TrimSpace(line[len(kind):])
			break
		}
	}
	if r.object = l.only; r.object == nil {
		var name []byte
		name, line = cutWord(bytes.TrimPrefix(line, []byte("FILE:")))
		r.object = l.open(name)
	}
	word, _ := cutWord(line)
	var ok bool
	if len(word) > 2 && word[0] == '0' && word[1]|0x20 == 'x' {
		r.address, ok = ParseHex(word)
	} else if len(word) > 0 && word[0] >= '0' && word[0] <= '9' {
		var err error
		r.address, err = strconv.ParseUint(string(word), 0, 64)
		ok = err == nil
	}
	if !ok {
		r.address, r.symbol = 0, append([]byte{}, word...)
	}
	return r
}

// cutWord splits off the first word, which may be in quotes.
func cutWord(line []byte) (word, rest []byte) {
	end := []byte(" ")
	if len(line) > 0 && (line[0] == '"' || line[0] == '\'') {
		end, line = line[:1], line[1:]
	}
	word, rest, _ = bytes.Cut(line, end)
	return word, bytes.TrimSpace(rest)
}

func (l *llvm) Find(line []byte) (frames []module.Frame) {
	r := l.parse(line)
	switch o := r.object; {
	case o.err != nil || r.kind != "CODE":
	case r.symbol == nil:
		frames = l.framesAt(o, r.address-l.adjust, l.inlines)
	default:
		for _, a := range o.addressesOf(r.symbol) {
			frames = append(frames, l.framesAt(o, a, false)...)
		}
	}
	return frames
}

// framesAt follows llvm-symbolizer's habit of naming the outermost frame by the symbol table.
func (l *llvm) framesAt(o *llvmObject, a uint64, inlines bool) []module.Frame {
	frames := o.frames(a)
	if len(frames) == 0 {
		return nil
	}
	pc, outer := addr.Linked(a), &frames[len(frames)-1]
	if l.functions == "short" {
		useShortNames(o, pc, frames)
	} else if s, ok := o.SymbolFor(pc); ok && (s.Size > 0 || outer.Line == 0) {
		outer.Mangled, outer.Start, outer.File = s.Name, s.Addr, cmp.Or(outer.File, s.File)
	}
	if l.relativeNames {
		if u := o.DWARF().UnitAt(pc); u != nil {
			for i := range frames {
				if rest, ok := strings.CutPrefix(frames[i].File, strings.TrimPrefix(u.CompDir(), "./")); ok && strings.HasPrefix(rest, "/") {
					frames[i].File = rest[1:]
				}
			}
		}
	}
	if inlines {
		return frames
	}
	if l.style != "GNU" && l.functions != "short" {
		frames[0].Mangled, frames[0].Start = outer.Mangled, outer.Start
	}
	return frames[:1]
}

// useShortNames gives each frame the unqualified name that DWARF has for it.
func useShortNames(o *llvmObject, pc addr.Linked, frames []module.Frame) {
	for _, scope := range o.DWARF().Scopes(pc) {
		if len(frames) > 0 && scope.IsFunction() {
			frames[0].Mangled, frames = strings.Clone(scope.Name()), frames[1:]
		}
	}
}

// variable is the answer to DATA.
type variable struct {
	name, file  string
	start, size uint64
	line        int
}

func (l *llvm) variable(r *llvmRequest) variable {
	if r.object.err != nil || r.address == 0 {
		return variable{}
	}
	s, ok := r.object.SymbolFor(addr.Linked(r.address - l.adjust))
	if !ok {
		return variable{}
	}
	v := variable{name: s.Name, start: uint64(s.Addr), size: s.Size}
	if s.Type == elf.STT_OBJECT && l.style != "JSON" {
		name := r.object.SymbolName(&s)
		for _, die := range r.object.DWARF().Globals(name[strings.LastIndexByte(name, ':')+1:]) {
			var at addr.Linked
			c := r.object.ELF().Cursor(die.Attr(dwarf.AttrLocation).Block())
			if first, _ := dwarfop.Read(&c, die.Unit()); first.Code == dwarfop.Addr {
				at = addr.Linked(first.A)
			} else if first.Code == dwarfop.Addrx {
				at, _ = die.Unit().Addr(first.A)
			}
			if at == s.Addr {
				v.file, v.line = strings.Clone(die.Origin().Decl().File), die.Decl().Line
			}
		}
	}
	return v
}
