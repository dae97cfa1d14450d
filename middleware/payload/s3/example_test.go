package s3_test

import (
	"context"
	"log"
	"testing"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/s3test"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/middleware/payload/s3"
	"github.com/holdfast/holdfast/transport/memory"
)

// A large body goes to the bucket, and the broker carries a reference to it. The login comes from the usual AWS settings.
func ExampleOpen() {
	ctx := context.Background()
	broker := must(memory.New(memory.Config{}))

	store := must(s3.Open(ctx, "s3://shop-events/payloads"))
	packer := must(payload.New(payload.Config{Store: store}))
	bus := must(eventbus.New(broker, eventbus.Config{Payload: packer}))
	defer bus.Close(ctx)

	if err := bus.Publish(ctx, &eventbus.Message{Topic: "scan.done", Body: make([]byte, 1<<20)}); err != nil {
		log.Print(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// The example needs a server, so it has no output for go test to check.
func TestTheExampleStoresItsBody(t *testing.T) {
	server := s3test.Shared(t)
	server.Setenv(t, server.Addr())
	ExampleOpen()
	check.Equal(t, "the number of objects", len(list(t, newStore(t, "payloads"))), 1)
}
