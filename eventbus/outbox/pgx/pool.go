package pgx

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/inside"
	"github.com/holdfast/holdfast/internal/sqlstore"
)

// Pool returns p as a database for [outbox.NewOn], [outbox.NewInboxOn], leader.NewOn and eventlog.NewSQLStoreOn. Their
// setting Dialect can be left unset.
func Pool(p *pgxpool.Pool) outbox.Database {
	if p == nil {
		return outbox.Database{}
	}
	return sqlstore.Wrap(pool{querier{p}, p})
}

// Once is [outbox.Inbox.Once] for an inbox on a [Pool].
func Once(ctx context.Context, in *outbox.Inbox, f func(tx pgx.Tx) error) error {
	return inside.Of(in).Once(ctx, sqlstore.WithNative(f))
}

// OnceBatch is [outbox.Inbox.OnceBatch] for an inbox on a [Pool].
func OnceBatch(ctx context.Context, in *outbox.Inbox, f func(tx pgx.Tx, fresh []int) error) error {
	return inside.Of(in).OnceBatch(ctx, func(tx sqlstore.OpenTx, fresh []int) error {
		return sqlstore.WithNative(func(tx pgx.Tx) error { return f(tx, fresh) })(tx)
	})
}

// StepTx returns the transaction of the saga's step that ctx was given to. It is nil unless the saga's outbox is on a [Pool].
func StepTx(ctx context.Context) pgx.Tx {
	tx, _ := sqlstore.NativeFrom(ctx).(pgx.Tx)
	return tx
}

type querier struct {
	on interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := q.on.Exec(ctx, query, args...)
	return sqlstore.RowCount(tag.RowsAffected()), err
}

func (q querier) Query(ctx context.Context, query string, args ...any) (sqlstore.Rows, error) {
	result, err := q.on.Query(ctx, query, args...)
	return rows{result}, err
}

type rows struct{ pgx.Rows }

func (r rows) Close() error { r.Rows.Close(); return nil }

type pool struct {
	querier
	pool *pgxpool.Pool
}

func (pool) Dialect() sqlstore.Dialect { return sqlstore.PostgreSQL }

func (p pool) Begin(ctx context.Context, level sql.IsolationLevel) (sqlstore.OpenTx, error) {
	var options pgx.TxOptions
	if level == sql.LevelReadCommitted { // on PostgreSQL, Holdfast asks for no other but the default
		options.IsoLevel = pgx.ReadCommitted
	}
	tx, err := p.pool.BeginTx(ctx, options)
	return openTx{querier{tx}, tx}, err
}

type openTx struct {
	querier
	tx pgx.Tx
}

func (t openTx) Native() any                      { return t.tx }
func (t openTx) Commit(ctx context.Context) error { return ended(t.tx.Commit(ctx)) }

// Rollback outlasts ctx, since pgx would close the connection rather than give it back to the pool.
func (t openTx) Rollback(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	return ended(t.tx.Rollback(ctx))
}

func ended(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return sql.ErrTxDone
	}
	return err
}
