package nats_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/nats"
)

// New checks the settings of a NATS cluster without connecting, and they can be printed without their password.
func ExampleNew() {
	cfg := nats.Config{
		URLs: []string{
			"tls://shop:s3cret@nats-1.example.com:4222",
			"tls://shop:s3cret@nats-2.example.com:4222",
		},
		Namespace: "shop",
		Replicas:  3,
	}
	broker, err := nats.New(cfg)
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
