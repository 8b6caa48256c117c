package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/line"
)

// infoView is report --info: what was recorded, where and when.
type infoView struct {
	Format  string   `json:"format"`
	Host    string   `json:"host,omitempty"`
	Kernel  string   `json:"kernel,omitempty"`
	Arch    string   `json:"arch,omitempty"`
	Start   string   `json:"start,omitempty"`
	Command []string `json:"command,omitempty"`
	Probes  []string `json:"probes,omitempty"`
	Events  uint64   `json:"events"`
	Lost    uint64   `json:"lost"`
	// Warnings say what else may be missing.
	Warnings []string `json:"warnings,omitempty"`
	// From and To are the times of the first event and the last.
	From *event.Time `json:"from_ns,omitempty"`
	To   *event.Time `json:"to_ns,omitempty"`
}

func newInfoView(i *event.Info) *infoView {
	v := &infoView{Format: i.Format, Host: i.Host, Kernel: i.Kernel, Command: i.Command, Probes: i.Probes}
	if i.Arch != 0 {
		v.Arch = i.Arch.String()
	}
	if !i.Start.IsZero() {
		v.Start = i.Start.UTC().Format(time.RFC3339Nano)
	}
	return v
}

func (v *infoView) Write(e *event.Event) error {
	if e.Kind == event.Lost {
		v.Lost += e.Count
	} else if e.Flags&event.Warning != 0 && len(v.Warnings) < maxNotes {
		v.Warnings = append(v.Warnings, e.Text)
	} else if line.Shown(e) {
		if v.Events++; v.From == nil {
			v.From, v.To = new(e.Time), new(e.Time)
		}
		*v.To = e.Time
	}
	return nil
}

func (v *infoView) print(out results, asJSON bool) {
	if asJSON {
		printJSON(out, v)
		return
	}
	add := func(label, value string) {
		if value != "" {
			fmt.Fprintf(out, "%-8s %s\n", label, text.Safe(value))
		}
	}
	add("format", v.Format)
	add("host", v.Host)
	add("kernel", v.Kernel)
	add("arch", v.Arch)
	add("start", v.Start)
	add("command", strings.Join(v.Command, " "))
	for _, probe := range v.Probes {
		add("probe", probe)
	}
	events := strconv.FormatUint(v.Events, 10)
	if v.From != nil {
		events += fmt.Sprintf(", from %s to %s", line.AppendTime(nil, *v.From), line.AppendTime(nil, *v.To))
	}
	add("events", events)
	add("lost", strconv.FormatUint(v.Lost, 10))
	if n := len(v.Warnings); n > 0 {
		add("missed", "see the "+text.Counted(uint64(n), "warning")+" above")
	}
}
