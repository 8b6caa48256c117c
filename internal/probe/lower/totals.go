package lower

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

// With [Options.Needs], a site sends the first records with each key as usual, and
// adds the later ones up in a row. The reader takes the first for the rest.

// tally is the rows of a hit or an exit, while it is compiled.
type tally struct {
	*Totals
	keys     []needed
	numbers  []*plan.Expr // one for each of Measures
	size     int          // of a row with the measures
	sent     uint64       // how many records each key sends
	spread   bool         // the totals lie in further rows, by bucket and thread
	hasOther bool         // keys that find no room share a row
}

func newTally(all []needed) *tally {
	t := &tally{Totals: new(Totals), size: RowMeasures, sent: 1}
	word := func(wanted event.Use) int {
		if wanted == 0 {
			return 0
		}
		t.size += 16
		return t.size - 16
	}
	for _, n := range all {
		if !n.isMeasure() || t.size+32 > MaxRow {
			t.keys = append(t.keys, n)
			continue
		}
		number, _ := n.shape.(plan.Number)
		t.Measures = append(t.Measures, Measure{n.field, number.Kind, word(n.use & event.Summed), word(n.use & event.Distributed)})
		if t.numbers = append(t.numbers, number.X); n.use&event.Distributed != 0 {
			t.sent, t.spread = event.ExactUpTo, true
		}
	}
	t.spread = t.spread || len(t.keys) == 0 || t.size > RowUnit
	t.hasOther = len(t.keys) > 0 && !slices.ContainsFunc(t.keys, func(n needed) bool { return n.use&(event.Summed|event.Distributed) != 0 })
	return t
}

// totalHit compiles a hit with totals, and reports whether it can have them.
func (c *compiler) totalHit(given *plan.Hit) bool {
	h := new(*given)
	all := append(c.narrow(&h.Site, h.Schema), c.identity()...)
	if !canFoldAll(all) {
		return false
	}
	t := newTally(all)
	source := c.source(Source{Hit: h, Totals: t.Totals})
	c.start(&h.Start, source, func(done label) {
		c.filter(h.Filter, done)
		key, other := c.keyOf(t, constant(rand.Uint64()))
		c.total(t, key, other, source, constant(0), done, func() { c.value(h.Task) })
	})
	return true
}

// keyOf reads all that a tally needs. It returns the key of its row, and that of the row for other keys.
func (c *compiler) keyOf(t *tally, seed operand) (key, other operand) {
	h := &hash{c, seed}
	for i, x := range t.numbers {
		if v := c.value(x); mayBeUnavailable(x) {
			h.own()
			h.unlessAvailable(v, uint64(i), x)
		}
	}
	other, h = h.fork(rand.Uint64()).operand, h.fork(0)
	h.all(t.keys)
	return h.operand, other
}

func (h *hash) all(values []needed) {
	for i, n := range values {
		if _, plain := n.shape.(plan.Number); i == 0 && !plain {
			h.own()
		}
		h.shape(n.shape)
	}
}

func mayBeUnavailable(x *plan.Expr) (may bool) {
	visit([]*plan.Expr{x}, func(x *plan.Expr) {
		may = may || x.Op != plan.OpConst && x.Op != plan.OpReg && x.Op != plan.OpDuration &&
			(x.Op < plan.OpAdd || plan.OpDivU <= x.Op && x.Op <= plan.OpModU)
	})
	return may
}

// total adds a hit to its row or sends it, and goes to done. complete reads the rest of a record.
func (c *compiler) total(t *tally, key, other operand, source uint32, entry operand, done label, complete func()) {
	found, add, full, send, sendOrLose := c.label(), c.label(), c.label(), c.label(), c.label()
	row := c.result(step{kind: StepRow, a: key, b: constant(0), n: RowUnit, other: full})
	c.bind(found)
	c.above(row, RowSent, t.sent, send)
	c.bind(add)
	c.branch(func() { c.add(t, row, sendOrLose) })
	c.jump(done)

	if c.bind(full); t.hasOther {
		c.emit(step{kind: StepRow, flags: InSpare, dst: row.cell, a: other, b: constant(0), n: RowUnit, other: sendOrLose})
		c.jump(found)
	}
	write := func(failed label) {
		c.branch(complete)
		c.emit(step{kind: StepEmit, n: Tag(source, false), other: failed})
		c.bump(row, RowSent, 1)
		c.jump(done)
	}
	lost := c.label()
	c.bind(sendOrLose)
	c.note(constant(NoteRows), row, entry)
	write(lost)
	c.bind(lost)
	c.count(Lost)
	c.jump(done)
	c.bind(send) // If the ring is full, a later hit may yet tell the row's values.
	c.note(constant(NoteRows), row, entry)
	write(add)
}

// add adds a hit to a row. The count comes last, so that a reader finds the rest set.
func (c *compiler) add(t *tally, row operand, full label) {
	if t.spread {
		bucket := &hash{c, operand{row.cell, FoldUnavailable}}
		if slices.ContainsFunc(t.Measures, func(m Measure) bool { return m.Range != 0 }) {
			bucket.own()
		}
		for i, m := range t.Measures {
			if m.Range != 0 {
				bucket.bucket(c.value(t.numbers[i]), &m)
			}
		}
		size := (t.size + RowUnit - 1) &^ (RowUnit - 1)
		row = c.result(step{kind: StepRow, flags: InSpare | PerThread, a: bucket.operand, b: row, n: uint32(size), other: full})
	}
	for i, m := range t.Measures {
		x := c.value(t.numbers[i])
		if m.Sum != 0 {
			c.emit(step{kind: StepSum, flags: signedFlag(&m), a: row, b: x, n: uint32(m.Sum)})
		}
		if m.Range != 0 {
			c.emit(step{kind: StepRange, a: row, b: operand{x.cell, x.k + uint64(signedFlag(&m))<<63}, n: uint32(m.Range)})
		}
	}
	c.bump(row, RowCount, 1)
}

func signedFlag(m *Measure) uint16 {
	if m.IsSigned() {
		return Signed
	}
	return 0
}

// bucket adds a number's bucket. Those of a histogram of durations start anew at 1ms and 1s.
func (h *hash) bucket(x operand, m *Measure) {
	h.foldOr(step{flags: signedFlag(m), b: x, n: event.RangeBits}, nil)
	if m.Field == FieldDuration {
		short := h.label()
		h.unless(h.binary(BinaryStep(plan.OpLtU), x, constant(uint64(time.Millisecond))), 0, short)
		for _, unit := range []time.Duration{time.Millisecond, time.Second} {
			h.foldOr(step{b: h.binary(BinaryStep(plan.OpDivU), x, constant(uint64(unit))), n: 1}, nil)
		}
		h.bind(short)
	}
}

func (c *compiler) above(row operand, word uint32, least uint64, otherwise label) {
	c.emit(step{kind: StepAbove, a: row, b: constant(least), n: word, other: otherwise})
}

func (c *compiler) bump(row operand, word uint32, by int64) {
	c.emit(step{kind: StepBump, a: row, b: constant(uint64(by)), n: word})
}
