package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// Tx is a caller's open transaction.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// CheckTx refuses what has the method of a [Tx] but is certainly no transaction.
func CheckTx(tx Tx) error {
	if _, pool := tx.(*sql.DB); pool || tx == nil || tx == Tx((*sql.Tx)(nil)) {
		return fmt.Errorf("%w: an open transaction is needed, and this %T is none", transport.ErrPermanent, tx)
	}
	return nil
}

// InTx commits what f does, or rolls it back if f fails or panics. Its error is [Unavailable] if the database was away
// or the transaction met another, even if it was a statement of the user's that failed.
func InTx(ctx context.Context, db Database, level sql.IsolationLevel, f func(OpenTx) error) error {
	var tx OpenTx
	if err := verdict.InTime(ctx, func() (err error) { tx, err = db.Begin(ctx, level); return err }); err != nil {
		return Unavailable(fmt.Errorf("begin a transaction: %w", err))
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if err := f(tx); err != nil {
		// f may have failed on another connection, so only the rollback tells whether this one is lost.
		undone := tx.Rollback(ctx)
		if lost := undone != nil && !errors.Is(undone, sql.ErrTxDone) && ctx.Err() == nil; lost || db.Dialect().isTransient(err) {
			return Unavailable(err)
		}
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return fmt.Errorf("commit: %w", db.Dialect().Excuse(err))
	}
	return nil
}

type txKey struct{}

// WithTx returns the context of user code that runs in tx.
func WithTx(ctx context.Context, tx OpenTx) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}

// TxFrom returns the transaction of [WithTx], or nil.
func TxFrom(ctx context.Context) OpenTx {
	tx, _ := ctx.Value(txKey{}).(OpenTx)
	return tx
}

// Exec makes a function that returns a count of rows a [Tx].
type Exec func(ctx context.Context, query string, args ...any) (int64, error)

// ExecContext calls f.
func (f Exec) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	n, err := f(ctx, query, args...)
	return rowCount(n), err
}

type rowCount int64

func (n rowCount) RowsAffected() (int64, error) { return int64(n), nil }
func (rowCount) LastInsertId() (int64, error)   { return 0, errors.ErrUnsupported }
