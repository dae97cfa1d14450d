package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/console"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/serve"
	"github.com/holdfast/holdfast/middleware/eventlog"
)

// onCall is the shop's console, with the event log that it shows.
type onCall struct {
	log    *eventlog.Log
	events *eventlog.Reader
}

// newOnCall adds the event log and some trouble to the bus's settings.
func newOnCall(ctx context.Context, db *Database, cfg *eventbus.Config) (*onCall, error) {
	store, err := eventlog.NewSQLStore(db.DB, eventlog.SQLConfig{Dialect: db.Dialect})
	if err != nil {
		return nil, err
	}
	if err := store.Migrate(ctx); err != nil {
		return nil, err
	}
	c := &onCall{}
	if c.events, err = eventlog.NewReader(store); err != nil {
		return nil, err
	}
	if c.log, err = eventlog.New(store, eventlog.Config{MaxRecords: 100_000, Logger: cfg.Logger}); err != nil {
		return nil, err
	}
	cfg.Watchers, cfg.PublishMiddleware = []eventbus.Watcher{c.log}, []eventbus.PublishMiddleware{refuseFirstInvoice()}
	cfg.Logger = slog.New(slog.DiscardHandler) // the failures are there to be found in the console
	return c, nil
}

func (c *onCall) close() { _ = c.log.Close(context.Background()) }

// run serves the console and keeps customers coming, until ctx ends.
func (c *onCall) run(ctx context.Context, shop *Shop, address string, out io.Writer) error {
	listener, page, err := serve.Listen(ctx, address)
	if err != nil {
		return fmt.Errorf("--console: %w", err)
	}
	defer func() { _ = listener.Close() }()

	// A service of your own has a login, and mounts the console behind that: mux.Handle("/ops/", requireLogin(pages)).
	token, logger := rand.Text(), slog.New(slog.NewTextHandler(os.Stderr, nil))
	pages, err := console.New(shop.Bus, console.Config{
		Title: "Shop", AllowChanges: true, Token: token, Hosts: []string{page.Host}, Logger: logger,
		Events: c.events, Outbox: shop.Outbox, Sagas: shop.Sagas,
	})
	if err != nil {
		return err
	}
	defer pages.Close()

	day, err := beginBadDay(ctx, shop)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "%s\nOpen %s?token=%s\nPress Ctrl-C to stop.\n", troubles, page, token); err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return serve.Until(ctx, listener, pages, logger) })
	running.Go(func() error { return day.goOn(ctx) })
	return running.Wait()
}
