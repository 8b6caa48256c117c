package inprocess

import (
	"bytes"
	"fmt"
	"os"

	"github.com/sonde-trace/sonde/internal/capture/inprocess/stream"
	"github.com/sonde-trace/sonde/internal/core/addr"
)

// A program may copy its own code. The jumps in a copy lead astray, unless it ends
// up at the original's address, as code that moves to huge pages does. So they are
// taken out of a copy that is about to become executable elsewhere, and put back if
// it is then moved onto the original.

// maxCopy bounds the memory that is searched.
const maxCopy = 1 << 30

// copied deals with a request about memory that may hold copies.
func (e *Engine) copied(r *request, life *stream.Life) (found bool) {
	start, size, target := addr.Runtime(r.Args[0]), min(r.Args[1], maxCopy), addr.Runtime(r.Args[2])
	memory, err := e.memoryOf(life, r)
	if err != nil {
		return false
	}
	var content []byte
	for _, o := range e.Objects(life) {
		if o.Jumps == nil || target != 0 && (target >= o.End || target+addr.Runtime(size) <= o.Start) {
			continue
		}
		if content == nil {
			content = make([]byte, size)
			n, _ := memory.ReadAt(content, int64(start)) // What cannot be read is no copy.
			content = content[:n]
		}
		if target != 0 {
			swapAll(memory, content, start, target, o.Jumps(), true)
			delete(e.copies, o)
		} else if restoreCopies(memory, content, start, o.Jumps()) {
			found, e.copies[o] = true, fmt.Sprintf("pid %d runs a copy of the code of %s, where probes cannot fire", life.PID, o.Path)
		}
	}
	return found
}

// restoreCopies finds the jumps in memory at start, by their bytes and those around them.
func restoreCopies(memory *os.File, content []byte, start addr.Runtime, jumps []stream.Jump) (found bool) {
	const key, around = 4, 12
	var begins [1 << 16]bool
	byKey := map[uint32][]*stream.Jump{}
	for i := range jumps {
		if j := &jumps[i]; len(j.New) >= key {
			begins[le.Uint16(j.New)], byKey[le.Uint32(j.New)] = true, append(byKey[le.Uint32(j.New)], j)
		}
	}
	for i := 0; i+key <= len(content); i++ {
		if !begins[le.Uint16(content[i:])] {
			continue
		}
		for _, j := range byKey[le.Uint32(content[i:])] {
			same := func(from, to int) bool {
				original := make([]byte, to-from)
				_, err := memory.ReadAt(original, int64(j.At)+int64(from))
				return err == nil && i+from >= 0 && bytes.HasPrefix(content[i+from:], original)
			}
			if same(-around, len(j.New)) || same(0, len(j.New)+around) || len(j.New) > key && same(0, len(j.New)) && i%pageSize == 0 {
				swapAll(memory, content, start, j.At-addr.Runtime(i), jumps, false)
				found = true
			}
		}
	}
	return found
}

// swapAll puts the jumps into, or takes them out of, a copy at start of the code at origin.
func swapAll(memory *os.File, content []byte, start, origin addr.Runtime, jumps []stream.Jump, in bool) {
	for _, j := range jumps {
		from, to := j.New, j.Old
		if in {
			from, to = to, from
		}
		if at := j.At - origin; at < addr.Runtime(len(content)) && bytes.HasPrefix(content[at:], from) {
			copy(content[at:], to)
			_, _ = memory.WriteAt(to, int64(start+at)) // It fails only for a process that is gone.
		}
	}
}

// noteCopies counts the copies that have stayed elsewhere as losses.
func (e *Engine) noteCopies() {
	for _, why := range e.copies {
		e.Untraced(why)
	}
	clear(e.copies)
}
