// Shop is four services and a checkout saga. It runs a few checkouts to their different ends, and prints each one's history.
// With --console it keeps running, and serves the console with some failures to repair.
//
//	go run ./examples/shop
//	go run ./examples/shop --console 8642
//	go run ./examples/shop --url amqp://guest:guest@localhost/ --db postgres://localhost/shop
//
// Begin with checkout.go, and then read shop.go, which lists what runs.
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

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/transport/open"
)

func main() {
	log.SetFlags(0)
	url := flag.String("url", "memory://", "the broker's `URL`")
	db := flag.String("db", "", "a postgres:// `URL`, mysql:// and the driver's DSN, or an SQLite file; without one, a temporary file")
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
	db, err := openDatabase(where)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()

	cfg := eventbus.Config{Service: "shop", Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	broker := open.Config{URLs: []string{url}, Namespace: "shop"}
	if address != "" {
		return runOnCall(ctx, db, broker, cfg, address, out)
	}
	shop, cleanUp, err := newShop(db, broker, cfg, outbox.RelayConfig{})
	if err != nil {
		return err
	}
	defer cleanUp()

	ctx, done := context.WithCancel(ctx)
	defer done()
	return shop.Run(ctx, service.Task(func(ctx context.Context) error {
		defer done()
		ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
		defer cancel()
		return demonstrate(ctx, shop, out)
	}))
}
