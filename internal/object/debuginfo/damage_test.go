package debuginfo_test

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/testprog"
	"github.com/sonde-trace/sonde/test/corpus"
)

// trickle gives no more than it is asked for, as a compressed section may.
type trickle []byte

func (s trickle) Prefix(n uint64) ([]byte, error) { return s[:min(n, uint64(len(s)))], nil }

// sections holds a program's debug sections. Those of its .dwp file have other
// names, and it stands in for its own dwz file.
type sections map[string][]byte

func (s sections) source(name string) []debuginfo.Section {
	if data, ok := s[name]; ok {
		return []debuginfo.Section{trickle(data)}
	}
	return nil
}

func (s sections) open() *debuginfo.Data {
	same := func() debuginfo.Source { return s.source }
	return debuginfo.New(debuginfo.Config{Main: s.source, Alt: same, Package: same})
}

func samples(t testing.TB) (all []sections) {
	for _, v := range corpus.Variants {
		if !slices.Contains([]string{"gcc-5", "gcc-2", "gcc-lto", "gcc-types-4", "gcc-dwp-4", "clang-5", "clang-dwp"}, v.Name) {
			continue
		}
		p, _ := v.Build(t)
		s := sections{}
		for _, path := range []string{p.Binary, p.Binary + ".dwp"} {
			if f, err := elf.Open(path); err == nil {
				for _, section := range f.Sections {
					if strings.HasPrefix(section.Name, ".debug_") {
						s[section.Name], _ = section.Data()
					}
				}
				f.Close()
			}
		}
		all = append(all, s)
	}
	return all
}

// exercise asks every kind of question, and returns how many frames it got.
func exercise(d *debuginfo.Data) (frames int) {
	const limit = 300
	asked := 0
	for a := range d.Boundaries {
		found, _ := d.Frames(nil, a, debuginfo.AllDetail)
		frames += len(found)
		d.Scopes(a)
		if asked++; asked > limit {
			break
		}
	}
	var describe func(debuginfo.DIE)
	describe = func(die debuginfo.DIE) {
		_, _, _, _ = die.QualifiedName(), die.LinkageName(), die.Decl(), die.Call()
		_, _, _ = die.Type(), die.Origin(), die.Ranges()
		die.EntryPC()
		die.Inherited(dwarf.AttrLocation).Locations()
		for child := range die.Children() {
			if asked++; asked < 3*limit {
				describe(child)
			}
		}
	}
	for u := range d.Units() {
		describe(u.Root())
		_, _, _ = slices.Collect(u.Rows()), u.Files(), u.Producer()
	}
	_, _, _ = d.Instances("clamp"), d.Types("Cart"), d.Globals("sold")
	return frames
}

func TestDamageNeverPanics(t *testing.T) {
	testprog.Long(t)
	r := rand.New(rand.NewPCG(1, 1))
	for _, good := range samples(t) {
		if d := good.open(); exercise(d) == 0 || d.Err() != nil || len(d.Instances("clamp")) != 3 {
			t.Fatalf("the undamaged sample gives too little, or %v", d.Err())
		}
		names, noticed := slices.Sorted(maps.Keys(good)), 0
		for range 400 {
			bad, name := maps.Clone(good), names[r.IntN(len(names))]
			data := bytes.Clone(good[name])
			for range 1 + r.IntN(4) {
				data[r.IntN(len(data))] = []byte{0, 1, 0x7f, 0x80, 0xff, byte(r.Uint32())}[r.IntN(6)]
			}
			if bad[name] = data; r.IntN(8) == 0 {
				bad[name] = data[:r.IntN(len(data))]
			}
			d := bad.open()
			if exercise(d); d.Err() != nil {
				noticed++
			}
		}
		if noticed == 0 {
			t.Error("no damage was ever reported")
		}
	}
}

// unit wraps entries in a DWARF 4 header of 11 bytes.
func unit(entries []byte) []byte {
	return append(append(binary.LittleEndian.AppendUint32(nil, uint32(7+len(entries))), 4, 0, 0, 0, 0, 0, 8), entries...)
}

func TestCyclesAndDepthEnd(t *testing.T) {
	const ref1 = 0x11
	abbrevs := []byte{
		1, byte(dwarf.TagCompileUnit), 1, 0, 0,
		2, byte(dwarf.TagSubprogram), 0, byte(dwarf.AttrAbstractOrigin), ref1, 0, 0,
		3, byte(dwarf.TagImportedUnit), 0, byte(dwarf.AttrImport), ref1, 0, 0,
		4, byte(dwarf.TagNamespace), 1, 0, 0, 0,
	}
	for name, test := range map[string]struct {
		entries []byte
		err     string
	}{
		"an entry is its own origin": {[]byte{1, 2, 12, 0}, "<nil>"},
		"a unit imports itself":      {[]byte{1, 3, 11, 3, 11, 0}, "<nil>"},
		"a million levels":           {append([]byte{1}, bytes.Repeat([]byte{4}, 1<<20)...), "nest too deeply"},
	} {
		d := sections{".debug_abbrev": abbrevs, ".debug_info": unit(test.entries)}.open()
		exercise(d)
		got := "<nil>"
		if d.Err() != nil {
			got = d.Err().Error()
		}
		if !strings.Contains(got, test.err) {
			t.Errorf("%s: Err() = %s, want %s", name, got, test.err)
		}
	}
}

func TestOverlappingTablesAreRefused(t *testing.T) {
	// Each unit starts one abbreviation further into one long table.
	const count = 20000
	s := sections{".debug_abbrev": append(bytes.Repeat([]byte{1, byte(dwarf.TagCompileUnit), 0, 0, 0}, count), 0)}
	for i := range uint32(count) {
		u := unit([]byte{1})
		binary.LittleEndian.PutUint32(u[6:], 5*i)
		s[".debug_info"] = append(s[".debug_info"], u...)
	}
	d := s.open()
	if n := len(slices.Collect(d.Units())); n > 100 || d.Err() == nil {
		t.Errorf("read %d units, with error %v", n, d.Err())
	}
}

// FuzzSection replaces one section of a real program.
func FuzzSection(f *testing.F) {
	all := samples(f)
	for i, s := range all {
		for name, data := range s {
			f.Add(uint8(i), name, data)
		}
	}
	f.Fuzz(func(_ *testing.T, sample uint8, name string, data []byte) {
		s := maps.Clone(all[int(sample)%len(all)])
		s[name] = data
		exercise(s.open())
	})
}
