package cli

import (
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/sonde-trace/sonde/internal/core/text"
)

// progress shows how many bytes of a job are done. It draws only on a
// terminal, and only once the job has taken a second.
type progress struct {
	env     *env
	label   string
	started time.Time
	hidden  bool
	bar     *progressbar.ProgressBar
}

func (e *env) newProgress(label string) *progress {
	return &progress{env: e, label: label, started: time.Now(), hidden: !e.stderr.isTerminal()}
}

// update records that done bytes of total are finished; total is -1 if unknown.
func (p *progress) update(done, total int64) {
	if p.bar == nil {
		if p.hidden || time.Since(p.started) < time.Second {
			return
		}
		p.env.showStatus("")
		p.env.bars.Add(1)
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.env.stderr),
			progressbar.OptionSetDescription(text.Safe(p.label)),
			progressbar.OptionShowBytes(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
	}
	_ = p.bar.Set64(done) // A bar that cannot be drawn does not fail the job.
}

// finish erases the bar.
func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.env.bars.Add(-1)
	}
}
