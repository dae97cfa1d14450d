package outbox_test

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

type tenantKey struct{}

func TestPublishMiddlewareRunsWithTheCallersContextOnStampedCopies(t *testing.T) {
	withTenant := func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			for _, m := range msgs {
				m.Headers["seen"] = ctx.Value(tenantKey{}).(string) + " " + m.Source
			}
			return next.Publish(ctx, msgs...)
		})
	}
	sqltest.Each(t, func(t *testing.T, db sqltest.DB) {
		r := newRig(t, db)
		box, err := outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, Service: "shop", PublishMiddleware: []middleware.Publish{withTenant}})
		check.OK(t, err)
		event := func(id string) *transport.Message {
			return &transport.Message{ID: id, Topic: "t"}
		}
		ctx, tx, m := context.WithValue(t.Context(), tenantKey{}, "acme"), db.Tx(t), event("kept")
		check.Is(t, box.In(tx).Publish(ctx, event("beside a nil"), nil), transport.ErrPermanent)
		check.OK(t, box.In(tx).Publish(ctx, m))
		check.OK(t, tx.Commit())
		r.relay(r, outbox.RelayConfig{})
		r.wantSent("kept")
		check.Equal(t, "the stored header", r.sent.All()[0].Headers["seen"], "acme shop")
		check.Equal(t, "the caller's headers", len(m.Headers), 0)

		_, err = outbox.NewOn(db.On, outbox.Config{Dialect: db.Dialect, PublishMiddleware: []middleware.Publish{nil}})
		check.Names(t, err, "PublishMiddleware")
	})
}
