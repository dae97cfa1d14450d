// Shop is four services and a checkout saga. It runs a few checkouts to their different ends, and prints each one's history.
//
//	go run ./examples/shop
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
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("usage: shop [--url URL] [--db DATABASE]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url, *db, os.Stdout)
	if stop(); err != nil {
		log.Fatal("shop: ", err)
	}
}

func run(ctx context.Context, url, where string, out io.Writer) error {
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
	shop, closeShop, err := newShop(&Database{db, dialect}, transport, eventbus.Config{Service: "shop", Logger: logger}, outbox.RelayConfig{Logger: logger})
	if err != nil {
		return err
	}
	defer closeShop()

	ctx, done := context.WithTimeout(ctx, 3*time.Minute)
	defer done()
	if err := shop.Open(ctx); err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return shop.Serve(ctx) })
	running.Go(func() error { defer done(); return demonstrate(ctx, shop, out) })
	return running.Wait()
}

func openBroker(url string) (eventbus.Transport, error) {
	if url == "" {
		return memory.New(memory.Config{})
	}
	return broker.New(broker.Config{URLs: []string{url}, Namespace: "shop"})
}
