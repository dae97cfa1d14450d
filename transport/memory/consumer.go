package memory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/mailbox"
	"github.com/holdfast/holdfast/transport"
)

// consumer is one member of a group.
type consumer struct {
	client *Transport
	group  *group
	sub    transport.Subscription
	limit  usage // of held
	box    *mailbox.Box[*transport.Delivery]

	suspended bool
	held      map[*transport.Delivery]*item
	bytes     int             // of held
	claim     context.Context // of everything in held
	revoke    context.CancelCauseFunc
}

func newConsumer(t *Transport, g *group, s transport.Subscription) *consumer {
	limit := usage{events: s.Prefetch, bytes: cmp.Or(s.PrefetchBytes, transport.DefaultPrefetchBytes)}
	c := &consumer{client: t, group: g, sub: s, limit: limit, box: mailbox.New[*transport.Delivery](), held: map[*transport.Delivery]*item{}}
	c.claim, c.revoke = context.WithCancelCause(context.Background())
	g.members = append(g.members, c)
	g.dispatch()
	return c
}

func (c *consumer) offer(it *item) bool {
	if c.suspended || len(c.held) >= c.limit.events || c.bytes >= c.limit.bytes {
		return false
	}
	d := &transport.Delivery{Message: it.msg, Retries: it.retries, Returns: it.returns, PostponedAt: it.postponedAt, DeadAt: it.deadAt, Claim: c.claim}
	d.Settle = func(_ context.Context, o transport.Settlement) error { return c.settle(d, o) }
	c.held[d] = it
	c.bytes += it.size
	c.box.Put(d)
	return true
}

func (c *consumer) Receive(ctx context.Context) (*transport.Delivery, error) {
	d, err := c.box.Take(ctx)
	if err == nil {
		d.Message = d.Message.Clone()
	}
	return d, err
}

func (c *consumer) settle(d *transport.Delivery, o transport.Settlement) error {
	g := c.group
	g.broker.mu.Lock()
	defer g.broker.mu.Unlock()
	it := c.held[d]
	switch {
	case d.Claim.Err() != nil:
		return context.Cause(d.Claim)
	case it == nil:
		return event.ErrSettled
	}
	switch o.Action {
	case transport.Ack:
		g.forget(it)
	case transport.Retry:
		g.retry(it, o)
	case transport.Release:
		g.giveBack(it)
	case transport.DeadLetter:
		if c.sub.ReadOnly {
			g.forget(it)
		} else if err := g.bury(it, o); err != nil {
			return err
		}
	default:
		return fmt.Errorf("%w: action %d", transport.ErrUnsupported, o.Action)
	}
	delete(c.held, d)
	c.bytes -= it.size
	g.letGo(it)
	g.dispatch()
	return nil
}

// takeBack returns all that c holds to the group.
func (c *consumer) takeBack(cause error) {
	c.revoke(cause)
	c.claim, c.revoke = context.WithCancelCause(context.Background())
	c.box.Remove(func(*transport.Delivery) bool { return true })
	c.group.giveBack(slices.Collect(maps.Values(c.held))...)
	for _, it := range c.held {
		c.group.letGo(it)
	}
	clear(c.held)
	c.bytes = 0
}

func (c *consumer) Close(context.Context) error {
	c.group.broker.mu.Lock()
	defer c.group.broker.mu.Unlock()
	c.leave()
	return nil
}

func (c *consumer) leave() {
	g := c.group
	c.box.Close()
	c.takeBack(transport.ErrClosed)
	delete(c.client.consumers, c)
	g.members = slices.DeleteFunc(g.members, func(other *consumer) bool { return other == c })
	if g.name == "" {
		g.broker.delete(g)
	}
	g.dispatch()
}
