package consume

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
)

const (
	// While the engine has work, it looks this often for a change of state to log.
	watchEvery = 5 * time.Second

	// timeoutGrace is how long a handler has to return once its Timeout has ended its context.
	timeoutGrace = 5 * time.Second

	maxStalls     = 1024 // the oldest are kept
	maxShownCause = 200

	// anyEvent is the ID of the stall that every event's progress ends. It catches a group that releases all of its
	// events, and has too many for any one to come back soon.
	anyEvent = "\x00"
)

// stall is an event that has been attempted, and has neither gone on to a retry queue nor ended.
type stall struct {
	id, topic, cause string
	since, seen      time.Time
	held             *job // nil while the broker has it
}

// watch finds work that does not move.
type watch struct {
	running    []*attempt
	stalls     map[string]*stall  // see stallID
	orphans    map[string]*orphan // by the name of their need
	discarding []string           // the unbound topics that have been logged
	lostAt     time.Time          // when the transport was closed under the engine

	timer  *time.Timer // it keeps real time: a simulator must not skip to it
	logged middleware.ConsumerState
}

// stallID is what stands still: a key in an ordered group, and otherwise an event.
func (j *job) stallID() string {
	if j.line != nil {
		return j.line.key
	}
	return j.id
}

func (e *Engine) begin(j *job) {
	a := &j.first
	if j.attempt != nil { // a goroutine that a handler left behind may still use an earlier one as its context
		a, j.first.message = &attempt{}, nil
	}
	a.engine, a.job, a.message, a.began, a.place = e, j, j.Message, e.clock.Now(), len(e.running)
	j.stage, j.attempt = running, a
	e.running, e.unpacked = append(e.running, a), e.unpacked+j.growth
	if s := e.stalls[j.stallID()]; s != nil {
		s.held = j
	}
	e.startWatching()
}

func (e *Engine) end(j *job) {
	e.unpacked -= j.growth
	last := len(e.running) - 1
	moved := e.running[last]
	moved.place, e.running[j.attempt.place] = j.attempt.place, moved
	e.running[last], e.running = nil, e.running[:last]
}

// stalled notes that j's attempt has got it no further.
func (e *Engine) stalled(j *job, o verdict.Outcome) {
	if o.Kind == verdict.Interrupted || o.Kind == verdict.Skipped {
		return
	}
	for _, id := range []string{j.stallID(), anyEvent} {
		s := e.stalls[id]
		if s == nil || e.forgotten(s) || j.line != nil && s.id != j.id {
			if len(e.stalls) == maxStalls || id == anyEvent && j.line != nil {
				continue
			}
			s = &stall{id: j.id, topic: j.topic, since: j.attempt.began}
			e.stalls[id] = s
		}
		s.held, s.seen, s.cause = j, e.clock.Now(), o.Cause
	}
}

// moved notes that j has ended, or waits in the broker for its retry.
func (e *Engine) moved(j *job) {
	if len(e.stalls) > 0 {
		delete(e.stalls, j.stallID())
		delete(e.stalls, anyEvent)
	}
	if len(e.spent) > 0 {
		delete(e.spent, j.id)
	}
}

// letGo notes that the broker has j again, if it is not done with.
func (e *Engine) letGo(j *job) {
	if len(e.stalls) == 0 {
		return
	}
	if j.unmatched && j.line != nil { // its key has gone to another member
		delete(e.stalls, j.stallID())
	}
	for _, s := range []*stall{e.stalls[j.stallID()], e.stalls[anyEvent]} {
		if s != nil && s.held == j {
			s.held, s.seen = nil, e.clock.Now()
		}
	}
}

// forgotten reports whether the event has not come back, and so is probably with another member.
func (e *Engine) forgotten(s *stall) bool {
	return !s.here() && e.clock.Now().Sub(s.seen) > e.cfg.StuckAfter
}

func (s *stall) here() bool { return s.held != nil && !s.held.lost() }

func (e *Engine) lose(err error) {
	if !e.stopping {
		e.lostAt = e.clock.Now()
		e.cfg.Log(slog.LevelError, "holdfast: subscription has ended", "group", e.cfg.Group, "error", err)
		e.stop()
	}
}

// Health says whether the subscription's work moves.
func (e *Engine) Health() middleware.ConsumerHealth {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.health()
}

func (e *Engine) health() middleware.ConsumerHealth {
	now := e.clock.Now()
	h := middleware.ConsumerHealth{Group: e.cfg.Group, State: middleware.ConsumerRunning}
	blame := func(state middleware.ConsumerState, s stall, what string) {
		if waited := now.Sub(s.since); waited >= h.Waited {
			h.State, h.EventID, h.Topic, h.Waited = state, s.id, s.topic, waited
			h.Reason = fmt.Sprintf("%s: event %.255q of topic %.255q %s %v", e.name(), s.id, s.topic, what, waited.Round(time.Second))
			if s.cause != "" {
				h.Reason += fmt.Sprintf(", and the last failure was %.*q", maxShownCause, s.cause)
			}
		}
	}
	for _, a := range e.running {
		if (a.job.stage == running || a.calling) && now.Sub(a.began) > e.patienceWith(a) {
			blame(middleware.ConsumerStuck, stall{id: a.job.id, topic: a.job.topic, since: a.began}, "has been in its handler for")
		} else if a.calling && a.search != nil && a.search.failures > 0 && now.Sub(a.search.moved) > e.cfg.StuckAfter {
			blame(middleware.ConsumerStuck, stall{id: a.job.id, topic: a.job.topic, since: a.search.moved}, "is in a batch whose calls have all failed for")
		}
	}
	switch {
	case !e.lostAt.IsZero():
		h.State, h.Waited, h.Reason = middleware.ConsumerStuck, now.Sub(e.lostAt), e.name()+": its transport is closed"
	case h.State == middleware.ConsumerStuck:
	case e.paused:
		h.State = middleware.ConsumerPaused
	case e.breaker.holdsBack():
		blame(middleware.ConsumerBreakerOpen, e.breaker.culprit, "opened the breaker, which has been open for")
	default:
		for id, s := range e.stalls {
			switch {
			case e.forgotten(s):
				delete(e.stalls, id)
			case s.here() && (e.inPlace() || s.held.stage == settling) && now.Sub(s.since) >= e.cfg.StuckAfter, s.seen.Sub(s.since) >= e.cfg.StuckAfter:
				blame(middleware.ConsumerStuck, *s, e.obstacle())
			}
		}
		for _, o := range e.orphans {
			if o.shows(e, now) {
				blame(middleware.ConsumerStuck, stall{id: o.id, topic: o.topic, since: now.Add(-o.waited)}, o.obstacle())
			}
		}
	}
	return h
}

func (e *Engine) patienceWith(a *attempt) time.Duration {
	if e.cfg.Timeout == 0 {
		return e.cfg.StuckAfter
	}
	if a.job.batch != nil && !a.calling { // its middleware may wait for another batch
		return e.cfg.Timeout + e.cfg.StuckAfter
	}
	return e.cfg.Timeout + timeoutGrace
}

func (e *Engine) name() string {
	if e.cfg.Ephemeral {
		return "an ephemeral subscription"
	}
	return fmt.Sprintf("group %q", e.cfg.Group)
}

func (e *Engine) obstacle() string {
	if e.cfg.Ordered {
		return "has blocked its key for"
	}
	if e.inPlace() {
		return "has been retried in place for"
	}
	return "has been coming back unhandled for"
}

func (e *Engine) startWatching() {
	if e.timer == nil && !e.stopping {
		e.timer = time.AfterFunc(min(watchEvery, e.cfg.StuckAfter), func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.timer = nil
			if e.announce(); len(e.running)+len(e.stalls)+e.underWay > 0 || e.logged == middleware.ConsumerBreakerOpen || e.logged == middleware.ConsumerStuck && len(e.orphans) > 0 {
				e.startWatching()
			}
		})
	}
}

func (e *Engine) stopWatching() {
	if e.timer != nil {
		e.timer.Stop()
	}
}

// announce logs a change of state.
func (e *Engine) announce() {
	h := e.health()
	if h.State == e.logged || h.State == middleware.ConsumerRunning && e.logged == "" || e.stopping {
		return
	}
	if e.logged = h.State; h.Reason == "" {
		e.cfg.Log(slog.LevelInfo, "holdfast: subscription is "+string(h.State), "group", h.Group)
		return
	}
	text := "holdfast: subscription is stuck"
	if h.State == middleware.ConsumerBreakerOpen {
		text = "holdfast: breaker is open"
	}
	e.cfg.Log(slog.LevelWarn, text, "group", h.Group, "topic", h.Topic, "id", h.EventID, "waited", h.Waited.Round(time.Second), "reason", h.Reason)
}
