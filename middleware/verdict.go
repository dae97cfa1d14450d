package middleware

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// Permanent marks err as one that no retry will fix: the event goes straight to dead letters. Permanent(nil)
// is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &verdict.Error{Err: err, Kind: verdict.Refused}
}

// RetryAfter asks for the next attempt to come after d and no sooner. It uses an attempt like any other
// error, and does so even if err is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		err = errors.New("the handler asked for a retry")
	}
	return &verdict.Error{Err: err, Kind: verdict.Failed, Delay: max(d, 0)}
}

// Postpone returns an error that postpones the event being handled in ctx. Return it from a handler that
// cannot handle the event yet. The broker delivers the event again after d, without using an attempt, and it
// is then no longer ordered with the other events of its key. Nothing limits how often: use
// [Delivery.PostponedAt] to decide when to give up.
func Postpone(ctx context.Context, why error, d time.Duration) error {
	since := DeliveryFrom(ctx).PostponedAt
	if since.IsZero() {
		since = time.Now()
	}
	return &verdict.Error{Err: cmp.Or(why, errPostponed), Kind: verdict.Postponed, Delay: max(d, 0), Since: since}
}

var errPostponed = errors.New("the handler put the event off")

// Settlement says how to settle the given attempt of a delivery whose chain returned err. An error that
// neither [Retry] nor the handler has marked as a retry, a postponement or permanent releases the delivery.
// The caller waits out the Delay of a release before settling it. A request that failed is acknowledged, with
// a Cause, once its caller has been told. The Cause is not redacted.
func Settlement(err error, attempt int) transport.Settlement {
	return verdict.Of(err, attempt).Settlement
}
