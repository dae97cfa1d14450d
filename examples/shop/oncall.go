package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/middleware/eventlog"
	"github.com/holdfast/holdfast/transport/open"
)

// runOnCall runs the shop with an event log, the console and some failures, and keeps customers coming until ctx ends.
func runOnCall(ctx context.Context, db *Database, broker open.Config, cfg eventbus.Config, address string, out io.Writer) error {
	store, err := eventlog.NewSQLStore(db.DB, eventlog.SQLConfig{Dialect: db.Dialect})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}
	events, err := eventlog.NewReader(store)
	if err != nil {
		return err
	}
	log, err := eventlog.New(store, eventlog.Config{MaxRecords: 100_000, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer func() { _ = log.Close(context.Background()) }()

	cfg.Watchers, cfg.PublishMiddleware = []eventbus.Watcher{log}, []eventbus.PublishMiddleware{refuseFirstInvoice()}
	cfg.Logger = slog.New(slog.DiscardHandler) // the failures are there to be found in the console
	shop, cleanUp, err := newShop(db, broker, cfg, outbox.RelayConfig{})
	if err != nil {
		return err
	}
	defer cleanUp()

	// A service of your own has a login, and mounts the console behind that: mux.Handle("/ops/", requireLogin(pages)).
	token := rand.Text()
	pages, err := console.New(shop.Bus, console.Config{
		Title: "Shop", AllowChanges: true, Token: token, Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
		Events: events, Outbox: shop.Outbox, Sagas: shop.Sagas,
	})
	if err != nil {
		return err
	}
	closePages := service.Task(func(ctx context.Context) error { // before the bus, which its replays use
		<-ctx.Done()
		return pages.Close(context.WithoutCancel(ctx))
	})

	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		address = "127.0.0.1:" + port
	}
	listening := make(chan net.Addr, 1)
	server := &http.Server{Addr: address, Handler: pages, ReadTimeout: 15 * time.Second}
	server.BaseContext = func(l net.Listener) context.Context { listening <- l.Addr(); return context.Background() }

	return shop.Run(ctx, closePages, service.HTTP(server), service.Task(func(ctx context.Context) error {
		day, err := beginBadDay(ctx, shop)
		if err != nil {
			return err
		}
		select {
		case at := <-listening:
			fmt.Fprintf(out, "%s\nOpen http://%s/?token=%s\nPress Ctrl-C to stop.\n", troubles, at, token)
			return day.goOn(ctx)
		case <-ctx.Done():
			return nil
		}
	}))
}
