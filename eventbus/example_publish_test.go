package eventbus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/transport/memory"
)

// During an outage the bus buffers events, and tells OnDrop of each one that it has no room for.
func ExampleConfig_outage() {
	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	dropped := make(chan buffer.Drop, 1)
	bus := must(eventbus.New(broker, eventbus.Config{
		Buffer: buffer.Config{Size: new(2), OnDrop: func(d buffer.Drop) { dropped <- d }},
		Logger: slog.New(slog.DiscardHandler),
	}))
	defer bus.Close(ctx)
	mustSucceed(bus.Connect(ctx))

	broker.SetDown(true)
	measured := eventbus.NewTopic[int]("temperature.measured")
	for _, celsius := range []int{18, 19, 20} {
		mustSucceed(measured.Publish(ctx, bus, celsius))
	}
	drop := <-dropped
	fmt.Printf("dropped %s: %s\n", drop.Message.Body, drop.Reason)

	broker.SetDown(false)
	mustSucceed(bus.Flush(ctx))
	fmt.Println("sent after the outage:", bus.Stats().Confirmed)
	// Output:
	// dropped 18: overflow
	// sent after the outage: 2
}

// During an outage an ordinary publish returns nil for a buffered event, and a confirmed one returns an error.
func ExampleConfirmed() {
	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	bus := must(eventbus.New(broker, eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)
	paid := eventbus.NewTopic[string]("invoice.paid")
	fmt.Println("confirmed:", paid.Publish(eventbus.Confirmed(ctx), bus, "invoice-1"))

	broker.SetDown(true)
	defer broker.SetDown(false) // or Close would wait to send the buffered event
	fmt.Println("buffered:", paid.Publish(ctx, bus, "invoice-2"))

	soon, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	err := paid.Publish(eventbus.Confirmed(soon), bus, "invoice-3")
	fmt.Println("unavailable:", errors.Is(err, eventbus.ErrUnavailable))
	// Output:
	// confirmed: <nil>
	// buffered: <nil>
	// unavailable: true
}

// The broker keeps a delayed event until its time, and never delivers it sooner.
func ExampleTopic_PublishAfter() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "shop"}))
	defer bus.Close(ctx)

	abandoned, reminders := eventbus.NewTopic[string]("cart.abandoned"), make(chan string, 1)
	must(abandoned.Subscribe(ctx, bus, func(_ context.Context, cart string) error {
		reminders <- cart
		return nil
	}))

	const delay = 10 * time.Millisecond // a real shop would wait for hours
	published := time.Now()
	mustSucceed(abandoned.PublishAfter(ctx, bus, "cart-7", delay))
	fmt.Println("remind the owner of", <-reminders)
	fmt.Println("early:", time.Since(published) < delay)
	// Output:
	// remind the owner of cart-7
	// early: false
}

// A request waits for the handler's result, and gets the handler's error as a RemoteError.
func ExampleFunction_Request() {
	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "shipping", Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)

	quote := eventbus.NewFunction(eventbus.NewTopic[string]("quote.requested"), eventbus.NewTopic[int]("quote.given"))
	must(quote.Subscribe(ctx, bus, func(_ context.Context, country string) (cents int, err error) {
		if country != "NO" {
			return 0, errors.New("we do not ship there")
		}
		return 1200, nil
	}))

	fmt.Println("cents:", must(quote.Request(ctx, bus, "NO")))

	_, err := quote.Request(ctx, bus, "AQ")
	if remote, ok := errors.AsType[*eventbus.RemoteError](err); ok {
		fmt.Println("refused:", remote.Text)
	}
	// Output:
	// cents: 1200
	// refused: we do not ship there
}

// A pair of middleware carries the tenant from the publisher's context to the handler's, in a header.
func ExampleConfig_middleware() {
	type tenantKey struct{}
	stamp := func(next eventbus.Publisher) eventbus.Publisher {
		return eventbus.PublisherFunc(func(ctx context.Context, msgs ...*eventbus.Message) error {
			for _, m := range msgs { // they are copies, and Headers is never nil
				m.Headers["tenant"], _ = ctx.Value(tenantKey{}).(string)
			}
			return next.Publish(ctx, msgs...)
		})
	}
	restore := func(next eventbus.Handler) eventbus.Handler {
		return func(ctx context.Context, m *eventbus.Message) error {
			return next(context.WithValue(ctx, tenantKey{}, m.Headers["tenant"]), m)
		}
	}

	ctx := context.Background()
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{
		Service:           "crm",
		PublishMiddleware: []eventbus.PublishMiddleware{stamp},
		HandleMiddleware:  []eventbus.HandleMiddleware{restore},
	}))
	defer bus.Close(ctx)

	added, handled := eventbus.NewTopic[string]("contact.added"), make(chan string, 1)
	must(added.Subscribe(ctx, bus, func(ctx context.Context, name string) error {
		handled <- fmt.Sprint(name, " belongs to ", ctx.Value(tenantKey{}))
		return nil
	}))
	mustSucceed(added.Publish(context.WithValue(ctx, tenantKey{}, "acme"), bus, "Ada"))
	fmt.Println(<-handled)
	// Output: Ada belongs to acme
}

// A bus is degraded while it buffers events through an outage, and healthy again once it has sent them.
func ExampleBus_Health() {
	ctx, broker := context.Background(), must(memory.New(memory.Config{}))
	bus := must(eventbus.New(broker, eventbus.Config{Logger: slog.New(slog.DiscardHandler)}))
	defer bus.Close(ctx)
	report := func() {
		probe := httptest.NewRecorder()
		bus.Readiness().ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/ready", nil))
		health := bus.Health()
		fmt.Println(health.Condition, "buffered:", health.Backlog.Events, "readiness:", probe.Code)
	}
	mustSucceed(bus.Connect(ctx))

	broker.SetDown(true)
	mustSucceed(bus.Publish(ctx, &eventbus.Message{Topic: "order.placed"}))
	report()

	broker.SetDown(false)
	mustSucceed(bus.Flush(ctx))
	report()

	mustSucceed(bus.Close(ctx))
	report()
	// Output:
	// degraded buffered: 1 readiness: 200
	// healthy buffered: 0 readiness: 200
	// stopped buffered: 0 readiness: 503
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}
