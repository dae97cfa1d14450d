package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/transport"
)

const (
	// censusAge is how long a member goes by what it has learned. After a slow census it is longer, since they take turns.
	censusAge    = time.Second
	maxCensusAge = 30 * time.Second

	// A feed that yields first lets its running handlers go on for a while. That doubles for as long as it gets nothing done,
	// or two members that each need the other would cancel each other's handlers for ever.
	firstGrace, maxGrace = 100 * time.Millisecond, time.Minute

	// yieldEpoch keeps the seconds of a yield within a priority's 32 bits.
	yieldEpoch = 1_700_000_000
)

var errYielded = fmt.Errorf("%w: the partition was left to a member that has a handler for its next event", transport.ErrUnavailable)

// errUnrecorded is from a member that the registry will not have. The other members are likely to be missing too.
var errUnrecorded = fmt.Errorf("%w: members can find each other only with the Topology Declare, no ReadOnly, and the rights to the registry", transport.ErrUnsupported)

var _ transport.Yielder = (*consumer)(nil)

// peers is what a consumer last learned of its group.
type peers struct {
	mu      sync.Mutex
	known   *catalog
	refused bool      // the broker does not let this member read the registry, or be in it
	began   time.Time // when the census that gave it did
	expires time.Time
	asking  chan struct{} // closed when the census under way ends; nil if there is none
	err     error         // of the last one
}

// Coverage implements [transport.Yielder].
func (c *consumer) Coverage(ctx context.Context, topic string) (transport.Coverage, error) {
	switch {
	case c.group.Ephemeral:
		return transport.HandledByNone, nil
	case !c.group.recordable():
		return transport.HandledByNone, errUnrecorded
	}
	arrived := c.began.Add(time.Duration(c.lastArrival.Load()))
	coverage, began, err := c.coverage(ctx, topic, time.Time{})
	if err == nil && coverage == transport.TopicUnbound && began.Before(arrived) {
		// The event will be discarded. A member may have bound its topic again since, but would have recorded that first.
		coverage, _, err = c.coverage(ctx, topic, arrived)
	}
	return coverage, err
}

// coverage answers from a census that began no earlier than since, and says when that was.
func (c *consumer) coverage(ctx context.Context, topic string, since time.Time) (transport.Coverage, time.Time, error) {
	known, began, err := c.learn(ctx, since)
	if err != nil {
		return transport.HandledByNone, began, err
	}
	listed := false
	for key, m := range known.Members {
		if memberOf(key) == c.group.member {
			listed = true
		} else if m.handles(topic) {
			return transport.HandledByOther, began, nil
		}
	}
	// What keeps this member out of the registry for now may also keep out one that has bound the topic again.
	if r := known.Groups[c.group.Group]; listed && r != nil && r.unwanted(topic) {
		return transport.TopicUnbound, began, nil
	}
	return transport.HandledByNone, began, nil
}

func (c *consumer) learn(ctx context.Context, since time.Time) (*catalog, time.Time, error) {
	p := &c.peers
	p.mu.Lock()
	defer p.mu.Unlock()
	for waited := false; ; waited = true {
		switch {
		case waited && p.err != nil:
			return nil, p.began, p.err
		case p.known != nil && !p.began.Before(since) && (waited || time.Now().Before(p.expires)):
			if p.refused {
				return nil, p.began, errUnrecorded
			}
			return p.known, p.began, nil
		case p.asking == nil:
			p.asking = make(chan struct{})
			go c.takeCensus()
		}
		asking := p.asking
		p.mu.Unlock()
		answered := pace.Wait(ctx, asking)
		if p.mu.Lock(); !answered {
			return nil, p.began, event.Interrupted(ctx)
		}
	}
}

func (c *consumer) takeCensus() {
	ctx, cancel := context.WithTimeout(c.ctx, declareTimeout)
	defer cancel()
	began := time.Now()
	var known *catalog
	s, err := c.t.loop.Current(ctx)
	if err == nil {
		known, err = s.census(ctx, c.group.Group)
	}
	age := min(max(censusAge, 4*time.Since(began)), maxCensusAge)
	refused := errors.Is(err, transport.ErrPermanent) || err == nil && s.herald.refused.Load()
	if refused {
		known, age, err = newCatalog(), maxCensusAge, nil
	}
	p := &c.peers
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err = err; err == nil {
		p.known, p.refused, p.began, p.expires = known, refused, began, time.Now().Add(age)
	}
	close(p.asking)
	p.asking = nil
}

// feedKey finds the feed of a claim.
type feedKey struct{}

// Yield implements [transport.Yielder]. Ending a feed returns its deliveries in order, and the broker then turns to the
// next consumer in line.
func (c *consumer) Yield(_ context.Context, _ string, d *transport.Delivery) error {
	if f, ok := d.Claim.Value(feedKey{}).(*feed); ok && c.group.Ordered {
		pace.Signal(f.yields)
	}
	return nil
}

// standing is a member's place in the line for one queue. Its feeds use it one after the other.
type standing struct {
	yielded int32 // if it ever has, its priority since
	grace   time.Duration
}

// stepBack puts the member behind all that have not yielded, and all that did earlier. Where the broker has no
// priorities for a single active consumer, the last to join is the last in line anyway.
func (st *standing) stepBack(progressed bool) {
	st.yielded = -int32(max(time.Now().Unix()-yieldEpoch, 1))
	if st.grace = min(2*max(st.grace, firstGrace), maxGrace); progressed {
		st.grace = 0
	}
}
