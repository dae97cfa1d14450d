package consume

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/guard"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	// spareCalls is how many more calls in a row may fail than it takes to halve a batch down to one event.
	spareCalls = 8

	// After a search that gave up, the handler rests for a second, and twice as long each time up to this.
	maxSearchRest = 30 * time.Second
)

// search is the calls of a handler for one batch. If the batch fails as a whole, each half is tried, and so on, until
// the events at fault are alone. Too many failures in a row mean that no event is at fault.
type search struct {
	e     *Engine
	lobby *lobby

	failures, limit int
	cause           error          // of the failure at which it gave up
	moved           time.Time      // when it began, or a call last succeeded
	held            map[*line]bool // keys with an event that has to come again

	chains int // that have yet to end
	ended  chan struct{}
}

// handleBatch returns when the events' chains have ended, so that the next batch finds their keys free.
func (e *Engine) handleBatch(seats []*seat) {
	s := &search{
		e: e, lobby: e.lobbyOf(seats[0].job.batch), limit: bits.Len(uint(len(seats)-1)) + spareCalls,
		moved: e.clock.Now(), held: map[*line]bool{}, chains: len(seats), ended: make(chan struct{}),
	}
	for _, st := range seats {
		st.job.attempt.search = s
	}
	s.try(seats)
	if l := s.lobby; s.failures >= s.limit && !e.stopping {
		l.rest.set(e, min(time.Second<<min(l.failed, 5), maxSearchRest), func() {})
		l.failed++
	}
	e.unlocked(func() { <-s.ended })
}

func (s *search) chainEnded() {
	if s.chains--; s.chains == 0 {
		close(s.ended)
	}
}

func (s *search) try(all []*seat) {
	var seats []*seat
	for _, st := range all {
		switch {
		case s.held[st.job.line] || st.job.void:
			s.answer(st, batch.ErrAfterFailure)
		case st.job.lost() || s.e.work.Err() != nil:
			s.answer(st, errNotBegun)
		case s.failures >= s.limit:
			s.answer(st, &verdict.Error{Err: s.cause, Kind: verdict.Unavailable, Delay: verdict.ReleasePause})
		default:
			seats = append(seats, st)
		}
	}
	if len(seats) == 0 {
		return
	}
	result := s.call(seats)
	errs, own := batch.Split(result, len(seats))
	switch {
	case result == nil || own:
		s.failures, s.lobby.failed, s.moved = 0, 0, s.e.clock.Now()
	case verdict.Blames(result):
		if s.failures++; s.failures == s.limit {
			s.cause = s.forAll(result, seats)
		}
		if len(seats) > 1 {
			s.try(seats[:len(seats)/2])
			s.try(seats[len(seats)/2:])
			return
		}
	case len(seats) > 1:
		result = s.forAll(result, seats)
	}
	var refused []*line // what follows in this call has had its turn, but the next call must wait for the dead letter
	for i, st := range seats {
		if own {
			result = errs[i]
		}
		if line := st.job.line; s.held[line] {
			s.answer(st, batch.ErrAfterFailure)
		} else if line != nil && verdict.Of(result, 1).Kind == verdict.Refused {
			s.e.answer(st, result)
			refused = append(refused, line)
		} else {
			s.answer(st, result)
		}
	}
	for _, line := range refused {
		s.held[line] = true
	}
}

func (s *search) answer(st *seat, result error) {
	if result != nil && st.job.line != nil {
		s.held[st.job.line] = true
	}
	s.e.answer(st, result)
}

// call calls the handler once. Its context ends as soon as any of the events is taken back.
func (s *search) call(seats []*seat) (result error) {
	e, first := s.e, seats[0].job.attempt
	first.began, first.calling = e.clock.Now(), true
	defer func() { first.calling = false }()
	attempts := make([]*attempt, len(seats))
	for i, st := range seats {
		attempts[i] = st.job.attempt
	}
	e.unlocked(func() {
		ctx, cancel := context.WithCancelCause(e.work)
		defer cancel(nil)
		events, values := make([]context.Context, len(seats)), make([]any, len(seats))
		var last <-chan struct{}
		for i, st := range seats {
			events[i], values[i] = st.ctx, st.value
			if claim := st.job.Claim; claim.Done() != last { // most share one
				last = claim.Done()
				defer context.AfterFunc(claim, func() { cancel(context.Cause(claim)) })()
			}
		}
		ctx = middleware.WithDelivery(batch.WithEvents(ctx, events, e.cfg.Ordered), middleware.Delivery{Group: e.cfg.Group, Ephemeral: e.cfg.Ephemeral})
		result = e.cfg.AroundBatch(ctx, events, func(ctx context.Context) error {
			return e.concealBatch(ctx, attempts, func(ctx context.Context) error { return s.handle(ctx, values) })
		})
		if ctx.Err() != nil {
			result = interrupted(result, len(seats))
		}
	})
	return result
}

// interrupted keeps a call's failures from counting, since one event's lost claim has cancelled it for all.
func interrupted(result error, events int) error {
	errs, own := batch.Split(result, events)
	switch {
	case own:
		errs = slices.Clone(errs)
		for i, err := range errs {
			errs[i] = interrupted(err, 0)
		}
		return batch.Join(errs)
	case result != nil:
		return &verdict.Error{Err: result, Kind: verdict.Interrupted}
	}
	return nil
}

// forAll hides the secrets of all of a call's events in its error, which others than they will be given.
func (s *search) forAll(err error, seats []*seat) error {
	messages := make([]*transport.Message, len(seats))
	for i, st := range seats {
		messages[i] = st.job.attempt.message
	}
	s.e.unlocked(func() {
		text := err.Error()
		for _, m := range messages {
			text = s.e.cfg.Redact(m)(text)
		}
		err = Reworded(err, text)
	})
	return err
}

func (s *search) handle(ctx context.Context, values []any) (result error) {
	if crash := guard.Call(func() {
		result = verdict.Within(ctx, s.e.cfg.Timeout, func(ctx context.Context) error { return s.lobby.Handle(ctx, values) })
		if result != nil {
			_ = result.Error() // a nil pointer returned as an error panics here
		}
	}); crash != nil {
		return panicError(crash)
	}
	if o, ok := errors.AsType[*batch.Outcomes](result); ok && len(o.Errs) != len(values) {
		return fmt.Errorf("the batch handler was given %d events, but returned %w", len(values), result)
	}
	return result
}
