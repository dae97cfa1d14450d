package sqlstore

import (
	"context"
	"database/sql"
)

// MySQL may scan a table for a DELETE, and then waits for every row that another transaction has written. These
// statements make it go by the primary key.

// RemoveRows deletes the rows with these numbers in their column seq.
func (t Table) RemoveRows(ctx context.Context, tx Tx, seqs []int64) error {
	p := t.Params()
	statement := `DELETE FROM {table} WHERE ` + p.In("seq", seqs)
	if t.Dialect == MySQL {
		statement = `DELETE {table} FROM json_table('[` + digits(seqs) + `]', '$[*]' COLUMNS (seq bigint PATH '$')) AS picked
			STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.seq = picked.seq`
	}
	_, err := t.Exec(ctx, tx, statement, p.Values...)
	return err
}

// RemoveFirst deletes the rows that meet a condition, in the order and up to the limit of first. key has the columns of the primary
// key. On MySQL it passes over locked rows, and tx must be under READ COMMITTED, or it would lock the gaps too.
func (t Table) RemoveFirst(ctx context.Context, tx Tx, key, where, first string, args ...any) (int64, error) {
	picked := `(SELECT ` + key + ` FROM {table} WHERE ` + where + ` ` + first + t.Pick(`)`, `)`, ` FOR UPDATE SKIP LOCKED)`)
	if t.Dialect == MySQL {
		return t.Exec(ctx, tx, `DELETE {table} FROM `+picked+` AS picked STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) USING (`+key+`)`, args...)
	}
	return t.Exec(ctx, tx, `DELETE FROM {table} WHERE `+where+` AND (`+key+`) IN `+picked, args...)
}

// Prune is [Table.RemoveFirst] in a transaction of its own.
func (t Table) Prune(ctx context.Context, db Database, key, where, first string, args ...any) (n int64, err error) {
	if t.Dialect != MySQL {
		return t.RemoveFirst(ctx, db, key, where, first, args...)
	}
	err = InTx(ctx, db, sql.LevelReadCommitted, func(tx OpenTx) (err error) { n, err = t.RemoveFirst(ctx, tx, key, where, first, args...); return err })
	return n, err
}
