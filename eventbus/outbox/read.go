package outbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/core/progress"
	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/internal/store/record"
	"github.com/holdfast/holdfast/transport"
)

const maxBatchBytes = 16 << 20

// leftOut are the rows and keys that a read is not to give.
type leftOut struct {
	rows []int64
	keys []string
}

// read returns the oldest rows that are due and have no failed row of their key before them. It keeps no cursor, because
// a row may commit after one with a higher seq. Only one call runs at a time.
func (p *pump) read(ctx context.Context, but leftOut) (rows []*row, full bool, err error) {
	ctx, cancel := progress.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := p.floor.raise(ctx); err != nil {
		return nil, false, err
	}
	for {
		stands := true
		if p.floor.helps() {
			rows, full, stands, err = p.readOverFloor(ctx, but)
		} else {
			rows, full, err = p.query(ctx, but, func(*sqlstore.Params) string { return "" })
		}
		if err != nil {
			return nil, false, err
		}
		if !stands {
			continue
		}
		if moved, err := p.setAside(ctx, p.term, rows); err != nil || !moved {
			return rows, full, err
		}
		progress.Note(ctx)
	}
}

// readOverFloor reads the rows above the floor, and the failed ones under it that are to be tried again. Its rows are of
// no use unless the floor still stands afterwards.
func (p *pump) readOverFloor(ctx context.Context, but leftOut) (rows []*row, full, stands bool, err error) {
	if rows, full, err = p.query(ctx, but, p.floor.above); err != nil {
		return nil, false, false, err
	}
	stands, retry, err := p.floor.verify(ctx)
	if err != nil || !stands || len(retry) == 0 {
		return rows, full, stands, err
	}
	first, firstFull, err := p.query(ctx, but, func(params *sqlstore.Params) string { return ` AND ` + params.In("o.seq", retry) })
	if err != nil {
		return nil, false, false, err
	}
	if firstFull {
		rows = nil
	}
	rows = slices.Concat(first, rows)
	stands, _, err = p.floor.verify(ctx)
	return rows[:min(len(rows), p.cfg.BatchSize)], full || firstFull || len(rows) >= p.cfg.BatchSize, stands, err
}

// query is one read, of the rows that also meet a condition.
func (r *Relay) query(ctx context.Context, but leftOut, and func(*sqlstore.Params) string) (rows []*row, full bool, err error) {
	t := r.box.schema.Table
	params := t.Params()
	statement := `SELECT seq, event_id, topic, event_key, attempts, record` + unsent(t) + and(params) +
		` AND state <> 'parked' AND (retry_at IS NULL OR retry_at <= {now}) AND ` + params.NotIn("seq", but.rows) +
		` AND ` + params.NotInBytes("event_key", but.keys) + ` AND ` + r.notHeldBack("") + oldestFirst + t.Limit(params.Add(r.cfg.BatchSize))
	result, err := t.Query(ctx, r.box.db, statement, params.Values...)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = result.Close() }()
	size := 0
	for size < maxBatchBytes && result.Next() {
		w := new(row)
		var key, stored []byte
		if err := result.Scan(&w.seq, &w.id, &w.topic, &key, &w.attempts, &stored); err != nil {
			return nil, false, err
		}
		if w.Msg, err = record.Parse(stored); err != nil {
			w.unreadable = fmt.Errorf("%w: the row cannot be read: %w", transport.ErrPermanent, err)
		}
		w.Key, w.Size, rows, size = string(key), len(stored), append(rows, w), size+len(stored)
		progress.Note(ctx)
	}
	return rows, len(rows) == r.cfg.BatchSize || size >= maxBatchBytes, result.Err()
}

// notHeldBack is the condition that row o is behind no failed row f of its key that also meets a condition.
func (r *Relay) notHeldBack(and string) string {
	t := r.box.schema.Table
	if r.cfg.UnorderedWithoutKey {
		and += ` AND length(f.event_key) > 0`
	}
	before := failed(t) + ` AND f.` + t.Pick("event_key", "event_key", "failed_key") + ` = o.event_key AND f.seq < o.seq` + and
	if t.Dialect == MySQL { // it may turn NOT EXISTS into a join, and then sort the whole backlog
		return `(SELECT 1` + before + ` LIMIT 1) IS NULL`
	}
	return `NOT EXISTS (SELECT 1` + before + `)`
}
