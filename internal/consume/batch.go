package consume

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/verdict"
)

var errNotBegun = &verdict.Error{Err: errors.New("its batch had not begun"), Kind: verdict.Skipped}

// Batch is a batch handler.
//
// Each of its events runs through the chain on a goroutine of its own, and parks at the end of it, in [Batch.Join].
// A worker then calls the handler for those that are parked, and gives each its result. So every middleware runs once for
// each event, and one that blocks holds up no other.
type Batch struct {
	Size int
	Wait time.Duration

	// Handle is given the values that were passed to Join, which only it and Join's caller know the type of.
	Handle func(ctx context.Context, values []any) error
}

// seat is an event's place in a batch.
type seat struct {
	job    *job
	ctx    context.Context
	value  any
	since  time.Time
	result chan error
	taken  bool
	vacant bool // middleware has returned without waiting for it
}

// lobby is the events that wait for one handler.
type lobby struct {
	*Batch
	seats  []*seat
	due    bool // the Wait of one of them may be over
	wait   alarm
	rest   alarm // set after a search that gave up
	failed int   // such searches in a row
}

type batches struct {
	lobbies   []*lobby
	parked    int // chains that wait in Join
	gathering int // chains that do not
	scans     int
}

// Join waits for the batch that ctx's event joins with value, and returns that event's result. Called by hand, it
// handles a batch of one.
func (b *Batch) Join(ctx context.Context, value any) error {
	if a := attemptOf(ctx); a != nil && a.job.batch == b {
		if skipped := a.leftOut(); skipped != nil {
			return skipped
		}
		s := &seat{job: a.job, ctx: ctx, value: value, result: make(chan error, 1)}
		if a.engine.park(a, s) {
			return <-s.result
		}
	}
	result := b.Handle(batch.WithEvents(ctx, []context.Context{ctx}, false), []any{value})
	if errs, ok := batch.Split(result, 1); ok {
		return errs[0]
	}
	return result
}

// gather starts the chain of a batch's event.
func (e *Engine) gather(j *job) {
	a := j.attempt
	e.gathering++
	e.spawn(func() {
		defer func() {
			if e.gathering--; a.search != nil {
				a.search.chainEnded()
			}
		}()
		e.attempt(j)
	})
}

// park reports whether s will be given a result. An attempt has one seat at a time: middleware that calls the handler
// again joins a later batch.
func (e *Engine) park(a *attempt, s *seat) (seated bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	j := s.job
	if j.attempt != a || j.stage != running {
		return false
	}
	if a.search != nil {
		a.search.chainEnded()
	}
	a.search, s.since = nil, e.clock.Now()
	l := e.lobbyOf(j.batch)
	j.stage, j.seat, l.seats = parked, s, append(l.seats, s)
	e.parked++
	e.gathering--
	switch {
	case j.void:
		e.eject(j, batch.ErrAfterFailure)
	case e.stopping || e.shut():
		e.eject(j, errNotBegun)
	case j.line != nil:
		e.follow(j.line, j.line.indexOf(j)+1)
	}
	if l.due = l.due || e.breaker.isOpen(); len(l.seats) > 0 && !l.wait.isSet() {
		l.wait.set(e, l.Wait, func() { l.due = true })
	}
	e.rouse()
	e.rested()
	return true
}

func (e *Engine) lobbyOf(b *Batch) *lobby {
	i := slices.IndexFunc(e.lobbies, func(l *lobby) bool { return l.Batch == b })
	if i < 0 {
		i, e.lobbies = len(e.lobbies), append(e.lobbies, &lobby{Batch: b})
	}
	return e.lobbies[i]
}

// answer lets s's chain go on.
func (e *Engine) answer(s *seat, result error) {
	if !s.vacant {
		if v, own := result.(*verdict.Error); own && v.Kind == verdict.Skipped { //nolint:errorlint // the engine's own are not wrapped
			s.job.attempt.leaveOut(result)
		}
		e.unseat(s.job)
	}
	s.result <- result
}

func (e *Engine) unseat(j *job) {
	j.stage, j.seat, j.attempt.began = running, nil, e.clock.Now()
	e.parked--
	e.gathering++
}

// vacate is for an attempt that has ended while it was parked, as middleware with a timeout of its own can make it.
func (e *Engine) vacate(j *job) {
	if e.eject(j, errNotBegun); j.seat != nil {
		j.seat.vacant = true
		e.unseat(j)
	}
}

// ejectVoid is eject for all of j's batch whose attempts no longer count.
func (e *Engine) ejectVoid(j *job) {
	l := e.lobbyOf(j.batch)
	l.seats = slices.DeleteFunc(l.seats, func(s *seat) bool {
		if s.job.void {
			e.answer(s, batch.ErrAfterFailure)
		}
		return s.job.void
	})
}

// eject ends j's wait for its batch, unless that has begun.
func (e *Engine) eject(j *job, why error) {
	if s := j.seat; s != nil && !s.taken {
		l := e.lobbyOf(j.batch)
		l.seats = slices.DeleteFunc(l.seats, func(other *seat) bool { return other == s })
		e.answer(s, why)
	}
}

func (e *Engine) ejectAll() {
	for _, l := range e.lobbies {
		for _, s := range l.seats {
			e.answer(s, errNotBegun)
		}
		l.seats, l.due = nil, false
		l.wait.stop()
		l.rest.stop()
	}
}

func (l *lobby) isDue() bool { return (l.due || len(l.seats) >= l.Size) && !l.rest.isSet() }

func (e *Engine) batchDue() bool { return slices.ContainsFunc(e.lobbies, (*lobby).isDue) }

// takeBatch returns the seats of a batch that is full or has waited long enough, or nil.
func (e *Engine) takeBatch() []*seat {
	for i, l := range e.lobbies {
		if !l.isDue() {
			continue
		}
		now, seats := e.clock.Now(), e.eligible(l)
		if len(seats) < l.Size && (len(seats) == 0 || now.Sub(seats[0].since) < l.Wait && !e.breaker.isOpen()) {
			e.rewind(l, now)
			continue
		}
		for _, s := range seats {
			s.taken = true
		}
		l.seats = slices.DeleteFunc(l.seats, func(s *seat) bool { return s.taken })
		e.rewind(l, now)
		e.lobbies = append(slices.Delete(e.lobbies, i, i+1), l) // the handlers take turns
		return seats
	}
	return nil
}

// rewind keeps l due while an event has had its wait, and sets the alarm for the next.
func (e *Engine) rewind(l *lobby, now time.Time) {
	next := slices.IndexFunc(l.seats, func(s *seat) bool { return now.Sub(s.since) < l.Wait })
	l.due = len(l.seats) > 0 && next != 0
	if l.wait.stop(); next >= 0 {
		l.wait.set(e, l.Wait-now.Sub(l.seats[next].since), func() { l.due = true })
	}
}

// eligible returns up to a batch of the seats whose earlier events of their key have succeeded, or are among them.
func (e *Engine) eligible(l *lobby) (seats []*seat) {
	e.scans++
	for _, s := range l.seats {
		if k := s.job.line; k != nil {
			if k.scan != e.scans {
				k.scan, k.next = e.scans, 0
			}
			for k.jobs[k.next].succeeded() {
				k.next++
			}
			if k.jobs[k.next] != s.job {
				continue
			}
			k.next++
		}
		if seats = append(seats, s); len(seats) == l.Size {
			break
		}
	}
	return seats
}
