package cli

import (
	"fmt"

	"github.com/sonde-trace/sonde/internal/capture/doctor"
	"github.com/sonde-trace/sonde/internal/core/text"
)

type doctorCmd struct {
	JSON bool `name:"json" help:"Print one JSON object a line."`
}

// run fails if the kernel engine cannot work.
func (c *doctorCmd) run(env *env) error {
	var outcome error
	for _, f := range doctor.Diagnose() {
		if f.Status == doctor.Failed {
			outcome = exitStatus(statusFailure)
		}
		if c.JSON {
			printJSON(env.out, f)
			continue
		}
		fmt.Fprintf(env.out, "%-8s %-9s %s\n", f.Status, f.Check, text.AppendSafe(nil, f.Detail))
		if f.Remedy != "" {
			fmt.Fprintf(env.out, "%18s %s\n", "remedy:", f.Remedy)
		}
	}
	return outcome
}
