package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

var errUncopyable = errors.New("its headers leave no room for a retry count or a cause")

func (s *session) canCopy(p amqp091.Publishing) bool {
	return headerSize(p) <= s.frameSize()-deathHeadroom && p.Headers.Validate() == nil
}

// storeCopy puts a retry or a dead letter in its queue, and returns once the broker has it.
func (d *delivery) storeCopy(ctx context.Context, o transport.Settlement) error {
	f, home := d.feed, d.feed.home(&d.raw)
	s, g, p := f.session, f.consumer.group, encodeCopy(&d.raw, d.topic, home, o)
	if !s.canCopy(p) {
		return errUncopyable
	}
	if err := s.accepting(); err != nil {
		return err
	}
	out := outgoing{key: home, mustRoute: true, Publishing: p}
	switch {
	case o.Action == transport.DeadLetter:
		out.key = g.deadQueue()
	case o.Delay > 0:
		if err := s.delay(ctx, g, &out, o.Delay); err != nil {
			return err
		}
	}
	err := s.copies.sendOne(ctx, out)
	if !errors.Is(err, errUnrouted) && !refusedWith(err, amqp091.NotFound) {
		return err
	}
	// Somebody deleted the copy's queue. Put it back for the caller's next try.
	s.forgetDeclared()
	missing := event.Unavailable(fmt.Errorf("the queue %q for a copy from %q was missing", cmp.Or(out.exchange, out.key), f.queue))
	return errors.Join(missing, f.consumer.redeclare(ctx, s))
}

// delay sends out, which is addressed to one of g's queues, by way of a delay queue.
func (s *session) delay(ctx context.Context, g *group, out *outgoing, d time.Duration) error {
	tier, err := g.tier(d)
	if err != nil {
		return err
	}
	if g.Ephemeral {
		private := privateDelay(out.key, tier)
		out.key = private.name
		return s.renew(ctx, private)
	}
	out.exchange, out.Headers[homeHeader] = g.delayQueue(tier), g.home()
	if g.cfg.Topology == Declare {
		s.unbind(ctx, g.cfg.orphans(), Binding{Exchange: g.cfg.orphans()})
	}
	return s.ensure(ctx, out.exchange, func(b *builder) { g.declareDelay(b, tier) })
}
