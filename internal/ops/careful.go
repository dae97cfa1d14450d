package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	minRate, maxRate = 0.01, 100_000

	// After its trial a replay sends no more in a second than this, or than half of all that it has sent.
	firstRate = 10

	maxAhead = 1000 // by which it lets the group's backlog grow

	outlasts, longestRetry = 5 * time.Minute, 30 * time.Second // an outage

	// A round fails for good if a dead letter cannot be copied, and the next leaves that one out. So many in a row that replay
	// none have another reason.
	maxRefusals = 3

	// It works in rounds of at least this length, since RabbitMQ holds all that a sweep has read. The shortest ack timeout
	// that RabbitMQ supports is a minute.
	shortestRound = 20 * time.Second
)

// ErrDiesAgain ends a careful replay.
var ErrDiesAgain = errors.New("the replayed events are being dead-lettered again")

// Care makes a replay go slowly at first, wait for a group that is not handling events, and stop if they die again.
type Care struct {
	// Rate is the most events in a second.
	Rate float64

	// KeepGoing leaves only the rate.
	KeepGoing bool
}

// Validate names a rate that is out of range.
func (c Care) Validate() error {
	if possible := c.Rate >= minRate && c.Rate <= maxRate; !possible {
		return fmt.Errorf("the rate is %v; it must be from %v to %v events a second", c.Rate, minRate, maxRate)
	}
	return nil
}

type carefulReplay struct {
	*repairing
	lookout
	limiter *rate.Limiter

	roundLength, longestRound time.Duration
	inRound                   []Fingerprint
	refused                   map[Fingerprint]bool
}

func newCarefulReplay(w *repairing, g eventbus.Group, can transport.Capabilities) *carefulReplay {
	longest := cmp.Or(can.MaxHold/2, shortestRound)
	c := &carefulReplay{
		repairing: w, lookout: newLookout(w, g), limiter: rate.NewLimiter(firstRate, 1),
		roundLength: min(shortestRound, longest), longestRound: longest, refused: map[Fingerprint]bool{},
	}
	picks := w.Picks
	w.Picks = func(d transport.Dead) bool { return picks(d) && (len(c.refused) == 0 || !c.refused[FingerprintOf(d)]) }
	return c
}

func (c *carefulReplay) run(ctx context.Context) (refusal error) {
	if err := c.Care.Validate(); err != nil {
		return err
	}
	var failing time.Duration
	for refusals, exhausted := 0, false; c.Done < c.Count && !exhausted; {
		if err := c.awaitRound(ctx); err != nil {
			return err
		}
		done, began := c.Done, time.Now()
		ended, err := c.round(ctx)
		if c.Done > done {
			refusals, failing = 0, 0
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			exhausted = ended
		case errors.Is(err, transport.ErrPermanent) && len(c.inRound) > 0 && refusals < maxRefusals:
			refusal, refusals = err, refusals+1
			for _, f := range c.inRound {
				c.refused[f] = true
			}
		case !mayPass(err) || failing > outlasts:
			return err
		default:
			c.Repeated += len(c.inRound) - (c.Done - done)
			c.wait("the broker: " + err.Error())
			pace.Sleep(ctx, min(countEvery+failing/2, longestRetry)) // each round reads dead letters from a broker that is in trouble
			failing += time.Since(began)
		}
	}
	return cmp.Or(c.watchTheLast(ctx), refusal)
}

func mayPass(err error) bool {
	return errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrQuota)
}

// awaitRound returns nil once the next event may go. No dead letter is hidden while it waits.
func (c *carefulReplay) awaitRound(ctx context.Context) error {
	for answered := time.Now(); ; {
		switch err := c.look(ctx); {
		case err == nil:
			answered = time.Now()
		case !mayPass(err) || time.Since(answered) > outlasts:
			return err
		}
		delay := c.delay()
		if delay == 0 {
			return nil
		}
		if !pace.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// round is one sweep. It ends early when it has held dead letters for long enough, or when they have to be read.
func (c *carefulReplay) round(ctx context.Context) (exhausted bool, err error) {
	began := time.Now()
	var first, last time.Time
	c.inRound, c.sweeping = c.inRound[:0], true
	exhausted, err = c.sweep(ctx, func(d transport.Dead) bool {
		if first.IsZero() {
			first = time.Now()
		}
		defer func() { last = time.Now() }()
		for time.Since(first) < c.roundLength {
			if c.count(ctx); c.isSuspect() && len(c.inRound) > 0 {
				break
			}
			delay := c.delay()
			if delay == 0 {
				c.limiter.Allow()
				c.inRound = append(c.inRound, FingerprintOf(d))
				c.note(d)
				return true
			}
			if c.Waiting != "" || !pace.Sleep(ctx, delay) {
				break
			}
		}
		return false
	})
	c.sweeping, c.nextCount = false, time.Time{}
	if !first.IsZero() { // where it takes long to reach the first and give back the rest, longer rounds make up for it
		c.roundLength = min(max(3*(time.Since(began)-last.Sub(first)), shortestRound), c.longestRound)
	}
	return exhausted, err
}

// delay returns how long to wait before asking again, or 0 if the next event may go.
func (c *carefulReplay) delay() time.Duration {
	if c.wait(c.obstacle()); c.Waiting != "" {
		return countEvery
	}
	limit := c.Care.Rate
	if !c.Care.KeepGoing {
		limit = min(limit, max(firstRate, float64(c.decided)/2))
	}
	c.limiter.SetLimit(rate.Limit(limit))
	c.limiter.SetBurst(1 + int(limit/20))
	if missing := 1 - c.limiter.Tokens(); missing > 0 {
		return min(time.Duration(missing/limit*float64(time.Second))+time.Microsecond, countEvery)
	}
	return 0
}
