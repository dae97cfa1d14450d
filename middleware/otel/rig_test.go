package otel_test

import (
	"context"
	"log/slog"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/transport/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	foreignTrace  = "4bf92f3577b34da6a3ce929d0e0e4736"
	foreignParent = "00-" + foreignTrace + "-00f067aa0ba902b7-01"
)

var quiet = slog.New(slog.DiscardHandler)

// rig is a Telemetry over the real SDK, and a memory broker.
type rig struct {
	*otel.Telemetry
	t      *testing.T
	broker *memory.Transport
	tracer trace.Tracer
	ended  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
	got    check.Record[*eventbus.Message]
}

func newRig(t *testing.T, cfg otel.Config) *rig {
	r := &rig{t: t, ended: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.ended))
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	r.tracer = cfg.TracerProvider.Tracer("test")
	var err error
	r.Telemetry, err = otel.New(cfg)
	check.OK(t, err)
	r.broker, err = memory.New(memory.Config{})
	check.OK(t, err)
	return r
}

func (r *rig) bus(cfg eventbus.Config) *eventbus.Bus {
	cfg.Service, cfg.Logger, cfg.Watchers = "shop", quiet, []eventbus.Watcher{r.Telemetry}
	bus, err := eventbus.New(r.broker.Peer(), cfg)
	check.OK(r.t, err)
	r.t.Cleanup(func() { _ = bus.Close(context.Background()) })
	check.OK(r.t, bus.Connect(r.t.Context()))
	return bus
}

// handle subscribes group "g" to everything. h may be nil.
func (r *rig) handle(bus *eventbus.Bus, h eventbus.Handler) {
	_, err := bus.Subscribe(r.t.Context(), eventbus.Subscription{Group: "g", Topics: []string{"#"}}, func(ctx context.Context, m *eventbus.Message) error {
		if r.got.Add(m.Clone()); h == nil {
			return nil
		}
		return h(ctx, m)
	})
	check.OK(r.t, err)
}

// request returns a context in a trace of its own.
func (r *rig) request() (context.Context, trace.SpanContext) {
	ctx, span := r.tracer.Start(r.t.Context(), "request")
	return ctx, span.SpanContext()
}

// spans returns the ended spans of a name, of which there must be n.
func (r *rig) spans(name string, n int) (found []sdktrace.ReadOnlySpan) {
	r.t.Helper()
	var names []string
	for _, s := range r.ended.Ended() {
		if names = append(names, s.Name()); s.Name() == name {
			found = append(found, s)
		}
	}
	if len(found) != n {
		r.t.Fatalf("want %d spans %q among %q", n, name, names)
	}
	return found
}

func (r *rig) span(name string) sdktrace.ReadOnlySpan { r.t.Helper(); return r.spans(name, 1)[0] }

func (r *rig) wantChild(child sdktrace.ReadOnlySpan, parent trace.SpanContext) {
	r.t.Helper()
	check.Equal(r.t, "the trace of "+child.Name(), child.SpanContext().TraceID(), parent.TraceID())
	check.Equal(r.t, "the parent of "+child.Name(), child.Parent().SpanID(), parent.SpanID())
}

func encode(attrs ...attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	return set.Encoded(attribute.DefaultEncoder())
}

// points returns a metric's values by their attributes. A histogram's value is its sum.
func (r *rig) points(name string) map[string]float64 {
	var all metricdata.ResourceMetrics
	check.OK(r.t, r.reader.Collect(r.t.Context(), &all))
	points := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					points[encode(p.Attributes.ToSlice()...)] = float64(p.Value)
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					points[encode(p.Attributes.ToSlice()...)] = float64(p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					points[encode(p.Attributes.ToSlice()...)] = p.Value
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					points[encode(p.Attributes.ToSlice()...)] = p.Sum
				}
			}
		}
	}
	return points
}
