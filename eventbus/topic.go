package eventbus

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/consume"
	"github.com/holdfast/holdfast/internal/core/packing"
)

// Topic is a topic whose events carry a T. It is an immutable value, usually a package variable that
// publishers and subscribers share.
type Topic[T any] struct {
	name    string
	codec   MessageCodec[T] // nil is JSON
	key     func(T) string
	version func(T) int64

	versions        *versions[T]
	valid           func(T) error
	strict, private bool

	revealer consume.Revealer // a route's own copy has it, so that no event pays for making one
}

// NewTopic returns a topic whose bodies are JSON. For subscribing only, name may be a pattern.
//
// It also reads JSON that is compressed with gzip or deflate, begins with a byte order mark, or is the data of a
// CloudEvent. If T is a pointer, a Kafka tombstone is nil.
func NewTopic[T any](name string) Topic[T] { return Topic[T]{name: name} }

// WithKey returns the topic with each event's Key taken from its value.
func (t Topic[T]) WithKey(key func(T) string) Topic[T] { t.key = key; return t }

// WithVersion returns the topic with each event's Version taken from its value.
func (t Topic[T]) WithVersion(version func(T) int64) Topic[T] { t.version = version; return t }

// Name returns the name that the topic was made with.
func (t Topic[T]) Name() string { return t.name }

// Message returns the event that Publish would send, for a caller who adds headers or builds a batch.
func (t Topic[T]) Message(v T) (*Message, error) {
	m, err := t.message(context.Background(), v)
	if err == nil && m.Headers == nil {
		m.Headers = map[string]string{}
	}
	return m, err
}

func (t Topic[T]) message(ctx context.Context, v T) (*Message, error) {
	if err := t.check(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrPermanent, err)
	}
	m := &Message{Topic: t.name}
	err := t.validate(v)
	if err == nil {
		err = t.encode(v, m)
	}
	if err != nil {
		if err = fmt.Errorf("encode %s: %w", t.name, t.concealUnsent(ctx, err, v)); !errors.Is(err, ErrUnavailable) {
			err = fmt.Errorf("%w: %w", ErrPermanent, err)
		}
		return nil, err
	}
	if version := t.versions.number(); version > 1 {
		m = packing.Without(m)
		m.Headers[packing.VersionHeader] = strconv.Itoa(version)
	}
	if t.private {
		packing.MarkPrivate(m)
	}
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
	m, err := t.message(ctx, v)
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

// Route pairs the topic with its handler. A body that the codec cannot read goes to dead letters at once, as
// it came. [DeliveryFrom] gives h the event's ID, key and headers.
func (t Topic[T]) Route(h func(context.Context, T) error) Route {
	route := Route{Topic: t.name, schema: new(t.Schema()), unwraps: t.codec == nil}
	if h == nil {
		return route
	}
	t.revealer = t.secrets
	route.Handler = func(ctx context.Context, m *Message) error {
		v, err := t.read(ctx, m)
		if err == nil {
			return h(ctx, v)
		}
		err = fmt.Errorf("decode %s as %T: %w", t.name, v, err)
		if newer, ok := errors.AsType[*newerError](err); ok {
			return consume.Newer(ctx, m.Topic, newer.version, err)
		}
		return permanentUnlessAway(err)
	}
	return route
}

// read returns the value in m, whichever version of the schema it has.
func (t Topic[T]) read(ctx context.Context, m *Message) (v T, err error) {
	if err := t.check(); err != nil {
		return v, err
	}
	private := packing.IsPrivate(m)
	if t.private && !private && !packing.IsPacked(m) {
		return v, ErrNotEncrypted
	}
	version, err := schemaVersion(m)
	switch {
	case err != nil:
	case version != t.versions.number():
		v, err = t.versions.readOther(ctx, m, version)
	default:
		tombstone := len(m.Body) == 0 && consume.IsTombstone(ctx)
		if v, err = t.decode(m, tombstone); err != nil {
			err = t.concealUnread(ctx, err, m)
		} else if private || t.codec != nil {
			t.concealValue(ctx, m, tombstone)
		}
	}
	if err != nil {
		return v, err
	}
	return v, t.validate(v)
}
