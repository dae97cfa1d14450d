package eventbus

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/transport"
)

const (
	minRate, maxRate = 0.0001, 1e6

	defaultBreakerFailures, maxBreakerFailures = 8, 1000
	maxProbeWait                               = time.Hour
)

// Breaker is a circuit breaker. It stops a member while something that its handler depends on is down. When
// most events fail at their first attempt, it opens: the member takes no more events, and tries one event
// after each wait until one succeeds. The events that failed meanwhile use no attempt. The zero value suits
// most handlers.
//
// Errors that are [Permanent] do not count, and nor do postponements.
type Breaker struct {
	// Failures is how many different events must fail, with fewer successes among them, for it to open. It is at
	// most 1,000. Unset is 8.
	Failures int

	// Probes are the waits before the first probe, the second and so on, each up to an hour. The last one repeats.
	// Unset, they double from a second to 30 seconds.
	Probes []time.Duration
}

// withDefaults returns a copy of b, or nil for none.
func (b *Breaker) withDefaults() *Breaker {
	if b == nil {
		return nil
	}
	own := &Breaker{Failures: cmp.Or(b.Failures, defaultBreakerFailures), Probes: slices.Clone(b.Probes)}
	if len(own.Probes) == 0 {
		own.Probes = Exponential(time.Second, 30*time.Second)
	}
	return own
}

func (b *Breaker) validate() error {
	if b == nil {
		return nil
	}
	if b.Failures < 0 || b.Failures > maxBreakerFailures {
		return fmt.Errorf("the Breaker.Failures is %d; it must be from 1 to %d", b.Failures, maxBreakerFailures)
	}
	for i, d := range b.Probes {
		if d <= 0 || d > maxProbeWait {
			return fmt.Errorf("the Breaker.Probes[%d] is %v; it must be positive, and at most %v", i, d, maxProbeWait)
		}
	}
	return nil
}

func (s Subscription) validateRate(can transport.Capabilities) error {
	switch possible := s.Rate >= minRate && s.Rate <= maxRate; {
	case s.Rate == 0:
	case !possible:
		return fmt.Errorf("the Rate is %v; it must be from %v to %.0f attempts a second", s.Rate, minRate, maxRate)
	case !s.Ephemeral && can.Coordinator == nil:
		return fmt.Errorf("%w: this transport cannot share a Rate among the members of a group", ErrUnsupported)
	}
	return nil
}

// prefetchForRate is about two seconds' work, so that one member does not sit on what another could handle. An ordered
// member has this much of each partition.
func (s Subscription) prefetchForRate() int {
	if s.Ordered {
		return max(int(math.Ceil(s.Rate/2)), 8)
	}
	return int(math.Ceil(2 * s.Rate))
}

// Pause stops the group on every replica, those that start later included, until [Group.Resume]. Running
// handlers finish, and events stay in the broker. It takes about two seconds for the members to notice.
// Pausing twice is fine. A [ReadOnly] member is not paused.
func (g Group) Pause(ctx context.Context) error { return g.setPaused(ctx, true) }

// Resume lets a paused group continue. Its members start again within about a second. It is fine if the group
// is not paused.
func (g Group) Resume(ctx context.Context) error { return g.setPaused(ctx, false) }

func (g Group) setPaused(ctx context.Context, paused bool) error {
	if g.coordinator == nil {
		return fmt.Errorf("%w: this transport cannot pause or resume a group", ErrUnsupported)
	}
	if err := g.checkName(); err != nil {
		return err
	}
	return g.coordinator.SetPaused(ctx, g.name, paused)
}
