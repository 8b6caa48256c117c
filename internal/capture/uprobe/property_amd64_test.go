package uprobe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
)

// The fixture maps a file at arenaStart, with a hole, and passes its sites with
// the arguments that it is sent. Each site swaps two of them before it returns.
const (
	arenaStart, arenaSize = 0x1000_0000, 4 * 4096
	holeStart, holeEnd    = arenaStart + 2*4096, arenaStart + 3*4096
	randomSites, siteSize = 150, 8
	exitInSite            = 4

	randomProgram = `
		asm(".text; .globl sites; sites: .rept 150; nop; xchg %rdi, %rsi; ret; .fill 3, 1, 0xcc; .endr");
		extern char sites[];
		int main(void) {
			long in[4];
			mmap((void *)0x10000000, 4 * 4096, PROT_READ, MAP_PRIVATE | MAP_FIXED, fileno(fopen("arena", "r")), 0);
			munmap((void *)0x10002000, 4096);
			for (FILE *f = fopen("passes", "r"); fread(in, sizeof in, 1, f);)
				((void (*)(long, long, long))(sites + 8 * in[3]))(in[0], in[1], in[2]);
		}`
)

// model is the fixture as the interpreter sees it.
type model struct {
	arena []byte
	args  [3]uint64
	tid   uint64
}

func (m *model) Reg(r addr.Reg) uint64 {
	return map[addr.Reg]uint64{addr.RDI: m.args[0], addr.RSI: m.args[1], addr.RDX: m.args[2]}[r]
}

func (m *model) Read(at uint64, n int, _ bool) []byte {
	switch {
	case arenaStart <= at && at < holeStart:
		return m.arena[at-arenaStart : min(at+uint64(n), holeStart)-arenaStart]
	case holeEnd <= at && at < arenaStart+arenaSize:
		return m.arena[at-arenaStart : min(at-arenaStart+uint64(n), arenaSize)]
	}
	return nil
}

func (*model) Bias() uint64          { return 0 }
func (*model) ThreadPointer() uint64 { return 0 }
func (m *model) PID() uint64         { return m.tid }
func (*model) Comm() [16]byte        { return [16]byte{} }
func (m *model) TID() uint64         { return m.tid }

// generator makes plans that often share nodes, and often fail to read.
type generator struct {
	*rand.Rand
	atExit   bool
	exprs    []*plan.Expr
	memories []*plan.Memory
	// leaves, unless nil, take the place of the arguments.
	leaves  []*plan.Expr
	mayScan bool
}

func (g *generator) pointer() uint64 {
	if g.IntN(3) == 0 { // near the end of a page
		return arenaStart + 4096*(1+g.Uint64N(4)) - g.Uint64N(12)
	}
	return arenaStart + 8*g.Uint64N(arenaSize/8)
}

func (g *generator) number() uint64 {
	return []uint64{0, g.Uint64N(4), g.Uint64N(4), g.Uint64N(70), -g.Uint64N(4), 1 << 63, g.pointer(), g.pointer(), g.pointer()}[g.IntN(9)]
}

func (g *generator) word(letters string) string {
	word := make([]byte, g.IntN(5))
	for i := range word {
		word[i] = letters[g.IntN(len(letters))]
	}
	return string(word)
}

func (g *generator) arena() (arena []byte) {
	for len(arena) < arenaSize {
		if g.IntN(2) == 0 {
			arena = binary.LittleEndian.AppendUint64(arena, g.number())
			continue
		}
		for range 8 {
			arena = append(arena, "aaabb\xe9\x00"[g.IntN(7)])
		}
	}
	return arena
}

func (g *generator) expr(depth int) *plan.Expr {
	if len(g.exprs) > 0 && g.IntN(5) == 0 {
		return g.exprs[g.IntN(len(g.exprs))]
	}
	var x *plan.Expr
	switch choice := g.IntN(20); {
	case depth <= 0 && choice == 0:
		return []*plan.Expr{plan.Unavailable("gone"), {Op: plan.OpTID}, {Op: plan.OpPID}}[g.IntN(3)]
	case depth <= 0 && choice < 6:
		return plan.Const(g.number())
	case (depth <= 0 || choice < 4) && g.leaves != nil:
		return g.leaves[g.IntN(len(g.leaves))]
	case depth <= 0 || choice < 4:
		return []*plan.Expr{arg1, arg2, arg3}[g.IntN(3)]
	case choice < 10:
		m, size := g.memory(depth-1), 1<<min(3, g.IntN(6))
		x = m.Load(g.IntN(m.Size-size+1)&^(size-1), size)
	case choice < 12:
		x = plan.Select(g.expr(depth-1), g.expr(depth-1), g.expr(depth-1))
	case choice < 14 && g.atExit:
		x = plan.AtEntry((&generator{Rand: g.Rand}).expr(depth - 1))
	case choice == 19 && g.mayScan && g.IntN(2) == 0:
		x = g.scan().First()
	case choice == 18 && g.mayScan && g.IntN(2) == 0:
		x = &plan.Expr{Op: plan.OpTest, Cond: plan.Glob{String: g.text(0), Pattern: g.word("ab?**")}}
	default:
		x = plan.Binary(plan.OpAdd+plan.Op(g.IntN(int(plan.OpLeS-plan.OpAdd)+1)), g.expr(depth-1), g.expr(depth-1))
	}
	g.exprs = append(g.exprs, x)
	return x
}

// address stays clear of the fixture's own mappings, which the model lacks.
func (g *generator) address(depth int) *plan.Expr {
	x := g.expr(depth)
	if g.IntN(2) == 0 {
		return plan.Binary(plan.OpAnd, x, plan.Const(arenaSize-1)).Plus(arenaStart)
	}
	return plan.Binary(plan.OpAnd, x, plan.Const(2*arenaStart-1)).Plus(int64(g.IntN(3)))
}

func (g *generator) length(depth int) *plan.Expr {
	if g.IntN(4) == 0 {
		return g.expr(depth)
	}
	return plan.Binary(plan.OpAnd, g.expr(depth), plan.Const(1<<g.IntN(5)-1))
}

func (g *generator) memory(depth int) *plan.Memory {
	if len(g.memories) > 0 && g.IntN(2) == 0 {
		return g.memories[g.IntN(len(g.memories))]
	}
	m := &plan.Memory{Addr: g.address(depth), Size: 8 + g.IntN(20)}
	if g.IntN(5) == 0 {
		m.Len = g.length(depth)
	}
	g.memories = append(g.memories, m)
	return m
}

func (g *generator) text(depth int) plan.String {
	s := plan.String{Addr: g.address(depth), Max: []int{g.IntN(8), g.IntN(8), 5000}[g.IntN(3)], Terminated: g.IntN(3) > 0}
	if !s.Terminated || g.IntN(3) == 0 {
		s.Len = g.length(depth)
	}
	return s
}

func (g *generator) shapes(depth int) []plan.Shape {
	all := make([]plan.Shape, 1+g.IntN(3))
	for i := range all {
		all[i] = g.shape(depth)
	}
	return all
}

func (g *generator) shape(depth int) plan.Shape {
	switch choice := g.IntN(14); {
	case choice < 3:
		return g.text(2)
	case choice < 5 || depth == 0:
		return integer(g.expr(3))
	case choice < 7:
		return plan.List{Len: g.length(1), Elems: g.shapes(depth - 1)}
	case choice < 10:
		s := plan.Switch{X: g.length(1), Default: g.shape(depth - 1)}
		for _, arm := range g.shapes(depth - 1) {
			s.Cases = append(s.Cases, plan.Case{When: g.Uint64N(3), Shape: arm})
		}
		return s
	case choice < 11:
		return plan.Struct{Members: []plan.Member{{Name: "a", Shape: g.shape(depth - 1)}, {Name: "b", Shape: plan.Word{Text: "nil"}}}}
	case choice == 13:
		return g.each(depth - 1)
	case choice < 12:
		return plan.Dynamic{Type: g.shape(0), Content: plan.Variant{Name: "Some", Content: g.shape(depth - 1)}}
	}
	return plan.Tuple{Elems: []plan.Shape{
		plan.Wide{Lo: g.expr(1), Hi: g.expr(1)}, plan.Chars{Words: []*plan.Expr{g.expr(1), g.expr(1)}, Len: 11},
		plan.Enum{Number: plan.Number{Kind: value.Uint, X: g.expr(1)}, Words: &plan.Words{Names: map[uint64]string{1: "A"}}},
	}}
}

func (g *generator) cond(depth int) plan.Cond {
	switch choice := g.IntN(5 + 4*min(depth, 1)); choice {
	case 0:
		return plan.NonZero{X: g.expr(2)}
	case 1:
		return plan.Compare{String: g.text(0), Text: g.word("ab")}
	case 2:
		return plan.Compare{Less: true, String: g.text(0), Text: g.word("ab\xe9")}
	case 3, 4:
		return plan.Glob{String: g.text(0), Pattern: g.word("ab?**")}
	case 5:
		return plan.And{A: g.cond(depth - 1), B: g.cond(depth - 1)}
	case 6:
		return plan.Or{A: g.cond(depth - 1), B: g.cond(depth - 1)}
	case 7:
		if g.atExit {
			return plan.Earlier{A: (&generator{Rand: g.Rand}).cond(depth - 1)}
		}
	}
	return plan.Not{A: g.cond(depth - 1)}
}

func (g *generator) fill(s *plan.Site) {
	g.mayScan = true
	s.Fetches = g.shapes(2)
	if g.IntN(2) == 0 {
		s.Filter = g.cond(2)
	}
	if g.IntN(8) == 0 {
		s.Guard = g.expr(1)
	}
}

// randomPlan has a hit and then a call at each site.
func randomPlan(f *fixture, random *rand.Rand) *plan.Plan {
	p := hits()
	for i := range randomSites {
		start := f.start("sites", nil)
		start.At += addr.Offset(i * siteSize)
		start.Schema.Name = fmt.Sprint("site", i)
		hit, call, exit := plan.Hit{Start: start, Kind: event.Line}, plan.Call{Start: start, Position: position}, plan.Exit{Site: start.Site, Position: position}
		(&generator{Rand: random}).fill(&hit.Site)
		(&generator{Rand: random}).fill(&call.Site)
		(&generator{Rand: random, atExit: true}).fill(&exit.Site)
		exit.At, exit.Guard = exit.At+exitInSite, nil
		exit.Fetches = append(make([]plan.Shape, len(call.Fetches)), exit.Fetches...)
		call.Probe, call.Exits = 1, []plan.Exit{exit}
		p.Hits, p.Calls = append(p.Hits, hit), append(p.Calls, call)
	}
	return p
}

// prediction is what the interpreter says that the kernel must report.
type prediction struct {
	events  []event.Event
	unknown uint64
}

// site returns a site's values, or nil if the pass does not count.
func (p *prediction) site(pass *interp.Pass, s *plan.Site) []byte {
	if s.Guard != nil && pass.Test(plan.NonZero{X: s.Guard}) != interp.True {
		return nil
	}
	switch pass.Test(s.Filter) {
	case interp.Unknown:
		p.unknown++
		return nil
	case interp.False:
		return nil
	}
	var data []byte
	for _, shape := range s.Fetches {
		if shape != nil {
			data = pass.Append(data, shape)
		}
	}
	return data
}

func (p *prediction) pass(m model, hit *plan.Hit, call *plan.Call) {
	if data := p.site(&interp.Pass{Machine: &m}, &hit.Site); data != nil {
		p.events = append(p.events, event.Event{Kind: hit.Kind, Schema: hit.Schema, Data: data})
	}
	entry, swapped := &interp.Pass{Machine: &m}, m
	swapped.args[0], swapped.args[1] = m.args[1], m.args[0]
	if first := p.site(entry, &call.Site); first != nil {
		if rest := p.site(&interp.Pass{Machine: &swapped, Entry: entry}, &call.Exits[0].Site); rest != nil {
			p.events = append(p.events, event.Event{Kind: event.Return, Schema: call.Schema, Data: append(first, rest...)})
		}
	}
}

func TestRandomPlansAgreeWithTheInterpreter(t *testing.T) {
	f := build(t, randomProgram)
	for seed := range uint64(8) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		p, arena := randomPlan(f, g.Rand), g.arena()
		e, target := open(t, Options{Stacks: seed == 0, RingBytes: 64 << 20}), f.launch()
		var want prediction
		var passes []byte
		for i := range 20 * randomSites {
			m, site := model{arena, [3]uint64{g.number(), g.number(), g.number()}, uint64(target.pid)}, i%randomSites
			passes = must(binary.Append(passes, binary.LittleEndian, append(m.args[:], uint64(site))))
			want.pass(m, &p.Hits[site], &p.Calls[site])
		}
		f.dir.Write("arena", string(arena))
		f.dir.Write("passes", string(passes))
		f.arm(e, p, target.pid)
		target.finish()

		seen := 0
		for _, got := range collectAll(t, e) {
			if got.Flags&event.Hidden != 0 {
				continue
			}
			if w := want.events[min(seen, len(want.events)-1)]; got.Kind != w.Kind || got.Schema != w.Schema || !bytes.Equal(got.Data, w.Data) {
				t.Fatalf("seed %d, event %d:\n got %.400q\nwant %.400q", seed, seen, describe(got), describe(w))
			}
			seen++
		}
		if got := e.Counters(); seen != len(want.events) || seen < 1000 || got != (engine.Counters{Unknown: want.unknown}) {
			t.Errorf("seed %d: %d events and %+v; want %d, and %d unknown", seed, seen, got, len(want.events), want.unknown)
		}
		check(t, e.Close())
	}
}
