package leader

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// InnoDB's shared lock on the lease's row would block its renewal. So a fence locks a copy of the token in "_term", which
// only a takeover changes. It also writes its connection's ID to "_fenced", which is how a takeover finds the transaction.
func mysqlSteps(t sqlstore.Table) [][]string {
	return [][]string{slices.Concat(t.Create("", `
	name       {text:255} PRIMARY KEY,
	token      bigint NOT NULL,
	holder     text NOT NULL,
	expires_at {time} NOT NULL`,
	), t.Create("_term", `
	name  {text:255} PRIMARY KEY,
	token bigint NOT NULL`,
	), t.Create("_fenced", `
	name       {text:255} NOT NULL,
	slot       integer NOT NULL,
	token      bigint NOT NULL,
	session_id bigint NOT NULL,
	uses       bigint NOT NULL,
	PRIMARY KEY (name, slot)`,
	))}
}

// The slots bound the table. Two connections that share one take turns.
const mysqlFence = `
	INSERT INTO {table:_fenced} (name, slot, token, session_id, uses)
	SELECT t.name, connection_id() % 65536, t.token, connection_id(), 1 FROM {table:_term} t WHERE t.name = $1 AND t.token = $2 LOCK IN SHARE MODE
	ON DUPLICATE KEY UPDATE {table:_fenced}.token = $2, session_id = connection_id(), uses = uses + 1`

// takeOnMySQL opens no transaction, so that a candidate that is paused or cut off holds no lock.
func (s store) takeOnMySQL(ctx context.Context, last int64) (rows int64, err error) {
	if last == 0 {
		for _, insert := range []string{
			`INSERT IGNORE INTO {table:_term} (name, token) VALUES ($1, 0)`,
			`INSERT IGNORE INTO {table} (name, token, holder, expires_at) VALUES ($1, 0, '', '1970-01-01 00:00:00')`,
		} {
			if _, err := s.Exec(ctx, s.db, insert, s.cfg.Name); err != nil {
				return 0, err
			}
		}
	}
	return s.Exec(ctx, s.db, `
		UPDATE {table} l STRAIGHT_JOIN {table:_term} t ON t.name = l.name SET l.token = $1, t.token = $1, l.holder = $2, l.expires_at = {now+$3}
		WHERE l.name = $4 AND l.token = $5 AND l.expires_at <= {now}`,
		last+1, s.cfg.Holder, s.cfg.TTL.Milliseconds(), s.cfg.Name, last)
}

// terminateOnMySQL knows an open transaction by its row, which a dirty read shows ahead of a later, clean one. That needs no
// privilege, and nor does ending a session of the same account.
func (s store) terminateOnMySQL(ctx context.Context, token int64) (sessions int64, err error) {
	dirty, err := s.fenceCounts(ctx, token, sql.LevelReadUncommitted)
	if err != nil {
		return 0, err
	}
	clean, err := s.fenceCounts(ctx, token, sql.LevelReadCommitted)
	if err != nil {
		return 0, err
	}
	for session, uses := range dirty {
		if uses > clean[session] {
			_, failed := s.Exec(ctx, s.db, fmt.Sprint("KILL ", session))
			sessions, err = sessions+1, errors.Join(err, failed)
		}
	}
	return sessions, err
}

// fenceCounts returns how often each session has passed the fence.
func (s store) fenceCounts(ctx context.Context, token int64, level sql.IsolationLevel) (map[int64]int64, error) {
	counts := map[int64]int64{}
	return counts, sqlstore.InTx(ctx, s.db, level, func(tx sqlstore.OpenTx) error {
		return s.Each(ctx, tx, func(rows sqlstore.Rows) error {
			var session, uses int64
			err := rows.Scan(&session, &uses)
			counts[session] = uses
			return err
		}, `SELECT session_id, uses FROM {table:_fenced} WHERE name = $1 AND token = $2`, s.cfg.Name, token)
	})
}
