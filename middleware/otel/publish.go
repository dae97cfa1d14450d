package otel

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// Outbox is the middleware for an outbox's PublishMiddleware. It gives each event a "create" span, whose
// context is stored with it. The event counts as sent later, when the relay gives it to a watched bus.
func (t *Telemetry) Outbox(next transport.Publisher) transport.Publisher {
	w := &watch{Telemetry: t, system: semconv.MessagingSystemKey.String("outbox")}
	return withoutNil(func(ctx context.Context, msgs ...*transport.Message) (err error) {
		traced, spans := w.create(ctx, msgs)
		defer func() { w.created(spans, err) }()
		return next.Publish(ctx, traced...)
	})
}

func (w *watch) publish(next transport.Publisher) transport.Publisher {
	return withoutNil(func(ctx context.Context, msgs ...*transport.Message) (err error) {
		var span trace.Span
		var spans []trace.Span
		if len(msgs) == 1 {
			msgs = slices.Clone(msgs)
			ctx, span, msgs[0] = w.sendOne(ctx, msgs[0])
		} else {
			msgs, spans = w.create(ctx, msgs)
			ctx, span = w.sendBatch(ctx, msgs)
		}
		defer func() { w.created(spans, err); span.End() }()
		began := time.Now()
		err = next.Publish(ctx, msgs...)
		w.measureSend(ctx, msgs, err, time.Since(began))
		w.fail(span, err, msgs...)
		return err
	})
}

// withoutNil fails a nil event alone, and gives publish the others, if any, in a slice of its own.
func withoutNil(publish transport.PublisherFunc) transport.Publisher {
	return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		return event.Forward(ctx, publish, msgs, func(m *transport.Message) (*transport.Message, error) {
			if m == nil {
				return nil, m.Validate()
			}
			return m, nil
		})
	})
}

// sendOne starts the span whose context m is to carry. If m carries one already, the span links to that, and
// joins its trace unless the caller is in one.
func (w *watch) sendOne(ctx context.Context, m *transport.Message) (context.Context, trace.Span, *transport.Message) {
	origin := w.carried(m)
	if !origin.IsValid() {
		ctx, span := w.start(ctx, send, m.Topic, trace.SpanKindProducer, w.identity(m))
		return ctx, span, w.inject(ctx, m)
	}
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithRemoteSpanContext(ctx, origin)
	}
	ctx, span := w.start(ctx, send, m.Topic, trace.SpanKindClient, w.identity(m), trace.Link{SpanContext: origin})
	return ctx, span, m
}

func (w *watch) sendBatch(ctx context.Context, msgs []*transport.Message) (context.Context, trace.Span) {
	var links []trace.Link
	for _, m := range msgs {
		if origin := w.carried(m); origin.IsValid() {
			links = append(links, w.link(origin, m))
		}
	}
	count := []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(msgs))}
	return w.start(ctx, send, sharedTopic(msgs), trace.SpanKindClient, count, links...)
}

// create gives a span of its own to each event that carries no trace context. The others' spans are nil.
func (w *watch) create(ctx context.Context, msgs []*transport.Message) (traced []*transport.Message, spans []trace.Span) {
	traced, spans = slices.Clone(msgs), make([]trace.Span, len(msgs))
	for i, m := range msgs {
		if !w.carried(m).IsValid() {
			ctx, span := w.start(ctx, create, m.Topic, trace.SpanKindProducer, w.identity(m))
			traced[i], spans[i] = w.inject(ctx, m), span
		}
	}
	return traced, spans
}

// created ends the spans of create. They get no error text, which could quote another event of the call.
func (w *watch) created(spans []trace.Span, result error) {
	for i, err := range transport.Outcomes(result, len(spans)) {
		if span := spans[i]; span != nil {
			w.fail(span, err)
			span.End()
		}
	}
}

func (w *watch) measureSend(ctx context.Context, msgs []*transport.Message, result error, took time.Duration) {
	w.instruments.sendTime.Record(ctx, took.Seconds(), w.dimensions(send, sharedTopic(msgs), result))
	for i, err := range transport.Outcomes(result, len(msgs)) {
		w.instruments.sent.Add(ctx, 1, w.dimensions(send, msgs[i].Topic, err))
	}
}

// sharedTopic is empty if the events have several.
func sharedTopic(msgs []*transport.Message) string {
	if slices.ContainsFunc(msgs, func(m *transport.Message) bool { return m.Topic != msgs[0].Topic }) {
		return ""
	}
	return msgs[0].Topic
}

// drop ends the event's trace with the reason why no handler follows.
func (w *watch) drop(d buffer.Drop) {
	m, reason := d.Message, reasonKey.String(string(d.Reason))
	ctx := trace.ContextWithRemoteSpanContext(context.Background(), w.carried(m))
	ctx, span := w.start(ctx, discard, m.Topic, trace.SpanKindInternal, append(w.identity(m), reason, arrivalKey.Bool(d.MayHaveArrived)))
	w.fail(span, d.Err, m)
	span.End()
	w.instruments.dropped.Add(ctx, 1, metric.WithAttributes(w.bus...), metric.WithAttributes(reason, semconv.MessagingDestinationName(w.topics.admit(m.Topic))))
}
