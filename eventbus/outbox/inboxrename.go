package outbox

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/holdfast/holdfast/internal/sqlstore"
	"github.com/holdfast/holdfast/transport"
)

// Rename moves a group's IDs and versions to its new name, in one transaction, so that the renamed group
// still knows its duplicates. Call it while the group has no members. Records that the new name already has
// are kept, with the higher version of each key. Calling it twice is fine.
func (in *Inbox) Rename(ctx context.Context, group, name string) error {
	if err := (transport.GroupChange{Group: group, NewName: name}).Validate(); err != nil {
		return fmt.Errorf("inbox: %w", err)
	}
	err := sqlstore.InTx(ctx, in.db, sql.LevelDefault, func(tx sqlstore.OpenTx) error {
		newName := in.schema.Pick(`$1::text`, `$1`, `$1`)
		for _, step := range []struct{ insert, remove string }{{
			in.schema.InsertNew(`{table} (group_name, event_id, handled_at) SELECT ` + newName + `, event_id, handled_at FROM {table} WHERE group_name = $2`),
			`DELETE FROM {table} WHERE group_name = $1`,
		}, {
			in.raiseVersions(`SELECT ` + newName + `, o.event_key, o.version FROM {table:_versions} o WHERE o.group_name = $2`),
			`DELETE FROM {table:_versions} WHERE group_name = $1`,
		}} {
			if _, err := in.schema.Exec(ctx, tx, step.insert, name, group); err != nil {
				return err
			}
			if _, err := in.schema.Exec(ctx, tx, step.remove, group); err != nil {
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
