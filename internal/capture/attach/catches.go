package attach

import (
	"slices"

	"github.com/sonde-trace/sonde/internal/capture/loader"
	"github.com/sonde-trace/sonde/internal/capture/proc"
)

// watchCatches arms the places where a process catches exceptions and panics, if
// any of its calls are timed. An unwound call then ends when it is caught.
func (a *Armer) watchCatches(p *process, choices []choice, objects []proc.Object) {
	timed := func(c choice) bool {
		return slices.ContainsFunc(c.probes, func(probe int) bool { return len(c.file.plans[probe].plan.Calls) > 0 })
	}
	// Without a main thread, other processes would pay for the sites too.
	if a.planner.Resolve.FastReturns || p.leaderless || !slices.ContainsFunc(choices, timed) {
		return
	}
	for i := range objects {
		o := &objects[i]
		isRuntime := func(name string) bool { return loader.IsNamed(name, o.Path, "") }
		isTimed := func(c choice) bool { return c.file.object.Handle == o.Handle && timed(c) }
		if !slices.ContainsFunc([]string{"libstdc++", "libc++abi"}, isRuntime) && !slices.ContainsFunc(choices, isTimed) {
			continue
		}
		if f, err := a.planner.open(o); err == nil {
			a.attach(p, a.unitFor(unitKey{f, "catches"}, func(u *unit) error {
				u.plan = f.resolver.Catches(a.planner.Resolve.Target)
				return nil
			}), true)
		}
	}
}
