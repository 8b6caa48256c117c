package fetch

import (
	"reflect"
	"strings"
	"sync"
	"syscall"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// goInterface is an interface value. Its type is always named. Its content is
// read for the types that it most likely holds, and is otherwise an address.
type goInterface struct {
	object
	// table is its first word: the type, or the method table that leads to it.
	table *plan.Expr
}

// maxDynamicTypes is how many types an interface's content is prepared for.
const maxDynamicTypes = 12

// errorTexts names the member that holds the whole text of an error.
var errorTexts = map[string]string{
	"*errors.errorString": "s", "*fmt.wrapError": "msg", "*fmt.wrapErrors": "msg", "*github.com/pkg/errors.fundamental": "msg",
}

// fixedErrors are the errors whose text never varies.
var fixedErrors = map[string]string{
	"context.deadlineExceededError":        "context deadline exceeded",
	"*internal/poll.DeadlineExceededError": "i/o timeout",
	"internal/poll.errNetClosing":          "use of closed network connection",
}

const errnoType = "syscall.Errno"

// errorFormats has the errors whose text is made of all their members, in order.
var errorFormats = map[string]string{
	"*io/fs.PathError": "%s %s: %s", "*os.LinkError": "%s %s %s: %s", "*os.SyscallError": "%s: %s",
	"*strconv.NumError": "strconv.%s: parsing %q: %s", "*net/url.Error": "%s %q: %s",
}

// commonValues are what an empty interface often holds, apart from numbers and strings.
var commonValues = []string{"*errors.errorString", "*fmt.wrapError", "[]uint8", "[]string", "[]int"}

func hasText(name string) bool {
	return errorTexts[name] != "" || fixedErrors[name] != "" || name == errnoType
}

func (i goInterface) start() *plan.Expr { return i.table }

// descriptor returns the address of the dynamic type, and whether the interface has no methods.
func (i goInterface) descriptor(e *evaluator) (address *plan.Expr, isEmpty bool) {
	if _, isEmpty = e.field(i.object, "_type"); isEmpty {
		return i.table, true
	}
	return e.word(inMemory(i.table), wordSize), false
}

// member finds a member of the value inside, which is missing while that is of a
// type without one. Where the types disagree on what it is, the likeliest wins.
func (i goInterface) member(e *evaluator, name string) (found object, ok bool) {
	known := e.frame.runtimeTypes()
	descriptor, isEmpty := i.descriptor(e)
	data, linked := e.word(i.at, wordSize), plan.Binary(plan.OpSub, descriptor, e.address(0))
	address := plan.Unavailable("not in this dynamic type")
	word, direct := address, false
	for _, candidate := range known.candidates(i.typ.Name, isEmpty) {
		t := known.byName[candidate]
		o := e.held(t, data)
		if o.typ.Kind == types.Pointer {
			o = e.target(o)
		}
		m, has := e.field(o, name)
		if !has || ok && m.typ.Def != found.typ.Def || m.at.address() == nil && m.typ.Size != wordSize {
			continue
		}
		found, ok = m, true
		matches := plan.Binary(plan.OpEq, linked, plan.Const(uint64(t.at)))
		if m.typ.Size == wordSize {
			word = plan.Select(matches, e.word(m.at, 0), word)
		}
		if m.at.address() == nil { // The interface's own word is the member.
			direct = true
		} else {
			address = plan.Select(matches, m.at.address(), address)
		}
	}
	if found.at = inMemory(plan.Select(i.table, address, plan.Unavailable(plan.NullPointer))); direct {
		found.at = inWord(plan.Select(i.table, word, plan.Unavailable(plan.NullPointer)))
	}
	return found, ok
}

// held returns the value that an interface's second word stands for.
func (e *evaluator) held(dynamic goType, data *plan.Expr) object {
	t := e.frame.table().Of(dynamic.die)
	if isDirect(e.frame.module.ELF().At(dynamic.at)) {
		return object{typ: t, at: inWord(data)}
	}
	return object{typ: t, at: inMemory(data)}
}

func (i goInterface) shape(e *evaluator, room allowance) plan.Shape {
	e.spent++
	known := e.frame.runtimeTypes()
	descriptor, isEmpty := i.descriptor(e)
	data, linked := e.word(i.at, wordSize), plan.Binary(plan.OpSub, descriptor, e.address(0))
	content := plan.Switch{X: linked, Default: hex(data)}
	limit := e.spent + room.nodes
	if isEmpty && room.nodes >= len(basicKinds) {
		e.apart(func() { content.Default = e.basicContent(descriptor, data, room) })
	} else if isEmpty { // An address must not pass for a number or a string.
		pointer := plan.Case{When: uint64(reflect.Pointer), Shape: hex(data)}
		content.Default = plan.Switch{X: e.kindOf(descriptor), Cases: []plan.Case{pointer}, Default: plan.Missing{Reason: plan.TooLarge}}
	}
	likely := known.likely(i.typ.Name, isEmpty)
	for n, name := range likely {
		if e.spent >= limit || !hasText(name) && room.pointers <= 0 {
			break
		}
		e.apart(func() {
			t := known.byName[name]
			shape := e.dynamicContent(t, data, room.inner(limit-e.spent, len(likely)-n))
			content.Cases = append(content.Cases, plan.Case{When: uint64(t.at), Shape: shape})
		})
	}
	name := plan.Enum{Number: plan.Number{Kind: value.Hex, X: linked}, Words: known.names}
	return nilOr(i.table, plan.Dynamic{Type: name, Content: content})
}

func (e *evaluator) dynamicContent(t goType, data *plan.Expr, room allowance) plan.Shape {
	o := e.held(t, data)
	name := o.typ.String()
	if text, ok := fixedErrors[name]; ok {
		return plan.Word{Text: text}
	}
	if member, ok := errorTexts[name]; ok {
		if text, ok := e.field(e.target(o), member); ok {
			return e.shape(text, room)
		}
	}
	if name == errnoType {
		e.spent++
		return plan.Enum{Number: plan.Number{Kind: value.Uint, X: e.bitsOf(o)}, Words: errnoWords()}
	}
	if o.at.address() != nil && o.typ.IsRecord() && e.view(o) == nil { // That, too, follows a pointer.
		return e.follow(data, o, room)
	}
	return asFormatted(e.shape(o, room), errorFormats[name])
}

// asFormatted gives the shape of a pointer to an error its text, if the format fits.
func asFormatted(shape plan.Shape, format string) plan.Shape {
	pointer, _ := shape.(plan.Switch)
	if members, ok := pointer.Default.(plan.Struct); ok && format != "" && len(members.Members) == strings.Count(format, "%") {
		pointer.Default = plan.Formatted{Struct: members, Format: format}
		return pointer
	}
	return shape
}

// errnoWords has Linux's error numbers, which all supported architectures share.
var errnoWords = sync.OnceValue(func() *plan.Words {
	const highest = 132
	words := &plan.Words{Names: map[uint64]string{}}
	for n := range uint64(highest) {
		words.Names[n+1] = syscall.Errno(n + 1).Error()
	}
	return words
})

// basicKinds are the kinds that can be read without knowing more of a type.
var basicKinds = []struct {
	kind reflect.Kind
	as   types.Kind
	size int64
}{
	{reflect.Bool, types.Bool, 1}, {reflect.Int, types.Int, 8},
	{reflect.Int8, types.Int, 1}, {reflect.Int16, types.Int, 2}, {reflect.Int32, types.Int, 4}, {reflect.Int64, types.Int, 8},
	{reflect.Uint, types.Int, 8}, {reflect.Uintptr, types.Int, 8},
	{reflect.Uint8, types.Int, 1}, {reflect.Uint16, types.Int, 2}, {reflect.Uint32, types.Int, 4}, {reflect.Uint64, types.Int, 8},
	{reflect.Float32, types.Float, 4}, {reflect.Float64, types.Float, 8},
}

func (e *evaluator) kindOf(descriptor *plan.Expr) *plan.Expr {
	const kindBits = 5
	return e.number(inMemory(descriptor).from(kindOffset), kindBits, false)
}

// basicContent reads a number or a string, by the kind in its type's descriptor.
func (e *evaluator) basicContent(descriptor, data *plan.Expr, room allowance) plan.Shape {
	at := inMemory(data)
	content := plan.Switch{X: e.kindOf(descriptor), Default: hex(data)}
	for _, basic := range basicKinds {
		typ := types.Scalar(basic.as, basic.size, reflect.Int <= basic.kind && basic.kind <= reflect.Int64, "")
		content.Cases = append(content.Cases, plan.Case{When: uint64(basic.kind), Shape: e.scalar(object{typ: typ, at: at}, room.format)})
	}
	e.apart(func() {
		length := counted{data, e.word(at, 0)}.shape(e, room)
		content.Cases = append(content.Cases, plan.Case{When: uint64(reflect.Map), Shape: length}, plan.Case{When: uint64(reflect.Chan), Shape: length})
	})
	e.apart(func() {
		content.Cases = append(content.Cases, plan.Case{When: uint64(reflect.String), Shape: e.text(e.word(at, 0), e.word(at, wordSize), false)})
	})
	return content
}
