package outbox

import (
	"context"

	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Dialect is a kind of database.
type Dialect = sqlstore.Dialect

// The dialects.
const (
	PostgreSQL = sqlstore.PostgreSQL
	SQLite     = sqlstore.SQLite
	MySQL      = sqlstore.MySQL // and MariaDB
)

// ErrSchema means that tables are missing, or have another version than this release uses.
var ErrSchema = sqlstore.ErrSchema

// Database is a driver's own pool of connections, for a program that does not use database/sql. Package pgx makes one.
// It has no fields or methods of its own to use, and its zero value is refused.
type Database = sqlstore.Opaque

// Tx is an open transaction: a [*sql.Tx], or the result of [Pgx]. Its one method is ExecContext.
type Tx = sqlstore.Tx

// Pgx makes a [Tx] of a pgx.Tx. A pool has the same method, but is refused wherever a Tx is needed.
func Pgx[Tag interface{ RowsAffected() int64 }](tx interface {
	Exec(ctx context.Context, query string, args ...any) (Tag, error)
},
) Tx {
	return sqlstore.Adapted{From: tx, Exec: func(ctx context.Context, query string, args ...any) (int64, error) {
		tag, err := tx.Exec(ctx, query, args...)
		if err != nil {
			return 0, err
		}
		return tag.RowsAffected(), nil
	}}
}
