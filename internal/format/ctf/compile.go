package ctf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/ctf/tsdl"
)

// maxFields bounds a trace's fields once its aliases are expanded, which can
// double their number with each line.
const maxFields = 1 << 20

// maxHeaderFields bounds each header, which is read again for every packet or event.
const maxHeaderFields = 256

// slot is where a decoder keeps an integer's last value. Slot 0 stays zero, and
// stands for a field that the trace does not have.
type slot int

// role is what an integer or a context means to the reader.
type role uint8

const (
	roleNone role = iota
	roleClock
	roleEventID
	rolePID
	roleTID
	roleIP
	roleLength // of the callers
	roleComm
	roleCallers
)

var contextRoles = map[string]role{
	"vpid": rolePID, "pid": rolePID, "vtid": roleTID, "tid": roleTID,
	"ip": roleIP, "procname": roleComm, "callstack_user": roleCallers, "_callstack_user_length": roleLength,
}

// field is a type in one place of a trace, with its references resolved.
type field struct {
	*tsdl.Type
	name      string
	role      role
	bigEndian bool
	slot      slot
	members   []*field     // or the one element of an array
	source    *field       // of an array's length or a variant's choice
	choices   []tsdl.Label // of a variant: the ranges of source
	options   []*field     // for each choice; nil where there is none
}

func (f *field) member(name string) *field {
	if f != nil && f.Class == tsdl.Struct {
		for _, m := range slices.Backward(f.members) {
			if m.name == name {
				return m
			}
		}
	}
	return nil
}

// meaning is the field's name or, where roles take the place of names, its role.
func (f *field) meaning() string { return cmp.Or(f.Role, f.name) }

// find returns the integer of a header that has a meaning, or nil.
func (f *field) find(meaning string) *field {
	for _, m := range slices.Backward(f.members) {
		if m.Class == tsdl.Struct {
			if m = m.find(meaning); m != nil && m.Role != "" {
				return m
			}
		} else if m.meaning() == meaning {
			return m
		}
	}
	return nil
}

func (f *field) slotOf(meaning string) slot {
	if m := f.find(meaning); m != nil {
		return m.slot
	}
	return 0
}

func (f *field) isText() bool {
	return f.Class == tsdl.String || f.Class == tsdl.Array && f.Element.Text && f.Element.Align == 8
}

// eventClass is one kind of event.
type eventClass struct {
	name    string
	meaning meaning
	// context has the stream's structure, then the event's own.
	context []*field
	payload *field
	hasTID  bool
	schema  *event.Schema
}

// The scopes, in the order that they are read, as an absolute path spells them.
const (
	packetHeader  = "trace.packet.header"
	packetContext = "stream.packet.context"
	eventHeader   = "stream.event.header"
	streamContext = "stream.event.context"
	eventContext  = "event.context"
	eventFields   = "event.fields"
)

type compiler struct {
	bigEndian bool
	// open has the earlier scopes, then the structures around the field at hand.
	open   []*field
	scope  string
	clock  string // the last that a field was mapped to
	slots  slot
	fields int
	err    error
}

func (c *compiler) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// plainName removes the underscore that keeps a name apart from the keywords.
func plainName(declared string) string { return strings.TrimPrefix(declared, "_") }

// compileScope returns an empty structure for a scope that is not declared.
func (c *compiler) compileScope(scope string, t *tsdl.Type) *field {
	if t != nil && t.Class != tsdl.Struct {
		c.fail("%s is not a structure", scope)
	}
	if t == nil || c.err != nil {
		t = &tsdl.Type{Class: tsdl.Struct, Align: 1}
	}
	c.scope = scope
	before := c.fields
	f := c.compile(new(field), scope, t)
	if c.fields-before > maxHeaderFields && (scope == packetHeader || scope == packetContext || scope == eventHeader) {
		c.fail("%s has more than the limit of %d fields", scope, maxHeaderFields)
	}
	c.open = append(c.open, f)
	return f
}

func (c *compiler) compile(parent *field, name string, t *tsdl.Type) *field {
	f := &field{Type: t, name: name, bigEndian: t.Order == tsdl.Big || t.Order == tsdl.Native && c.bigEndian}
	if c.fields++; c.fields > maxFields {
		c.fail("the types have more than the limit of %d fields", maxFields)
	}
	if t.Path != nil || t.Class == tsdl.Variant {
		if f.source = c.resolve(t.Path, t.Up); f.source == nil || f.source.Class != tsdl.Integer {
			c.fail("%s depends on %q, which is not an earlier integer", name, strings.Join(t.Path, "."))
		}
	}
	if parent.members = append(parent.members, f); c.err != nil {
		return f
	}
	switch t.Class {
	case tsdl.Integer:
		c.slots++
		f.slot, f.role = c.slots, c.headerRole(f)
	case tsdl.Array, tsdl.Struct, tsdl.Variant:
		if c.open = append(c.open, f); t.Class == tsdl.Array {
			c.compile(f, "", t.Element)
		}
		for _, m := range t.Members {
			c.compile(f, plainName(m.Name), m.Type)
		}
		c.open = c.open[:len(c.open)-1]
	}
	if t.Class == tsdl.Variant {
		c.matchOptions(f)
	}
	return f
}

func (c *compiler) matchOptions(variant *field) {
	if variant.choices = variant.Labels; variant.choices == nil {
		variant.choices = variant.source.Labels
	}
	c.fields += len(variant.choices)
	byName := map[string]*field{}
	for _, m := range variant.members {
		byName[m.name] = m
	}
	for _, label := range variant.choices {
		variant.options = append(variant.options, cmp.Or(byName[plainName(label.Name)], byName[label.Name]))
	}
}

func (c *compiler) headerRole(f *field) role {
	switch {
	case c.scope == eventHeader && f.meaning() == "id":
		return roleEventID
	case c.scope == eventHeader && (f.Clock != "" || f.meaning() == "timestamp"), c.scope == packetContext && f.meaning() == "timestamp_begin",
		f.Role == tsdl.ClockRole:
		c.clock = cmp.Or(f.Clock, c.clock)
		return roleClock
	}
	return roleNone
}

// resolve finds a field by a path from a scope, or from the nearest structure that
// has it, outside the innermost up.
func (c *compiler) resolve(path []string, up int) *field {
	const maxPath = 64
	if len(path) == 0 || len(path) > maxPath {
		return nil
	}
	joined := strings.Join(path, ".")
	for _, f := range slices.Backward(c.open) {
		if f.Class == tsdl.Struct && up > 0 {
			up--
			continue
		}
		c.fields += len(f.members) / 64 // The search counts as fields too, which bounds its time.
		rest := path
		if tail, ok := strings.CutPrefix(joined, f.name+"."); ok && strings.Contains(f.name, ".") {
			rest = strings.Split(tail, ".")
		}
		for i, name := range rest {
			// A path has no component for an array's element or a variant's option.
			for i > 0 && f != nil && f.Class != tsdl.Struct && len(f.members) > 0 && slices.Contains(c.open, f) {
				f = f.members[len(f.members)-1]
			}
			f = f.member(plainName(name))
		}
		if f != nil {
			return f
		}
	}
	return nil
}

func number(b tsdl.Block, key string) uint64 {
	n, _ := tsdl.Number(b.Values[key])
	return n
}

func compileTrace(blocks tsdl.Metadata, cut bool) (*trace, error) {
	if len(blocks["trace"]) == 0 {
		return nil, errors.New("it has no trace block")
	}
	top := blocks["trace"][0]
	c := compiler{bigEndian: tsdl.ParseOrder(top.Values["byte_order"]) == tsdl.Big}
	t := &trace{uuid: top.Values["uuid"], streams: map[uint64]*streamClass{}, declared: map[string]bool{}, cut: cut}
	for _, env := range blocks["env"] {
		t.env, t.pid = env.Values, int32(number(env, "vpid"))
	}
	t.header = c.compileScope(packetHeader, top.Types["packet.header"])
	t.magic, t.streamID, t.instanceID = t.header.slotOf("magic"), t.header.slotOf("stream_id"), t.header.slotOf("stream_instance_id")

	streams := blocks["stream"]
	if len(streams) == 0 && !cut {
		streams = []tsdl.Block{{}}
	}
	events := map[uint64][]tsdl.Block{}
	for _, b := range blocks["event"] {
		id := number(b, "stream_id")
		if b.Values["stream_id"] == "" && len(streams) == 1 {
			id = number(streams[0], "id")
		}
		events[id], t.declared[b.Values["name"]] = append(events[id], b), true
	}
	for _, b := range streams {
		id, traceLevel := number(b, "id"), c.slots
		if t.streams[id] != nil {
			return nil, fmt.Errorf("stream %d is declared twice", id)
		}
		t.streams[id] = c.compileStream(t, b, events[id], blocks["clock"])
		c.open, c.slots = c.open[:1], traceLevel
	}
	t.slots, t.fields = max(t.slots, int(c.slots))+1, c.fields
	return t, c.err
}

func (c *compiler) compileStream(t *trace, b tsdl.Block, events, clocks []tsdl.Block) *streamClass {
	s := &streamClass{events: map[uint64]*eventClass{}, packetContext: c.compileScope(packetContext, b.Types["packet.context"])}
	s.contentSize, s.packetSize = s.packetContext.slotOf("content_size"), s.packetContext.slotOf("packet_size")
	s.sequence, s.discarded = s.packetContext.slotOf("packet_seq_num"), s.packetContext.slotOf("events_discarded")
	if s.discarded != 0 {
		s.discardedMask = 1<<s.packetContext.find("events_discarded").Bits - 1
	}
	s.eventHeader = c.compileScope(eventHeader, b.Types["event.header"])
	s.clock = findClock(clocks, cmp.Or(b.Values["clock"], c.clock))
	shared := c.compileScope(streamContext, b.Types["event.context"])

	open, slots := len(c.open), c.slots
	t.slots = max(t.slots, int(slots))
	for _, e := range events {
		own := c.compileScope(eventContext, e.Types["context"])
		class := &eventClass{name: e.Values["name"], context: []*field{shared, own}, payload: c.compileScope(eventFields, e.Types["fields"])}
		if c.fields += len(shared.members); c.err != nil {
			break
		}
		class.describe()
		s.events[number(e, "id")] = class
		t.slots = max(t.slots, int(c.slots))
		c.open, c.slots = c.open[:open], slots
	}
	return s
}

func findClock(clocks []tsdl.Block, name string) clock {
	found := clock{frequency: 1e9}
	for i, b := range clocks {
		if i == 0 || b.Values["name"] == name {
			found = clock{frequency: cmp.Or(number(b, "freq"), 1e9)}
			ticks := int64(number(b, "offset"))
			origin := found.time(uint64(max(ticks, -ticks)))
			if ticks < 0 {
				origin = -origin
			}
			found.origin = origin + event.Time(number(b, "offset_s"))*1e9
		}
	}
	return found
}

// describe makes the schema: the payload's fields, then the contexts that mean nothing to sonde.
func (e *eventClass) describe() {
	e.meaning, e.schema = meanings[e.name], &event.Schema{Name: e.name, ByAddress: true}
	taken := map[string]bool{}
	for _, f := range e.payload.members {
		if role := contextRole(f); role == roleLength || role == roleCallers { // sonde writes a stack here.
			f.role = role
			continue
		}
		taken[f.name] = true
		e.schema.Fields = append(e.schema.Fields, event.Field{Name: f.name, Class: f.class()})
	}
	for _, scope := range e.context {
		for _, f := range scope.members {
			f.role = contextRole(f)
			e.hasTID = e.hasTID || f.role == roleTID
			if f.role != roleNone {
				continue
			}
			name := f.name
			if taken[name] {
				name = "context." + name
			}
			e.schema.Fields = append(e.schema.Fields, event.Field{Name: name, Class: f.class()})
		}
	}
}

func contextRole(f *field) role {
	switch role := contextRoles[f.name]; {
	case role == roleComm && f.isText(),
		role == roleCallers && f.Class == tsdl.Array && f.Element.Class == tsdl.Integer,
		role < roleComm && f.Class == tsdl.Integer:
		return role
	}
	return roleNone
}

func (f *field) class() event.Class {
	switch {
	case f.isText():
		return event.String
	case f.Class == tsdl.Float:
		return event.Float
	case f.Class != tsdl.Integer || f.Labels != nil || f.Boolean:
		return event.Mixed
	case f.Hex:
		return event.Pointer
	case f.Signed:
		return event.Signed
	}
	return event.Unsigned
}
