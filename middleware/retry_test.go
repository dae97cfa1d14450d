package middleware_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestRetryGivesEachErrorAVerdict(t *testing.T) {
	const s = time.Second
	type policy = middleware.RetryPolicy
	away := fmt.Errorf("publish: %w", transport.ErrUnavailable)
	for name, c := range map[string]struct {
		policy  policy
		err     error
		attempt int
		action  transport.Action
		delay   time.Duration
		retries int
	}{
		"success":                   {policy{}, nil, 1, transport.Ack, 0, 0},
		"Permanent(nil)":            {policy{}, middleware.Permanent(nil), 1, transport.Ack, 0, 0},
		"first failure":             {policy{}, errBoom, 1, transport.Retry, s, 1},
		"second failure":            {policy{}, errBoom, 2, transport.Retry, 10 * s, 2},
		"third failure":             {policy{}, errBoom, 3, transport.Retry, 60 * s, 3},
		"fourth failure":            {policy{}, errBoom, 4, transport.DeadLetter, 0, 3},
		"no retries":                {policy{Retries: new(0)}, errBoom, 1, transport.DeadLetter, 0, 0},
		"no end":                    {policy{Retries: new(-1)}, errBoom, 999, transport.Retry, 60 * s, 999},
		"fixed":                     {policy{Delays: []time.Duration{7 * s}}, errBoom, 3, transport.Retry, 7 * s, 3},
		"wrapped Permanent":         {policy{}, fmt.Errorf("x: %w", middleware.Permanent(errBoom)), 1, transport.DeadLetter, 0, 0},
		"RetryAfter":                {policy{}, middleware.RetryAfter(errBoom, 7*s), 1, transport.Retry, 7 * s, 1},
		"RetryAfter(nil, negative)": {policy{}, middleware.RetryAfter(nil, -s), 1, transport.Retry, 0, 1},
		"RetryAfter, none left":     {policy{}, middleware.RetryAfter(errBoom, s), 4, transport.DeadLetter, 0, 3},
		"unavailable, none left":    {policy{}, away, 4, transport.Release, s, 3},
		"closed":                    {policy{}, transport.ErrClosed, 1, transport.Release, s, 0},
		"Permanent(unavailable)":    {policy{}, middleware.Permanent(away), 1, transport.DeadLetter, 0, 0},
		"quota":                     {policy{}, transport.ErrQuota, 1, transport.Retry, s, 1},
		"its own cancellation":      {policy{}, context.Canceled, 1, transport.Retry, s, 1},
	} {
		t.Run(name, func(t *testing.T) {
			retry, err := middleware.Retry(c.policy)
			check.OK(t, err)
			err = retry(returning(c.err))(middleware.WithDelivery(t.Context(), middleware.Delivery{Attempt: c.attempt}), nil)
			check.Is(t, err, c.err)
			got := middleware.Settlement(err, c.attempt)
			check.Equal(t, "outcome", got, transport.Settlement{Action: c.action, Delay: c.delay, Retries: c.retries, Cause: got.Cause})
		})
	}
}

func TestCancellationFromOutsideReleasesEvenTheLastAttempt(t *testing.T) {
	retry, err := middleware.Retry(middleware.RetryPolicy{Retries: new(0)})
	check.OK(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	check.Equal(t, "outcome", middleware.Settlement(retry(returning(errBoom))(ctx, nil), 1), transport.Settlement{Action: transport.Release, Cause: "boom"})
}

func TestAnErrorWithNoVerdictReleasesAfterAPause(t *testing.T) {
	check.Equal(t, "outcome", middleware.Settlement(errBoom, 1), transport.Settlement{Action: transport.Release, Delay: time.Second, Cause: "boom"})
}

func TestWithoutADeliveryItIsAttemptOneOfAnEmptyMessage(t *testing.T) {
	d := middleware.DeliveryFrom(t.Context())
	check.Equal(t, "attempt", d.Attempt, 1)
	check.Equal(t, "ID", d.ID, "")
}

func TestExponentialDoublesUpToItsLimit(t *testing.T) {
	check.List(t, "delays", middleware.Exponential(3, 20), 3, 6, 12, 20)
	check.List(t, "first over the limit", middleware.Exponential(30, 20), 20)
	check.Equal(t, "with no overflow", len(middleware.Exponential(1, math.MaxInt64)), 64)
}

func TestWaitsGivesOnlyDelaysThatCanBeReached(t *testing.T) {
	for retries, want := range map[int]string{-1: "[1s 10s 1m0s] -1", 0: "[] 0", 2: "[1s 10s] 0", 9: "[1s 10s 1m0s] 6"} {
		check.Equal(t, fmt.Sprint(retries, " retries"), fmt.Sprint(middleware.RetryPolicy{Retries: &retries}.Waits()), want)
	}
}

func TestABadPolicyIsRefusedByName(t *testing.T) {
	for want, p := range map[string]middleware.RetryPolicy{
		"Retries is -2":    {Retries: new(-2)},
		"Delays[1] is -1s": {Delays: []time.Duration{time.Second, -time.Second}},
		"Delays[0] is 0s":  {Delays: middleware.Exponential(0, time.Minute)},
	} {
		_, err := middleware.Retry(p)
		check.Names(t, err, want)
	}
}
