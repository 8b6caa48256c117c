package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/record"
	"github.com/sonde-trace/sonde/internal/core/event"
	"github.com/sonde-trace/sonde/internal/replay/symbolicate"
	"github.com/sonde-trace/sonde/internal/symbolizer"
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
	limit   uint64
	session *record.Session

	seen, lost uint64
	events     uint64 // those seen that were selected
	limited    bool   // the limit was reached
	cutShort   bool   // the events could not be delivered
}

// runLive records what the flags ask for. config has what only the command knows.
func (f *liveFlags) runLive(env *env, config record.Config, asJSON bool, to destination) error {
	notes := newNoteQueue(env)
	defer notes.flush()
	if err := f.configure(env, &config, notes.add); err != nil {
		return err
	}
	var err error
	if f.DryRun {
		err = dryRun(env, config, asJSON)
	} else {
		err = (&liveRun{env: env, notes: notes, config: config, limit: f.Limit}).run(to)
	}
	if failure, ok := errors.AsType[*launch.Error](err); ok {
		notes.add(err.Error())
		return exitStatus(failure.Status())
	}
	return err
}

func dryRun(env *env, config record.Config, asJSON bool) error {
	symbolizer.CollectRarely()
	plans, err := record.DryRun(config)
	if err != nil {
		return err
	}
	if config.Agent.Wanted() {
		env.note("the program can take the agent; --calls and --loader have no sites to show")
	}
	return printPlans(env, config.Probes, plans, asJSON)
}

func (r *liveRun) run(to destination) (err error) {
	if r.session, err = openSession(r.config); err != nil {
		return err
	}
	defer r.session.Close()
	if err := to.prepare(); err != nil {
		return err
	}
	handleSignals(r.session, len(r.config.Command) > 0)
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
	for _, warning := range totals.Unarmed {
		r.notes.add("warning: " + warning)
	}
	r.notes.add(r.summary(totals, where, status))
	// A command that could not start, or was killed, may never have got to its calls.
	if failure == nil && totals.Futile != nil && status <= statusTraceFailed {
		return totals.Futile
	}
	if failure != nil {
		return exitStatus(statusTraceFailed)
	}
	return exitStatus(status)
}

// subject says what is traced.
func (r *liveRun) subject() string {
	var parts []string
	if n := len(r.config.Probes); n > 0 {
		parts = append(parts, counted(uint64(n), "probe"))
	}
	if r.config.Agent.Calls {
		parts = append(parts, "calls")
	}
	if r.config.Agent.Loader {
		parts = append(parts, "the loader")
	}
	return strings.Join(parts, " and ")
}

// deliver writes the events until the recording or the limit ends, or it fails.
func (r *liveRun) deliver(to destination) (where string, err error) {
	w, err := to.open(r.session.Info(), r.count)
	if r.cutShort = err != nil; r.cutShort {
		return "", err
	}
	named := symbolicate.NewReader(r.session, symbolicate.Options{Module: r.config.Modules})
	defer named.Close()
	err = r.copy(w, named)
	if r.cutShort = err != nil; r.cutShort || r.limited {
		go r.session.Stop() // The last write may block.
	}
	if closeErr := w.Close(); err == nil {
		err = closeErr
	}
	where, closeErr := to.close()
	if err == nil {
		err = closeErr
	}
	return where, err
}

func (r *liveRun) copy(w event.Writer, from event.Reader) error {
	var e event.Event
	for !r.limited {
		if err := from.Read(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := w.Write(&e); err != nil {
			return err
		}
		switch {
		case e.Kind == event.Batch:
			r.seen += uint64(len(e.Calls.List))
		case e.Kind == event.Lost:
			r.lost += e.Count
		case e.Kind.Visible(e.Flags):
			r.seen++
		}
	}
	return nil
}

func (r *liveRun) count(e *event.Event) {
	if e.Kind == event.Batch {
		r.events += uint64(len(e.Calls.List))
	} else if e.Kind.Visible(e.Flags) {
		r.events++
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

func (r *liveRun) summary(totals record.Totals, where string, status int) string {
	lost := r.lost
	if !r.limited { // What is lost after the limit was not asked for.
		lost = max(lost, totals.Lost)
	}
	parts := []string{counted(r.events, "event"), fmt.Sprintf("%d lost", lost)}
	for _, extra := range []struct {
		count uint64
		text  string
	}{
		{r.seen - r.events, "not selected"},
		{totals.Unknown, "left out because their condition could not be read"},
		{totals.Unwound, "ended with no return"},
		{uint64(totals.Late), "armed late (calls just after a fork, exec or dlopen may be missing; see --hold)"},
	} {
		if extra.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", extra.count, extra.text))
		}
	}
	line := strings.Join(parts, ", ") + where
	if len(r.config.Command) == 0 {
		return line
	}
	name := r.config.Command[0]
	line += fmt.Sprintf("; %s exited %d", name[strings.LastIndexByte(name, '/')+1:], status)
	if totals.LeftOver > 0 {
		line += fmt.Sprintf(", leaving %d of its children to run on untraced", totals.LeftOver)
	}
	return line
}

func counted(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// noteQueue prints notes on a goroutine of its own. They come from code that
// has a process paused, which a blocked terminal must not keep waiting.
type noteQueue struct {
	env  *env
	jobs chan func()
}

func newNoteQueue(env *env) *noteQueue {
	q := &noteQueue{env: env, jobs: make(chan func(), 2048)}
	go func() {
		for job := range q.jobs {
			job()
		}
	}()
	return q
}

func (q *noteQueue) add(message string) {
	select {
	case q.jobs <- func() { q.env.note(message) }:
	default: // No one has read the last few thousand.
	}
}

// flush waits until the notes so far are printed.
func (q *noteQueue) flush() {
	done := make(chan struct{})
	q.jobs <- func() { close(done) }
	<-done
}
