package outbox_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/eventbus/outbox"
	"github.com/holdfast/holdfast/internal/core/window"
	"github.com/holdfast/holdfast/internal/testkit/check"
	"github.com/holdfast/holdfast/internal/testkit/sqltest"
	"github.com/holdfast/holdfast/internal/testkit/windowtest"
	"github.com/holdfast/holdfast/middleware"
	"github.com/holdfast/holdfast/transport"
)

func link(f func(context.Context, transport.Publisher, []*transport.Message) error) middleware.Publish {
	return func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error { return f(ctx, next, msgs) })
	}
}

func refusing(id string) func(*transport.Message) windowtest.Fate {
	return func(m *transport.Message) windowtest.Fate {
		if m.ID == id {
			return windowtest.Fate{Fault: windowtest.Refused, Err: transport.ErrPermanent}
		}
		return windowtest.Fate{Delay: time.Millisecond}
	}
}

func (r *rig) wantParked(id string) {
	r.t.Helper()
	check.Eventually(r.t, "a row is parked", func() bool { return r.db.Count(r.t, "holdfast_outbox WHERE state = 'parked'") > 0 })
	failures, err := r.Failures(r.t.Context())
	check.OK(r.t, err)
	check.Equal(r.t, "the parked row", failures[0].ID, id)
}

func TestMiddlewareThatSplitsOrFiltersCallsCostsNoRow(t *testing.T) {
	t.Parallel()
	r, msgs := newRig(t, sqltest.SQLite(t)), numbered(60, "")
	to := r.bus(r.model(window.Dependent, after(time.Millisecond)), buffer.Config{}, func(next transport.Publisher) transport.Publisher {
		return transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
			errs := make([]error, len(msgs))
			for i, m := range msgs {
				if m.ID != "30" {
					errs[i] = next.Publish(ctx, m)
				}
			}
			return transport.JoinOutcomes(errs)
		})
	})
	r.commit(msgs...)
	r.relay(to, outbox.RelayConfig{BatchSize: 8, OnFailure: func(f outbox.Failure) { t.Errorf("a failure: %+v", f) }})
	r.awaitDone(len(msgs))
	r.wantOrder(slices.Delete(msgs, 30, 31))
}

func TestMiddlewareThatHidesARefusalCostsNoOtherRow(t *testing.T) {
	t.Parallel()
	r, msgs := newRig(t, sqltest.SQLite(t)), numbered(20, "")
	to := r.bus(r.model(window.Dependent, refusing("5")), buffer.Config{}, link(func(ctx context.Context, next transport.Publisher, msgs []*transport.Message) error {
		if err := next.Publish(ctx, msgs...); !errors.Is(err, transport.ErrPermanent) {
			return err
		}
		return nil
	}))
	r.commit(msgs...)
	r.relay(to, outbox.RelayConfig{})
	r.awaitDone(len(msgs))
	r.wantOrder(slices.Delete(msgs, 5, 6))
}

func TestMiddlewareThatFailsAWholeCallParksOnlyTheRowAtFault(t *testing.T) {
	t.Parallel()
	r, msgs := newRig(t, sqltest.SQLite(t)), numbered(20, "")
	to := r.bus(r.model(window.Dependent, after(time.Millisecond)), buffer.Config{}, link(func(ctx context.Context, next transport.Publisher, msgs []*transport.Message) error {
		if has(msgs, "15") {
			return transport.ErrPermanent
		}
		return next.Publish(ctx, msgs...)
	}))
	r.commit(msgs...)
	r.relay(to, outbox.RelayConfig{})
	r.wantParked("15")
	r.wantOrder(msgs[:15])
}

func TestMiddlewareCanFailARowThatTheBrokerHasConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t, sqltest.SQLite(t))
	to := r.bus(r.model(window.Kept, func(m *transport.Message) windowtest.Fate {
		return windowtest.Fate{Delay: map[string]time.Duration{"s": 50 * time.Millisecond}[m.Key]}
	}), buffer.Config{}, link(func(ctx context.Context, next transport.Publisher, msgs []*transport.Message) error {
		errs := transport.Outcomes(next.Publish(ctx, msgs...), len(msgs))
		if msgs[0].ID == "a0" {
			errs[0] = transport.ErrPermanent
		}
		return transport.JoinOutcomes(errs)
	}))
	r.commit(events("a0", "s0")...)
	r.relay(to, outbox.RelayConfig{})
	r.wantParked("a0")
}

func TestAPublisherThatAlsoSendsElsewhereGetsOneRowOfAKeyAtATime(t *testing.T) {
	t.Parallel()
	r, msgs := newRig(t, sqltest.SQLite(t)), numbered(8, "")
	first := r.bus(&windowtest.Model{Promise: window.Dependent, Decide: after(time.Millisecond), Stored: func(*transport.Message) {}}, buffer.Config{})
	r.refusal.Store("3", transport.ErrPermanent)
	r.commit(msgs...)
	r.relay(transport.PublisherFunc(func(ctx context.Context, msgs ...*transport.Message) error {
		if err := first.Publish(ctx, msgs...); err != nil {
			return err
		}
		return r.Publish(ctx, msgs...)
	}), outbox.RelayConfig{})
	r.wantParked("3")
	r.wantOrder(msgs[:3])
}
