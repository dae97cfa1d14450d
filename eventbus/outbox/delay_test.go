package outbox_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

const soon, month = 300 * time.Millisecond, 30 * 24 * time.Hour

func later(id string, d time.Duration) *transport.Message {
	m := events(id)[0]
	m.DeliverAt = time.Now().Add(d)
	return m
}

// comeDue stands in for the passing of any time.
const comeDue = "UPDATE holdfast_outbox_delayed SET due_at = '2001-01-01 00:00:00'"

// undelayed is a broker that has no delayed publish.
func (r *rig) undelayed() transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		for _, m := range msgs {
			if !m.DeliverAt.IsZero() && time.Now().Before(m.DeliverAt) {
				r.refusal.Store(m.ID, transport.ErrUnsupported)
			}
		}
		return r.Publish(ctx, msgs...)
	})
}

func TestADelayedEventWaitsInTheDatabaseAndHoldsBackNothing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		distant := later("a1", 6*month)
		distant.Body, distant.Headers = []byte{0, 255}, map[string]string{"tenant": "7"}
		endOfTime := events("a3")[0]
		endOfTime.DeliverAt = time.Date(9999, 12, 31, 23, 59, 59, 999999999, time.UTC)
		r.commit(distant, events("a2")[0], endOfTime)
		r.relay(r.undelayed(), outbox.RelayConfig{})
		r.wantSent("a2")

		near := later("a4", soon)
		r.commit(near)
		r.wantSent("a2", "a4")
		check.Equal(t, "whether it came early", time.Now().Before(near.DeliverAt), false)

		db.Do(t, comeDue+" WHERE event_id = 'a1'")
		r.wantSent("a2", "a4", "a1")
		if m := r.sent.All()[2]; string(m.Body) != "\x00\xff" || m.Headers["tenant"] != "7" || m.Key != "a" || m.Source != "shop" {
			t.Errorf("got %+v", m)
		}
		check.Equal(t, "events that still wait", db.Count(t, "holdfast_outbox_delayed"), 1)
	})
}

func TestEventsThatAreDueGoInTheOrderOfTheirTimes(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		var want []string
		for i := range 7 {
			r.commit(later(fmt.Sprint("a", i), month))
			db.Do(t, fmt.Sprintf("UPDATE holdfast_outbox_delayed SET due_at = '%d-01-01 00:00:00' WHERE event_id = 'a%d'", 2010-i, i))
			want = append(want, fmt.Sprint("a", 6-i))
		}
		r.relay(r, outbox.RelayConfig{BatchSize: 3})
		r.wantSent(want...)
	})
}

func TestADelayedEventIsCancelledOnlyIfTheTransactionCommits(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		other := later("b3", month)
		other.Topic = "other"
		r.commit(later("a1", month), later("a2", month), later("b1", month), later("b2", month), other)
		cancel := func(tx sqltest.Tx, id string, want bool) sqltest.Tx {
			t.Helper()
			found, err := r.Cancel(t.Context(), tx, id)
			check.OK(t, err)
			check.Equal(t, "whether "+id+" was found", found, want)
			return tx
		}
		check.OK(t, cancel(db.Tx(t), "a1", true).Rollback())
		tx := cancel(cancel(db.Tx(t), "a2", true), "a2", false)
		n, err := r.CancelKey(t.Context(), tx, "t", "b")
		check.OK(t, errors.Join(err, tx.Commit()))
		check.Equal(t, "events of the key", n, 2)

		db.Do(t, comeDue)
		r.relay(r, outbox.RelayConfig{})
		r.wantSent("a1", "b3")
		tx = cancel(db.Tx(t), "a1", false)
		_, err = r.CancelKey(t.Context(), tx, "t", "")
		check.Names(t, err, "key is empty")
		_, err = r.CancelKey(t.Context(), tx, "t.*", "b")
		check.Names(t, err, "t.*")
		check.OK(t, tx.Rollback())
		_, err = r.Cancel(t.Context(), db.DB, "a1")
		check.Names(t, err, "transaction")
	})
}

func TestAnEventThatIsBeingCancelledHoldsUpNoOtherAndIsNotSent(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.commit(later("a1", month), later("b1", month))
		db.Do(t, comeDue)
		tx := db.Tx(t)
		_, err := r.Cancel(t.Context(), tx, "a1")
		check.OK(t, err)
		r.relay(r, outbox.RelayConfig{})
		r.wantSent("b1")
		check.OK(t, tx.Commit())
		r.commit(later("c1", soon))
		r.wantSent("b1", "c1")
	})
}

func TestOnSQLiteTheFirstDelayedEventWaitsForAnotherWriter(t *testing.T) {
	r := newRig(t, sqltest.SQLite(t))
	other, done := r.db.Tx(t), make(chan error)
	check.OK(t, r.In(other).Publish(t.Context(), events("a1")...))
	tx := r.db.Tx(t)
	go func() { done <- errors.Join(r.In(tx).Publish(t.Context(), later("b1", month)), tx.Commit()) }()
	select {
	case err := <-done:
		t.Fatalf("it did not wait: %v", err)
	case <-time.After(100 * time.Millisecond): // a slow machine can only make it pass
	}
	check.OK(t, errors.Join(other.Commit(), <-done))
}

func TestACallWithDelayedAndOtherEventsStoresAllOrNone(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.commit(later("a1", month))
		db.Do(t, "CREATE UNIQUE INDEX one_of_each ON holdfast_outbox_delayed (event_id)")
		tx := db.Tx(t)
		check.Names(t, r.In(tx).Publish(t.Context(), events("b1")[0], later("a1", month)), "holdfast_outbox_delayed")
		_ = tx.Commit() // PostgreSQL refuses it
		check.Equal(t, "rows", db.Count(t, "holdfast_outbox"), 0)
	})
}

func TestWithoutItsTableADelayedEventGoesToTheBrokerAndCanBeKeptLater(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect})
		check.OK(t, err)
		db.Do(t, box.Schema()[0])
		check.OK(t, box.Check(t.Context()))
		r := &rig{Outbox: box, t: t, db: db}
		r.refusal.Store("b1", transport.ErrUnsupported)
		r.commit(later("a1", month), later("b1", month), events("b2")[0])
		tx := db.Tx(t)
		_, err = r.Cancel(t.Context(), tx, "a1")
		check.Is(t, err, outbox.ErrSchema)
		check.Names(t, err, "DelaySchema")
		check.OK(t, tx.Commit())

		var parked check.Record[outbox.Failure]
		r.relay(r, outbox.RelayConfig{OnFailure: parked.Add})
		check.Eventually(t, "the one that the broker refuses is parked", func() bool { return len(parked.All()) == 1 })
		check.Contains(t, parked.All()[0].Cause, "holdfast_outbox_delayed", "Migrate")
		check.Equal(t, "whether the broker is told the time", r.sent.All()[0].DeliverAt.After(time.Now()), true)

		db.Do(t, box.DelaySchema()[0])
		r.refusal.Clear()
		check.OK(t, r.Retry(t.Context(), parked.All()[0].Seq))
		check.Eventually(t, "it is set aside", func() bool { return db.Count(t, "holdfast_outbox_delayed") == 1 })
		check.Eventually(t, "its key goes on", func() bool { return db.Count(t, "holdfast_outbox WHERE done_at IS NULL") == 0 })
		db.Do(t, comeDue)
		r.wantSent("a1", "b2", "b1")

		db.Do(t, "INSERT INTO holdfast_outbox_delayed_schema (version) VALUES (2)")
		check.Names(t, box.Check(t.Context()), "newer")
	})
}

func TestAnAccountWithTheFirstReleasesRightsKeepsWorking(t *testing.T) {
	for name, upgraded := range map[string]bool{"with no new tables": false, "with new tables that are closed to it": true} {
		t.Run(name, func(t *testing.T) {
			admin := sqltest.Postgres(t)
			box, err := outbox.NewOn(admin.On, outbox.Config{})
			check.OK(t, err)
			role := "app" + strings.ToLower(rand.Text())
			admin.Do(t, box.Schema()[0])
			check.OK(t, newLease(t, admin).Migrate(t.Context()))
			admin.Do(t, fmt.Sprintf("CREATE ROLE %[1]s LOGIN PASSWORD '%[1]s';\nREVOKE CREATE ON SCHEMA public FROM PUBLIC;\n"+
				"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO %[1]s", role))
			if upgraded {
				check.OK(t, box.Migrate(t.Context()))
			}
			address, err := url.Parse(admin.DSN)
			check.OK(t, err)
			address.User = url.UserPassword(role, role)

			r, log := newRig(t, admin.Reopen(t, address.String())), new(check.Log)
			check.OK(t, r.Check(t.Context()))
			r.commit(later("a1", time.Hour), events("b1")[0])
			r.relay(r, outbox.RelayConfig{Logger: log.Logger()})
			r.wantSent("a1", "b1")
			status, err := r.Status(t.Context())
			check.OK(t, err)
			check.List(t, "reasons", status.Reasons)
			if upgraded {
				check.Eventually(t, "the relay says what it may not use", func() bool { return log.Count("holdfast_outbox_delayed") == 1 })
			} else {
				check.Equal(t, "the log", log.String(), "")
			}
		})
	}
}
