package tracefs

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// Why a value has no fetch.
const (
	reasonGone     = "a return event cannot see the function's parameters or locals"
	reasonComputed = "it has to be computed, and the kernel can only load"
)

var errComputed = errors.New(reasonComputed)

// speller writes the values of one site in the kernel's syntax.
type speller struct {
	arch addr.Arch
	site *plan.Site
	// result is the register that $retval stands for in a kernel return probe.
	result     addr.Reg
	hasRetval  bool
	cleanBools bool // at a call, a bool fills its byte
}

// arg returns the fetch and the type that show a value.
func (s *speller) arg(shape plan.Shape) (Arg, error) {
	switch v := shape.(type) {
	case nil:
		return Arg{}, errors.New(reasonGone)
	case plan.Missing:
		return Arg{}, errors.New(string(v.Reason))
	case plan.Number:
		return s.number(v)
	case plan.Styled:
		return s.arg(v.Content)
	case plan.Enum:
		return s.number(v.Number)
	case plan.String:
		if !v.Terminated {
			return Arg{}, errors.New("it is a string with a length, and the kernel reads only up to a NUL")
		}
		fetch, err := s.memory(v.Addr)
		return Arg{Fetch: fetch, Type: "string"}, err
	case plan.Struct, plan.List, plan.Tuple:
		return Arg{}, errors.New("it has several parts; name one")
	}
	return Arg{}, errors.New("the kernel has no type for it")
}

// asPointer gives a C string's address in place of its text, and a structure
// or array without the test that it can be read.
func asPointer(shape plan.Shape) plan.Shape {
	switch v := shape.(type) {
	case plan.String:
		if v.Len == nil {
			return plan.Number{Kind: value.Hex, X: v.Addr}
		}
	case plan.Switch:
		if len(v.Cases) == 0 {
			return v.Default
		}
	}
	return shape
}

// bitRange is some adjacent bits of a register, or of the memory at an address.
type bitRange struct {
	register, address *plan.Expr
	start, width      int64
	signed            bool // extended with its top bit, and not with zeros
}

// rangeOf undoes the shifts and masks with which a plan picks a value's bits.
func rangeOf(x *plan.Expr) (r bitRange, ok bool) {
	switch {
	case x.Op == plan.OpReg:
		return bitRange{register: x, width: 64}, true
	case x.Op == plan.OpLoad:
		base, offset := x.Memory.Addr.Split()
		return bitRange{address: base, start: 8 * (offset + int64(x.K)), width: 8 * int64(x.Size)}, true
	case x.Op == plan.OpOr:
		return joined(x.A, x.B)
	case x.B == nil || x.B.Op != plan.OpConst:
		return r, false
	}
	switch k := x.B.K; {
	case x.Op == plan.OpAnd && k != 0 && k&(k+1) == 0:
		return lowBits(x.A, int64(bits.Len64(k)), false)
	case x.Op == plan.OpShrS && k < 64 && x.A.Op == plan.OpShl && x.A.B.Op == plan.OpConst && x.A.B.K == k:
		return lowBits(x.A.A, 64-int64(k), true)
	case x.Op == plan.OpShrU && k < 64:
		r, ok = rangeOf(x.A)
		r.start, r.width = r.start+int64(k), r.width-int64(k)
		return r, ok && !r.signed && r.width > 0
	}
	return r, false
}

func lowBits(x *plan.Expr, n int64, signed bool) (bitRange, bool) {
	r, ok := rangeOf(x)
	if n <= r.width {
		r.width, r.signed = n, signed
	}
	return r, ok && (signed || !r.signed)
}

// joined finds the range of a value that was read in two adjacent pieces.
func joined(low, shifted *plan.Expr) (bitRange, bool) {
	if shifted.Op != plan.OpShl || shifted.B.Op != plan.OpConst {
		return bitRange{}, false
	}
	a, okA := rangeOf(low)
	b, okB := rangeOf(shifted.A)
	ok := okA && okB && !a.signed && !b.signed && a.register == b.register && a.address == b.address &&
		b.start == a.start+a.width && shifted.B.K == uint64(a.width)
	a.width = min(64, a.width+b.width)
	return a, ok
}

func (s *speller) number(n plan.Number) (Arg, error) {
	size := int64(8 * min(8, cmp.Or(max(n.Size, 0), 8)))
	letter := "x" // perf's choice for all that is not signed
	if n.Kind == value.Int || n.Kind == value.Char {
		letter = "s"
	}
	if n.X.Op == plan.OpConst {
		return Arg{Fetch: fmt.Sprintf(`\%d`, int64(n.X.K)), Type: fmt.Sprint(letter, size)}, nil
	}
	r, ok := rangeOf(n.X)
	if !ok {
		return Arg{}, whyNot(n.X)
	}
	if n.Kind == value.Bool && r.width == 1 && r.register != nil && r.start == 0 && s.cleanBools {
		r.width = 8
	}
	whole := r.width >= 8 && r.width&(r.width-1) == 0 && (r.start == 0 || r.address != nil && r.start%8 == 0)
	if whole {
		if letter == "s" && !r.signed && r.width < 64 {
			letter = "u"
		}
		fetch, err := s.word(r, r.start)
		return Arg{Fetch: fetch, Type: fmt.Sprint(letter, r.width)}, err
	}
	if r.signed {
		return Arg{}, errors.New("it is a signed part of a word, and the kernel's bit-fields have no sign")
	}
	for size = 1 << bits.Len64(uint64(size-1)); size <= 64; size *= 2 {
		first := r.start &^ (size - 1)
		if r.start+r.width <= first+size && (first == 0 || r.address != nil) {
			fetch, err := s.word(r, first)
			return Arg{Fetch: fetch, Type: fmt.Sprintf("b%d@%d/%d", r.width, r.start-first, size)}, err
		}
	}
	return Arg{}, errComputed
}

// word fetches a range's register, or its memory from bit first on.
func (s *speller) word(r bitRange, first int64) (string, error) {
	if r.address != nil {
		return s.memory(r.address.Plus(first / 8))
	}
	if s.hasRetval && addr.Reg(r.register.K) == s.result {
		return "$retval", nil
	}
	return register(s.arch, addr.Reg(r.register.K)), nil
}

// memory fetches what is at an address.
func (s *speller) memory(address *plan.Expr) (string, error) {
	base, offset := address.Split()
	switch base.Op {
	case plan.OpConst:
		return fmt.Sprintf("@%#x", base.K), nil
	case plan.OpBias:
		// The kernel adds this to the site's address less its file offset, which is
		// right for a variable only if their segments are shifted alike.
		return fmt.Sprintf("@+%#x", uint64(offset)-uint64(s.site.Linked)+uint64(s.site.At)), nil
	}
	r, ok := rangeOf(base)
	if !ok || r.width != 64 || r.start%8 != 0 {
		return "", whyNot(base)
	}
	pointer, err := s.word(r, r.start)
	return fmt.Sprintf("%+d(%s)", offset, pointer), err
}

func whyNot(x *plan.Expr) error {
	for ; x != nil; x = x.A {
		switch x.Op {
		case plan.OpUnavailable:
			return errors.New(string(x.Reason))
		case plan.OpAtEntry, plan.OpDuration:
			return errors.New("it needs the call's entry, which a return event cannot see")
		case plan.OpThreadPointer:
			return errors.New("it is thread-local, and the kernel cannot find a thread's storage")
		}
	}
	return errComputed
}

// register gives the kernel's name for a register.
func register(arch addr.Arch, r addr.Reg) string {
	name := arch.RegName(r)
	if arch == addr.AMD64 && (r < addr.R8 || r > addr.R15) {
		name = strings.TrimPrefix(name, "r")
	}
	return "%" + name
}

// withKernelRegisters lets a fetch name registers as the assembler does, as in %rdi.
func withKernelRegisters(arch addr.Arch, fetch string) string {
	return regexp.MustCompile(`%\w+`).ReplaceAllStringFunc(fetch, func(name string) string {
		if r, ok := arch.ParseReg(name[1:]); ok && !strings.HasPrefix(fetch, `\`) {
			return register(arch, r)
		}
		return name
	})
}
