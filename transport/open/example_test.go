package open_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/amqp"
	"github.com/holdfast/holdfast/transport/open"
)

func ExampleBus() {
	ctx := context.Background()
	bus, err := open.Bus("memory://", eventbus.Config{Service: "shop"}) // or os.Getenv("HOLDFAST_URL")
	if err != nil {
		log.Fatal(err)
	}
	defer bus.Close(ctx)

	fmt.Println(bus.Connect(ctx), bus.Health().Condition)
	// Output: <nil> healthy
}

// The settings for RabbitMQ apply only if the URL is RabbitMQ's.
func ExampleNew() {
	for _, url := range []string{"amqp://localhost/", "nats://localhost", "kafka://localhost:9092"} {
		t, err := open.New(open.Config{URLs: []string{url}, Namespace: "shop", AMQP: amqp.Config{Heartbeat: 10 * time.Second}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%T\n", t)
		_ = t.Close(context.Background()) // it has not connected
	}
	// Output:
	// *amqp.Transport
	// *nats.Transport
	// *kafka.Transport
}
