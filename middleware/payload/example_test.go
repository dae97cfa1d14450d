package payload_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware/payload"
	"github.com/holdfast/holdfast/transport/memory"
)

func Example_compression() {
	packer, _ := payload.New(payload.Config{Compression: payload.Zstd}) // New fails only on a bad setting
	cfg := eventbus.Config{Service: "reports", Payload: packer}

	roundTrip(cfg, eventbus.NewTopic[string]("report.written"), strings.Repeat("all is well; ", 1000))
	// Output: sent as zstd, and handled whole: true
}

// The first key encrypts, and the second still reads what was sent before the rotation.
func Example_encryption() {
	const fromEnvironment = "2027:bmV2ZXIgdXNlIGEga2V5IGZyb20gYW4gZXhhbXBsZSE=, 2026:bm9yIHRoaXMgb25lLCB3aGljaCBpcyBhcyBwdWJsaWM="

	keys, _ := payload.ParseKeys(fromEnvironment)
	packer, _ := payload.New(payload.Config{Keys: keys})
	cfg := eventbus.Config{Service: "clinic", Payload: packer}
	diagnosed := eventbus.NewTopic[string]("patient.diagnosed").RequireEncryption()

	roundTrip(cfg, diagnosed, "a broken arm")
	// Output: sent as aes-256-gcm=2027, and handled whole: true
}

func Example_claimCheck() {
	path, _ := os.MkdirTemp("", "bodies")
	defer os.RemoveAll(path)

	store, _ := payload.OpenDir(path)
	packer, _ := payload.New(payload.Config{Store: store})
	cfg := eventbus.Config{Service: "scans", Payload: packer}

	roundTrip(cfg, eventbus.NewTopic[string]("scan.made"), strings.Repeat("x", 2<<20))
	// Output: sent as stored, and handled whole: true
}

// roundTrip publishes a value, and prints what the broker and the handler got.
func roundTrip(cfg eventbus.Config, topic eventbus.Topic[string], sent string) {
	ctx, steps, handled := context.Background(), make(chan string, 1), make(chan string, 1)
	broker, _ := memory.New(memory.Config{})
	bus, _ := eventbus.New(broker, cfg)
	defer bus.Close(ctx)
	onlooker, _ := eventbus.New(broker.Peer(), eventbus.Config{Service: "onlooker"})
	defer onlooker.Close(ctx)

	_, err := onlooker.Subscribe(ctx, eventbus.Subscription{Topics: []string{"#"}}, func(_ context.Context, m *eventbus.Message) error {
		steps <- m.Headers["hf-payload"]
		return nil
	})
	if err == nil {
		_, err = topic.Subscribe(ctx, bus, func(_ context.Context, v string) error { handled <- v; return nil })
	}
	if err == nil {
		err = topic.Publish(ctx, bus, sent)
	}
	if err != nil {
		panic(err)
	}
	fmt.Printf("sent as %s, and handled whole: %v\n", <-steps, <-handled == sent)
}
