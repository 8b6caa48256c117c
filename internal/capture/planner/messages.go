package planner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/core/grow"
	"github.com/sonde-trace/sonde/internal/probe/plan"
	"github.com/sonde-trace/sonde/internal/probe/plantarget"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
)

// Say passes a message on, unless it has been said before.
func (pl *Planner) Say(message string) {
	const maxMessages = 1000
	if len(pl.said) < maxMessages && grow.Add(&pl.said, message) {
		if pl.Note(message); len(pl.said) == maxMessages {
			pl.Note("warning: there are more notes and warnings like these, which are left out")
		}
	}
}

func (pl *Planner) warnOfFiles() {
	for _, warning := range pl.Files.Warnings() {
		pl.Say("warning: " + warning)
	}
}

func (pl *Planner) sayNotes(notes []string) {
	for _, note := range notes {
		pl.Say("note: " + note)
	}
}

// Announce gives the user a plan's notes, and counts the matches of globs that
// it leaves out. What other probes leave out is in the notes.
func (pl *Planner) Announce(p *plan.Plan) {
	const maxNotes = 10
	pl.sayNotes(p.Notes[:min(len(p.Notes), maxNotes)])
	if more := len(p.Notes) - maxNotes; more > 0 {
		pl.Say(fmt.Sprintf("note: %d more notes about %s; --dry-run shows them", more, p.Object))
	}
	skipped := slices.DeleteFunc(slices.Clone(p.Skipped), func(s plan.Skip) bool { return !pl.Probes[s.Probe].Location.Glob })
	if len(skipped) > 0 {
		first := skipped[0]
		pl.Say(fmt.Sprintf("note: skipped %d of the matches in %s, such as %s: %s; --dry-run lists them",
			len(skipped), p.Object, cmp.Or(first.Function, "one"), first.Reason))
	}
}

// NoteReplaced tells the user when a probed file is no longer the one at its path.
func (pl *Planner) NoteReplaced(pid int32, choices []Choice, objects []proc.Object) {
	for _, o := range objects {
		if !o.Deleted || strings.HasPrefix(o.Path, "/memfd:") ||
			!slices.ContainsFunc(choices, func(c Choice) bool { return c.File.Object.Handle == o.Handle }) {
			continue
		}
		fate, version := "replaced", ""
		if _, err := os.Lstat(o.Root + o.Path); err != nil {
			fate = "deleted"
		}
		if o.BuildID != "" {
			version = " (" + o.BuildID.Short() + ")"
		}
		who := fmt.Sprintf("pid %d", pid)
		if pid == 0 {
			who = "a process"
		}
		pl.Say(fmt.Sprintf("note: %s was %s after %s started; tracing the running version%s", o.Path, fate, who, version))
	}
}

// MarkArmed records that probes have been armed in some process.
func (pl *Planner) MarkArmed(probes []int) {
	for _, probe := range probes {
		grow.Add(&pl.armed, probe)
	}
}

// Unarmed returns a sentence for each probe that has never been armed.
func (pl *Planner) Unarmed() (sentences []string) {
	pl.warnOfFiles()
	for probe, p := range pl.Probes {
		why := "no loaded object defined it"
		switch miss := pl.misses[probe]; {
		case pl.armed[probe]:
			continue
		case pl.wasPlanned(probe):
			why = "see the warnings above"
			for _, f := range pl.files {
				if f.AmbiguousSemaphore(f.plans[probe].plan) != 0 {
					why = "its file was never loaded, or else " + plantarget.SemaphoreAdvice
				}
			}
		case miss != nil:
			why = miss.Error()
		case p.Object != "*":
			why = "no object named " + p.Object + " was loaded"
		}
		sentences = append(sentences, fmt.Sprintf("'%s' was never armed: %s", p.Text, why))
	}
	return sentences
}

// wasPlanned reports whether any file so far has had the probe's location.
func (pl *Planner) wasPlanned(probe int) bool {
	for _, f := range pl.files {
		if result, ok := f.plans[probe]; ok && !errors.Is(result.err, resolve.ErrNotFound) {
			return true
		}
	}
	return false
}
