package otel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/semconv/v1.41.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/otel"
	"github.com/holdfast/holdfast/transport"
	"github.com/holdfast/holdfast/transport/kafka"
)

// emitted is a metric, with the attributes of each of its points.
type emitted struct {
	metricdata.Metrics
	kind   string
	points []attribute.Set
	bounds []float64
}

func describe(m metricdata.Metrics) emitted {
	e := emitted{Metrics: m, kind: "gauge"}
	switch data := m.Data.(type) {
	case metricdata.Sum[int64]:
		e.kind, e.points = map[bool]string{true: "counter", false: "updowncounter"}[data.IsMonotonic], attributesOf(data.DataPoints)
	case metricdata.Gauge[int64]:
		e.points = attributesOf(data.DataPoints)
	case metricdata.Gauge[float64]:
		e.points = attributesOf(data.DataPoints)
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			e.kind, e.points, e.bounds = "histogram", append(e.points, p.Attributes), p.Bounds
		}
	}
	return e
}

func attributesOf[N int64 | float64](points []metricdata.DataPoint[N]) (all []attribute.Set) {
	for _, p := range points {
		all = append(all, p.Attributes)
	}
	return all
}

func keysOf(sets ...attribute.Set) (keys []string) {
	for _, set := range sets {
		for _, kv := range set.ToSlice() {
			keys = append(keys, string(kv.Key))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// emitAll has the package emit each of its spans and metrics.
func emitAll(t *testing.T) (spans []sdktrace.ReadOnlySpan, metrics map[string]emitted) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t, otel.Config{}), t.Context()
		bus := r.bus(eventbus.Config{Buffer: buffer.Config{Size: new(1)}})
		r.handle(bus, func(context.Context, *eventbus.Message) error { return eventbus.Permanent(errors.New("boom")) })
		_, err := bus.SubscribeBatch(ctx, eventbus.Subscription{Group: "b", Topics: []string{"t"}}, eventbus.Batch{Size: 2},
			func(context.Context, []*eventbus.Message) error { return nil })
		check.OK(t, err)
		m := &eventbus.Message{Topic: "t", Key: "k", CorrelationID: "c"}
		check.Is(t, bus.Publish(ctx, m, &eventbus.Message{Topic: "t", Version: -1}), eventbus.ErrPermanent)
		r.broker.SetDown(true)
		check.OK(t, errors.Join(bus.Publish(ctx, m), bus.Publish(ctx, m)))
		r.broker.SetDown(false)
		go func() { check.OK(t, bus.WatchGroups(ctx, 0)) }()
		defer r.Watch(middleware.Watched{Outboxes: func() []middleware.OutboxHealth { return []middleware.OutboxHealth{{Table: "o"}} }}).Close()
		time.Sleep(time.Minute)

		var all metricdata.ResourceMetrics
		check.OK(t, r.reader.Collect(ctx, &all))
		check.Equal(t, "the schema", all.ScopeMetrics[0].Scope.SchemaURL, "https://opentelemetry.io/schemas/1.44.0")
		spans, metrics = r.ended.Ended(), map[string]emitted{}
		for _, m := range all.ScopeMetrics[0].Metrics {
			metrics[m.Name] = describe(m)
		}
	})
	return spans, metrics
}

// conventional has each attribute of the conventions that the package uses, with a value of its type.
var conventional = attribute.NewSet(
	semconv.MessagingSystemKafka, semconv.MessagingOperationName(""), semconv.MessagingOperationTypeSend, semconv.ErrorTypeOther,
	semconv.MessagingDestinationName(""), semconv.MessagingConsumerGroupName(""), semconv.MessagingBatchMessageCount(0),
	semconv.MessagingMessageID(""), semconv.MessagingMessageConversationID(""), semconv.MessagingMessageBodySize(0),
)

func wantConventional(t *testing.T, of string, set attribute.Set, required ...attribute.Key) {
	t.Helper()
	for _, key := range required {
		check.Equal(t, fmt.Sprintf("whether %s has %s", of, key), set.HasValue(key), true)
	}
	for _, kv := range set.ToSlice() {
		if like, _ := conventional.Value(kv.Key); !strings.HasPrefix(string(kv.Key), "holdfast.") {
			check.Equal(t, fmt.Sprintf("the type of %s in %s", kv.Key, of), kv.Value.Type(), like.Type())
		}
	}
}

func TestMetricsHaveTheConventionsNamesUnitsAndAttributes(t *testing.T) {
	_, metrics := emitAll(t)
	for convention, kind := range map[interface {
		Name() string
		Unit() string
		Description() string
	}]string{
		messagingconv.ClientSentMessages{}: "counter", messagingconv.ClientConsumedMessages{}: "counter",
		messagingconv.ClientOperationDuration{}: "histogram", messagingconv.ProcessDuration{}: "histogram",
	} {
		m := metrics[convention.Name()]
		delete(metrics, m.Name)
		check.List(t, convention.Name(), []string{m.kind, m.Unit, m.Description}, kind, convention.Unit(), convention.Description())
		if kind == "histogram" {
			check.List(t, m.Name, m.bounds, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
		}
		for _, point := range m.points {
			wantConventional(t, m.Name, point, semconv.MessagingSystemKey, semconv.MessagingOperationNameKey, semconv.MessagingDestinationNameKey)
		}
	}
	for name, m := range metrics {
		check.Equal(t, "whether "+name+" is in the package's namespace", strings.HasPrefix(name, "holdfast."), true)
		// The unit "1" is for ratios, and Prometheus would name it so.
		check.Equal(t, "whether "+name+" has seconds, bytes or a count", m.Unit == "s" || m.Unit == "By" || strings.HasPrefix(m.Unit, "{"), true)
		for _, point := range m.points {
			wantConventional(t, name, point, semconv.MessagingSystemKey)
		}
	}
}

func TestSpansHaveTheConventionsNamesAndAttributes(t *testing.T) {
	spans, _ := emitAll(t)
	seen := map[string]bool{}
	for _, s := range spans {
		set := attribute.NewSet(s.Attributes()...)
		text := func(key attribute.Key) string { v, _ := set.Value(key); return v.AsString() }
		wantConventional(t, s.Name(), set, semconv.MessagingSystemKey)
		check.Equal(t, "the name", s.Name(), text(semconv.MessagingOperationNameKey)+" "+text(semconv.MessagingDestinationNameKey))
		check.Equal(t, "whether "+s.Name()+" has an error's type", set.HasValue(semconv.ErrorTypeKey), s.Status().Code == codes.Error)
		check.Equal(t, "whether "+s.Name()+" has a group", set.HasValue(semconv.MessagingConsumerGroupNameKey), s.SpanKind() == trace.SpanKindConsumer)
		isBatch := set.HasValue(semconv.MessagingBatchMessageCountKey)
		check.Equal(t, "whether "+s.Name()+" has an ID", set.HasValue(semconv.MessagingMessageIDKey), !isBatch)
		if isBatch {
			wantConventional(t, "a link of "+s.Name(), attribute.NewSet(s.Links()[0].Attributes...), semconv.MessagingMessageIDKey)
		}
		seen[fmt.Sprintf("%s: %s, %v, batch %t", s.Name(), text(semconv.MessagingOperationTypeKey), s.SpanKind(), isBatch)] = true
	}
	check.List(t, "spans", slices.Sorted(maps.Keys(seen)),
		"create t: create, producer, batch false",
		"drop t: send, internal, batch false", // as released
		"process t: process, consumer, batch false",
		"process t: process, consumer, batch true",
		"send t: send, client, batch true",
		"send t: send, producer, batch false")
}

// The names are spelled out, so that moving to a later version of the conventions cannot change them unseen.
func TestTheReleasedNamesAreStillEmitted(t *testing.T) {
	const (
		bus       = "holdfast.service messaging.system"
		operation = "messaging.destination.name messaging.operation.name messaging.operation.type messaging.system"
	)
	spans, metrics := emitAll(t)
	for name, want := range map[string]string{
		"messaging.client.sent.messages":      "counter {message} error.type " + operation,
		"messaging.client.operation.duration": "histogram s error.type " + operation,
		"messaging.client.consumed.messages":  "counter {message} messaging.consumer.group.name " + operation,
		"messaging.process.duration":          "histogram s error.type holdfast.outcome messaging.consumer.group.name " + operation,
		"holdfast.buffer.events":              "updowncounter {message} " + bus,
		"holdfast.buffer.size":                "updowncounter By " + bus,
		"holdfast.buffer.oldest.age":          "gauge s " + bus,
		"holdfast.buffer.dropped":             "counter {message} holdfast.drop.reason holdfast.service messaging.destination.name messaging.system",
		"holdfast.reconnects":                 "counter {reconnect} " + bus,
	} {
		m := metrics[name]
		check.Equal(t, name, m.kind+" "+m.Unit+" "+strings.Join(keysOf(m.points...), " "), want)
	}
	var sets []attribute.Set
	for _, s := range spans {
		sets = append(sets, attribute.NewSet(s.Attributes()...))
	}
	for key := range strings.FieldsSeq(operation + ` error.type messaging.consumer.group.name messaging.batch.message_count
		messaging.message.id messaging.message.conversation_id messaging.message.body.size
		holdfast.key holdfast.attempt holdfast.replayed holdfast.outcome holdfast.drop.reason holdfast.drop.may_have_arrived`) {
		check.Equal(t, "whether a span has "+key, slices.Contains(keysOf(sets...), key), true)
	}
}

func TestOnlyKafkasSpansHaveItsKeyAndTombstone(t *testing.T) {
	r := newRig(t, otel.Config{})
	tombstone := &transport.Message{Topic: "t", Key: "k", Headers: map[string]string{kafka.TombstoneHeader: "true"}}
	for i, c := range []struct {
		system string
		m      *transport.Message
		want   string
	}{
		{"kafka", tombstone, encode(semconv.MessagingKafkaMessageKey("k"), semconv.MessagingKafkaMessageTombstone(true))},
		{"kafka", &transport.Message{Topic: "t"}, ""},
		{"nats", tombstone, ""},
	} {
		hooks := r.Watch(middleware.Watched{System: c.system})
		check.OK(t, hooks.Publish(r.broker).Publish(t.Context(), c.m))
		hooks.Close()
		own := slices.DeleteFunc(r.spans("send t", i+1)[i].Attributes(), func(kv attribute.KeyValue) bool { return !strings.Contains(string(kv.Key), "kafka") })
		check.Equal(t, "Kafka's attributes on "+c.system, encode(own...), c.want)
	}
}

func TestAPostponedBatchHasNotFailed(t *testing.T) {
	r := newRig(t, otel.Config{})
	hooks := r.Watch(middleware.Watched{})
	defer hooks.Close()
	ctx := t.Context()
	later := middleware.Postpone(ctx, nil, time.Second)
	for i, c := range []struct {
		result error
		want   codes.Code
	}{
		{later, codes.Unset},
		{eventbus.BatchResult([]error{nil, later}), codes.Unset},
		{eventbus.BatchResult([]error{later, errors.New("boom")}), codes.Error},
		{errors.New("boom"), codes.Error},
	} {
		check.Is(t, hooks.Batch(ctx, []context.Context{ctx, ctx}, func(context.Context) error { return c.result }), c.result)
		check.Equal(t, fmt.Sprint("the status after ", c.result), r.spans("process", i+1)[i].Status().Code, c.want)
	}
}
