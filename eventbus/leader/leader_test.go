package leader_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(sqltest.Tests{M: m}) }

var quiet = slog.New(slog.DiscardHandler)

// expire stands in for a pause: the lease runs out, and its holder does not know.
const expire = "UPDATE holdfast_lease SET expires_at = '2001-01-01 00:00:00'"

type replica struct {
	*leader.Lease
	t     *testing.T
	terms check.Record[*leader.Term]
	ends  check.Record[error]
	stop  func()
}

// A term of an hour ends only when the test says so.
func newReplica(t *testing.T, db sqltest.DB, ttl time.Duration) *replica {
	lease, err := leader.NewOn(db.On, leader.Config{Dialect: db.Dialect, Name: "it's ours", TTL: ttl, Poll: 10 * time.Millisecond, Logger: quiet})
	check.OK(t, err)
	check.OK(t, lease.Migrate(t.Context()))
	return &replica{Lease: lease, t: t}
}

func (r *replica) start(jobs ...leader.Job) *replica {
	_, stop, err := leader.Start(r.t.Context(), r.Lease, append(jobs, func(ctx context.Context, term *leader.Term) error {
		r.terms.Add(term)
		<-ctx.Done()
		r.ends.Add(context.Cause(ctx))
		return nil
	}))
	check.OK(r.t, err)
	r.stop = sync.OnceFunc(stop)
	r.t.Cleanup(r.stop)
	return r
}

func (r *replica) term() *leader.Term {
	r.t.Helper()
	check.Eventually(r.t, "the replica leads", func() bool { return len(r.terms.All()) > 0 })
	return r.terms.All()[0]
}

func TestACleanStopHandsOverAtOnceWithAHigherToken(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		first := newReplica(t, db, time.Hour).start()
		token := first.term().Token()
		second := newReplica(t, db, time.Hour).start()
		check.Equal(t, "whether both lead", second.Leading(), false)
		first.stop()
		check.Equal(t, "the next token", second.term().Token(), token+1)
		check.Equal(t, "whether the first still leads", first.Leading(), false)
	})
}

func TestAStaleLeaderIsFencedAndStops(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		old := newReplica(t, db, time.Hour).start()
		stale, tx := old.term(), db.Tx(t)
		check.OK(t, errors.Join(stale.Fence(t.Context(), tx), tx.Commit()))
		db.Do(t, expire)
		newReplica(t, db, time.Hour).start().term()

		check.OK(t, stale.Err()) // it cannot know
		tx = db.Tx(t)
		check.Is(t, stale.Fence(t.Context(), tx), leader.ErrLost)
		check.OK(t, tx.Rollback())
		check.Eventually(t, "its job ends", func() bool { return len(old.ends.All()) > 0 })
		check.Is(t, old.ends.All()[0], leader.ErrLost)
	})
}

func TestATransactionThatPassedTheFenceCannotCommitAfterATakeover(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		db.Do(t, "CREATE TABLE writes (n integer)")
		stale, tx := newReplica(t, db, time.Hour).start().term(), db.Tx(t)
		check.OK(t, stale.Fence(t.Context(), tx))
		_, err := tx.ExecContext(t.Context(), "INSERT INTO writes VALUES (1)")
		check.OK(t, err)
		db.Do(t, expire)
		newReplica(t, db, time.Hour).start().term()
		check.Equal(t, "whether the commit failed", tx.Commit() != nil, true)
		check.Equal(t, "writes", db.Count(t, "writes"), 0)
	})
}

func TestAnOpenFencedTransactionBlocksNoRenewalAndNoOtherFence(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		term := newReplica(t, db, 10*time.Second).start().term()
		first, second := db.Tx(t), db.Tx(t)
		check.OK(t, errors.Join(term.Fence(t.Context(), first), term.Fence(t.Context(), second), term.Fence(t.Context(), first)))
		db.Do(t, "CREATE TABLE before_renewal AS SELECT expires_at FROM holdfast_lease")
		check.Eventually(t, "the lease is renewed", func() bool {
			return db.Count(t, "holdfast_lease l, before_renewal b WHERE l.expires_at > b.expires_at") == 1
		})
		check.OK(t, errors.Join(first.Commit(), second.Commit(), term.Err()))
	})
}

func TestATakeoverSparesTheSessionsWhoseFencedTransactionsHaveEnded(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		stale := newReplica(t, db, time.Hour).start().term()
		conn, err := db.Conn(t.Context())
		check.OK(t, err)
		defer conn.Close()
		tx, err := conn.BeginTx(t.Context(), nil)
		check.OK(t, err)
		check.OK(t, errors.Join(stale.Fence(t.Context(), tx), tx.Commit()))
		db.Do(t, expire)
		newReplica(t, db, time.Hour).start().term()
		check.OK(t, conn.PingContext(t.Context()))
	})
}

func TestAnOldSnapshotFailsOnlyItsOwnTransaction(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		r := newReplica(t, db, time.Hour)
		old, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		check.OK(t, err)
		check.OK(t, old.QueryRow("SELECT count(*) FROM holdfast_lease").Scan(new(int)))
		term := r.start().term()
		if err := term.Fence(t.Context(), old); db.Dialect == leader.PostgreSQL || err != nil { // InnoDB may read past the snapshot
			check.Is(t, err, transport.ErrUnavailable)
			check.Equal(t, "whether the lease is said to be lost", errors.Is(err, leader.ErrLost), false)
		}
		check.OK(t, errors.Join(old.Rollback(), term.Err()))
		fresh := db.Tx(t)
		check.OK(t, errors.Join(term.Fence(t.Context(), fresh), fresh.Commit()))
	})
}

func TestALeaderThatCannotRenewStopsBeforeAnotherStarts(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		const ttl = 4 * time.Second
		proxy := faultnet.New(t, db.Server.Addr())
		far := db.Reopen(t, strings.Replace(db.DSN, db.Server.Addr(), proxy.Addr(), 1))
		old := newReplica(t, far, ttl).start()
		old.term()
		proxy.Silence()
		defer proxy.Cut()

		overlap := make(chan bool, 1)
		newReplica(t, db, time.Hour).start(func(context.Context, *leader.Term) error {
			overlap <- len(old.ends.All()) == 0
			return nil
		}).term()
		check.Equal(t, "whether the terms overlapped", <-overlap, false)
		check.Is(t, old.ends.All()[0], leader.ErrLost)
	})
}

func TestOnlyTheLeaderPublishesAndConsumesAndItsDeliveriesPassOnAtNoCost(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		broker, err := memory.New(memory.Config{})
		check.OK(t, err)
		var attempts check.Record[int]
		service := func(h eventbus.Handler) (*replica, *eventbus.Bus) {
			r := newReplica(t, db, time.Hour)
			bus, closeBus, err := eventbus.Provide(broker.Peer(), eventbus.Config{Logger: quiet, PublishMiddleware: []middleware.Publish{r.Gate}})
			check.OK(t, err)
			t.Cleanup(closeBus)
			return r.start(leader.Consume(bus, func(ctx context.Context, _ *leader.Term) (*eventbus.Consumer, error) {
				return bus.Subscribe(ctx, eventbus.Subscription{Group: "g", Topics: []string{"t"}}, func(ctx context.Context, m *eventbus.Message) error {
					attempts.Add(eventbus.DeliveryFrom(ctx).Attempt)
					return h(ctx, m)
				})
			})), bus
		}
		group, err := broker.Subscribe(t.Context(), transport.Subscription{Group: "g", Topics: []string{"t"}, Prefetch: 1})
		check.OK(t, err)
		check.OK(t, group.Close(t.Context()))

		active, activeBus := service(func(ctx context.Context, _ *eventbus.Message) error { <-ctx.Done(); return ctx.Err() })
		term := active.term()
		passive, passiveBus := service(func(context.Context, *eventbus.Message) error { return nil })
		m := &eventbus.Message{Topic: "t"}
		check.Is(t, passiveBus.Publish(t.Context(), m), leader.ErrPassive, transport.ErrNotSent)
		check.OK(t, activeBus.Publish(t.Context(), m, m))
		check.Eventually(t, "the leader's handler runs", func() bool { return len(attempts.All()) == 1 })
		check.Equal(t, "handled while passive", passiveBus.Stats().Handled, 0)

		db.Do(t, expire)
		passive.term()
		tx := db.Tx(t)
		check.Is(t, term.Fence(t.Context(), tx), leader.ErrLost) // which is how the old leader learns
		check.OK(t, tx.Rollback())
		check.Eventually(t, "the new leader has both", func() bool { return passiveBus.Stats().Handled == 2 })
		check.List(t, "attempts", attempts.All(), 1, 1, 1)
		check.Is(t, activeBus.Publish(t.Context(), m), leader.ErrPassive)
	})
}

func TestBadSettingsAndAMissingTableAreRefusedByName(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		for name, cfg := range map[string]leader.Config{
			"Dialect": {Name: "n"},
			"Name":    {Dialect: db.Dialect},
			"Table":   {Dialect: db.Dialect, Name: "n", Table: "a b"},
			"TTL":     {Dialect: db.Dialect, Name: "n", TTL: 15},
			"Grace":   {Dialect: db.Dialect, Name: "n", Grace: time.Minute},
		} {
			_, err := leader.New(db.DB, cfg)
			check.Names(t, err, name)
		}
		lease, err := leader.NewOn(db.On, leader.Config{Dialect: db.Dialect, Name: "n"})
		check.OK(t, err)
		check.Is(t, lease.Run(t.Context()), leader.ErrSchema)
	})
}
