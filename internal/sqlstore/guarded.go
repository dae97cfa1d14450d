package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

// Guarded returns db for transactions that run a user's code.
//
// After a deadlock, MySQL has undone the whole transaction and commits each later statement by itself. Code that goes on
// after an error, as a batch handler does, would then write with no record in the inbox. So a guarded transaction switches
// autocommit off, and knows by a savepoint whether it is still the one that was begun.
func Guarded(db Database) Database {
	if standard, ok := db.(standardDB); ok && standard.dialect == MySQL {
		return guardedDB{standard}
	}
	return db
}

type guardedDB struct{ standardDB }

func (db guardedDB) Begin(ctx context.Context, level sql.IsolationLevel) (OpenTx, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	guarded := &guardedTx{standardTx: standardTx{tx}, conn: conn}
	for _, statement := range []string{"SET @holdfast_autocommit = @@autocommit, autocommit = 0", "SAVEPOINT holdfast_begun"} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			_ = tx.Rollback()
			guarded.giveBack(ctx, false)
			return nil, err
		}
	}
	return guarded, nil
}

type guardedTx struct {
	standardTx
	conn *sql.Conn // nil once it has been given back
}

func (tx *guardedTx) Commit(ctx context.Context) error   { return tx.end(ctx, tx.Tx.Commit) }
func (tx *guardedTx) Rollback(ctx context.Context) error { return tx.end(ctx, tx.Tx.Rollback) }

func (tx *guardedTx) end(ctx context.Context, finish func() error) error {
	if tx.conn == nil {
		return sql.ErrTxDone
	}
	_, undone := tx.ExecContext(ctx, "RELEASE SAVEPOINT holdfast_begun")
	if undone != nil {
		finish = tx.Tx.Rollback
	}
	err := finish()
	switch tx.giveBack(ctx, err == nil); {
	case undone == nil:
		return err
	case errors.Is(undone, sql.ErrTxDone) || ctx.Err() != nil:
		return undone
	}
	return Unavailable(fmt.Errorf("the database has ended the transaction: %w", undone))
}

// giveBack closes the connection unless its transaction has surely ended, since switching autocommit on would commit that.
func (tx *guardedTx) giveBack(ctx context.Context, ended bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if ended {
		_, err := tx.conn.ExecContext(ctx, "SET autocommit = @holdfast_autocommit")
		ended = err == nil
	}
	if !ended {
		_ = tx.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_, tx.conn = tx.conn.Close(), nil
}
