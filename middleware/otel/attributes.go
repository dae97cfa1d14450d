package otel

import (
	"context"
	"errors"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/internal/core/verdict"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// What the conventions have no name for.
const (
	serviceKey = attribute.Key("holdfast.service")
	keyKey     = attribute.Key("holdfast.key")
	attemptKey = attribute.Key("holdfast.attempt")
	replayKey  = attribute.Key("holdfast.replayed")
	outcomeKey = attribute.Key("holdfast.outcome")
	outboxKey  = attribute.Key("holdfast.outbox")
	stateKey   = attribute.Key("holdfast.state")
	reasonKey  = attribute.Key("holdfast.drop.reason")
	arrivalKey = attribute.Key("holdfast.drop.may_have_arrived")
)

const (
	other    = "_OTHER"
	maxShown = 255

	tombstoneHeader = "holdfast-tombstone" // kafka.TombstoneHeader, without linking Kafka's client
)

type operation struct {
	name string
	kind attribute.KeyValue
}

var (
	create  = operation{"create", semconv.MessagingOperationTypeCreate}
	send    = operation{"send", semconv.MessagingOperationTypeSend}
	process = operation{"process", semconv.MessagingOperationTypeProcess}
	settle  = operation{"settle", semconv.MessagingOperationTypeSettle}
	discard = operation{"drop", semconv.MessagingOperationTypeSend}
)

// identity is what a span says of an event. These are the fields that the redaction policy leaves as they are.
func (w *watch) identity(m *transport.Message) []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.MessagingMessageBodySize(len(m.Body))}
	add := func(key attribute.Key, text string) {
		if text != "" {
			attrs = append(attrs, key.String(shown(text)))
		}
	}
	add(semconv.MessagingMessageIDKey, m.ID)
	add(semconv.MessagingMessageConversationIDKey, m.CorrelationID)
	add(keyKey, m.Key)
	if w.system == semconv.MessagingSystemKafka {
		add(semconv.MessagingKafkaMessageKeyKey, m.Key)
		if len(m.Body) == 0 && m.Headers[tombstoneHeader] == "true" {
			attrs = append(attrs, semconv.MessagingKafkaMessageTombstone(true))
		}
	}
	return attrs
}

// link leads from the span of a batch to the context that one of its events carries.
func (w *watch) link(origin trace.SpanContext, m *transport.Message) trace.Link {
	return trace.Link{SpanContext: origin, Attributes: append(w.identity(m), semconv.MessagingDestinationName(shown(m.Topic)))}
}

// shown is short, and valid UTF-8: OTLP refuses a whole export for one string that is not.
func shown(s string) string { return strings.ToValidUTF8(s[:min(len(s), maxShown)], "\uFFFD") }

// names bounds the values of an attribute that senders choose.
type names struct {
	limit int

	mu   sync.Mutex
	seen map[string]struct{}
}

func (n *names) admit(name string) string {
	name = shown(name)
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, seen := n.seen[name]; seen {
		return name
	}
	if len(n.seen) == n.limit {
		return other
	}
	if n.seen == nil {
		n.seen = map[string]struct{}{}
	}
	n.seen[strings.Clone(name)] = struct{}{}
	return name
}

var errorTypes = []struct {
	class error
	name  string
}{
	{middleware.ErrExpired, "expired"},
	{transport.ErrUnavailable, "unavailable"},
	{transport.ErrQuota, "quota"},
	{transport.ErrPermanent, "refused"},
	{transport.ErrUnsupported, "unsupported"},
	{transport.ErrClosed, "closed"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

func errorType(err error) attribute.KeyValue {
	if answered, ok := errors.AsType[*verdict.AnsweredError](err); ok {
		err = answered.Err
	}
	if _, panicked := errors.AsType[*middleware.PanicError](err); panicked {
		return semconv.ErrorTypeKey.String("panic")
	}
	for _, t := range errorTypes {
		if errors.Is(err, t.class) {
			return semconv.ErrorTypeKey.String(t.name)
		}
	}
	return semconv.ErrorTypeOther
}

// fail marks span as failed, if err is not nil. It records err's text only if it is given the events whose
// secrets to hide in it. RecordError would record it raw.
func (w *watch) fail(span trace.Span, err error, about ...*transport.Message) {
	if err == nil || !span.IsRecording() {
		return
	}
	var text string
	if len(about) > 0 {
		text = w.redacted(err.Error(), about)
	}
	span.SetAttributes(errorType(err))
	span.SetStatus(codes.Error, event.ShortCause(text))
}

// redacted withholds a text that quotes different secrets of several events. Hiding one event's first could
// leave a part of another's that is no longer found.
func (w *watch) redacted(raw string, about []*transport.Message) string {
	plain := w.redact.View(nil).Text(raw)
	text := plain
	for _, m := range about {
		switch own := w.redact.View(m).Text(raw); {
		case own == plain, own == text:
		case text == plain:
			text = own
		default:
			return redact.Withheld
		}
	}
	return text
}
