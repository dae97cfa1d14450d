package kafka

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/custody"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// maxWaiting bounds the retries that an ephemeral consumer holds in memory.
const maxWaiting = 10_000

type delivery struct {
	*entry
	claim *claim
	id    string
	at    time.Time
	spell *spell
	once  custody.Once

	given   atomic.Pointer[transport.Message] // by which Yield knows it
	yielded time.Time                         // when that was first called; the lane's mu guards it
}

func (d *delivery) open() *transport.Delivery {
	m := d.decode(d.topic, d.claim.partition)
	if m.ReplyTo != "" { // Kafka refuses a request, so a handler could not forward it
		new(event.Headers).Add(m, "ce_replyto", m.ReplyTo)
		m.ReplyTo = ""
	}
	d.id, d.at = m.ID, m.Time
	d.given.Store(m)
	return &transport.Delivery{
		Message: m, Retries: d.retries, PostponedAt: d.postponedAt, DeadAt: d.deadAt, Tombstone: d.value == nil,
		Claim: d.spell.claim, Settle: d.settle,
	}
}

func (d *delivery) settle(ctx context.Context, o transport.Settlement) error {
	return d.once.Settle(d.spell.ctx, func() error { return d.apply(ctx, o) })
}

func (d *delivery) apply(ctx context.Context, o transport.Settlement) error {
	cl, c := d.claim, d.claim.c
	switch {
	case o.Action == transport.Ack, o.Action == transport.DeadLetter && !c.storesCopies():
		return cl.settle(d, nil)
	case o.Action == transport.Release:
		return cl.settle(d, func() { cl.requeue(d.entry) })
	case o.Action == transport.DeadLetter:
		return d.move(ctx, func(s *session) error { return d.storeDead(ctx, s, o) })
	case o.Action != transport.Retry:
		return fmt.Errorf("%w: action %d", transport.ErrUnsupported, o.Action)
	case c.sub.ReadOnly:
		return fmt.Errorf("%w: a ReadOnly group stores no retry", transport.ErrUnsupported)
	}
	tier, err := delay.Tier(o.Delay)
	if err != nil {
		return err
	}
	if c.sub.Ephemeral {
		return d.retryInMemory(o)
	}
	retry := d.copyFor(d.id, d.at)
	if !d.deadAt.IsZero() {
		cloudevent.EncodeReplay(d.topic, d.deadAt, retry.set)
	}
	cloudevent.EncodeCopy(d.topic, o, retry.set)
	retry.add(dueHeader, cloudevent.FormatTime(time.Now().Add(tier)))
	to := c.ownSpec(c.t.names.retry(c.sub.Group, tier))
	return d.move(ctx, func(s *session) error { return d.storeRetry(ctx, s, to, retry) })
}

// storeDead notes an ordered group's lane, for the same reason as storeRetry keeps to it.
func (d *delivery) storeDead(ctx context.Context, s *session, o transport.Settlement) error {
	c, dead := d.claim.c, d.copyFor(d.id, d.at)
	cloudevent.EncodeCopy(d.topic, o, dead.add)
	if c.sub.Ordered {
		dead.add(laneHeader, fmt.Sprintf(laneFormat, c.order.lane(d.claim.index), c.order.Partitions))
	}
	if !c.t.cfg.NoCreateTopics { // the cluster may have come back empty; if this fails, a replay names the topic
		_, _ = s.ensure(ctx, c.ownSpec(c.t.names.replay(c.sub.Group)))
	}
	return s.storeCopy(ctx, c.ownSpec(c.t.names.dead(c.sub.Group)), nil, dead)
}

// storeRetry keeps an ordered group's retry in its lane. The key's hash might not, since another
// producer may have placed the event in another way.
func (d *delivery) storeRetry(ctx context.Context, s *session, to topicSpec, r record) error {
	c := d.claim.c
	if !c.sub.Ordered {
		return s.storeCopy(ctx, to, nil, r)
	}
	l, err := s.ensure(ctx, to)
	if err != nil {
		return aboutTopic(to.name, err)
	}
	if err := c.order.checkRetryTopic(to.name, int32(len(l.leaders))); err != nil {
		s.doubtLayout(to.name)
		return err
	}
	return s.storeCopy(ctx, to, new(c.order.lane(d.claim.index)), r)
}

// move settles d once the broker has stored its copy.
func (d *delivery) move(ctx context.Context, store func(*session) error) error {
	s, err := d.claim.c.t.loop.Current(ctx)
	if err != nil {
		return err
	}
	if err := store(s); err != nil {
		return err
	}
	return d.claim.settle(d, nil)
}

func (d *delivery) retryInMemory(o transport.Settlement) (err error) {
	cl, c := d.claim, d.claim.c
	again := &entry{record: d.record, topic: d.topic, retries: o.Retries, postponedAt: o.PostponedAt}
	defer func() {
		if err != nil {
			c.countWaiting(again, -1)
		}
	}()
	if n, bytes := c.countWaiting(again, 1); n > maxWaiting || bytes-int64(d.weight) >= c.budget.limit {
		return fmt.Errorf("%w: an ephemeral subscription holds at most %d retries, and its PrefetchBytes of %d", transport.ErrQuota, maxWaiting, c.budget.limit)
	}
	return cl.settle(d, func() {
		cl.after(again, o.Delay, func() {
			c.countWaiting(again, -1)
			cl.requeue(again)
		})
	})
}

// countWaiting adds a retry to those in memory, or with -1 takes it away. It returns their number and size.
func (c *consumer) countWaiting(e *entry, sign int64) (n, bytes int64) {
	return c.waiting.Add(sign), c.waitingBytes.Add(sign * int64(e.weight))
}
