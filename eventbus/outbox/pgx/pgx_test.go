package pgx_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/outbox/pgx"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/pgtest"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/transport"
)

func TestMain(m *testing.M) {
	pgx.PingAfter(time.Hour) // a ping wakes the relay too
	goleak.VerifyTestMain(pgtest.Tests{M: m})
}

// rig is a relay whose listener is behind a proxy.
type rig struct {
	*testing.T
	db    sqltest.DB
	box   *outbox.Outbox
	proxy *faultnet.Proxy
	log   check.Log
	sent  atomic.Int64
	wakes atomic.Int64
	inner pgx.Listener
	heard check.Record[string] // the channels
}

func (r *rig) Listen(ctx context.Context, channel string, wake func()) error {
	r.heard.Add(channel)
	return r.inner.Listen(ctx, channel, func() { r.wakes.Add(1); wake() })
}

func (r *rig) Publish(_ context.Context, msgs ...*transport.Message) error {
	r.sent.Add(int64(len(msgs)))
	return nil
}

func newRig(t *testing.T, db sqltest.DB, poll time.Duration) *rig {
	addr := pgtest.Shared(t).Addr()
	r := &rig{T: t, db: db, proxy: faultnet.New(t, addr)}
	var err error
	r.inner, err = pgx.NewListener(strings.Replace(db.DSN, addr, r.proxy.Addr(), 1))
	check.OK(t, err)
	r.box, err = outbox.New(db.DB, outbox.Config{Dialect: outbox.PostgreSQL, Table: "public.order", Notify: true})
	check.OK(t, err)
	relay, err := outbox.NewRelay(r.box, r, outbox.RelayConfig{Listener: r, Poll: poll, Logger: r.log.Logger()})
	check.OK(t, err)
	lease, err := leader.New(db.DB, leader.Config{Dialect: leader.PostgreSQL, Name: "relay", TTL: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	check.OK(t, errors.Join(err, r.box.Migrate(t.Context()), lease.Migrate(t.Context())))
	_, stop, err := leader.Start(t.Context(), lease, []leader.Job{relay.Run})
	check.OK(t, err)
	t.Cleanup(stop)
	r.awaitWakes(1)
	return r
}

func (r *rig) awaitWakes(n int64) {
	r.Helper()
	check.Eventually(r, "the relay is woken", func() bool { return r.wakes.Load() >= n })
}

func (r *rig) begin() (commit func()) {
	tx := r.db.Tx(r.T)
	check.OK(r, r.box.In(tx).Publish(r.Context(), &transport.Message{Topic: "t"}))
	return func() { check.OK(r, tx.Commit()) }
}

func (r *rig) awaitSent(n int64) {
	r.Helper()
	check.Eventually(r, "the rows are sent", func() bool { return r.sent.Load() == n })
}

func TestTheChannelIsNamedAsInVersion1(t *testing.T) {
	check.Sample(t, "channel", map[string]string{"public.order": newRig(t, sqltest.Postgres(t), time.Hour).heard.All()[0]})
}

func TestEachCommitWakesTheRelayEvenBesideAnOpenTransaction(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t), time.Hour)
	slow := r.begin()
	r.db.Do(t, "SELECT pg_sleep(0.01)") // into another interval
	// Without a wake-up, each would take four times as long as the last.
	for n := range int64(12) {
		r.begin()()
		r.awaitWakes(n + 2)
		r.awaitSent(n + 1)
	}
	slow()
	r.awaitWakes(14)
	r.awaitSent(13)
}

func TestTheRelayPollsWhileItCannotListenAndThenListensAgain(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t), 20*time.Millisecond)
	r.proxy.Cut()
	check.Eventually(t, "it is logged", func() bool { return r.log.Count("cannot listen") == 1 })
	r.begin()()
	r.awaitSent(1)
	r.proxy.Restore()
	r.awaitWakes(2)
	r.begin()()
	r.awaitWakes(3)
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	pgx.PingAfter(50 * time.Millisecond)
	t.Cleanup(func() { pgx.PingAfter(time.Hour) })
	dsn := pgtest.Shared(t).DSN(t)
	r := newRig(t, sqltest.DB{DB: pgtest.Open(t, dsn), DSN: dsn}, time.Hour)
	before := r.proxy.Accepted()
	r.proxy.Silence()
	r.proxy.Restore()
	check.Eventually(t, "it has connected again", func() bool { return r.log.Count("cannot listen") == 1 && r.proxy.Accepted() > before })
	r.begin()()
	r.awaitSent(1)
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	_, err := pgx.NewListener("postgres://app:hunter2%zz@localhost/shop")
	if check.Names(t, err, "connection string"); strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error has the password: %v", err)
	}
	db := sqltest.SQLite(t)
	_, err = outbox.New(db.DB, outbox.Config{Dialect: outbox.SQLite, Notify: true})
	check.Names(t, err, "Notify", "SQLite")
	box, err := outbox.New(db.DB, outbox.Config{Dialect: outbox.PostgreSQL})
	check.OK(t, err)
	_, err = outbox.NewRelay(box, new(rig), outbox.RelayConfig{Listener: new(rig)})
	check.Names(t, err, "Listener", "Notify")
}

func TestALongTransactionTakesOneLockToNotify(t *testing.T) {
	r := newRig(t, sqltest.Postgres(t), time.Hour)
	tx := r.db.Tx(t)
	var locks [4]int
	for i := range locks {
		check.OK(t, r.box.In(tx).Publish(t.Context(), &transport.Message{Topic: "t"}))
		check.OK(t, tx.(*sql.Tx).QueryRow("SELECT count(*) FROM pg_locks, pg_sleep(0.01) WHERE locktype = 'advisory' AND pid = pg_backend_pid()").Scan(&locks[i]))
	}
	check.Equal(t, "locks after the last call", locks[3], locks[0])
	check.OK(t, tx.Commit())
	check.Eventually(t, "the rows are sent", func() bool { return r.sent.Load() == 4 })
}
