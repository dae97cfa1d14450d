package otel_test

import (
	"context"
	"fmt"
	"log/slog"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/transport/memory"
)

// A handler's span is in the trace of the request that published its event.
func Example() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder() // a service would export them
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	defer func() { mustSucceed(traces.Shutdown(ctx)) }()
	telemetry := must(otel.New(otel.Config{TracerProvider: traces}))
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{Service: "shop", Watchers: []eventbus.Watcher{telemetry}}))

	placed, handled := eventbus.NewTopic[string]("order.placed"), make(chan struct{})
	must(placed.Subscribe(ctx, bus, func(context.Context, string) error {
		close(handled)
		return nil
	}))
	request, checkout := traces.Tracer("shop").Start(ctx, "POST /checkout")
	mustSucceed(placed.Publish(request, bus, "order-7"))
	checkout.End()
	<-handled
	mustSucceed(bus.Close(ctx))

	for _, span := range spans.Ended() {
		if span.SpanContext().TraceID() == checkout.SpanContext().TraceID() {
			fmt.Println(span.Name())
		}
	}
	// Unordered output:
	// POST /checkout
	// send order.placed
	// process order.placed
}

// A watched bus counts the events that it sends, under the name that the messaging conventions give.
func Example_metrics() {
	ctx, reader := context.Background(), sdkmetric.NewManualReader() // a service would export them
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	defer func() { mustSucceed(meters.Shutdown(ctx)) }()
	telemetry := must(otel.New(otel.Config{MeterProvider: meters}))
	bus := must(eventbus.New(must(memory.New(memory.Config{})), eventbus.Config{
		Watchers: []eventbus.Watcher{telemetry}, Logger: slog.New(slog.DiscardHandler),
	}))
	defer bus.Close(ctx)

	placed := eventbus.NewTopic[string]("order.placed")
	mustSucceed(placed.Publish(ctx, bus, "order-7"))
	mustSucceed(placed.Publish(ctx, bus, "order-8"))

	var collected metricdata.ResourceMetrics
	mustSucceed(reader.Collect(ctx, &collected))
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && m.Name == "messaging.client.sent.messages" {
			fmt.Println(m.Name, sum.DataPoints[0].Value)
		}
	}
	// Output: messaging.client.sent.messages 2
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
