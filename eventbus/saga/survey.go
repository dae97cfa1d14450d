package saga

import (
	"context"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sagas"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

// storeParts is what Holdfast's other packages ask of a store. Each function reads through all the instances.
type storeParts struct {
	Outbox *outbox.Outbox

	// Count has those that have not finished first.
	Count func(context.Context) ([]sagas.Count, error)
	List  func(context.Context, sagas.Listing) ([]Info, error)

	// ListInState is [Store.List] for a word that may be a status or a stage.
	ListInState func(ctx context.Context, q Query, state string) ([]Info, error)
}

type storeInside = inside.Part[storeParts]

func (s *Store) count(ctx context.Context) (counts []sagas.Count, err error) {
	p, older := s.schema.Params(), ""
	for _, age := range sagas.Ages {
		older += `, count(CASE WHEN created_at < {now+` + p.Add(-age.Milliseconds()) + `} THEN 1 END)`
	}
	query := `SELECT saga, status, stage, count(*), ` + s.schema.Millis("min(created_at)") + older + ` FROM {table} GROUP BY saga, status, stage
		ORDER BY status = 'finished', saga, count(*) DESC, stage LIMIT ` + p.Add(sagas.MaxCounts)
	err = s.schema.Each(ctx, s.parts.DB, func(rows sqlstore.Rows) error {
		var c sagas.Count
		var oldest int64
		err := rows.Scan(&c.Saga, &c.Status, &c.Stage, &c.Instances, &oldest, &c.Older[0], &c.Older[1], &c.Older[2])
		c.Oldest = sqlstore.FromMillis(oldest)
		counts = append(counts, c)
		return err
	}, query, p.Values...)
	return counts, s.unread(ctx, err)
}

func (s *Store) listExactly(ctx context.Context, l sagas.Listing) ([]Info, error) {
	p, where := s.schema.Params(), ` WHERE status <> 'finished'`
	if l.Status != "" {
		where = ` WHERE status = ` + p.Add(sqlstore.Readable(string(l.Status))) + ` AND stage = ` + p.Add(sqlstore.Readable(l.Stage))
	}
	return s.list(ctx, p, where, Query{Saga: l.Saga, Since: l.Since, Until: l.Until, Limit: l.Limit})
}
