package leader

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// The second unique key makes token a key column. On PostgreSQL, a fence's FOR KEY SHARE then blocks a
// takeover, which changes it, but no renewal.
var steps = [][]string{{
	`CREATE TABLE {table} (
	name       text PRIMARY KEY,
	token      bigint NOT NULL,
	holder     text NOT NULL,
	expires_at {time} NOT NULL,
	UNIQUE (name, token)
)`,
}}

// store is the lease's row. The row is never deleted, so its token only goes up.
type store struct {
	sqlstore.Schema
	db  sqlstore.Database
	cfg Config
}

const whileHeld = ` WHERE name = $1 AND token = $2 AND expires_at > {now}`

func newStore(db sqlstore.Database, table sqlstore.Table, cfg Config) store {
	s := store{Schema: sqlstore.Schema{Table: table, Steps: steps}, db: db, cfg: cfg}
	if table.Dialect == MySQL {
		s.Steps = mysqlSteps(table)
	}
	return s
}

// acquire returns the new token, or 0 if the lease is another's.
func (s store) acquire(ctx context.Context) (int64, error) {
	var last int64
	var free bool
	err := s.Row(ctx, s.db, `SELECT token, expires_at <= {now} FROM {table} WHERE name = $1`, s.cfg.Name).Scan(&last, &free)
	if first := errors.Is(err, sql.ErrNoRows); !first && (err != nil || !free) {
		return 0, err
	}
	if s.Dialect != SQLite && last > 0 {
		s.evict(ctx, last)
	}
	take := s.take
	if s.Dialect == MySQL {
		take = s.takeOnMySQL
	}
	if n, err := take(ctx, last); n == 0 {
		return 0, err
	}
	return last + 1, nil
}

// take begins the term after last, and returns 0 if another replica was first.
func (s store) take(ctx context.Context, last int64) (rows int64, err error) {
	return s.Exec(ctx, s.db, `
		INSERT INTO {table} AS l (name, token, holder, expires_at) VALUES ($1, $2, $3, {now+$4})
		ON CONFLICT (name) DO UPDATE SET token = excluded.token, holder = excluded.holder, expires_at = excluded.expires_at
		WHERE l.token = excluded.token - 1 AND l.expires_at <= {now}`,
		s.cfg.Name, last+1, s.cfg.Holder, s.cfg.TTL.Milliseconds())
}

// evict ends the sessions whose open transactions passed the fence with a token that has now run out.
// Without the right to do so, the takeover waits for them.
func (s store) evict(ctx context.Context, token int64) {
	terminate := s.terminate
	if s.Dialect == MySQL {
		terminate = s.terminateOnMySQL
	}
	switch n, err := terminate(ctx, token); {
	case err != nil && ctx.Err() == nil:
		s.cfg.Logger.Warn("holdfast: could not end the last leader's transactions", "token", token, "error", err)
	case n > 0:
		s.cfg.Logger.Warn("holdfast: ended transactions that the last leader left open", "token", token, "count", n)
	}
}

func (s store) terminate(ctx context.Context, token int64) (sessions int64, err error) {
	return s.Exec(ctx, s.db, `
		SELECT pg_terminate_backend(pid) FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 2 AND classid = $1::text::regclass::oid AND objid = $2::int::oid
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
		s.SQL("{table}"), s.tag(token))
}

// tag is, with the table's OID, the advisory lock that marks a term's fenced transactions.
func (s store) tag(token int64) int32 {
	return int32(uint64(s.LockID(fmt.Sprint(token, " ", s.cfg.Name))) >> 33)
}

func (s store) renew(ctx context.Context, token int64) (bool, error) {
	n, err := s.Exec(ctx, s.db, `UPDATE {table} SET expires_at = {now+$1} WHERE name = $2 AND token = $3 AND expires_at > {now}`,
		s.cfg.TTL.Milliseconds(), s.cfg.Name, token)
	return n > 0, err
}

// release dates the end long ago, so that a renewal which is still on its way cannot revive the lease.
func (s store) release(ctx context.Context, token int64) error {
	_, err := s.Exec(ctx, s.db, `UPDATE {table} SET expires_at = '1970-01-01 00:00:00'`+whileHeld, s.cfg.Name, token)
	return err
}

// holds reads the lease as it is now, which a transaction's snapshot may not show.
func (s store) holds(ctx context.Context, token int64) (bool, error) {
	var n int
	err := s.Row(ctx, s.db, `SELECT count(*) FROM {table}`+whileHeld, s.cfg.Name, token).Scan(&n)
	return n > 0, err
}

func (s store) fence(ctx context.Context, tx Tx, token int64) (bool, error) {
	args := []any{s.cfg.Name, token}
	if s.Dialect == PostgreSQL {
		args = append(args, s.tag(token), strconv.FormatInt(s.cfg.TTL.Milliseconds(), 10))
	}
	// The advisory lock excludes nobody: it is how evict finds the transaction. On SQLite any write
	// takes the one write lock, which a takeover needs too.
	n, err := s.Exec(ctx, tx, s.Pick(
		`SELECT pg_try_advisory_xact_lock_shared(tableoid::int, $3), set_config('idle_in_transaction_session_timeout', $4, true)
		FROM {table}`+whileHeld+` FOR KEY SHARE`,
		`UPDATE {table} SET holder = holder`+whileHeld,
		mysqlFence), args...)
	return n > 0, err
}
