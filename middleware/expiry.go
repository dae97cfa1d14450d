package middleware

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/core/event"
	"github.com/holdfast/holdfast/transport"
)

// ErrExpired is the error of an event whose ExpiresAt has passed.
var ErrExpired = errors.New("the event expired")

// ExpirePublished gives each event that has no ExpiresAt this lifetime, counted from now or from a
// later DeliverAt; 0 gives none. It refuses an event that has expired already.
func ExpirePublished(lifetime time.Duration) Publish {
	vet := func(m *transport.Message) (*transport.Message, error) {
		if m == nil {
			return nil, m.Validate()
		}
		if m = event.WithLifetime(m, lifetime); m.Expired() {
			return nil, fmt.Errorf("%w: %w", transport.ErrPermanent, expiredError(m))
		}
		return m, nil
	}
	return func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			return event.Forward(ctx, next, msgs, vet)
		})
	}
}

// SkipExpired does not run the handler for an expired event, and fails it as [Permanent].
func SkipExpired() Handle {
	return func(next transport.Handler) transport.Handler {
		return func(ctx context.Context, m *transport.Message) error {
			if m.Expired() {
				return Permanent(expiredError(m))
			}
			return next(ctx, m)
		}
	}
}

func expiredError(m *transport.Message) error {
	return fmt.Errorf("%w at %s", ErrExpired, m.ExpiresAt.UTC().Format(time.RFC3339Nano))
}
