package disk_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/buffer/disk"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

// An event that was published during an outage is still there after a restart, and is sent then.
func ExampleOpen() {
	dir := must(os.MkdirTemp("", "till"))
	defer os.RemoveAll(dir)
	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	start := func() *eventbus.Bus {
		store := must(disk.Open(filepath.Join(dir, "events.spool"))) // the bus closes it
		return must(eventbus.New(broker.Peer(), eventbus.Config{Buffer: buffer.Config{Store: store}, Logger: slog.New(slog.DiscardHandler)}))
	}
	office := must(eventbus.New(broker, eventbus.Config{Service: "office", Logger: slog.New(slog.DiscardHandler)}))
	defer office.Close(ctx)
	sold, booked := eventbus.NewTopic[string]("item.sold"), make(chan string, 1)
	must(sold.Subscribe(ctx, office, func(_ context.Context, item string) error {
		booked <- item
		return nil
	}))

	broker.SetDown(true)
	till := start()
	mustSucceed(sold.Publish(ctx, till, "espresso"))
	fmt.Println("on disk:", till.Stats().Held)
	mustSucceed(till.Close(ctx))

	broker.SetDown(false)
	till = start()
	defer till.Close(ctx)
	fmt.Println("after the restart:", <-booked)
	// Output:
	// on disk: 1
	// after the restart: espresso
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}
