package differential

import (
	"fmt"
	"testing"

	"github.com/sonde-trace/sonde/internal/object/module"
	"github.com/sonde-trace/sonde/internal/probe/locspec"
	"github.com/sonde-trace/sonde/internal/probe/spec"
	"github.com/sonde-trace/sonde/internal/testprog"
)

// Probes returns the probes for each function's entry, its return and a line in it.
func (p *Program) Probes() (probes []string) {
	if len(p.functions) > 0 {
		probes = []string{p.prefix + "fn_*", p.prefix + "fn_*%return"}
	}
	for _, f := range p.functions {
		probes = append(probes, fmt.Sprintf("%s:%d($params)", p.File, f.line))
	}
	return probes
}

// FlowProbes returns the probes for those parts of the flows that have code in a binary.
func (p *Program) FlowProbes(t *testing.T, binary string) (probes []string) {
	m, err := module.Open(binary, nil)
	testprog.Check(t, err)
	defer m.Close()
	finder, err := locspec.NewFinder(m)
	testprog.Check(t, err)
	add := func(text string) {
		probe, err := spec.Parse(text)
		testprog.Check(t, err)
		if found, err := finder.Find(probe); err == nil && len(found.Places) > 0 {
			probes = append(probes, text)
		}
	}
	for _, f := range p.flows {
		add(fmt.Sprint("step_", f.name, "=", p.prefix, "step_", f.name))
		for _, s := range f.statements {
			if s.visible != nil {
				add(fmt.Sprint("line", s.line, "=", p.File, ":", s.line))
			}
		}
	}
	return probes
}
