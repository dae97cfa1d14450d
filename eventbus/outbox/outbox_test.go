package outbox_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var quiet = slog.New(slog.DiscardHandler)

// rig is an outbox whose relay sends to a record.
type rig struct {
	*outbox.Outbox
	t       *testing.T
	db      sqltest.DB
	sent    check.Record[*transport.Message]
	refusal sync.Map // by ID
}

func newRig(t *testing.T, db sqltest.DB) *rig {
	box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Service: "shop"})
	check.OK(t, err)
	check.OK(t, box.Migrate(t.Context()))
	return &rig{Outbox: box, t: t, db: db}
}

func (r *rig) Publish(_ context.Context, msgs ...*transport.Message) error {
	errs := make([]error, len(msgs))
	for i, m := range msgs {
		if err, refused := r.refusal.Load(m.ID); refused {
			errs[i] = err.(error)
		} else {
			r.sent.Add(m.Clone())
		}
	}
	return transport.JoinOutcomes(errs)
}

func (r *rig) relay(to transport.Publisher, cfg outbox.RelayConfig) {
	cfg.Poll, cfg.RetryDelay, cfg.Logger = 5*time.Millisecond, 5*time.Millisecond, cmp.Or(cfg.Logger, quiet)
	relay, err := outbox.NewRelay(r.Outbox, to, cfg)
	check.OK(r.t, err)
	lease := newLease(r.t, r.db)
	check.OK(r.t, lease.Migrate(r.t.Context()))
	_, stop, err := leader.Start(r.t.Context(), lease, []leader.Job{relay.Run})
	check.OK(r.t, err)
	r.t.Cleanup(stop)
}

func newLease(t *testing.T, db sqltest.DB) *leader.Lease {
	lease, err := leader.NewOn(db.On, leader.Config{Name: "relay", TTL: time.Minute, Logger: quiet})
	check.OK(t, err)
	return lease
}

// events makes one event per ID, whose key is the ID's first letter.
func events(ids ...string) (msgs []*transport.Message) {
	for _, id := range ids {
		msgs = append(msgs, &transport.Message{ID: id, Topic: "t", Key: id[:1]})
	}
	return msgs
}

func (r *rig) commit(msgs ...*transport.Message) {
	r.t.Helper()
	tx := r.db.Tx(r.t)
	check.OK(r.t, r.In(tx).Publish(r.t.Context(), msgs...))
	check.OK(r.t, tx.Commit())
}

func (r *rig) wantSent(want ...string) {
	r.t.Helper()
	check.Eventually(r.t, fmt.Sprint(want, " are sent"), func() bool { return len(r.sent.All()) >= len(want) })
	var got []string
	for _, m := range r.sent.All() {
		got = append(got, m.ID)
	}
	check.List(r.t, "sent", got, want...)
}

func TestOnlyCommittedEventsAreSentWholeAndThenPruned(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		undone := db.Tx(t)
		check.OK(t, r.In(undone).Publish(t.Context(), events("undone")...))
		check.OK(t, undone.Rollback())

		tx := db.Tx(t)
		handling := middleware.WithDelivery(t.Context(), eventbus.Delivery{Message: &transport.Message{ID: "cause"}})
		const odd = "'); DROP TABLE x; --\x00"
		check.OK(t, r.In(tx).Publish(handling, &transport.Message{ID: odd, Topic: "t", Key: odd + "\xff", Body: []byte{0, 255}}))
		check.OK(t, tx.Commit())

		r.relay(r, outbox.RelayConfig{Keep: time.Millisecond})
		r.wantSent(odd)
		if m := r.sent.All()[0]; m.Key != odd+"\xff" || string(m.Body) != "\x00\xff" || m.Source != "shop" || m.CausationID != "cause" || m.Time.IsZero() {
			t.Errorf("got %+v", m)
		}
		check.Eventually(t, "the row is pruned", func() bool { return db.Count(t, "holdfast_outbox") == 0 })
	})
}

func TestARowThatCommitsAfterALaterOneIsSentToo(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.relay(r, outbox.RelayConfig{})
		slow := r.db.Tx(t)
		check.OK(t, r.In(slow).Publish(t.Context(), events("a4")...))
		r.commit(events("b5")...)
		r.wantSent("b5")
		check.OK(t, slow.Commit())
		r.wantSent("b5", "a4")
	})
}

func TestTransactionsThatPublishOneKeyTakeTurns(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.relay(r, outbox.RelayConfig{})
		first, second := r.db.Tx(t), r.db.Tx(t)
		check.OK(t, r.In(first).Publish(t.Context(), events("a1")...))
		done := make(chan error, 1)
		go func() { done <- errors.Join(r.In(second).Publish(t.Context(), events("a2")...), second.Commit()) }()
		db.AwaitLockWait(t, "%lock")
		check.OK(t, errors.Join(first.Commit(), <-done))
		r.wantSent("a1", "a2")
	})
}

func TestPgxsOwnTransactionFits(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t))
	conn, err := pgx.Connect(t.Context(), r.db.DSN)
	check.OK(t, err)
	check.OK(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
		return r.In(outbox.Pgx(tx)).Publish(t.Context(), events("a1")...)
	}))
	check.OK(t, conn.Close(t.Context()))
	r.relay(r, outbox.RelayConfig{})
	r.wantSent("a1")
}

func TestAFailingRowHoldsBackItsOwnKeyOnly(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.refusal.Store("a1", transport.ErrQuota)
		r.commit(events("a1", "a2", "a3", "a4", "b1")...) // the key has more rows than a batch
		r.relay(r, outbox.RelayConfig{BatchSize: 2})
		r.wantSent("b1")
		r.refusal.Delete("a1")
		r.wantSent("b1", "a1", "a2", "a3", "a4")
	})
}

func TestARefusedRowIsReportedAndKeptUntilItIsRetriedOrDiscarded(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		r.refusal.Store("a1", fmt.Errorf("%w hunter2", transport.ErrPermanent))
		r.refusal.Store("b1", transport.ErrPermanent)
		msgs := events("a1", "a2", "b1", "b2")
		msgs[0].Body = []byte(`{"password":"hunter2"}`)
		r.commit(msgs...)
		var reported atomic.Int32
		r.relay(r, outbox.RelayConfig{OnFailure: func(outbox.Failure) { reported.Add(1) }})
		check.Eventually(t, "both are reported", func() bool { return reported.Load() == 2 })
		failures, err := r.Failures(t.Context())
		check.OK(t, err)
		if len(failures) != 2 || failures[0].ID != "a1" || failures[0].State != outbox.Parked || failures[0].Cause != "refused [redacted]" {
			t.Fatalf("the failures are %+v", failures)
		}
		r.refusal.Clear()
		check.OK(t, r.Discard(t.Context(), failures[0].Seq))
		r.wantSent("a2")
		check.OK(t, r.Retry(t.Context(), failures[1].Seq))
		r.wantSent("a2", "b1", "b2")
		check.Is(t, r.Retry(t.Context(), failures[0].Seq), outbox.ErrNoFailure)
	})
}

func TestARowIsNotMarkedForAnEventThatTheBusMerelyHolds(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		broker, err := memory.New(memory.Config{})
		check.OK(t, err)
		bus, closeBus, err := eventbus.Provide(broker, eventbus.Config{Logger: quiet})
		check.OK(t, err)
		t.Cleanup(closeBus)
		check.OK(t, bus.Connect(t.Context()))
		broker.SetDown(true)

		r := newRig(t, db)
		r.commit(events("a1")...)
		r.relay(bus, outbox.RelayConfig{SendTimeout: 50 * time.Millisecond})
		check.Eventually(t, "it has failed twice", func() bool { return db.Count(t, "holdfast_outbox WHERE attempts > 1 AND done_at IS NULL") == 1 })
		broker.SetDown(false)
		check.Eventually(t, "it is marked", func() bool { return db.Count(t, "holdfast_outbox WHERE state = 'sent'") == 1 })
	})
}

func TestBadInputIsRefusedAndStoresNothing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		check.Names(t, r.In(db.DB).Publish(t.Context(), events("a")...), "transaction")
		tx := db.Tx(t)
		check.Names(t, r.In(tx).Publish(t.Context(), events("a")[0], &transport.Message{Topic: "a..b"}), "event 2 of 2", "a..b")
		check.Names(t, r.In(tx).Publish(t.Context(), &transport.Message{Topic: "t", Body: make([]byte, 1<<20)}), "MaxEventBytes")
		check.Names(t, r.In(tx).Publish(t.Context(), slices.Repeat(events("a"), 1001)...), "1000")
		check.OK(t, tx.Commit())
		check.Equal(t, "rows", db.Count(t, "holdfast_outbox"), 0)
		for _, table := range []string{`x"; DROP TABLE y`, "Mixed", "1st", "a.b.c", strings.Repeat("t", 49)} {
			_, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Table: table})
			check.Names(t, err, "Table")
		}
	})
}

func TestSchemasAreVersionedAndApplyByEitherWay(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		byTool, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Table: "order"})
		check.OK(t, err)
		check.Is(t, byTool.Check(t.Context()), outbox.ErrSchema)
		for _, script := range byTool.Schema() {
			db.Do(t, script)
		}
		check.OK(t, byTool.Check(t.Context()))
		db.Do(t, "INSERT INTO order_schema (version) VALUES (2)")
		check.Names(t, byTool.Migrate(t.Context()), "newer")

		byReplicas, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect})
		check.OK(t, err)
		errs := make([]error, 4)
		var replicas sync.WaitGroup
		for i := range errs {
			replicas.Go(func() { errs[i] = byReplicas.Migrate(t.Context()) })
		}
		replicas.Wait()
		check.OK(t, errors.Join(append(errs, byReplicas.Check(t.Context()))...))
	})
}
