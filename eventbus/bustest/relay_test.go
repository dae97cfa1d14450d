package bustest_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
)

// books is a database with an outbox.
type books struct {
	*outbox.Outbox
	db *sql.DB
}

func newBooks(t *testing.T) books {
	db := sqltest.SQLite(t)
	box, err := outbox.New(db.DB, outbox.Config{Dialect: db.Dialect})
	check.OK(t, err)
	check.OK(t, box.Migrate(t.Context()))
	return books{box, db.DB}
}

func (b books) commit(ctx context.Context, write func(eventbus.Publisher) error) error {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := write(b.In(tx)); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func (b books) ask(ctx context.Context, n int) error {
	return b.commit(ctx, func(p eventbus.Publisher) error { return asked.Publish(ctx, p, n) })
}

func TestWaitFollowsEventsThroughAnOutbox(t *testing.T) {
	for _, faults := range []bustest.Faults{{}, {Seed: 1, Outages: 0.3, Reordering: 0.5}} {
		books, bus := newBooks(t), bustest.New(t, bustest.Config{Faults: faults})
		bus.Relay(books.Outbox)
		on(t, bus, eventbus.Subscription{Group: "g"}, func(ctx context.Context, n int) error {
			if d := eventbus.DeliveryFrom(ctx); n == 3 && d.Attempt == 1 {
				return errors.New("once")
			} else if n == 7 {
				return nil
			}
			return books.ask(ctx, n+1)
		})
		check.OK(t, books.ask(t.Context(), 0))
		bus.Wait()
		check.List(t, "the events", slices.Compact(slices.Sorted(slices.Values(bustest.Published(bus, asked)))), upTo(8)...)
	}
}

func TestWaitFailsWhereAnOutboxWouldHoldItUp(t *testing.T) {
	refuse := func(err error) eventbus.Config {
		return eventbus.Config{PublishMiddleware: []eventbus.PublishMiddleware{func(eventbus.Publisher) eventbus.Publisher {
			return eventbus.PublisherFunc(func(context.Context, ...*eventbus.Message) error { return err })
		}}}
	}
	for want, c := range map[string]struct {
		cfg  bustest.Config
		body string
	}{
		`has parked an event on "big": refused: Kafka takes`: {bustest.Config{Broker: bustest.Kafka}, strings.Repeat("x", 1_000_001)},
		"still has 1 unsent": {bustest.Config{Patience: time.Second, Bus: refuse(eventbus.ErrUnavailable)}, "x"},
	} {
		books := newBooks(t)
		check.OK(t, books.commit(t.Context(), func(p eventbus.Publisher) error {
			return p.Publish(t.Context(), &eventbus.Message{Topic: "big", Body: []byte(c.body)})
		}))
		check.Contains(t, failure(t, func(f bustest.T) {
			bus := bustest.New(f, c.cfg)
			bus.Relay(books.Outbox)
			bus.Wait()
		}), want)
	}
}

func TestALoopThroughAnOutboxFailsTheTest(t *testing.T) {
	books := newBooks(t)
	check.OK(t, books.ask(t.Context(), 0))
	check.Contains(t, failure(t, func(f bustest.T) {
		bus := bustest.New(f, bustest.Config{MaxEvents: 5})
		on(t, bus, eventbus.Subscription{Group: "g"}, books.ask)
		bus.Relay(books.Outbox)
		bus.Wait()
	}), "MaxEvents")
}

func TestRelayNamesWhatItLacks(t *testing.T) {
	db := sqltest.SQLite(t)
	bare, err := outbox.New(db.DB, outbox.Config{Dialect: db.Dialect})
	check.OK(t, err)
	relay := func(box *outbox.Outbox) string {
		return failure(t, func(f bustest.T) { bustest.New(f, bustest.Config{}).Relay(box) })
	}
	check.Contains(t, relay(nil), "nil")
	check.Contains(t, relay(bare), "call Migrate")
	synctest.Test(t, func(t *testing.T) { check.Contains(t, relay(bare), "outside synctest.Test") })
}

// The manual shows this way to reuse a service's parts.
func TestWaitFollowsASagaThatAServiceRuns(t *testing.T) {
	books, bus := newBooks(t), bustest.New(t, bustest.Config{})
	store, err := saga.NewStore(books.Outbox, saga.StoreConfig{})
	check.OK(t, err)
	echo := saga.New("echo", saga.Start(asked, strconv.Itoa, func(ctx context.Context, c *saga.Instance[int], n int) error {
		return done.Publish(ctx, c, n)
	}))
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- service.Run(t.Context(), bus.Bus, service.Migrate(store), service.Saga(echo, store, eventbus.Subscription{}),
			service.Task(func(context.Context) error { close(started); return nil }))
	}()
	select {
	case err := <-ended:
		t.Fatal(err)
	case <-started:
		t.Cleanup(func() { check.OK(t, <-ended) })
	}
	bus.Relay(books.Outbox)

	ask(t, bus, 7)
	bus.Wait()
	check.List(t, "what the saga published", bustest.Published(bus, done), 7)
}
