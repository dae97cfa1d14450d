package kafka_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/kafka"
)

// New checks the settings of a Kafka cluster without connecting, and they can be printed without their password.
func ExampleNew() {
	cfg := kafka.Config{
		URLs: []string{
			"kafkas://shop:s3cret@kafka-1.example.com:9093",
			"kafkas://shop:s3cret@kafka-2.example.com:9093",
		},
		Namespace: "shop",
		SASL:      kafka.ScramSHA512,
		Replicas:  3,
	}
	broker, err := kafka.New(cfg)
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
