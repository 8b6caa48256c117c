package tracefs

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/object/debuginfo"
	"github.com/sonde-trace/sonde/internal/object/demangle"
	"github.com/sonde-trace/sonde/internal/object/isa"
	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

// Options shape the events of a request.
type Options struct {
	NoInlines bool
	// FastReturns allows a kernel return probe where an exception may pass.
	FastReturns bool
	MaxSites    int
	Note        func(string)
}

// definer makes the events of one request.
type definer struct {
	*Request
	Options
	module *module.Module
	finder *locspec.Finder
	path   string
	events []Event
	noted  map[string]bool
}

// Define returns the events for a request in a module. Sites that cannot have
// the same arguments get events of their own, NAME_1 and so on. If the module
// does not have the location, the error is [resolve.ErrNotFound].
func Define(r *Request, m *module.Module, o Options) ([]Event, error) {
	d := &definer{Request: r, Options: o, module: m}
	var err error
	if d.path, err = kernelPath(m.Path()); err != nil {
		return nil, err
	}
	if d.finder, err = locspec.NewFinder(m); err != nil {
		return nil, err
	}
	resolver := resolve.New(m)
	places, err := resolver.Places(r.probe)
	if err != nil {
		return nil, err
	}
	p, err := resolver.Plan(r.probe, resolve.Options{
		Target: plantarget.Uprobe{}, Limits: eval.Limits{Str: 1, Elems: 1}, Stay: true,
		PastPrologue: len(r.probe.Values) > 0 && !r.hasKernelFetch(),
		FastReturns:  r.probe.Return && d.takesKernelReturn(places),
	})
	if err != nil {
		return nil, err
	}
	if err := d.addPlan(p); err != nil {
		return nil, fmt.Errorf("%s: %w", r.probe.Text, err)
	}
	for i := range d.events {
		if e := &d.events[i]; slices.ContainsFunc(d.events[:i], func(earlier Event) bool { return earlier.Name == e.Name }) {
			d.note(fmt.Sprintf("the sites of %s differ in their arguments, so they are several events; record %s*", e.Name, e))
		}
	}
	MakeNamesUnique(d.events, nil)
	return d.events, nil
}

// kernelPath returns a path for a file that the kernel's syntax can hold.
func kernelPath(file string) (string, error) {
	given, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	resolved, _ := filepath.EvalSymlinks(given) // If it fails, the kernel says why.
	for _, path := range []string{resolved, given} {
		if path != "" && !strings.ContainsFunc(path, func(r rune) bool { return r == '#' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: the kernel takes no space or # in an event's path\n  make a symbolic link without one, and name that", given)
}

// takesKernelReturn reports whether the kernel may replace the return address
// at every place. Go's runtime and an unwinder for exceptions both die of that.
func (d *definer) takesKernelReturn(places []locspec.Place) bool {
	mayUnwind := func(at locspec.Place) bool {
		unwinds := demangle.IsMangled(at.Symbol) ||
			at.Function.Valid() && slices.Contains([]debuginfo.Language{debuginfo.LangCPP, debuginfo.LangRust}, at.Function.Unit().Language())
		body := d.finder.BodyAt(at.PC)
		return unwinds && at.Form != locspec.Inlined && (body == nil || slices.ContainsFunc(body.Insts, func(in isa.Inst) bool {
			return in.Flow == isa.Call || in.Flow == isa.IndirectJump || in.Flow == isa.LinkedJump || in.Flow.IsDirect() && !body.Contains(in.Target)
		}))
	}
	return d.module.GoTable() == nil && (d.FastReturns || !slices.ContainsFunc(places, mayUnwind))
}

func (d *definer) note(text string) {
	if grow.Add(&d.noted, text) {
		d.Note(text)
	}
}

func (d *definer) addPlan(p *plan.Plan) error {
	var first error
	skipped := len(p.Skipped)
	// A glob passes over what cannot be probed.
	try := func(err error) bool {
		if err != nil {
			first, skipped = cmp.Or(first, err), skipped+1
		}
		return err == nil || d.probe.Location.Glob
	}
	ok := true
	for _, indirect := range p.Indirect {
		ok = ok && try(fmt.Errorf("%s is an indirect function, so each process picks its own implementation\n"+
			"  name one (`sonde probe -F '*%[1]s*'` lists them), or use `sonde trace`", indirect.Name))
	}
	for i := range p.Hits {
		ok = ok && try(d.addHit(&p.Hits[i]))
	}
	for i := range p.Calls {
		ok = ok && try(d.addCall(&p.Calls[i]))
	}
	for _, note := range p.Notes {
		d.note(note)
	}
	sites := 0
	for i := range d.events {
		sites += len(d.events[i].Sites)
	}
	switch {
	case !ok || sites == 0:
		return cmp.Or(first, errors.New("it exists only inlined, and --no-inlines leaves those copies out"))
	case sites > d.MaxSites:
		return fmt.Errorf("this has %d sites, and the limit is %d\n  raise it with --max-probes", sites, d.MaxSites)
	case skipped > 0 && d.probe.Location.Glob:
		d.note(fmt.Sprintf("%d of the matches cannot be probed and are left out", skipped))
	}
	return nil
}

func (d *definer) addHit(hit *plan.Hit) error {
	inlined := hit.Schema.InlinedIn != ""
	if inlined && d.NoInlines && hit.Kind != event.USDT {
		return nil
	}
	if _, isGo := d.finder.Module.GoFunc(hit.Origin); hit.Linked != hit.Origin && d.hasKernelFetch() && !isGo {
		return fmt.Errorf("the site has to move %d bytes on, where registers have changed; name variables instead", hit.Linked-hit.Origin)
	}
	if plantarget.AmbiguousSemaphore(d.module.ELF(), hit.Semaphore) {
		d.note("this event is silent in a program that starts while it is recorded: " + plantarget.SemaphoreAdvice)
	}
	s := &speller{site: &hit.Site, cleanBools: hit.Kind == event.Call && !inlined}
	return d.addSite(&hit.Start, s, Site{At: hit.At, Semaphore: hit.Semaphore})
}

func (d *definer) addCall(call *plan.Call) error {
	const result = resolve.ResultRegister
	if call.ReturnProbe {
		return d.addSite(&call.Start, &speller{site: &call.Exits[0].Site, result: result, hasRetval: true, cleanBools: true}, Site{At: call.At})
	}
	body := d.finder.BodyAt(call.Origin)
	if len(call.Exits) == 0 {
		return fmt.Errorf("%s never returns", call.Schema.Function)
	}
	for i := range call.Exits {
		if at := call.Exits[i].Linked; !body.Contains(at) || d.finder.Text.At(at).Flow != isa.Return {
			advice := "use `sonde trace`, or --fast-returns if no exception or panic ever passes through it"
			if d.module.GoTable() != nil {
				advice = "use `sonde trace`"
			}
			return fmt.Errorf("%s ends in a tail call, and the kernel's return probe can crash this program\n  %s", call.Schema.Function, advice)
		}
	}
	d.note("the kernel's return probe can crash this program, so the event is on the return instructions")
	start := call.Start
	start.Repeats = nil
	for i := range call.Exits {
		exit := &call.Exits[i].Site
		if err := d.addSite(&start, &speller{site: exit, result: result, cleanBools: true}, Site{At: exit.At}); err != nil {
			return err
		}
	}
	return nil
}

// addSite adds a site to the event that it fits, or to a new one.
func (d *definer) addSite(start *plan.Start, s *speller, site Site) (err error) {
	s.arch, site.Path = d.module.ELF().Arch, d.path
	if site.Args, err = d.argsAt(s, start.Schema); err != nil {
		return err
	}
	if len(start.Repeats) > 0 {
		d.note(fmt.Sprintf("a loop in %s passes the site again, and each pass is an event; `sonde trace` counts it once", where(start.Schema)))
	}
	e := Event{Return: s.hasRetval}
	e.Group, e.Name = d.eventName(d.module.Path(), start.Schema)
	i := slices.IndexFunc(d.events, func(other Event) bool { return other.String() == e.String() && other.Sites[0].fits(&site) })
	if i < 0 {
		i, d.events = len(d.events), append(d.events, e)
	}
	// The kernel refuses the same site twice.
	if !slices.ContainsFunc(d.events[i].Sites, func(other Site) bool { return other.At == site.At && slices.Equal(other.Args, site.Args) }) {
		d.events[i].Sites = append(d.events[i].Sites, site)
	}
	return nil
}
