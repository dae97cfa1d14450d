package saga

import (
	"context"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/core/pace"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

const (
	pruneEvery   = time.Minute
	pruneRows    = 250 // instances in one transaction
	pruneTimeout = 30 * time.Second
)

// keepPruned prunes now and every minute, until stopped is closed.
func (s sqlStore) keepPruned(stopped <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() { <-stopped; cancel() }()
	for {
		more, err := s.prune(ctx)
		if err != nil && ctx.Err() == nil {
			s.log.Warn("holdfast: a saga's finished instances were not pruned", "saga", s.saga.Name, "error", err)
		}
		if (!more || err != nil) && !pace.Sleep(ctx, min(pruneEvery, max(s.saga.Keep, 100*time.Millisecond))) {
			return
		}
	}
}

// prune deletes a share of the instances that have been closed for Keep, and reports whether there may be more. Replicas
// pass over each other's rows.
func (s sqlStore) prune(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	err = s.inTx(ctx, func(tx sqlstore.OpenTx) error {
		var ids []string
		err := s.schema.Each(ctx, tx, func(rows sqlstore.Rows) error {
			var id string
			err := rows.Scan(&id)
			ids = append(ids, id)
			return err
		}, `SELECT id FROM {table} WHERE saga = $1 AND closed_at < {now+$2} ORDER BY closed_at`+s.schema.Limit("$3")+
			s.schema.Pick(` FOR UPDATE SKIP LOCKED`, ``, ` FOR UPDATE SKIP LOCKED`), s.saga.Name, -s.saga.Keep.Milliseconds(), pruneRows)
		if more = len(ids) == pruneRows; err != nil || len(ids) == 0 {
			return err
		}
		if err := s.remove(ctx, tx, `{table:_history}`, ids); err != nil {
			return err
		}
		return s.remove(ctx, tx, `{table}`, ids)
	})
	return more, err
}

// remove deletes the rows of these instances from a table. For an IN, MySQL may scan the table and wait for the rows of
// other instances' steps, so there a join makes it go by the primary key.
func (s sqlStore) remove(ctx context.Context, tx sqlstore.Tx, table string, ids []string) error {
	p := s.schema.Params()
	saga, marks := p.Add(s.saga.Name), make([]string, len(ids))
	for i, id := range ids {
		marks[i] = p.Add(id)
	}
	if s.schema.Dialect != sqlstore.MySQL {
		return s.exec(ctx, tx, `DELETE FROM `+table+` WHERE saga = `+saga+` AND id IN (`+strings.Join(marks, ", ")+`)`, p.Values...)
	}
	for i, id := range marks {
		marks[i] = `SELECT CAST(` + saga + ` AS BINARY) AS saga, CAST(` + id + ` AS BINARY) AS id`
	}
	return s.exec(ctx, tx, `DELETE `+table+` FROM (`+strings.Join(marks, ` UNION ALL `)+`) AS picked
		STRAIGHT_JOIN `+table+` FORCE INDEX (PRIMARY) USING (saga, id)`, p.Values...)
}
