package rewrite_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/probe/patch"
	"github.com/sonde-trace/sonde/internal/testprog"
)

var rounds = flag.Int("rounds", 4, "how many random programs to try")

// TestRandomPrograms compares a patched program with one into which the
// assembler put the same calls of the hook. The hook sums up the site, the
// cookie, the registers and the flags, so each must run exactly when it should.
func TestRandomPrograms(t *testing.T) {
	eachMachine(t, func(t *testing.T, m machine) {
		for seed := range uint64(*rounds) {
			t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { tryRandomProgram(t, m, seed) })
		}
	})
}

func tryRandomProgram(t *testing.T, m machine, seed uint64) {
	d, random := dialects[m.name], rand.New(rand.NewPCG(seed, 1))
	p := generate(d, random)
	dir := testprog.NewDir(t, testprog.Files{"plain.s": p.source(func(int) (before, after string) { return "", "" })})
	const link = "gcc -nostdlib -static -Wl,--build-id,-Tdata=0x900000,--defsym=origin=0 "
	symbols := map[string]addr.Linked{}
	for _, s := range open(t, m.build(dir, "labeled", link+"plain.s")).module.Symbols() {
		symbols[s.Name] = s.Addr
	}
	dir.Must(m.triple+"-linux-gnu-objcopy", "--wildcard", "--strip-symbol=at*", "labeled", "plain") // Any named place is a way in.
	f := open(t, dir.Join("plain"))
	at := func(n int) addr.Linked { return symbols["at"+strconv.Itoa(n)] }

	share := []float64{0.05, 0.3, 1, 0.15}[seed%4]
	var sites []patch.Site
	var wanted []addr.Linked
	for _, n := range random.Perm(len(p.insts)) {
		if random.Float64() < share {
			sites = append(sites, patch.Site{At: at(n), Cookie: uint32(n)})
		}
		if p.insts[n].starts != "" && random.IntN(3) > 0 {
			wanted = append(wanted, at(n))
		}
	}
	layout := f.Calls(wanted, nil, sites)
	if len(layout.Refused) > (len(sites)+len(wanted))/5 {
		t.Errorf("%d of %d are refused, such as %+v", len(layout.Refused), len(sites)+len(wanted), layout.Refused[0])
	}
	placed := map[patch.Site]bool{}
	for _, s := range sites {
		placed[s] = true
	}
	for _, fn := range wanted {
		placed[patch.Site{At: fn, Hook: patch.Enter}] = true
	}
	for _, r := range layout.Refused {
		delete(placed, r.Site)
	}
	hook := f.module.ELF().At(symbols["hook_start"])[:symbols["hook_end"]-symbols["hook_start"]]
	f.write(dir.Join("patched"), layout, hook)

	traced := false
	dir.Write("expected.s", p.source(func(n int) (before, after string) {
		call := func(cookie int) string { return fmt.Sprintf(d.callOut, cookie, uint64(at(n))) }
		in := p.insts[n]
		if in.starts != "" {
			if traced = placed[patch.Site{At: at(n), Hook: patch.Enter}]; traced {
				before = call(0)
			}
		}
		if placed[patch.Site{At: at(n), Cookie: uint32(n)}] {
			after = call(n)
		}
		if traced && in.text == "ret" {
			after += call(patch.ExitReturn)
		} else if match := tailCall.FindStringSubmatch(in.text); traced && match != nil {
			cookie := patch.ExitJump
			if placed[patch.Site{At: symbols[match[2]], Hook: patch.Enter}] {
				cookie = patch.ExitHanding
			}
			after += fmt.Sprintf("%s 8f; %s 9f; 8: %s %s %s; 9:", match[1], d.jump, call(cookie), d.jump, match[2])
		}
		return before, after
	}))
	m.expectSame(t, dir, m.build(dir, "expected", link+"expected.s"), dir.Join("patched"))
}

var tailCall = regexp.MustCompile(`^(j\w+|b|b\.\w+) (leaf\d+)$`)

// program is assembly in which every instruction has a label, atN.
type program struct {
	*dialect
	insts []instruction
	data  strings.Builder
	roots []string
}

type instruction struct {
	starts string // the name of a function
	labels string
	text   string
	ends   string // directives
}

// source lets insert add code before an instruction's labels, and after them.
func (p *program) source(insert func(n int) (before, after string)) string {
	var b strings.Builder
	b.WriteString(p.start)
	for _, name := range p.roots {
		fmt.Fprintf(&b, "exercise %s\n", name)
	}
	b.WriteString(p.finish)
	for n, in := range p.insts {
		before, after := insert(n)
		if in.starts != "" {
			fmt.Fprintf(&b, ".type %[1]s,%%function\n%[1]s: .cfi_startproc\n", in.starts)
		}
		fmt.Fprintf(&b, "%s\n%s at%d: %s\n%s\n%s\n", before, in.labels, n, after, in.text, in.ends)
	}
	return b.String() + ".section .rodata\n" + p.data.String()
}

// generate makes leaves, which loop and branch, and functions that also call them.
func generate(d *dialect, random *rand.Rand) *program {
	const functions, leaves = 150, 60
	p := &program{dialect: d}
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	for fn := range functions {
		name, choices := fmt.Sprintf("leaf%d", fn), slices.Concat(d.plain, d.plain, d.jumps, d.inLeaves)
		if fn >= leaves {
			name, choices = fmt.Sprintf("caller%d", fn), slices.Concat(d.plain, d.plain, d.jumps, d.calls)
		}
		p.roots = append(p.roots, name)
		first, blocks := len(p.insts), random.IntN(1+random.IntN(24))
		for block := 0; block <= blocks; block++ {
			label := func(n int) string { return fmt.Sprintf(".L%d_%d", fn, n) }
			ahead := func(most int) string { return label(min(blocks, block+1+random.IntN(most))) }
			text := "ret"
			if block < blocks {
				text = strings.NewReplacer("AHEAD", ahead(8), "OTHER", ahead(24), "NEXT", ahead(1), "BACK", label(random.IntN(block+1)),
					"LEAF", fmt.Sprint("leaf", random.IntN(leaves)), "OWN", label(block)+"_", "NUMBER", strconv.Itoa(random.IntN(4000)),
					"CC", pick(d.conditions)).Replace(pick(choices))
			}
			text, data, _ := strings.Cut(text, " | ")
			p.data.WriteString(data + "\n")
			for i, line := range strings.Split(text, "; ") {
				in := instruction{text: line}
				if own, rest, ok := strings.Cut(line, ": "); ok {
					in.labels, in.text = own+":", rest
				}
				if i == 0 {
					in.labels += label(block) + ":"
				}
				p.insts = append(p.insts, in)
			}
		}
		p.insts[first].starts = name
		p.insts[len(p.insts)-1].ends = fmt.Sprintf(".cfi_endproc; .size %[1]s,.-%[1]s; .p2align %d", name, 4*random.IntN(2))
	}
	return p
}
