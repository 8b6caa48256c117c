package tracepoint

import (
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/format/interop"
)

// Role tells the events that carry a stack from the rest.
type Role uint8

// The roles.
const (
	Plain Role = iota
	UserStack
	KernelStack
)

// maxFields bounds the values of one event. The kernel allows a probe 128.
const maxFields = 1024

// Format describes one kind of event.
type Format struct {
	System, Name string
	Role         Role
	// Fields are the event's own values: not the common ones, a probe's address or a stack.
	Fields []event.Field

	catalog *Catalog
	text    []byte // until it is parsed
	values  []field

	// These have no name if the format lacks them.
	tid, tgid, address, callers field
}

// storage says where a field's bytes are.
type storage uint8

const (
	inPlace  storage = iota
	trailing         // from the offset to the end of the payload
	dataLoc          // a 16-bit length and offset say where
	relLoc           // the same, with the offset counted from the end of the field
)

// shape says how a field's bytes read.
type shape uint8

const (
	scalar shape = iota
	characters
	buffer // characters among which a NUL is not the end
	array
	message // the arguments of trace_printk, or a pointer to its constant text
)

type field struct {
	name, cType  string
	offset, size int
	storage      storage
	shape        shape
	element      int        // the size of each number, if it is known
	kind         value.Kind // of each number
	signed       bool
}

// returnAddressField is where a return probe's function went back to.
const returnAddressField = "__probe_ret_ip"

func (f *Format) parse() {
	layout, printFormat, _ := strings.Cut(string(f.text), "\nprint fmt:")
	f.text = nil
	first, _, _ := strings.Cut(layout, "\n")
	f.Name = strings.TrimSpace(strings.TrimPrefix(first, "name:"))
	if f.System == ftraceSystem {
		f.Role = map[string]Role{"user_stack": UserStack, "kernel_stack": KernelStack}[f.Name]
	}
	hints := parseHints(printFormat)
	for line := range strings.Lines(layout) {
		if fd, ok := parseField(line); ok && len(f.values) < maxFields {
			f.add(fd, hints[fd.name])
		}
	}
	for i := range f.values {
		if fd := &f.values[i]; fd.shape == characters && strings.Contains(printFormat, "__print_dynamic_array("+fd.name+",") {
			fd.shape = buffer
		}
	}
}

func (f *Format) add(fd field, h hint) {
	if fd.element == 0 {
		fd.element = elementSize(fd.cType, f.catalog.LongSize)
	}
	printk := f.System == ftraceSystem && (f.Name == "bprint" || f.Name == "bputs")
	switch {
	case fd.name == "common_pid":
		f.tid = fd
	case fd.name == "common_tgid", f.Role == UserStack && fd.name == "tgid":
		f.tgid = fd
	case fd.name == "__probe_ip", fd.name == "__probe_func":
		f.address = fd
	case f.Role != Plain && fd.name == "caller":
		fd.storage = trailing
		f.callers = fd
	case strings.HasPrefix(fd.name, "common_"), printk && fd.name == "buf":
	case printk && (fd.name == "fmt" || fd.name == "str"):
		fd.shape = message
		f.addValue(fd, "message")
	default:
		if fd.name == returnAddressField {
			h.kind = value.Symbol
		}
		if h.kind != value.Absent {
			fd.kind = h.kind
		}
		// sonde's formats, which have a tgid, print the true spelling of a name: "r->id" for r_id.
		if f.tgid.name != "" && interop.Identifier(h.label) == fd.name {
			f.addValue(fd, h.label)
		} else {
			f.addValue(fd, fd.name)
		}
	}
}

func (f *Format) addValue(fd field, name string) {
	class := event.Mixed
	switch {
	case fd.shape == characters, fd.shape == message:
		class = event.String
	case fd.shape == array:
	case fd.kind == value.Int, fd.kind == value.Char:
		class = event.Signed
	case fd.kind == value.Uint:
		class = event.Unsigned
	default:
		class = event.Pointer
	}
	f.values = append(f.values, fd)
	f.Fields = append(f.Fields, event.Field{Name: name, Type: fd.cType, Class: class})
}

// parseField reads a line such as "field:char comm[16]; offset:8; size:16; signed:1;".
func parseField(line string) (field, bool) {
	var declaration string
	numbers := map[string]int{}
	for part := range strings.SplitSeq(line, ";") {
		key, text, _ := strings.Cut(strings.TrimSpace(part), ":")
		if key == "field" || key == "field special" {
			declaration = strings.TrimSpace(text)
		} else if n, err := strconv.ParseUint(text, 10, 24); err == nil {
			numbers[key] = int(n)
		}
	}
	fd := field{offset: numbers["offset"], size: numbers["size"], signed: numbers["signed"] != 0, kind: value.Uint}
	if fd.signed {
		fd.kind = value.Int
	}
	fd.declare(declaration)
	return fd, fd.name != ""
}

func (fd *field) declare(declaration string) {
	if rest, ok := strings.CutPrefix(declaration, "__data_loc "); ok {
		fd.storage, declaration = dataLoc, rest
	} else if rest, ok := strings.CutPrefix(declaration, "__rel_loc "); ok {
		fd.storage, declaration = relLoc, rest
	} else if fd.size == 0 {
		fd.storage = trailing
	}
	// Brackets follow the name, or for a dynamic array the type.
	before, rest, isArray := strings.Cut(declaration, "[")
	length, after, _ := strings.Cut(rest, "]")
	if declaration = before; !strings.HasPrefix(after, "[") {
		declaration += after
	}
	split := strings.LastIndexAny(declaration, " *") + 1
	fd.cType, fd.name = strings.TrimSpace(declaration[:split]), declaration[split:]
	if strings.Contains(fd.cType, "*") {
		fd.kind = value.Hex
	}

	switch {
	case !isArray && fd.storage == inPlace && isNumberSize(fd.size):
		fd.element = fd.size
	case fd.cType == "char", fd.cType == "const char":
		fd.shape = characters
	default:
		fd.shape = array
		if n, _ := strconv.Atoi(length); n > 0 && fd.storage == inPlace && fd.size%n == 0 && isNumberSize(fd.size/n) {
			fd.element = fd.size / n
		}
	}
}

func isNumberSize(size int) bool { return size == 1 || size == 2 || size == 4 || size == 8 }

// elementSize goes by the name of the type. What it does not know is shown as bytes.
func elementSize(cType string, longSize int) int {
	switch {
	case strings.HasSuffix(cType, "64"), strings.HasSuffix(cType, "64_t"), strings.Contains(cType, "long long"):
		return 8
	case strings.HasSuffix(cType, "long"), strings.HasSuffix(cType, "*"):
		return longSize
	case strings.HasSuffix(cType, "32"), strings.HasSuffix(cType, "32_t"), cType == "int", cType == "unsigned int":
		return 4
	case strings.HasSuffix(cType, "16"), strings.HasSuffix(cType, "16_t"), strings.HasSuffix(cType, "short"):
		return 2
	}
	return 1
}
