package middleware_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport/memory"
)

// An event whose ID the group has handled already is acknowledged without running the handler.
func ExampleDedup() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{}))
	defer bus.Close(ctx)

	dedup, sent := must(middleware.NewDedup(middleware.DedupConfig{})), make(chan string, 3)
	must(bus.Subscribe(ctx, eventbus.Subscription{
		Group: "receipts", Topics: []string{"order.paid"}, Middleware: []middleware.Handle{dedup.Handle},
	}, func(_ context.Context, m *eventbus.Message) error {
		sent <- m.ID
		return nil
	}))

	for _, id := range []string{"payment-1", "payment-1", "payment-2"} {
		mustSucceed(bus.Publish(ctx, &eventbus.Message{Topic: "order.paid", ID: id}))
	}
	fmt.Println("receipts:", <-sent, <-sent)
	fmt.Println("duplicates:", dedup.Duplicates())
	// Output:
	// receipts: payment-1 payment-2
	// duplicates: 1
}

// A key's events are handled in the order of their versions, although they arrive in another.
func ExampleVersionGate() {
	type Price struct {
		Product        string
		Version, Cents int64
	}
	changed := eventbus.NewTopic[Price]("price.changed").
		WithKey(func(p Price) string { return p.Product }).
		WithVersion(func(p Price) int64 { return p.Version })

	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	// Replicas need a store that they share, such as an outbox.Inbox.
	gate := must(middleware.NewVersionGate(middleware.VersionGateConfig{Store: &middleware.MemoryVersions{}, Delay: time.Millisecond}))
	shown := make(chan Price, 3)
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "catalog", Middleware: []middleware.Handle{gate.Handle}},
		changed.Route(func(_ context.Context, p Price) error {
			shown <- p
			return nil
		})))

	for _, p := range []Price{{"tea", 3, 450}, {"tea", 1, 400}, {"tea", 2, 380}} {
		mustSucceed(changed.Publish(ctx, bus, p))
	}
	for range 3 {
		fmt.Printf("%+v\n", <-shown)
	}
	// Output:
	// {Product:tea Version:1 Cents:400}
	// {Product:tea Version:2 Cents:380}
	// {Product:tea Version:3 Cents:450}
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
