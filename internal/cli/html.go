package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/safefile"
	"github.com/sonde-trace/sonde/internal/output/line"
	"github.com/sonde-trace/sonde/internal/output/page"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/replay/addrspace"
)

// pageWriter writes report's HTML page, and follows the mappings for it.
type pageWriter struct {
	page    event.Writer
	tables  event.Writer // those that the page shows above its own, or nil
	out     *safefile.Draft
	history addrspace.History
}

func (r *reportViewFlags) pageWriter(env *env, info *event.Info, tables event.Writer, grids func() []view.Grid) (event.Writer, error) {
	if err := refuseTrace(r.HTML); err != nil {
		return nil, err
	}
	out, err := env.newDraft(r.HTML)
	if err != nil {
		return nil, err
	}
	boundHeap()
	w := &pageWriter{out: out}
	if tables != nil {
		w.tables = view.Select(tables, view.Selection{From: r.From.first})
	}
	w.page = page.New(out.File, info, page.Options{
		Slower: r.Slower, From: r.From.first, Selection: r.describeSelection(), Grids: grids,
		Mappings: func() []event.MappingSpan { return w.mappings(env, r.PID) },
	})
	return w, nil
}

func (w *pageWriter) Write(e *event.Event) error {
	if err := w.history.Apply(e); err != nil {
		return fmt.Errorf("the trace is too large for a page: %w", err)
	}
	if w.tables != nil {
		return cmp.Or(w.tables.Write(e), w.page.Write(e))
	}
	return w.page.Write(e)
}

func (w *pageWriter) Close() (err error) {
	if w.tables != nil {
		err = w.tables.Close()
	}
	return w.out.Finish(cmp.Or(err, w.page.Close()))
}

// mappings returns the code that these processes, or else all, have had mapped.
func (w *pageWriter) mappings(env *env, pids []int32) []event.MappingSpan {
	spans, err := w.history.Spans(addrspace.Query{PIDs: pids, Code: true})
	if err != nil {
		env.note(fmt.Sprintf("note: the page has no mappings, because %v; select processes with --pid", err))
	}
	return slices.DeleteFunc(spans, func(s event.MappingSpan) bool { return s.PID <= 0 })
}

// describeSelection repeats the flags that leave events out.
func (r *reportViewFlags) describeSelection() string {
	var flags []byte
	for _, pid := range r.PID {
		flags = fmt.Appendf(flags, " --pid %d", pid)
	}
	if r.From.first != nil {
		flags = line.AppendTime(append(flags, " --from "...), *r.From.first)
	}
	if r.Until.last != nil {
		flags = line.AppendTime(append(flags, " --until "...), *r.Until.last)
	}
	for _, glob := range r.Only {
		flags = fmt.Appendf(flags, " --only '%s'", glob)
	}
	for _, glob := range r.Skip {
		flags = fmt.Appendf(flags, " --skip '%s'", glob)
	}
	if r.Under != "" {
		flags = fmt.Appendf(flags, " --under '%s'", r.Under)
	}
	if r.Unfinished {
		flags = append(flags, " --unfinished"...)
	}
	if r.MaxDepth > 0 {
		flags = fmt.Appendf(flags, " --max-depth %d", r.MaxDepth)
	}
	if r.Slower > 0 {
		flags = fmt.Appendf(flags, " --slower %s", r.Slower)
	}
	return strings.TrimSpace(string(flags))
}
