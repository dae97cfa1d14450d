package sqlstore

import (
	"context"
	"database/sql"
	"errors"
)

// Database is a pool of connections, of database/sql or of a driver's own.
type Database interface {
	Querier

	Dialect() Dialect

	Begin(ctx context.Context, level sql.IsolationLevel) (OpenTx, error)
}

// Querier is a pool or a transaction that can read.
type Querier interface {
	Tx
	Query(ctx context.Context, query string, args ...any) (Rows, error)
}

// Rows is what [*sql.Rows] and other drivers' results have in common.
type Rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
	Close() error
}

// OpenTx is a transaction that Holdfast began. Once it has ended, Commit and Rollback return [sql.ErrTxDone].
type OpenTx interface {
	Querier
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error

	// Native returns the driver's own transaction, such as a [*sql.Tx].
	Native() any
}

// Standard makes a [Database] of db, or returns nil for nil.
func Standard(db *sql.DB, d Dialect) Database {
	if db == nil {
		return nil
	}
	return standardDB{db, d}
}

type standardDB struct {
	*sql.DB
	dialect Dialect
}

func (db standardDB) Dialect() Dialect { return db.dialect }

func (db standardDB) Query(ctx context.Context, query string, args ...any) (Rows, error) {
	return db.QueryContext(ctx, query, args...)
}

func (db standardDB) Begin(ctx context.Context, level sql.IsolationLevel) (OpenTx, error) {
	if db.dialect == SQLite { // it has one level, and some drivers refuse to be told another
		level = sql.LevelDefault
	}
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	return standardTx{tx}, err
}

type standardTx struct{ *sql.Tx }

func (tx standardTx) Query(ctx context.Context, query string, args ...any) (Rows, error) {
	return tx.QueryContext(ctx, query, args...)
}

func (tx standardTx) Commit(context.Context) error   { return tx.Tx.Commit() }
func (tx standardTx) Rollback(context.Context) error { return tx.Tx.Rollback() }
func (tx standardTx) Native() any                    { return tx.Tx }

// Locate checks the settings Dialect and Table against db. An unset dialect is that of db, if it has one.
func Locate(db Database, d Dialect, table string) (Table, error) {
	if db == nil {
		_, err := NewTable(d, table)
		return Table{}, errors.Join(err, errors.New("the database is nil or the zero Database; give an open *sql.DB, or the result of pgx.Pool for an open pool"))
	}
	if d == 0 {
		d = db.Dialect()
	}
	if d != db.Dialect() {
		return Table{}, errors.New("the setting Dialect is not that of the database's driver; leave it unset")
	}
	return NewTable(d, table)
}

// Opaque is a [Database] as users hold it. It has no exported field or method, so the interfaces of this package can change.
type Opaque struct{ db Database }

// Wrap hides db. For nil it returns the zero Opaque.
func Wrap(db Database) Opaque { return Opaque{db} }

// Unwrap returns what [Wrap] was given. For the zero Opaque that is nil, which [Locate] refuses.
func Unwrap(o Opaque) Database { return o.db }
