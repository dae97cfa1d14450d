package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/leader"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/transport/memory"
)

func ExampleNewRelay() {
	ctx, silent := context.Background(), slog.New(slog.DiscardHandler)
	dir := must(os.MkdirTemp("", "shop"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", "file:"+filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()
	box := must(outbox.New(db, outbox.Config{Dialect: outbox.SQLite, Service: "shop"}))
	lease := must(leader.New(db, leader.Config{Dialect: leader.SQLite, Name: "shop-relay", Logger: silent}))
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "shop", Logger: silent}))
	defer bus.Close(ctx)

	viewed, pages := eventbus.NewTopic[string]("page.viewed"), make(chan string, 1)
	must(viewed.Subscribe(ctx, bus, func(_ context.Context, page string) error {
		pages <- page
		return nil
	}))
	if err := errors.Join(box.Migrate(ctx), lease.Migrate(ctx)); err != nil {
		panic(err)
	}

	// These events have no key and need no order, so they need not wait for each other's confirms.
	relay := must(outbox.NewRelay(box, bus, outbox.RelayConfig{UnorderedWithoutKey: true}))
	_, stop, err := leader.Start(ctx, lease, []leader.Job{relay.Run})
	if err != nil {
		panic(err)
	}
	defer stop()

	tx := must(db.BeginTx(ctx, nil))
	if err := errors.Join(viewed.Publish(ctx, box.In(tx), "/prices"), tx.Commit()); err != nil {
		panic(err)
	}
	fmt.Println(<-pages)
	// Output: /prices
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
