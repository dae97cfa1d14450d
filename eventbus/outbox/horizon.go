package outbox

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// On MySQL, a row that an INSERT has numbered is taken to be written, and so locked, within this time.
const insertTakes = 2 * time.Second

// horizon finds a seq up to which no more rows can commit. It notes the highest seq, and waits for the transactions that
// were writing then.
type horizon struct {
	settled int64

	next    int64
	noted   time.Time
	writers []string // on PostgreSQL
}

// advance returns the highest such seq that is known by now.
func (h *horizon) advance(ctx context.Context, box *Outbox) (int64, error) {
	if h.next > h.settled {
		if ended, err := h.writersEnded(ctx, box); err != nil || !ended {
			return h.settled, err
		}
		h.settled = h.next
	}
	err := box.schema.Row(ctx, box.db, `SELECT coalesce(max(seq), 0) FROM {table}`).Scan(&h.next)
	if h.noted = time.Now(); err == nil && box.cfg.Dialect == PostgreSQL {
		h.writers, err = postgresWriters(ctx, box)
	}
	if err != nil {
		h.next = 0
	} else if box.cfg.Dialect != MySQL && len(h.writers) == 0 { // SQLite's one writer numbers its rows above all others
		h.settled = max(h.settled, h.next)
	}
	return h.settled, err
}

func (h *horizon) writersEnded(ctx context.Context, box *Outbox) (bool, error) {
	t := box.schema.Table
	if t.Dialect == PostgreSQL {
		now, err := postgresWriters(ctx, box)
		return !slices.ContainsFunc(now, func(w string) bool { return w == prepared || slices.Contains(h.writers, w) }), err
	}
	if time.Since(h.noted) < insertTakes {
		return false, nil
	}
	_, err := t.Numbers(ctx, box.db, `SELECT count(*)`+unsent(t)+` AND o.seq > $1 AND o.seq <= $2 FOR UPDATE NOWAIT`, h.settled, h.next)
	if t.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// prepared stands for any transaction that waits for a two-phase commit, since preparing changes its ID.
const prepared = "prepared"

// postgresWriters returns the open transactions that write to the table. Each has its lock before it numbers a row.
func postgresWriters(ctx context.Context, box *Outbox) (writers []string, err error) {
	err = box.schema.Each(ctx, box.db, func(rows sqlstore.Rows) error {
		writers = append(writers, "")
		return rows.Scan(&writers[len(writers)-1])
	}, `SELECT CASE WHEN pid IS NULL THEN '`+prepared+`' ELSE virtualtransaction END FROM pg_locks
		WHERE relation = '{table}'::regclass AND mode = 'RowExclusiveLock'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`)
	return writers, err
}
