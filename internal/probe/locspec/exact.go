package locspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

func (f *Finder) findFunctionOffset(found *Found, p *spec.Probe) error {
	l := &p.Location
	copies := f.oncePerCall(f.instances(p), l.Name)
	for _, c := range copies {
		if c.form != Entry {
			continue
		}
		pc := c.entry + addr.Linked(l.Offset)
		if body := f.BodyAt(c.entry); body == nil || !slices.ContainsFunc(body.Ranges, func(r addr.Range) bool { return r.Contains(c.entry) && r.Contains(pc) }) {
			return p.Errorf(l.Span, "this is past the end of %s", c.name)
		}
		if before, after, ok := f.boundaries(pc); !ok {
			return p.Errorf(l.Span, "no instruction starts here; the nearest are at %s+%d and %s+%d", c.name, before-c.entry, c.name, after-c.entry)
		}
		found.Places = append(found.Places, f.exactPlace(pc))
	}
	if len(found.Places) == 0 && len(copies) > 0 {
		return fmt.Errorf("%s has no code of its own to count an offset from; name it without the offset", l.Name)
	}
	return nil
}

func (f *Finder) findAddress(found *Found, l *spec.Location) error {
	bin := f.Module.ELF()
	pc, ok := addr.Linked(l.Offset), true
	if l.Kind == spec.AtOffset {
		pc, ok = bin.Linked(addr.Offset(l.Offset))
	}
	if !ok || !bin.IsCode(pc) {
		hint := ""
		if offset, ok := bin.Offset(addr.Linked(l.Offset)); ok && bin.IsCode(addr.Linked(l.Offset)) {
			hint = fmt.Sprintf("\n  a probe takes a file offset; the address %#x is at offset %#x", l.Offset, offset)
		}
		return fmt.Errorf("%s has no code at %#x%s", bin.Path, l.Offset, hint)
	}
	if f.BodyAt(pc) == nil {
		return fmt.Errorf("%#x in %s is in no known function, so sonde cannot check that an instruction starts there", l.Offset, bin.Path)
	}
	if before, after, ok := f.boundaries(pc); !ok {
		return fmt.Errorf("no instruction starts at %#x in %s; the nearest are at %#x and %#x",
			l.Offset, bin.Path, l.Offset-uint64(pc-before), l.Offset+uint64(after-pc))
	}
	found.Places = append(found.Places, f.exactPlace(pc))
	return nil
}

// boundaries reports whether an instruction starts at pc, and otherwise where
// those around it do.
func (f *Finder) boundaries(pc addr.Linked) (before, after addr.Linked, ok bool) {
	body := f.BodyAt(pc)
	if body == nil || len(body.Insts) == 0 {
		return pc, pc, false
	}
	i, ok := body.Find(pc)
	return body.Insts[max(i-1, 0)].Addr, body.Insts[min(i, len(body.Insts)-1)].Addr, ok
}

// exactPlace describes an instruction. A function's first stands for its calls.
func (f *Finder) exactPlace(pc addr.Linked) Place {
	symbol, _ := f.Module.SymbolFor(pc)
	at := Place{Form: Exact, Symbol: symbol.Name}
	at.PC, at.Scopes, at.Clone, at.IsLine = pc, f.Module.DWARF().Scopes(pc), changesABI(f.Module.CloneSuffix(&symbol)), true
	if i := slices.IndexFunc(at.Scopes, debuginfo.DIE.IsFunction); i >= 0 {
		at.Function = at.Scopes[i]
	}
	frames, _ := f.Module.Frames(nil, pc) // An address needs no name to be probed.
	if body := f.BodyAt(pc); body != nil && body.Entry == pc && !hasSuffix(f.Module.CloneSuffix(&symbol), "cold") && !f.HasFrame(pc) {
		at.AtEntry, at.IsLine, at.Function, at.Scopes = true, false, f.Module.DWARF().FunctionAt(pc), nil
		frames = frames[max(len(frames)-1, 0):]
	}
	if at.Function.Valid() && at.Function.Unit().Language() == debuginfo.LangAsm {
		at.Function, at.Scopes = debuginfo.DIE{}, nil
	}
	s := &at.Schema
	if len(frames) > 0 {
		s.Function, s.File, s.Line = frames[0].Function, frames[0].File, frames[0].Line
	}
	if len(frames) > 1 {
		s.InlinedIn, s.CallFile, s.CallLine = frames[1].Function, frames[1].File, frames[1].Line
	}
	return at
}

func (f *Finder) findUSDT(found *Found, l *spec.Location) error {
	probes, err := f.Module.ELF().USDT()
	for _, u := range probes {
		// DTrace writes a dash where the note has two underscores.
		named := l.Matches(u.Name) || l.Matches(strings.ReplaceAll(u.Name, "__", "-"))
		if !named || l.Provider != "" && !text.Match(l.Provider, u.Provider) || !f.Module.ELF().IsCode(u.Addr) {
			continue
		}
		at := f.exactPlace(u.Addr)
		at.Form, at.IsLine, at.IsUSDT, at.Operands, at.Semaphore = USDT, false, true, u.Args, u.Semaphore
		at.Schema.Name = u.Provider + ":" + u.Name
		found.Places = append(found.Places, at)
	}
	if len(found.Places) > 0 {
		return nil
	}
	return err
}
