package protobuf_test

import (
	"context"
	"fmt"
	"log"
	"time"

	pb "google.golang.org/protobuf/types/known/apipb" // any generated package will do

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/eventbus/protobuf"
	"github.com/holdfast/holdfast/transport/memory"
)

// A topic that moves from JSON to the binary form: its reader takes both.
func Example() {
	added := eventbus.NewTopic[*pb.Method]("method.added").WithMessageCodec(protobuf.Binary[*pb.Method]())
	asJSON := added.WithMessageCodec(protobuf.JSON[*pb.Method]())

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	got := make(chan string, 2)
	broker, err := memory.New(memory.Config{})
	must(err)
	bus, err := eventbus.New(broker, eventbus.Config{Service: "catalogue"})
	must(err)
	defer bus.Close(ctx)
	_, err = added.Subscribe(ctx, bus, func(ctx context.Context, m *pb.Method) error {
		got <- m.GetName() + " came as " + eventbus.DeliveryFrom(ctx).ContentType
		return nil
	})
	must(err)

	must(asJSON.Publish(ctx, bus, &pb.Method{Name: "Pay"}))
	must(added.Publish(ctx, bus, &pb.Method{Name: "Refund"}))
	for range 2 {
		select {
		case line := <-got:
			fmt.Println(line)
		case <-ctx.Done():
		}
	}
	// Output:
	// Pay came as application/json
	// Refund came as application/protobuf; proto=google.protobuf.Method
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
