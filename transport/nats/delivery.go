package nats

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	natsgo "github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/internal/driver/custody"
	"github.com/holdfast/holdfast/internal/driver/delay"
	"github.com/holdfast/holdfast/transport"
)

// delivery is a message that a feed holds.
type delivery struct {
	feed   *feed
	raw    *natsgo.Msg
	meta   *natsgo.MsgMetadata
	topic  string
	came   time.Time
	deadAt time.Time // zero unless it is a replay
	record retryRecord

	extended time.Time // when its deadline was last restarted; the feed's mu guards it

	lookedUp bool // record is what the server has
	finished bool // it comes again only because its consumer was rewound

	claim context.Context
	end   context.CancelCauseFunc
	once  custody.Once

	opened atomic.Pointer[transport.Delivery] // what the receiver was given
}

// place names a stored message, the same each time that it is read.
func place(stored time.Time, sequence uint64) string {
	return fmt.Sprintf("%d-%d", stored.UnixNano(), sequence)
}

func (d *delivery) place() string { return place(d.meta.Timestamp, d.meta.Sequence.Stream) }

// message decodes the event. It shares the body with d.
func (d *delivery) message() *transport.Message {
	m := decode(&transport.Message{Topic: d.topic, Body: d.raw.Data, Time: d.meta.Timestamp}, d.raw.Header)
	if m.ID == "" {
		m.ID = d.place()
	}
	return m
}

func (d *delivery) open() *transport.Delivery {
	m := d.message()
	m.Body = bytes.Clone(m.Body)
	if m.ReplyTo != "" {
		d.feed.s.t.markForeignRequest(m)
	}
	returns := max(int(d.meta.NumDelivered)-int(d.record.Deliveries)-1, 0)
	opened := &transport.Delivery{
		Message: m, Retries: d.record.Retries, PostponedAt: d.record.PostponedAt, DeadAt: d.deadAt, Returns: returns,
		Claim: d.claim, Settle: d.settle,
	}
	d.opened.Store(opened)
	return opened
}

func (d *delivery) settle(ctx context.Context, o transport.Settlement) error {
	err := d.once.Settle(d.claim, func() error { return d.apply(ctx, o) })
	if err == nil {
		d.end(event.ErrSettled)
	}
	return err
}

func (d *delivery) apply(ctx context.Context, o transport.Settlement) error {
	switch o.Action {
	case transport.Ack:
		return d.forget()
	case transport.Release:
		if d.feed.group.sub.Ordered { // it cannot go back without those behind it
			d.feed.fail(errTakenBack)
			return nil
		}
		return d.feed.answer(d, nak)
	case transport.Retry:
		if d.feed.group.sub.ReadOnly {
			return fmt.Errorf("%w: a ReadOnly group cannot store a retry", transport.ErrUnsupported)
		}
		if o.Delay > delay.Max {
			return fmt.Errorf("%w: a delay of %v; the longest is %v", transport.ErrUnsupported, o.Delay, delay.Max)
		}
		return d.putOff(ctx, retryRecord{Retries: o.Retries, Due: time.Now().Add(o.Delay), PostponedAt: o.PostponedAt})
	case transport.DeadLetter:
		if sub := d.feed.group.sub; !sub.Ephemeral && !sub.ReadOnly {
			if _, err := d.feed.s.store(ctx, d.deadLetter(o)); err != nil {
				return err
			}
		}
		return d.forget()
	}
	return fmt.Errorf("%w: unknown action %d", transport.ErrPermanent, o.Action)
}

func (d *delivery) forget() error {
	if progress := d.feed.group.progress; progress != nil {
		progress.finish(d.meta.Sequence.Stream) // first, or the partition could move between the two
	}
	err := d.feed.answer(d, ack)
	if err == nil && d.record.sequence != 0 {
		d.feed.s.erase(d.record.sequence)
	}
	return err
}

// deadLetter cuts the cause until the copy fits.
func (d *delivery) deadLetter(o transport.Settlement) *natsgo.Msg {
	s := d.feed.s
	out := reencode(s.t.names.deadSubject(d.feed.c.name), d.message(), d.raw.Header)
	for o.Cause = event.ShortCause(o.Cause); ; o.Cause = strings.ToValidUTF8(o.Cause[:len(o.Cause)/2], "") {
		cloudevent.EncodeCopy(d.topic, o, out.Header.Set)
		if o.Cause == "" || fits(out, int(s.conn.MaxPayload()), 0) == nil {
			return out
		}
	}
}
