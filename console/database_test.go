package console_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/saga"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/faultnet"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport"
)

type order struct{ ID, IBAN, Password string }

var (
	placed  = eventbus.NewTopic[order]("order.placed").WithKey(func(o order) string { return o.ID })
	invoice = eventbus.NewTopic[order]("invoice.due").WithKey(func(o order) string { return o.ID })
)

// sources returns the settings of a console for db's tables.
func sources(t *testing.T, db sqltest.DB) (console.Config, *eventlog.SQLStore) {
	cfg := changes
	store, err := eventlog.NewSQLStoreOn(db.On, eventlog.SQLConfig{})
	check.OK(t, err)
	cfg.Events, err = eventlog.NewReader(store)
	check.OK(t, err)
	cfg.Outbox, err = outbox.NewOn(db.On, outbox.Config{Service: "shop"})
	check.OK(t, err)
	cfg.Sagas, err = saga.NewStore(cfg.Outbox, saga.StoreConfig{})
	check.OK(t, err)
	return cfg, store
}

// openShop runs a saga whose invoices are refused, and so parked, while refuse is set. The first order finishes at once.
func openShop(t *testing.T, db sqltest.DB, refuse *atomic.Bool, orders int) transport.Transport {
	cfg, store := sources(t, db)
	quiet := slog.New(slog.DiscardHandler)
	check.OK(t, errors.Join(store.Migrate(t.Context()), cfg.Sagas.Migrate(t.Context())))
	log, closeLog, err := eventlog.Provide(store, eventlog.Config{Logger: quiet})
	check.OK(t, err)
	t.Cleanup(closeLog)
	tr := newMemory(t)
	bus := newBus(t, refusing{tr, refuse}, eventbus.Config{Service: "shop", Watchers: []eventbus.Watcher{log}})
	_, err = saga.New("checkout",
		saga.Start(placed, func(o order) string { return o.ID }, func(ctx context.Context, c *saga.Instance[order], o order) error {
			if c.State = o; o.ID == "order-0" {
				c.Finish("free")
				return nil
			}
			c.Enter("billing")
			c.After("unpaid", time.Hour)
			return invoice.Publish(ctx, c, o)
		}),
		saga.Timer("unpaid", func(context.Context, *saga.Instance[order]) error { return nil }),
	).Subscribe(t.Context(), bus, cfg.Sagas, eventbus.Subscription{Retry: eventbus.RetryPolicy{Retries: new(3)}})
	check.OK(t, err)
	var relay sync.WaitGroup
	t.Cleanup(relay.Wait)
	relay.Go(func() { _ = cfg.Outbox.Serve(t.Context(), bus, outbox.RelayConfig{Logger: quiet}) })
	for n := range orders {
		check.OK(t, placed.Publish(t.Context(), bus, order{fmt.Sprint("order-", n), iban, secret}))
	}
	return tr.Peer()
}

type refusing struct {
	transport.Transport
	refuse *atomic.Bool
}

func (r refusing) Publish(ctx context.Context, msgs ...*transport.Message) error {
	errs := make([]error, len(msgs))
	for i, m := range msgs {
		if m.Topic == "invoice.due" && r.refuse.Load() {
			errs[i] = fmt.Errorf("%w: amqp://shop:%s@broker may not send it for iban=%s", transport.ErrPermanent, secret, iban)
		} else {
			errs[i] = r.Transport.Publish(ctx, m)
		}
	}
	return transport.JoinOutcomes(errs)
}

func TestTheOutboxTheSagasAndTheEventLogAreShownAndRepaired(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		var refuse atomic.Bool
		refuse.Store(true)
		cfg, _ := sources(t, db)
		a := newSite(t, openShop(t, db, &refuse, 4), cfg)

		sagas := a.await("sagas", "checkout: billing running 3 0 0 0", "checkout: free finished 1", "order-3")
		check.Equal(t, "whether a finished instance is listed at first", strings.Contains(sagas.text(), "order-0"), false)
		a.await(sagas.link("checkout: free"), "order-0 finished")
		a.await("sagas?saga=checkout&status=running&stage=billing&older=1h", "No instance matches")
		instance := a.await(sagas.link("order-1"), "unpaid", "in 59 min", "order.placed", "applied", `"IBAN": "[redacted]"`)
		check.Equal(t, "where the search leads", a.get("sagas?saga=checkout&id=+order-1").Header().Get("Location"), sagas.link("order-1"))
		a.await("instance?saga=checkout&id=absent", "no such instance").is(http.StatusNotFound)

		box := a.await("outbox", "Parked 3", "Delayed 3", "Relay Running", "may not send it", "saga.checkout.timer")
		discard := a.await("confirm?do=discard&row=1", "Discard 1 row?", "never be sent")
		for range 2 {
			a.submit(discard)
		}
		check.Contains(t, a.log.String(), "rows=[1] changed=1", "rows=[1] changed=0")
		refuse.Store(false)
		a.submit(a.await(box.link("Retry all"), "Retry 2 rows?"))
		a.await("outbox", "No row has failed", "Backlog 0")

		a.await(instance.link("order.placed"), "published by shop", "handled by shop in saga.checkout", "invoice.due", `"IBAN": "[redacted]"`)
		for _, search := range []string{"order-2", "+order-2+&failures=1", instance.link("order.placed")[len("./event?id="):]} {
			a.await("events?q="+search, "invoice.due")
		}
		a.await("events?q="+iban, "No event matches")
		a.await("event?id=absent", "knows nothing").is(http.StatusNotFound)
		a.await("map", "order.placed shop saga.checkout")
	})
}

func TestLongListsOfTheDatabaseHavePages(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite(t)
	cfg, _ := sources(t, db)
	a := newSite(t, openShop(t, db, &atomic.Bool{}, 111), cfg)
	a.await(a.await("sagas", "billing running 110", "Newer").link("Newer"), "Oldest", "running checkout billing")
	newest := a.await("events", "Older")
	older := a.await(newest.link("Older"), "Newest")
	first := func(page answer) string { return strings.Split(page.Body.String(), `id="record-`)[1][:8] }
	if strings.Contains(newest.Body.String(), `id="record-`+first(older)) {
		t.Errorf("both pages have the record %s", first(older))
	}
}

func TestPagesSayWhatToConfigureWithoutTheirSourceOrItsTables(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite(t)
	cfg, _ := sources(t, db)
	none, empty := newSite(t, newMemory(t), changes), newSite(t, newMemory(t), cfg)
	for page, setting := range map[string]string{"events": "Config.Events", "event?id=1": "Config.Events", "outbox": "Config.Outbox", "sagas": "Config.Sagas", "instance": "Config.Sagas"} {
		none.get(page).is(http.StatusOK, setting, "--db")
	}
	for page, name := range map[string]string{"events": "events", "outbox": "outbox", "sagas": "saga"} {
		text := empty.await(page, "--"+name+"-table", "holdfast_"+name, "not set up").text()
		if strings.Contains(text, "wrong schema") || strings.Contains(text, "--db") {
			t.Errorf("the page %s takes a feature that is not in use for a fault: %s", page, text)
		}
	}
	_, err := db.ExecContext(t.Context(), `CREATE TABLE holdfast_outbox_schema AS SELECT 99 AS version`)
	check.OK(t, err)
	empty.await("outbox", "version 99", "upgrade Holdfast")
}

func TestPagesSayThatTheDatabaseIsAwayAndShowWhatTheyKnew(t *testing.T) {
	sqltest.EachServer(t, func(t *testing.T, db sqltest.DB) {
		proxy := faultnet.New(t, db.Server.Addr())
		far := db.Reopen(t, strings.Replace(db.DSN, db.Server.Addr(), proxy.Addr(), 1))
		cfg, _ := sources(t, far)
		a := newSite(t, openShop(t, db, &atomic.Bool{}, 2), cfg)
		pages := map[string]string{"outbox": "Delayed 1", "sagas": "billing running 1", "events": "invoice.due", "instance?saga=checkout&id=order-1": "unpaid"}
		for page, known := range pages {
			a.await(page, known)
		}
		for _, fault := range []func(){proxy.Silence, proxy.Cut} {
			fault()
			for page := range pages {
				a.get(page)
			}
			for page, known := range pages {
				a.await(page, "The database cannot be read", "what was known", known)
			}
		}
		proxy.Restore()
		check.Eventually(t, "the notice goes", func() bool { return !strings.Contains(a.get("outbox").text(), "cannot be re") })
	})
}
