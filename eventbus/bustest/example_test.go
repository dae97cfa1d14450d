package bustest_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/bustest"
)

func Example() {
	t := &fakeT{} // in a test, its *testing.T
	defer t.cleanUp()
	ctx := context.Background()

	type Order struct{ Cents int }
	placed, paid := eventbus.NewTopic[Order]("order.placed"), eventbus.NewTopic[Order]("order.paid")

	bus := bustest.New(t, bustest.Config{})
	if _, err := placed.Subscribe(ctx, bus.Bus, func(ctx context.Context, o Order) error {
		if o.Cents > 1000 {
			return errors.New("card declined")
		}
		return paid.Publish(ctx, bus, o)
	}); err != nil {
		t.Fatalf("%v", err)
	}

	if err := errors.Join(placed.Publish(ctx, bus, Order{500}), placed.Publish(ctx, bus, Order{9000})); err != nil {
		t.Fatalf("%v", err)
	}
	bus.Wait() // skips 71 seconds of retry delays

	fmt.Println("paid:", bustest.Published(bus, paid))
	fmt.Println("given up:", bustest.DeadLettered(bus, placed))
	dead := bus.DeadLetters("#")[0]
	fmt.Println(dead.Cause, "after", dead.Attempts, "attempts")
	// Output:
	// paid: [{500}]
	// given up: [{9000}]
	// card declined after 4 attempts
}

func ExampleBroker() {
	t := &fakeT{} // in a test, its *testing.T
	defer t.cleanUp()

	bus := bustest.New(t, bustest.Config{Broker: bustest.Kafka})
	reminder := &eventbus.Message{Topic: "order.reminder", DeliverAt: time.Now().Add(time.Hour)}
	err := bus.Publish(context.Background(), reminder)

	fmt.Println("Kafka has no delayed publish:", errors.Is(err, eventbus.ErrUnsupported))
	// Output:
	// Kafka has no delayed publish: true
}
