package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// maxNameBytes keeps an ID or key from another client within what the databases can index.
const maxNameBytes = 1024

// InboxConfig sets up an [Inbox]. Dialect is required with a [*sql.DB].
type InboxConfig struct {
	Dialect Dialect

	// Table is "holdfast_inbox" when unset. On PostgreSQL and MySQL it may be "schema.table".
	Table string

	// Keep is how long an ID is remembered. A duplicate that comes later is handled again. Unset is 7 days.
	Keep time.Duration

	// Logger is [slog.Default] when unset.
	Logger *slog.Logger
}

// Inbox remembers the events that each group has handled, and the last version of each key. It is a
// [middleware.VersionStore], and safe for concurrent use.
type Inbox struct {
	inboxInside

	db     sqlstore.Database
	cfg    InboxConfig
	schema sqlstore.Schema
}

type inboxInside = inside.Part[sqlstore.Handling]

// NewInbox returns the inbox in db. It does no I/O.
func NewInbox(db *sql.DB, cfg InboxConfig) (*Inbox, error) {
	return NewInboxOn(sqlstore.Wrap(sqlstore.Standard(db, cfg.Dialect)), cfg)
}

// NewInboxOn is [NewInbox] for a driver's own pool.
func NewInboxOn(pool Database, cfg InboxConfig) (*Inbox, error) {
	db := sqlstore.Unwrap(pool)
	cfg.Keep, cfg.Logger = cmp.Or(cfg.Keep, 7*24*time.Hour), cmp.Or(cfg.Logger, slog.Default())
	table, err := sqlstore.Locate(db, cfg.Dialect, cmp.Or(cfg.Table, "holdfast_inbox"))
	if err := errors.Join(err, within("Keep", cfg.Keep, time.Millisecond, century)); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	in := &Inbox{db: db, cfg: cfg, schema: inboxSchema(table)}
	in.inboxInside = inside.Keep(sqlstore.Handling{Once: in.once, OnceBatch: in.onceBatch})
	return in, nil
}

// Schema returns the SQL that sets up the tables, for a migration tool. Element 0 is version 1.
func (in *Inbox) Schema() []string { return in.schema.Scripts() }

// Migrate applies the versions of [Inbox.Schema] that are missing. Replicas may call it at the same time.
func (in *Inbox) Migrate(ctx context.Context) error { return in.schema.Migrate(ctx, in.db) }

// Check returns [ErrSchema] unless the tables have this release's version. Call it or Migrate at start-up.
func (in *Inbox) Check(ctx context.Context) error { return in.schema.Check(ctx, in.db) }

// Once runs f in a transaction with [Inbox.Record], and commits if f returns nil. For a duplicate it returns
// nil without running f. If the database is unavailable, or ends the transaction because of a conflict, the
// error does not use one of the event's attempts. Package pgx has the same for a pgx pool.
func (in *Inbox) Once(ctx context.Context, f func(tx *sql.Tx) error) error {
	return in.once(ctx, sqlstore.WithNative(f))
}

func (in *Inbox) once(ctx context.Context, f func(sqlstore.OpenTx) error) error {
	return sqlstore.InTx(ctx, sqlstore.Guarded(in.db), sql.LevelDefault, func(tx sqlstore.OpenTx) error {
		if first, err := in.Record(ctx, tx); !first {
			return err
		}
		return f(tx)
	})
}

// Record notes in tx the ID and version of the event that ctx's handler is running for. It returns false if
// the group has handled that ID: the handler then does nothing and returns nil. If another transaction has
// recorded the ID and is still open, Record waits for its outcome. An outage or a conflict does not use an
// attempt.
//
// An event with no ID is never a duplicate. Nor is one of an ephemeral subscription, which has no group.
func (in *Inbox) Record(ctx context.Context, tx Tx) (first bool, err error) {
	d := middleware.DeliveryFrom(ctx)
	if err := sqlstore.CheckTx(tx); err != nil {
		return false, fmt.Errorf("inbox: %w", err)
	}
	if batch.Len(ctx) > 0 {
		return false, fmt.Errorf("inbox: %w: Once and Record are for one event; a batch handler calls OnceBatch or RecordBatch", transport.ErrUnsupported)
	}
	if d.Ephemeral {
		return true, nil
	}
	if d.ID != "" {
		if err := checkLength("ID", d.ID); err != nil {
			return false, err
		}
		n, err := in.insert(ctx, tx, d.Group, d.ID)
		if err != nil {
			return false, err
		}
		if n == 0 {
			return false, nil
		}
	}
	if d.Version != 0 && d.Key != "" {
		err = in.advance(ctx, tx, d.Group, d.Key, d.Version)
	}
	return err == nil, err
}

// insert returns how many of the IDs were new.
func (in *Inbox) insert(ctx context.Context, tx Tx, group string, ids ...string) (int, error) {
	args := make([]any, 0, 2*len(ids))
	for _, id := range ids {
		args = append(args, group, sqlstore.Blob(id))
	}
	var n int64
	err := in.schema.Excused(ctx, func() (err error) {
		n, err = in.schema.Exec(ctx, tx, in.schema.InsertNew(`{table} (group_name, event_id) VALUES `+sqlstore.List("(?, ?)", len(ids))), args...)
		return err
	})
	if in.schema.IsOutOfReach(err) {
		err = fmt.Errorf("%w; call the inbox's Migrate, and check the account's rights", err)
	}
	if err != nil {
		return 0, fmt.Errorf("inbox: write to table %s: %w", in.schema.SQL("{table}"), err)
	}
	return int(n), nil
}

// Last implements [middleware.VersionStore]. Its errors do not use an attempt.
func (in *Inbox) Last(ctx context.Context, group, key string) (int64, error) {
	var version int64
	err := verdict.InTime(ctx, func() error {
		const query = `SELECT version FROM {table:_versions} WHERE group_name = $1 AND event_key = $2`
		if err := in.schema.Row(ctx, in.db, query, group, sqlstore.Blob(key)).Scan(&version); !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		return nil
	})
	if err != nil {
		return 0, sqlstore.Unavailable(fmt.Errorf("inbox: %w", err))
	}
	return version, nil
}

// Advance implements [middleware.VersionStore]. After [Inbox.Record] it has nothing left to change.
func (in *Inbox) Advance(ctx context.Context, group, key string, version int64) error {
	return in.advance(ctx, in.db, group, key, version)
}

func (in *Inbox) advance(ctx context.Context, tx Tx, group, key string, version int64) error {
	if err := checkLength("Key", key); err != nil {
		return err
	}
	err := in.schema.Excused(ctx, func() error {
		_, err := in.schema.Exec(ctx, tx, in.raiseVersions(`VALUES ($1, $2, $3)`), group, sqlstore.Blob(key), version)
		return err
	})
	if err != nil {
		return fmt.Errorf("inbox: record a version: %w", err)
	}
	return nil
}

// raiseVersions returns the statement that stores rows of group, key and version, and lowers no version.
func (in *Inbox) raiseVersions(rows string) string {
	if in.schema.Dialect == MySQL {
		return `INSERT INTO {table:_versions} (group_name, event_key, version) ` + rows + `
			ON DUPLICATE KEY UPDATE {table:_versions}.version = greatest({table:_versions}.version, VALUES(version))`
	}
	return `INSERT INTO {table:_versions} AS v (group_name, event_key, version) ` + rows + `
		ON CONFLICT (group_name, event_key) DO UPDATE SET version = excluded.version WHERE v.version < excluded.version`
}

func checkLength(field, value string) error {
	if len(value) > maxNameBytes {
		return middleware.Permanent(fmt.Errorf("inbox: the event's %s has %d bytes; the limit is %d", field, len(value), maxNameBytes))
	}
	return nil
}

// Prune forgets the IDs that are older than [InboxConfig.Keep]. Versions are kept, since a forgotten key
// would start again from 1. Any replica may call it.
func (in *Inbox) Prune(ctx context.Context) error {
	for {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		n, err := in.schema.Prune(call, in.db, "group_name, event_id", `handled_at < {now+$1}`, `ORDER BY handled_at LIMIT $2`, -in.cfg.Keep.Milliseconds(), pruneRows)
		cancel()
		if err != nil {
			return fmt.Errorf("inbox: prune: %w", err)
		}
		if n < pruneRows {
			return nil
		}
	}
}

// KeepPruned calls Prune now and every minute until ctx ends, and logs its failures.
func (in *Inbox) KeepPruned(ctx context.Context) {
	for again := true; again; again = pace.Sleep(ctx, pruneEvery) {
		if err := in.Prune(ctx); err != nil && ctx.Err() == nil {
			in.cfg.Logger.Warn("holdfast: the inbox was not pruned", "error", err)
		}
	}
}
