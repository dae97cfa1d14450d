package amqp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/custody"
	"github.com/holdfast/holdfast/transport"
)

type delivery struct {
	parcel
	feed    *feed
	topic   string
	offset  int64 // in a stream
	arrived time.Time
	once    custody.Once
}

func (d *delivery) open() *transport.Delivery {
	d.topic = d.feed.consumer.t.cfg.adopt(&d.raw)
	m := event.Stamp(decode(&d.raw, d.topic))
	d.raw.MessageId = m.ID // a plain client's message keeps through retries the ID that it was given here
	opened := &transport.Delivery{
		Message: m, Retries: count(d.raw.Headers[retriesHeader]), PostponedAt: moment(d.raw.Headers[postponedHeader]),
		DeadAt: moment(d.raw.Headers[replayHeader]), Claim: d.feed.claim, Settle: d.settle,
	}
	if d.raw.Redelivered {
		opened.Returns = max(count(d.raw.Headers[returnsHeader]), 1)
	}
	return opened
}

func (d *delivery) settle(ctx context.Context, o transport.Settlement) error {
	err := d.once.Settle(d.feed.claim, func() error { return d.apply(ctx, o) })
	if err == nil {
		d.feed.account.free(d.size)
	}
	return err
}

func (d *delivery) apply(ctx context.Context, o transport.Settlement) error {
	f, g := d.feed, d.feed.consumer.group
	switch {
	case o.Action == transport.Ack, o.Action == transport.DeadLetter && (g.Ephemeral || g.ReadOnly):
	case o.Action == transport.Release:
		switch {
		case d.requeueAsCopy(ctx):
		case f.aside():
			f.revoke(errStartsAgain)
			return nil
		default:
			return d.reject(true)
		}
	case o.Action == transport.Retry && g.ReadOnly:
		return fmt.Errorf("%w: a ReadOnly subscription cannot store a retry", transport.ErrUnsupported)
	case o.Action == transport.Retry, o.Action == transport.DeadLetter:
		switch err := d.storeCopy(ctx, o); {
		case errors.Is(err, errUncopyable) && f.cursor != nil:
			f.consumer.t.hub.Problem(fmt.Errorf("message %q is skipped, and stays at offset %d of stream %q: %w", d.raw.MessageId, d.offset, f.queue, err))
		case errors.Is(err, errUncopyable):
			f.consumer.t.hub.Problem(fmt.Errorf("the broker dead-letters message %q from queue %q as it is: %w", d.raw.MessageId, f.queue, err))
			return d.reject(false)
		case err != nil:
			return err
		}
	default:
		return fmt.Errorf("%w: action %d", transport.ErrUnsupported, o.Action)
	}
	if f.cursor != nil {
		f.cursor.settled(d.offset)
	}
	f.acks.ack(d.raw.DeliveryTag)
	return nil
}

// requeueAsCopy is for a queue that takes nothing back, and for an Existing one, which may have a delivery limit. A member
// that is suspended again and again, as by a breaker, would use that up on events that it never tried.
func (d *delivery) requeueAsCopy(ctx context.Context) bool {
	f, g := d.feed, d.feed.consumer.group
	if suspended, _ := f.consumer.Shut(); g.holds() || !f.aside() && (!suspended || !g.settings.Existing) {
		return false
	}
	o := transport.Settlement{Action: transport.Retry, Retries: count(d.raw.Headers[retriesHeader]), PostponedAt: moment(d.raw.Headers[postponedHeader])}
	return d.storeCopy(ctx, o) == nil
}

func (d *delivery) reject(requeue bool) error {
	if err := d.feed.acks.reject(d.raw.DeliveryTag, requeue); err != nil {
		return event.Unavailable(err)
	}
	return nil
}
