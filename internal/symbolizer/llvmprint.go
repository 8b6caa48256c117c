package symbolizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/demangle"
)

// QuoteJSON returns s as a JSON string.
func QuoteJSON(s string) string {
	return string(text.AppendJSON(make([]byte, 0, len(s)+2), s))
}

func (l *llvm) RenderName(name string) string {
	if l.demangle {
		name = demangle.Full(name, demangle.LLVM)
	}
	return l.quote(name)
}

func (l *llvm) RenderFile(path string) string {
	if l.basenames {
		path = baseName(path)
	}
	return l.quote(path)
}

func (l *llvm) quote(s string) string {
	if l.style == "JSON" {
		return QuoteJSON(s)
	}
	return text.Safe(cmp.Or(s, "??"))
}

// unknown stands for the frames of an address that has none.
var unknown = []Frame{{}}

// Write answers in JSON with an object a line, and with one array for arguments.
func (l *llvm) Write(dst, line []byte, frames []Frame) []byte {
	r := l.parse(line)
	if len(frames) == 0 && (r.symbol == nil || l.style != "JSON") {
		frames = unknown
	}
	if l.style != "JSON" {
		return l.appendText(dst, &r, frames)
	}
	start := len(dst)
	if l.args > 0 && l.argsLeft == l.args {
		dst = append(dst, '[')
	}
	if dst = l.appendJSON(dst, &r, frames); l.args > 0 {
		if l.argsLeft--; l.argsLeft > 0 {
			return append(dst, ',')
		}
		start, dst = 0, append(dst, ']')
	}
	if l.pretty {
		var indented bytes.Buffer
		if json.Indent(&indented, dst[start:], "", "  ") == nil {
			dst = append(dst[:start], indented.Bytes()...)
		}
	}
	return append(dst, '\n')
}

// appendText answers in the LLVM or the GNU style.
func (l *llvm) appendText(dst []byte, r *llvmRequest, frames []Frame) []byte {
	if l.addresses && r.symbol == nil {
		dst = separate(AppendHex(dst, r.address), l.pretty, ": ")
	}
	switch r.kind {
	case "DATA":
		v := l.variable(r)
		dst = fmt.Appendf(append(dst, l.RenderName(v.name)...), "\n%d %d\n", v.start, v.size)
		if v.file == "" {
			dst = append(dst, "??:?\n"...)
		} else {
			dst = append(AppendInt(text.AppendSafe(dst, v.file), ":", v.line), '\n')
		}
	case "FRAME":
		dst = append(dst, "??\n"...) // as for a function with no known variables
	default:
		for i := range frames {
			if l.pretty && i > 0 && r.symbol == nil && l.functions != "none" {
				dst = append(dst, " (inlined by) "...)
			}
			dst = l.appendFrame(dst, &frames[i])
		}
	}
	if l.style == "LLVM" {
		dst = append(dst, '\n')
	}
	return dst
}

func (l *llvm) appendFrame(dst []byte, f *Frame) []byte {
	if l.functions != "none" {
		dst = separate(AppendKnown(dst, f.Name), l.pretty, " at ")
	}
	if l.verbose {
		return l.appendVerbose(dst, f)
	}
	dst = AppendInt(AppendKnown(dst, f.File), ":", f.Line)
	if l.style == "GNU" {
		return append(appendDiscriminator(dst, f), '\n')
	}
	return append(AppendInt(dst, ":", f.Column), '\n')
}

func (l *llvm) appendVerbose(dst []byte, f *Frame) []byte {
	dst = AppendKnown(append(dst, "  Filename: "...), f.File)
	if f.startLine != 0 {
		dst = AppendKnown(append(dst, "\n  Function start filename: "...), f.startFile)
		dst = AppendInt(dst, "\n  Function start line: ", f.startLine)
	}
	if f.startAddress != 0 {
		dst = AppendHex(append(dst, "\n  Function start address: "...), uint64(f.startAddress))
	}
	dst = AppendInt(AppendInt(dst, "\n  Line: ", f.Line), "\n  Column: ", f.Column)
	if f.Discriminator != 0 {
		dst = AppendInt(dst, "\n  Discriminator: ", f.Discriminator)
	}
	return append(dst, '\n')
}

// appendJSON answers with one object, its keys in LLVM's alphabetical order.
func (l *llvm) appendJSON(dst []byte, r *llvmRequest, frames []Frame) []byte {
	dst = append(dst, '{')
	if r.symbol == nil {
		dst = append(AppendHex(append(dst, `"Address":"`...), r.address), `",`...)
	}
	hasFrames := false
	switch {
	case r.object.err != nil:
		dst = append(text.AppendJSON(append(dst, `"Error":{"Message":`...), r.object.err.Error()), "},"...)
	case r.kind == "DATA":
		v := l.variable(r)
		dst = fmt.Appendf(dst, `"Data":{"Name":%s,"Size":"%#x","Start":"%#x"},`, l.RenderName(v.name), v.size, v.start)
	case r.kind == "FRAME":
		dst = append(dst, `"Frame":[],`...)
	case r.symbol != nil:
		dst = append(l.appendJSONFrames(append(dst, `"Loc":`...), frames), ',')
	default:
		hasFrames = true
	}
	dst = append(append(dst, `"ModuleName":`...), r.object.label...)
	if hasFrames {
		dst = l.appendJSONFrames(append(dst, `,"Symbol":`...), frames)
	} else if r.symbol != nil {
		dst = text.AppendJSON(append(dst, `,"SymName":`...), r.symbol)
	}
	return append(dst, '}')
}

func (l *llvm) appendJSONFrames(dst []byte, frames []Frame) []byte {
	dst = append(dst, '[')
	for i := range frames {
		f := &frames[i]
		if i > 0 {
			dst = append(dst, ',')
		}
		name := f.Name
		if l.functions == "none" {
			name = ""
		}
		dst = AppendInt(AppendInt(dst, `{"Column":`, f.Column), `,"Discriminator":`, f.Discriminator)
		dst = append(append(dst, `,"FileName":`...), cmp.Or(f.File, `""`)...)
		dst = append(append(dst, `,"FunctionName":`...), cmp.Or(name, `""`)...)
		dst = append(AppendInt(dst, `,"Line":`, f.Line), `,"StartAddress":"`...)
		if f.startAddress != 0 {
			dst = AppendHex(dst, uint64(f.startAddress))
		}
		dst = append(append(dst, `","StartFileName":`...), cmp.Or(f.startFile, `""`)...)
		dst = append(AppendInt(dst, `,"StartLine":`, f.startLine), '}')
	}
	return append(dst, ']')
}
