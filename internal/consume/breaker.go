package consume

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

const (
	// A failure is in doubt until another event shows whose fault it is. With none to try, it stands after briefly;
	// with a slow one, after maxDoubt.
	briefly  = 250 * time.Millisecond
	maxDoubt = 5 * time.Minute

	// An ordered group may have too few keys ever to show Failures events. It opens at this many in a row, rather than
	// dead-letter one that has others behind it. They may be poison all the same, so it tries that each trialAfter.
	fewKeys    = 3
	trialAfter = 2 * time.Hour

	maxCaught = 10_000
)

// Breaker is a breaker's settings.
type Breaker struct {
	Failures int
	Probes   []time.Duration
}

// breaker tells an outage from poison events: in an outage, different events fail at their first attempt. A nil
// breaker is always closed.
type breaker struct {
	Breaker
	e *Engine

	recent []sample // up to 2×Failures-1
	streak int      // of failures in recent
	held   []*job   // in doubt
	since  time.Time
	doubt  alarm

	opened  time.Time // zero while it is closed
	trial   time.Time // when it closes with no success; zero unless it opened on few keys
	rested  time.Time // when the last wait for a probe ended
	culprit stall     // the event that opened it, with the latest failure
	probes  int
	rest    alarm
	probe   *job
	looking alarm // for an event that no probe has tried
	looked  bool

	// caught numbers the failures that were spared, by event. The next probe takes the lowest, so poison cannot keep
	// the breaker open.
	caught map[string]int
	spared int

	// Since those events were caught: how many have succeeded, and whether one of those was among them.
	successes  int
	vindicated bool
}

type sample struct {
	id     string
	failed bool
}

func newBreaker(e *Engine, cfg Breaker) *breaker {
	return &breaker{Breaker: cfg, e: e, caught: map[string]int{}}
}

func (b *breaker) isOpen() bool  { return b != nil && !b.opened.IsZero() }
func (b *breaker) resting() bool { return b != nil && b.rest.isSet() }

// holdsBack is isOpen, except for a member that has long had no event to probe with. That one is merely idle.
func (b *breaker) holdsBack() bool {
	return b.isOpen() && (b.resting() || b.probe != nil || b.e.ready.len() > 0 || b.e.clock.Now().Sub(b.rested) < b.e.cfg.StuckAfter)
}

// suspects reports whether an event that was caught looks like poison by now. Its failure then cannot open the
// breaker again.
func (b *breaker) suspects(id string) bool {
	return b.caught[id] > 0 && b.successes >= b.Failures && !b.vindicated
}

func (b *breaker) doubted() int {
	if b == nil {
		return 0
	}
	return len(b.held)
}

// choose returns the index of the ready job to start, or -1.
func (b *breaker) choose() (best int) {
	if !b.isOpen() {
		return 0
	}
	if b.probe != nil {
		return -1
	}
	jobs := b.e.ready.jobs
	for i, j := range jobs {
		if b.caught[j.id] < b.caught[jobs[best].id] {
			best = i
		}
	}
	if b.caught[jobs[best].id] == 0 || b.looked {
		return best
	}
	if !b.looking.isSet() {
		b.looking.set(b.e, briefly, func() { b.looked = true })
	}
	return -1
}

// tries notes that j is about to start.
func (b *breaker) tries(j *job) *job {
	if b.isOpen() {
		b.probe, b.looked = j, false
		b.looking.stop()
	}
	return j
}

// doubts takes the outcome of j's attempt, and reports whether the breaker will conclude j itself.
func (b *breaker) doubts(j *job) bool {
	if b == nil {
		return false
	}
	probe := b.probe == j
	if probe {
		b.probe = nil
	}
	switch kind := j.attempt.outcome.Kind; {
	case j.void:
	case kind == verdict.Handled && (probe || !b.isOpen()):
		b.succeeded(j)
	case kind != verdict.Failed && kind != verdict.Unavailable:
	case b.isOpen():
		if b.spare(j); probe {
			b.probeFailed()
		}
	default:
		b.failed(j)
		return true
	}
	return false
}

func (b *breaker) succeeded(j *job) {
	if b.isOpen() {
		b.close()
	}
	b.successes, b.vindicated = b.successes+1, b.vindicated || b.caught[j.id] > 0
	delete(b.caught, j.id)
	b.streak = 0
	b.note(sample{})
	b.resolve()
}

func (b *breaker) failed(j *job) {
	failure := sample{j.id, true}
	if j.retries == 0 && !b.suspects(j.id) && (j.id == "" || !slices.Contains(b.recent, failure)) {
		b.streak++
		b.note(failure)
	}
	failures := 0
	for _, s := range b.recent {
		if s.failed {
			failures++
		}
	}
	if j.stage, b.held = settling, append(b.held, j); len(b.held) == 1 {
		b.since = b.e.clock.Now()
	}
	if j.line != nil {
		b.e.stalled(j, j.attempt.outcome)
	}
	blocksOthers := j.line != nil && len(j.line.jobs) > 1 && j.attempt.outcome.Action == transport.DeadLetter
	switch {
	case b.e.stopping:
		b.resolve()
	case failures >= b.Failures:
		b.open(j)
	case blocksOthers && b.streak >= fewKeys && b.caught[j.id] == 0:
		b.open(j)
		b.trial = b.opened.Add(trialAfter)
	default:
		b.doubt.set(b.e, briefly, b.review)
	}
}

func (b *breaker) note(s sample) {
	if b.recent = append(b.recent, s); len(b.recent) == 2*b.Failures {
		b.recent = slices.Delete(b.recent, 0, 1)
	}
}

// review lets the failures stand, unless other events are about to tell more.
func (b *breaker) review() {
	e := b.e
	if len(e.running) == 0 && (e.ready.len() == 0 || e.shut()) || e.clock.Now().Sub(b.since) >= maxDoubt {
		b.resolve()
	} else {
		b.doubt.set(e, briefly, b.review)
	}
}

// resolve concludes the failures in doubt, which are spared if the breaker has opened.
func (b *breaker) resolve() {
	b.doubt.stop()
	for _, j := range b.held {
		if b.isOpen() {
			b.spare(j)
		}
		b.e.conclude(j)
	}
	b.held = nil
}

func (b *breaker) spare(j *job) {
	if len(b.caught) == maxCaught {
		clear(b.caught)
	}
	b.spared++
	b.caught[j.id], b.culprit.cause = b.spared, j.attempt.outcome.Cause
	j.attempt.outcome, j.attempt.spared = released(j.attempt.outcome, verdict.Unavailable), true
}

func (b *breaker) open(j *job) {
	e := b.e
	b.opened, b.probes, b.recent = e.clock.Now(), 0, nil
	b.trial, b.culprit = time.Time{}, stall{id: j.id, topic: j.topic, since: b.opened}
	if b.vindicated || b.caught[j.id] == 0 { // it is another outage
		b.successes, b.vindicated = 0, false
	}
	b.resolve()
	b.pause()
	e.announce()
}

func (b *breaker) probeFailed() {
	if b.probes++; !b.trial.IsZero() && b.e.clock.Now().After(b.trial) {
		b.close()
	} else if !b.e.stopping {
		b.pause()
	}
}

func (b *breaker) pause() {
	b.rest.set(b.e, b.Probes[min(b.probes, len(b.Probes)-1)], func() { b.rested = b.e.clock.Now() })
	b.e.ejectAll()
}

func (b *breaker) close() {
	b.opened = time.Time{}
	clear(b.e.stalls)
	b.e.announce()
}

func (b *breaker) stop() {
	if b != nil {
		b.resolve()
		b.rest.stop()
		b.looking.stop()
	}
}
