package debugger

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/value"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plan/interp"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// file is a binary, and what to do at each of its sites.
type file struct {
	*module.Module
	bias    uint64
	actions map[addr.Linked][]action
}

type action func(*thread)

// plan plans each probe in the first file that has its location.
func (s *session) plan(probes []string, options resolve.Options) {
	for i, text := range probes {
		p, err := spec.Parse(text)
		testprog.Check(s.t, err)
		p.Index, options.All = i, append(options.All, p)
	}
	left := slices.Clone(options.All)
	for _, f := range s.unmapped {
		r, all := resolve.New(f.Module), &plan.Plan{}
		left = slices.DeleteFunc(left, func(p *spec.Probe) bool {
			if p.Object != "" && p.Object != filepath.Base(f.Path()) {
				return false
			}
			planned, err := r.Plan(p, options)
			if errors.Is(err, resolve.ErrNotFound) {
				return false
			}
			testprog.Check(s.t, err)
			all.Add(planned)
			return true
		})
		s.addActions(f, all)
	}
	if len(left) > 0 {
		s.t.Fatalf("no file has %s", left[0].Text)
	}
}

func (s *session) addActions(f *file, p *plan.Plan) {
	for _, hit := range p.Hits {
		s.onStart(f, hit.Start, func(pass *interp.Pass) {
			s.emit(f, hit.Kind, hit.Schema, readAll(pass, hit.Fetches))
		})
	}
	for _, call := range p.Calls {
		s.addCall(f, call)
	}
}

// on adds an action for the passes of a site that its guard lets count.
func (f *file) on(site plan.Site, act func(*interp.Pass)) {
	f.actions[site.Linked] = append(f.actions[site.Linked], func(t *thread) {
		pass := &interp.Pass{Machine: t, Duration: 1}
		if site.Guard == nil || pass.Test(plan.NonZero{X: site.Guard}) == interp.True {
			act(pass)
		}
	})
}

func (s *session) onStart(f *file, start plan.Start, act func(*interp.Pass)) {
	f.on(start.Site, func(pass *interp.Pass) {
		if !s.repeating[start.Schema] && pass.Test(start.Filter) == interp.True {
			act(pass)
		}
		s.repeating[start.Schema] = false
	})
	for _, repeat := range start.Repeats {
		f.on(repeat, func(*interp.Pass) { s.repeating[start.Schema] = true })
	}
}

// openCall is what a call's entry leaves for its exit.
type openCall struct {
	values [][]byte
	exits  []plan.Site
}

func (s *session) addCall(f *file, call plan.Call) {
	open := map[[2]uint64]openCall{}
	key := func(pass *interp.Pass, site plan.Site, at plan.Position) [2]uint64 {
		owner := pass.Machine.TID()
		if site.Task != nil {
			owner, _ = pass.Eval(site.Task)
		}
		frame, _ := pass.Eval(at.Frame)
		return [2]uint64{owner, frame}
	}
	s.onStart(f, call.Start, func(pass *interp.Pass) {
		c := openCall{values: readAll(pass, call.Fetches)}
		for _, exit := range call.Exits {
			c.exits = append(c.exits, withEntry(exit.Site, pass))
		}
		open[key(pass, call.Site, call.Position)] = c
	})
	lines := map[[2]uint64]uint64{}
	for _, mark := range call.Marks {
		f.on(mark.Site, func(pass *interp.Pass) {
			lines[key(pass, mark.Site, plan.Position{Frame: mark.Frame})] = uint64(mark.Line)
		})
	}
	for i, exit := range call.Exits {
		f.on(exit.Site, func(pass *interp.Pass) {
			k := key(pass, exit.Site, exit.Position)
			c, ok := open[k]
			delete(open, k)
			pass.Line = lines[k]
			if pass.Entry = new(interp.Pass); !ok || pass.Test(c.exits[i].Filter) != interp.True {
				return
			}
			for field, data := range readAll(pass, c.exits[i].Fetches) {
				if exit.Fetches[field] != nil {
					c.values[field] = data
				}
			}
			s.emit(f, event.Return, call.Schema, c.values)
		})
	}
}

// withEntry replaces all that an exit takes from its call's entry with constants.
func withEntry(exit plan.Site, entry *interp.Pass) plan.Site {
	r := plan.Rewriter{Replace: func(x *plan.Expr) *plan.Expr {
		if x.Op != plan.OpAtEntry {
			return nil
		}
		n, reason := entry.Eval(x.A)
		if reason != "" {
			return plan.Unavailable(reason)
		}
		return plan.Const(n)
	}}
	exit.Filter = withEarlier(exit.Filter, entry)
	return r.Site(exit)
}

func withEarlier(c plan.Cond, entry *interp.Pass) plan.Cond {
	switch c := c.(type) {
	case plan.And:
		return plan.And{A: withEarlier(c.A, entry), B: withEarlier(c.B, entry)}
	case plan.Or:
		return plan.Or{A: withEarlier(c.A, entry), B: withEarlier(c.B, entry)}
	case plan.Not:
		return plan.Not{A: withEarlier(c.A, entry)}
	case plan.Earlier:
		outcomes := [...]*plan.Expr{interp.False: plan.Const(0), interp.Unknown: plan.Unavailable("unknown"), interp.True: plan.Const(1)}
		return plan.NonZero{X: outcomes[entry.Test(c.A)]}
	}
	return c
}

func readAll(pass *interp.Pass, shapes []plan.Shape) (values [][]byte) {
	for _, shape := range shapes {
		values = append(values, pass.Append(nil, shape))
	}
	return values
}

func (s *session) emit(f *file, kind event.Kind, schema *event.Schema, values [][]byte) {
	for i, data := range values {
		if v, _ := value.Next(data); v.Kind == value.Symbol {
			symbol, _ := f.SymbolFor(addr.Linked(v.Num - f.bias))
			values[i] = value.AppendSymbol(nil, v.Num, symbol.Name)
		}
	}
	s.events = append(s.events, event.Event{Kind: kind, Schema: schema, Data: slices.Concat(values...)})
}
