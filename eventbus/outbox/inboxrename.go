package outbox

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/transport"
)

// Rename moves a group's IDs and versions to its new name, in one transaction, so that the renamed group still knows
// its duplicates. Call it while the group has no members. What the new name has already stays, with the higher version
// of each key. Calling it twice is fine.
func (in *Inbox) Rename(ctx context.Context, group, name string) error {
	if err := (transport.Reshape{Group: group, Name: name}).Validate(); err != nil {
		return fmt.Errorf("inbox: %w", err)
	}
	err := sqlstore.InTx(ctx, in.db, nil, func(tx *sql.Tx) error {
		for _, step := range []struct{ insert, remove string }{{
			`INSERT INTO {table} (group_name, event_id, handled_at)
			SELECT CAST($1 AS text), event_id, handled_at FROM {table} WHERE group_name = $2 ON CONFLICT DO NOTHING`,
			`DELETE FROM {table} WHERE group_name = $1`,
		}, {
			`INSERT INTO {table:_versions} AS v (group_name, event_key, version)
			SELECT CAST($1 AS text), event_key, version FROM {table:_versions} WHERE group_name = $2
			ON CONFLICT (group_name, event_key) DO UPDATE SET version = excluded.version WHERE v.version < excluded.version`,
			`DELETE FROM {table:_versions} WHERE group_name = $1`,
		}} {
			if _, err := tx.ExecContext(ctx, in.schema.SQL(step.insert), name, group); err != nil {
				return err
			}
			if _, err := tx.ExecContext(ctx, in.schema.SQL(step.remove), group); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("inbox: rename group %q: %w", group, err)
	}
	return nil
}
