package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/event"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/pace"
	"github.com/holdfast/holdfast/transport"
)

// goodbyeTimeout is how long Close waits for the last commit.
const goodbyeTimeout = 5 * time.Second

// consumer reads the partitions that it has claims on. One goroutine watches for topics, and one
// fetches for each claim. A durable consumer has another, its member, that gets claims from the group.
type consumer struct {
	t     *Transport
	sub   transport.Subscription
	tiers map[string]time.Duration // of the group's retry topics
	order order
	named []string // every Kafka topic that it may read; nil with wildcards

	bindings atomic.Pointer[bindings]
	topics   atomic.Pointer[map[string]int32] // those found, with their numbers of partitions
	halted   bool                             // by guardOrder; belongs to discover
	look     chan struct{}                    // asks for a look at the topics
	changed  chan struct{}                    // tells the member of new topics, or of a drained claim

	ready   *mailbox.Box[*claim] // those with a record to deliver, each at most once
	slots   chan struct{}        // a token for each unsettled delivery; nil if ordered, when lanes count
	waiting atomic.Int32         // an ephemeral consumer's retries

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
	home, err := t.names.orderedTopic(sub)
	if err != nil {
		return nil, err
	}
	s, err := t.loop.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := newConsumer(t, sub, home)
	if err = c.setUp(ctx, s); err == nil {
		err = t.consumers.Add(c)
	}
	if err != nil {
		c.stop()
		c.hangUp()
		return nil, err
	}
	go c.run()
	return c, nil
}

func newConsumer(t *Transport, sub transport.Subscription, home string) *consumer {
	sub.Topics = slices.Clone(sub.Topics)
	c := &consumer{
		t: t, sub: sub, order: order{Topic: home}, look: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		ready: mailbox.New[*claim](), done: make(chan struct{}),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.goodbye, c.hangUp = context.WithCancel(context.Background())
	c.topics.Store(&map[string]int32{})
	if !sub.Ephemeral {
		c.tiers = t.names.retries(sub.Group)
	}
	if !sub.Ordered {
		c.slots = make(chan struct{}, sub.Prefetch)
	}
	if sub.Ordered || !slices.ContainsFunc(sub.Topics, func(p string) bool { return !isLiteral(p) }) {
		c.named = slices.AppendSeq(c.literalTopics(), maps.Keys(c.tiers))
	}
	return c
}

// literalTopics returns the Kafka topics of the patterns that can have only one.
func (c *consumer) literalTopics() (all []string) {
	if c.sub.Ordered {
		return []string{c.order.Topic}
	}
	for _, pattern := range c.sub.Topics {
		if name, _ := c.t.names.topic(pattern); isLiteral(pattern) {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// setUp fixes where c's group begins, so that Subscribe need not wait for a rebalance.
func (c *consumer) setUp(ctx context.Context, s *session) error {
	if c.sub.Ordered && !c.sub.Ephemeral {
		if err := c.countPartitions(ctx, s); err != nil {
			return err
		}
	}
	for _, name := range c.literalTopics() {
		l, err := s.layout(ctx, name)
		if l.missing() {
			if err = nil; !c.sub.Ephemeral && !c.t.cfg.NoCreateTopics {
				_, err = s.ensure(ctx, c.t.eventTopic(name))
			}
		}
		if err != nil {
			return aboutTopic(name, err)
		}
	}
	if err := c.discover(ctx, s); err != nil {
		return err
	}
	now := ends{}
	for name := range *c.topics.Load() {
		if c.tiers[name] != 0 {
			continue
		}
		var err error
		if now[name], err = s.edges(ctx, name, stable); err != nil {
			return err
		}
	}
	if !c.sub.Ephemeral {
		return c.setUpGroup(ctx, s, now)
	}
	private := bindings{}
	for _, pattern := range c.sub.Topics {
		private[pattern] = now
	}
	c.bindings.Store(&private)
	return nil
}

func (c *consumer) setUpGroup(ctx context.Context, s *session, now ends) error {
	// This finds a refusal while there is still a caller to tell.
	if err := newMember(c).admissible(ctx, s); err != nil {
		return fmt.Errorf("group %q: %w", c.sub.Group, err)
	}
	dead := c.deadTopic()
	if _, err := s.ensure(ctx, dead); err != nil {
		return aboutTopic(dead.name, err)
	}
	if err := c.agree(ctx, s); err != nil {
		return err
	}
	if err := c.ensureReplays(ctx, s); err != nil { // after agree, or a refused member would choose its partitions
		return err
	}
	if err := c.discover(ctx, s); err != nil {
		return err
	}
	for name, count := range *c.topics.Load() {
		if err := c.order.checkRetryTopic(name, count); err != nil {
			return err
		}
	}
	return c.bind(ctx, s, now)
}

func (c *consumer) deadTopic() topicSpec {
	return c.t.copyTopic(c.t.names.dead(c.sub.Group), -time.Millisecond)
}

// ensureReplays makes the group's replay topic, for which an operator would not know the settings. The
// group works without one, so an administrator may leave it until it is needed.
func (c *consumer) ensureReplays(ctx context.Context, s *session) error {
	if c.t.cfg.NoCreateTopics {
		return nil
	}
	spec := c.t.copyTopic(c.t.names.replay(c.sub.Group), replayKeep)
	spec.partitions = max(int(c.order.Partitions), 1)
	_, err := s.ensure(ctx, spec)
	return aboutTopic(spec.name, err)
}

func (c *consumer) bind(ctx context.Context, s *session, now ends) error {
	b, err := s.bind(ctx, c.sub.Group, c.sub.Topics, now)
	if err == nil {
		c.bindings.Store(&b)
	}
	return err
}

func (c *consumer) run() {
	defer close(c.done)
	defer c.workers.Wait()
	c.workers.Go(c.watch)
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
					claims[p] = c.newLane().claim(p, c.bindings.Load().start(c.t.names, p))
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
