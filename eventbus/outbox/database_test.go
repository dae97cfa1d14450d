package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"hash/fnv"
	"testing"
	"time"

	pgxdriver "github.com/jackc/pgx/v5"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// once is Inbox.Once on either kind of pool.
func once(ctx context.Context, db sqltest.DB, in *outbox.Inbox, f func(outbox.Tx) error) error {
	if db.Pool != nil {
		return pgx.Once(ctx, in, func(tx pgxdriver.Tx) error { return f(outbox.Pgx(tx)) })
	}
	return in.Once(ctx, func(tx *sql.Tx) error { return f(tx) })
}

func onceBatch(ctx context.Context, db sqltest.DB, in *outbox.Inbox, f func(outbox.Tx, []int) error) error {
	if db.Pool != nil {
		return pgx.OnceBatch(ctx, in, func(tx pgxdriver.Tx, fresh []int) error { return f(outbox.Pgx(tx), fresh) })
	}
	return in.OnceBatch(ctx, func(tx *sql.Tx, fresh []int) error { return f(tx, fresh) })
}

func handling(t *testing.T, id string) context.Context {
	return middleware.WithDelivery(t.Context(), middleware.Delivery{Message: &transport.Message{ID: id}, Group: "g"})
}

func wantCounted(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, transport.ErrUnavailable) {
		t.Errorf("got %v, want an error that costs an attempt", err)
	}
}

func TestWhatIsNoTransactionIsRefused(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t).Native(t))
	pooled, err := r.db.Pool.Acquire(t.Context())
	check.OK(t, err)
	defer pooled.Release()
	var none pgxdriver.Tx
	for name, tx := range map[string]outbox.Tx{
		"a pool": outbox.Pgx(r.db.Pool), "a pool's connection": outbox.Pgx(pooled), "a connection": outbox.Pgx(pooled.Conn()), "nil": outbox.Pgx(none),
		"an embedded pool": struct{ *sql.DB }{r.db.DB}, "a nil *sql.Tx": (*sql.Tx)(nil),
	} {
		if err := r.In(tx).Publish(t.Context(), events("a1")...); !errors.Is(err, transport.ErrPermanent) {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
	check.Equal(t, "rows", r.db.Count(t, "holdfast_outbox"), 0)

	_, err = pooled.Exec(t.Context(), "BEGIN")
	check.OK(t, errors.Join(err, r.In(outbox.Pgx(pooled)).Publish(t.Context(), events("a1")...)))
	_, err = pooled.Exec(t.Context(), "COMMIT")
	check.OK(t, err)
	check.Equal(t, "rows of a transaction that was begun by hand", r.db.Count(t, "holdfast_outbox"), 1)
}

func TestAnOutageOfTheDatabaseCostsNoAttempt(t *testing.T) {
	sqltest.EachOwnServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		in, _ := newInbox(t, db)
		ctx := handling(t, "a")
		run := func(statement string, before func()) error {
			return once(ctx, db, in, func(tx outbox.Tx) error {
				before()
				_, err := tx.ExecContext(ctx, statement)
				return err
			})
		}
		wantCounted(t, run("INSERT INTO nowhere VALUES (1)", func() {}))

		recording, publishing := db.Tx(t), db.Tx(t)
		check.Is(t, run("INSERT INTO effects VALUES (1)", func() { db.Server.Kill(t) }), transport.ErrUnavailable)
		_, err := in.Record(ctx, recording)
		check.Is(t, err, transport.ErrUnavailable)
		check.Is(t, r.In(publishing).Publish(ctx, events("a1")...), transport.ErrUnavailable)
		check.Is(t, run("", func() {}), transport.ErrUnavailable)

		db.Server.Restart(t)
		check.Is(t, once(ctx, db, in, func(outbox.Tx) error { db.Server.Restart(t); return nil }), transport.ErrUnavailable) // at the commit
		check.Eventually(t, "the event is handled", func() bool { return run("INSERT INTO effects VALUES (1)", func() {}) == nil })
		check.Eventually(t, "it has had its effect", func() bool { return db.Ping() == nil && db.Count(t, "effects") == 1 })
	})
}

func TestAMissingTableAndAHandlersOwnTimeLimitCostAnAttempt(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		wantCounted(t, once(handling(t, "a"), db, in, func(tx outbox.Tx) error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			_, err := tx.ExecContext(ctx, map[bool]string{false: "SELECT pg_sleep(60)", true: "SELECT sleep(60)"}[db.Dialect == outbox.MySQL])
			return err
		}))
		unset, err := outbox.NewInboxOn(db.On, outbox.InboxConfig{Table: "unset"})
		check.OK(t, err)
		wantCounted(t, once(handling(t, "a"), db, unset, func(outbox.Tx) error { return nil }))
	})
}

func TestRacingDuplicatesCostNoAttemptUnderSerializable(t *testing.T) {
	db := sqltest.Postgres(t)
	db = db.Reopen(t, db.DSN+"&default_transaction_isolation=serializable")
	in, handle := newInbox(t, db)
	second := make(chan error, 1)
	check.OK(t, in.Once(handling(t, "a"), func(*sql.Tx) error {
		go func() { second <- handle("g", transport.Message{ID: "a"}, nil) }()
		db.AwaitLockWait(t, "INSERT")
		return nil
	}))
	check.Is(t, <-second, transport.ErrUnavailable)
	check.OK(t, handle("g", transport.Message{ID: "a"}, nil))
	check.Equal(t, "effects of the duplicate", db.Count(t, "effects"), 0)
}

func TestOutboxesOfOneNameShareNoKeyLocksButExcludeTheFirstReleasesWriters(t *testing.T) {
	db := sqltest.Postgres(t)
	for _, schema := range []string{"one", "two"} {
		db.Do(t, "CREATE SCHEMA "+schema)
		tenant := db.Reopen(t, db.DSN+"&lock_timeout=1s&search_path="+schema)
		check.OK(t, newRig(t, tenant).In(tenant.Tx(t)).Publish(t.Context(), events("a1")...))
	}
	released := fnv.New64a()
	_, _ = released.Write([]byte("holdfast_outbox\x00key a"))
	var got bool
	check.OK(t, db.QueryRow("SELECT pg_try_advisory_xact_lock($1)", int64(released.Sum64())).Scan(&got))
	check.Equal(t, "whether a released writer has the key too", got, false)
}

func TestTheOptionsOfAMySQLConnectionChangeNothing(t *testing.T) {
	db := sqltest.MySQL(t)
	db = db.Reopen(t, db.DSN+"?clientFoundRows=true&parseTime=true&loc=America%2FLima&interpolateParams=true&sql_mode='ANSI'")
	_, handle := newInbox(t, db)
	for range 2 {
		check.OK(t, handle("g", transport.Message{ID: "a", Key: "k", Version: 1}, nil))
	}
	check.OK(t, handle("g", transport.Message{ID: "A "}, nil))
	check.Equal(t, "effects", db.Count(t, "effects"), 2)

	r := newRig(t, db)
	r.commit(events("a'?\\1")[0], later("b1", soon), later("c1", month))
	r.relay(r, outbox.RelayConfig{})
	check.Eventually(t, "two are sent", func() bool { return db.Count(t, "holdfast_outbox WHERE state = 'sent'") == 2 })
	r.wantSent("a'?\\1", "b1")
}

func TestAnInboxSaysWhichCallFitsItsPool(t *testing.T) {
	db := sqltest.Postgres(t).Native(t)
	in, _ := newInbox(t, db)
	check.Names(t, in.Once(handling(t, "a"), func(*sql.Tx) error { return nil }), "outbox/pgx")
	check.Equal(t, "IDs", db.Count(t, "holdfast_inbox"), 0)
	_, err := outbox.NewOn(db.On, outbox.Config{Dialect: outbox.MySQL})
	check.Names(t, err, "Dialect")
	_, err = outbox.NewOn(pgx.Pool(nil), outbox.Config{})
	check.Names(t, err, "nil")
}

func TestTheZeroDatabaseIsRefused(t *testing.T) {
	_, err := outbox.NewOn(outbox.Database{}, outbox.Config{})
	check.Names(t, err, "zero Database", "pgx.Pool")
	_, err = outbox.NewInboxOn(outbox.Database{}, outbox.InboxConfig{})
	check.Names(t, err, "zero Database", "pgx.Pool")
}
