package otel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/core/batch"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

// handle gives each attempt a span, which is both a child of the event's context and linked to it.
func (w *watch) handle(next transport.Handler) transport.Handler {
	return func(ctx context.Context, m *transport.Message) error {
		d, topic := middleware.DeliveryFrom(ctx), m.Topic
		attrs := append(w.identity(m), attemptKey.Int(d.Attempt), replayKey.Bool(!d.DeadAt.IsZero()))
		group := w.group(d.Group)
		if d.Group != "" {
			attrs = append(attrs, semconv.MessagingConsumerGroupName(d.Group))
		}
		var links []trace.Link
		if origin := w.carried(m); origin.IsValid() {
			links = append(links, trace.Link{SpanContext: origin})
		}
		ctx, span := w.start(w.propagator.Extract(ctx, carrier(m.Headers)), process, topic, trace.SpanKindConsumer, attrs, links...)
		defer func() { span.End() }()
		w.instruments.consumed.Add(ctx, 1, w.dimensions(process, topic, nil, group...))

		received := m
		if span.IsRecording() {
			received = m.Clone() // the handler may wipe a secret from m, and still quote it in its error
		}
		began := time.Now()
		err := next(ctx, m)
		took := time.Since(began)

		outcome, failure := judge(err, d.Attempt)
		span.SetAttributes(outcomeKey.String(outcome))
		w.fail(span, failure, received)
		w.instruments.processTime.Record(ctx, took.Seconds(), w.dimensions(process, topic, failure, append(group, outcomeKey.String(outcome))...))
		return err
	}
}

// judge names an attempt's outcome. Being postponed, left out of a batch or left to another member is no failure.
func judge(err error, attempt int) (outcome string, failure error) {
	o := verdict.Of(err, attempt)
	if o.Kind == verdict.Postponed || o.Kind == verdict.Skipped || o.Kind == verdict.Unmatched {
		err = nil
	}
	return outcomeOf(o.Settlement), err
}

func outcomeOf(s transport.Settlement) string {
	switch {
	case !s.PostponedAt.IsZero():
		return "postpone"
	case s.Action == transport.Retry:
		return "retry"
	case s.Action == transport.DeadLetter:
		return "dead_letter"
	case s.Action == transport.Release:
		return "release"
	}
	return "ack"
}

func (w *watch) settled(s middleware.Settled) {
	attrs := append(w.group(s.Delivery.Group), outcomeKey.String(outcomeOf(s.Settlement)))
	w.instruments.settled.Add(context.Background(), 1, w.dimensions(settle, s.Delivery.Topic, nil, attrs...))
}

// group returns the dimension of a group. An ephemeral subscription has none.
func (w *watch) group(name string) []attribute.KeyValue {
	if name == "" {
		return nil
	}
	return []attribute.KeyValue{semconv.MessagingConsumerGroupName(w.groups.admit(name))}
}

// batch gives each call of a batch handler a span, which is linked to the contexts that its events carry and to their
// own spans. It records no error's text: those spans have it, each with its own event's secrets hidden.
func (w *watch) batch(ctx context.Context, events []context.Context, next func(context.Context) error) error {
	var origins, links []trace.Link
	first := middleware.DeliveryFrom(events[0])
	topic := first.Topic
	for _, event := range events {
		if own := trace.SpanContextFromContext(event); own.IsValid() {
			links = append(links, trace.Link{SpanContext: own})
		}
		m := middleware.DeliveryFrom(event).Message
		if origin := w.carried(m); origin.IsValid() {
			origins = append(origins, w.link(origin, m))
		}
		if m.Topic != topic {
			topic = ""
		}
	}
	attrs := []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(events))}
	if first.Group != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(first.Group))
	}
	// Past its limit the SDK keeps the last links, and an event's own span leads to its origin too.
	ctx, span := w.start(ctx, process, topic, trace.SpanKindConsumer, attrs, append(origins, links...)...)
	defer func() { span.End() }()
	err := next(ctx)
	w.fail(span, firstFailure(err, len(events)))
	return err
}

// firstFailure judges the result of a batch handler's call.
func firstFailure(result error, events int) error {
	errs, each := batch.Split(result, events)
	if !each {
		errs = []error{result}
	}
	for _, err := range errs {
		if _, failure := judge(err, 1); failure != nil {
			return failure
		}
	}
	return nil
}
