package nats

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/driver/cloudevent"
	"github.com/holdfast/holdfast/transport"
)

// pageLetters and maxPullBytes bound the dead letters that a sweep holds.
const pageLetters = 1024

// letter is a message of the dead-letter stream.
type letter jetstream.RawStreamMsg

// open decodes l, and shares no memory with it.
func (l *letter) open() transport.Dead {
	c := cloudevent.DecodeCopy(fields(l.Header))
	topic := cmp.Or(c.Topic, binding.Type(fields(l.Header)), l.Subject)
	m := decode(&transport.Message{Topic: topic, Body: bytes.Clone(l.Data), Time: l.Time}, l.Header)
	m.ID = cmp.Or(m.ID, place(l.Time, l.Sequence))
	return transport.Dead{Message: m, Cause: c.Cause, Attempts: c.Attempts, Time: cmp.Or(c.DeadAt, l.Time)}
}

// deadLetters is one group's part of the dead-letter stream.
type deadLetters struct {
	s       *session
	stream  jetstream.Stream
	name    string // of the stream
	subject string
}

// page returns the next dead letters from a sequence on, or none if there are no more.
func (d deadLetters) page(ctx context.Context, from uint64) ([]*letter, error) {
	// The stream's leader says whether there are more. A consumer may be on a replica that is behind.
	first, err := d.s.get(ctx, d.name, messageQuery{From: from, NextOn: d.subject})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	page, room := []*letter{(*letter)(first)}, min(d.s.down.size(), maxPullBytes)-len(first.Data)
	if room < len(first.Data) || room == 0 { // the next is unlikely to fit
		return page, nil
	}
	rest, err := d.consume(ctx, first.Sequence+1, room)
	if errors.Is(classOf(err), transport.ErrQuota) { // there is no consumer to spare
		return page, nil
	}
	return append(page, rest...), err
}

// consume reads through a consumer that lasts for one page, so that nothing can time out while the page
// is being decided.
func (d deadLetters) consume(ctx context.Context, from uint64, maxBytes int) ([]*letter, error) {
	name := "@" + rand.Text()
	c, err := ask(ctx, d.s, "CONSUMER.CREATE."+d.name, func(ctx context.Context) (jetstream.Consumer, error) {
		return d.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Name: name, FilterSubject: d.subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: ephemeralLifetime,
		})
	})
	if err != nil {
		return nil, err
	}
	defer func() { // failing this, it expires
		_, _ = ask(ctx, d.s, "CONSUMER.DELETE."+d.name, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, d.stream.DeleteConsumer(ctx, name)
		})
	}()
	if pending := c.CachedInfo().NumPending; pending > 0 {
		return d.pull(ctx, name, batchFor(c.CachedInfo(), int(min(pending, pageLetters-1))), maxBytes)
	}
	return nil, nil
}

// pull returns an unbroken run of up to n dead letters. The client's Fetch cannot bound both their number
// and their size.
func (d deadLetters) pull(ctx context.Context, consumer string, n, maxBytes int) (page []*letter, err error) {
	s, subject := d.s, d.s.api+"CONSUMER.MSG.NEXT."+d.name+"."+consumer
	ctx, cancel := s.within(ctx)
	defer cancel(nil)
	defer s.waiting.take(s.waiting.add(waiter{subject: subject, finish: func(_ uint64, err error) { cancel(err) }}))
	inbox, came := s.t.inbox.private()+"page", make(chan *natsgo.Msg, n+1)
	sub, err := s.conn.ChanSubscribe(inbox, came)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // it fails only if it has ended already
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"no_wait":true}`, n, maxBytes)
	if err := s.conn.PublishRequest(subject, inbox, request); err != nil {
		return nil, err
	}
	defer s.whenOverdue(func() { cancel(errNoAnswer) })()
	for len(page) < n && maxBytes > 0 {
		select {
		case raw := <-came:
			meta, err := raw.Metadata()
			if err != nil || meta.Sequence.Consumer != uint64(len(page)+1) {
				return page, nil //nolint:nilerr // a status or a gap ends the run, and the next page goes on from there
			}
			page = append(page, &letter{Subject: raw.Subject, Sequence: meta.Sequence.Stream, Header: raw.Header, Data: raw.Data, Time: meta.Timestamp})
			maxBytes -= raw.Size()
		case <-ctx.Done():
			return nil, reason(ctx)
		}
	}
	return page, nil
}
