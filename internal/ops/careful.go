package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/oversee"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	minRate, maxRate = 0.01, 100_000

	// A replay first tries so many events, and waits for as long as they took to die before, up to the longest time.
	trialSize, longestTrial = 10, 2 * time.Minute

	// A replay begins at this rate. After that it sends no more in a second than half of all that it has sent.
	firstRate = 10

	// It stops once so many have died again, if they are also one in so many of those that it has replayed.
	minDeaths, deathShare = 5, 10

	maxAhead = 1000 // by which it lets the group's backlog grow

	countEvery, countTime = time.Second, 15 * time.Second
	outlasts              = 5 * time.Minute // an outage

	// It works in rounds of at least this length, since RabbitMQ holds all that a sweep has read. The shortest ack timeout
	// that RabbitMQ supports is a minute.
	shortestRound = 20 * time.Second

	// After the last event it watches for this long: the longer time, while the backlog is higher than it was.
	minWatch, maxWatch = 2 * time.Second, 15 * time.Second
)

// ErrDiesAgain ends a careful replay.
var ErrDiesAgain = errors.New("the replayed events die again")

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

// carefulReplay cannot see a death without reading all the dead letters, since new ones come last. So it counts them each
// second, and reads them only if there are more than it has left.
type carefulReplay struct {
	*repairing
	group   eventbus.Group
	limiter *rate.Limiter

	roundLength, longestRound time.Duration

	seed     maphash.Seed
	replayed map[uint64]struct{} // by ID

	trialTime time.Duration
	trialEnds time.Time

	before, now transport.GroupStatus
	counted     time.Time // when now was
	nextCount   time.Time
	uncounted   error // why now is out of date
	arrived     int   // dead letters, since it began
	checked     int   // how many had arrived when they were last read
}

func newCarefulReplay(w *repairing, g eventbus.Group, can transport.Capabilities) *carefulReplay {
	longest := cmp.Or(can.MaxHold/2, shortestRound)
	return &carefulReplay{
		repairing: w, group: g, limiter: rate.NewLimiter(firstRate, 1), seed: maphash.MakeSeed(), replayed: map[uint64]struct{}{},
		roundLength: min(shortestRound, longest), longestRound: longest,
	}
}

func (c *carefulReplay) run(ctx context.Context) (refused error) {
	if err := c.Care.Validate(); err != nil {
		return err
	}
	for moved, exhausted := time.Now(), false; c.Done < c.Count && !exhausted; {
		if err := c.awaitRound(ctx); err != nil {
			return err
		}
		done := c.Done
		ended, err := c.round(ctx)
		if c.nextCount = (time.Time{}); c.Done > done {
			moved = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			exhausted = ended
		case errors.Is(err, transport.ErrPermanent) && c.Done > done: // one that cannot be copied holds up no other
			refused = err
		case !mayPass(err) || time.Since(moved) > outlasts:
			return err
		default:
			c.wait("the broker: " + err.Error())
			pace.Sleep(ctx, countEvery)
		}
	}
	return cmp.Or(c.watch(ctx), refused)
}

func mayPass(err error) bool {
	return errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrQuota)
}

// awaitRound returns nil once the next event may go. No dead letter is hidden while it waits.
func (c *carefulReplay) awaitRound(ctx context.Context) error {
	for answered := time.Now(); ; {
		c.count(ctx)
		if c.uncounted == nil && c.isSuspect() {
			if c.uncounted = c.check(ctx); c.uncounted == nil && c.diesAgain(c.DiedAgain) {
				return ErrDiesAgain
			}
		}
		switch {
		case c.uncounted == nil:
			answered = time.Now()
		case !mayPass(c.uncounted) || time.Since(answered) > outlasts:
			return c.uncounted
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
	exhausted, err = c.sweep(ctx, func(d transport.Dead) bool {
		if first.IsZero() {
			first = time.Now()
		}
		defer func() { last = time.Now() }()
		for time.Since(first) < c.roundLength {
			if c.count(ctx); c.isSuspect() {
				break
			}
			delay := c.delay()
			if delay == 0 {
				c.admit(d)
				return true
			}
			if c.Waiting != "" || !pace.Sleep(ctx, delay) {
				break
			}
		}
		return false
	})
	if !first.IsZero() { // where it takes long to reach the first and give back the rest, longer rounds make up for it
		c.roundLength = min(max(3*(time.Since(began)-last.Sub(first)), shortestRound), c.longestRound)
	}
	return exhausted, err
}

func (c *carefulReplay) admit(d transport.Dead) {
	c.limiter.Allow()
	c.replayed[maphash.String(c.seed, d.Message.ID)] = struct{}{}
	if c.decided < trialSize {
		c.trialTime = max(c.trialTime, timeToDie(d))
	}
	if c.decided == trialSize-1 {
		c.trialEnds = time.Now().Add(c.trialTime + countEvery)
	}
}

// timeToDie guesses how long an event's attempts take. Its age at its death also has any time in a backlog, and earlier deaths,
// so it is believed only up to a little over what the default policy takes for that many attempts.
func timeToDie(d transport.Dead) time.Duration {
	usual := []time.Duration{0, 0, 2 * time.Second, 15 * time.Second, 90 * time.Second, longestTrial}
	return max(min(d.Time.Sub(d.Message.Time), usual[min(max(d.Attempts, 0), len(usual)-1)]), 0)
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

// obstacle says why nobody would learn what becomes of the next event.
func (c *carefulReplay) obstacle() string {
	switch {
	case c.Care.KeepGoing:
		return ""
	case c.uncounted != nil:
		return "the broker: " + c.uncounted.Error()
	case c.now.Paused:
		return "the group to be resumed"
	case c.now.Members == 0:
		return "the group to have a member"
	case c.counted.Before(c.trialEnds):
		return fmt.Sprintf("the first %d events to show whether they die again, which takes %v", trialSize, (c.trialTime + countEvery).Round(time.Second))
	case c.now.Backlog > c.before.Backlog+maxAhead:
		return "the group to work off its backlog"
	}
	return ""
}

func (c *carefulReplay) wait(what string) {
	if what != c.Waiting {
		c.Waiting = what
		c.report()
	}
}

// count asks the broker, unless it has just done so.
func (c *carefulReplay) count(ctx context.Context) {
	if c.Care.KeepGoing || time.Now().Before(c.nextCount) {
		return
	}
	began := time.Now()
	status, err := countGroup(ctx, c.group, countTime)
	if c.uncounted, c.nextCount = err, time.Now().Add(max(countEvery, min(4*time.Since(began), 5*countEvery))); err != nil {
		return
	}
	if c.counted.IsZero() {
		c.before = status
	}
	c.now, c.counted, c.arrived = status, began, int(status.Dead-c.before.Dead)+c.Done
}

// countGroup also counts a group whose queue has a name of its own, which RabbitMQ's transport learns by describing it.
func countGroup(ctx context.Context, g eventbus.Group, patience time.Duration) (transport.GroupStatus, error) {
	ctx, cancel := context.WithTimeout(oversee.Polling(ctx), patience)
	defer cancel()
	status, err := g.Status(ctx)
	if errors.Is(err, transport.ErrPermanent) && !errors.Is(err, transport.ErrNoGroup) {
		if info, err := g.Describe(ctx); err == nil {
			return info.GroupStatus, nil
		}
	}
	return status, err
}

func (c *carefulReplay) diesAgain(deaths int) bool {
	return deaths >= minDeaths && deaths*deathShare >= c.decided
}

// isSuspect reports whether the replay would have to stop, if all the dead letters that are new were its own.
func (c *carefulReplay) isSuspect() bool {
	return c.arrived > c.checked && c.diesAgain(c.DiedAgain+c.arrived-c.checked)
}

// check reads the dead letters, to tell the replayed events among them from the group's other failures.
func (c *carefulReplay) check(stopped context.Context) error {
	ctx, cancel := WithGrace(stopped, c.Grace)
	defer cancel()
	c.wait("a reading of the new dead letters")
	found := 0
	for d, err := range c.group.Dead(oversee.WithManners(ctx, oversee.Manners{}), eventbus.DeadFilter{}) {
		if err = cmp.Or(stopped.Err(), err); err != nil {
			return err
		}
		if _, ours := c.replayed[maphash.String(c.seed, d.Message.ID)]; ours && !c.Picks(d) {
			found++
		}
		c.report()
	}
	c.checked, c.nextCount = c.arrived, time.Time{}
	c.count(stopped)
	c.DiedAgain = max(min(found, c.arrived, c.Done), 0) // an event may have had another dead letter all along
	return nil
}

// watch gives the last events a moment to fail.
func (c *carefulReplay) watch(ctx context.Context) error {
	if c.Care.KeepGoing || c.Done == 0 {
		return nil
	}
	c.wait("the group to handle the last events")
	for began := time.Now(); time.Since(began) < minWatch || c.now.Backlog > c.before.Backlog && time.Since(began) < maxWatch; c.count(ctx) {
		if !pace.Sleep(ctx, countEvery) {
			return nil
		}
	}
	if c.arrived > c.checked && c.check(ctx) == nil && (c.diesAgain(c.DiedAgain) || c.DiedAgain == c.Done) {
		return ErrDiesAgain
	}
	return nil
}
