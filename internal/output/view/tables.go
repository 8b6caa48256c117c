package view

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// Table is a view that sums calls up: [Top], [Hist], [Count] or [Sum].
type Table interface {
	// begin empties the table.
	begin(s *summary)
	add(c *calls.Call)
	// need adds what the table looks at.
	need(n *event.Needs)
	// check fails if there were events, but none that the table applies to.
	check() error
	// print leaves any failure to the buffer, which keeps it.
	print(s *summary)
}

// Tables prints tables when the events end, and after each Options.Interval.
func Tables(w io.Writer, o Options, tables ...Table) event.Writer {
	s := &summary{Options: o, tables: tables, by: newPickers(o.By), out: line.NewBuffer(w)}
	s.nester.Slower, s.nester.Visitor = o.Slower, s
	if t, ok := tables[0].(*top); ok && len(tables) == 1 && len(o.By) == 0 && !o.Stacks {
		s.nester.Visitor = &plainTop{s, t}
	}
	s.begin()
	return s
}

// NeedsOf returns what [Tables] looks at, or nil if it has to see each event.
func NeedsOf(o Options, tables ...Table) *event.Needs {
	if len(tables) == 0 || o.Stacks || o.Slower > 0 {
		return nil
	}
	n := &event.Needs{Values: map[string]event.Use{}, Interval: o.Interval}
	for _, t := range tables {
		t.need(n)
	}
	for _, name := range o.By {
		n.Values[name] |= event.Splits
	}
	for name, use := range n.Values {
		// A running probe's sums cannot be read at one instant, and its ledgers are chosen at a call's entry.
		if o.Interval > 0 && use&(event.Summed|event.Distributed) != 0 ||
			n.Self && use&event.Splits != 0 && (strings.Contains(name, "$retval") || name == "$duration" || name == "$line") {
			return nil
		}
	}
	return n
}

type summary struct {
	Options
	tables []Table
	by     []*Picker
	nester calls.Nester
	out    *line.Buffer
	json   line.JSON

	gaps     calls.Gaps
	from, to event.Time // of the present interval
	now      event.Time
	counted  bool // a call has ended in the present interval
	printed  bool
	warned   bool
}

func (s *summary) begin() {
	s.gaps, s.counted = calls.Gaps{}, false
	for _, t := range s.tables {
		t.begin(s)
	}
}

func (s *summary) Open(*calls.Call) {}

func (s *summary) Finish(c *calls.Call) {
	s.counted = true
	for _, t := range s.tables {
		t.add(c)
	}
}

func (s *summary) Write(e *event.Event) error {
	if s.Interval > 0 && e.Kind != event.Note {
		if err := s.advance(e.Time); err != nil {
			return err
		}
	}
	s.gaps.Add(e)
	s.nester.Add(e)
	// A live run should not have to end for its user to learn of a typo.
	if e.Kind == event.Tick && !s.warned && e.Time > event.Time(2*time.Second) {
		if err := s.check(); err != nil {
			s.Note("warning: so far, " + err.Error())
			s.warned = true
		}
	}
	return nil
}

func (s *summary) WriteBatch(batch *event.Event) error {
	last := batch.Time + event.Time(batch.Calls.List[len(batch.Calls.List)-1].After)
	if s.Interval > 0 && last >= s.to {
		return event.WriteBatch(struct{ event.Writer }{s}, batch) // One at a time.
	}
	s.now = last
	s.nester.AddBatch(batch)
	return nil
}

// advance prints the present interval if it is over.
func (s *summary) advance(now event.Time) error {
	if s.now = max(s.now, now); now < s.to {
		return nil
	}
	err := s.print()
	s.from = now - now%event.Time(s.Interval)
	s.to = s.from + event.Time(s.Interval)
	s.begin()
	return err
}

func (s *summary) check() error {
	problems := checkEach(s.by)
	for _, t := range s.tables {
		problems = append(problems, t.check())
	}
	return errors.Join(problems...)
}

func (s *summary) Close() error {
	s.nester.Close()
	if err := s.check(); err != nil {
		return err
	}
	s.to = min(s.to, s.now+1)
	return s.print()
}

func (s *summary) print() error {
	during := ""
	if s.Interval > 0 {
		during = fmt.Sprintf(" from %s to %s", s.Clock.Append(nil, s.from), s.Clock.Append(nil, s.to))
	}
	for i, t := range s.tables {
		if !s.counted {
			break
		}
		if !s.JSON && s.printed {
			s.out.Bytes = append(s.out.Bytes, '\n')
		}
		if s.printed = true; !s.JSON && i == 0 && during != "" {
			s.out.Bytes = append(append(s.out.Bytes, during[1:]...), '\n')
		}
		t.print(s)
	}
	err := s.out.Flush()
	if warning := s.gaps.String(); warning != "" {
		s.Note("warning: " + warning + during + ", so the counts are too low")
	}
	return err
}

// beginRow starts the JSON object of a row of the named view.
func (s *summary) beginRow(view string, f *calls.Function) []byte {
	dst := beginObject(s.out.Bytes, f)
	if len(s.tables) > 1 {
		dst = line.AppendString(dst, "view", view)
	}
	if s.Interval > 0 {
		dst = line.AppendInt(line.AppendInt(dst, "from_ns", int64(s.from)), "to_ns", int64(s.to))
		dst = s.Clock.AppendMember(s.Clock.AppendMember(dst, "from", s.from), "to", s.to)
	}
	return dst
}

// endRow ends a row's JSON object with what tells it from the function's other rows.
func (s *summary) endRow(dst []byte, h *heading) {
	if dst = append(dst, h.values...); h.path != nil {
		dst = append(dst, s.json.Stack(h.path.stack)...)
	}
	s.endLine(append(dst, '}'))
}

// endLine ends a row of text.
func (s *summary) endLine(dst []byte) {
	s.out.Bytes = append(dst, '\n')
	_ = s.out.Spill() // Flush reports it.
}
