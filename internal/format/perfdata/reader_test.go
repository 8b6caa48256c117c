package perfdata

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/format/interop/interoptest"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// recording makes up what perf would write for one event, cpu-clock.
type recording struct {
	order                binary.ByteOrder
	extraFields, regMask uint64
}

var little = recording{order: binary.LittleEndian, extraFields: sampleCallchain}

func (r recording) attr() []byte {
	flags := uint64(flagSampleIDAll)
	if r.order == binary.BigEndian {
		flags = bits.Reverse64(flags)
	}
	return pack(r.order, []uint32{typeSoftware, 96}, []uint64{0, 10, sampleIP | sampleTID | sampleTime | r.extraFields, 0, flags, 0, 0, 0, 0, r.regMask, 0})
}

func (r recording) magic() []byte { return pack(r.order, le.Uint64([]byte(magic))) }

func (r recording) pipe(records ...[]byte) []byte {
	return slices.Concat(r.magic(), pack(r.order, uint64(pipeHeaderSize)), packRecord(r.order, recordAttr, 0, r.attr()), slices.Concat(records...))
}

// file has a build-ID table with /bin/a in it.
func (r recording) file(records ...[]byte) []byte {
	const entrySize, dataStart = 96 + sectionSize, fileHeaderSize + 96 + sectionSize
	data := slices.Concat(records...)
	size, table := uint64(len(data)), packRecord(r.order, 0, modeUser, int32(-1), [24]byte{1, 2, 3, 4, 5, 6, 7, 8}, "/bin/a")
	return pack(r.order, r.magic(), []uint64{fileHeaderSize, entrySize, fileHeaderSize, entrySize, dataStart, size, 0, 0, 1 << featureBuildIDs, 0, 0, 0},
		r.attr(), []uint64{0, 0}, data, dataStart+size+sectionSize, uint64(len(table)), table)
}

func (r recording) sample(time uint64, tid int32, chain ...uint64) []byte {
	return packRecord(r.order, recordSample, modeUser, uint64(0x1100), tid/10*10, tid, time, uint64(len(chain)), chain)
}

func (r recording) other(kind RecordType, misc uint16, time uint64, parts ...any) []byte {
	return packRecord(r.order, kind, misc, append(parts, uint64(0), time)...)
}

func (r recording) task(kind RecordType, time uint64, tid, parent int32) []byte {
	return r.other(kind, 0, time, []int32{tid / 10 * 10, parent / 10 * 10, tid, parent}, time)
}

func (r recording) round() []byte { return packRecord(r.order, recordFinishedRound, 0) }

// story is out of order, as if from two CPUs. Thread 11 outlives its process's first.
func (r recording) story() [][]byte {
	return [][]byte{
		r.other(RecordComm, 0, 0, []int32{10, 10}, "sh"),
		r.other(RecordMmap, modeUser|miscCutSnapshot, 0, []int32{10, 10}, []uint64{0x1000, 0x1000, 0}, "/bin/a"),
		r.sample(30, 11, contextKernel, 0xffffffff81000000, contextUser, 0x1100, 0x1200),
		r.task(RecordFork, 20, 11, 10),
		r.round(),
		r.task(RecordExit, 25, 10, 10),
		r.task(RecordFork, 40, 20, 11),
		r.other(RecordComm, miscCommExec, 50, []int32{20, 20}, "ls"),
		r.round(),
		r.sample(45, 20),
		r.sample(60, 20),
		r.other(RecordLost, 0, 61, []uint64{0, 5}),
		r.task(RecordExit, 70, 11, 10),
		r.other(RecordLostSamples, 0, 0, uint64(7)),
	}
}

const storyEvents = `
	0 map 10 1000-2000 /bin/a%s
	note: perf ran out of time while listing the mappings of process 10
	30 sample sh/10/11 cpu-clock() at 1100 period 10 kernel [ffffffff81000000] stack [1100 1200]
	note: addresses in the kernel have no names
	40 fork 20 from 10
	45 sample sh/20/20 cpu-clock() at 1100 period 10
	50 exec 20
	60 sample ls/20/20 cpu-clock() at 1100 period 10
	61 lost 5
	70 exit 10
	70 lost 2`

func open(data []byte) (event.Reader, error) { return Open(bytes.NewReader(data), int64(len(data))) }

func mustOpen(t interoptest.Failer, data []byte) event.Reader {
	t.Helper()
	r, err := open(data)
	if err != nil {
		t.Fatalf("opening: %v", err)
	}
	return r
}

// compress packs records into one unfinished zstd frame, in pieces that ignore their bounds.
func compress(kind RecordType, records [][]byte) (out [][]byte) {
	var packed bytes.Buffer
	z, _ := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
	for piece := range slices.Chunk(slices.Concat(records...), 50) {
		_, _ = z.Write(piece)
		_ = z.Flush()
		for part := range slices.Chunk(packed.Bytes(), 21) {
			if kind == recordCompressed2 {
				part = pack(le, uint64(len(part)), part, []byte{0, 0, 0})
			}
			out = append(out, packRecord(le, kind, 0, part), packRecord(le, 79, 0, uint64(0)))
		}
		packed.Reset()
	}
	return out
}

func TestStory(t *testing.T) {
	big := recording{order: binary.BigEndian, extraFields: sampleCallchain}
	const id = " 0102030405060708"
	for name, tt := range map[string]struct {
		data []byte
		id   string
	}{
		"file": {little.file(little.story()...), id}, "big-endian file": {big.file(big.story()...), id},
		"pipe": {little.pipe(little.story()...), ""}, "big-endian pipe": {big.pipe(big.story()...), ""},
		"zstd":        {little.file(compress(recordCompressed, little.story())...), id},
		"padded zstd": {little.pipe(compress(recordCompressed2, little.story())...), ""},
	} {
		t.Run(name, func(t *testing.T) { interoptest.Expect(t, mustOpen(t, tt.data), fmt.Sprintf(storyEvents, tt.id)) })
	}
}

func TestLivePipeThatEndsEarly(t *testing.T) {
	r, err := OpenPipe(iotest.OneByteReader(bytes.NewReader(little.pipe(little.sample(1, 10), little.round(), little.round(), little.sample(2, 10)))))
	if err != nil {
		t.Fatal(err)
	}
	interoptest.Expect(t, r, `
		0 tick 0
		1 sample /10/10 cpu-clock() at 1100 period 10
		1 tick 0
		2 sample /10/10 cpu-clock() at 1100 period 10
		note: the file is cut short`)
}

// Each round may hold records as old as the newest of the round before last.
func TestRoundsAreSorted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records [][]byte
		var want []uint64
		var floor, newest uint64 = 1, 1
		for _, round := range rapid.SliceOf(rapid.SliceOf(rapid.Uint64Range(0, 50))).Draw(t, "rounds") {
			before := newest
			for _, delay := range round {
				records, want, newest = append(records, little.sample(floor+delay, 10)), append(want, floor+delay), max(newest, floor+delay)
			}
			records, floor = append(records, little.round()), before
		}
		var got []uint64
		for _, line := range interoptest.ReadAll(t, mustOpen(t, little.pipe(records...))) {
			var time uint64
			_, _ = fmt.Sscan(line, &time)
			got = append(got, time)
		}
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestFileWithoutRoundsIsNotHeldWhole(t *testing.T) {
	testprog.Long(t)
	var s sorter
	record := make([]byte, 1<<20)
	for time := range uint64(maxUnsorted>>20 + 1) {
		if s.add(entry{time: 1000 - time, record: record}); s.ready > 0 {
			if first := s.pop(); first.time != 1000-time {
				t.Errorf("the first is at %d, want %d", first.time, 1000-time)
			}
			return
		}
	}
	t.Error("nothing became ready")
}

func TestDeferredCallChains(t *testing.T) {
	const kernel = 0xffffffff81000000
	waiting := func(time, cookie uint64) []byte {
		return little.sample(time, 10, contextKernel, kernel, contextDeferred, cookie)
	}
	interoptest.Expect(t, mustOpen(t, little.pipe(
		waiting(1, 7), waiting(2, 7), little.round(), little.sample(3, 20), little.round(), little.round(), waiting(4, 9),
		little.other(recordDeferred, modeUser, 5, []uint64{7, 2, 0x1100, 0x1200}), little.round(), little.round(),
	)), `
		1 sample /10/10 cpu-clock() at 1100 period 10 kernel [ffffffff81000000] stack [1100 1200]
		note: addresses in the kernel have no names
		2 sample /10/10 cpu-clock() at 1100 period 10 kernel [ffffffff81000000] stack [1100 1200]
		3 sample /20/20 cpu-clock() at 1100 period 10
		4 sample /10/10 cpu-clock() at 1100 period 10 kernel [ffffffff81000000]
		note: some samples have no user stack`)
}

// From Linux 6.12, the counters of a sampled group are inherited: every thread counts from zero under one ID.
func TestGroupReadings(t *testing.T) {
	for flags, want := range map[uint64][]uint64{flagInherit: {100, 7, 50, 3, 20}, 0: {100, 7, 143, 10, 20}} {
		attr := pack(le, []uint32{typeSoftware, 64}, []uint64{0, 10, sampleIP | sampleTID | sampleTime | sampleRead, readGroup | readID, flags | flagSampleIDAll, 0, 0})
		reading := func(time uint64, tid int32, value uint64) []byte {
			return packRecord(le, recordSample, modeUser, uint64(0x1100), int32(10), tid, time, []uint64{1, value, 42})
		}
		last := map[uint64]uint64{flagInherit: 20, 0: 30}[flags]
		r := mustOpen(t, slices.Concat(little.magic(), pack(le, uint64(pipeHeaderSize)), packRecord(le, recordAttr, 0, attr, uint64(42)),
			reading(1, 10, 100), reading(2, 11, 7), reading(3, 10, 150), reading(4, 11, 10), little.task(RecordFork, 5, 11, 10), reading(6, 11, last)))
		var got []uint64
		for e := (event.Event{}); r.Read(&e) == nil; {
			got = append(got, e.Count)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with the flags %#x the periods are %v, want %v", flags, got, want)
		}
	}
}

func TestRegistersAndStack(t *testing.T) {
	for arch, tt := range map[addr.Arch]struct{ mask, pc, sp, fp uint64 }{
		addr.AMD64: {0xff0fff, 8, 7, 6}, addr.ARM64: {1<<33 - 1, 32, 31, 29},
	} {
		rec := recording{le, sampleUserRegs | sampleUserStack, tt.mask}
		regs := make([]uint64, bits.OnesCount64(tt.mask))
		for i := range regs {
			regs[i] = uint64(i)
		}
		r := mustOpen(t, rec.pipe(packRecord(le, recordSample, modeUser, []uint64{1, 1, 1, 2}, regs, uint64(8), []byte("abcdefgh"), uint64(3))))
		var e event.Event
		if err := r.Read(&e); err != nil || e.Thread == nil || r.Info().Arch != arch {
			t.Fatalf("%s: %v, %+v", arch, err, e)
		}
		if got := e.Thread.Regs; got[arch.PC()] != tt.pc || got[arch.SP()] != tt.sp || got[arch.FP()] != tt.fp || string(e.Thread.Memory) != "abc" {
			t.Errorf("%s: %+v", arch, e.Thread)
		}
	}
}

func TestCuts(t *testing.T) {
	testprog.Long(t)
	records := little.story()[1:] // Leave out the name, which a cut fork would not pass on.
	for _, data := range [][]byte{little.file(records...), little.file(compress(recordCompressed, records)...)} {
		if useful := interoptest.CheckCuts(t, data, 0, open); useful < 200 {
			t.Errorf("only %d cuts gave events", useful)
		}
	}
}

func TestKilledRecorder(t *testing.T) {
	data := little.file(little.sample(5, 10), little.sample(6, 10))
	le.PutUint64(data[48:], 0)
	interoptest.Expect(t, mustOpen(t, data[:fileHeaderSize+112+60]), `
		note: perf did not finish this file
		5 sample /10/10 cpu-clock() at 1100 period 10
		note: the file is cut short`)
	interoptest.Expect(t, mustOpen(t, little.file()), "")
}

func TestAbsurdNumbers(t *testing.T) {
	for name, offset := range map[string]int{"entry size": 16, "attributes": 24, "their size": 32, "data": 40, "attribute": 104, "IDs": 208} {
		data := little.file(little.story()...)
		le.PutUint64(data[offset:], 1<<60)
		if _, err := open(data); err == nil {
			t.Errorf("an absurd number for %s was accepted", name)
		}
	}
	chain := little.sample(5, 10, 1)
	le.PutUint64(chain[32:], 1<<61+1)
	interoptest.Expect(t, mustOpen(t, little.pipe(chain, packRecord(le, recordTracingData, 0, uint32(1<<31)))), `
		note: damaged records are skipped
		0 lost 1
		note: the file is cut short or damaged`)
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		events, lines := interoptest.Trace(t)
		var file interoptest.File
		interoptest.Write(t, NewWriter(&file, &event.Info{}), events)
		interoptest.CheckRoundTrip(t, mustOpen(t, file.Data), events, lines)
	})
}

func TestWriteHistoryAndManySources(t *testing.T) {
	events := []event.Event{
		{Kind: event.Exec, Time: 1, PID: 5, Comm: "a"},
		{Kind: event.Map, Time: 2, PID: 5, Mapping: &event.Mapping{Start: 0x1000, End: 0x2000, Path: "/a", BuildID: "\x01\x02"}},
		{Kind: event.Map, Time: 2, PID: 5, Mapping: &event.Mapping{Start: 0x2000, End: 0x3000, Path: "/b", BuildID: addr.BuildID(strings.Repeat("x", 32))}},
		{Kind: event.Fork, Time: 3, PID: 6, Parent: 5},
		{Kind: event.Call, Time: 3, Flags: event.Hidden, Schema: &event.Schema{Name: "hidden"}},
		{Kind: event.Exit, Time: 4, PID: 6},
	}
	want := "1 exec 5\n2 map 5 1000-2000 /a 0102\n2 map 5 2000-3000 /b\n3 fork 6 from 5\n4 exit 6"
	for i := range 100 { // Their attributes do not fit ahead of the data.
		events = append(events, event.Event{Kind: event.Sample, Time: 5, PID: 5, TID: 5, Count: 9, Schema: &event.Schema{Name: fmt.Sprint("s", i)}})
		want += fmt.Sprintf("\n5 sample a/5/5 s%d() period 9", i)
	}
	var file interoptest.File
	w := NewWriter(&file, &event.Info{Host: "box", Arch: addr.ARM64})
	interoptest.Write(t, w, events)
	r := mustOpen(t, file.Data)
	interoptest.Expect(t, r, want)
	if got := w.Omitted(); len(got) != 1 || !strings.Contains(got[0], "20 bytes") || r.Info().Host != "box" || r.Info().Arch != addr.ARM64 {
		t.Errorf("omitted %q; %+v", got, r.Info())
	}
}

func FuzzReader(f *testing.F) {
	f.Add(little.file(little.story()...))
	f.Add(little.pipe(compress(recordCompressed2, little.story())...))
	f.Add(recording{le, 1<<17 - 1, 0xff0fff}.pipe(packRecord(le, recordSample, modeKernel, make([]uint64, 40))))
	var file interoptest.File
	interoptest.Write(f, NewWriter(&file, &event.Info{Command: []string{"a"}}), []event.Event{{Kind: event.Return, Schema: &event.Schema{Name: "f"}}})
	f.Add(file.Data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, err := open(data); err == nil {
			interoptest.ReadAll(t, r)
		}
	})
}
