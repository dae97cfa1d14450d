package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/driver/valve"
	"github.com/holdfast/holdfast/transport"
)

// goodbyeTimeout is how long Close waits for the last commit.
const goodbyeTimeout = 5 * time.Second

// consumer reads the partitions that it has claims on. One goroutine fetches for each claim. A durable
// consumer has another, its member, that gets claims from the group. The session tells it of topics.
type consumer struct {
	t     *Transport
	sub   transport.Subscription
	tiers map[string]time.Duration // of the group's retry topics
	order order
	twin  string               // the other name of an ordered consumer's topic, which it reads too; see [home]
	named []string             // the Kafka topics that it knows by name
	twins map[string]string    // the other name of each of those that has one
	wild  bool                 // it may read others too
	own   map[string]*ownTopic // by name; nil unless it stores copies

	group   atomic.Pointer[storedGroup]
	topics  atomic.Pointer[map[string]int32] // those found, with their numbers of partitions
	halted  bool                             // by guardOrder; belongs to adopt
	changed chan struct{}                    // tells the member of new topics, or of a drained claim
	fences  *fences                          // nil unless some lie ahead of it

	revision atomic.Int64 // counts the changes to its offer, other than of its topics
	memberID atomic.Pointer[string]
	needs    needs
	peers    peers
	unserved atomic.Pointer[[]string] // the patterns that no member had at the last join

	ready  *mailbox.Box[*claim] // those with a record to deliver, each at most once
	slots  chan struct{}        // a token for each unsettled delivery; nil if ordered, when lanes count
	budget *budget
	lanes  sync.Map // those that have not ended, as keys

	valve     valve.Valve
	suspended atomic.Bool // says the same as valve, with no lock

	waiting, waitingBytes atomic.Int64 // an ephemeral consumer's retries

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	goodbye context.Context // ends when Close has no more time for the broker
	hangUp  context.CancelFunc
	workers sync.WaitGroup
	done    chan struct{}
}

// Subscribe implements [transport.Subscriber].
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Consumer, error) {
	if err := sub.Validate(); err != nil {
		return nil, err
	}
	if err := t.names.checkSubscription(sub); err != nil {
		return nil, err
	}
	ordered, err := t.names.orderedHome(sub)
	if err != nil {
		return nil, err
	}
	s, err := t.loop.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := newConsumer(t, sub, ordered)
	if err = c.setUp(ctx, s); err == nil {
		err = t.consumers.Add(c)
	}
	if err != nil {
		c.stop()
		c.hangUp()
		return nil, err
	}
	go c.run()
	c.awaitJoin(ctx, s)
	return c, nil
}

func newConsumer(t *Transport, sub transport.Subscription, ordered home) *consumer {
	sub.Topics, sub.Handles = slices.Clone(sub.Topics), slices.Clone(sub.Handles)
	c := &consumer{
		t: t, sub: sub, order: order{Topic: ordered.name}, twin: ordered.real, changed: make(chan struct{}, 1), peers: peers{turn: semaphore.NewWeighted(1)},
		ready: mailbox.New[*claim](), budget: newBudget(cmp.Or(sub.PrefetchBytes, transport.DefaultPrefetchBytes)), done: make(chan struct{}),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.goodbye, c.hangUp = context.WithCancel(context.Background())
	c.topics.Store(&map[string]int32{})
	if c.storesCopies() {
		c.tiers = t.names.retries(sub.Group)
		c.own = c.ownTopics()
	}
	if !sub.Ordered {
		c.slots = make(chan struct{}, sub.Prefetch)
	}
	c.named, c.twins = slices.Collect(maps.Keys(c.own)), map[string]string{}
	for _, spec := range c.literalTopics() {
		if c.named = append(c.named, spec.name); spec.real != "" {
			c.named = append(c.named, spec.real)
			c.twins[spec.name], c.twins[spec.real] = spec.real, spec.name
		}
	}
	c.wild = !sub.Ordered && slices.ContainsFunc(sub.Topics, func(p string) bool { return !isLiteral(p) })
	return c
}

// storesCopies reports whether c's group has topics of its own, and records in the topic of groups.
func (c *consumer) storesCopies() bool { return !c.sub.Ephemeral && !c.sub.ReadOnly }

// literalTopics returns the Kafka topics of the patterns that can have only one.
func (c *consumer) literalTopics() (all []topicSpec) {
	for _, pattern := range c.sub.Topics {
		if c.sub.Ordered || isLiteral(pattern) {
			all = append(all, c.t.eventTopic(c.t.names.soleHome(pattern)))
		}
	}
	slices.SortFunc(all, func(a, b topicSpec) int { return cmp.Compare(a.name, b.name) })
	return slices.Compact(all)
}

func (c *consumer) run() {
	defer close(c.done)
	defer c.workers.Wait()
	if c.sub.Ephemeral {
		c.claimAll()
	} else {
		newMember(c).run()
	}
}

// claimAll keeps a claim on every partition, with no group. Nothing but Close or the deletion of its
// topic ends one.
func (c *consumer) claimAll() {
	claims := map[partition]*claim{}
	for c.ctx.Err() == nil {
		topics := *c.topics.Load()
		for name, count := range topics {
			for i := range count {
				if p := (partition{name, i}); claims[p] == nil {
					claims[p] = c.newLane().claim(p, c.group.Load().start(c.t.names, p))
				}
			}
		}
		select {
		case <-c.changed:
		case <-c.ctx.Done():
		}
		for p, cl := range claims {
			if c.ctx.Err() != nil {
				cl.end(transport.ErrClosed)
			} else if (*c.topics.Load())[p.topic] <= p.index {
				cl.end(errTakenBack)
				delete(claims, p)
			}
		}
	}
	for _, cl := range claims {
		cl.end(transport.ErrClosed)
	}
}

// report tells the observer of something that happened, unless the transport's status says so already.
func (c *consumer) report(s *session, err error) { c.tell(s, err, c.t.hub.Problem) }

// complain is report for a fault that is met again and again.
func (c *consumer) complain(s *session, err error) { c.tell(s, err, c.t.complaints.make) }

func (c *consumer) tell(s *session, err error, to func(error)) {
	if c.ctx.Err() != nil || s.ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return
	}
	if !c.sub.Ephemeral {
		err = fmt.Errorf("group %q: %w", c.sub.Group, err)
	}
	to(err)
}

// worthReporting passes over the first few failures in a row, which are what a leader's move looks like.
func worthReporting(failures int, err error) bool {
	return failures > 4 || errors.Is(err, transport.ErrPermanent) || errors.Is(err, transport.ErrQuota)
}

func (c *consumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	if c.slots != nil && !pace.Offer(c.slots) {
		select {
		case c.slots <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.ctx.Done():
			return nil, transport.ErrClosed
		}
	}
	for {
		c.awaitResume(ctx)
		c.budget.await(ctx, c.ctx.Done(), unsettled) // if it gives up, Take says why
		cl, err := c.ready.Take(ctx)
		if err != nil {
			c.freeSlots(1)
			return nil, err
		}
		if d := cl.take(); d != nil {
			return d.open(), nil
		}
	}
}

func (c *consumer) freeSlots(n int) {
	for ; c.slots != nil && n > 0; n-- {
		<-c.slots
	}
}

func (c *consumer) Close(ctx context.Context) error {
	c.ready.Close()
	c.stop()
	defer c.t.consumers.Remove(c)
	patience, cancel := context.WithTimeout(ctx, goodbyeTimeout)
	defer cancel()
	left := pace.Wait(patience, c.done)
	c.hangUp()
	if !pace.Wait(ctx, c.done) || !left && ctx.Err() != nil {
		return event.Interrupted(ctx)
	}
	return nil
}
