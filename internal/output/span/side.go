package span

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
)

// side is one place where spans start or end.
type side struct {
	Role
	// schema is the place's own, as that of a span.
	schema *event.Schema
	// fields is the number of fields in the place's events, and keyField the index of the key or -1.
	fields, keyField int
	joined           map[*side]*event.Schema
}

func (p *Pairer) sideOf(schema *event.Schema) *side {
	if known, ok := p.sides.Get(schema); ok {
		return known
	}
	s := &side{Role: p.Roles[schema.Probe], fields: len(schema.Fields), keyField: -1}
	if s.Family != nil {
		s.schema, s.joined = new(*schema), map[*side]*event.Schema{}
		s.schema.Span, s.schema.Fields = event.ThreadSpan, slices.Clone(schema.Fields)
		if s.Family.Key != "" {
			s.schema.Span = event.KeyedSpan
			s.keyField = slices.IndexFunc(schema.Fields, func(f event.Field) bool { return f.Name == s.Family.Key })
			p.checkKey(s)
		}
	}
	return p.sides.Put(schema, s, 0)
}

// checkKey warns of keys that can never be equal.
func (p *Pairer) checkKey(s *side) {
	if s.keyField < 0 {
		return
	}
	switch class := s.schema.Fields[s.keyField].Class; class {
	case event.String:
		s.Family.strings = true
	case event.Pointer, event.Signed, event.Unsigned:
		s.Family.numbers = true
	}
	if s.Family.strings && s.Family.numbers {
		p.warn("a span's key is a string on one side and a number on the other, so they do not pair; write key=EXPR:x for the address")
	}
}

func (s *side) key(data []byte) (v value.Value) {
	for range s.keyField + 1 {
		v, data = value.Next(data)
	}
	return v
}

// appendValues appends one value for each field, but for an end's key.
func (s *side) appendValues(dst, data []byte) []byte {
	for i := range s.fields {
		_, rest := value.Next(data)
		switch {
		case s.End && i == s.keyField:
		case len(data) == 0:
			dst = value.AppendAbsent(dst)
		default:
			dst = append(dst, data[:len(data)-len(rest)]...)
		}
		data = rest
	}
	return dst
}

// joinedWith returns the schema of the spans from this start to an end.
func (s *side) joinedWith(end *side) *event.Schema {
	if s.joined[end] != nil {
		return s.joined[end]
	}
	both := new(*s.schema)
	both.Fields = slices.Clone(both.Fields)
	for i, f := range end.schema.Fields {
		if slices.ContainsFunc(s.schema.Fields, func(other event.Field) bool { return other.Name == f.Name }) {
			f.Name, f.Result = f.Name+"@end", false
		}
		if i != end.keyField {
			both.Fields = append(both.Fields, f)
		}
	}
	s.joined[end] = both
	return both
}
