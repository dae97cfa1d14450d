package middleware_test

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func TestAMessagePassesThroughLinksInTheOrderGiven(t *testing.T) {
	var trail []string
	publish := func(name string) middleware.Publish {
		return func(next transport.Publisher) transport.Publisher {
			return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
				trail = append(trail, name)
				return next.Publish(ctx, msgs...)
			})
		}
	}
	handle := func(name string) middleware.Handle {
		return func(next transport.Handler) transport.Handler {
			return func(ctx context.Context, m *transport.Message) error {
				trail = append(trail, name)
				return next(ctx, m)
			}
		}
	}
	check.OK(t, middleware.ChainPublish(&sink{}, publish("a"), publish("b")).Publish(t.Context()))
	check.Is(t, middleware.ChainHandle(returning(errBoom), handle("c"), handle("d"))(t.Context(), nil), errBoom)
	check.List(t, "trail", trail, "a", "b", "c", "d")
}
