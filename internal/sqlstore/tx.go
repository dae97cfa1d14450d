package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/transport"
)

// Tx is a caller's open transaction.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// CheckTx refuses what has the method of a [Tx] but is certainly no transaction.
func CheckTx(tx Tx) error {
	var given any = tx
	if adapted, ok := tx.(Adapted); ok {
		given = adapted.From
	}
	if v := reflect.ValueOf(given); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() || commitsEachStatement(v) {
		return fmt.Errorf("%w: an open transaction is needed, and this %T is not one; pass a *sql.Tx, or a pgx.Tx through outbox.Pgx", transport.ErrPermanent, given)
	}
	return nil
}

// commitsEachStatement knows a pool, a type that embeds one, and a pgx connection that has begun no transaction. It goes
// by their methods, since this package links no driver.
func commitsEachStatement(v reflect.Value) bool {
	switch v.Interface().(type) {
	case interface{ Commit() error }, interface{ Commit(context.Context) error }:
		return false
	case interface{ Stats() sql.DBStats }:
		return true
	}
	if v.MethodByName("AcquireFunc").IsValid() {
		return true
	}
	if pooled := result(v.MethodByName("Conn")); pooled.IsValid() {
		v = pooled
	}
	if conn := result(v.MethodByName("PgConn")); conn.IsValid() {
		status, ok := conn.Interface().(interface{ TxStatus() byte })
		return ok && status.TxStatus() == 'I'
	}
	return false
}

// result calls a method that only returns a pointer. It is the zero value for any other, and for nil.
func result(method reflect.Value) reflect.Value {
	if method.IsValid() && method.Type().NumIn() == 0 && method.Type().NumOut() == 1 && method.Type().Out(0).Kind() == reflect.Pointer {
		if v := method.Call(nil)[0]; !v.IsNil() {
			return v
		}
	}
	return reflect.Value{}
}

// InTx commits what f does, or rolls it back if f fails or panics. Its error is [Unavailable] if the database was away
// or the transaction met another, even if it was a statement of the user's that failed.
func InTx(ctx context.Context, db Database, level sql.IsolationLevel, f func(OpenTx) error) error {
	var tx OpenTx
	if err := verdict.InTime(ctx, func() (err error) { tx, err = db.Begin(ctx, level); return err }); err != nil {
		return Unavailable(fmt.Errorf("begin a transaction: %w", err))
	}
	defer func() { _ = tx.Rollback(ctx) }()
	t := Table{Dialect: db.Dialect()}
	if err := f(tx); err != nil {
		// f may have failed on another connection, so only the rollback tells whether this one is lost. Drivers also
		// close a connection whose statement ran out of time, which is f's own doing.
		undone := tx.Rollback(ctx)
		lost := t.Dialect != SQLite && undone != nil && !isMisuse(undone) && !isMisuse(err) && ctx.Err() == nil &&
			!errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled)
		if lost || t.IsTransient(err) {
			return Unavailable(err)
		}
		return err
	}
	if err := t.Excused(ctx, func() error { return tx.Commit(ctx) }); err != nil {
		return fmt.Errorf("commit: %w", err)
	}
	return nil
}

// Try undoes f's statements if it fails, and returns that failure. With an error, tx is of no more use. The savepoint's name
// must differ from any that f uses.
func Try(ctx context.Context, tx Tx, savepoint string, f func() error) (failure, err error) {
	if _, err := tx.ExecContext(ctx, "SAVEPOINT "+savepoint); err != nil {
		return nil, err
	}
	if failure = f(); failure != nil {
		_, err = tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT "+savepoint)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, "RELEASE SAVEPOINT "+savepoint)
	}
	return failure, err
}

// WithNative returns a function that gives f the driver's own transaction, which must be a T.
func WithNative[T any](f func(T) error) func(OpenTx) error {
	return func(tx OpenTx) error {
		native, ok := tx.Native().(T)
		if !ok {
			return fmt.Errorf("%w: the database's transactions are of type %T, not %v; use the calls of package outbox/pgx with a pgx pool, and only there",
				transport.ErrUnsupported, tx.Native(), reflect.TypeFor[T]())
		}
		return f(native)
	}
}

type nativeKey struct{}

// WithTx returns the context of user code that runs in the driver's own transaction.
func WithTx(ctx context.Context, native any) context.Context {
	return context.WithValue(ctx, nativeKey{}, native)
}

// NativeFrom returns the transaction of [WithTx], or nil.
func NativeFrom(ctx context.Context) any { return ctx.Value(nativeKey{}) }

// Handling is an inbox's way to run a handler in a transaction, on any driver.
type Handling struct {
	Once      func(ctx context.Context, f func(OpenTx) error) error
	OnceBatch func(ctx context.Context, f func(tx OpenTx, fresh []int) error) error
}

// Adapted makes a [Tx] of a driver's own transaction.
type Adapted struct {
	From any // what the caller gave
	Exec func(ctx context.Context, query string, args ...any) (rows int64, err error)
}

// ExecContext calls Exec.
func (a Adapted) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	n, err := a.Exec(ctx, query, args...)
	return RowCount(n), err
}

// RowCount is the result of a statement that touched so many rows.
type RowCount int64

// RowsAffected implements [sql.Result].
func (n RowCount) RowsAffected() (int64, error) { return int64(n), nil }

// LastInsertId implements [sql.Result].
func (RowCount) LastInsertId() (int64, error) { return 0, errors.ErrUnsupported }
