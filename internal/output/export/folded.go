package export

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/line"
)

type folded struct {
	profile
	out    *line.Buffer
	byTime bool
}

// Folded writes a line for each call path, as flame graph tools read it:
// "main;handle 30". The number is a count of calls or a sum of samples' periods,
// or else self time in nanoseconds.
func Folded(w io.Writer, byTime bool) Writer {
	return &folded{newProfile(false), line.NewBuffer(w), byTime}
}

func (f *folded) Close() error {
	f.nester.Close()
	names := make([]string, len(f.tree.Frames))
	for i, frame := range f.tree.Frames {
		names[i] = strings.ReplaceAll(text.Safe(frame.Name), ";", `\x3b`)
	}
	mixed := f.tree.Mixed()
	var path []int32
	for id, node := range f.tree.Nodes {
		weight := node.Weight
		if f.byTime {
			weight = uint64(node.Self)
		}
		if weight == 0 {
			continue
		}
		if path = f.tree.AppendPath(path[:0], int32(id)); !mixed {
			path = path[:len(path)-1]
		}
		b := f.out.Bytes
		for _, frame := range slices.Backward(path) {
			b = append(append(b, names[frame]...), ';')
		}
		b[len(b)-1] = ' '
		f.out.Bytes = append(strconv.AppendUint(b, weight, 10), '\n')
		if err := f.out.Spill(); err != nil {
			return err
		}
	}
	return f.out.Flush()
}
