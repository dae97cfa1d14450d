package delayed

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Row is a delayed event, as an operator sees it.
type Row struct {
	Due            time.Time
	ID, Topic, Key string
}

// Next returns the events that are due first.
func (t *Table) Next(ctx context.Context, q sqlstore.Querier, limit int) (next []Row, err error) {
	if err := t.Each(ctx, q, func(rows sqlstore.Rows) error {
		var r Row
		var due int64
		var key []byte
		err := rows.Scan(&due, &r.ID, &r.Topic, &key)
		r.Due, r.Key = sqlstore.FromMillis(due), string(key)
		next = append(next, r)
		return err
	}, `SELECT `+t.Millis("due_at")+`, event_id, topic, event_key`+t.from("_due")+` ORDER BY due_at, seq`+t.Limit("$1"), limit); err != nil {
		return nil, fmt.Errorf("list the delayed events: %w", err)
	}
	return next, nil
}
