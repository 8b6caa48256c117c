package differential

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// checkFlow compares the events of each statement with the states that the twin printed.
func (c *Comparison) checkFlow(f *flow, states, events []record) {
	at := func(positions ...int) []record {
		return slices.DeleteFunc(slices.Clone(states), func(r record) bool {
			n, _ := r["at"].(json.Number).Int64()
			return !slices.Contains(positions, int(n))
		})
	}
	named := func(name string) []record {
		return slices.DeleteFunc(slices.Clone(events), func(r record) bool { return r["name"] != name })
	}
	steps := at(-1)
	for _, event := range slices.CompactFunc(named("step_"+f.name), func(a, b record) bool { return reflect.DeepEqual(a["values"], b["values"]) }) {
		c.checkStates("inlined calls", []record{event}, steps, nil, []string{"u", "v"}) // Such calls may change their order.
	}
	for i, s := range f.statements {
		var branches []int
		for j := s.within; j >= 0; j = f.statements[j].within {
			branches = append(branches, j)
		}
		c.checkStates("flows", named(fmt.Sprint("line", s.line)), at(i), at(append(branches, i)...), s.visible)
	}
}

// checkStates wants each event to have the state of its turn. An optimizer may do several turns
// at once, so some may be left out; or run a statement ahead of its branch, whose states are in around.
func (c *Comparison) checkStates(group string, events, states, around []record, variables []string) {
	unmatched := func(trusted func(event record, name string) bool) int {
		i := firstUnmatched(events, states, variables, trusted)
		if len(events) != len(states) && firstUnmatched(events, around, variables, trusted) < 0 {
			return -1
		}
		return i
	}
	if i := unmatched(func(event record, name string) bool { return !event.isUnverified(name) }); i >= 0 {
		c.wrong("event %d of %d, for %d turns, at line %v of %v is wrong\n got %v, unverified %v\nturn %v", i, len(events), len(states), events[i]["line"], events[i]["function"],
			events[i]["values"], events[i]["unverified"], states[min(i, len(states)):min(i+1, len(states))])
	}
	for _, event := range events[:min(len(events), 1)] { // A statement counts once, however often it runs.
		for _, name := range variables {
			c.value(group, event, name, event.value(name))
			if event.isUnverified(name) && unmatched(func(_ record, other string) bool { return other == name }) >= 0 {
				c.tallies[group].doubted++
				c.t.Logf("%s: unverified %s at line %v of %v is off", c.checking, name, event["line"], event["function"])
			}
		}
	}
}

// firstUnmatched returns the first event that fits no state after those of the earlier events, or -1.
func firstUnmatched(events, states []record, variables []string, trusted func(record, string) bool) int {
	step := 1
	if len(events) != len(states) { // Some turn may give several.
		step = 0
	}
	return slices.IndexFunc(events, func(event record) bool {
		compared := slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return event.value(name) == nil || !trusted(event, name) })
		i := slices.IndexFunc(states, func(state record) bool {
			return !slices.ContainsFunc(compared, func(name string) bool { return state[name] != nil && state[name] != event.value(name) })
		})
		if len(compared) == 0 {
			return false
		}
		states = states[max(0, i+step):]
		return i < 0
	})
}
