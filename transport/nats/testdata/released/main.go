// Command released is a member of the ordered group "g", to be built against the first release. It prints how
// each event that it gets begins, its content type, and each problem, and settles nothing. It ends with its standard input.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/nats"
)

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	ackTimeout, err := time.ParseDuration(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	t, err := nats.New(nats.Config{URLs: []string{os.Args[1]}, AckTimeout: ackTimeout})
	if err != nil {
		log.Fatal(err)
	}
	t.Observe(transport.Observer{Problem: func(err error) { fmt.Println("problem:", err) }})
	ctx := context.Background()
	c, err := t.Subscribe(ctx, transport.Subscription{Group: "g", Topics: []string{"n"}, Ordered: true, Partitions: 1, Prefetch: 1})
	for err == nil {
		var d *transport.Delivery
		if d, err = c.Receive(ctx); err == nil {
			fmt.Printf("got: %.8s, of type %q with %d headers\n", d.Message.Body, d.Message.ContentType, len(d.Message.Headers))
		}
	}
	log.Fatal(err)
}
