// Package outbox lets you publish and handle events inside SQL transactions, on PostgreSQL, MySQL, MariaDB
// and SQLite.
//
// To publish, make an [Outbox] with [New]. [Outbox.In] stores events in the transaction that causes them, and
// [Outbox.Serve] runs a [Relay], which sends the committed ones at least once and in order per key.
//
// To handle, make an [Inbox] with [NewInbox]. [Inbox.Once] records the event in the handler's transaction, so
// that its effects in the database happen once.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/packing"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/sqlstore/delayed"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// Config sets up an [Outbox]. Dialect is required with a [*sql.DB].
type Config struct {
	Dialect Dialect

	// Table is "holdfast_outbox" when unset. On PostgreSQL and MySQL it may be "schema.table".
	Table string

	// Service is the Source of events that have none.
	Service string

	// PublishMiddleware runs, in order, on each Publish call of [Outbox.In], with the caller's context. It is
	// given copies of the caller's messages, with ID, Time and Source filled in and Headers never nil, and may
	// change them. What it passes on is stored.
	PublishMiddleware []middleware.Publish

	// Payload, if set, compresses, encrypts or stores bodies after PublishMiddleware, before they are written
	// to the table. Use the same one as the bus.
	Payload eventbus.Packer

	// MaxEventBytes is the largest event, by [transport.Message.Size] once it is packed, up to 128 MiB. Keep it within the
	// broker's limit, so that too large an event fails its transaction and not the relay. Unset is 1 MiB.
	MaxEventBytes int

	// NoKeyLocks lets transactions write one key at the same time. Their events are then in
	// commit order only if they lock something else, such as the entity's row, before they publish.
	NoKeyLocks bool

	// Notify has a PostgreSQL transaction that stores events send a notification when it commits, for
	// [RelayConfig.Listener]. Such a transaction cannot be prepared for a two-phase commit.
	Notify bool
}

// Outbox is a table of events to send. It is safe for concurrent use.
type Outbox struct {
	outboxInside

	db      sqlstore.Database
	cfg     Config
	schema  sqlstore.Schema
	delayed *delayed.Table
}

type outboxInside = inside.Part[delayed.Outbox]

// New returns the outbox in db. It does no I/O.
func New(db *sql.DB, cfg Config) (*Outbox, error) {
	return NewOn(sqlstore.Wrap(sqlstore.Standard(db, cfg.Dialect)), cfg)
}

// NewOn is [New] for a driver's own pool.
func NewOn(pool Database, cfg Config) (*Outbox, error) {
	db := sqlstore.Unwrap(pool)
	cfg.MaxEventBytes = cmp.Or(cfg.MaxEventBytes, 1<<20)
	table, err := sqlstore.Locate(db, cfg.Dialect, cmp.Or(cfg.Table, "holdfast_outbox"))
	cfg.Dialect = cmp.Or(table.Dialect, cfg.Dialect)
	err = errors.Join(err, packing.Check(cfg.Payload), within("MaxEventBytes", cfg.MaxEventBytes, 1, 128<<20))
	if bad := (&transport.Message{Topic: "t", Source: cfg.Service}).Validate(); bad != nil {
		err = errors.Join(err, fmt.Errorf("the setting Service cannot be an event's Source: %w", bad))
	}
	if cfg.Notify && cfg.Dialect != PostgreSQL {
		err = errors.Join(err, errors.New("the setting Notify is for PostgreSQL: SQLite and MySQL have no notifications; leave it unset"))
	}
	if slices.ContainsFunc(cfg.PublishMiddleware, func(l middleware.Publish) bool { return l == nil }) {
		err = errors.Join(err, errors.New("the setting PublishMiddleware has a nil entry; remove it"))
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	cfg.PublishMiddleware = slices.Clone(cfg.PublishMiddleware)
	o := &Outbox{db: db, cfg: cfg, schema: outboxSchema(table), delayed: delayed.New(table)}
	o.outboxInside = inside.Keep(delayed.Outbox{DB: db, Delayed: o.delayed, Payload: cfg.Payload})
	return o, nil
}

// Schema returns the SQL that sets up the table, for a migration tool. Element 0 is version 1.
func (o *Outbox) Schema() []string { return o.schema.Scripts() }

// Migrate applies the versions of [Outbox.Schema] that are missing, and those of [Outbox.DelaySchema] if the
// account may create tables. Replicas may call it at the same time.
func (o *Outbox) Migrate(ctx context.Context) error {
	if err := o.schema.Migrate(ctx, o.db); err != nil {
		return err
	}
	if err := o.delayed.Migrate(ctx, o.db); !o.schema.IsForbidden(err) {
		return err
	}
	return nil
}

// Check returns [ErrSchema] unless the table has this release's version. Call it or Migrate at start-up:
// Publish does not check. The tables of [Outbox.DelaySchema] may be missing.
func (o *Outbox) Check(ctx context.Context) error {
	if err := o.schema.Check(ctx, o.db); err != nil {
		return err
	}
	return o.delayed.CheckOptional(ctx, o.db)
}

func within[T cmp.Ordered](setting string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("the setting %s is %v; it must be from %v to %v", setting, value, least, most)
	}
	return nil
}
