package eventbus

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/consume"
)

// Codec turns values into bodies and back. It must be safe for concurrent use.
type Codec[T any] interface {
	ContentType() string
	Marshal(v T) ([]byte, error)
	Unmarshal(body []byte) (T, error)
}

// Topic is a topic whose events carry a T. It is an immutable value, usually a package variable that
// publishers and subscribers share.
type Topic[T any] struct {
	name    string
	codec   Codec[T]
	key     func(T) string
	version func(T) int64
}

// NewTopic returns a topic whose bodies are JSON. For subscribing only, name may be a pattern.
//
// It also reads JSON that is compressed with gzip or deflate, begins with a byte order mark, or is the data of a
// CloudEvent. If T is a pointer, a Kafka tombstone is nil.
func NewTopic[T any](name string) Topic[T] { return Topic[T]{name: name} }

// WithCodec returns the topic with another encoding.
func (t Topic[T]) WithCodec(c Codec[T]) Topic[T] { t.codec = c; return t }

// WithKey returns the topic with each event's Key taken from its value.
func (t Topic[T]) WithKey(key func(T) string) Topic[T] { t.key = key; return t }

// WithVersion returns the topic with each event's Version taken from its value.
func (t Topic[T]) WithVersion(version func(T) int64) Topic[T] { t.version = version; return t }

// Name returns the name that the topic was made with.
func (t Topic[T]) Name() string { return t.name }

// Message returns the event that Publish would send, for a caller who adds headers or builds a batch.
func (t Topic[T]) Message(v T) (*Message, error) {
	m, err := t.message(v)
	if err == nil {
		m.Headers = map[string]string{}
	}
	return m, err
}

func (t Topic[T]) message(v T) (*Message, error) {
	body, contentType, err := t.encode(v)
	if err != nil {
		return nil, fmt.Errorf("%w: encode %s: %w", ErrPermanent, t.name, err)
	}
	m := &Message{Topic: t.name, Body: body, ContentType: contentType}
	if t.key != nil {
		m.Key = t.key(v)
	}
	if t.version != nil {
		m.Version = t.version(v)
	}
	return m, nil
}

// Publish sends v through p, which is usually a [*Bus].
func (t Topic[T]) Publish(ctx context.Context, p Publisher, v T) error {
	return t.PublishAt(ctx, p, v, time.Time{})
}

// PublishAt is Publish for an event that the broker keeps until at, and never delivers sooner. A
// transport that cannot keep it so long refuses it.
func (t Topic[T]) PublishAt(ctx context.Context, p Publisher, v T, at time.Time) error {
	m, err := t.message(v)
	if err != nil {
		return err
	}
	m.DeliverAt = at
	return p.Publish(ctx, m)
}

// PublishAfter is PublishAt for d from now.
func (t Topic[T]) PublishAfter(ctx context.Context, p Publisher, v T, d time.Duration) error {
	return t.PublishAt(ctx, p, v, time.Now().Add(d))
}

// Subscribe runs h for this topic's events, one at a time, in the service's default group for the
// topic. [Bus.SubscribeRoutes] takes other settings and more topics.
func (t Topic[T]) Subscribe(ctx context.Context, b *Bus, h func(context.Context, T) error) (*Consumer, error) {
	return b.SubscribeRoutes(ctx, Subscription{}, t.Route(h))
}

// Route pairs the topic with its handler. A body that the codec cannot read goes to dead letters at
// once, as it came. [DeliveryFrom] gives h the rest of the event.
func (t Topic[T]) Route(h func(context.Context, T) error) Route {
	if h == nil {
		return Route{Topic: t.name}
	}
	return Route{Topic: t.name, unwraps: t.codec == nil, Handler: func(ctx context.Context, m *Message) error {
		v, err := t.decode(m, len(m.Body) == 0 && consume.IsTombstone(ctx))
		if err != nil {
			return Permanent(fmt.Errorf("decode %s as %T: %w", t.name, v, err))
		}
		return h(ctx, v)
	}}
}

func (t Topic[T]) encode(v T) (body []byte, contentType string, err error) {
	if t.codec == nil {
		body, err = json.Marshal(v)
		return body, jsonType, err
	}
	body, err = t.codec.Marshal(v)
	return body, t.codec.ContentType(), err
}

func (t Topic[T]) decode(m *Message, tombstone bool) (T, error) {
	if t.codec == nil {
		return decodeJSON[T](m, tombstone)
	}
	return t.codec.Unmarshal(m.Body)
}
