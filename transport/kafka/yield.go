package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// peersMemory is how long a member goes by what it has learnt of the others.
	peersMemory = time.Second

	// minStay is how long a retry partition stays with the member that it was moved to. When two members each lack a
	// topic, each must have it for longer than the other's events wait there.
	minStay = 3 * time.Second
)

var _ transport.Yielder = (*consumer)(nil)

// peers is what a member last learnt of the others.
type peers struct {
	turn    *semaphore.Weighted // guards the rest
	asked   time.Time
	joined  *string // the consumer's memberID then, which each join replaces
	current bool    // the group was stable then, and told its offers
	offers  []offer // an empty one for each member whose own is not shown
	denied  error   // the last question was refused for good
}

// others returns the other members' offers, from a question that was asked after since. During a rebalance the
// coordinator tells none, so they are the last that it told, and current is false. It asks again after each join, since
// that is when the members change.
func (c *consumer) others(ctx context.Context, s *session, since time.Time) (offers []offer, current bool, err error) {
	p := &c.peers
	if p.turn.Acquire(ctx, 1) != nil {
		return nil, false, event.Interrupted(ctx)
	}
	defer p.turn.Release(1)
	if joined := c.memberID.Load(); !p.asked.After(since) || joined != p.joined {
		began := time.Now()
		a, err := s.attendance(ctx, c.t.names.groupID(c.sub.Group))
		if err = aboutGroup(c.sub.Group, err); err != nil && !errors.Is(err, transport.ErrPermanent) {
			return nil, false, err
		}
		if p.asked, p.joined, p.current, p.denied = began, joined, err == nil && a.stable, err; err != nil {
			p.offers = nil
		} else if a.stable {
			p.offers = nil
			for _, id := range a.members {
				if self := c.memberID.Load(); self == nil || id != *self {
					p.offers = append(p.offers, a.offers[id])
				}
			}
		}
	}
	return p.offers, p.current, p.denied
}

var errRebalancing = fmt.Errorf("%w: the group is rebalancing, so it is not known what its members handle", transport.ErrUnavailable)

var errUntold = fmt.Errorf("%w: some member does not say what it handles, as one of the first release does not", transport.ErrUnsupported)

// Coverage implements [transport.Yielder].
func (c *consumer) Coverage(ctx context.Context, topic string) (transport.Coverage, error) {
	if c.sub.Ephemeral {
		return transport.HandledByNone, nil
	}
	s, err := c.t.loop.Current(ctx)
	if err != nil {
		return transport.HandledByNone, err
	}
	offers, current, unknown := c.others(ctx, s, time.Now().Add(-peersMemory))
	if unknown != nil && !errors.Is(unknown, transport.ErrPermanent) {
		return transport.HandledByNone, unknown
	}
	for _, o := range offers {
		if o.handles(topic) {
			return transport.HandledByOther, nil
		}
		if o.Patterns == nil {
			unknown = errUntold
		}
	}
	if !current && unknown == nil {
		return transport.HandledByNone, errRebalancing
	}
	// The event will be dropped if it is unwanted, so that is never said from memory: a member may just have subscribed.
	if g := c.group.Load(); g.unwanted(topic) || time.Since(g.asOf) > peersMemory {
		if err := c.reread(ctx, s); err != nil {
			return transport.HandledByNone, err
		}
		if c.group.Load().unwanted(topic) {
			return transport.TopicUnbound, nil
		}
	}
	return transport.HandledByNone, unknown
}

// noticeUnserved tells the observer of the group's patterns that no member subscribes to. The receiver cannot: unless
// they are in a family, it never meets their events. It is no fault of health, since the first release allowed it.
func (c *consumer) noticeUnserved(ctx context.Context, s *session) {
	unserved := slices.Sorted(maps.Keys(c.group.Load().bindings))
	serve := func(patterns []string) {
		unserved = slices.DeleteFunc(unserved, func(bound string) bool {
			return slices.Contains(patterns, bound) || slices.ContainsFunc(patterns, func(p string) bool { return !isLiteral(p) && includes(p, bound) })
		})
	}
	if serve(c.sub.Topics); len(unserved) > 0 {
		offers, current, err := c.others(ctx, s, time.Now())
		if err != nil || !current || slices.ContainsFunc(offers, func(o offer) bool { return o.Patterns == nil }) {
			return
		}
		for _, o := range offers {
			serve(o.Patterns)
		}
	}
	if was := c.unserved.Swap(&unserved); len(unserved) > 0 && (was == nil || !slices.Equal(*was, unserved)) {
		c.t.hub.Notice(fmt.Sprintf("group %q: no member subscribes to %q, whose events wait for one while Kafka keeps them; deploy one, or unbind them",
			c.sub.Group, unserved))
	}
}

// Yield implements [transport.Yielder]. A member that holds its deliveries gives up the event's partition. Any other
// passes events on through a retry topic, so only those need to move, and all members go on sharing the rest.
func (c *consumer) Yield(_ context.Context, topic string, given *transport.Delivery) error {
	d := c.deliveryOf(given)
	if d == nil || c.sub.Ephemeral {
		return nil // its partition has moved already
	}
	cl := d.claim
	switch p := cl.partition; {
	case c.sub.Ordered || c.sub.ReadOnly:
		if c.sub.Ordered {
			p = partition{c.order.Topic, c.order.lane(p.index)}
		}
		if cl.standAside(d) {
			c.require(p, topic)
			pace.Signal(c.changed)
		}
	case c.tiers[p.topic] == 0:
		if c.needs.event(anyRetries) == "" {
			c.require(anyRetries, topic)
		}
	case c.needs.event(p) == "" || time.Since(cl.began) > minStay:
		c.require(p, topic)
	}
	return nil
}

func (c *consumer) require(p partition, topic string) {
	if c.needs.event(p) != topic {
		c.needs.add(p, topic)
		c.reoffer()
	}
}

// reoffer has the member join again, with what has changed.
func (c *consumer) reoffer() {
	c.revision.Add(1)
	pace.Signal(c.changed)
}

// deliveryOf returns nil unless the consumer still holds the delivery.
func (c *consumer) deliveryOf(given *transport.Delivery) (found *delivery) {
	c.lanes.Range(func(key, _ any) bool {
		l := key.(*lane)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, cl := range l.claims {
			for d := range cl.out {
				if d.given.Load() == given.Message {
					found = d
				}
			}
		}
		return found == nil
	})
	return found
}

// standAside lets the lane go without waiting for d, and reports whether it is time to. That is so once all before d is
// settled. The next member then begins with an event that it handles, so each move gets the partition further.
func (cl *claim) standAside(d *delivery) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if d.yielded.IsZero() {
		d.yielded = time.Now()
	}
	for other := range cl.out {
		if other.offset < d.offset && (!other.yielded.IsZero() || time.Since(d.yielded) < cl.c.t.cfg.RebalanceTimeout) {
			return false
		}
	}
	cl.stuck = d
	return true
}
