package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/core/text"
	"github.com/sonde-trace/sonde/internal/output/span"
	"github.com/sonde-trace/sonde/internal/output/view"
	"github.com/sonde-trace/sonde/internal/probe/resolve"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
)

// destination is where trace and record put their events.
type destination interface {
	// prepare finds out, before the command starts, whether open can work.
	prepare() error
	// open is called once the command runs. It shows count the events that it selects.
	open(info *event.Info, count func(*event.Event)) (event.Writer, error)
	// close follows the writer's Close, and returns words for the summary.
	close() (string, error)
}

// liveRun is one run of trace or record.
type liveRun struct {
	env     *env
	notes   *noteQueue
	config  record.Config
	probes  *probeSet
	limit   uint64
	session *record.Session

	now        event.Time // of the latest event
	seen, lost uint64
	events     uint64 // those seen that were selected
	limited    bool   // the limit was reached
	triggered  bool   // by --stop-on
	cutShort   bool   // the events could not be delivered
}

// runLive records what the flags ask for. config has what only the command knows.
func (f *liveFlags) runLive(env *env, config record.Config, asJSON bool, to destination) error {
	notes := &noteQueue{env: env}
	defer notes.flush()
	if err := f.check(); err != nil {
		return usageError{err}
	}
	probes, err := f.probes()
	if err != nil {
		return err
	}
	config.Probes, config.Resolve.Roles = probes.all, probes.underRoles()
	if len(probes.roles) > 0 || probes.root != nil || probes.trigger != 0 || f.Limit > 0 || f.Calls {
		config.Needs = nil // These follow single events.
	}
	f.configure(env, &config, notes.add)
	if err := f.findProcesses(&config); err != nil {
		return err
	}
	config.Note, config.Resolve.Progress = notes.addAndStore, new(resolve.Progress)
	if f.DryRun {
		err = dryRun(notes, config, asJSON)
	} else {
		err = (&liveRun{env: env, notes: notes, config: config, probes: probes, limit: f.Limit}).run(to)
	}
	if failure, ok := errors.AsType[*launch.Error](err); ok {
		notes.add(err.Error())
		return exitStatus(failure.Status())
	}
	return err
}

func dryRun(notes *noteQueue, config record.Config, asJSON bool) error {
	finish := notes.env.startPlanning(config.Resolve.Progress)
	plans, err := record.DryRun(config)
	finish()
	notes.flush() // They come before the plans.
	if err != nil {
		return err
	}
	printPlans(notes.env, config.Probes, plans, asJSON)
	return nil
}

func (r *liveRun) run(to destination) error {
	finish := r.env.startPlanning(r.config.Resolve.Progress)
	relay, err := openSession(r.config)
	finish()
	if err != nil {
		return err
	}
	r.session = relay.session
	defer r.session.Close()
	if err := to.prepare(); err != nil {
		return err
	}
	relay.start()
	defer relay.witness.Close()
	r.notes.add(fmt.Sprintf("tracing %s in %s", r.subject(), r.session.Scope()))
	r.notes.flush()
	if err := r.session.Start(); err != nil {
		return err
	}
	where, failure := r.deliver(to)
	// A reader that has seen enough, as head does, is no failure of sonde's.
	if errors.Is(failure, syscall.EPIPE) {
		failure = nil
		r.notes.add("the output was closed")
	} else if failure != nil {
		r.notes.add(failure.Error())
		where = "; the output is incomplete"
	}
	if r.cutShort {
		r.notes.add("detaching; the traced program runs on")
	}
	r.session.Stop()
	status := r.session.Wait()
	totals := r.session.Totals()
	r.notes.flush()
	r.env.note(r.summary(totals, where, status))
	switch {
	case failure != nil:
		return exitStatus(statusTraceFailed)
	case status.Signal == syscall.SIGINT:
		return errInterrupted
	case totals.Futile != nil && status.Code <= statusTraceFailed: // One that could not start, or was killed, may never have got to its calls.
		return totals.Futile
	}
	return exitStatus(status.Code)
}

// subject says what is traced.
func (r *liveRun) subject() string {
	var parts []string
	if n := len(r.probes.typed); n > 0 {
		parts = append(parts, text.Counted(uint64(n), "probe"))
	}
	if r.config.Inside.Calls {
		parts = append(parts, "calls")
	}
	if r.config.Inside.Loader {
		parts = append(parts, "the loader")
	}
	return strings.Join(parts, " and ")
}

// deliver writes the events until the recording or the limit ends, or it fails.
func (r *liveRun) deliver(to destination) (where string, err error) {
	info := *r.session.Info()
	info.Probes = slices.Concat(r.probes.typed, info.Probes[len(r.config.Probes):])
	w, err := to.open(&info, r.count)
	if r.cutShort = err != nil; r.cutShort {
		return "", err
	}
	if r.probes.root != nil {
		r.probes.root.CallsFirst = r.session.CallsFirst
		w = view.Under(w, *r.probes.root)
	}
	w = &watched{w, r.see}
	if len(r.probes.roles) > 0 {
		w = &span.Pairer{Roles: r.probes.roles, Armed: r.session.Armed, Undecided: r.session.Undecided, Note: r.notes.addAndStore, Next: w}
	}
	if r.probes.trigger != 0 {
		w = &trigger{Writer: w, probe: r.probes.trigger, all: r.probes.all, fire: func(shown string) {
			r.triggered = true
			r.notes.addAndStore("note: stopped on " + shown)
		}}
	}
	named := symbolicate.NewReader(r.session, symbolicate.Options{Module: r.config.Modules})
	defer named.Close()
	if err = event.Each(named, func(e *event.Event) error { return r.write(w, e) }); errors.Is(err, errEnough) {
		err = nil
	}
	r.session.Stop() // First, since the last write may block.
	if r.cutShort = err != nil; !r.cutShort {
		r.noteOmissions(r.session.Totals())
		err = r.notes.writeStored(w, r.now)
	}
	err = cmp.Or(err, w.Close())
	where, closeErr := to.close()
	return where, cmp.Or(err, closeErr)
}

var errEnough = errors.New("the limit or the trigger was reached")

func (r *liveRun) write(w event.Writer, e *event.Event) (err error) {
	if r.now = e.Time; e.Kind == event.Note && e.Flags&event.Hidden == 0 {
		r.notes.add(severity(e) + e.Text)
	} else if e.Kind == event.Tick {
		err = r.notes.writeStored(w, r.now)
	}
	if err == nil {
		err = event.Write(w, e)
	}
	if err == nil && (r.limited || r.triggered) {
		return errEnough
	}
	return err
}

// noteOmissions stores what only the end of a recording tells of the calls that it missed.
func (r *liveRun) noteOmissions(totals record.Totals) {
	for _, warning := range totals.Unarmed {
		r.notes.addAndStore("warning: " + warning)
	}
	for _, omission := range omissions(totals) {
		r.notes.store("warning: " + omission)
	}
	if totals.LeftOver > 0 {
		r.notes.store(fmt.Sprintf("warning: the command left %d of its children to run on untraced", totals.LeftOver))
	}
}

func omissions(totals record.Totals) (parts []string) {
	if totals.Unknown > 0 {
		parts = append(parts, fmt.Sprintf("%d left out because their condition could not be read", totals.Unknown))
	}
	if totals.Late > 0 {
		parts = append(parts, fmt.Sprintf("%d armed late (calls just after a fork, exec or dlopen may be missing; see --hold)", totals.Late))
	}
	return parts
}

// see is shown every event, and count those that are selected.
func (r *liveRun) see(e *event.Event) {
	switch {
	case e.Kind == event.Batch:
		r.seen += uint64(len(e.Calls.List))
	case e.Kind == event.Lost:
		r.lost += e.Count
	case e.Kind.Visible(e.Flags):
		r.seen += e.Weight()
	}
}

func (r *liveRun) count(e *event.Event) {
	if e.Kind == event.Batch {
		r.events += uint64(len(e.Calls.List))
	} else if e.Kind.Visible(e.Flags) {
		r.events += e.Weight()
		r.limited = r.events == r.limit
	}
}

// watched shows a function each event on its way to a writer.
type watched struct {
	event.Writer
	see func(*event.Event)
}

func (w *watched) Write(e *event.Event) error {
	w.see(e)
	return w.Writer.Write(e)
}

func (w *watched) WriteBatch(batch *event.Event) error {
	w.see(batch)
	return event.WriteBatch(w.Writer, batch)
}

func (r *liveRun) summary(totals record.Totals, where string, status launch.Status) string {
	lost := r.lost
	if !r.limited && !r.triggered { // What is lost after the limit was not asked for.
		lost = max(lost, totals.Lost)
	}
	parts := []string{text.Counted(r.events, "event"), fmt.Sprintf("%d lost", lost)}
	if r.seen > r.events && !r.cutShort {
		parts = append(parts, fmt.Sprintf("%d not selected", r.seen-r.events))
	}
	if totals.Unwound > 0 {
		parts = append(parts, fmt.Sprintf("%d ended with no return", totals.Unwound))
	}
	if r.probes.trigger != 0 && !r.triggered {
		parts = append(parts, "--stop-on never fired")
	}
	line := strings.Join(append(parts, omissions(totals)...), ", ") + where
	overhead := ""
	if totals.Overhead > 0 {
		overhead = fmt.Sprintf("; probes took about %.0f%% of the program's time", 100*totals.Overhead)
	}
	if len(r.config.Command) == 0 {
		return line + overhead
	}
	name := r.config.Command[0]
	line += fmt.Sprintf("; %s exited %d", name[strings.LastIndexByte(name, '/')+1:], status.Code)
	if status.Signal != 0 {
		line += fmt.Sprintf(", killed by %s", cmp.Or(unix.SignalName(status.Signal), status.Signal.String()))
	}
	if totals.LeftOver > 0 {
		line += fmt.Sprintf(", leaving %d of its children to run on untraced", totals.LeftOver)
	}
	return line + overhead
}
