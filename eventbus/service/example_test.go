package service_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/eventbus/service"
	"github.com/holdfast/holdfast/transport/open"
)

func ExampleRun() {
	userCreated := eventbus.NewTopic[string]("user.created")
	bus := must(open.Bus("memory://", eventbus.Config{Service: "mail"}))

	ctx, stop := context.WithCancel(context.Background()) // in a program, signal.NotifyContext
	defer stop()
	welcome := func(_ context.Context, name string) error {
		fmt.Println("welcome,", name)
		stop()
		return nil
	}
	signUp := func(ctx context.Context) error { return userCreated.Publish(ctx, bus, "Ada") }

	err := service.Run(ctx, bus, service.Subscribe(eventbus.Subscription{}, userCreated.Route(welcome)), service.Task(signUp))
	fmt.Println(err, bus.Health().Condition)
	// Output:
	// welcome, Ada
	// <nil> stopped
}

// An event is stored in a transaction, and the relay sends it after the commit.
func ExampleRelay() {
	dir := must(os.MkdirTemp("", "shop"))
	defer os.RemoveAll(dir)
	db := must(sql.Open("sqlite", filepath.Join(dir, "db")+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"))
	defer db.Close()

	orderPlaced := eventbus.NewTopic[string]("order.placed")
	bus := must(open.Bus("memory://", eventbus.Config{Service: "shop"}))
	box := must(outbox.New(db, outbox.Config{Dialect: outbox.SQLite}))

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	place := func(ctx context.Context) error {
		tx := must(db.Begin())
		defer tx.Rollback() //nolint:errcheck // after a commit it does nothing
		if err := orderPlaced.Publish(ctx, box.In(tx), "kettle"); err != nil {
			return err
		}
		return tx.Commit()
	}
	ship := func(_ context.Context, item string) error {
		fmt.Println("shipping a", item)
		stop()
		return nil
	}

	if err := service.Run(ctx, bus,
		service.Migrate(box),
		service.Subscribe(eventbus.Subscription{}, orderPlaced.Route(ship)),
		service.Relay(box, outbox.RelayConfig{}),
		service.Task(place),
	); err != nil {
		log.Print(err)
	}
	// Output: shipping a kettle
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
