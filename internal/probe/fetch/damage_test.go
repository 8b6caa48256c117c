package fetch

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/object/elffile"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/probe/varloc"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// sample is a program, and the offsets of the bytes that describe its types and variables.
type sample struct {
	file    []byte
	offsets []uint64
}

func samples(t testing.TB) (all []sample) {
	t.Helper()
	source := filepath.Join(testprog.Root(), "test", "values", "testdata", "shapes.c")
	for _, compiler := range []string{"gcc", "clang-19"} {
		data, err := os.ReadFile(testprog.NewDir(t, nil).Build("prog", compiler+" -g -O2 "+source))
		testprog.Check(t, err)
		file, err := elf.NewFile(bytes.NewReader(data))
		testprog.Check(t, err)
		s := sample{file: data}
		for _, section := range file.Sections {
			for i := range section.Size {
				if section.Name == ".debug_info" || strings.HasPrefix(section.Name, ".debug_loc") {
					s.offsets = append(s.offsets, section.Offset+i)
				}
			}
		}
		all = append(all, s)
	}
	return all
}

// readAll applies patches of a two-byte position and a new byte. Then it plans
// and reads every function's values, and returns how many there were.
func (s sample) readAll(t testing.TB, patches []byte) (count int) {
	t.Helper()
	data := bytes.Clone(s.file)
	for ; len(patches) >= 3; patches = patches[3:] {
		data[s.offsets[int(binary.LittleEndian.Uint16(patches))%len(s.offsets)]] = patches[2]
	}
	file, err := elffile.FromBytes(data, "prog")
	testprog.Check(t, err)
	m := module.New(file, nil)
	defer m.Close()
	probe, err := spec.Parse(`f%return($vars, grid, *r@exit, (struct req *)$arg1) if r->path ~ "/*"`)
	testprog.Check(t, err)
	planner := NewPlanner(probe, m, eval.Limits{Str: 16, Elems: 4, Depth: 3}, plantarget.Uprobe{})
	for _, function := range m.DWARF().InstancesFunc(func(string) bool { return true }) {
		entry, _ := function.EntryPC()
		for _, at := range []varloc.Point{{PC: entry, AtEntry: true}, {PC: entry + 12, IsLine: true, Scopes: m.DWARF().Scopes(entry + 12)}} {
			at.Function = function
			call, err := planner.Return(at, false)
			testprog.Check(t, err)
			var pass interp.Pass
			pass.Reset(filled{})
			for _, shape := range call.Fetches {
				pass.Append(nil, shape)
			}
			count += len(planner.Variables(at))
		}
	}
	_ = planner.Unknown()
	return count
}

func TestDamageNeverPanics(t *testing.T) {
	testprog.Long(t)
	r := rand.New(rand.NewPCG(1, 1))
	for _, s := range samples(t) {
		if count := s.readAll(t, nil); count < 80 {
			t.Fatalf("the undamaged sample has only %d variables", count)
		}
		for range 150 {
			s.readAll(t, binary.LittleEndian.AppendUint64(nil, r.Uint64()))
		}
	}
}

func FuzzDamage(f *testing.F) {
	all := samples(f)
	f.Add(uint8(0), []byte{40, 1, 0})
	f.Add(uint8(1), []byte{90, 2, 0xff, 3, 3, 0x80})
	f.Fuzz(func(t *testing.T, which uint8, patches []byte) { all[int(which)%len(all)].readAll(t, patches) })
}

// filled is a process whose registers and memory all hold the same byte.
type filled struct{}

const filler = 0x0101010101010101

func (filled) Reg(addr.Reg) uint64                 { return filler }
func (filled) Bias() uint64                        { return 0 }
func (filled) ThreadPointer() uint64               { return filler }
func (filled) TID() uint64                         { return 1 }
func (filled) Read(_ uint64, n int, _ bool) []byte { return bytes.Repeat([]byte{1}, n) }
