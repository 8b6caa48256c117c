package event

import (
	"strings"
	"time"
)

// Tally is the part of an event that a probe has worked out itself, so that it
// need not send every event. See [Needs].
type Tally struct {
	// Count is how many equal events this one stands for.
	Count uint64
	// Self is a call's duration less that of the calls inside, and Net less that of
	// the calls with the same function and Splits values.
	Self, Net time.Duration
	// Others says that there was no room to tell the events apart by their Grouped values.
	Others bool
	// MaybeUnwound says, of Unfinished calls, that they may have been unwound instead.
	MaybeUnwound bool
}

// Weight returns how many events this one stands for.
func (e *Event) Weight() uint64 {
	if e.Tally == nil {
		return 1
	}
	return e.Tally.Count
}

// Needs is what a consumer looks at that only adds events up. A source may then leave
// all other values out, and give many events as one with a [Tally], at a later time.
type Needs struct {
	// Values are named as for [Schema.Locate], or are $pid, $tid, $comm or $duration.
	Values map[string]Use
	// Self asks for the Self and Net times of calls.
	Self bool
	// Interval, if positive, keeps each event within its multiple of that time.
	Interval time.Duration
}

// Use says what is done with a value.
type Use uint8

// The uses.
const (
	Grouped     Use = 1 << iota // equal values are counted together
	Splits                      // it is Grouped for Net time as well
	Summed                      // only its sum has to be exact
	Distributed                 // only its extremes have to be exact, and its first RangeBits bits
)

const (
	// ExactUpTo is how many Distributed numbers of a group are kept whole.
	ExactUpTo = 256
	// RangeBits is how many significant bits the others keep.
	RangeBits = 7
)

// Locate finds a value by the name that a user gave it: a field, or a member inside
// one. "." and "->" are interchangeable. The field is -1 if there is none.
func (s *Schema) Locate(name string) (field int, members []string) {
	dotted := func(name string) string { return strings.ReplaceAll(strings.TrimSpace(name), "->", ".") }
	field, name = -1, dotted(name)
	for i, f := range s.Fields {
		own := dotted(f.Name)
		if own == name {
			return i, nil
		}
		if rest, ok := strings.CutPrefix(name, strings.TrimPrefix(own, "*")+"."); ok {
			field, members = i, strings.Split(rest, ".")
		}
	}
	return field, members
}
