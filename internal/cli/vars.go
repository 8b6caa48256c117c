package cli

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/probe/eval"
	"github.com/sonde-trace/sonde/internal/probe/fetch"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

type varsCmd struct {
	Where placeFlags `embed:""`
}

// variableJSON is one variable at one place.
type variableJSON struct {
	placeJSON
	Name     string `json:"name"`
	Type     string `json:"type,omitempty"`
	Kind     string `json:"kind"`
	Location string `json:"location,omitempty"`
	Missing  string `json:"missing,omitempty"`
}

func (c *varsCmd) run(env *env) error {
	t, p, err := c.Where.openAt(env)
	if err != nil {
		return err
	}
	defer t.close()
	m, places, err := askFirst(t, p, (*resolve.Resolver).Places)
	if err != nil {
		return err
	}
	planner := fetch.NewPlanner(p, m, eval.DefaultLimits, plantarget.Uprobe{})
	described := false
	for _, at := range places {
		described = described || at.Function.Valid() || at.IsUSDT
		variables := planner.Variables(at.Point)
		if !c.Where.JSON {
			printVariables(env.out, describePlace(&at.Schema), variables)
			continue
		}
		for _, v := range variables {
			printJSON(env.out, variableJSON{newPlaceJSON(&at.Schema), v.Name, v.Type, v.Kind, v.Location, v.Missing})
		}
	}
	if err := env.out.Flush(); err != nil || described {
		return err
	}
	env.note(fmt.Sprintf("note: %s has no debug information for %s\n  install its debug file, or use $arg1, $arg2... and $retval", m.Path(), p.Text))
	return nil
}

func printVariables(w io.Writer, place string, variables []fetch.Variable) {
	fmt.Fprintln(w, text.Safe(place))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, v := range variables {
		if v.Missing != "" {
			v.Location = "<" + v.Missing + ">"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", text.Safe(v.Name), text.Safe(v.Type), text.Safe(v.Location))
	}
	_ = table.Flush() // The caller's own flush reports a failure to write.
}
