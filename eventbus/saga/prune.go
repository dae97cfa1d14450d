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
		p := s.schema.Params()
		where, ids := ` WHERE saga = `+p.Add(s.saga.Name), []string(nil)
		err := s.schema.Each(ctx, tx, func(rows sqlstore.Rows) error {
			var id string
			err := rows.Scan(&id)
			ids = append(ids, p.Add(id))
			return err
		}, `SELECT id FROM {table} WHERE saga = $1 AND closed_at < {now+$2} ORDER BY closed_at`+s.schema.Limit("$3")+
			s.schema.Pick(` FOR UPDATE SKIP LOCKED`, ``, ` FOR UPDATE SKIP LOCKED`), s.saga.Name, -s.saga.Keep.Milliseconds(), pruneRows)
		if more = len(ids) == pruneRows; err != nil || len(ids) == 0 {
			return err
		}
		where += ` AND id IN (` + strings.Join(ids, ", ") + `)`
		if err := s.exec(ctx, tx, `DELETE FROM {table:_history}`+where, p.Values...); err != nil {
			return err
		}
		return s.exec(ctx, tx, `DELETE FROM {table}`+where, p.Values...)
	})
	return more, err
}
