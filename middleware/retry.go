package middleware

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// RetryPolicy says how often and when a failed event is handled again. The zero value is 3 retries,
// after 1, 10 and 60 seconds.
type RetryPolicy struct {
	// Retries is how many attempts may follow the first. Unset is 3, new(0) is none, and new(-1) is no limit.
	Retries *int

	// Delays are the waits before the first retry, the second and so on. The last one repeats, so a
	// single value is a fixed delay. See also [Exponential].
	Delays []time.Duration
}

// Exponential returns delays that start at first and double until they reach limit.
func Exponential(first, limit time.Duration) []time.Duration {
	delays := []time.Duration{min(first, limit)}
	for d := delays[0]; d > 0 && d < limit; {
		d += min(d, limit-d)
		delays = append(delays, d)
	}
	return delays
}

// Validate returns an error that names the first invalid setting.
func (p RetryPolicy) Validate() error {
	if p.Retries != nil && *p.Retries < -1 {
		return fmt.Errorf("retry: Retries is %d; it must be 0 or more, or -1 for no limit", *p.Retries)
	}
	for i, d := range p.Delays {
		if d <= 0 {
			return fmt.Errorf("retry: Delays[%d] is %v; it must be positive", i, d)
		}
	}
	return nil
}

// Waits returns the delays that the policy uses, defaults included, and how many more times the last of them
// repeats, which is -1 for no limit.
func (p RetryPolicy) Waits() (delays []time.Duration, repeats int) {
	retries, delays := p.withDefaults()
	if retries < 0 {
		return delays, -1
	}
	return delays[:min(retries, len(delays))], max(retries-len(delays), 0)
}

func (p RetryPolicy) withDefaults() (retries int, delays []time.Duration) {
	delays = slices.Clone(p.Delays)
	if len(delays) == 0 {
		delays = []time.Duration{time.Second, 10 * time.Second, time.Minute}
	}
	return *cmp.Or(p.Retries, new(3)), delays
}

// Retry marks each error according to the attempt count: as [RetryAfter] while retries remain, and as
// [Permanent] after that. It does not wait or call the handler again: the broker does the waiting, so a retry
// outlives the process.
//
// Two failures are not the event's fault, and release it without using an attempt: a context that was
// cancelled from outside, and a publish that failed as unavailable or closed. A handler that had run out of
// time before it made the call does use one.
func Retry(p RetryPolicy) (Handle, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	var policy verdict.Policy
	policy.Retries, policy.Delays = p.withDefaults()
	return func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) error {
			if err := next(ctx, m); err != nil {
				return policy.Decide(ctx, err, DeliveryFrom(ctx).Attempt)
			}
			return nil
		}
	}, nil
}
