package amqp_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/amqp"
)

// New checks the settings of a RabbitMQ cluster without connecting, and they can be printed without their password.
func ExampleNew() {
	cfg := amqp.Config{
		URLs: []string{
			"amqps://shop:s3cret@rabbit-1.example.com/prod",
			"amqps://shop:s3cret@rabbit-2.example.com/prod",
		},
		Namespace:      "shop",
		ConnectionName: "checkout",
	}
	broker, err := amqp.New(cfg)
	if err != nil {
		panic(err)
	}
	bus, err := eventbus.New(broker, eventbus.Config{Service: "checkout"})
	if err != nil {
		panic(err)
	}
	defer bus.Close(context.Background()) // it closes the transport too

	printed := fmt.Sprint(cfg)
	fmt.Println("shows the host:", strings.Contains(printed, "-1.example.com"))
	fmt.Println("shows the password:", strings.Contains(printed, "s3cret"))
	// Output:
	// shows the host: true
	// shows the password: false
}
