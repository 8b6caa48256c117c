package export

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/paths"
)

// Fields of Profile, in pprof's proto/profile.proto. Those of the small
// messages inside it are named where they are written.
const (
	profileSampleType  = 1
	profileSample      = 2
	profileMapping     = 3
	profileLocation    = 4
	profileFunction    = 5
	profileString      = 6
	profileTime        = 9
	profileComment     = 13
	profileDefaultType = 14
)

type pprof struct {
	profile
	zip *gzip.Writer
	out *line.Buffer

	start     time.Time
	strings   map[string]uint64
	functions map[[2]string]uint64
	locations map[string]uint64 // by the IDs of their frames
	mappings  map[object]uint64
	objects   []object
	limits    []addr.Offset // for each object
	key       []byte

	programs map[int32]*program // by process, in the current trace
	busiest  *program
}

type object struct {
	path    string
	buildID addr.BuildID
}

// program is the executable of a process.
type program struct {
	object
	events int
}

// Pprof writes a profile with two values for each call path: a count, and self
// time. If it has samples with periods, a third is the sum of those. Addresses
// are offsets in their files.
func Pprof(w io.Writer) Writer {
	zip := gzip.NewWriter(w)
	p := &pprof{
		profile: newProfile(true), zip: zip, out: line.NewBuffer(zip),
		strings: map[string]uint64{}, functions: map[[2]string]uint64{},
		locations: map[string]uint64{}, mappings: map[object]uint64{}, programs: map[int32]*program{},
	}
	p.str("")
	return p
}

func (p *pprof) Begin(info *event.Info) {
	p.profile.Begin(info)
	p.programs = map[int32]*program{}
	if p.start.IsZero() && info.Format == "sonde" {
		p.start = info.Start
	}
	if len(info.Command) > 0 {
		p.putNumber(profileComment, p.str(info.Host+": "+strings.Join(info.Command, " ")))
	}
}

// Write also finds the executable with the most events: pprof takes the first
// mapping for the main binary.
func (p *pprof) Write(e *event.Event) error {
	switch running := p.programs[e.PID]; {
	case e.Flags&event.Warning != 0:
		p.putNumber(profileComment, p.str("warning: "+e.Text))
	case e.Kind == event.Exec || e.Kind == event.Exit:
		delete(p.programs, e.PID)
	case e.Kind == event.Fork:
		p.programs[e.PID] = p.programs[e.Parent]
	case e.Kind == event.Map && running == nil && e.PID > 0:
		if m := e.Mapping; strings.HasPrefix(m.Path, "/") && !strings.HasSuffix(m.Path, ".so") && !strings.Contains(m.Path, ".so.") {
			p.programs[e.PID] = &program{object: object{m.Path, m.BuildID}}
		}
	case e.Kind.HasSchema() && running != nil:
		if running.events++; p.busiest == nil || running.events > p.busiest.events {
			p.busiest = running
		}
	}
	return p.profile.Write(e)
}

func (p *pprof) put(field int, m message) { p.out.Bytes = message(p.out.Bytes).bytes(field, m) }

func (p *pprof) putNumber(field int, n uint64) { p.out.Bytes = message(p.out.Bytes).number(field, n) }

// str returns a string's index in the table. pprof prints names as they are, so
// they are made safe for a terminal.
func (p *pprof) str(s string) uint64 {
	id, ok := p.strings[s]
	if !ok {
		id = uint64(len(p.strings))
		p.strings[s] = id
		p.put(profileString, message(text.Safe(s)))
	}
	return id
}

func (p *pprof) Close() error {
	p.nester.Close()
	const kind, unit = 1, 2
	p.put(profileSampleType, message{}.number(kind, p.str("count")).number(unit, p.str("count")))
	p.put(profileSampleType, message{}.number(kind, p.str("time")).number(unit, p.str("nanoseconds")))
	timed, mixed := false, p.tree.Mixed()
	weighted := slices.ContainsFunc(p.tree.Nodes, func(n paths.Node) bool { return n.Weight != n.Count })
	if weighted {
		p.put(profileSampleType, message{}.number(kind, p.str("period")).number(unit, p.str("count")))
	}
	if p.busiest != nil {
		p.mapping(&paths.Frame{Object: p.busiest.path, BuildID: p.busiest.buildID})
	}
	var path []int32
	for id, node := range p.tree.Nodes {
		if node.Count > 0 {
			timed = timed || node.Self > 0
			path = p.tree.AppendPath(path[:0], int32(id))
			p.putSample(node, path, mixed, weighted)
		}
		if err := p.out.Spill(); err != nil {
			return err
		}
	}
	p.putMappings()
	shown := "count"
	if timed {
		shown = "time"
	} else if weighted {
		shown = "period"
	}
	p.putNumber(profileDefaultType, p.str(shown))
	if !p.start.IsZero() {
		p.putNumber(profileTime, uint64(p.start.UnixNano()))
	}
	return errors.Join(p.out.Flush(), p.zip.Close())
}

func (p *pprof) putSample(node paths.Node, path []int32, labelled, weighted bool) {
	const locations, values, label, labelKey, labelText = 1, 2, 3, 1, 2
	root, path := path[len(path)-1], path[:len(path)-1]
	m, start := message{}.begin(locations)
	for len(path) > 0 {
		n := 1
		for n < len(path) && p.tree.Frames[path[n-1]].Inlined {
			n++
		}
		m, path = binary.AppendUvarint(m, p.location(path[:n])), path[n:]
	}
	m = m.end(start).number(values, node.Count).number(values, uint64(node.Self))
	if weighted {
		m = m.number(values, node.Weight)
	}
	if labelled {
		m = m.bytes(label, message{}.number(labelKey, p.str("event")).number(labelText, p.str(p.tree.Frames[root].Name)))
	}
	p.put(profileSample, m)
}

// location returns the ID for one address: its inlined frames, then the one that holds them.
func (p *pprof) location(frames []int32) uint64 {
	const locationID, mapping, address, lines, lineFunction, lineNumber = 1, 2, 3, 4, 1, 2
	p.key = p.key[:0]
	for _, f := range frames {
		p.key = binary.AppendUvarint(p.key, uint64(f))
	}
	if id, ok := p.locations[string(p.key)]; ok {
		return id
	}
	id := uint64(len(p.locations) + 1)
	p.locations[string(p.key)] = id
	m := message{}.number(locationID, id)
	if f := &p.tree.Frames[frames[0]]; f.Object != "" {
		m = m.number(mapping, p.mapping(f)).number(address, uint64(f.Offset))
	}
	for _, frame := range frames {
		f := &p.tree.Frames[frame]
		m = m.bytes(lines, message{}.number(lineFunction, p.function(f)).number(lineNumber, uint64(f.Line)))
	}
	p.put(profileLocation, m)
	return id
}

// function leaves the system name out, since pprof would shorten a name that
// equals it, and so merge the instances of a template.
func (p *pprof) function(f *paths.Frame) uint64 {
	const functionID, name, file = 1, 2, 4
	id, ok := p.functions[[2]string{f.Name, f.File}]
	if !ok {
		id = uint64(len(p.functions) + 1)
		p.functions[[2]string{f.Name, f.File}] = id
		p.put(profileFunction, message{}.number(functionID, id).number(name, p.str(f.Name)).number(file, p.str(f.File)))
	}
	return id
}

func (p *pprof) mapping(f *paths.Frame) uint64 {
	o := object{f.Object, f.BuildID}
	id := grow.Entry(&p.mappings, o, func() uint64 {
		p.objects, p.limits = append(p.objects, o), append(p.limits, 0)
		return uint64(len(p.objects))
	})
	p.limits[id-1] = max(p.limits[id-1], f.Offset+1)
	return id
}

func (p *pprof) putMappings() {
	const mappingID, limit, file, buildID, hasFunctions, hasFiles, hasLines, hasInlines = 1, 3, 5, 6, 7, 8, 9, 10
	for i, o := range p.objects {
		p.put(profileMapping, message{}.number(mappingID, uint64(i+1)).number(limit, uint64(p.limits[i])).
			number(file, p.str(o.path)).number(buildID, p.str(o.buildID.String())).
			number(hasFunctions, 1).number(hasFiles, 1).number(hasLines, 1).number(hasInlines, 1))
	}
}
