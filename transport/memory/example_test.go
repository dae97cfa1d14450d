package memory_test

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

// Two services share one broker inside the process, and a group's events wait there while its service is stopped.
func ExampleTransport_Peer() {
	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	placed, billed := eventbus.NewTopic[string]("order.placed"), make(chan string, 1)
	startBilling := func() *eventbus.Bus {
		bus := must(eventbus.New(broker.Peer(), eventbus.Config{Service: "billing"}))
		must(placed.Subscribe(ctx, bus, func(_ context.Context, order string) error {
			billed <- order
			return nil
		}))
		return bus
	}
	shop := must(eventbus.New(broker, eventbus.Config{Service: "shop"}))
	defer shop.Close(ctx)

	mustSucceed(startBilling().Close(ctx)) // its group stays in the broker
	mustSucceed(placed.Publish(eventbus.Confirmed(ctx), shop, "order-7"))
	fmt.Println("backlog:", must(shop.Group("billing@order.placed").Status(ctx)).Backlog)

	billing := startBilling()
	defer billing.Close(ctx)
	fmt.Println("billed:", <-billed)
	// Output:
	// backlog: 1
	// billed: order-7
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
