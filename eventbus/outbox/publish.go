package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxEvents       = 1000 // in one statement, which keeps it within the databases' limits on parameters
	maxPublishBytes = 256 << 20
)

// In returns a publisher whose events are sent if tx commits, and otherwise never. A call takes up to 1,000
// events and 256 MiB, and stores all of them or none.
//
// It waits for other open transactions that published one of the same keys, so that a key's events are sent
// in commit order. Events with no key wait for nothing.
//
// An event with a later DeliverAt stays in the database until then, on any broker, and blocks no other event.
func (o *Outbox) In(tx Tx) transport.Publisher {
	write := transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if err := o.write(ctx, tx, msgs); err != nil {
			return fmt.Errorf("outbox: %w", err)
		}
		return nil
	})
	if len(o.cfg.PublishMiddleware) == 0 {
		return write
	}
	chain := middleware.ChainPublish(write, o.cfg.PublishMiddleware...)
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if len(msgs) == 0 || len(msgs) > maxEvents || slices.Contains(msgs, nil) {
			return write(ctx, msgs...) // it stores nothing, and middleware could let a part of the call through
		}
		copies := make([]*transport.Message, len(msgs))
		for i, m := range msgs {
			if m = m.Clone(); m.Headers == nil {
				m.Headers = map[string]string{}
			}
			copies[i] = o.stamp(ctx, m)
		}
		return chain.Publish(ctx, copies...)
	})
}

// stamp fills in what m lacks. m must be the caller's own copy.
func (o *Outbox) stamp(ctx context.Context, m *transport.Message) *transport.Message {
	m.Source = cmp.Or(m.Source, o.cfg.Service)
	lineage.Inherit(m, middleware.DeliveryFrom(ctx).Message)
	return event.Stamp(m)
}

func (o *Outbox) write(ctx context.Context, tx Tx, msgs []*transport.Message) error {
	if err := sqlstore.CheckTx(tx); err != nil || len(msgs) == 0 {
		return err
	}
	if len(msgs) > maxEvents {
		return event.NotSent(fmt.Errorf("%w: %d events in one call; the limit is %d, so split the call", transport.ErrPermanent, len(msgs), maxEvents))
	}
	stored, size := make([]*transport.Message, len(msgs)), 0
	for i, m := range msgs {
		m, err := o.prepare(ctx, m)
		if err != nil {
			return event.NotSent(fmt.Errorf("event %d of %d: %w", i+1, len(msgs), err))
		}
		if stored[i], size = m, size+m.Size(); size > maxPublishBytes {
			return event.NotSent(fmt.Errorf("%w: more than %d bytes in one call; split the call", transport.ErrPermanent, maxPublishBytes))
		}
	}
	return o.schema.Excused(ctx, func() error { return o.store(ctx, tx, stored) })
}

// store puts each event in the table that its time calls for.
func (o *Outbox) store(ctx context.Context, tx Tx, msgs []*transport.Message) error {
	if !slices.ContainsFunc(msgs, isDelayed) {
		return o.insert(ctx, tx, msgs)
	}
	usable, err := o.delayed.Usable(ctx, tx)
	if err != nil {
		return err
	}
	var now, later []*transport.Message
	for _, m := range msgs {
		if usable && isDelayed(m) {
			later = append(later, m)
		} else {
			now = append(now, m)
		}
	}
	write := func() error {
		if err := o.insert(ctx, tx, now); err != nil || len(later) == 0 {
			return err
		}
		if err := o.delayed.Add(ctx, tx, later); err != nil {
			return fmt.Errorf("write to table %s: %w", o.delayed.SQL("{table}"), err)
		}
		return nil
	}
	if len(now) == 0 || len(later) == 0 || o.cfg.Dialect == PostgreSQL { // where a failed statement undoes the others
		return write()
	}
	failure, err := sqlstore.Try(ctx, tx, "holdfast_outbox", write)
	return cmp.Or(failure, err)
}

func (o *Outbox) insert(ctx context.Context, tx Tx, msgs []*transport.Message) error {
	if len(msgs) == 0 {
		return nil
	}
	if err := o.lockKeys(ctx, tx, msgs); err != nil {
		return fmt.Errorf("wait for other writers of the same keys: %w", err)
	}
	args := make([]any, 0, 4*len(msgs))
	for _, m := range msgs {
		args = append(args, sqlstore.Readable(m.ID), m.Topic, sqlstore.Blob(m.Key), record.Append(nil, m))
	}
	insert := `INSERT INTO {table} (event_id, topic, event_key, record) VALUES ` + sqlstore.List("(?, ?, ?, ?)", len(msgs))
	if o.cfg.Notify {
		insert = o.notifying(insert)
	}
	if _, err := o.schema.Exec(ctx, tx, insert, args...); err != nil {
		return fmt.Errorf("write to table %s: %w", o.schema.SQL("{table}"), err)
	}
	return nil
}

func (o *Outbox) prepare(ctx context.Context, m *transport.Message) (*transport.Message, error) {
	if err := m.Validate(); err != nil {
		return nil, err
	}
	switch {
	case m.ReplyTo != "":
		return nil, fmt.Errorf("%w: a request cannot wait in an outbox, and ReplyTo is set; send requests with Bus.Request", transport.ErrUnsupported)
	case m.Expired():
		return nil, fmt.Errorf("%w: %w", transport.ErrPermanent, middleware.ErrExpired)
	}
	m, err := packing.Pack(ctx, o.cfg.Payload, o.stamp(ctx, new(*m)))
	switch {
	case err != nil:
		return nil, err
	case m.Size() > o.cfg.MaxEventBytes:
		return nil, fmt.Errorf("%w: it has %d bytes; MaxEventBytes is %d; raise it, or set Config.Payload to compress or store large bodies", transport.ErrPermanent, m.Size(), o.cfg.MaxEventBytes)
	}
	// A year that RFC 3339 cannot write would leave a row that cannot be read.
	if _, err := record.Parse(record.Append(nil, &transport.Message{Time: m.Time, ExpiresAt: m.ExpiresAt, DeliverAt: m.DeliverAt})); err != nil {
		return nil, fmt.Errorf("%w: one of its times cannot be stored: %w", transport.ErrPermanent, err)
	}
	return m, nil
}
