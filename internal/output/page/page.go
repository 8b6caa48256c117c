// Package page writes a trace as one HTML file that works offline: a summary, a
// timeline, a flame graph, a table of functions and the mapping history.
//
// It reads the events once, in bounded memory. The table and the flame graph
// count every call. The timeline keeps the longest calls and a random choice of
// instants, and shows the rest as blocks; the page says what it left out.
package page

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/output/calls"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/paths"
	"github.com/sonde-trace/sonde/internal/output/stats"
	"github.com/sonde-trace/sonde/internal/output/view"
)

// Limits that keep the page under 15 MB.
const (
	maxNotes     = 50
	maxProbes    = 500
	maxPaths     = 1 << 18
	maxGaps      = 1000
	maxMappings  = 3000
	maxNoteBytes = 2000
)

// Options say what else the page shows.
type Options struct {
	// Slower, if positive, keeps only the calls that took longer.
	Slower time.Duration
	// Selection describes the events that were left out before they got here.
	Selection string
	// From leaves out the events before it.
	From *event.Time
	// Mappings and Grids are called once, after the last event.
	Mappings func() []event.MappingSpan
	Grids    func() []view.Grid
}

type page struct {
	Options
	w    io.Writer
	info *event.Info

	nester    calls.Nester
	table     *stats.Table
	flame     *flame
	timeline  timeline
	functions []function // by ID
	details   details

	started     bool
	origin, end event.Time
	first, last event.Time // of the calls that are shown
	early       int        // of those, how many began before From
	events      uint64
	missing     uint64 // values that could not be read
	unfinished  uint64
	gaps        calls.Gaps
	gapTimes    []event.Time
	notes       []string
	leftOut     []string
}

// New returns a writer that writes the page to w when it is closed.
func New(w io.Writer, info *event.Info, o Options) event.Writer {
	p := &page{Options: o, w: w, info: info, flame: newFlame(o.Slower > 0), first: math.MaxInt64, started: info.Format == "sonde"}
	p.nester = calls.Nester{Visitor: p, Slower: o.Slower}
	p.table = stats.NewTable(&p.nester.Functions)
	p.details.stacks = paths.NewTree(true, maxStackNodes)
	p.timeline = newTimeline(&p.details)
	if o.From != nil {
		return &fromFilter{p, new(calls.Nester)}
	}
	return p
}

func (p *page) Write(e *event.Event) error {
	switch {
	case e.Kind == event.Note:
		p.nester.Add(e)
		if note := cut(text.Safe(e.Text), maxNoteBytes); e.Flags&event.Hidden == 0 && len(p.notes) < maxNotes && !slices.Contains(p.notes, note) {
			p.notes = append(p.notes, note)
		}
		return nil
	case e.Kind == event.Lost:
		p.gaps.Add(e)
		if len(p.gapTimes) < maxGaps {
			p.gapTimes = append(p.gapTimes, e.Time)
		}
	case e.Kind.HasSchema():
		if !p.started {
			p.started, p.origin = true, e.Time-event.Time(e.Duration)
			p.timeline.origin = p.origin
		}
		if line.Shown(e) && (p.Slower <= 0 || e.Duration > p.Slower) {
			p.events++
		}
	}
	p.end = max(p.end, e.Time)
	p.nester.Add(e)
	return nil
}

func (p *page) Open(c *calls.Call) { p.flame.Open(c) }

func (p *page) Finish(c *calls.Call) {
	if p.From != nil && c.Start < *p.From {
		if !c.Counted() { // It only holds those inside it.
			p.flame.Finish(c)
			return
		}
		p.early++
	}
	p.first, p.last = min(p.first, c.Start), max(p.last, c.End)
	if c.Ending == calls.Unfinished {
		p.unfinished++
	}
	p.table.Finish(c)
	p.flame.Finish(c)
	p.timeline.add(c)
	for data := c.Data; len(data) > 0; {
		var v value.Value
		if v, data = value.Next(data); v.Kind == value.Missing {
			p.missing++
		}
	}
	if c.Counted() && c.Ending.HasDuration() {
		grow.At(&p.functions, c.Function.ID).add(c, &p.details)
	}
}

// data is what the page's scripts read; assets/common.js describes it. Times are
// nanoseconds from Origin, and all text is escaped as for a terminal.
type data struct {
	Title      string        `json:"title"`
	Facts      [][2]string   `json:"facts"`
	Origin     string        `json:"origin"` // too large for a JavaScript number
	Duration   int64         `json:"duration"`
	Selected   int64         `json:"selected"` // the duration of what the page shows
	Events     uint64        `json:"events"`
	Lost       string        `json:"lost"`
	Missing    uint64        `json:"missing"`
	Unfinished uint64        `json:"unfinished"`
	Probes     []string      `json:"probes"`
	Gaps       []int64       `json:"gaps"`
	Warnings   []string      `json:"warnings"`
	LeftOut    []string      `json:"leftOut"`
	Names      []string      `json:"names"`
	Functions  []functionRow `json:"functions"`
	Timeline   timelineData  `json:"timeline"`
	Stacks     treeData      `json:"stacks"`
	Flame      treeData      `json:"flame"`
	Grids      []view.Grid   `json:"grids"`
	Mappings   []mappingRow  `json:"mappings"`
}

type mappingRow struct {
	PID     int32  `json:"pid"`
	Range   string `json:"range"`
	Path    string `json:"path"`
	BuildID string `json:"buildID"`
	From    int64  `json:"from"`
	To      *int64 `json:"to"`
	// Times has the same two as `sonde maps` prints them: they may lie further from the origin than a JavaScript number is exact.
	Times [2]string `json:"times"`
}

func (p *page) Close() error {
	p.nester.Close()
	var names nameTable
	d := data{
		Title: cmp.Or(shorten(strings.Join(p.info.Command, " ")), p.info.Format+" trace"), Facts: p.facts(),
		Origin: strconv.FormatInt(int64(p.origin), 10), Duration: int64(max(0, p.end-p.origin)),
		Events: p.events, Lost: grouped(p.gaps.Lost), Missing: p.missing, Unfinished: p.unfinished, Warnings: p.warnings(),
	}
	if d.Selected = d.Duration; p.Selection != "" {
		if p.From != nil {
			p.first = max(p.first, *p.From)
		}
		d.Selected = int64(max(p.first, p.last) - p.first)
	}
	if p.early > 0 {
		p.leaveOut("%s of the calls began before --from. Their whole durations count, and their time before it counts as self time.", p.early)
	}
	if p.gaps.Uncounted {
		d.Lost = "over " + d.Lost
	}
	for _, probe := range p.info.Probes[:min(len(p.info.Probes), maxProbes)] {
		d.Probes = append(d.Probes, shorten(probe))
	}
	if len(p.info.Probes) > maxProbes {
		p.leaveOut("The probes are the first %s of %s.", maxProbes, len(p.info.Probes))
	}
	for _, t := range p.gapTimes {
		d.Gaps = append(d.Gaps, int64(t-p.origin))
	}
	d.Functions = p.functionRows(&names)
	d.Timeline = p.timeline.data(&names, p.leaveOut)
	d.Stacks = p.details.shown
	d.Flame = p.flame.data(&names, p.leaveOut)
	d.Mappings, d.Grids = p.mappingRows(), p.grids()
	if p.details.stacks.Shortened {
		p.leaveOut("There are too many different stacks to keep, so some calls show only part of theirs.")
	}
	if names.cut > 0 {
		p.leaveOut("%s very long names lack their middle, which the search does not see.", names.cut)
	}
	d.Names, d.LeftOut = names.list, p.leftOut
	return render(p.w, &d)
}

// warnings says what the recording itself lacks.
func (p *page) warnings() []string {
	var warnings []string
	if lost := p.gaps.String(); lost != "" {
		warnings = append(warnings, "While recording, "+lost+", so the counts are too low. Red lines on the timeline mark where.")
	}
	return append(warnings, p.notes...)
}

func (p *page) leaveOut(format string, counts ...int) {
	words := make([]any, len(counts))
	for i, n := range counts {
		words[i] = grouped(uint64(n))
	}
	p.leftOut = append(p.leftOut, fmt.Sprintf(format, words...))
}

func grouped(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func (p *page) facts() [][2]string {
	var facts [][2]string
	add := func(name, value string) {
		if value != "" {
			facts = append(facts, [2]string{name, shorten(value)})
		}
	}
	add("Host", p.info.Host)
	add("Kernel", p.info.Kernel)
	if !p.info.Start.IsZero() {
		add("Recorded", p.info.Start.Add(time.Duration(p.origin)).UTC().Format("2006-01-02 15:04:05 UTC"))
	}
	if p.info.Format != "sonde" {
		add("Format", p.info.Format)
	}
	add("Selection", p.Selection)
	return facts
}

func (p *page) mappingRows() []mappingRow {
	all := p.Mappings()
	if len(all) > maxMappings {
		p.leaveOut("The mappings are the first %s of %s; `sonde maps` lists them all.", maxMappings, len(all))
		all = all[:maxMappings]
	}
	rows := make([]mappingRow, len(all))
	for i, m := range all {
		rows[i] = mappingRow{
			PID: m.PID, Range: fmt.Sprintf("%x-%x", m.Start, m.End), Path: shorten(m.Path),
			BuildID: shorten(m.BuildID.String()), From: int64(m.From - p.origin), Times: [2]string{string(line.AppendTime(nil, m.From)), "-"},
		}
		if m.Ended {
			rows[i].To, rows[i].Times[1] = new(int64(m.To-p.origin)), string(line.AppendTime(nil, m.To))
		}
	}
	return rows
}

//go:embed assets
var assets embed.FS

func asset(names ...string) string {
	var all bytes.Buffer
	for _, name := range names {
		content, _ := assets.ReadFile("assets/" + name) // It is embedded.
		all.Write(content)
	}
	return all.String()
}

// render fills the template. encoding/json escapes "<", so no text can end the
// data's element, and the page's policy runs no script but the one given here.
func render(w io.Writer, d *data) error {
	encoded, err := json.Marshal(d)
	if err != nil {
		return err
	}
	script := asset("common.js", "names.js", "search.js", "lanes.js", "paint.js", "timeline.js", "flame.js", "tables.js", "grids.js", "main.js")
	hash := sha256.Sum256([]byte(script))
	_, err = strings.NewReplacer(
		"{{title}}", html.EscapeString(d.Title), "{{style}}", asset("page.css"), "{{data}}", string(encoded),
		"{{script}}", script, "{{hash}}", base64.StdEncoding.EncodeToString(hash[:]),
	).WriteString(w, asset("page.html"))
	return err
}
