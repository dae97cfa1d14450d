// Package otel traces and measures a bus with OpenTelemetry, by version 1.44 of the messaging conventions.
//
// Make a [Telemetry] with [New], and add it to the bus's Watchers. The trace context travels in each event's
// headers, so a trace continues wherever the event goes. Bodies and headers are never recorded, and errors
// are redacted.
package otel

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/wire"
	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
)

const scope = "github.com/holdfast/holdfast/middleware/otel"

// schemaURL is of the conventions that this package follows. Its names come from semconv 1.41, which spells them
// all alike and does not need the newest OpenTelemetry.
const schemaURL = "https://opentelemetry.io/schemas/1.44.0"

// ProviderSet gives google/wire a [*Telemetry], from a [Config]. It needs no clean-up: a bus that closes
// unregisters its own metrics.
var ProviderSet = wire.NewSet(New)

// Config sets up a [Telemetry]. The zero value uses the global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator writes and reads the headers. Unset is W3C trace context together with the global propagator.
	Propagator propagation.TextMapPropagator

	// MaxNames is how many topics, and how many groups, appear by name in metrics and span names. Later ones
	// share the name "_OTHER". Unset is 200.
	MaxNames int
}

// Telemetry is a [middleware.Watcher]. Several buses may share one.
type Telemetry struct {
	tracer         trace.Tracer
	propagator     propagation.TextMapPropagator
	instruments    instruments
	topics, groups names

	// sampled has a limit of its own, or a large namespace would crowd out the groups that this process serves.
	sampled names
}

// New makes the instruments. It starts nothing.
func New(cfg Config) (*Telemetry, error) {
	if cfg.MaxNames < 0 {
		return nil, fmt.Errorf("otel: MaxNames is %d; it cannot be negative", cfg.MaxNames)
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = global.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = global.GetMeterProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, global.GetTextMapPropagator())
	}
	instruments, err := newInstruments(cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(schemaURL)))
	if err != nil {
		return nil, fmt.Errorf("otel: %w", err)
	}
	limit := cmp.Or(cfg.MaxNames, 200)
	return &Telemetry{
		tracer:     cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(schemaURL)),
		propagator: cfg.Propagator, instruments: instruments, topics: names{limit: limit}, groups: names{limit: limit},
		sampled: names{limit: limit},
	}, nil
}

// Watch implements [middleware.Watcher].
func (t *Telemetry) Watch(b middleware.Watched) middleware.Hooks {
	w := &watch{Telemetry: t, redact: b.Redact, system: semconv.MessagingSystemKey.String(cmp.Or(b.System, other))}
	w.bus = []attribute.KeyValue{w.system, serviceKey.String(b.Service)}
	return middleware.Hooks{Publish: w.publish, Handle: w.handle, Batch: w.batch, Settled: w.settled, Drop: w.drop, Close: w.observe(b)}
}

// watch is the telemetry of one bus.
type watch struct {
	*Telemetry
	redact redact.Policy
	system attribute.KeyValue
	bus    []attribute.KeyValue // tell its own metrics from another bus's
}

// start starts the span of an operation. An empty topic stands for several.
//
// Nothing may defer the span's End directly: the SDK would then record a panic's value, unredacted.
func (w *watch) start(
	ctx context.Context, op operation, topic string, kind trace.SpanKind, attrs []attribute.KeyValue, links ...trace.Link,
) (context.Context, trace.Span) {
	name := op.name
	if topic != "" {
		name += " " + w.topics.admit(topic)
		attrs = append(attrs, semconv.MessagingDestinationName(shown(topic)))
	}
	return w.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithLinks(links...),
		trace.WithAttributes(append(attrs, w.system, semconv.MessagingOperationName(op.name), op.kind)...))
}
