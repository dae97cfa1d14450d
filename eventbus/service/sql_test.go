package service_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
)

func tables(db sqltest.DB) (*outbox.Outbox, *outbox.Inbox) {
	return must(outbox.New(db.DB, outbox.Config{Dialect: db.Dialect})), must(outbox.NewInbox(db.DB, outbox.InboxConfig{Dialect: db.Dialect}))
}

func commit(t *testing.T, db sqltest.DB, box *outbox.Outbox, answer string) {
	tx := must(db.Begin())
	check.OK(t, answered.Publish(t.Context(), box.In(tx), answer))
	check.OK(t, tx.Commit())
}

func TestWhatTheLastHandlerCommitsIsSentBeforeTheServiceEnds(t *testing.T) {
	defer service.SetDrainTimeout(time.Minute)()
	db := sqltest.SQLite(t)
	box, inbox := tables(db)
	r, entered := newRig(t, eventbus.Config{CloseTimeout: 5 * time.Minute}), make(chan struct{})
	stop := r.run(
		service.Relay(box, outbox.RelayConfig{Poll: 300 * time.Millisecond, Lease: leader.Config{TTL: time.Hour}}), service.Inbox(inbox),
		service.Subscribe(own, asked.Route(func(ctx context.Context, s string) error {
			close(entered)
			check.Eventually(t, "the bus is stopping", func() bool { return r.bus.Health().Condition == eventbus.Stopping })
			return inbox.Once(ctx, func(tx *sql.Tx) error { return answered.Publish(ctx, box.In(tx), s) })
		})),
		service.Migrate(box, inbox))
	commit(t, db, box, "first")
	r.wantAnswers("first")
	check.OK(t, asked.Publish(t.Context(), r.bus, "last"))
	<-entered
	check.OK(t, stop())
	check.Equal(t, "the backlog", must(box.Status(t.Context())).Backlog, 0)
	r.wantAnswers("first", "last")

	// Unless it was handed over, the lease lasts for an hour more.
	next := newRig(t, eventbus.Config{})
	stop = next.run(service.Relay(box, outbox.RelayConfig{}))
	commit(t, db, box, "next")
	next.wantAnswers("next")
	check.OK(t, stop())
}

// With a drain that waited for them, this test would run into its time limit.
func TestRowsThatCannotBeSentStayAndDoNotHoldUpTheStop(t *testing.T) {
	defer service.SetDrainTimeout(time.Hour)()
	refuse := func(eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(context.Context, ...*eventbus.Message) error {
			return fmt.Errorf(`%w: no room for {"email":"ada@example.com"}`, eventbus.ErrPermanent)
		})
	}
	for _, outage := range []bool{false, true} {
		db := sqltest.SQLite(t)
		box, _ := tables(db)
		cfg := eventbus.Config{CloseTimeout: 2 * time.Hour, Redact: redact.Policy{Fields: []string{"email"}}}
		if !outage {
			cfg.PublishMiddleware = []eventbus.PublishMiddleware{refuse}
		}
		r := newRig(t, cfg)
		stop := r.run(service.Migrate(box), service.Relay(box, outbox.RelayConfig{}), r.echo())
		r.broker.SetDown(outage)
		commit(t, db, box, "first")
		if outage {
			commit(t, db, box, "second")
		}
		check.OK(t, stop())
		if !outage {
			failure := must(box.Failures(t.Context()))[0]
			check.Contains(t, r.log.String(), "no room for")
			check.Equal(t, "whether the cause has a field that the bus hides", strings.Contains(failure.Cause, "ada@"), false)
		}
		check.Equal(t, "whether rows are left", must(box.Status(t.Context())).Backlog > 0, true)
	}
}

func TestMissingTablesAndBadSettingsFailBeforeAnyEventIsTaken(t *testing.T) {
	box, inbox := tables(sqltest.SQLite(t))
	for want, part := range map[string]service.Part{
		"holdfast_outbox": service.Relay(box, outbox.RelayConfig{}),
		"holdfast_inbox":  service.Inbox(inbox),
		"TTL":             service.Relay(box, outbox.RelayConfig{Lease: leader.Config{TTL: -1}}),
		"BatchSize":       service.Relay(box, outbox.RelayConfig{BatchSize: -1}),
	} {
		r := newRig(t, eventbus.Config{})
		watcher := must(eventbus.New(r.broker.Peer(), eventbus.Config{}))
		check.Names(t, service.Run(t.Context(), r.bus, r.echo(), part), want)
		_, err := watcher.Group(own.Group).Status(t.Context())
		check.Is(t, err, eventbus.ErrNoGroup)
		check.OK(t, watcher.Close(t.Context()))
	}
}

func TestTheInboxIsPruned(t *testing.T) {
	db := sqltest.SQLite(t)
	_, inbox := tables(db)
	check.OK(t, inbox.Migrate(t.Context()))
	ctx := middleware.WithDelivery(t.Context(), middleware.Delivery{Message: &eventbus.Message{ID: "old"}, Group: "own"})
	check.OK(t, inbox.Once(ctx, func(*sql.Tx) error { return nil }))
	db.Do(t, `UPDATE holdfast_inbox SET handled_at = 1`)
	check.Equal(t, "the IDs", db.Count(t, "holdfast_inbox"), 1)
	stop := newRig(t, eventbus.Config{}).run(service.Inbox(inbox))
	check.Eventually(t, "the ID is forgotten", func() bool { return db.Count(t, "holdfast_inbox") == 0 })
	check.OK(t, stop())
}

func TestASagaWithNoRelayIsReportedOnce(t *testing.T) {
	box, _ := tables(sqltest.SQLite(t))
	store := must(saga.NewStore(box, saga.StoreConfig{}))
	echo := func(name string) service.Part {
		return service.Saga(saga.New(name, saga.Start(asked, strings.ToUpper, func(ctx context.Context, c *saga.Instance[int], _ string) error {
			return answered.Publish(ctx, c, name)
		})), store, eventbus.Subscription{})
	}
	r := newRig(t, eventbus.Config{})
	stop := r.run(service.Migrate(store), echo("one"), echo("two"))
	check.Eventually(t, "the log reports it", func() bool { return r.log.Count("no relay is running") > 0 })
	health := r.bus.Health()
	check.Equal(t, "the outboxes in the health", len(health.Outboxes), 1)
	check.Contains(t, strings.Join(health.Reasons, "\n"), "service.Relay")
	check.OK(t, stop())

	r = newRig(t, eventbus.Config{})
	stop = r.run(echo("one"), service.Relay(box, outbox.RelayConfig{}))
	check.OK(t, asked.Publish(t.Context(), r.bus, "a"))
	r.wantAnswers("one")
	check.Eventually(t, "the health has the outbox", func() bool { return len(r.bus.Health().Outboxes) == 1 })
	check.OK(t, stop())
}

func TestAnInboxWithNoTablesSaysToMigrate(t *testing.T) {
	_, inbox := tables(sqltest.SQLite(t))
	ctx := middleware.WithDelivery(t.Context(), middleware.Delivery{Message: &eventbus.Message{ID: "1"}, Group: "own"})
	check.Names(t, inbox.Once(ctx, func(*sql.Tx) error { return nil }), "Migrate")
}

func TestASQLiteDatabaseWithNoFileIsNamedAsACause(t *testing.T) {
	db := must(sql.Open("sqlite", ""))
	defer db.Close()
	box := must(outbox.New(db, outbox.Config{Dialect: outbox.SQLite}))
	check.OK(t, box.Migrate(t.Context()))
	migrated := must(db.Conn(t.Context())) // so the service gets another connection, and with it another database
	defer migrated.Close()
	check.Names(t, service.Run(t.Context(), newRig(t, eventbus.Config{}).bus, service.Relay(box, outbox.RelayConfig{})), "check the database's path")
}

func TestABusySQLiteDatabaseSaysHowToOpenIt(t *testing.T) {
	db := must(sql.Open("sqlite", filepath.Join(t.TempDir(), "plain.db")))
	defer db.Close()
	inbox := must(outbox.NewInbox(db, outbox.InboxConfig{Dialect: outbox.SQLite}))
	check.OK(t, inbox.Migrate(t.Context()))
	writer := must(db.Begin())
	must(writer.Exec(`CREATE TABLE other (n integer)`))
	ctx := middleware.WithDelivery(t.Context(), middleware.Delivery{Message: &eventbus.Message{ID: "1"}, Group: "own"})
	check.Names(t, inbox.Once(ctx, func(*sql.Tx) error { return nil }), "busy_timeout")
	check.OK(t, writer.Rollback())
}
