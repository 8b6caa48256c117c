package pretty

import (
	"reflect"
	"strings"
	"sync"
	"syscall"

	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/types"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
)

// goInterface is an interface value. Its type is always named. Its content is
// read for the types that it most likely holds, and is otherwise an address.
type goInterface struct {
	varloc.Object
	// table is its first word: the type, or the method table that leads to it.
	table    *plan.Expr
	printers *Printers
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

// listedValues are what one often holds too, and is prepared for only if the user listed it.
var listedValues = []string{"time.Duration", "*net/http.contextKey", "*net.TCPAddr", "time.Time", "map[string]string", "map[string]interface {}"}

func hasText(name string) bool {
	return errorTexts[name] != "" || fixedErrors[name] != "" || name == errnoType
}

func (i goInterface) Start() *plan.Expr { return i.table }

// descriptor returns the address of the dynamic type, and whether the interface has no methods.
func (i goInterface) descriptor(e *eval.Evaluator) (address *plan.Expr, isEmpty bool) {
	if _, isEmpty = e.Field(i.Object, "_type"); isEmpty {
		return i.table, true
	}
	return e.Word(varloc.InMemory(i.table), varloc.WordSize), false
}

// Member finds a member of the value inside, which is missing while that is of a
// type without one. Where the types disagree on what it is, the likeliest wins.
func (i goInterface) Member(e *eval.Evaluator, name string) (found varloc.Object, ok bool) {
	known := i.printers.runtimeTypes(e.Frame.File)
	descriptor, isEmpty := i.descriptor(e)
	data, linked := e.Word(i.At, varloc.WordSize), descriptor.Sub(e.Address(0))
	address := plan.Unavailable("not in this dynamic type")
	word, direct := address, false
	for _, candidate := range known.candidates(i.Type.Name, isEmpty) {
		t := known.byName[candidate]
		o := held(e, t, data)
		if o.Type.Kind == types.Pointer {
			o = e.Target(o)
		}
		m, has := e.Field(o, name)
		if !has || ok && m.Type.Def != found.Type.Def || m.At.Address() == nil && m.Type.Size != varloc.WordSize {
			continue
		}
		found, ok = m, true
		matches := linked.Is(uint64(t.at))
		if m.Type.Size == varloc.WordSize {
			word = plan.Select(matches, e.Word(m.At, 0), word)
		}
		if m.At.Address() == nil { // The interface's own word is the member.
			direct = true
		} else {
			address = plan.Select(matches, m.At.Address(), address)
		}
	}
	if found.At = varloc.InMemory(address.Only(i.table, plan.NullPointer)); direct {
		found.At = varloc.InWord(word.Only(i.table, plan.NullPointer))
	}
	return found, ok
}

// Cast returns the value inside. A pointer may also be to a value that the
// interface holds by its address. A type that Go does not have gets the second word as it is.
func (i goInterface) Cast(e *eval.Evaluator, to *types.Type) varloc.Object {
	known := i.printers.runtimeTypes(e.Frame.File)
	descriptor, _ := i.descriptor(e)
	data, linked := e.Word(i.At, varloc.WordSize), descriptor.Sub(e.Address(0))
	is := func(t goType) *plan.Expr {
		return plan.Select(i.table, linked.Is(uint64(t.at)), plan.Const(0))
	}
	const another = "not this dynamic type"
	if t, ok := known.byName[to.String()]; ok {
		o := held(e, t, data)
		o.At = o.At.Only(is(t), another)
		return o
	}
	if to.Kind != types.Pointer {
		return varloc.Object{Type: to, At: varloc.Missing(another)}
	}
	if !to.Elem().DIE.Valid() {
		return varloc.Object{Type: to, At: varloc.InWord(data)}
	}
	matches := plan.Const(0)
	if t, ok := known.byName["*"+to.Elem().String()]; ok {
		matches = is(t)
	}
	if t, ok := known.byName[to.Elem().String()]; ok && held(e, t, data).At.Address() != nil {
		matches = matches.Or(is(t))
	}
	return varloc.Object{Type: to, At: varloc.InWord(data).Only(matches, another)}
}

// held returns the value that an interface's second word stands for.
func held(e *eval.Evaluator, dynamic goType, data *plan.Expr) varloc.Object {
	t := e.Frame.Types().Of(dynamic.die)
	if isDirect(e.Frame.Module.ELF().At(dynamic.at)) {
		return varloc.Object{Type: t, At: varloc.InWord(data)}
	}
	return varloc.Object{Type: t, At: varloc.InMemory(data)}
}

func (i goInterface) Shape(e *eval.Evaluator, room eval.Budget) plan.Shape {
	e.Spent++
	known := i.printers.runtimeTypes(e.Frame.File)
	descriptor, isEmpty := i.descriptor(e)
	linked := descriptor.Sub(e.Address(0))
	content := func() plan.Shape { return i.content(e, descriptor, linked, isEmpty, room) }
	shape := plan.Dynamic{Type: plan.Enum{Number: plan.Number{Kind: value.Hex, X: linked}, Words: known.names}}
	if chain, ok := i.chain(e); ok && room.Listed {
		shape.Content = chain.withValues(linked, room, content)
	} else {
		shape.Content = content()
	}
	return eval.NilOr(i.table, shape)
}

func (i goInterface) content(e *eval.Evaluator, descriptor, linked *plan.Expr, isEmpty bool, room eval.Budget) plan.Shape {
	known, data := i.printers.runtimeTypes(e.Frame.File), e.Word(i.At, varloc.WordSize)
	content := plan.Switch{X: linked, Default: eval.Hex(data)}
	limit := e.Spent + room.Nodes
	if isEmpty && room.Nodes >= len(basicKinds) {
		e.Apart(func() { content.Default = basicContent(e, descriptor, data, room) })
	} else if isEmpty { // An address must not pass for a number or a string.
		pointer := plan.Case{When: uint64(reflect.Pointer), Shape: eval.Hex(data)}
		content.Default = plan.Switch{X: kindOf(e, descriptor), Cases: []plan.Case{pointer}, Default: plan.Missing{Reason: plan.TooLarge}}
	}
	likely := known.likely(i.Type.Name, isEmpty)
	for _, name := range listedValues {
		if _, exists := known.byName[name]; exists && isEmpty && room.Listed {
			likely = append(likely, name)
		}
	}
	for n, name := range likely {
		if e.Spent >= limit || !hasText(name) && room.Pointers <= 0 {
			break
		}
		e.Apart(func() {
			t := known.byName[name]
			shape := dynamicContent(e, t, data, room.Inner(limit-e.Spent, len(likely)-n))
			content.Cases = append(content.Cases, plan.Case{When: uint64(t.at), Shape: shape})
		})
	}
	return content
}

func dynamicContent(e *eval.Evaluator, t goType, data *plan.Expr, room eval.Budget) plan.Shape {
	o := held(e, t, data)
	name := o.Type.String()
	if text, ok := fixedErrors[name]; ok {
		return plan.Word{Text: text}
	}
	if member, ok := errorTexts[name]; ok {
		if text, ok := e.Field(e.Target(o), member); ok {
			return e.Shape(text, room)
		}
	}
	if name == errnoType {
		e.Spent++
		return plan.Enum{Number: plan.Number{Kind: value.Uint, X: e.BitsOf(o)}, Words: errnoWords()}
	}
	if o.At.Address() != nil && o.Type.IsRecord() && e.View(o) == nil { // That, too, follows a pointer.
		return e.Follow(data, o, room)
	}
	return asFormatted(e.Shape(o, room), errorFormats[name])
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

func kindOf(e *eval.Evaluator, descriptor *plan.Expr) *plan.Expr {
	const kindBits = 5
	return e.Number(varloc.InMemory(descriptor).From(kindOffset), kindBits, false)
}

// basicContent reads a number or a string, by the kind in its type's descriptor.
func basicContent(e *eval.Evaluator, descriptor, data *plan.Expr, room eval.Budget) plan.Shape {
	at := varloc.InMemory(data)
	content := plan.Switch{X: kindOf(e, descriptor), Default: eval.Hex(data)}
	for _, basic := range basicKinds {
		typ := types.Scalar(basic.as, basic.size, reflect.Int <= basic.kind && basic.kind <= reflect.Int64, "")
		content.Cases = append(content.Cases, plan.Case{When: uint64(basic.kind), Shape: e.Scalar(varloc.Object{Type: typ, At: at}, room.Format)})
	}
	e.Apart(func() {
		length := eval.Counted{Address: data, Length: e.Word(at, 0)}.Shape(e, room)
		content.Cases = append(content.Cases, plan.Case{When: uint64(reflect.Map), Shape: length}, plan.Case{When: uint64(reflect.Chan), Shape: length})
	})
	e.Apart(func() {
		content.Cases = append(content.Cases, plan.Case{When: uint64(reflect.String), Shape: e.Text(e.Word(at, 0), e.Word(at, varloc.WordSize), false)})
	})
	return content
}

func (p *Printers) goView(e *eval.Evaluator, o varloc.Object) eval.View {
	switch o.Type.GoKind {
	case reflect.String:
		return newText(e.Word(o.At, 0), e.Word(o.At, varloc.WordSize))
	case reflect.Slice:
		if array, ok := e.Field(o, "array"); ok {
			return eval.Sequence{At: e.Target(array).At, Length: e.Word(o.At, varloc.WordSize), Elem: array.Type.Elem()}
		}
	case reflect.Map:
		return goMap(e, o)
	case reflect.Chan: // The runtime's structure starts with the count.
		address := e.Word(o.At, 0)
		return eval.Counted{Address: address, Length: e.Word(varloc.InMemory(address), 0)}
	case reflect.Interface:
		return goInterface{o, e.Word(o.At, 0), p}
	}
	return nil
}
