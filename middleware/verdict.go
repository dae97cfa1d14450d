package middleware

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// releasePause keeps a delivery that fails through no fault of its own out of a hot loop.
const releasePause = time.Second

// verdict is an error that says how to settle the delivery. The outermost one counts.
type verdict struct {
	error
	action transport.Action
	delay  time.Duration
	since  time.Time // set on a Retry that is a postponement
}

func (v *verdict) Unwrap() error { return v.error }

// Permanent marks err as one that no retry will cure: the event goes straight to dead letters.
// Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &verdict{error: err, action: transport.DeadLetter}
}

// RetryAfter asks for the next attempt to come after d and no sooner. It spends an attempt like any
// other error, and does so even if err is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		err = errors.New("the handler asked for a retry")
	}
	return &verdict{error: err, action: transport.Retry, delay: max(d, 0)}
}

// Postpone puts off the event that ctx's handler is running for, because it cannot be handled yet. It
// comes again after d, through the broker, at no cost of an attempt. In an ordered subscription it gives
// up its place. Nothing limits how often: [Delivery.PostponedAt] tells when to give up.
func Postpone(ctx context.Context, why error, d time.Duration) error {
	since := DeliveryFrom(ctx).PostponedAt
	if since.IsZero() {
		since = time.Now()
	}
	return &verdict{error: cmp.Or(why, errPostponed), action: transport.Retry, delay: max(d, 0), since: since}
}

var errPostponed = errors.New("the handler put the event off")

// Settlement says how to settle the given attempt of a delivery whose chain returned err. An error that
// neither [Retry] nor the handler gave a verdict on releases the delivery. The caller waits out the
// Delay of a release before settling it. A request that failed is acknowledged, with a Cause, once its
// caller has been told. The Cause is not redacted.
func Settlement(err error, attempt int) transport.Settlement {
	if err == nil {
		return transport.Settlement{Action: transport.Ack}
	}
	if _, answered := errors.AsType[*event.AnsweredError](err); answered {
		return transport.Settlement{Action: transport.Ack, Cause: err.Error()}
	}
	v, ok := errors.AsType[*verdict](err)
	if !ok {
		return transport.Settlement{Action: transport.Release, Delay: releasePause, Cause: err.Error()}
	}
	o := transport.Settlement{Action: v.action, Delay: v.delay, Retries: attempt - 1, PostponedAt: v.since, Cause: err.Error()}
	if v.action == transport.Retry && v.since.IsZero() {
		o.Retries = attempt
	}
	return o
}
