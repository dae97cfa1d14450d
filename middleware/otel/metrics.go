package otel

import (
	"context"
	"errors"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/semconv/v1.41.0/messagingconv"

	"github.com/holdfast/holdfast/middleware"
)

type instruments struct {
	meter                   metric.Meter
	sent, consumed, dropped metric.Int64Counter
	sendTime, processTime   metric.Float64Histogram
	events, bytes           metric.Int64ObservableUpDownCounter
	oldest                  metric.Float64ObservableGauge
	reconnects              metric.Int64ObservableCounter
	settled                 metric.Int64Counter
	health, subscriptions   metric.Int64ObservableGauge
	waited                  metric.Float64ObservableGauge
	outbox                  outboxInstruments
	group                   groupInstruments
}

func newInstruments(m metric.Meter) (instruments, error) {
	// The conventions' buckets. The SDK's own are made for milliseconds.
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	sent, sentErr := messagingconv.NewClientSentMessages(m)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(m)
	sendTime, sendTimeErr := messagingconv.NewClientOperationDuration(m, seconds)
	processTime, processTimeErr := messagingconv.NewProcessDuration(m, seconds)
	dropped, droppedErr := m.Int64Counter("holdfast.buffer.dropped",
		metric.WithUnit("{message}"), metric.WithDescription("Accepted events that will not be sent."))
	events, eventsErr := m.Int64ObservableUpDownCounter("holdfast.buffer.events",
		metric.WithUnit("{message}"), metric.WithDescription("Events that the broker has not confirmed yet."))
	bytes, bytesErr := m.Int64ObservableUpDownCounter("holdfast.buffer.size",
		metric.WithUnit("By"), metric.WithDescription("Size of the unconfirmed events."))
	oldest, oldestErr := m.Float64ObservableGauge("holdfast.buffer.oldest.age",
		metric.WithUnit("s"), metric.WithDescription("How long the oldest event has been unconfirmed."))
	reconnects, reconnectsErr := m.Int64ObservableCounter("holdfast.reconnects",
		metric.WithUnit("{reconnect}"), metric.WithDescription("Times that the broker came back after an outage."))
	settled, settledErr := m.Int64Counter("holdfast.settled",
		metric.WithUnit("{message}"), metric.WithDescription("Attempts, by what really became of them."))
	health, healthErr := m.Int64ObservableGauge("holdfast.health",
		metric.WithUnit("{bus}"), metric.WithDescription("It is 1 for the bus's present condition, and 0 for the others."))
	subscriptions, subscriptionsErr := m.Int64ObservableGauge("holdfast.subscriptions",
		metric.WithUnit("{subscription}"), metric.WithDescription("Subscriptions, by group and state."))
	waited, waitedErr := m.Float64ObservableGauge("holdfast.subscription.wait",
		metric.WithUnit("s"), metric.WithDescription("How long a group has been stuck, or its breaker open."))
	outbox, outboxErr := newOutboxInstruments(m)
	group, groupErr := newGroupInstruments(m)
	return instruments{
			meter: m, sent: sent.Inst(), consumed: consumed.Inst(), dropped: dropped, sendTime: sendTime.Inst(), processTime: processTime.Inst(),
			events: events, bytes: bytes, oldest: oldest, reconnects: reconnects,
			settled: settled, health: health, subscriptions: subscriptions, waited: waited, outbox: outbox, group: group,
		}, errors.Join(sentErr, consumedErr, sendTimeErr, processTimeErr, droppedErr, eventsErr, bytesErr, oldestErr, reconnectsErr,
			settledErr, healthErr, subscriptionsErr, waitedErr, outboxErr, groupErr)
}

// observe reports a bus's state at each collection, until stop is called.
func (w *watch) observe(b middleware.Watched) (stop func()) {
	in, bus := w.instruments, metric.WithAttributes(w.bus...)
	registration, err := in.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if b.Backlog != nil {
			backlog := b.Backlog()
			o.ObserveInt64(in.events, int64(backlog.Events), bus)
			o.ObserveInt64(in.bytes, int64(backlog.Bytes), bus)
			o.ObserveFloat64(in.oldest, backlog.Oldest.Seconds(), bus)
		}
		if b.Reconnects != nil {
			o.ObserveInt64(in.reconnects, b.Reconnects(), bus)
		}
		if b.Health != nil {
			w.observeHealth(o, b.Health())
		}
		if b.Outboxes != nil {
			in.outbox.observe(o, bus, b.Outboxes())
		}
		if b.Groups != nil {
			in.group.observe(o, bus, &w.sampled, b.Groups())
		}
		return nil
	}, in.events, in.bytes, in.oldest, in.reconnects, in.health, in.subscriptions, in.waited, in.outbox.events, in.outbox.oldest, in.outbox.missing,
		in.group.backlog, in.group.dead, in.group.members, in.group.paused, in.group.oldest, in.group.unreadable)
	if err != nil {
		global.Handle(err)
	}
	return func() {
		if registration == nil {
			return
		}
		if err := registration.Unregister(); err != nil {
			global.Handle(err)
		}
	}
}

// observeHealth reports zeros too, so that an alert ends with its cause.
func (w *watch) observeHealth(o metric.Observer, health middleware.BusHealth) {
	in, bus := w.instruments, metric.WithAttributes(w.bus...)
	conditions := map[string]int64{"healthy": 0, "degraded": 0, "failing": 0, "stopping": 0}
	conditions[health.Condition] = 1
	for name, n := range conditions {
		o.ObserveInt64(in.health, n, bus, metric.WithAttributes(stateKey.String(name)))
	}
	groups := map[string][]middleware.ConsumerHealth{}
	for _, c := range health.Consumers {
		if c.Group != "" {
			c.Group = w.groups.admit(c.Group)
		}
		groups[c.Group] = append(groups[c.Group], c)
	}
	for name, members := range groups {
		states := map[middleware.ConsumerState]int64{middleware.ConsumerRunning: 0, middleware.ConsumerPaused: 0, middleware.ConsumerBreakerOpen: 0, middleware.ConsumerStuck: 0}
		var waited time.Duration
		for _, c := range members {
			states[c.State]++
			waited = max(waited, c.Waited)
		}
		group := metric.WithAttributes(w.group(name)...)
		o.ObserveFloat64(in.waited, waited.Seconds(), bus, group)
		for state, n := range states {
			o.ObserveInt64(in.subscriptions, n, bus, group, metric.WithAttributes(stateKey.String(string(state))))
		}
	}
}

// dimensions are the attributes of a measurement, each from a bounded set. An empty topic stands for several.
func (w *watch) dimensions(op operation, topic string, err error, more ...attribute.KeyValue) metric.MeasurementOption {
	attrs := append(append(make([]attribute.KeyValue, 0, 5+len(more)), w.system, semconv.MessagingOperationName(op.name), op.kind), more...)
	if topic != "" {
		attrs = append(attrs, semconv.MessagingDestinationName(w.topics.admit(topic)))
	}
	if err != nil {
		attrs = append(attrs, errorType(err))
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}
