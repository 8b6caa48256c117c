package overhead

import (
	"cmp"
	"testing"
	"time"

	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/probe/plan"
)

func TestExcess(t *testing.T) {
	for name, tt := range map[string]struct {
		costs     []time.Duration // of 1000
		cpu       time.Duration
		wantFirst int
	}{
		"within the budget":                  {costs: []time.Duration{30, 10}},
		"one hot site":                       {costs: []time.Duration{500, 10}, wantFirst: 1},
		"the rest will be hit more often":    {costs: []time.Duration{800, 30, 1}, wantFirst: 2},
		"many threads share the cost":        {costs: []time.Duration{300, 10}, cpu: 8000},
		"a program that gets little CPU":     {costs: []time.Duration{40}, cpu: 50, wantFirst: 1},
		"a program that is nearly idle":      {costs: []time.Duration{2}, cpu: 3},
		"an estimate above the time at hand": {costs: []time.Duration{1500, 2}, wantFirst: 1},
	} {
		r := Reading{Wall: 1000, CPU: cmp.Or(tt.cpu, 1000)}
		for _, cost := range tt.costs {
			r.Costs = append(r.Costs, engine.Cost{Start: &plan.Start{Schema: new(event.Schema)}, Time: cost})
		}
		w := r.Since(new(Reading))
		if got := w.Excess(0.05); len(got) != tt.wantFirst || len(got) > 0 && got[0].Start != r.Costs[0].Start {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
