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

// Count runs a statement and returns the number of rows that it touched.
func Count(ctx context.Context, tx Tx, query string, args ...any) (int64, error) {
	result, err := tx.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// InTx commits what f does, or rolls it back if f fails or panics.
func InTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, f func(*sql.Tx) error) error {
	var tx *sql.Tx
	if err := verdict.InTime(ctx, func() (err error) { tx, err = db.BeginTx(ctx, opts); return err }); err != nil {
		return Unavailable(fmt.Errorf("begin a transaction: %w", err))
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

// Unavailable makes err match [transport.ErrUnavailable], without that error's talk of a broker. A handler
// that returns it spends no attempt.
func Unavailable(err error) error { return &unavailableError{err} }

type unavailableError struct{ error }

func (e *unavailableError) Unwrap() []error { return []error{e.error, transport.ErrUnavailable} }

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
