package perfdata

import (
	"maps"
	"slices"

	"github.com/sonde-trace/sonde/internal/format/interop"
	"github.com/sonde-trace/sonde/internal/format/tracepoint"
)

// Close implements [event.Writer].
func (w *Writer) Close() error {
	if len(w.sources) == 0 { // perf wants at least one.
		w.add(source{}, "dummy")
	}
	dataSize := w.out.Pos() - dataOffset
	mask := w.writeFeatures()

	// Each source has one ID, and an entry that points to it.
	const entrySize = attrSize + sectionSize
	count := uint64(len(w.sources))
	idsOffset := uint64(fileHeaderSize)
	fits := idsOffset+count*(8+entrySize) <= dataOffset
	if !fits {
		idsOffset = w.out.Pos()
	}
	var table []byte
	for i := range count {
		table = le.AppendUint64(table, i+1)
	}
	for i, s := range w.sources {
		table = appendSection(w.appendAttribute(table, s), idsOffset+8*uint64(i), 8)
	}

	header := le.AppendUint64(le.AppendUint64([]byte(magic), fileHeaderSize), entrySize)
	header = appendSection(header, idsOffset+8*count, count*entrySize)
	header = appendSection(appendSection(header, dataOffset, dataSize), 0, 0)
	header = append(le.AppendUint64(header, mask), make([]byte, featureCount/8-8)...)
	if fits {
		header = append(header, table...)
	} else {
		w.out.Append(table)
	}
	return w.out.Finish(header)
}

func appendSection(dst []byte, offset, size uint64) []byte {
	return le.AppendUint64(le.AppendUint64(dst, offset), size)
}

func (w *Writer) appendAttribute(dst []byte, s source) []byte {
	class, sampleType := int32(typeSoftware), uint64(commonSample)
	if s.format != 0 {
		class, sampleType = typeTracepoint, sampleType|sampleRaw
	}
	if s.hasStack {
		sampleType |= sampleCallchain
	}
	const period, readFormat = 1, readID
	flags := uint64(flagMmap | flagMmap2 | flagComm | flagCommExec | flagTask | flagSampleIDAll)
	if !w.sawKernel { // Otherwise perf report warns that it has no map of the kernel.
		flags |= flagUserOnly
	}
	end := len(dst) + attrSize
	dst = appendPair(dst, class, attrSize)
	for _, n := range []uint64{s.format, period, sampleType, readFormat, flags} {
		dst = le.AppendUint64(dst, n)
	}
	return append(dst, make([]byte, end-len(dst))...)
}

// writeFeatures writes the table of features and their contents, and returns their mask.
func (w *Writer) writeFeatures() (mask uint64) {
	features := map[int][]byte{featureNames: w.names(), featureBuildIDs: w.buildIDTable()}
	features[featureCPUs] = appendPair(nil, 1, 1) // Events have no CPU, but newer versions of perf want a count.
	if slices.ContainsFunc(w.sources, func(s source) bool { return s.format != 0 }) {
		data := tracepoint.AppendStart(nil, "0.6")
		for block := tracepoint.Headers; block <= tracepoint.Comms; block++ {
			data = w.encoder.AppendBlock(data, block)
		}
		features[featureTracingData] = data
	}
	for feature, text := range map[int]string{featureHost: w.info.Host, featureRelease: w.info.Kernel, featureArch: interop.Machine(w.info.Arch)} {
		if text != "" {
			features[feature] = appendString(nil, text)
		}
	}
	if len(w.info.Command) > 0 {
		data := le.AppendUint32(nil, uint32(len(w.info.Command)))
		for _, word := range w.info.Command {
			data = appendString(data, word)
		}
		features[featureCommand] = data
	}
	if !w.info.Start.IsZero() {
		const version, monotonic = 1, 1
		features[featureClock] = le.AppendUint64(le.AppendUint64(appendPair(nil, version, monotonic), uint64(w.info.Start.UnixNano())), 0)
	}

	order := slices.Sorted(maps.Keys(features))
	offset := w.out.Pos() + sectionSize*uint64(len(order))
	for _, feature := range order {
		w.out.Append(appendSection(nil, offset, uint64(len(features[feature]))))
		mask, offset = mask|1<<feature, offset+uint64(len(features[feature]))
	}
	for _, feature := range order {
		w.out.Append(features[feature])
	}
	return mask
}

func appendString(dst []byte, s string) []byte {
	padded := appendPadded(nil, s)
	return append(le.AppendUint32(dst, uint32(len(padded))), padded...)
}

func (w *Writer) names() []byte {
	data := appendPair(nil, int32(len(w.sources)), attrSize)
	for i, s := range w.sources {
		data = le.AppendUint64(appendString(le.AppendUint32(w.appendAttribute(data, s), 1), s.name), uint64(i+1))
	}
	return data
}

// buildIDTable repeats the mappings' build IDs for perf archive, and for versions before 5.12.
func (w *Writer) buildIDTable() (data []byte) {
	for _, path := range slices.Sorted(maps.Keys(w.buildIDs)) {
		if w.buildIDs[path] == "" {
			continue
		}
		var id [24]byte
		id[maxBuildID] = byte(copy(id[:], w.buildIDs[path]))
		const host = 1<<32 - 1
		entry := appendPadded(append(le.AppendUint32(w.begin(0, modeUser|miscBuildIDSize), host), id[:]...), path)
		le.PutUint16(entry[6:], uint16(len(entry)))
		data = append(data, entry...)
	}
	return data
}
