// Shop is four services and a checkout saga. It runs a few checkouts to their different ends, and prints each one's history.
// With --console it keeps running, and serves the console with some failures to repair.
//
//	go run ./examples/shop
//	go run ./examples/shop --console 8642
//	go run ./examples/shop --url amqp://guest:guest@localhost/ --db postgres://localhost/shop
//
// Begin with checkout.go. This file opens any broker and database with packages that are internal to Holdfast; your own program
// calls sql.Open, and its transport's New.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/broker"
	"github.com/holdfast/holdfast/internal/database"
	"github.com/holdfast/holdfast/transport/memory"
)

func main() {
	log.SetFlags(0)
	url := flag.String("url", "", "a broker's `URL`; without one, the broker is in memory")
	db := flag.String("db", "", "a postgres:// or mysql:// `URL`, or an SQLite file; without one, a temporary file")
	address := flag.String("console", "", "keep running, and serve the console at this port or `address`")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("usage: shop [--url URL] [--db DATABASE] [--console ADDRESS]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *url, *db, *address, os.Stdout)
	if stop(); err != nil {
		log.Fatal("shop: ", err)
	}
}

func run(ctx context.Context, url, where, address string, out io.Writer) error {
	if where == "" {
		dir, err := os.MkdirTemp("", "shop")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		where = filepath.Join(dir, "shop.db")
	}
	db, dialect, err := database.Open(where, database.Create)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	transport, err := openBroker(url)
	if err != nil {
		return err
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	cfg := eventbus.Config{Service: "shop", Logger: logger}
	show := func(ctx context.Context, shop *Shop) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		return demonstrate(ctx, shop, out)
	}
	if address != "" {
		c, err := newOnCall(ctx, &Database{db, dialect}, &cfg)
		if err != nil {
			return err
		}
		defer c.close()
		show = func(ctx context.Context, shop *Shop) error { return c.run(ctx, shop, address, out) }
	}
	shop, closeShop, err := newShop(&Database{db, dialect}, transport, cfg, outbox.RelayConfig{Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer closeShop()

	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := shop.Open(ctx); err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return shop.Serve(ctx) })
	running.Go(func() error { defer done(); return show(ctx, shop) })
	return running.Wait()
}

func openBroker(url string) (eventbus.Transport, error) {
	if url == "" {
		return memory.New(memory.Config{})
	}
	return broker.New(broker.Config{URLs: []string{url}, Namespace: "shop"})
}
