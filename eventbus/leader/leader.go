// Package leader makes one of several replicas the active one, by a lease in their SQL database. Make a
// [Lease] with [New], and give [Lease.Run] the jobs that only the leader may run.
//
// The database's clock times the lease. A leader that cannot renew it stops before it expires. A leader whose
// process was paused cannot know that it has lost the lease. [Term.Fence] blocks its SQL writes, but it may
// still send duplicates.
package leader

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/transport"
)

// Dialect is a kind of database.
type Dialect = sqlstore.Dialect

// The dialects.
const (
	PostgreSQL = sqlstore.PostgreSQL
	SQLite     = sqlstore.SQLite
	MySQL      = sqlstore.MySQL // and MariaDB
)

// Database is a driver's own pool of connections, for a program that does not use database/sql. Package outbox/pgx makes one.
// It has no fields or methods of its own to use, and its zero value is refused.
type Database = sqlstore.Opaque

// Tx is an open transaction: a [*sql.Tx], or pgx's through outbox.Pgx.
type Tx = sqlstore.Tx

var (
	// ErrPassive is returned by a publish on a replica that does not lead. Like ErrLost it is a
	// [transport.ErrUnavailable], so a handler that returns it uses no attempt.
	ErrPassive = sqlstore.Unavailable(errors.New("this replica is passive"))

	// ErrLost is returned by a failed [Term.Fence], and is the cause of a job's context when the lease is
	// lost or could not be renewed in time.
	ErrLost = sqlstore.Unavailable(errors.New("the lease is lost"))

	// ErrSchema means that the table is missing, or has another version than this release uses.
	ErrSchema = sqlstore.ErrSchema
)

// Lease lets one replica compete for a named lease. It is safe for concurrent use.
type Lease struct {
	cfg     Config
	store   store
	running atomic.Bool
	term    atomic.Pointer[Term]
}

// New returns a Lease that is passive until [Lease.Run] acquires it. It does no I/O. Renewals need a
// connection from db at all times, so give it a pool that other work cannot exhaust.
func New(db *sql.DB, cfg Config) (*Lease, error) {
	return NewOn(sqlstore.Wrap(sqlstore.Standard(db, cfg.Dialect)), cfg)
}

// NewOn is [New] for a driver's own pool.
func NewOn(pool Database, cfg Config) (*Lease, error) {
	db := sqlstore.Unwrap(pool)
	table, err := sqlstore.Locate(db, cfg.Dialect, cmp.Or(cfg.Table, "holdfast_lease"))
	cfg = cfg.withDefaults()
	if err := errors.Join(err, cfg.validate()); err != nil {
		return nil, fmt.Errorf("leader: %w", err)
	}
	cfg.Logger = cfg.Logger.With("lease", cfg.Name)
	return &Lease{cfg: cfg, store: newStore(db, table, cfg)}, nil
}

// Schema returns the SQL that sets up the table, for a migration tool. Element 0 is version 1.
func (l *Lease) Schema() []string { return l.store.Scripts() }

// Migrate applies the versions of [Lease.Schema] that are missing. Replicas may call it at the same time.
func (l *Lease) Migrate(ctx context.Context) error { return l.store.Migrate(ctx, l.store.db) }

// Check returns [ErrSchema] unless the table has this release's version.
func (l *Lease) Check(ctx context.Context) error { return l.store.Check(ctx, l.store.db) }

// Leading reports whether this replica holds the lease, as far as it can know.
func (l *Lease) Leading() bool {
	t := l.term.Load()
	return t != nil && t.Err() == nil
}

// Gate is a middleware.Publish that fails with [ErrPassive] unless this replica leads.
func (l *Lease) Gate(next transport.Publisher) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if !l.Leading() {
			return event.NotSent(fmt.Errorf("lease %q: %w", l.cfg.Name, ErrPassive))
		}
		return next.Publish(ctx, msgs...)
	})
}
