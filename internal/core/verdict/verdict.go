// Package verdict decides what becomes of a delivery, from its handler's error. The engine and the links of
// package middleware both ask it.
package verdict

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// ReleasePause keeps a delivery that fails through no fault of its own out of a hot loop.
const ReleasePause = time.Second

// Kind is how an attempt ended.
type Kind int

// The kinds of outcome. Only Failed and Refused are held against the event.
const (
	Handled     Kind = iota
	Answered         // a request failed, and its caller was told
	Failed           // it is retried, or dead-lettered if that was its last attempt
	Refused          // no retry would cure it
	Postponed        // it cannot be handled yet
	Unavailable      // something that the handler needs is away
	Interrupted      // a stop or a lost claim cancelled the handler
	Skipped          // it was in a batch, and has to come again because of another event
	Unmatched        // this member has no handler for it, and another may
)

// Error is an error with its verdict. The outermost one counts.
type Error struct {
	Err   error
	Kind  Kind
	Last  bool          // a Failed attempt had no retry left
	Delay time.Duration // before the event comes again
	Since time.Time     // when a Postponed event was first put off
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// AnsweredError is a handler's failure that was sent to the request's caller, so its delivery is acknowledged.
type AnsweredError struct{ Err error }

func (e *AnsweredError) Error() string { return e.Err.Error() }

// Outcome is a verdict with the settlement that carries it out.
type Outcome struct {
	transport.Settlement
	Kind Kind
}

// Of returns the outcome of the given attempt, whose chain returned err. The Cause is not redacted.
func Of(err error, attempt int) Outcome {
	if err == nil {
		return Outcome{Settlement: transport.Settlement{Action: transport.Ack}}
	}
	if _, answered := errors.AsType[*AnsweredError](err); answered {
		return Outcome{transport.Settlement{Action: transport.Ack, Cause: err.Error()}, Answered}
	}
	v, judged := errors.AsType[*Error](err)
	if !judged {
		return Outcome{transport.Settlement{Action: transport.Release, Delay: ReleasePause, Cause: err.Error()}, Unavailable}
	}
	s := transport.Settlement{Action: transport.Release, Delay: v.Delay, Retries: attempt - 1, PostponedAt: v.Since, Cause: err.Error()}
	switch {
	case v.Kind == Refused, v.Last:
		s.Action = transport.DeadLetter
	case v.Kind == Failed:
		s.Action, s.Retries = transport.Retry, attempt
	case v.Kind == Postponed:
		s.Action = transport.Retry
	}
	return Outcome{s, v.Kind}
}

// Policy is a retry policy with its defaults filled in.
type Policy struct {
	Retries int // -1 is no end
	Delays  []time.Duration
}

// Decide gives a verdict to the error of an attempt that ran under ctx.
func (p Policy) Decide(ctx context.Context, err error, attempt int) error {
	if _, answered := errors.AsType[*AnsweredError](err); answered {
		return err
	}
	v, judged := errors.AsType[*Error](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return &Error{Err: err, Kind: Interrupted}
	case judged && (v.Kind != Failed || v.Last):
		return err
	case !judged && away(err):
		return &Error{Err: err, Kind: Unavailable, Delay: ReleasePause}
	case p.Retries >= 0 && attempt > p.Retries:
		return &Error{Err: err, Kind: Failed, Last: true}
	case judged:
		return err
	}
	return &Error{Err: err, Kind: Failed, Delay: p.Delays[min(attempt, len(p.Delays))-1]}
}

// Blames reports whether err says that an event is at fault, rather than when it should come again.
func Blames(err error) bool {
	if v, judged := errors.AsType[*Error](err); judged {
		return v.Kind == Refused
	}
	return !away(err)
}

func away(err error) bool {
	return errors.Is(err, transport.ErrClosed) || errors.Is(err, transport.ErrUnavailable) && !errors.Is(err, event.ErrLate)
}
