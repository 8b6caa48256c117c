package tracepoint

import (
	"bytes"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// Task returns the thread that an event happened in, and its process, or 0 if
// the event does not say.
func (f *Format) Task(payload []byte) (tid, pid int32) {
	return int32(f.number(&f.tid, payload)), int32(f.number(&f.tgid, payload))
}

// Address returns where a probe is, or 0 for another kind of event. For a
// return probe it is the function's start.
func (f *Format) Address(payload []byte) addr.Runtime {
	return addr.Runtime(f.number(&f.address, payload))
}

// AppendCallers appends the addresses in a stack event, innermost first.
func (f *Format) AppendCallers(dst []addr.Runtime, payload []byte) []addr.Runtime {
	if f.callers.name == "" {
		return dst
	}
	data, _ := f.bytes(&f.callers, payload)
	size := f.callers.element
	for c := wire.New(data, f.catalog.BigEndian); c.Len() >= size; {
		a := c.Uint(size)
		if a == 0 || signExtend(a, size) == -1 {
			break
		}
		dst = append(dst, addr.Runtime(a))
	}
	return dst
}

// AppendValues appends a value for each of Fields. A return probe's return
// address is left out of an event that has a stack, which begins with it.
func (f *Format) AppendValues(dst, payload []byte, hasStack bool) []byte {
	for i := range f.values {
		fd := &f.values[i]
		data, ok := f.bytes(fd, payload)
		switch {
		case hasStack && fd.name == returnAddressField:
			dst = value.AppendAbsent(dst)
		case !ok:
			dst = value.AppendMissing(dst, "the event ends before it")
		case fd.shape == scalar:
			dst = f.appendNumber(dst, fd, data)
		case fd.shape == characters:
			dst = f.appendString(dst, fd, data)
		case fd.shape == buffer:
			dst = value.AppendString(dst, data, f.bufferSize(fd, payload) > uint64(len(data)))
		case fd.shape == message:
			dst = f.catalog.appendMessage(dst, f.number(fd, payload), payload[min(fd.offset+fd.size, len(payload)):], fd.name == "str")
		default:
			var mark value.Mark
			dst, mark = value.Begin(dst, value.List, false)
			for ; len(data) >= fd.element; data = data[fd.element:] {
				dst = f.appendNumber(dst, fd, data)
			}
			dst = value.End(dst, mark)
		}
	}
	return dst
}

// bufferSize returns the size of a system call's buffer, whose start the kernel
// copies to __NAME_val. It is the argument after NAME.
func (f *Format) bufferSize(copied *field, payload []byte) uint64 {
	for i := range len(f.values) - 1 {
		if "__"+f.values[i].name+"_val" == copied.name {
			return f.number(&f.values[i+1], payload)
		}
	}
	return 0
}

func (f *Format) appendString(dst []byte, fd *field, data []byte) []byte {
	if len(data) == 0 && f.address.name != "" { // The kernel prints "(fault)".
		return value.AppendMissing(dst, "the kernel could not read it")
	}
	if data, _, _ = bytes.Cut(data, []byte{0}); fd.storage == trailing { // A line written to trace_marker.
		data = bytes.TrimSuffix(data, []byte("\n"))
	}
	return value.AppendString(dst, data, false)
}

func (f *Format) appendNumber(dst []byte, fd *field, data []byte) []byte {
	c := wire.New(data, f.catalog.BigEndian)
	n := c.Uint(fd.element)
	switch {
	case fd.kind == value.Symbol && f.catalog.InKernel(addr.Runtime(n)):
		if name, _ := f.catalog.Locate(addr.Runtime(n)); name != "" {
			return value.AppendSymbol(dst, n, name)
		}
		return value.AppendNumber(dst, value.Hex, n)
	case fd.signed && (fd.kind == value.Int || fd.kind == value.Char):
		n = uint64(signExtend(n, fd.element))
	}
	return value.AppendNumber(dst, fd.kind, n)
}

// number returns 0 for a field that the format or the payload lacks.
func (f *Format) number(fd *field, payload []byte) uint64 {
	if fd.size == 0 || fd.offset+fd.size > len(payload) {
		return 0
	}
	c := wire.New(payload[fd.offset:], f.catalog.BigEndian)
	return c.Uint(fd.size)
}

func (f *Format) bytes(fd *field, payload []byte) ([]byte, bool) {
	start, end := fd.offset, fd.offset+fd.size
	switch {
	case fd.storage == trailing:
		end = len(payload)
	case fd.storage != inPlace && end <= len(payload):
		location := uint32(f.number(fd, payload))
		if start = int(location & 0xffff); fd.storage == relLoc {
			start += end
		}
		end = start + int(location>>16)
	}
	if start > end || end > len(payload) {
		return nil, false
	}
	return payload[start:end], true
}
