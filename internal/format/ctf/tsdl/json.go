package tsdl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/bits"
	"slices"
	"strings"
)

// Separator starts each fragment of CTF 2's metadata (RFC 7464).
const Separator = "\x1e"

// fragment is one JSON object of the metadata (CTF2-SPEC-2.0, section 5).
type fragment struct {
	Type, Name  string
	Version     int
	UUID        []byte
	ID          json.RawMessage // a clock's is a string
	Environment map[string]json.RawMessage
	Extensions  map[string]json.RawMessage

	Frequency json.Number
	Offset    struct{ Seconds, Cycles json.Number } `json:"offset-from-origin"`
	Clock     string                                `json:"default-clock-class-id"`
	Stream    json.Number                           `json:"data-stream-class-id"`

	Aliased         *fieldClass `json:"field-class"`
	PacketHeader    *fieldClass `json:"packet-header-field-class"`
	PacketContext   *fieldClass `json:"packet-context-field-class"`
	EventHeader     *fieldClass `json:"event-record-header-field-class"`
	CommonContext   *fieldClass `json:"event-record-common-context-field-class"`
	SpecificContext *fieldClass `json:"specific-context-field-class"`
	Payload         *fieldClass `json:"payload-field-class"`
}

// fieldClass is a JSON object, or the name of an alias.
type fieldClass struct {
	json.RawMessage
}

type classObject struct {
	Type, Encoding   string
	Length           uint64
	Alignment        uint64
	MinimumAlignment uint64 `json:"minimum-alignment"`
	ByteOrder        string `json:"byte-order"`
	BitOrder         string `json:"bit-order"`
	Base             int    `json:"preferred-display-base"`
	Roles            []string
	Mappings         map[string]ranges

	Members  []memberClass `json:"member-classes"`
	Options  []memberClass
	Element  *fieldClass `json:"element-field-class"`
	LengthAt *location   `json:"length-field-location"`
	Selector *location   `json:"selector-field-location"`

	memberClass // of an optional field
}

type memberClass struct {
	Name   string
	Class  *fieldClass `json:"field-class"`
	Ranges ranges      `json:"selector-field-ranges"`
}

type ranges [][2]json.Number

type location struct {
	Origin string
	Path   []*string // nil is the parent
}

// roles and origins give CTF 1.8's names for CTF 2's.
var (
	roles = map[string]string{
		"packet-magic-number": "magic", "data-stream-class-id": "stream_id", "data-stream-id": "stream_instance_id",
		"default-clock-timestamp": ClockRole, "event-record-class-id": "id", "packet-content-length": "content_size",
		"packet-total-length": "packet_size", "packet-sequence-number": "packet_seq_num",
		"discarded-event-record-counter-snapshot": "events_discarded",
	}
	origins = map[string]string{
		"packet-header": "trace.packet.header", "packet-context": "stream.packet.context", "event-record-header": "stream.event.header",
		"event-record-common-context": "stream.event.context", "event-record-specific-context": "event.context",
		"event-record-payload": "event.fields",
	}
)

type translator struct {
	aliases map[string]*Type
	depth   int
	err     error
}

func (tr *translator) fail(format string, args ...any) *Type {
	tr.err = cmp.Or(tr.err, fmt.Errorf(format, args...))
	return &Type{Class: Struct, Align: 1}
}

// ParseJSON reads the metadata of a CTF 2 trace, and gives it as [Parse] would.
func ParseJSON(text string) (Metadata, error) {
	tr := translator{aliases: map[string]*Type{}}
	top := Block{Values: map[string]string{}}
	m := Metadata{"trace": {top}}
	for i, part := range strings.Split(text, Separator)[1:] {
		var f fragment
		err := json.NewDecoder(strings.NewReader(part)).Decode(&f)
		switch {
		case errors.Is(err, io.ErrUnexpectedEOF) && strings.HasSuffix(text, part):
			return m, fmt.Errorf("fragment %d: %w", i+1, ErrCut)
		case errors.Is(err, io.EOF):
		case err != nil:
			tr.err = err
		case i == 0 && (f.Type != "preamble" || f.Version != 2):
			tr.fail("it is not the preamble of CTF 2")
		default:
			tr.add(m, &f)
		}
		if tr.err != nil {
			return nil, fmt.Errorf("fragment %d: %w", i+1, tr.err)
		}
	}
	return m, nil
}

func (tr *translator) add(m Metadata, f *fragment) {
	block := func(values map[string]string, scopes map[string]*fieldClass) Block {
		b := Block{Values: values, Types: map[string]*Type{}}
		for name, class := range scopes {
			if class != nil {
				b.Types[name] = tr.class(class)
			}
		}
		return b
	}
	switch f.Type {
	case "preamble":
		if m["trace"][0].Values["uuid"] = fmt.Sprintf("%x", f.UUID); len(f.Extensions) > 0 {
			tr.fail("it needs the extensions %q, which are not supported", slices.Sorted(maps.Keys(f.Extensions)))
		}
	case "field-class-alias":
		tr.aliases[f.Name] = tr.class(f.Aliased)
	case "trace-class":
		m["trace"][0] = block(m["trace"][0].Values, map[string]*fieldClass{"packet.header": f.PacketHeader})
		env := map[string]string{}
		for name, value := range f.Environment {
			env[name] = scalar(value)
		}
		m["env"] = []Block{{Values: env}}
	case "clock-class":
		m["clock"] = append(m["clock"], Block{Values: map[string]string{
			"name": scalar(f.ID), "freq": f.Frequency.String(), "offset_s": f.Offset.Seconds.String(), "offset": f.Offset.Cycles.String(),
		}})
	case "data-stream-class":
		m["stream"] = append(m["stream"], block(map[string]string{"id": scalar(f.ID), "clock": f.Clock},
			map[string]*fieldClass{"packet.context": f.PacketContext, "event.header": f.EventHeader, "event.context": f.CommonContext}))
	case "event-record-class":
		m["event"] = append(m["event"], block(map[string]string{"id": scalar(f.ID), "stream_id": f.Stream.String(), "name": f.Name},
			map[string]*fieldClass{"context": f.SpecificContext, "fields": f.Payload}))
	default:
		tr.fail("its type %q is unknown", f.Type)
	}
}

// scalar returns the text of a string or a number.
func scalar(raw json.RawMessage) (text string) {
	if json.Unmarshal(raw, &text) != nil {
		return string(raw)
	}
	return text
}

func (tr *translator) class(c *fieldClass) (t *Type) {
	var o classObject
	if c == nil || tr.err != nil {
		return tr.fail("a field has no class")
	} else if bytes.HasPrefix(c.RawMessage, []byte(`"`)) {
		if t = tr.aliases[scalar(c.RawMessage)]; t == nil {
			return tr.fail("no alias is named %s", c.RawMessage)
		}
		return t
	} else if err := json.Unmarshal(c.RawMessage, &o); err != nil {
		return tr.fail("%w", err)
	}
	if tr.depth++; tr.depth <= maxDepth {
		t = tr.object(&o)
	}
	if tr.depth--; t == nil || t.depth > maxDepth {
		return tr.fail("types are nested more than %d deep", maxDepth)
	}
	if bits.OnesCount64(t.Align) != 1 || t.Align > 1<<32 {
		return tr.fail("an alignment of %d bits is not possible", t.Align)
	}
	return t
}

func (tr *translator) object(o *classObject) *Type {
	t := &Type{Align: max(1, o.MinimumAlignment)}
	switch _, kind, _ := strings.Cut(o.Type, "-length-"); {
	case o.Type == "structure":
		t.Class = Struct
		for _, m := range o.Members {
			t.Align = max(t.Align, tr.addMember(t, m).Align)
		}
	case o.Type == "variant":
		t.Class = Variant
		for i, m := range o.Options {
			m.Name = cmp.Or(m.Name, fmt.Sprint("option", i))
			tr.addMember(t, m)
			t.Labels = tr.appendLabels(t.Labels, "_"+m.Name, m.Ranges)
		}
		tr.locate(t, o.Selector)
	case o.Type == "optional":
		t.Class, t.Optional = Variant, true
		if tr.addMember(t, o.memberClass); o.Ranges == nil { // Its selector is a boolean.
			o.Ranges = ranges{{"1", "-1"}}
		}
		t.Labels = tr.appendLabels(nil, t.Members[0].Name, o.Ranges)
		tr.locate(t, o.Selector)
	case o.Type == "null-terminated-string":
		t.Class, t.Align = String, 8
		tr.encoding(t, o.Encoding)
	case kind == "array" || kind == "string" || kind == "blob":
		t.Class, t.Length, t.Element = Array, o.Length, &Type{Align: 8, Bits: 8, Text: kind == "string", Hex: true}
		if tr.encoding(t, o.Encoding); kind == "array" {
			t.Element = tr.class(o.Element)
		}
		if t.Align, t.depth = max(t.Align, t.Element.Align), t.Element.depth+1; strings.HasPrefix(o.Type, "dynamic") {
			tr.locate(t, o.LengthAt)
		}
	default:
		return tr.number(o, kind)
	}
	return t
}

func (tr *translator) number(o *classObject, kind string) *Type {
	t := &Type{Align: max(1, o.Alignment), Bits: o.Length, Order: Little, Signed: kind == "signed-integer", Hex: o.Base == 16, Role: NoRole}
	switch kind {
	case "signed-integer", "unsigned-integer":
	case "boolean":
		t.Boolean = true
	case "bit-array", "bit-map":
		t.Hex = true
	case "floating-point-number":
		t.Class = Float
	default:
		return tr.fail("the field class %q is unknown", o.Type)
	}
	if strings.HasPrefix(o.Type, "variable") {
		t.Variable, t.Align, t.Bits = true, 8, 64
	}
	reversed := "last-to-first"
	if o.ByteOrder == "big-endian" {
		t.Order, reversed = Big, "first-to-last"
	}
	if t.Bits == 0 || t.Bits > 64 || t.Class == Float && t.Bits != 32 && t.Bits != 64 || o.BitOrder == reversed {
		return tr.fail("a %s of %d bits, or with its bits reversed, is not supported", o.Type, t.Bits)
	}
	for _, role := range o.Roles {
		t.Role = cmp.Or(roles[role], t.Role)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Mappings)) {
		t.Labels = tr.appendLabels(t.Labels, name, o.Mappings[name])
	}
	return t
}

func (tr *translator) encoding(t *Type, name string) {
	unit, known := map[string]uint64{"": 0, "utf-8": 0, "utf-16le": 2, "utf-16be": 2, "utf-32le": 4, "utf-32be": 4}[name]
	if t.Unit, t.Order = unit, Little; !known {
		tr.fail("the encoding %q is unknown", name)
	} else if strings.HasSuffix(name, "be") {
		t.Order = Big
	}
}

func (tr *translator) addMember(t *Type, m memberClass) *Type {
	inner := tr.class(m.Class)
	t.Members, t.depth = append(t.Members, Member{"_" + m.Name, inner}), max(t.depth, inner.depth+1)
	return inner
}

func (tr *translator) appendLabels(labels []Label, name string, r ranges) []Label {
	for _, bounds := range r {
		low, ok1 := Number(bounds[0].String())
		high, ok2 := Number(bounds[1].String())
		if labels = append(labels, Label{name, low, high}); !ok1 || !ok2 {
			tr.fail("the range %s is not of 64-bit integers", bounds)
		}
	}
	return labels
}

func (tr *translator) locate(t *Type, l *location) {
	if l == nil || l.Origin != "" && origins[l.Origin] == "" {
		tr.fail("the location of a length or a selector is missing or unknown")
		return
	}
	if t.Path = []string{}; l.Origin != "" {
		t.Path = strings.Split(origins[l.Origin], ".")
	}
	for _, name := range l.Path {
		if name != nil {
			t.Path = append(t.Path, "_"+*name)
		} else if len(t.Path) > 0 {
			t.Path = t.Path[:len(t.Path)-1]
		} else {
			t.Up++
		}
	}
}
