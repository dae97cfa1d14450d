package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

// An event whose handler fails is tried again after each of the policy's delays.
func ExampleRetryPolicy() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "mail", Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	signedUp, sent := eventbus.NewTopic[string]("user.signed-up"), make(chan struct{})
	retry := eventbus.RetryPolicy{Retries: new(5), Delays: eventbus.Exponential(time.Millisecond, time.Second)}
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Retry: retry}, signedUp.Route(func(ctx context.Context, user string) error {
		attempt := eventbus.DeliveryFrom(ctx).Attempt
		if attempt < 3 {
			fmt.Println("attempt", attempt, "fails")
			return errors.New("the mail server is busy")
		}
		fmt.Println("attempt", attempt, "welcomes", user)
		close(sent)
		return nil
	})))

	mustSucceed(signedUp.Publish(ctx, bus, "Ada"))
	<-sent
	// Output:
	// attempt 1 fails
	// attempt 2 fails
	// attempt 3 welcomes Ada
}

// An error that is marked as permanent sends its event to dead letters with no retry.
func ExamplePermanent() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	placed, tried := eventbus.NewTopic[string]("order.placed"), make(chan struct{})
	member := must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "billing"}, placed.Route(func(context.Context, string) error {
		defer close(tried)
		return eventbus.Permanent(errors.New("the account is closed"))
	})))
	mustSucceed(placed.Publish(ctx, bus, "order-7"))
	<-tried
	mustSucceed(member.Stop(ctx)) // waits until the delivery is settled

	for dead, err := range bus.Group("billing").Dead(ctx, eventbus.DeadFilter{}) {
		mustSucceed(err)
		fmt.Printf("%s after %d attempt: %s\n", dead.Message.Body, dead.Attempts, dead.Cause)
	}
	// Output: "order-7" after 1 attempt: the account is closed
}

// Once a bug is fixed, Replay gives the group the dead letters that the bug caused.
func ExampleGroup_Replay() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)
	placed, billing := eventbus.NewTopic[string]("order.placed"), eventbus.Subscription{Group: "billing"}

	orders := make(chan string, 1)
	faulty := must(bus.SubscribeRoutes(ctx, billing, placed.Route(func(_ context.Context, order string) error {
		orders <- order
		return eventbus.Permanent(errors.New("unknown currency"))
	})))
	mustSucceed(placed.Publish(ctx, bus, "order-7"))
	fmt.Println("failed:", <-orders)
	mustSucceed(faulty.Stop(ctx))

	must(bus.SubscribeRoutes(ctx, billing, placed.Route(func(_ context.Context, order string) error {
		orders <- order
		return nil
	})))
	fmt.Println("replayed:", must(bus.Group("billing").Replay(ctx, eventbus.DeadFilter{Cause: "currency"})))
	fmt.Println("billed:", <-orders)
	// Output:
	// failed: order-7
	// replayed: 1
	// billed: order-7
}

// In an ordered group, a key's later events wait while an earlier one is retried, however many workers are free.
func ExampleSubscription_ordered() {
	type Step struct{ Parcel, Status string }
	moved := eventbus.NewTopic[Step]("parcel.moved").WithKey(func(s Step) string { return s.Parcel })

	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	tracked := make(chan string, 4)
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{
		Group: "tracking", Ordered: true, Concurrency: 8,
		Retry: eventbus.RetryPolicy{Delays: []time.Duration{time.Millisecond}},
	}, moved.Route(func(ctx context.Context, s Step) error {
		if s.Status == "packed" && eventbus.DeliveryFrom(ctx).Attempt == 1 {
			tracked <- "packed (failed)"
			return errors.New("the database is busy")
		}
		tracked <- s.Status
		return nil
	})))

	for _, status := range []string{"packed", "shipped", "delivered"} {
		mustSucceed(moved.Publish(ctx, bus, Step{Parcel: "parcel-7", Status: status}))
	}
	for range 4 {
		fmt.Println(<-tracked)
	}
	// Output:
	// packed (failed)
	// packed
	// shipped
	// delivered
}

// A batch handler gets many events in one call, such as for one INSERT.
func ExampleTopic_BatchRoute() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{}))
	defer bus.Close(ctx)

	viewed, batches := eventbus.NewTopic[string]("page.viewed"), make(chan []string, 1)
	batch := eventbus.Batch{Size: 3, Wait: time.Minute} // whichever is reached first
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "analytics"}, viewed.BatchRoute(batch, func(_ context.Context, pages []string) error {
		batches <- slices.Sorted(slices.Values(pages))
		return nil // acknowledges them all
	})))

	for _, page := range []string{"/about", "/docs", "/prices"} {
		mustSucceed(viewed.Publish(ctx, bus, page))
	}
	fmt.Println(<-batches)
	// Output: [/about /docs /prices]
}

// A batch handler gives each event its own result, so that one bad event does not fail the others.
func ExampleBatchResult() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	invited, called := eventbus.NewTopic[string]("guest.invited"), make(chan struct{})
	send := func(_ context.Context, addresses []string) error {
		defer close(called)
		errs := make([]error, len(addresses))
		for i, address := range addresses {
			if !strings.Contains(address, "@") {
				errs[i] = eventbus.Permanent(errors.New("not an address"))
			}
		}
		return eventbus.BatchResult(errs)
	}
	member := must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "mail"}, invited.BatchRoute(eventbus.Batch{Size: 3, Wait: time.Minute}, send)))

	for _, address := range []string{"ada@example.com", "grace", "alan@example.com"} {
		mustSucceed(invited.Publish(ctx, bus, address))
	}
	<-called
	mustSucceed(member.Stop(ctx)) // waits until the deliveries are settled
	stats := bus.Stats()
	fmt.Println("handled:", stats.Handled, "dead letters:", stats.DeadLettered)
	// Output: handled: 2 dead letters: 1
}

// A paused group's events wait in the broker until Resume.
func ExampleGroup_Pause() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	placed, shipped := eventbus.NewTopic[string]("order.placed"), make(chan string, 1)
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "warehouse"}, placed.Route(func(_ context.Context, order string) error {
		shipped <- order
		return nil
	})))

	warehouse := bus.Group("warehouse") // any process may do this, not only a member
	mustSucceed(warehouse.Pause(ctx))
	mustSucceed(placed.Publish(eventbus.Confirmed(ctx), bus, "order-7"))
	status := must(warehouse.Status(ctx))
	fmt.Println("paused:", status.Paused, "backlog:", status.Backlog)

	mustSucceed(warehouse.Resume(ctx))
	fmt.Println("shipped:", <-shipped)
	// Output:
	// paused: true backlog: 1
	// shipped: order-7
}

// A subscription reads another client's messages, which keep their ID, key and type in headers.
func ExampleForeign() {
	type Invoice struct{ Cents int }
	paid := eventbus.NewTopic[Invoice]("invoice.paid")

	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	bus := must(eventbus.New(broker, eventbus.Config{}))
	defer bus.Close(ctx)

	booked := make(chan string, 1)
	must(bus.SubscribeRoutes(ctx, eventbus.Subscription{Group: "ledger", Foreign: &eventbus.Foreign{
		Topics: []string{"billing-events"}, // where the other client sends all of its types
		ID:     eventbus.FromHeader("event-id"),
		Key:    eventbus.FromHeader("customer"),
		Type:   eventbus.FromHeader("event-type"),
	}}, paid.Route(func(ctx context.Context, invoice Invoice) error {
		d := eventbus.DeliveryFrom(ctx)
		booked <- fmt.Sprintf("%s %s: %s paid %d cents", d.Topic, d.ID, d.Key, invoice.Cents)
		return nil
	})))

	// The transport stands in for the other client.
	mustSucceed(broker.Publish(ctx, &eventbus.Message{
		Topic: "billing-events", Body: []byte(`{"cents":1200}`),
		Headers: map[string]string{"Event-Id": "e-41", "Customer": "acme", "Event-Type": "invoice.paid"},
	}))
	fmt.Println(<-booked)
	// Output: invoice.paid e-41: acme paid 1200 cents
}

// The first of the named headers that a message has gives the value, in any letter case.
func ExampleFromHeader() {
	id := eventbus.FromHeader("event-id", "x-request-id")

	fmt.Println(id(&eventbus.Message{Headers: map[string]string{"Event-Id": "e-41", "X-Request-Id": "r-9"}}))
	fmt.Println(id(&eventbus.Message{Headers: map[string]string{"X-Request-Id": "r-9"}}))
	// Output:
	// e-41
	// r-9
}
