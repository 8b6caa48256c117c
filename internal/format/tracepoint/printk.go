package tracepoint

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/core/wire"
)

// maxMessage bounds a message, whose format can ask for any width.
const maxMessage = 16 << 10

// readPrintk reads lines such as: 0xffffffff81c0ffee : "took %d\n".
func (c *Catalog) readPrintk(lines iter.Seq[string]) {
	for line := range lines {
		number, literal, _ := strings.Cut(line, " : ")
		if address, err := strconv.ParseUint(number, 0, 64); err == nil {
			c.printk[address] = strings.TrimSuffix(unquoteC(literal), "\n")
		}
	}
}

// appendMessage appends the text of a trace_printk call. Its arguments are as
// the kernel's vbin_printf stores them; trace_puts has none.
func (c *Catalog) appendMessage(dst []byte, formatAt uint64, arguments []byte, constant bool) []byte {
	format, ok := c.printk[formatAt]
	switch {
	case !ok:
		return value.AppendMissing(dst, "its format is not in the file")
	case constant:
		return value.AppendString(dst, format, false)
	}
	in := wire.New(arguments, c.BigEndian)
	var text []byte
	for len(text) < maxMessage {
		literal, conv, rest := nextConversion(format)
		text, format = append(text, literal...), rest
		if conv.verb == 0 {
			return value.AppendString(dst, text, false)
		}
		longer, ok := c.appendArgument(text, conv, &in)
		if !ok || in.Err() != nil {
			break
		}
		text = longer
	}
	return value.AppendString(dst, text, true)
}

// appendArgument fails for a conversion whose storage depends on the kernel's version.
func (c *Catalog) appendArgument(text []byte, conv conversion, in *wire.Cursor) ([]byte, bool) {
	number := func(size int) uint64 {
		in.Skip(uint64(-in.Pos() & (min(size, 4) - 1)))
		return in.Uint(size)
	}
	flags := conv.flags
	for range min(conv.stars, 2) {
		flags = strings.Replace(flags, "*", strconv.Itoa(int(int16(number(4)))), 1)
	}
	size := c.integerSize(conv.length)
	switch conv.verb {
	case 's':
		return fmt.Appendf(text, "%"+flags+"s", in.CString()), true
	case 'c':
		return append(text, byte(number(1))), true
	case 'd', 'i':
		return fmt.Appendf(text, "%"+flags+"d", signExtend(number(size), size)), true
	case 'u':
		return fmt.Appendf(text, "%"+flags+"d", number(size)), true
	case 'x', 'X', 'o':
		return fmt.Appendf(text, "%"+flags+string(conv.verb), number(size)), true
	case 'p':
		pointer, isSymbol := number(c.LongSize), conv.kind() == value.Symbol
		if isSymbol {
			if name, _ := c.Locate(addr.Runtime(pointer)); name != "" {
				return append(text, name...), true
			}
		}
		return fmt.Appendf(text, "%#x", pointer), isSymbol || conv.extension == "" || conv.extension == "x" || conv.extension == "K"
	}
	return text, false
}

func (c *Catalog) integerSize(length string) int {
	switch length {
	case "":
		return 4
	case "hh":
		return 1
	case "h":
		return 2
	case "ll", "L", "j":
		return 8
	}
	return c.LongSize
}

func signExtend(n uint64, size int) int64 {
	unused := 64 - 8*size
	return int64(n) << unused >> unused
}
