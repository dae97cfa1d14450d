package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

func numberedIDs(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

func TestABatchThatGoesOnAfterADeadlockWritesNothingAndBlamesNoEvent(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		in, _ := newInbox(t, db)
		db.Do(t, "CREATE TABLE pair (id integer PRIMARY KEY, n integer);\nINSERT INTO pair VALUES (1, 0), (2, 0)")
		touch := func(tx outbox.Tx, id int) error {
			_, err := tx.ExecContext(t.Context(), fmt.Sprint("UPDATE pair SET n = n + 1 WHERE id = ", id))
			return err
		}
		// MySQL undoes the transaction that has written less, and PostgreSQL the one that looks for a deadlock first.
		rival := db.Tx(t)
		check.OK(t, errors.Join(newRig(t, db).In(rival).Publish(t.Context(), events(numberedIDs("a", 100)...)...), touch(rival, 2)))
		if db.Dialect == outbox.PostgreSQL {
			_, err := rival.ExecContext(t.Context(), "SET LOCAL deadlock_timeout = '1h'")
			check.OK(t, err)
		}
		var result error
		load(t, false, func(ctx context.Context, _ []int) error {
			result = onceBatch(ctx, db, in, func(tx outbox.Tx, _ []int) error {
				check.Is(t, touch(tx, 1), nil)
				done := make(chan error)
				go func() { done <- errors.Join(touch(rival, 1), rival.Rollback()) }()
				db.AwaitLockWait(t, "UPDATE")
				deadlock := touch(tx, 2)
				check.Is(t, <-done, nil)
				_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES (1)")
				return eventbus.BatchResult([]error{errors.Join(errors.New("after it"), err), deadlock})
			})
			return nil
		}, []int{1, 2})
		check.Is(t, result, transport.ErrUnavailable)
		check.Equal(t, "effects", db.Count(t, "effects"), 0)
	})
}

func TestOnMySQLASwallowedRollbackIsNoticedAndTheConnectionIsLeftAsItWas(t *testing.T) {
	db := sqltest.MySQL(t)
	db.SetMaxOpenConns(1)
	in, handle := newInbox(t, db)
	check.Is(t, once(handling(t, "a"), db, in, func(tx outbox.Tx) error {
		_, undone := tx.ExecContext(t.Context(), "ROLLBACK")
		_, err := tx.ExecContext(t.Context(), "INSERT INTO effects VALUES (1)")
		return errors.Join(undone, err)
	}), transport.ErrUnavailable)
	check.OK(t, handle("g", transport.Message{ID: "a"}, nil))
	check.Equal(t, "effects, with autocommit on", db.Count(t, "effects WHERE @@autocommit"), 1)
}

func TestWritersThatCancelAndStoreAgainDoNotDeadlock(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		var writers sync.WaitGroup
		for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
			writers.Go(func() {
				for _, id := range numberedIDs(key, 15) {
					m, tx := later(id, month), db.Tx(t)
					m.Key = id
					_, err := r.CancelKey(t.Context(), tx, "t", id)
					check.Is(t, errors.Join(err, r.In(tx).Publish(t.Context(), m), tx.Commit()), nil)
				}
			})
		}
		writers.Wait()
	})
}

func TestAnOpenTransactionHoldsUpNeitherDueEventsNorPruning(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		in, handle := newInbox(t, db)
		ids := numberedIDs("a", 20)
		for _, id := range ids {
			r.commit(later(id, month))
			check.OK(t, handle("g", transport.Message{ID: id}, nil))
		}
		db.Do(t, comeDue+";\nUPDATE holdfast_inbox SET handled_at = '2001-01-01 00:00:00'")
		open := db.Tx(t)
		_, err := in.Record(handling(t, "b"), open)
		check.OK(t, errors.Join(err, r.In(open).Publish(t.Context(), later("b1", month), events("b2")[0])))

		check.OK(t, in.Prune(t.Context()))
		check.Equal(t, "IDs", db.Count(t, "holdfast_inbox"), 0)
		r.relay(r, outbox.RelayConfig{Keep: time.Millisecond})
		r.wantSent(ids...)
		check.Eventually(t, "the rows are pruned", func() bool { return db.Count(t, "holdfast_outbox") == 0 })
		check.OK(t, open.Commit())
	})
}

func TestALargeTransactionTakesOneLockForEachFurtherKeyAndStillExcludesOthers(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t))
	tx := r.db.Tx(t)
	for _, prefix := range []string{"a", "b"} {
		msgs := events(numberedIDs(prefix, 1000)...)
		for _, m := range msgs {
			m.Key = m.ID
		}
		check.OK(t, r.In(tx).Publish(t.Context(), msgs...))
	}
	check.Equal(t, "locks", r.db.Count(t, "pg_locks l JOIN pg_database d ON d.oid = l.database WHERE locktype = 'advisory' AND datname = current_database()"), 3000)
	other, done := r.db.Tx(t), make(chan error)
	go func() { done <- r.In(other).Publish(t.Context(), &transport.Message{Topic: "t", Key: "b7"}) }()
	r.db.AwaitLockWait(t, "%lock")
	check.OK(t, errors.Join(tx.Commit(), <-done))
}

func TestOnMySQLAReadGoesThroughNoMoreOfABacklogThanItNeeds(t *testing.T) {
	db := sqltest.MySQL(t)
	db.SetMaxOpenConns(1) // whose counters these are
	b := newBacklog(t, db)
	db.Do(t, "UPDATE holdfast_outbox SET state = 'pending', attempts = 0")
	rowsRead := func() (n int) {
		check.OK(t, db.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_next'").Scan(new(string), &n))
		return n
	}
	before := rowsRead()
	b.wantRead("a0", "a1")
	if n := rowsRead() - before; n > 100 {
		t.Errorf("it read %d rows for a batch of two", n)
	}
}
