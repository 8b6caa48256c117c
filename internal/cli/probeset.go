package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/output/span"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/spec"
)

// probeSet is the probes of a live run, and what each is there for.
type probeSet struct {
	all   []*spec.Probe // in the order of their Index
	typed []string      // as the user gave them, a span being one
	roles map[int]span.Role
	root  *view.Root // nil without --under
	// These are the numbers of the probes of --under and --stop-on, or 0.
	rootProbe, trigger int
}

// probes reads the probes of the arguments and of the files.
func (f *liveFlags) probes() (*probeSet, error) {
	var given []*spec.Probe
	for _, text := range f.Texts {
		p, err := spec.ParseSpan(text)
		if err != nil {
			return nil, err
		}
		given = append(given, p)
	}
	for _, path := range f.Lists {
		more, err := readProbes(path)
		if err != nil {
			return nil, err
		}
		given = append(given, more...)
	}
	if len(given) == 0 && len(f.Lists) > 0 {
		return nil, usageError{fmt.Errorf("%s has no probes; write one on each line", f.Lists[0])}
	}
	if len(given) == 0 && !f.Calls && !f.Loader && f.Under == "" && f.StopOn == "" {
		return nil, usageError{errors.New("no probe was given\n  name a function, as in 'main(argc)'; `sonde list FILE` shows them")}
	}
	set := &probeSet{roles: map[int]span.Role{}}
	if err := set.addAll(given, f.Under, f.StopOn, f.Calls); err != nil {
		return nil, err
	}
	object := f.Object
	if info, err := os.Stat(object); err == nil && !info.IsDir() && !strings.Contains(object, "/") {
		object = "./" + object
	}
	for _, p := range set.all {
		p.Object = cmp.Or(p.Object, object)
	}
	return set, nil
}

// addAll adds the probes in their order. At one instruction, entries come in that
// order and returns in the opposite one, and the trigger must be the last of either.
func (s *probeSet) addAll(given []*spec.Probe, under, stopOn string, calls bool) (err error) {
	var trigger *spec.Probe
	if stopOn != "" {
		if trigger, err = spec.ParseSpan(stopOn); err != nil {
			return err
		} else if trigger.End != nil {
			return usageError{errors.New("--stop-on takes one probe, not a span")}
		} else if trigger.Return {
			s.trigger = s.add(trigger)
		}
	}
	if under != "" {
		if err := s.addRoot(under, given, calls); err != nil {
			return err
		}
	}
	if err := s.addGiven(given); err != nil || trigger == nil {
		return err
	}
	if s.typed = append(s.typed, "--stop-on "+trigger.Text); s.trigger == 0 {
		trigger.Instant = true
		s.trigger = s.add(trigger)
	}
	return nil
}

// add returns the number that the probe's events have in Schema.Probe.
func (s *probeSet) add(p *spec.Probe) int {
	p.Index, s.all = len(s.all), append(s.all, p)
	return len(s.all)
}

func (s *probeSet) addGiven(given []*spec.Probe) error {
	type side struct {
		span.Role
		text string
	}
	families, armed := map[string]*span.Family{}, map[side]bool{}
	for _, p := range given {
		if p.End == nil {
			s.typed = append(s.typed, p.Text)
			s.add(p)
			continue
		}
		s.typed = append(s.typed, p.Text+" .. "+p.End.Text)
		family := &span.Family{}
		if p.HasKey() {
			family.Key = spec.KeyName
		}
		if earlier := families[p.Name]; earlier != nil && earlier.Key != family.Key {
			return p.Blame(p.Errorf(spec.Span{End: len(p.Name)}, "spans with one name share their keys, so all of them need key=, or none"))
		} else if earlier != nil {
			family = earlier
		} else if p.Name != "" {
			families[p.Name] = family
		}
		family.Conditional = family.Conditional || p.End.Cond != nil
		for i, end := range []*spec.Probe{p, p.End} {
			// Several spans may name one free, which must end only one of them.
			if this := (side{span.Role{Family: family, End: i == 1}, strings.Join(strings.Fields(end.Text), "")}); !armed[this] {
				armed[this], s.roles[s.add(end)] = true, this.Role
			}
		}
	}
	if s.root != nil {
		s.root.Spans = len(s.roles) > 0
	}
	return nil
}

// addRoot adds the probe of --under. It comes first, so that its entry precedes
// those of other probes at the same place, and its return follows theirs.
func (s *probeSet) addRoot(text string, given []*spec.Probe, calls bool) error {
	p, err := parseRoot(text)
	if err != nil {
		return err
	}
	p.Return, p.Listed = true, p.Listed || calls && p.Cond == nil // Among --calls, it has no values either.
	s.rootProbe = s.add(p)
	s.typed = append(s.typed, "--under "+p.Text)
	s.root = &view.Root{
		Starts: func(e *event.Event) bool { return e.Schema.Probe == s.rootProbe }, Added: true,
		Silent: slices.ContainsFunc(given, func(o *spec.Probe) bool { return o.End == nil && sameFunction(o, p) }),
	}
	return nil
}

// underRoles says which probes an engine may pass over outside the roots. A span
// needs all its events to pair them, and the trigger counts anywhere.
func (s *probeSet) underRoles() map[int]plan.Role {
	roles := map[int]plan.Role{}
	for i := 0; i < len(s.all) && s.root != nil; i++ {
		if _, isSpan := s.roles[i+1]; i+1 == s.rootProbe {
			roles[i] = plan.Root
		} else if !isSpan && i+1 != s.trigger {
			roles[i] = plan.UnderRoot
		}
	}
	return roles
}

func sameFunction(a, b *spec.Probe) bool {
	return a.Location.Kind == spec.AtFunction && b.Location.Kind == spec.AtFunction && a.Location.Name == b.Location.Name
}

func readProbes(path string) ([]*spec.Probe, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, spec.MaxListSize+1))
	if err != nil {
		return nil, err
	}
	return spec.ParseList(path, content)
}
