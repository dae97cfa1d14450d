package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/lineage"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

const (
	maxEvents       = 1000 // in one statement, which keeps it within both databases' limits on parameters
	maxPublishBytes = 256 << 20
)

// In returns a publisher whose events are sent if tx commits, and otherwise never. A call takes up to 1,000
// events and 256 MiB, and stores all of them or none.
//
// On PostgreSQL it waits for other open transactions that published one of the same keys, so that a key's
// events are sent in commit order. Events with no key wait for nothing.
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
			return write(ctx, msgs...) // it stores nothing, and a link could let a part of the call through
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
		return event.NotSent(fmt.Errorf("%w: %d events in one call; the limit is %d", transport.ErrPermanent, len(msgs), maxEvents))
	}
	args, size := make([]any, 0, 4*len(msgs)), 0
	for i, m := range msgs {
		m, err := o.prepare(ctx, m)
		if err != nil {
			return event.NotSent(fmt.Errorf("event %d of %d: %w", i+1, len(msgs), err))
		}
		if size += m.Size(); size > maxPublishBytes {
			return event.NotSent(fmt.Errorf("%w: more than %d bytes in one call", transport.ErrPermanent, maxPublishBytes))
		}
		args = append(args, readable(m.ID), m.Topic, blob(m.Key), record.Append(nil, m))
	}
	if err := o.lockKeys(ctx, tx, msgs); err != nil {
		return fmt.Errorf("wait for other writers of the same keys: %w", err)
	}
	insert := o.schema.SQL(`INSERT INTO {table} (event_id, topic, event_key, record) VALUES `) + sqlstore.List("(?, ?, ?, ?)", len(msgs))
	if o.cfg.Notify {
		insert = o.notifying(insert)
	}
	if _, err := tx.ExecContext(ctx, insert, args...); err != nil {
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
		return nil, fmt.Errorf("%w: a request cannot wait in an outbox, and ReplyTo is set", transport.ErrUnsupported)
	case m.Expired():
		return nil, fmt.Errorf("%w: %w", transport.ErrPermanent, middleware.ErrExpired)
	}
	m, err := packing.Pack(ctx, o.cfg.Payload, o.stamp(ctx, new(*m)))
	switch {
	case err != nil:
		return nil, err
	case m.Size() > o.cfg.MaxEventBytes:
		return nil, fmt.Errorf("%w: it has %d bytes; MaxEventBytes is %d", transport.ErrPermanent, m.Size(), o.cfg.MaxEventBytes)
	}
	// A year that RFC 3339 cannot write would leave a row that cannot be read.
	if _, err := record.Parse(record.Append(nil, &transport.Message{Time: m.Time, ExpiresAt: m.ExpiresAt, DeliverAt: m.DeliverAt})); err != nil {
		return nil, fmt.Errorf("%w: one of its times cannot be stored: %w", transport.ErrPermanent, err)
	}
	return m, nil
}

// lockKeys makes a key's seq order its commit order: the rows are numbered after the lock is taken, and the
// lock lasts until commit. SQLite has one writer at a time anyway.
func (o *Outbox) lockKeys(ctx context.Context, tx Tx, msgs []*transport.Message) error {
	if o.cfg.Dialect == SQLite || o.cfg.NoKeyLocks {
		return nil
	}
	var ids []int64
	for _, m := range msgs {
		if m.Key != "" {
			ids = append(ids, o.schema.LockID("key "+m.Key))
		}
	}
	if len(ids) == 0 {
		return nil
	}
	slices.Sort(ids) // so that two calls cannot deadlock
	var args []any
	for _, id := range slices.Compact(ids) {
		args = append(args, id)
	}
	_, err := tx.ExecContext(ctx, "SELECT "+sqlstore.List("pg_advisory_xact_lock(?)", len(args)), args...)
	return err
}

// blob is never nil, which drivers would send as NULL.
func blob(s string) []byte { return append([]byte{}, s...) }

// readable returns s as a text column can hold it.
func readable(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}
