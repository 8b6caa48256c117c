package record

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde-trace/sonde/internal/capture/attach"
	"github.com/sonde-trace/sonde/internal/capture/clock"
	"github.com/sonde-trace/sonde/internal/capture/engine"
	"github.com/sonde-trace/sonde/internal/capture/inprocess"
	"github.com/sonde-trace/sonde/internal/capture/launch"
	"github.com/sonde-trace/sonde/internal/capture/planner"
	"github.com/sonde-trace/sonde/internal/capture/proc"
	"github.com/sonde-trace/sonde/internal/capture/procwatch"
	"github.com/sonde-trace/sonde/internal/capture/uprobe"
	"github.com/sonde-trace/sonde/internal/core/addr"
	"github.com/sonde-trace/sonde/internal/core/event"
)

// tickInterval is how long an event may wait before it is read.
const tickInterval = 20 * time.Millisecond

// Session is one recording, and the [event.Reader] of its events.
type Session struct {
	config   Config
	info     event.Info
	scope    string
	files    proc.Files
	planner  *planner.Planner
	epoch    int64               // [clock.Now] at the sources' time 0
	inner    *inprocess.Engine   // nil unless it is the engine
	fallback *fallback           // nil without it
	follower *procwatch.Follower // nil with it
	engine   *uprobe.Engine      // nil with no probes, as is armer
	armer    *attach.Armer
	child    *launch.Child // nil unless the scope is a command

	source    Source
	origin    event.Time // the sources' time at the recording's time 0
	watermark event.Time
	tickedAt  event.Time
	totals    totals
	budget    budget

	armedAt   event.Time   // when every probe was in place
	stoppedAt atomic.Int64 // when their removal began; 0 until then
	stop      sync.Once
	end       atomic.Int64 // the event time at which the probes were gone; 0 until then
	leftOver  int
	futile    error
}

// Open checks and arms every probe, or none. A command has yet to run: call
// [Session.Start].
func Open(c Config) (*Session, error) {
	if err := proc.Mounted(); err != nil {
		return nil, err
	}
	s := &Session{config: c, epoch: clock.Now()}
	s.planner = c.planner(&s.files)
	s.describe()
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) describe() {
	var host unix.Utsname
	_ = unix.Uname(&host) // It cannot fail.
	s.info = event.Info{
		Format: "sonde", Arch: addr.Host(), Command: s.config.Command,
		Host: unix.ByteSliceToString(host.Nodename[:]), Kernel: unix.ByteSliceToString(host.Release[:]),
	}
	for _, p := range s.config.Probes {
		s.info.Probes = append(s.info.Probes, p.Text)
	}
	if s.config.Inside.Wanted() {
		s.info.Probes = append(s.info.Probes, s.config.Inside.String())
	}
}

func (s *Session) open() error {
	c := &s.config
	path, err := s.launch()
	if err != nil {
		return err
	}
	if c.inProcess() {
		if err := s.openInProcess(path); !c.yieldsToKernel(err) {
			return err
		}
		s.planner.Close()
		s.planner = c.planner(&s.files)
	}
	targets, err := c.openProcesses()
	defer closeProcesses(targets)
	if err != nil {
		return err
	}
	// Planning keeps a CPU busy, while the other two mostly wait for the kernel.
	var images []planner.Image
	var errs [3]error
	var opening sync.WaitGroup
	followed := sync.OnceValues(func() (snapshots, error) { return s.follow(targets) })
	opening.Go(func() { _, errs[2] = followed() })
	if len(c.Probes) > 0 {
		opening.Go(func() { s.engine, errs[1] = uprobe.Open(c.uprobeOptions(s.epoch)) })
		images, errs[0] = c.check(s.planner, path, targets, func(p *proc.Process) ([]proc.Object, error) {
			found, err := followed()
			if err != nil {
				return nil, err
			}
			return p.ObjectsIn(found[p.PID])
		})
	}
	opening.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	s.beginNow()
	if c.All { // It costs every process, so it waits until the probes are known to be good.
		if err := s.follower.AttachAll(); err != nil {
			return err
		}
	}
	s.source = s.follower
	if s.engine == nil {
		return nil
	}
	s.source, s.totals.sources = &merged{busy: s.engine, quiet: s.source}, append(s.totals.sources, s.engine.Totals)
	return s.arm(images)
}

// beginNow makes this moment time 0, so that times leave out the preparations.
// No hit may have come before it.
func (s *Session) beginNow() { s.origin, s.info.Start = s.now(), time.Now() }

// launch makes the command's process, if there is a command, and returns its file.
func (s *Session) launch() (path string, err error) {
	c := &s.config
	if len(c.Command) == 0 {
		return "", nil
	}
	if path, err = launch.Find(c.Command[0]); err != nil {
		return "", err
	}
	if s.child, err = launch.Start(launch.Command{Path: path, Args: c.Command, Env: c.Env}); err != nil {
		return "", err
	}
	s.scope = fmt.Sprintf("%s (pid %d)", c.Command[0], s.child.PID)
	return path, nil
}

// snapshots are the mappings of the running processes, by ID.
type snapshots map[int32][]event.Mapping

func (s *Session) follow(targets []*proc.Process) (found snapshots, err error) {
	c := &s.config
	s.follower, err = procwatch.New(procwatch.Options{Epoch: s.epoch, Children: !c.NoFollow, Files: &s.files})
	switch {
	case err != nil:
		return nil, err
	case c.All:
		s.scope = "every process"
	case s.child != nil:
		s.follower.Launched(s.child.PID)
	case len(targets) == 1:
		s.scope = targets[0].String()
	default:
		s.scope = fmt.Sprintf("%d processes", len(targets))
	}
	found = snapshots{}
	for _, target := range targets {
		if found[target.PID], err = s.follower.Attach(target); err != nil && c.hasEnded(target) {
			s.follower.Ended(target.PID)
		} else if err != nil {
			return nil, err
		}
	}
	if c.Descendants {
		s.follower.AdoptDescendants()
	}
	return found, nil
}

func (s *Session) arm(images []planner.Image) error {
	c := &s.config
	s.armer = attach.New(attach.Options{
		Planner: s.planner, Engine: s.engine, Follower: s.follower,
		Unloads: c.Unloads || c.Stacks, Hold: c.Hold == HoldAlways || c.Hold == HoldLaunched && s.child != nil,
	})
	if s.child != nil {
		images[0].PID = s.child.PID
	}
	if err := s.armer.Start(images, s.child == nil); err != nil {
		return err
	}
	go func() {
		runFirst()
		for s.engine.WaitNotices() == nil {
			s.armer.CatchUp()
		}
	}()
	return nil
}

// Scope names what is traced, for a message.
func (s *Session) Scope() string { return s.scope }

// Info describes the recording, once it has started.
func (s *Session) Info() *event.Info { return &s.info }

// Start lets the command run, if there is one, and starts the clock of
// Config.Duration. If the command cannot run, the error is a [*launch.Error].
func (s *Session) Start() error {
	if s.follower != nil {
		go s.supervise()
	}
	if s.armedAt = s.now(); s.child != nil {
		s.beginNow()
	}
	if s.startBudget(); s.config.Duration > 0 {
		time.AfterFunc(s.config.Duration, s.Stop)
	}
	if s.child == nil {
		return nil
	}
	if err := s.child.Release(); err != nil {
		return err
	}
	if s.follower != nil {
		s.follower.Running(s.child.PID)
	}
	go func() {
		s.child.Wait()
		s.stopAfterCommand()
	}()
	return nil
}

// runFirst gives the goroutine a thread that runs ahead of the traced ones, if it
// may: it races them, or they spin until it is done. The thread ends with it.
func runFirst() {
	const niceness = -15
	runtime.LockOSThread()
	// From Linux 6.12, a short time slice lets it preempt them as it wakes.
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Nice: niceness, Runtime: uint64(100 * time.Microsecond), Flags: unix.SCHED_FLAG_RESET_ON_FORK}, 0)
}

// supervise arms what is new, and ends the recording with its last process.
func (s *Session) supervise() {
	runFirst()
	for open := true; open; open = s.follower.Wait() {
		if s.armer != nil {
			s.armer.CatchUp()
		} else {
			s.follower.Changes()
		}
		if len(s.config.PIDs) > 0 && s.follower.Count() == 0 {
			s.Stop()
		}
	}
}

func (s *Session) stopAfterCommand() {
	s.stop.Do(func() {
		if s.inner != nil {
			s.leftOver, s.futile = s.inner.Outcome()
		}
		if s.follower != nil {
			s.follower.Ended(s.child.PID)
			s.leftOver = s.follower.Count()
		}
		s.detach()
	})
}

// Stop removes the probes. Read then gives the
// events that are left. Any goroutine may call it, any number of times.
func (s *Session) Stop() { s.stop.Do(s.detach) }

func (s *Session) detach() {
	s.budget.close()
	s.stoppedAt.Store(int64(s.now()))
	if s.armer != nil {
		s.armer.Stop()
	}
	if s.follower != nil {
		s.follower.Close()
	}
	if s.inner != nil {
		s.inner.Stop()
		s.fallback.stop()
	}
	s.end.Store(int64(s.now()))
	if s.engine != nil {
		s.engine.Wake()
	}
}

// Armed reports whether an event's time lies after the first probes were all in
// place, and before any was removed.
func (s *Session) Armed(t event.Time) bool {
	stopped := event.Time(s.stoppedAt.Load())
	return t+s.origin >= s.armedAt && (stopped == 0 || t+s.origin < stopped)
}

func (s *Session) now() event.Time { return event.Time(clock.Now() - s.epoch) }

// Read gives the next event, waiting for it if need be. A Tick follows whenever
// there is nothing more for now, but not more often than every few milliseconds.
func (s *Session) Read(e *event.Event) error {
	for !s.source.Next(e, s.watermark) {
		end := event.Time(s.end.Load())
		if s.totals.next == nil && s.budget.nextNote(e) {
			e.Time = min(s.watermark, cmp.Or(end, s.now()))
			break
		}
		if ended := end != 0 && s.watermark >= end; s.readTotals(e, ended) {
			break
		} else if ended {
			return io.EOF
		}
		if s.watermark-s.tickedAt >= event.Time(tickInterval/2) {
			s.tickedAt = s.watermark
			*e = event.Event{Kind: event.Tick, Time: s.watermark}
			break
		}
		timeout := tickInterval
		if end != 0 {
			timeout = 0
		}
		watermark, err := s.source.Poll(min(timeout, s.untilTotals()))
		if err != nil {
			return err
		}
		s.watermark = s.limit(watermark)
	}
	e.Time = max(0, e.Time-s.origin)
	return nil
}

// Totals is what a recording has to report at its end.
type Totals struct {
	engine.Counters
	// Late counts the times that a process was armed while it ran on.
	Late int
	// Unarmed has a sentence for each probe that was never armed.
	Unarmed []string
	// LeftOver counts the processes that outlived the command.
	LeftOver int
	// Overhead is the share of the program's time that probes took, if that is notable.
	Overhead float64
	// Futile says why --calls had nothing to record, if it turned out so.
	Futile error
}

// Totals may be called after Stop, and before Close.
func (s *Session) Totals() Totals {
	t := Totals{LeftOver: s.leftOver, Futile: s.futile, Overhead: s.budget.share}
	if s.engine != nil {
		t.Counters, t.Late, t.Unarmed = s.engine.Counters(), s.armer.Late(), s.armer.Unarmed()
	}
	if s.inner != nil {
		t.Counters, t.Unarmed = s.inner.Counters(), s.inner.Unarmed()
		s.fallback.addTotals(&t)
	}
	return t
}

// CallsFirst reports whether --calls has a call's entry ahead of a probe's.
func (s *Session) CallsFirst() bool { return s.inner != nil && !s.inner.Instrumented() }

// Undecided reports whether any event so far was left out because its condition could not be read.
func (s *Session) Undecided() bool {
	return s.engine != nil && s.engine.Counters().Unknown > 0 || s.inner != nil && s.inner.Counters().Unknown > 0
}

// Wait waits for the command, if there is one.
func (s *Session) Wait() launch.Status {
	if s.child == nil {
		return launch.Status{}
	}
	return s.child.Wait()
}

// Close stops the recording and frees everything, the handles of its mappings
// included. A command that was started runs on.
func (s *Session) Close() {
	if s.child != nil {
		s.child.Abort()
	}
	s.Stop()
	if s.totals.stop != nil {
		s.totals.stop()
	}
	if s.engine != nil {
		s.engine.Close()
	}
	if s.inner != nil {
		s.inner.Close()
		s.fallback.close()
	}
	s.planner.Close()
	s.files.Close()
}
